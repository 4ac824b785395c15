"""A billion cells, fitted with the box norm on two Dask workers.

    python -m jobs.reach.billion [--memory 6GB] [--defaults] [--scale 1]

The store, of 5 million rows and 50,000 columns and about 6 GB, is made in BOXNORM_SCRATCH and
kept. The yardstick solves each row by ridge regression on the true column factors, in plain NumPy,
and is tested on the same held-out cells.
"""

import argparse
import multiprocessing
import sys

import numpy as np

from boxnorm import local_cluster, true_factors
from boxnorm.data.splits import TEST, hold_out
from boxnorm.fitting.driver import fit_model
from boxnorm.fitting.persistence import save_fit
from boxnorm.fitting.problem import Inputs
from boxnorm.settings import CompletionSettings
from boxnorm.storage.store import open_store
from jobs.harness import describe_machine, judge, timed
from jobs.large_stores import FIXED, FOLDER, NOISE, RANK, peak_memory, store

HOLDOUT = 0.005


def yardstick_errors(data: str, numbers: list[int]) -> tuple[float, int]:
    """The summed squared error on some blocks' held-out cells, and their number."""
    truth = true_factors(data)
    training, held = hold_out(open_store(data), HOLDOUT, 0, TEST)
    squares, count = 0.0, 0
    for number in numbers:
        known, asked = training.blocks[number].load(), held.blocks[number].load()
        rows = np.flatnonzero(np.diff(asked.indptr))
        grams, pulls = np.empty((len(rows), RANK, RANK)), np.empty((len(rows), RANK, 1))
        for n, row in enumerate(rows):
            span = slice(*known.indptr[row : row + 2])
            features = truth[known.cols[span]]
            grams[n], pulls[n, :, 0] = features.T @ features, known.values[span] @ features
        left = np.linalg.solve(grams + NOISE**2 * np.eye(RANK), pulls)[..., 0]
        predicted = np.sum(left[np.searchsorted(rows, asked.rows())] * truth[asked.cols], axis=1)
        squares, count = squares + np.sum((predicted - asked.values) ** 2), count + len(predicted)
    return squares, count


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--memory", default="7GB", help="Each worker's limit.")
    parser.add_argument("--defaults", action="store_true", help="Search, and fix no setting.")
    parser.add_argument("--scale", type=float, default=1, help="Of the rows and the cells.")
    args = parser.parse_args()
    describe_machine()
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        data = pool.apply(store, (int(5e6 * args.scale), int(1e9 * args.scale)))
        numbers = list(range(len(open_store(data).blocks)))
        sums = pool.starmap(yardstick_errors, [(data, numbers[::2]), (data, numbers[1::2])])
    best = np.divide(*np.sum(sums, axis=0)) ** 0.5

    with local_cluster(2, args.memory) as client, peak_memory() as peaks:
        given = ({} if args.defaults else FIXED) | {"client": client, "verbose": True}
        inputs = Inputs(open_store(data), test=HOLDOUT)
        seconds, fit = timed(fit_model, CompletionSettings.parse(given), inputs)
        save_fit(fit, FOLDER / "billion.model")
    facts = fit.summary()
    print("{n_observed:,} cells, rank {rank}, {rounds} rounds, {stop_reason}".format(**facts))
    print(f"{seconds:.0f} s; a worker's peak is {peaks['worker']:.2f} GB of {args.memory}")
    excess = facts["test_rmse"] / best - 1
    claim = f"RMSE {facts['test_rmse']:.4f} is {excess:.1%} above the yardstick's {best:.4f}"
    return all(
        [
            judge(f"{claim} (at most 3%)", excess <= 0.03),
            judge(f"all processes peak at {peaks['all']:.1f} GB (under 12)", peaks["all"] < 12),
            judge(f"the driver peaks at {peaks['driver']:.2f} GB (under 1)", peaks["driver"] < 1),
        ]
    )


if __name__ == "__main__":
    sys.exit(not main())
