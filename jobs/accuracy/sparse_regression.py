"""`KSupportRegressor` with defaults, beside scikit-learn's `ElasticNetCV`.

    python -m jobs.accuracy.sparse_regression [small] [large]       both, if neither is named

The peer runs with its defaults, and with the list of `l1_ratio` that its documentation suggests,
which searches two settings as we do. All run on one thread, and times are CPU seconds. Errors are
means over the repeats: the distance from the true coefficients, and the RMSE on new examples.
"""

import sys
import warnings
from collections.abc import Callable
from functools import partial
from time import process_time
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import ElasticNetCV
from threadpoolctl import threadpool_limits

from boxnorm import KSupportRegressor
from jobs.harness import describe_machine, judge

N_TEST = 2000
OURS, PLAIN, LISTED = "boxnorm", "ElasticNetCV", "ElasticNetCV, list"
MODELS = {
    OURS: partial(KSupportRegressor, n_jobs=1),
    PLAIN: ElasticNetCV,
    LISTED: partial(ElasticNetCV, l1_ratio=[0.1, 0.5, 0.7, 0.9, 0.95, 0.99, 1]),
}
Generator = np.random.Generator
Drawn = tuple[Any, np.ndarray, float]  # X, the true coefficients, and the noise's deviation


def groups(rng: Generator, n: int, d: int = 200, size: int = 5, own: float = 0.1) -> Drawn:
    """Three groups of features, each a shared draw plus `own` times its own."""
    X, true = rng.standard_normal((n, d)), 3 * size
    X[:, :true] = own * X[:, :true] + np.repeat(rng.standard_normal((n, 3)), size, axis=1)
    return X, 3.0 * (np.arange(d) < true), 5.0


def independent(rng: Generator, n: int, d: int = 200, true: int = 15, noise: float = 5.0) -> Drawn:
    return rng.standard_normal((n, d)), 3.0 * (np.arange(d) < true), noise


def decaying(rng: Generator, n: int, d: int, power: float) -> Drawn:
    """Independent features, none of whose coefficients is zero."""
    w = np.arange(1.0, d + 1) ** -power
    return rng.standard_normal((n, d)), w / np.linalg.norm(w), 0.3


def chained(rng: Generator, n: int, d: int = 200) -> Drawn:
    """Neighbours have correlation 0.9. Ten features matter, with either sign."""
    X, w = rng.standard_normal((n, d)), np.zeros(d)
    for j in range(1, d):
        X[:, j] = 0.9 * X[:, j - 1] + 0.19**0.5 * X[:, j]
    w[rng.choice(d, 10, replace=False)] = 2 * rng.standard_normal(10)
    return X, w, 2.0


def words(rng: Generator, n: int, d: int, per_row: int) -> Drawn:
    """Sparse counts of words, whose odds fall with their rank. Fifty of them matter."""
    odds = 1 / (np.arange(d) + 50)
    cells = np.repeat(np.arange(n), per_row), rng.choice(d, n * per_row, p=odds / odds.sum())
    X = scipy.sparse.csr_matrix((np.ones(n * per_row), cells), (n, d))
    w = np.zeros(d)
    w[rng.choice(2000, 50, replace=False)] = 2 * rng.standard_normal(50)
    return X, w, 1.0


# The training examples, the repeats, and the generator.
SMALL = {
    "correlated groups": (50, 15, groups),
    "independent, 50 x 200, 15 true": (50, 15, independent),
    "independent, 100 x 200, 15 true": (100, 15, independent),
    "independent, 80 x 500, 4 true": (80, 15, partial(independent, d=500, true=4, noise=3.0)),
    "independent, 200 x 100, decaying": (200, 15, partial(decaying, d=100, power=1.0)),
    "independent, 150 x 200, all alike": (150, 15, partial(decaying, d=200, power=0.0)),
    "looser groups of ten, 120 x 400": (120, 15, partial(groups, d=400, size=10, own=0.5)),
    "chained, 100 x 200": (100, 15, chained),
}
LARGE = {
    "dense, 50,000 x 200": (50_000, 1, chained),
    "dense, 500 x 5,000": (500, 1, partial(groups, d=5000)),
    "sparse, 5,000 x 10,000": (5000, 1, partial(words, d=10_000, per_row=50)),
    "sparse, 2,000 x 100,000": (2000, 1, partial(words, d=100_000, per_row=200)),
}


def compare(n: int, repeats: int, draw: Callable[..., Drawn], names: list[str]) -> pd.DataFrame:
    """Each model's mean errors and seconds."""
    rows = []
    for seed in range(repeats):
        X, w, noise = draw(rng := np.random.default_rng(seed), n + N_TEST)
        y = X @ w + noise * rng.standard_normal(n + N_TEST)
        for name in names:
            began = process_time()
            model = MODELS[name]().fit(X[:n], y[:n])
            seconds = process_time() - began
            rmse = np.mean((model.predict(X[n:]) - y[n:]) ** 2) ** 0.5
            rows.append((name, np.linalg.norm(model.coef_ - w), rmse, seconds))
    table = pd.DataFrame(rows, columns=["model", "coefficients", "rmse", "seconds"])
    return table.groupby("model", sort=False).mean().rename_axis(None)


def main(parts: list[str]) -> bool:
    describe_machine()
    compare(50, 1, groups, [OURS])  # compiles the loops
    met = []
    designs = (SMALL if "small" in parts else {}) | (LARGE if "large" in parts else {})
    for title, design in designs.items():
        is_small = title in SMALL  # on large data the list takes minutes
        table = compare(*design, list(MODELS) if is_small else [OURS, PLAIN])
        print(f"\n{title}\n{table.round(3)}")
        for peer, ratio in (table.loc[OURS] / table.drop(OURS)).iterrows():
            if title == "correlated groups":
                claim = f"{ratio.coefficients:.2f} of the coefficient error of {peer}; at most 0.5"
                met.append(judge(claim, ratio.coefficients <= 0.5))
            if title.startswith("independent"):
                claim = f"{ratio.rmse:.3f} of the RMSE of {peer}; at most 1.05"
                met.append(judge(claim, ratio.rmse <= 1.05))
            if title.startswith("sparse"):
                claim = f"{1 / ratio.seconds:.1f} times as fast as {peer}; at least 30"
                met.append(judge(claim, ratio.seconds <= 1 / 30))
    return all(met)


if __name__ == "__main__":
    warnings.simplefilter("ignore", ConvergenceWarning)  # scikit-learn's own
    with threadpool_limits(1):
        sys.exit(not main(sys.argv[1:] or ["small", "large"]))
