import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from boxnorm import MatrixCompletion, StorageError
from boxnorm.data.cells import Cells
from boxnorm.storage.store import StoredBlock, ingest
from samples import planted, wait_until

PAIRS, VALUES = planted(500, 450, density=0.3)
BOX = {"lam": 0.02, "k": 2, "a": 0.002, "rank": None, "pattern": 0}


def store(block_cells):
    ingest(Cells.from_ids(*PAIRS.T, VALUES), "cells.zarr", block_cells)
    return "cells.zarr"


@pytest.mark.parametrize("block_cells", [10**6, 20_000, 3_000])
def test_threads_and_workers_agree_whatever_the_blocks(block_cells, client):
    reference = MatrixCompletion(**BOX, n_jobs=1).fit(PAIRS, VALUES)
    path = store(block_cells)
    for where in ({"n_jobs": 1}, {"n_jobs": 2}, {"client": client}):
        model, again = (MatrixCompletion(**BOX, **where).fit(path) for _ in range(2))
        assert model.stop_reason_ == "gap"
        assert model.objective_ == pytest.approx(reference.objective_, rel=1e-4)
        assert again.objective_ == model.objective_
        assert np.array_equal(again.predict(PAIRS), model.predict(PAIRS))


@pytest.mark.slow
def test_kernels_and_search_on_workers(client):
    features = pd.DataFrame(np.random.default_rng(0).standard_normal((500, 3)))
    settings = BOX | {"lam": [0.05, 0.02], "pattern": 8, "cv": 0.2, "row_feature_strength": 0.1}
    settings |= {"row_pattern_strength": 0.05, "col_pattern_strength": 0.05}
    local, remote = (
        MatrixCompletion(**settings, client=where).fit(PAIRS, VALUES, row_features=features)
        for where in (None, client.scheduler.address)
    )
    assert remote.gap_ <= 1e-3
    assert remote.objective_ == pytest.approx(local.objective_, rel=1e-4)
    assert remote.validation_rmse_ == pytest.approx(local.validation_rmse_, rel=1e-3)


def test_the_driver_reads_no_cells_and_leaves_nothing_behind(client, monkeypatch):
    path = store(10_000)
    monkeypatch.setattr(StoredBlock, "load", lambda _: pytest.fail("the driver read a block"))
    assert MatrixCompletion(**BOX, client=client).fit(path).converged_
    wait_until(lambda: not holds_shards(client))


def test_a_failed_fit_leaves_nothing_behind_while_its_error_is_kept(client, tmp_path):
    path = store(10_000)
    (tmp_path / path / "blocks/1/values/c/0").unlink()
    with pytest.raises(StorageError) as kept:  # its traceback holds the round's futures
        MatrixCompletion(**BOX, client=client).fit(path)
    wait_until(lambda: not holds_shards(client))
    assert "blocks/1/values is damaged" in str(kept.value)


def holds_shards(client):
    def sessions(dask_worker):
        from boxnorm.execution.dask.worker import block_cache_of

        return len(block_cache_of(dask_worker).sessions)

    return any(client.run(sessions).values())


@pytest.mark.slow
def test_the_run_that_compiles_the_loops_gives_what_later_runs_give(tmp_path):
    command = [
        sys.executable,
        "-m",
        "boxnorm",
        "fit",
        store(10**6),
        "--no-tracking",
        "--json",
        "--lam",
        "0.02",
    ]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "compiled")}
    first, second = (
        json.loads(subprocess.check_output(command, env=environment)) for _ in range(2)
    )
    assert first["objective"] == second["objective"]
