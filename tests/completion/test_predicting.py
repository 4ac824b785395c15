import numpy as np
import pandas as pd
import pytest

from boxnorm import MatrixCompletion
from boxnorm.completion.model import factored, long_side, observed
from boxnorm.data.cells import Cells
from boxnorm.storage.store import ingest
from samples import FIXED, every_pair, planted

BOX = {"lam": 0.1, "k": 2, "a": 0.05, "rank": None, "pattern": 0, "clip": False, "weighting": 0}


def low_rank(model):
    product = (model.row_factors_ * model.singular_values_) @ model.col_factors_.T
    return product + model.mean_ + model.row_offsets_[:, None] + model.col_offsets_


@pytest.mark.parametrize("rank", [0, 1, 8, 15, 16, 17, 33])
@pytest.mark.parametrize("tol", [0.1, 9e-5], ids=["single", "double"])
def test_any_rank_is_multiplied_out_whole(rank, tol):
    settings = FIXED | {"lam": 1, "rank": rank, "clip": False, "tol": tol}
    model = MatrixCompletion(**settings).fit(*planted(rank=40, density=1))
    assert model.rank_ == rank
    assert model.predict(every_pair(60, 40)) == pytest.approx(low_rank(model).ravel(), abs=1e-4)


@pytest.mark.parametrize("shape", [(90, 70), (30, 150)], ids=["tall", "wide"])
@pytest.mark.parametrize("block_cells", [100, 700], ids=["many", "few"])
@pytest.mark.parametrize("spelled", [int, str])
def test_threads_chunks_and_the_sieve_change_nothing(shape, block_cells, spelled, monkeypatch):
    for module, name in (
        (factored, "CHUNK"),
        (factored, "PARALLEL_FROM"),
        (observed, "SIEVE_FROM"),
    ):
        monkeypatch.setattr(module, name, 500)
    monkeypatch.setattr(long_side, "GATHERED", 300)
    pairs, values = planted(*shape)
    ingest(Cells.from_ids(*pairs.T, values), "cells.zarr", block_cells)
    model = MatrixCompletion(**BOX, n_jobs=3).fit("cells.zarr")
    expected = np.full((shape[0] + 1, shape[1] + 1), model.mean_)
    expected[:-1, :-1] = low_rank(model)
    expected[:-1, -1] += model.row_offsets_
    expected[-1, :-1] += model.col_offsets_
    expected[*pairs.T] += (values - expected[*pairs.T]) * 0.05 / (0.05 + 0.1)
    asked = np.random.default_rng(0).permutation(every_pair(*expected.shape))
    assert model.predict(asked.astype(spelled)) == pytest.approx(expected[*asked.T], abs=1e-4)
    assert model.count_unknown(asked) == sum(shape) + 1
    assert np.sqrt(np.mean((model.predict(pairs) - values) ** 2)) < 0.5


def test_id_columns_are_found_by_name_and_a_likely_swap_is_named(caplog):
    pairs, values = planted(60, 20)
    frame = pd.DataFrame(pairs + np.array([0, 1000]), columns=["userId", "movieId"])
    model = MatrixCompletion(**FIXED).fit(frame, values)
    expected, turned = model.predict(frame), frame[["movieId", "userId"]]
    for names in (["item", "userId"], ["movieid", "userid"]):
        assert np.array_equal(model.predict(turned.set_axis(names, axis=1)), expected)
    assert np.array_equal(model.predict(turned.assign(rating=values)), expected)
    assert "swapped" not in caplog.text
    model.predict(turned.to_numpy())
    assert "would with their two columns swapped" in caplog.text
