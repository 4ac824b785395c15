"""Whether `sample` and `pool` give unbiased estimates and honest intervals, beside R's mice.

    RSCRIPT=PATH python -m jobs.accuracy.multiple_imputation [--replicates N] [--keep FOLDER]

A table has 300 rows, three normal covariates with correlation 0.5, and y = 0.5 x1 + 0.5 x2 + noise,
or a yes or no with those log odds. 40% of x1 is missing, at random or depending on y and x2. The
slope of x1 and its mean are pooled over 20 draws. `--keep` stores mice's results for a later run.
"""

import argparse
import logging
import sys
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

import numpy as np
import pandas as pd
from scipy.special import expit

from boxnorm import Imputer
from boxnorm.imputation.pooling import pool
from jobs.harness import PEERS, describe_machine, judge, peer
from jobs.mixed_tables import peer_fill

ROWS, DRAWS = 300, 20
TRUTH = {"slope": 0.5, "mean": 0.0}
CASES = list(product(("linear", "logistic"), ("random", "dependent")))


def holed_table(model: str, holes: str, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    x = (rng.normal(size=(ROWS, 3)) + rng.normal(size=(ROWS, 1))) / 2**0.5
    signal = x @ [0.5, 0.5, 0]
    y = signal + rng.normal(size=ROWS) if model == "linear" else rng.random(ROWS) < expit(signal)
    chance = 0.4 if holes == "random" else expit(-0.6 + (y - y.mean()) / y.std() + 0.7 * x[:, 1])
    x[rng.random(ROWS) < chance, 0] = np.nan
    return pd.DataFrame(x, columns=["x1", "x2", "x3"]).assign(y=1.0 * y)


def analysed(table: np.ndarray, model: str) -> tuple[list[float], list[float]]:
    """The slope and the mean of x1, and their variances."""
    x, y = np.column_stack([table[:, :3], np.ones(ROWS)]), table[:, 3]
    if model == "linear":
        slopes, squares = np.linalg.lstsq(x, y)[:2]
        information = x.T @ x * (ROWS - 4) / squares
    else:
        slopes = np.zeros(4)
        for _ in range(8):
            chances = expit(x @ slopes)
            information = x.T * (chances * (1 - chances)) @ x
            slopes += np.linalg.solve(information, x.T @ (y - chances))
    variances = [np.linalg.inv(information)[0, 0], x[:, 0].var(ddof=1) / ROWS]
    return [slopes[0], x[:, 0].mean()], variances


def ours(table: pd.DataFrame, model: str, seed: int) -> np.ndarray:
    """For the slope and the mean: the estimate, and the ends of its interval."""
    holes = table.to_numpy()
    tables = Imputer(random_state=seed, n_jobs=1).fit(holes).sample(holes, DRAWS)
    estimates, variances = zip(*(analysed(drawn, model) for drawn in tables), strict=True)
    return pool(estimates, variances, df=ROWS - 4)[["estimate", "low", "high"]].to_numpy()


def summed_up(label: str, results: np.ndarray, seconds: float) -> list[tuple[float, float]]:
    """The bias and the coverage, of the slope and of the mean."""
    figures = []
    for (name, truth), (estimate, low, high) in zip(
        TRUTH.items(), results.transpose(1, 2, 0), strict=True
    ):
        figures.append((estimate.mean() - truth, np.mean((low <= truth) & (truth <= high))))
        print(
            f"{label:8}{name:6}{estimate.mean():7.3f}, covers {figures[-1][1]:.1%}, width "
            f"{np.mean(high - low):.3f}; {len(results)} tables, {seconds / len(results):.2f} s each"
        )
    return figures


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--replicates", type=int, default=500)
    parser.add_argument("--peer-replicates", type=int, default=500)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, metavar="FOLDER")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    describe_machine()
    rscript, met = peer("RSCRIPT"), []
    seeds = range(args.first_seed, args.first_seed + args.replicates)
    for model, holes in CASES:
        print(f"\n{model} model, {holes} holes", flush=True)
        tables, began = {seed: holed_table(model, holes, seed) for seed in seeds}, process_time()
        results = np.array([ours(table, model, seed) for seed, table in tables.items()])
        figures = summed_up("boxnorm", results, process_time() - began)
        if rscript:
            given = pd.concat(tables, names=["replicate"])[: ROWS * args.peer_replicates]
            name = f"{model}-{holes}-{args.first_seed}-{len(given) // ROWS}-mice"
            with TemporaryDirectory() as scratch:
                command, kept = [rscript, PEERS / "mice.R", model], Path(args.keep or scratch, name)
                seconds, theirs = peer_fill(command, given.reset_index(level=0), kept)
            summed_up("mice", theirs.to_numpy().reshape(-1, 2, 3), seconds)
        else:
            print("mice    skipped")
        for name, (bias, coverage) in zip(TRUTH, figures, strict=True):
            claim = (
                f"{model}, {holes} holes: the {name} is off by {bias:+.3f}, covers {coverage:.1%}"
            )
            met.append(judge(claim, abs(bias) <= 0.03 and 0.92 <= coverage <= 0.98))
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
