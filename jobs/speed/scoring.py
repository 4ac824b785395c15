"""Predictions and top lists written by one and by two workers, and with no cluster.

    python -m jobs.speed.scoring [--rows 400000]

The model has 5,000 columns and rank 16. There are 50 pairs to predict for each row, in Parquet.
The last step, in which one worker joins the parts, is also timed alone.
"""

import argparse
import sys
from contextlib import chdir
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from boxnorm import MatrixCompletion, simulate
from boxnorm.experiments.steps.scoring import Lists, Predictions
from boxnorm.settings.steps import PredictSettings, RecommendSettings
from jobs.harness import describe_machine, judge
from jobs.large_stores import warm_cluster

COLS = 5000
WORK = {
    "predictions": lambda out: Predictions(PredictSettings(model="model", pairs="pairs", out=out)),
    "top lists": lambda out: Lists(RecommendSettings(model="model", out=out, n_jobs=1)),
}


def prepare(rows: int) -> None:
    simulate("cells.zarr", rows=rows, cols=COLS, cells=15 * rows, rank=8)
    settings = {"norm": "trace", "lam": 5, "rank": 16, "pattern": 0, "tol": 0.1}
    MatrixCompletion(**settings).fit("cells.zarr").save("model")
    rng = np.random.default_rng(0)
    Path("pairs").mkdir()
    for part in range(10):
        sides = {"row": rows, "col": COLS}
        pairs = pa.table({name: rng.integers(n, size=5 * rows) for name, n in sides.items()})
        pq.write_table(pairs, f"pairs/{part}.parquet")


def written(name: str, out: str, client: object) -> tuple[float, float]:
    """The seconds in all, and those of the last step."""
    times = [perf_counter()]
    WORK[name](out).write(client, lambda _: times.append(perf_counter()))
    return perf_counter() - times[0], perf_counter() - times[-1]


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=400_000)
    describe_machine()
    with TemporaryDirectory() as folder, chdir(folder):
        prepare(parser.parse_args().rows)
        seconds, verdicts = {}, []
        for workers in (1, 2):
            with warm_cluster(workers) as client:
                for name in WORK:  # the first turn loads the loops and the model
                    write = partial(written, name, f"{name} {workers}.parquet", client)
                    seconds[name, workers] = min(write(), write())
        for name in WORK:
            alone, _ = min(written(name, "alone.parquet", None) for _ in range(2))
            (one, _), (two, joining) = seconds[name, 1], seconds[name, 2]
            table = pq.read_table("alone.parquet")
            claim = (
                f"{len(table):,} lines of {name} take {alone:.1f} s with no cluster, {one:.1f} s "
                f"on one worker and {two:.1f} s on two, of which {joining:.1f} s join the parts."
            )
            same = table.equals(pq.read_table(f"{name} 2.parquet"))
            verdicts.append(judge(claim, same and two < one, "the same lines, and sooner on two"))
    return all(verdicts)


if __name__ == "__main__":
    sys.exit(not main())
