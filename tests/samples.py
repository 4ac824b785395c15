"""Small problems that many tests share."""

import time

import numpy as np
import pandas as pd

# One problem, with nothing left to search.
FIXED = {"norm": "trace", "lam": 3.0, "rank": None, "pattern": 0}
FIXED_CLICKS = {"lam": 0.1, "k": 2, "a": 0.1, "rank": 4, "popularity": 0, "count_power": 0.5}
FIXED_CLICKS |= {"row_weighting": 0.2, "col_weighting": 0.2}
FIXED_FLAGS = ["--norm", "trace", "--lam", "3", "--rank", "none", "--pattern", "0"]


def planted(rows=60, cols=40, rank=3, density=0.4, noise=0.3, seed=0):
    """(pairs, values) from a low-rank matrix with offsets and noise."""
    rng = np.random.default_rng(seed)
    matrix = rng.standard_normal((rows, rank)) @ rng.standard_normal((rank, cols))
    matrix += 3 + 0.5 * rng.standard_normal((rows, 1)) + 0.5 * rng.standard_normal(cols)
    seen = rng.random((rows, cols)) < density
    seen[np.arange(rows), rng.integers(cols, size=rows)] = True
    seen[rng.integers(rows, size=cols), np.arange(cols)] = True
    return np.argwhere(seen), matrix[seen] + noise * rng.standard_normal(seen.sum())


def planted_clicks(rows=300, cols=200, topics=8, per_row=15, seed=0):
    """Distinct pairs. Row i mostly clicks on columns j with j % topics == i % topics."""
    rng = np.random.default_rng(seed)
    own = np.repeat(np.arange(rows), per_row)
    topic = np.where(rng.random(len(own)) < 0.85, own % topics, rng.integers(topics, size=len(own)))
    place = (cols // topics * rng.random(len(own)) ** 1.5).astype(int)
    return np.unique(np.column_stack([own, place * topics + topic]), axis=0)


def wait_until(condition, seconds=120):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(0.05)
    return value


def every_pair(rows, cols):
    return np.indices((rows, cols)).reshape(2, -1).T


def write_ratings(path, pairs, values):
    frame = pd.DataFrame({"user": pairs[:, 0], "item": pairs[:, 1], "rating": values})
    frame.to_csv(path, index=False)
    return path


def every_tenth(table):
    """(training, test), testing on lines 0, 10, 20, ..."""
    tested = np.arange(len(table)) % 10 == 0
    return table[~tested], table[tested]


def rmse(predictions, values):
    return float(np.sqrt(np.mean((predictions - values) ** 2)))


def related_tasks(tasks=6, features=4, examples=8, groups=2, noise=0.3, seed=0):
    """(X, y, task, coefficients), for tasks in groups, with correlated features of all sizes."""
    rng = np.random.default_rng(seed)
    centres = rng.standard_normal((groups, features))
    coefficients = (
        1 + centres[np.arange(tasks) % groups] + 0.1 * rng.standard_normal((tasks, features))
    )
    task = rng.permutation(np.repeat(np.arange(tasks), examples))
    X = rng.standard_normal((len(task), features)) + 0.7 * rng.standard_normal((len(task), 1)) + 0.5
    y = np.sum(X * coefficients[task], axis=1) + task % 3 + noise * rng.standard_normal(len(task))
    scales = np.geomspace(0.3, 4, features)
    return X * scales, y, task, coefficients / scales
