"""20 tasks of 50 examples and 2,000 features, beside scikit-learn's ElasticNetCV on each task.

    python -m jobs.speed.wide_tasks

Both have their defaults and one thread. The error is the RMSE on 500 new examples of each task.
"""

import sys
import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import ElasticNetCV
from threadpoolctl import threadpool_limits

from boxnorm import MultitaskRegressor
from jobs.harness import describe_machine, judge, timed

TASKS, EXAMPLES, TESTED, FEATURES = 20, 50, 500, 2000


def wide_tasks(size: int, seed: int, *counts: int) -> list[tuple[np.ndarray, ...]]:
    """X, y and task for each count of examples a task. W is a shared row plus a part of rank 2."""
    normal, parts = np.random.default_rng(seed).standard_normal, []
    w = (normal((TASKS, 2)) @ normal((2, size)) + normal(size)) / size**0.5
    for count in counts:
        x = normal((TASKS, count, size))
        y = np.einsum("tij,tj->ti", x, w) + 0.3 * normal((TASKS, count))
        parts.append((x.reshape(-1, size), y.ravel(), np.repeat(np.arange(TASKS), count)))
    return parts


def elastic_nets(x: np.ndarray, y: np.ndarray, task: np.ndarray) -> list[ElasticNetCV]:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return [ElasticNetCV().fit(x[task == t], y[task == t]) for t in range(TASKS)]


def main() -> bool:
    describe_machine()
    train, (x, y, task) = wide_tasks(FEATURES, 0, EXAMPLES, TESTED)
    MultitaskRegressor(lam=1.0, k=1, a=0.1).fit(*wide_tasks(5, 0, 10)[0])  # loads compiled loops
    with threadpool_limits(1):
        seconds, model = timed(MultitaskRegressor(n_jobs=1).fit, *train)
        their_seconds, nets = timed(elastic_nets, *train)
    theirs = np.concatenate([net.predict(x[task == t]) for t, net in enumerate(nets)])
    error, their_error = (np.sqrt(np.mean((f - y) ** 2)) for f in (model.predict(x, task), theirs))
    claim = (
        "On 20 tasks of 50 examples and 2,000 features, `ElasticNetCV` on each task takes "
        f"{their_seconds:.1f} s, with an RMSE of {their_error:.3f}. boxnorm's defaults take "
        f"{seconds:.1f} s, with {error:.3f}."
    )
    return judge(claim, seconds <= their_seconds and error < their_error, "no slower, and lower")


if __name__ == "__main__":
    sys.exit(not main())
