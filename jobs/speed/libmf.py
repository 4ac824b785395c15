"""MovieLens 1M at fixed settings, beside LIBMF built with AVX, on one thread and on two.

    LIBMF=PATH python -m jobs.speed.libmf [--search]

LIBMF is the path of the shared library. jobs/racing.py says how both sides' settings are chosen.
"""

import argparse
import sys

from jobs.harness import describe_machine, ml_1m, peer
from jobs.racing import Choice, Peer, Space, our_choice, race, search

VALUES = {
    "k": (16, 24, 32, 48, 64, 96, 128),
    "l2": (0.02, 0.03, 0.04, 0.05, 0.06, 0.08),
    "eta": (0.035, 0.05, 0.07, 0.1, 0.14, 0.2),
    "nr_iters": (3, 4, 5, 6, 7, 8, 10, 12, 15, 20, 30),
    "nr_bins": (6, 10, 20),
}
SPACES = [Space(VALUES | {"centered": (centered,)}, "nr_iters") for centered in (False, True)]
LIBMF = Peer("LIBMF", "libmf_fit.py", SPACES, least_ratio=5)
CHOSEN = Choice(  # by --search
    {"k": 96, "l2": 0.04, "eta": 0.1, "nr_iters": 5, "nr_bins": 10, "centered": False}, 0.84698
)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--search", action="store_true", help="Choose LIBMF's settings again.")
    args = parser.parse_args()
    describe_machine()
    if not peer("LIBMF"):
        return True
    split = ml_1m()
    theirs = search(LIBMF, sys.executable, split.validation()) if args.search else CHOSEN
    choices = theirs.options, our_choice(split.validation(), theirs.rmse)
    verdicts = [race("MovieLens 1M", split, LIBMF, sys.executable, choices, n) for n in (1, 2)]
    return all(verdicts)


if __name__ == "__main__":
    sys.exit(not main())
