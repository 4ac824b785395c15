"""Solving to within 1e-4 of the optimum on half of MovieLens 1M, beside softImpute, on one thread.

    RSCRIPT=PATH python -m jobs.speed.softimpute [--search]

Each solver is run for the least work that gets there: softImpute for the fewest iterations, which
`--search` finds again, and boxnorm for the quickest number of rounds and sweeps. Ours is timed as a
whole `fit` from raw ids, the final certificate included. The runs take turns, and medians count.
"""

import argparse
import sys
import warnings
from itertools import count
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

from boxnorm import ConvergenceWarning, MatrixCompletion
from jobs.harness import (
    PEERS,
    Run,
    describe_machine,
    judge,
    keep_curve,
    peer,
    peer_runs,
    ratings,
    timed,
)

WITHIN = 1e-4
ITERATIONS = 73  # softImpute's fewest, by --search
PLOTTED = (3, 8, 20)
SWEEPS = (2, 3, 4, 5, 6)
PROBLEMS = {
    "trace": ({"norm": "trace", "lam": 25, "center": "mean"}, 243_457.08),
    "k-support": ({"norm": "k-support", "lam": 0.004, "k": 1.8, "center": "none"}, 413_177.69),
}


def ours(cells: np.ndarray, name: str, rounds: int, sweeps: int) -> Run:
    """Seconds, and the relative distance from the optimum."""
    settings, optimum = PROBLEMS[name]
    model = MatrixCompletion(
        **settings, weighting=0, pattern=0, rank=None, n_jobs=1, max_iter=rounds, refine=sweeps
    )
    seconds, _ = timed(lambda: model.fit(cells[:, :2], cells[:, 2]))
    return seconds, model.objective_ / optimum - 1


def least_work(cells: np.ndarray, name: str) -> tuple[int, int]:
    """The rounds, and the sweeps in each, that get there soonest."""
    enough = [
        (next(n for n in count(1) if ours(cells, name, n, sweeps)[1] <= WITHIN), sweeps)
        for sweeps in SWEEPS
    ]
    return min(enough, key=lambda work: min(ours(cells, name, *work)[0] for _ in range(3)))


def softimpute(rscript: str, file: Path, iterations: int) -> Run:
    settings, optimum = PROBLEMS["trace"]
    command = [rscript, PEERS / "softimpute.R", file, settings["lam"], iterations]
    ((seconds, objective),) = peer_runs(command, threads=1)
    return seconds, objective / optimum - 1


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--turns", type=int, default=2)
    parser.add_argument("--search", action="store_true", help="Try fewer softImpute iterations.")
    args = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    describe_machine()
    rscript, cells = peer("RSCRIPT"), ratings("ml-1m/ratings.csv.gz")[::2]
    work = {name: least_work(cells, name) for name in PROBLEMS}
    print(f"rounds and sweeps: {work}")
    times: dict[str, list[float]] = {name: [] for name in PROBLEMS}
    theirs, iterations = [], ITERATIONS

    with TemporaryDirectory() as folder:
        np.savetxt(file := Path(folder, "cells.csv"), cells, "%d", ",")
        while rscript and args.search and softimpute(rscript, file, iterations - 1)[1] <= WITHIN:
            iterations -= 1
        early = [softimpute(rscript, file, n) for n in PLOTTED if rscript]
        for _ in range(args.turns):
            if rscript:
                while (run := softimpute(rscript, file, iterations))[1] > WITHIN:
                    iterations += 1
                theirs.append(run)
            for name in [*PROBLEMS] * 5:
                times[name].append(ours(cells, name, *work[name])[0])

    (trace, k_support), verdicts = map(median, times.values()), []
    if rscript:
        print(f"softImpute takes {iterations} iterations")
        seconds, (rounds, sweeps) = median(run[0] for run in theirs), work["trace"]
        panel = "Trace norm, half of MovieLens 1M, one thread", "distance from the optimum"
        shorter = [ours(cells, "trace", n, sweeps) for n in range(1, rounds + 1)]
        keep_curve(*panel, "boxnorm", [*shorter[:-1], (trace, shorter[-1][1])])
        keep_curve(*panel, "softImpute", [*early, (seconds, theirs[0][1])])
        claim = (
            f"With the trace norm, softImpute takes {seconds:.3g} s. boxnorm takes {trace:.3g} s, "
            f"and is {seconds / trace:.0f} times as fast."
        )
        verdicts.append(judge(claim, seconds >= 80 * trace, "at least 80 times"))
    claim = (
        f"With the k-support norm, boxnorm takes {k_support:.3g} s, which is "
        f"{k_support / trace:.2f} times as long as with the trace norm."
    )
    return judge(claim, k_support <= 1.5 * trace, "at most 1.5 times") and all(verdicts)


if __name__ == "__main__":
    sys.exit(not main())
