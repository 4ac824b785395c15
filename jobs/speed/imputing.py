"""`Imputer` beside scikit-learn's `IterativeImputer`, both with their defaults.

    python -m jobs.speed.imputing [--only accuracy|speed|scale]

A fifth of each table's cells are removed at random. The error is the RMSE on those, in standard
deviations of their columns. Each side has one thread, and is timed as a whole `fit_transform`.
`scale` fills mixed tables of 100,000 and 1M rows, with and without times, each in a fresh process.
"""

import argparse
import logging
import resource
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from time import process_time
from typing import Any

import numpy as np
import pandas as pd
import psutil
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


def long_table(height: int) -> pd.DataFrame:
    """Eight numbers with a daily cycle, a count and a category. A fifth of the cells are holes."""
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(height, 3)) + np.sin(2 * np.pi * np.arange(height) / 24)[:, None]
    table = pd.DataFrame(factors @ rng.normal(size=(3, 8)) + rng.normal(size=(height, 8)) / 2)
    table = table.add_prefix("x").assign(
        count=rng.poisson(np.exp(factors[:, 0] / 2)) * 1.0,
        kind=pd.Categorical.from_codes(factors.argmax(axis=1), ["a", "b", "c"]),
    )
    return table.mask(rng.random(table.shape) < 0.2)


def cost(height: int, time: str | None) -> tuple[float, float]:
    """CPU seconds, and the megabytes that the fill adds to the process's peak."""
    logging.disable(logging.WARNING)
    Imputer(time=time).fit_transform(long_table(300))
    table = long_table(height)
    began, before = process_time(), psutil.Process().memory_info().rss
    with threadpool_limits(1):
        Imputer(time=time, n_jobs=1).fit_transform(table)
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return process_time() - began, (peak - before) / 1e6


def scale() -> list[bool]:
    met = []
    for time in (None, "index"):
        with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
            small, large = pool.map(cost, (100_000, 1_000_000), (time, time))
        claim = (
            f"100,000 and 1M rows of 10 columns{', in time order' if time else ''}: "
            f"{small[0]:.1f} and {large[0]:.1f} s, {small[1]:,.0f} and {large[1]:,.0f} MB"
        )
        met.append(judge(f"{claim} (at most 11 times)", max(np.divide(large, small)) <= 11))
    return met


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=("accuracy", "speed", "scale"))
    parser.add_argument("--masks", type=int, default=5)
    args = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    describe_machine()
    with threadpool_limits(1):
        parts = {"accuracy": lambda: accuracy(args.masks), "speed": speed, "scale": scale}
        verdicts = [met for name in parts if args.only in (None, name) for met in parts[name]()]
    return all(verdicts)


if __name__ == "__main__":
    sys.exit(not main())
