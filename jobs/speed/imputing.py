"""How a default fill grows with the table, on one thread.

    python -m jobs.speed.imputing

The tables are made up, and each is filled in a fresh process. jobs/accuracy/tables.py has the times
on real tables, beside other imputers.
"""

import logging
import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from time import process_time

import numpy as np
import pandas as pd
import psutil
from threadpoolctl import threadpool_limits

from boxnorm import Imputer
from jobs.harness import describe_machine, judge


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


def main() -> bool:
    describe_machine()
    met = []
    for time in (None, "index"):
        with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
            small, large = pool.map(cost, (100_000, 1_000_000), (time, time))
        claim = (
            f"Ten columns{' in time order' if time else ''}: 100,000 rows take {small[0]:.1f} s "
            f"and {small[1]:,.0f} MB, and a million take {large[0]:.1f} s and {large[1]:,.0f} MB."
        )
        met.append(judge(claim, max(np.divide(large, small)) <= 11, "at most 11 times as much"))
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
