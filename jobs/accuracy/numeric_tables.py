"""`Imputer` beside `IterativeImputer`, both with defaults, on six tables that scikit-learn has.

    python -m jobs.accuracy.numeric_tables

A fifth of each table's cells are removed at random, in five masks. The error is the RMSE on those,
in standard deviations of their columns.
"""

import sys
import warnings
from typing import Any

import numpy as np
from sklearn import datasets
from sklearn.exceptions import ConvergenceWarning
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer

from boxnorm import Imputer
from jobs.harness import judge

BUNDLED = ("iris", "wine", "breast_cancer", "diabetes", "digits", "linnerud")
MASKS = 5


def error(imputer: Any, table: np.ndarray, seed: int) -> float:
    removed = np.random.default_rng(seed).random(table.shape) < 0.2
    filled = imputer.fit_transform(np.where(removed, np.nan, table))
    spread = np.where(table.std(axis=0) > 0, table.std(axis=0), 1)
    return float(np.sqrt(np.mean(((filled - table) / spread)[removed] ** 2)))


def main() -> bool:
    warnings.simplefilter("ignore", ConvergenceWarning)
    errors = []
    print(f"{'':15}{'Imputer':>8}{'IterativeImputer':>18}")
    for name in BUNDLED:
        table = getattr(datasets, f"load_{name}")().data
        ours, theirs = (
            np.mean([error(imputer, table, seed) for seed in range(MASKS)])
            for imputer in (Imputer(), IterativeImputer())
        )
        print(f"{name:15}{ours:8.3f}{theirs:18.3f}")
        errors.append((ours, theirs))
    (ours, theirs), worst = np.mean(errors, axis=0), max(a / b for a, b in errors)
    claim = f"mean error {ours:.3f} against {theirs:.3f}; at worst {worst:.3f} of the peer's"
    return judge(claim, worst <= 1, "no higher on any table")


if __name__ == "__main__":
    sys.exit(not main())
