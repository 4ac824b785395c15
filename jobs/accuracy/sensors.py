"""Filling sensors' outages in time order, on the inflows of Hangzhou's metro.

    python -m jobs.accuracy.sensors [--only published|outages] [--seed N]

`published` has the three masks of Chen, Yang and Sun (2020), beside the figures of their LRTC-TNN.
`outages` has short and long ones at other rates. On each, the RMSE must be within 2% of the better
of linear interpolation and the imputer without times, and the report within 25% of the truth. The
published masks have the seed 1000; any other is for development.
"""

import argparse
import logging
import sys
from collections.abc import Iterator
from time import process_time

import numpy as np
import pandas as pd

from boxnorm import Imputer
from jobs.harness import data_path, describe_machine, judge

STATIONS, SLOTS, DAYS = 80, 108, 25
LRTC_TNN = {"cells": (0.186, 24.9), "station-days": (0.194, 47.6), "blackouts": (0.214, 29.3)}
# The steps of each outage, its share of the cells, and whether it takes all the stations.
OUTAGES = [(3, 0.1, False), (36, 0.5, False), (324, 0.1, False), (2, 0.05, True), (54, 0.15, True)]


def published_masks(seed: int) -> Iterator[tuple[str, np.ndarray]]:
    def hidden(*shape: int) -> np.ndarray:
        return np.round(np.random.RandomState(seed).rand(*shape) + 0.2) == 0

    yield "cells", hidden(STATIONS, SLOTS, DAYS).T.reshape(-1, STATIONS)
    yield "station-days", hidden(STATIONS, DAYS).T.repeat(SLOTS, axis=0)
    yield "blackouts", np.tile(hidden(SLOTS * DAYS // 6, 1).repeat(6, axis=0), STATIONS)


def outage_masks(seed: int) -> Iterator[tuple[str, np.ndarray]]:
    rng = np.random.default_rng(seed)
    for length, share, everywhere in OUTAGES:
        lost = rng.random((SLOTS * DAYS // length + 2, 1 if everywhere else STATIONS)) < share
        lost = lost.repeat(length, axis=0)[rng.integers(length) :][: SLOTS * DAYS]
        name = f"{share:.0%} in {'blackouts' if everywhere else 'outages'} of {length}"
        yield name, np.broadcast_to(lost, (SLOTS * DAYS, STATIONS))


def race(name: str, table: pd.DataFrame, hidden: np.ndarray) -> list[bool]:
    holed, tested = table.mask(hidden), hidden & table.notna().to_numpy()
    truth = table.to_numpy()[tested]

    def errors(filled: pd.DataFrame) -> tuple[float, float]:
        misses = filled.to_numpy()[tested] - truth
        return np.mean(np.abs(misses) / truth), np.sqrt(np.mean(misses**2))

    began = process_time()
    imputer = Imputer(time="index", n_jobs=1).fit(holed)
    mape, rmse = errors(imputer.transform(holed))
    seconds = process_time() - began
    plain = errors(Imputer(n_jobs=1).fit_transform(holed))[1]
    line = errors(holed.interpolate(limit_direction="both"))[1]
    report = imputer.report_
    reported = np.sqrt(np.average(report.rmse**2, weights=report.holes))
    print(f"\n{name}: MAPE {mape:.3f}, RMSE {rmse:.1f}, period {imputer.period_}, {seconds:.1f} s")
    met = [
        judge(
            f"{name}: RMSE {rmse:.1f}, against {line:.1f} by lines and {plain:.1f} without times",
            rmse <= 1.02 * min(line, plain),
        ),
        judge(f"{name}: reports an RMSE of {reported:.1f}", abs(reported / rmse - 1) <= 0.25),
    ]
    if theirs := LRTC_TNN.get(name):
        claim = f"{name}: {mape:.3f} / {rmse:.1f}, against LRTC-TNN's {theirs[0]} / {theirs[1]}"
        met.append(judge(claim, mape < theirs[0] and rmse <= 1.05 * theirs[1]))
    return met


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=("published", "outages"))
    parser.add_argument("--seed", type=int, default=1000)
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    describe_machine()
    table = pd.read_csv(data_path("hangzhou/hangzhou.csv.gz"))
    masks = [*published_masks(args.seed)] if args.only != "outages" else []
    masks += outage_masks(args.seed) if args.only != "published" else []
    verdicts = [met for name, hidden in masks for met in race(name, table, hidden)]
    return all(verdicts)


if __name__ == "__main__":
    sys.exit(not main())
