import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from boxnorm import InputError
from boxnorm.datasets.simulated import row_counts, simulate, true_factors
from boxnorm.storage.store import ingest, open_store


@pytest.mark.parametrize(("rows", "cols"), [(3000, 1500), (1500, 3000)])
def test_what_is_planted(rows, cols):
    facts = simulate("s.zarr", rows=rows, cols=cols, cells="2e5", rank=4, noise=0.3)
    assert (facts["n_rows"], facts["n_cols"], facts["n_observed"]) == (rows, cols, 200_000)
    assert facts["n_blocks"] > 1
    cells, truth = open_store("s.zarr").cells(), true_factors("s.zarr")
    assert len(np.unique(cells.rows * cols + cells.cols)) == len(cells) == 200_000
    assert cells.values.std() == pytest.approx(np.hypot(1, 0.3), rel=0.03)
    squares = freedom = 0
    for row in np.flatnonzero(np.bincount(cells.rows) > 10)[:500]:
        own = cells.rows == row
        squares += np.linalg.lstsq(truth[cells.cols[own]], cells.values[own])[1][0]
        freedom += own.sum() - 4
    assert np.sqrt(squares / freedom) == pytest.approx(0.3, rel=0.02)
    for side in (cells.rows, cells.cols):
        falling = np.sort(np.bincount(side))[::-1]
        assert -0.9 < np.log10(falling[1000] / falling[100]) < -0.6


def test_the_seed_decides():
    sizes = {"rows": 50, "cols": 20, "cells": 300}
    prints = [simulate("s.zarr", **sizes, seed=seed)["fingerprint"] for seed in (1, 1, 2)]
    assert prints[0] == prints[1] != prints[2]


@pytest.mark.parametrize("cells", [1, 7, 599, 600])
def test_from_one_cell_to_all(cells):
    facts = simulate("s.zarr", rows=30, cols=20, cells=cells)
    assert (facts["n_observed"], facts["n_repeats"]) == (cells, 0)


@given(st.integers(1, 300), st.integers(1, 300), st.floats(0, 1))
def test_the_counts_add_up(rows, cols, share):
    counts = row_counts(rows, cols, cells := max(round(share * rows * cols), 1))
    assert counts.sum() == cells
    assert 0 <= counts.min() <= counts.max() <= cols


def test_what_cannot_be_done():
    with pytest.raises(InputError, match="fewer than 601 cells"):
        simulate("s.zarr", rows=30, cols=20, cells=601)
    with pytest.raises(InputError, match="rank may be at most 20"):
        simulate("s.zarr", rows=30, cols=20, cells=60, rank=21)
    simulate("s.zarr", rows=30, cols=20, cells=60)
    ingest(open_store("s.zarr").cells(), "copy.zarr", None)
    with pytest.raises(InputError, match="not simulated"):
        true_factors("copy.zarr")


def test_the_command(run):
    status, out, _ = run("simulate", "s.zarr", "--rows", 40, "--cols", 20, "--cells", "3e2")
    assert (status, out.split(";")[0]) == (0, "s.zarr: 300 values of a 40 x 20 matrix")
    assert true_factors("s.zarr").shape == (20, 16)
