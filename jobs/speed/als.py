"""MovieLens 1M at fixed settings, beside the ALS of cmfrec and of Spark, on two threads.

    PEER_PYTHON=PATH python -m jobs.speed.als [--only NAME] [--search]

PEER_PYTHON has cmfrec, pyspark, pyarrow and psutil. jobs/racing.py says how settings are chosen.
Spark races twice: it is quicker with the offsets taken out, but more accurate on raw ratings.
"""

import argparse
import sys
from collections.abc import Callable

from jobs.harness import Split, describe_machine, ml_1m, peer, skip
from jobs.racing import Choice, Peer, Space, our_choice, race, search

CMFREC = [
    Space(
        {"lambda_": ridges, "k": (8, 12, 16, 32, 48), "niter": (2, 3, 4, 6, 8, 12)}
        | {"scale_lam": (scaled,), "w_implicit": implicit},
        "niter",
    )
    for scaled, ridges in (
        (False, (4, 6, 9, 13, 18)),
        (True, (0.03, 0.04, 0.05, 0.06, 0.07, 0.085)),
    )
    for implicit in ((0,), (0.25, 0.5, 1))
]
SPARK = {
    "regParam": (0.04, 0.055, 0.07, 0.09, 0.12),
    "rank": (10, 16, 24, 40),
    "maxIter": (3, 4, 6, 8, 12),
    "centered": (True,),
}
RAW_SPARK = {
    "regParam": (0.055, 0.065, 0.08),
    "rank": (20, 40),
    "maxIter": (9, 12, 16),
    "centered": (False,),
}
PEERS = {
    "cmfrec": Peer("cmfrec", "cmfrec_fit.py", CMFREC, least_ratio=8),
    "spark": Peer("Spark on centred ratings", "spark_fit.py", [Space(SPARK, "maxIter")], 40),
    "spark-raw": Peer("Spark on raw ratings", "spark_fit.py", [Space(RAW_SPARK, "maxIter")], 40),
}
CHOSEN = {  # by --search
    "cmfrec": Choice(
        {"lambda_": 9, "k": 16, "niter": 4, "scale_lam": False, "w_implicit": 0.5}, 0.84879
    ),
    "spark": Choice({"regParam": 0.07, "rank": 16, "maxIter": 8, "centered": True}, 0.86261),
    "spark-raw": Choice({"regParam": 0.065, "rank": 20, "maxIter": 12, "centered": False}, 0.85397),
}


def races(
    data: str,
    splits: Callable[[], tuple[Split, Split]],
    chosen: dict[str, Choice],
    **how: int,
) -> bool:
    """`splits` gives one to race on, and one on which to choose the settings."""
    parser = argparse.ArgumentParser(description=f"{data}, beside cmfrec and Spark's ALS.")
    parser.add_argument("--only", choices=chosen)
    parser.add_argument("--search", action="store_true", help="Choose the peers' settings again.")
    args = parser.parse_args()
    describe_machine()
    if not (python := peer("PEER_PYTHON")):
        return True
    (split, validation), verdicts = splits(), []
    for name in chosen:
        rival = PEERS[name]
        if args.only not in (None, name):
            skip(rival.name, "--only leaves it out")
            continue
        theirs = search(rival, python, validation) if args.search else chosen[name]
        choices = theirs.options, our_choice(validation, theirs.rmse)
        verdicts.append(race(data, split, rival, python, choices, **how))
    return all(verdicts)


def main() -> bool:
    return races("MovieLens 1M", lambda: (split := ml_1m(), split.validation()), CHOSEN, turns=3)


if __name__ == "__main__":
    sys.exit(not main())
