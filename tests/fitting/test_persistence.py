import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from boxnorm import MatrixCompletion, StorageError, load
from boxnorm.data.cells import Cells
from boxnorm.storage.store import ingest, prune
from samples import FIXED, every_pair, planted

PAIRS, VALUES = planted()
ALL = every_pair(62, 42)
BOX = {"lam": [0.1, 0.05], "k": 2, "a": 0.05, "rank": None, "pattern": 0, "cv": 0.2}


@pytest.mark.parametrize(
    "settings", [BOX, BOX | {"refit": False}, FIXED | {"lam": 1e6, "clip": False}], ids=str
)
def test_a_model_comes_back_whole(settings):
    features = pd.DataFrame(np.random.default_rng(0).standard_normal((41, 2)))
    model = MatrixCompletion(**settings, col_feature_strength=0.1).fit(
        PAIRS, VALUES, col_features=features
    )
    model.save("model")
    load("model").save("model")
    loaded = load("model")
    assert np.array_equal(loaded.predict(ALL), model.predict(ALL))
    assert loaded.get_params() == model.get_params()
    assert (loaded.objective_, loaded.gap_, loaded.lam_) == (
        model.objective_,
        model.gap_,
        model.lam_,
    )
    assert loaded.search_results_.equals(model.search_results_)
    assert loaded.col_ids_.tolist() == list(range(41))


def test_a_model_names_its_store_and_notices_when_its_cells_are_gone():
    cells = Cells.from_ids(*PAIRS.T, VALUES)
    ingest(cells, "cells.zarr", 200)
    model = MatrixCompletion(**BOX, refit=False).fit("cells.zarr")
    model.save("model")
    assert not Path("model/blocks").exists()
    expected = model.predict(ALL)
    ingest(cells, "cells.zarr", 500)
    assert np.array_equal(load("model").predict(ALL), expected)
    ingest(cells.take(slice(1, None)), "cells.zarr", 200)
    assert np.array_equal(load("model").predict(ALL), expected)
    prune("cells.zarr")
    with pytest.raises(StorageError, match="holds other cells"):
        load("model").predict(ALL)
    shutil.rmtree("cells.zarr")
    with pytest.raises(StorageError, match="needs its training cells"):
        load("model").predict(ALL)


def test_a_model_is_not_saved_over_a_store_or_read_when_damaged():
    ingest(Cells.from_ids(*PAIRS.T, VALUES), "cells.zarr", None)
    model = MatrixCompletion(**FIXED).fit("cells.zarr")
    with pytest.raises(StorageError, match="not a boxnorm model"):
        model.save("cells.zarr")
    with pytest.raises(StorageError, match="is a boxnorm store, not a model"):
        load("cells.zarr")
    model.save("model")
    shutil.rmtree("model/rows/factor/c")
    with pytest.raises(StorageError, match="rows/factor is damaged"):
        load("model")
