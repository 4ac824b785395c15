"""Test RMSE with all defaults on four rating sets, and the time on MovieLens 1M beside myFM's.

    python -m jobs.accuracy.ratings [--myfm-python PATH]

Ours is timed as a whole `fit` on all cores, search included. myFM has fixed settings.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from boxnorm import MatrixCompletion
from jobs.harness import PEERS, describe_machine, every_tenth, judge, ratings, skip, timed

TARGETS = {"FilmTrust": 0.768, "ml-latest-small": 0.806, "ML-100k": 0.886, "ML-1M": 0.826}


def split(name: str) -> tuple[np.ndarray, np.ndarray]:
    if name == "ML-100k":
        train, test = (
            ratings(f"ml-100k/u1.{part}", sep="\t", header=None) for part in ("base", "test")
        )
        return train, test
    if name == "FilmTrust":
        table = pd.DataFrame(ratings("filmtrust/ratings.txt", sep=" ", header=None))
        return every_tenth(table.drop_duplicates([0, 1]).to_numpy())
    return every_tenth(
        ratings("ml-1m/ratings.csv.gz" if name == "ML-1M" else f"{name}/ratings.csv")
    )


def ours(train: np.ndarray, test: np.ndarray) -> tuple[float, float]:
    seconds, model = timed(lambda: MatrixCompletion().fit(train[:, :2], train[:, 2]))
    return seconds, float(np.sqrt(np.mean((model.predict(test[:, :2]) - test[:, 2]) ** 2)))


def myfm(python: str, train: np.ndarray, test: np.ndarray) -> dict[str, float]:
    with TemporaryDirectory() as folder:
        np.savez(file := Path(folder, "split.npz"), train=train, test=test)
        return json.loads(subprocess.check_output([python, PEERS / "myfm_fit.py", file]))


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--myfm-python", help="A Python that has myfm. Without it, myFM is left out."
    )
    args = parser.parse_args()
    describe_machine()
    ours(*split("FilmTrust"))  # so that no time below includes compiling the loops
    verdicts = []
    for name, target in TARGETS.items():
        seconds, rmse = ours(*split(name))
        claim = f"{name}: RMSE {rmse:.4f} (at most {target}), in {seconds:.1f} s"
        verdicts.append(judge(claim, round(rmse, 3) <= target))
    if args.myfm_python:
        peer = myfm(args.myfm_python, *split("ML-1M"))
        seconds = max(seconds, ours(*split("ML-1M"))[0])  # the slower of before and after
        print(f"myFM: RMSE {peer['rmse']:.4f}, in {peer['seconds']:.0f} s; ours {seconds:.1f} s")
        ratio = peer["seconds"] / seconds
        verdicts.append(
            judge(f"ML-1M is {ratio:.0f} times faster than myFM (at least 20)", ratio >= 20)
        )
    else:
        skip("myFM", "--myfm-python is not given")
    return all(verdicts)


if __name__ == "__main__":
    sys.exit(not main())
