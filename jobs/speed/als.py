"""Seconds to the best RMSE of Spark's ALS and of cmfrec, on MovieLens 1M and 20M made-up cells.

    PEER_PYTHON=PATH python -m jobs.speed.als [--only ml-1m|synthetic] [--validation]

PEER_PYTHON has pyspark, pyarrow and cmfrec. Each solver has two threads. A peer's time is that of
its quickest run within 0.1% of its best RMSE, while we must reach that best RMSE itself.
`--validation` tests on a tenth of the training cells, which is where all settings were chosen.
"""

import argparse
import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from jobs.harness import (
    PEERS,
    Split,
    describe_machine,
    judge,
    keep_curve,
    medians,
    ml_1m,
    our_runs,
    peer,
    peer_runs,
    power_law_cells,
    time_to,
)

THREADS = 2
NEAR = 1.001
TARGETS = {"Spark ALS": ("spark_fit.py", 20), "cmfrec": ("cmfrec_fit.py", 5)}


def synthetic(count: int = 23_500_000) -> Split:
    """Shaped like MovieLens 20M: offsets, 16 fading components and noise, in random order."""
    rng, height, width = np.random.default_rng(0), 140_000, 27_000
    pairs = rng.permutation(np.column_stack(power_law_cells(height, width, count).tocoo().coords))
    left, right = (rng.standard_normal((size, 17), np.float32) for size in (height, width))
    left[:, 1:] *= 0.35 / np.sqrt(np.arange(1, 17))
    values = [
        0.4 * (left[i, 0] + right[j, 0]) + np.einsum("ij,ij->i", left[i, 1:], right[j, 1:])
        for i, j in (part.T for part in np.array_split(pairs, 100))
    ]
    return Split.of(pairs, np.concatenate(values) + rng.normal(3.5, 0.7, len(pairs)))


def ours(rounds: tuple[int, ...], **settings: float) -> list[dict[str, Any]]:
    return [{"norm": "trace", "pattern": 0, "max_iter": n, **settings} for n in rounds]


WORK = {
    "ml-1m": (
        "MovieLens 1M",
        ml_1m,
        {
            "boxnorm": ours((1, 2, 3), rank=14, lam=11),
            "cmfrec": [{"k": 10, "lambda_": 10, "niter": n} for n in (3, 5, 7, 10, 15, 25)],
            "Spark ALS": [{"rank": 20, "regParam": 0.065, "maxIter": n} for n in (6, 10, 15, 20)],
        },
    ),
    "synthetic": (
        "20M synthetic cells",
        synthetic,
        {
            "boxnorm": ours((1,), rank=14, lam=7) + ours((1, 2), rank=16, lam=7),
            "cmfrec": [{"k": 16, "lambda_": 6, "niter": n} for n in (4, 8, 14)],
            "Spark ALS": [{"rank": 18, "regParam": 0.06, "maxIter": n} for n in (6, 12)],
        },
    ),
}


def race(name: str, split: Split, runs: dict[str, Any], python: str | None) -> list[bool]:
    """Our runs come before, between and after the peers', and count by their medians."""
    our_runs(split, runs["boxnorm"][:1], THREADS)  # which may compile the loops
    turns, peers = [our_runs(split, runs["boxnorm"], THREADS)], {}
    with TemporaryDirectory() as folder:
        np.savez(file := Path(folder, "split.npz"), **split._asdict())
        for solver, (script, _) in TARGETS.items() if python else ():
            command = [python, PEERS / script, file, json.dumps(runs[solver]), THREADS]
            peers[solver] = peer_runs(command, THREADS)
            turns.append(our_runs(split, runs["boxnorm"], THREADS))
    for solver, curve in {"boxnorm": medians(turns), **peers}.items():
        keep_curve(f"{name}, two threads", "test RMSE", solver, curve)

    verdicts = []
    for solver, curve in peers.items():
        best, least = min(error for _, error in curve), TARGETS[solver][1]
        theirs, mine = time_to(best * NEAR, curve), time_to(best, medians(turns))
        claim = (
            f"{name} to RMSE {best:.4f}: {mine:.3g} s against {theirs:.3g} s for {solver}, "
            f"{theirs / mine:.1f} times faster (at least {least})"
        )
        verdicts.append(judge(claim, theirs >= least * mine))
    return verdicts


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=WORK)
    parser.add_argument("--validation", action="store_true")
    args = parser.parse_args()
    describe_machine()
    python, verdicts = peer("PEER_PYTHON"), []
    for name, make, runs in [WORK[args.only]] if args.only else WORK.values():
        verdicts += race(name, make().validation() if args.validation else make(), runs, python)
    return all(verdicts)


if __name__ == "__main__":
    sys.exit(not main())
