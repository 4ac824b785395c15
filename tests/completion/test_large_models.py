"""A large model's rows are written by the workers, and read on demand. Here any model is large."""

import gc
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

from boxnorm import MatrixCompletion, StorageError, load
from boxnorm.completion.model import long_side
from boxnorm.data import blocks
from boxnorm.data.cells import Cells
from boxnorm.fitting.driver import fit_model
from boxnorm.fitting.persistence import save_fit
from boxnorm.fitting.problem import Inputs
from boxnorm.settings import CompletionSettings
from boxnorm.storage import tall_arrays
from boxnorm.storage.arrays import ArrayRef
from boxnorm.storage.store import ingest, open_store
from samples import planted

PAIRS, VALUES = planted(150, 40)
SETTINGS = {"lam": 0.05, "k": 2, "a": 0.002, "rank": 4, "pattern": 4, "n_jobs": 1}
SETTINGS |= {"row_pattern_strength": 0.05, "col_pattern_strength": 0.05}
EVERY = np.indices((152, 41)).reshape(2, -1).T


@pytest.fixture
def store():
    ingest(Cells.from_ids(*PAIRS.T, VALUES), "cells.zarr", 700)
    return "cells.zarr"


@pytest.fixture
def all_large(monkeypatch):
    return lambda: monkeypatch.setattr(tall_arrays, "IN_PARTS_FROM", 1)


def fitted(store, out=None, test=None, **settings):
    inputs = Inputs(open_store(store), test=test, out=out)
    return fit_model(CompletionSettings.parse(SETTINGS | settings), inputs)


@pytest.mark.parametrize("settings", [{}, {"precenter": "both", "scale": "rows"}])
def test_it_answers_as_a_model_in_memory_does(store, all_large, monkeypatch, settings):
    save_fit(whole := fitted(store, test=0.1, **settings), "whole")
    all_large()
    monkeypatch.setattr(long_side, "gathered", lambda *_: pytest.fail("rows came to the driver"))
    save_fit(fit := fitted(store, "parts", test=0.1, **settings), "parts")
    assert fit.facts["test_rmse"] == whole.facts["test_rmse"]
    expected, model = load("whole"), load("parts")
    model.save("copy")
    for same in (model, load("copy"), pickle.loads(pickle.dumps(model))):
        assert np.array_equal(same.predict(EVERY), expected.predict(EVERY))
    assert np.array_equal(fit.model.predict(*EVERY.T)[0], expected.predict(EVERY))
    assert np.array_equal(model.row_factors_, expected.row_factors_)
    assert np.array_equal(np.asarray(model.complete()), np.asarray(expected.complete()))
    assert model.recommend([3, 149, 999]).equals(expected.recommend([3, 149, 999]))


def test_only_the_parts_that_are_asked_for_are_read(store, all_large, monkeypatch):
    all_large()
    save_fit(fitted(store, "model"), "model")
    names, read = [], ArrayRef.read
    monkeypatch.setattr(ArrayRef, "read", lambda ref: names.append(ref.name) or read(ref))
    model = load("model")
    for _ in range(2):
        model.predict([[0, 1], [1, 1]])
    assert [name for name in names if name.startswith("rows/factor")] == ["rows/factor/0"]
    Path("model/rows/factor/1/c/0/0").write_bytes(b"other")
    with pytest.raises(StorageError, match="rows/factor/1 is damaged"):
        model.predict(EVERY)


def test_updates_match_and_do_not_disturb_a_running_program(store, all_large, run):
    expected = MatrixCompletion(**SETTINGS).fit(store)
    before = expected.predict(EVERY)
    all_large()
    MatrixCompletion(**SETTINGS).fit(store, out="model")
    running = load("model")
    for more in ([[200, 1], [7, 3]], [[-5, 2], [8, 50]]):
        load("model").partial_fit(more, [2.0, -1.0]).save("model")
        expected.partial_fit(more, [2.0, -1.0])
    assert np.array_equal(running.predict(EVERY), before)
    assert "removed 2 of 2 earlier versions" in run("prune", "model")[1]
    assert load("model").predict(EVERY) == pytest.approx(expected.predict(EVERY), abs=1e-4)


def test_a_fit_that_is_never_saved_leaves_no_draft(store, all_large):
    all_large()
    fit = fitted(store, "model")
    assert len(list(Path().glob(".model.*"))) == 1
    del fit
    gc.collect()
    assert [path.name for path in Path().iterdir()] == [store]


@pytest.mark.slow
def test_workers_write_their_own_rows(store, all_large, client, monkeypatch):
    all_large()
    written, write = [], tall_arrays.ArchiveWriter.write
    with monkeypatch.context() as patch:
        patch.setattr(
            tall_arrays.ArchiveWriter,
            "write",
            lambda *args: written.append(args[1]) or write(*args),
        )
        save_fit(fitted(store, "model", client=client), "model")
    assert "cols/factor" in written and not any("rows/factor" in name for name in written)
    expected = MatrixCompletion(**SETTINGS).fit(store).predict(EVERY)
    assert load("model").predict(EVERY) == pytest.approx(expected, abs=0.05)


def test_blocks_are_joined_where_the_columns_are_many(store, monkeypatch):
    def updated():
        model = MatrixCompletion(**SETTINGS).fit(store)
        model.partial_fit([[0, 1], [500, 2]], [2.0, -1.0], sample_weight=[3.0, 1.0]).save("model")
        return len(model._fit.cells().blocks), load("model").predict(EVERY)

    n_blocks, expected = updated()
    shutil.rmtree("model")
    monkeypatch.setattr(blocks, "CELLS_PER_COLUMN", 10**9)
    n_joined, found = updated()
    assert n_blocks > n_joined == 1
    assert found == pytest.approx(expected, abs=0.02)
