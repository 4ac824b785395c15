"""How long default fits take, search included, beside release 0.2.0.

    python -m jobs.speed.waits [CASE ...]

Each release fits each case in a process of its own, from arrays in memory, with its loops compiled
and its default threads. A case with several data sets gives their total time, and the geometric
mean of the ratios of their test RMSEs. The search's constants were set on other data and seeds.
"""

import json
import logging
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from jobs.harness import Run, Split, describe_machine, judge, ml_1m, ratings, timed
from jobs.released import environments, result_under
from jobs.speed.wide_tasks import wide_tasks

SEEDS = range(100, 103)
SMALL = (300, 1_500, 15_000)
ERROR_MARGIN = 1.003
# For the 1M x 1M case: the true rank, and the best of 15 settings by test RMSE at a tenth the size.
FIXED = {"norm": "trace", "lam": 1.7, "rank": 5, "pattern": 0, "weighting": 0.35, "bias_ridge": 3.0}


def drawn(pairs: np.ndarray, values: np.ndarray, count: int, seed: int) -> Split:
    """`count` random cells to train on, and the others to test."""
    train, test = np.split(np.random.default_rng(seed).permutation(len(values)), [count])
    return Split(pairs[train], values[train], pairs[test], values[test])


def planted(rows: np.ndarray, cols: np.ndarray, rank: int, count: int, seed: int) -> Split:
    """Offsets with a spread of 0.4, a low-rank part with a spread of 1, and noise of 0.5."""
    normal = np.random.default_rng(seed).standard_normal
    pairs = np.column_stack(np.divmod(np.unique(rows * (cols.max() + 1) + cols), cols.max() + 1))
    left, right = (normal((ids.max() + 1, rank + 1))[ids] for ids in pairs.T)
    products = np.einsum("ij,ij->i", left[:, 1:], right[:, 1:]) / rank**0.5
    values = 3 + 0.4 * (left[:, 0] + right[:, 0]) + products + 0.5 * normal(len(pairs))
    return drawn(pairs, values, count, seed)


def corner(table: np.ndarray, count: int, seed: int) -> Split:
    """The ratings of as many random users as it takes, on as many of the commonest items."""
    pairs, values = table[:, :2].astype(int), table[:, 2].astype(float)
    users = np.random.default_rng(seed).permutation(pairs[:, 0].max() + 1)[pairs[:, 0]]
    items = np.argsort(np.argsort(-np.bincount(pairs[:, 1])))[pairs[:, 1]]
    kept = np.argsort(np.maximum(users, items), kind="stable")[: 2 * count]
    return drawn(pairs[kept], values[kept], count, seed)


def small(count: int) -> Iterator[Split]:
    tables = ratings("ml-1m/ratings.csv.gz"), ratings("ml-latest-small/ratings.csv")
    side = round(count**0.6)
    for seed in SEEDS:
        yield from (corner(table, count, seed) for table in tables)
        yield planted(*np.divmod(np.arange(side**2), side), 2, count, seed)


def one_long_row(n_rows: int) -> Iterator[Split]:
    """The other half of the cells lie at random in the other rows."""
    draw, size = np.random.default_rng(SEEDS[0]).integers, 25_000
    rows = np.append(np.zeros(size, int), draw(1, n_rows, size))
    yield planted(rows, np.append(np.arange(size), draw(size, size=size)), 3, 40_000, SEEDS[0])


def million_square() -> Split:
    rng, odds = np.random.default_rng(SEEDS[0]), (np.arange(10**6) + 10.0) ** -0.8
    rows, cols = rng.choice(len(odds), (2, 5_400_000), p=odds / odds.sum())
    return planted(rows, cols, 5, 5_000_000, SEEDS[0])


def completed(split: Split, **settings: Any) -> Run:
    from boxnorm import MatrixCompletion

    seconds, model = timed(MatrixCompletion(**settings).fit, split.pairs, split.values)
    return seconds, rmse(model.predict(split.test_pairs), split.test_values)


def multitask(features: int, seed: int) -> Run:
    from boxnorm import MultitaskRegressor

    train, (x, y, task) = wide_tasks(features, seed, 50, 500)
    seconds, model = timed(MultitaskRegressor().fit, *train)
    return seconds, rmse(model.predict(x, task), y)


def rmse(predictions: np.ndarray, values: np.ndarray) -> float:
    return float(np.sqrt(np.mean((predictions - values) ** 2)))


def defaults_on(splits: Callable[..., Iterator[Split]], *args: int) -> list[Run]:
    return [completed(split) for split in splits(*args)]


def defaults_and_fixed() -> list[Run]:
    split = million_square()
    return [completed(split), completed(split, **FIXED)]


# By name: what is fitted, the most that it may take of 0.2.0's time, and the fits.
CASES: dict[str, tuple[str, float, Callable[[], list[Run]]]] = {
    "ml-1m": ("MovieLens 1M", 1 / 2, partial(defaults_on, lambda: iter([ml_1m()] * 3))),
    **{f"{n}": (f"{n:,} cells", 1 / 10, partial(defaults_on, small, n)) for n in SMALL},
    **{
        f"row-of-{n}": (
            f"40,000 cells in {n:,} rows, half of them in one row,",
            1 / 20,
            partial(defaults_on, one_long_row, n),
        )
        for n in (2_000, 20_000)
    },
    "tasks": (
        "20 tasks with 1,000 examples of 200 features",
        1 / 5,
        lambda: [multitask(200, seed) for seed in SEEDS[:2]],
    ),
}


def measure(name: str) -> list[Run]:
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    if name == "tasks":
        multitask(5, 0)
    else:
        completed(next(small(SMALL[0])))  # loads the compiled loops
    return defaults_and_fixed() if name == "million" else CASES[name][2]()


def main(*names: str) -> bool:
    describe_machine()
    releases, verdicts, seconds_before = environments(), [], {}

    def runs(release: str, name: str) -> np.ndarray:
        return np.array(result_under(releases[release], "jobs.speed.waits", "--measure", name))

    for name in [name for name in CASES if name in names or not names]:
        (what, share, _), old, new = CASES[name], runs("0.2.0", name), runs("today", name)
        seconds, seconds_before[name] = new[:, 0].mean(), old[:, 0].mean()
        ratio, errors = seconds / seconds_before[name], np.exp(np.log(new / old)[:, 1].mean())
        claim = f"A default fit of {what} takes {seconds:.2g} s, which is {1 / ratio:.1f} times"
        claim += f" faster than release 0.2.0, at {errors:.3f} times its test RMSE."
        target = f"{1 / share:g} times, and at most {ERROR_MARGIN}"
        verdicts.append(judge(claim, ratio <= share and errors <= ERROR_MARGIN, target))
    if "million" in names or not names:
        yardstick = seconds_before.get("ml-1m") or runs("0.2.0", "ml-1m")[:, 0].mean()
        (seconds, error), (_, fixed_error) = runs("today", "million")
        ratio, errors = seconds / yardstick, error / fixed_error
        claim = f"A default fit of 5M cells in 1M x 1M takes {seconds:.0f} s, which is {ratio:.1f}"
        claim += f" times 0.2.0's of MovieLens 1M, at {errors:.3f} times the best fixed fit's RMSE."
        verdicts.append(judge(claim, ratio <= 10 and errors <= 1.03, "10 times, and at most 1.03"))
    return all(verdicts)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        print(json.dumps(measure(sys.argv[2])))
    else:
        sys.exit(not main(*sys.argv[1:]))
