"""Large planted matrices, fitted with the box norm on two Dask workers and saved.

    python -m jobs.reach.large_fits billion|tall|wide [--memory 7GB] [--defaults] [--scale 1]

Each store is made in BOXNORM_SCRATCH and kept; the billion cells take about 6 GB. The yardstick
solves each row by ridge regression on the true column factors, in plain NumPy, and is tested on the
same held-out cells. The driver's figures include the scheduler, which runs in its process.
"""

import argparse
import json
import multiprocessing
import shutil
import sys

import numpy as np

from boxnorm import true_factors
from boxnorm.data.splits import TEST, hold_out
from boxnorm.fitting.driver import fit_model
from boxnorm.fitting.persistence import save_fit
from boxnorm.fitting.problem import Inputs
from boxnorm.settings import CompletionSettings
from boxnorm.storage.store import open_store
from jobs.harness import describe_machine, judge
from jobs.large_stores import FOLDER, NOISE, counting, fixed, peak_memory, store, warm_cluster

TESTED = 500_000  # cells
SHAPES = {  # rows, columns, cells and rank
    "billion": (5e6, 50_000, 1e9, 16),
    "tall": (20e6, 50_000, 200e6, 32),
    "wide": (5e6, 2_000_000, 100e6, 16),
}


def yardstick_errors(data: str, holdout: float, numbers: list[int]) -> tuple[float, int]:
    """The summed squared error on some blocks' held-out cells, and their number."""
    truth = true_factors(data)
    rank = truth.shape[1]
    training, held = hold_out(open_store(data), holdout, 0, TEST)
    squares, count = 0.0, 0
    for number in numbers:
        known, asked = training.blocks[number].load(), held.blocks[number].load()
        rows = np.flatnonzero(np.diff(asked.indptr))
        grams, pulls = np.empty((len(rows), rank, rank)), np.empty((len(rows), rank, 1))
        for n, row in enumerate(rows):
            span = slice(*known.indptr[row : row + 2])
            features = truth[known.cols[span]]
            grams[n], pulls[n, :, 0] = features.T @ features, known.values[span] @ features
        left = np.linalg.solve(grams + NOISE**2 * np.eye(rank), pulls)[..., 0]
        predicted = np.sum(left[np.searchsorted(rows, asked.rows())] * truth[asked.cols], axis=1)
        squares, count = squares + np.sum((predicted - asked.values) ** 2), count + len(predicted)
    return squares, count


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("--memory", default="7GB", help="Each worker's limit.")
    parser.add_argument("--defaults", action="store_true", help="Search, and fix no setting.")
    parser.add_argument("--scale", type=float, default=1, help="Of the rows and the cells.")
    args = parser.parse_args()
    describe_machine()
    rows, cols, cells, rank = SHAPES[args.shape]
    rows, cells = int(rows * args.scale), int(cells * args.scale)
    holdout, out = TESTED / cells, str(FOLDER / f"{args.shape}.model")
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        data = pool.apply(store, (rows, cells, cols, rank))
        numbers = list(range(len(open_store(data).blocks)))
        sums = pool.starmap(yardstick_errors, [(data, holdout, numbers[n::2]) for n in (0, 1)])
    best = np.divide(*np.sum(sums, axis=0)) ** 0.5

    shutil.rmtree(out, ignore_errors=True)
    with warm_cluster(2, args.memory) as client, peak_memory() as peaks, counting() as tally:
        given = ({} if args.defaults else fixed(cols, rank)) | {"client": client, "verbose": True}
        inputs = Inputs(open_store(data), test=holdout, out=out)
        fit = fit_model(CompletionSettings.parse(given), inputs)
        save_fit(fit, out)
    if args.scale == 1 and not args.defaults:  # for the projection of jobs/speed/traffic.py
        (FOLDER / f"{args.shape}.json").write_text(json.dumps(tally))
    facts, seconds = fit.summary(), tally["driver"] + tally["waiting"]
    print("{n_observed:,} cells, rank {rank}, {rounds} rounds, {stop_reason}".format(**facts))
    print("with defaults" if args.defaults else f"with these given: {fixed(cols, rank)}")
    print(f"{seconds:.0f} s; peaks in GB: {peaks}; {tally}")

    excess = facts["test_rmse"] / best - 1
    near = f"RMSE {facts['test_rmse']:.4f} is {excess:.1%} above the yardstick's {best:.4f}"
    if args.shape == "wide":  # the columns have too few cells to come near their true factors
        print(near)
        shares = tally["driver_cpu"] / tally["all_cpu"], tally["driver"] / seconds
        claim = "the driver has {:.0%} of the CPU time, and works alone for {:.0%} of the time"
        return judge(f"{claim.format(*shares)} (at most 20%)", max(shares) <= 0.2)
    most = 0.03 if args.shape == "tall" else 0.01  # a tall row has only ten cells
    verdicts = [judge(near, excess <= most, f"at most {most:.0%}")]
    if args.shape == "tall":
        size = 4 * rows * rank / 1e9
        claim = f"the driver peaks at {peaks['driver']:.2f} GB (under the rows' {size:.2f})"
        return judge(claim, peaks["driver"] < size) and all(verdicts)
    verdicts += [
        judge(f"all processes peak at {peaks['all']:.1f} GB (under 12)", peaks["all"] < 12),
        judge(f"the driver peaks at {peaks['driver']:.2f} GB (under 1)", peaks["driver"] < 1),
    ]
    return all(verdicts)


if __name__ == "__main__":
    sys.exit(not main())
