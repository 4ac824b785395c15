"""Default fills of six real tables with numbers and categories, beside missForest and miceforest.

    RSCRIPT=PATH MICEFOREST=PYTHON python -m jobs.accuracy.tables [NAME...] [--keep FOLDER]

A fifth of the known cells are hidden, in five masks. `--keep` stores the peers' fills and times
for a later run. We fill counts with whole numbers and the peers with fractions, which have a lower
RMSE. So numbers are compared three ways: as each writes them, both rounded, and neither rounded.
"""

import argparse
import logging
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

import pandas as pd
from threadpoolctl import threadpool_limits

from boxnorm import Imputer
from jobs.harness import PEERS, describe_machine, judge, peer
from jobs.mixed_tables import NAMES, errors, holed, mixed_table, peer_fill

COMMANDS = {
    "missForest": ("RSCRIPT", PEERS / "missforest.R"),
    "miceforest": ("MICEFOREST", PEERS / "miceforest_fill.py"),
}
# Our figure and the peer's, for each comparison
COMPARED = {
    "numbers, as each writes them": ("rounded", "fractions"),
    "numbers, both rounded": ("rounded", "rounded"),
    "numbers, neither rounded": ("fractions", "fractions"),
    "categories": ("categories", "categories"),
}


def figures(
    table: pd.DataFrame, holes: pd.DataFrame, fractions: pd.DataFrame, seconds: float
) -> dict[str, float]:
    counts = [name for name in table.select_dtypes(float) if (holes[name].dropna() % 1 == 0).all()]
    rounded = errors(table, holes, fractions.round(dict.fromkeys(counts, 0)))[0]
    numbers, categories = errors(table, holes, fractions)
    return {"fractions": numbers, "rounded": rounded, "categories": categories, "seconds": seconds}


def race(name: str, seed: int, programs: dict[str, str], folder: Path) -> dict[str, dict]:
    holes = holed(table := mixed_table(name), seed)
    began = process_time()
    filled = Imputer(round_counts=False, n_jobs=1).fit_transform(holes)
    results = {"boxnorm": figures(table, holes, filled, process_time() - began)}
    for rival, program in programs.items():
        kept = folder / f"{name}-{seed}-{rival}"
        seconds, filled = peer_fill([program, COMMANDS[rival][1]], holes, kept)
        results[rival] = figures(table, holes, filled, seconds)
    return results


def verdicts(ours: pd.DataFrame, theirs: pd.DataFrame, rival: str) -> list[bool]:
    """The targets are set against missForest. Other peers have to be beaten on average."""
    met, is_main = [], rival == "missForest"
    for words, (own, other) in COMPARED.items():
        ratios = ours[own] / theirs[other]
        claim = f"{words}: {ratios.mean():.3f} of {rival}'s error"
        met.append(judge(claim, ratios.mean() <= (0.95 if is_main else 1)))
        if is_main:
            claim = f"{words}: at worst {ratios.max():.3f} of it, on {ratios.idxmax()}"
            met.append(judge(claim, ratios.max() <= 1.05))
    own, other = ours.seconds.sum(), theirs.seconds.sum()
    claim = f"{own:.1f} s against {other:.1f} s for {rival}, {other / own:.1f} times faster"
    return [*met, judge(claim, other / own >= (10 if is_main else 4))]


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=NAMES, metavar="NAME")
    parser.add_argument("--keep", type=Path, metavar="FOLDER")
    parser.add_argument("--masks", type=int, default=5)
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    describe_machine()
    programs = {rival: found for rival, (key, _) in COMMANDS.items() if (found := peer(key))}
    Imputer().fit_transform(holed(mixed_table("penguins"), 99))  # which compiles the loops
    with TemporaryDirectory() as scratch, threadpool_limits(1):
        results = {
            (method, name, seed): found
            for name in args.names
            for seed in range(args.masks)
            for method, found in race(name, seed, programs, args.keep or Path(scratch)).items()
        }
    means = pd.DataFrame(results).T.groupby(level=[0, 1], sort=False).mean()
    print(means.swaplevel().round(3).to_string())
    met = []
    for rival in programs:
        met += verdicts(means.loc["boxnorm"], means.loc[rival], rival)
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
