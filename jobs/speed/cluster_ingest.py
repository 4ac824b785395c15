"""`boxnorm ingest` of 100 million lines of CSV, on a running cluster.

    python -m jobs.speed.cluster_ingest [--lines 100000000] [--parquet] [--text-ids] [--starting]

The table is that of ingest.py, in CSV files or Parquet parts of 5 million lines. Each time is that
of the whole command, with `--scheduler` for a running cluster whose workers have one thread each.
`--starting` also times `--workers`, which starts and stops the cluster.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import pyarrow.parquet

from boxnorm.execution.dask.connect import local_cluster
from jobs.harness import describe_machine, judge, timed
from jobs.speed.ingest import ratings, write_csv

PART_LINES = 5_000_000


class Outcome(NamedTuple):
    seconds: float
    gigabytes: float
    fingerprint: str


def write_parts(folder: Path, lines: int, parquet: bool, text_ids: bool) -> list[Path]:
    """Returns what to name as the source."""
    folder.mkdir()
    for number, table in enumerate(ratings(lines, text_ids, min(PART_LINES, lines // 4))):
        if parquet:
            pyarrow.parquet.write_table(table, folder / f"part.{number}.parquet")
        else:
            write_csv(folder / f"{number:04}.csv", [table])
    os.sync()
    return [folder] if parquet else sorted(folder.iterdir())


def ingest(sources: list[Path], store: Path, *flags: Any) -> Outcome:
    command = [sys.executable, "-m", "boxnorm", "ingest", *sources, store, "--json", *flags]
    pipes: Any = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(list(map(str, command)), **pipes) as process:
        seconds, output = timed(process.stdout.read)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(output)
    shutil.rmtree(store)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    return Outcome(seconds, peak, json.loads(output.splitlines()[-1])["fingerprint"])


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--lines", type=int, default=100_000_000)
    for flag in ("--parquet", "--text-ids", "--starting"):
        parser.add_argument(flag, action="store_true")
    args = parser.parse_args()
    describe_machine()
    with TemporaryDirectory() as folder:
        large, small = (
            write_parts(Path(folder, name), lines, args.parquet, args.text_ids)
            for name, lines in (("large", args.lines), ("small", 100_000))
        )
        store, running = Path(folder, "store"), []
        ingest(small, store)  # which compiles the loops, once for each installation
        alone = ingest(large, store)
        for workers in (1, 2):
            with local_cluster(workers) as client:
                there = "--scheduler", client.scheduler.address
                ingest(small, store, *there)  # so that the workers have their libraries loaded
                running.append(ingest(large, store, *there))
        starting = [ingest(large, store, "--workers", n) for n in (1, 2) if args.starting]
    print(f"no cluster: {alone.seconds:.1f} s")
    for name, runs in (("running workers", running), ("--workers", starting)):
        if runs:
            print(f"{name}: one {runs[0].seconds:.1f} s, two {runs[1].seconds:.1f} s")
    one, two = running
    gain, cost = one.seconds / two.seconds, two.seconds / alone.seconds
    peak, prints = max(one.gigabytes, two.gigabytes), {r.fingerprint for r in running + starting}
    gained = f"Two workers are {gain:.2f} times as fast as one."
    costs = f"Two workers take {cost:.2f} times as long as no cluster."
    is_same = prints == {alone.fingerprint}
    same = "They write the same store." if is_same else "Their store differs."
    return all(
        [
            judge(gained, gain >= 1.6, "at least 1.6 times"),
            judge(
                f"{costs} {same}",
                cost <= 1.5 and is_same,
                "at most 1.5 times, and the same",
            ),
            judge(f"The client's memory peaks at {peak:.2f} GB.", peak < 0.75, "under 0.75 GB"),
        ]
    )


if __name__ == "__main__":
    sys.exit(not main())
