"""Made-up matrices of up to 100 million cells, at fixed settings unless it says defaults.

    python -m jobs.speed.scale [--only workers,growth,search]

The stores, about 1.3 GB, are made in BOXNORM_SCRATCH and kept. A fit is timed from the store to the
model, on workers that are already running. Two threads and two workers take turns, and their
medians count.
"""

import argparse
import multiprocessing
import sys
import warnings
from typing import Any

import numpy as np
import psutil

from boxnorm import ConvergenceWarning, MatrixCompletion
from jobs.harness import chosen_settings, describe_machine, judge, timed
from jobs.large_stores import FIXED, peak_memory, store, warm_cluster, warm_up

ROWS, CELLS = 500_000, 100_000_000
TURNS = 3


def workers() -> list[bool]:
    def fit(**where: Any) -> float:
        seconds = timed(MatrixCompletion(**FIXED, **where).fit, store(ROWS, CELLS))[0]
        print(f"{where}: {seconds:.1f} s")
        return seconds

    warm_up()
    with warm_cluster(2) as client:
        turns = [(fit(n_jobs=2), fit(client=client)) for _ in range(TURNS)]
    with warm_cluster(1) as client:
        one = fit(client=client)
    threads, two = np.median(turns, axis=0)
    gain, cost = one / two, two / threads
    on_two = (
        f"100 million cells take {two:.1f} s on two workers, {cost:.2f} times as long as on two "
        "threads."
    )
    return [
        judge(on_two, cost <= 1.2, "at most 1.2 times"),
        judge(f"Two workers are {gain:.2f} times as fast as one.", gain >= 1.7, "at least 1.7"),
    ]


def one_size(data: str) -> tuple[float, float]:
    """Seconds for each sweep, with its share of a round's other work; and GB beyond imports."""
    warnings.simplefilter("ignore", ConvergenceWarning)
    warm_up()
    before = psutil.Process().memory_info().rss / 1e9
    with peak_memory() as peaks:
        model = MatrixCompletion(**FIXED, max_iter=3, tol=1e-4, n_jobs=2).fit(data)
    return model.history_.seconds.diff().iloc[2:].min() / model.refine, peaks["driver"] - before


def growth() -> list[bool]:
    sizes = [(ROWS, CELLS // 10), (ROWS, CELLS), (10 * ROWS, CELLS), (ROWS // 10, CELLS // 10)]
    found = {}
    for size in sizes:
        with multiprocessing.get_context("spawn").Pool(1) as alone:
            found[size] = alone.apply(one_size, (store(*size),))
        print("{:>9,} rows {:>11,} cells {:6.2f} s a sweep {:5.2f} GB".format(*size, *found[size]))
    verdicts = []
    steps = ("cells", 0, 1, 7), ("rows", 1, 2, 3), ("rows and cells", 3, 1, 11)
    for what, small, large, most in steps:
        time, memory = (
            b / a for a, b in zip(found[sizes[small]], found[sizes[large]], strict=True)
        )
        claim = (
            f"With ten times the {what}, a sweep takes {time:.1f} times the time and "
            f"{memory:.1f} times the memory."
        )
        verdicts.append(judge(claim, max(time, memory) <= most, f"at most {most} times"))
    return verdicts


def search() -> list[bool]:
    data = store(ROWS, CELLS)
    warm_up()
    searched, model = timed(MatrixCompletion().fit, data)
    chosen = chosen_settings(model)
    colds = {
        refine: timed(MatrixCompletion(**chosen, refine=refine).fit, data)[0]
        for refine in (2, 3, 5)
    }
    print(f"defaults {searched:.1f} s, {model.trials_} trials, choosing {chosen}")
    print(", ".join(f"cold with refine={n} {seconds:.1f} s" for n, seconds in colds.items()))
    cost = searched / min(colds.values())
    claim = (
        f"With defaults, 100 million cells take {searched:.0f} s on two threads, search included. "
        f"That is {cost:.1f} times as long as one fit at the chosen settings."
    )
    return [judge(claim, cost <= 2.5, "at most 2.5 times")]


def main() -> bool:
    parts = {part.__name__: part for part in (workers, growth, search)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", default=",".join(parts))
    args = parser.parse_args()
    describe_machine()
    verdicts = [met for name in args.only.split(",") for met in parts[name]()]
    return all(verdicts)


if __name__ == "__main__":
    sys.exit(not main())
