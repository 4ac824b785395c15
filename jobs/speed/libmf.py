"""Seconds to a test RMSE of 0.8445 on MovieLens 1M at fixed settings, beside LIBMF.

    RSCRIPT=PATH python -m jobs.speed.libmf

RSCRIPT has recosystem. Each side counts with its quickest run that gets there, on one thread and on
two. Our settings were chosen on tenths of the training cells, and LIBMF's on the test cells.
The runs take turns, and their medians count.
"""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from jobs.harness import (
    PEERS,
    describe_machine,
    judge,
    keep_curve,
    medians,
    ml_1m,
    our_runs,
    peer,
    peer_runs,
    time_to,
)

TARGET = 0.8445
SETTINGS = {"norm": "trace", "pattern": 0, "rank": 14, "lam": 11}
PATTERN = {"lam": 12, "pattern": 15, "row_pattern_strength": 0.03, "col_pattern_strength": 0.03}
LADDER = ((1, 3), (1, 6), (2, 4), (2, 6), (1, 12))  # rounds, and sweeps in each
OURS = [
    *(SETTINGS | {"max_iter": n, "refine": sweeps} for n, sweeps in LADDER),
    *(SETTINGS | PATTERN | {"max_iter": 1, "refine": sweeps} for sweeps in (3, 4)),
]
LIBMF = [
    {"dim": dim, "l2": l2, "lrate": lrate, "niter": epochs}
    for dim, l2, lrate, ladder in (
        (32, 0.05, 0.1, (7, 12)),
        (64, 0.05, 0.1, (10,)),
        (64, 0.04, 0.07, (10, 11, 12)),
        (80, 0.04, 0.07, (8, 9, 10)),
        (96, 0.04, 0.07, (7, 8, 9)),
    )
    for epochs in ladder
]


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--turns", type=int, default=3)
    args = parser.parse_args()
    describe_machine()
    if not (rscript := peer("RSCRIPT")):
        return True
    split, verdicts = ml_1m(), []
    our_runs(split, OURS[:1], 2)  # which may compile the loops
    with TemporaryDirectory() as folder:
        files = [Path(folder, f"{name}.csv") for name in ("train", "test", "runs")]
        np.savetxt(files[0], np.column_stack(split[:2]), "%d", ",")
        np.savetxt(files[1], np.column_stack(split[2:]), "%d", ",")
        pd.DataFrame(LIBMF).to_csv(files[2], index=False)
        for threads, name in enumerate(("one thread", "two threads"), 1):
            turns: dict[str, list] = {"boxnorm": [], "LIBMF": []}
            for _ in range(args.turns):
                turns["LIBMF"].append(peer_runs([rscript, PEERS / "libmf.R", *files, threads], 1))
                turns["boxnorm"] += [our_runs(split, OURS, threads) for _ in range(3)]
            for solver, runs in turns.items():
                keep_curve(f"MovieLens 1M, {name}", "test RMSE", solver, medians(runs))
            mine, theirs = (time_to(TARGET, medians(runs)) for runs in turns.values())
            claim = (
                f"MovieLens 1M to RMSE {TARGET} on {name}: {mine:.3g} s against {theirs:.3g} s for "
                f"LIBMF, {theirs / mine:.1f} times faster (at least 5)"
            )
            verdicts.append(judge(claim, np.inf > theirs >= 5 * mine))
    return all(verdicts)


if __name__ == "__main__":
    sys.exit(not main())
