"""A search on some of the rows does nearly as well as one on all."""

import numpy as np
import pandas as pd
import pytest

from boxnorm import MatrixCompletion
from boxnorm.data.blocks import Dataset
from boxnorm.data.cells import Cells
from boxnorm.data.sampling import sample_rows
from boxnorm.search import sampled
from samples import every_tenth, planted, rmse


def listed(cells):
    ids = cells.row_ids.labels[cells.rows], cells.col_ids.labels[cells.cols]
    return set(zip(*ids, cells.values, strict=True))


def test_a_sample_has_all_the_cells_of_its_ids():
    pairs, values = planted(30, 200)
    data = Dataset.from_cells(Cells.from_ids(*pairs.T, values), 5)
    sample = sample_rows(data, 0.25, 0, lambda sources: [s.load() for s in sources], slots=2)
    assert 30 < len(sample.col_ids) < 70
    expected = {cell for cell in listed(data.cells()) if cell[1] in sample.col_ids.labels}
    assert listed(sample.cells()) == expected


@pytest.mark.parametrize("where", ["threads", pytest.param("workers", marks=pytest.mark.slow)])
def test_its_settings_carry_over(monkeypatch, caplog, request, where):
    training, test = every_tenth(np.column_stack(planted(4000, 60)))
    features = pd.DataFrame(np.random.default_rng(0).standard_normal((4000, 2)))
    settings = {"pattern": 0, "k": 2, "a": 0, "bias_ridge": 5, "row_feature_strength": 0.01}

    def error(**more):
        model = MatrixCompletion(**settings, **more)
        model.fit(training[:, :2], training[:, 2], row_features=features)
        return rmse(model.predict(test[:, :2]), test[:, 2])

    whole = error()
    monkeypatch.setattr(sampled, "SAMPLE_CELLS", 15_000)
    caplog.set_level("INFO", "boxnorm")
    client = request.getfixturevalue("client") if where == "workers" else None
    assert error(client=client) < 1.01 * whole
    assert "searching on 16.9%" in caplog.text
