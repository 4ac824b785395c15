"""`Imputer` beside scikit-learn's `IterativeImputer`, both with their defaults.

    python -m jobs.speed.imputing [--only accuracy|speed]

A fifth of each table's cells are removed at random. The error is the RMSE on those, in standard
deviations of their columns. Each side has one thread, and is timed as a whole `fit_transform`.
"""

import argparse
import sys
import warnings
from typing import Any

import numpy as np
from sklearn import datasets
from sklearn.exceptions import ConvergenceWarning
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer
from threadpoolctl import threadpool_limits

from boxnorm import Imputer
from jobs.harness import describe_machine, judge, timed

BUNDLED = ("iris", "wine", "breast_cancer", "diabetes", "digits", "linnerud")


def trial(imputer: Any, table: np.ndarray, seed: int) -> tuple[float, float]:
    """Seconds and error."""
    removed = np.random.default_rng(seed).random(table.shape) < 0.2
    seconds, filled = timed(imputer.fit_transform, np.where(removed, np.nan, table))
    spread = np.where(table.std(axis=0) > 0, table.std(axis=0), 1)
    return seconds, float(np.sqrt(np.mean(((filled - table) / spread)[removed] ** 2)))


def accuracy(masks: int) -> list[bool]:
    ratios, errors = [], []
    print(f"{'':15}{'Imputer':>8}{'IterativeImputer':>18}")
    for name in BUNDLED:
        table = getattr(datasets, f"load_{name}")().data
        ours, theirs = (
            np.mean([trial(imputer, table, seed)[1] for seed in range(masks)])
            for imputer in (Imputer(n_jobs=1), IterativeImputer())
        )
        print(f"{name:15}{ours:8.3f}{theirs:18.3f}")
        ratios.append(ours / theirs)
        errors.append((ours, theirs))
    ours, theirs = np.mean(errors, axis=0)
    return [
        judge(f"mean error {ours:.3f} (at most IterativeImputer's {theirs:.3f})", ours <= theirs),
        judge(f"worst ratio of errors {max(ratios):.3f} (at most 1.05)", max(ratios) <= 1.05),
    ]


def speed() -> list[bool]:
    """A table whose spectrum decays, with columns of many scales and levels of noise."""
    rng, (height, width) = np.random.default_rng(1), (10_000, 200)
    signal = (rng.normal(size=(height, 40)) / np.arange(1, 41) ** 0.5) @ rng.normal(
        size=(40, width)
    )
    noise = rng.normal(size=(height, width)) * rng.uniform(0.2, 2, width)
    table = (signal + noise) * 10 ** rng.uniform(-2, 2, width)
    Imputer().fit(table[:50, :5])  # so that no time below includes compiling the loops
    (ours, our_error), (theirs, their_error) = (
        trial(imputer, table, 0) for imputer in (Imputer(n_jobs=1), IterativeImputer())
    )
    print(f"Imputer {ours:.1f} s, error {our_error:.4f}")
    print(f"IterativeImputer {theirs:.1f} s, error {their_error:.4f}")
    ratio = theirs / ours
    return [judge(f"10,000 x 200 is {ratio:.0f} times faster (at least 10)", ratio >= 10)]


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=("accuracy", "speed"))
    parser.add_argument("--masks", type=int, default=5)
    args = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    describe_machine()
    with threadpool_limits(1):
        verdicts = accuracy(args.masks) if args.only != "speed" else []
        return all(verdicts + (speed() if args.only != "accuracy" else []))


if __name__ == "__main__":
    sys.exit(not main())
