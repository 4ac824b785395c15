"""Optima that two other programs agree on, with gaps from dense decompositions."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

from boxnorm import MatrixCompletion

PROBLEMS = {
    "A": ("ml-100k", {"norm": "trace", "lam": 15, "center": "mean"}, 38_975.008),
    "B": ("ml-100k", {"norm": "k-support", "lam": 0.007, "k": 2, "center": "none"}, 52_317.036),
    "C": ("ml-1m", {"norm": "trace", "lam": 25, "center": "mean"}, 243_457.08),
    "D": ("ml-1m", {"norm": "k-support", "lam": 0.004, "k": 1.8, "center": "none"}, 413_177.69),
}


@pytest.mark.parametrize(("name", "refine"), [*((name, 3) for name in PROBLEMS), ("A", 0)])
def test_optimum_is_reached(name, refine, real_data):
    source, settings, optimum = PROBLEMS[name]
    if source == "ml-1m":
        table = pd.read_csv(real_data / "ml-1m/ratings.csv.gz").to_numpy()[::2]
    else:
        table = np.loadtxt(real_data / "ml-100k/u1.base", int)
    model = MatrixCompletion(**settings, weighting=0, pattern=0, rank=None, refine=refine)
    model.fit(table[:, :2], table[:, 2])
    assert model.objective_ == pytest.approx(optimum, rel=1e-5)
    assert model.stop_reason_ == "gap"
    assert model.gap_ <= 1e-3


def test_nothing_of_size_rows_by_columns_is_formed():
    rng = np.random.default_rng(0)
    pairs = rng.integers([60_000, 30_000], size=(200_000, 2))
    model = MatrixCompletion(norm="box", lam=0.5, k=2, a=0.1, rank=8, pattern=0, tol=0.05)
    tracemalloc.start()
    model.fit(pairs, rng.standard_normal(len(pairs)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < model.n_rows_ * model.n_cols_ / 8  # less than a bit for each cell
