"""Seconds to come within 1e-4 of the optimum on half of MovieLens 1M, beside R's softImpute.

    RSCRIPT=PATH python -m jobs.speed.softimpute

Each solver has one thread, and is run for the fewest iterations that get there. Ours is timed as a
whole `fit` from raw ids, the final certificate included. The runs take turns, so that a change in
the machine's load falls on all of them, and the ratios are of medians.
"""

import argparse
import sys
import warnings
from collections import defaultdict
from itertools import chain, count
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
    medians,
    peer,
    peer_runs,
    ratings,
    time_to,
    timed,
)

WITHIN = 1e-4
EARLY = (8, 20, 65)  # iterations of softImpute that fall short
PROBLEMS = {
    "trace": ({"norm": "trace", "lam": 25, "center": "mean"}, 243_457.08),
    "k-support": ({"norm": "k-support", "lam": 0.004, "k": 1.8, "center": "none"}, 413_177.69),
}


def ours(cells: np.ndarray, name: str, rounds: int) -> Run:
    """Seconds, and the relative distance from the optimum."""
    settings, optimum = PROBLEMS[name]
    model = MatrixCompletion(
        **settings, weighting=0, pattern=0, rank=None, n_jobs=1, max_iter=rounds
    )
    seconds, _ = timed(lambda: model.fit(cells[:, :2], cells[:, 2]))
    return seconds, model.objective_ / optimum - 1


def softimpute(rscript: str, file: Path, iterations: int) -> Run:
    settings, optimum = PROBLEMS["trace"]
    command = [rscript, PEERS / "softimpute.R", file, settings["lam"], iterations]
    ((seconds, objective),) = peer_runs(command, threads=1)
    return seconds, objective / optimum - 1


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--turns", type=int, default=2)
    args = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    describe_machine()
    rscript, cells = peer("RSCRIPT"), ratings("ml-1m/ratings.csv.gz")[::2]
    rounds = {
        name: next(n for n in count(1) if ours(cells, name, n)[1] <= WITHIN) for name in PROBLEMS
    }
    times: dict[str, list[float]] = {name: [] for name in PROBLEMS}
    theirs: dict[int, list[Run]] = defaultdict(list)  # by the number of iterations

    with TemporaryDirectory() as folder:
        np.savetxt(file := Path(folder, "cells.csv"), cells, "%d", ",")
        ladder = chain(EARLY, count(EARLY[-1] + 5, 5))
        for iterations in ladder if rscript else ():
            theirs[iterations].append(softimpute(rscript, file, iterations))
            if theirs[iterations][0][1] <= WITHIN:
                break
        for turn in range(args.turns):
            if rscript and turn:
                theirs[iterations].append(softimpute(rscript, file, iterations))
            for name in [*PROBLEMS] * 7:
                times[name].append(ours(cells, name, rounds[name])[0])

    trace, k_support = map(median, times.values())
    claim = (
        f"the k-support norm to within 1e-4: {k_support:.3g} s, {k_support / trace:.2f} times as "
        "long as the trace norm (at most 1.5)"
    )
    verdicts = [judge(claim, k_support <= 1.5 * trace)]
    work = "Trace norm on half of MovieLens 1M, one thread", "relative distance from the optimum"
    keep_curve(*work, "boxnorm", [ours(cells, "trace", n + 1) for n in range(rounds["trace"])])
    if rscript:
        if iterations in EARLY:
            sys.exit(f"softImpute needed {iterations} iterations or fewer; start the count lower")
        curve = [medians([[run] for run in runs])[0] for runs in theirs.values()]
        keep_curve(*work, "softImpute", curve)
        seconds = time_to(WITHIN, curve)
        claim = (
            f"the trace norm to within 1e-4: {trace:.3g} s against {seconds:.3g} s for softImpute, "
            f"{seconds / trace:.0f} times faster (at least 40)"
        )
        verdicts.append(judge(claim, seconds >= 40 * trace))
    return all(verdicts)


if __name__ == "__main__":
    sys.exit(not main())
