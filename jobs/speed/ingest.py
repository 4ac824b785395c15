"""`boxnorm ingest` of one large CSV file, beside DuckDB's bare scan of it.

    python -m jobs.speed.ingest [--lines 100000000] [--text-ids] [--file KEEP.csv]

The file has a user, an item and a rating in halves on each line, in random order, with power-law
counts: a user for every 200 lines, and 50,000 items. It and the store go to the temporary folder.
DuckDB parses every field and adds them up, with its defaults, and its time leaves out start-up.
Ours is that of the whole command.
"""

import argparse
import os
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from jobs.harness import describe_machine, judge, timed

BATCH = 1_000_000


def ratings(lines: int, text_ids: bool, batch: int = BATCH) -> Iterator[pa.Table]:
    rng = np.random.default_rng(0)
    sides = rng.permutation(max(lines // 200, 1)), rng.permutation(50_000)
    for start in range(0, lines, batch):
        count = min(batch, lines - start)
        ids = [pa.array(side[(len(side) * rng.random(count) ** 3).astype(int)]) for side in sides]
        if text_ids:
            ids = [pc.binary_join_element_wise("name", one.cast("string"), "-") for one in ids]
        yield pa.table([*ids, rng.integers(1, 11, count) / 2], ["user", "item", "rating"])


def write_csv(path: Path, tables: Iterable[pa.Table]) -> None:
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
    with path.open("wb") as file:
        file.write(b"user,item,rating\n")
        for table in tables:
            pyarrow.csv.write_csv(table, file, options)
        os.fsync(file)


def scan(path: Path, text_ids: bool) -> None:
    total = "max" if text_ids else "sum"
    with duckdb.connect() as connection:
        connection.execute("SET enable_progress_bar = false")
        connection.read_csv(str(path)).aggregate(
            f"{total}(user), {total}(item), sum(rating)"
        ).fetchall()


def ingest(path: Path, store: Path) -> float:
    """The command's peak memory in GB."""
    process = subprocess.Popen([sys.executable, "-m", "boxnorm", "ingest", path, store])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("ingest failed")
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--lines", type=int, default=100_000_000)
    parser.add_argument("--text-ids", action="store_true")
    parser.add_argument(
        "--file", type=Path, help="Write the file here, unless it exists, and keep it."
    )
    args = parser.parse_args()
    describe_machine()
    with TemporaryDirectory() as folder:
        path, small, store = (
            args.file or Path(folder, "a.csv"),
            Path(folder, "b.csv"),
            Path(folder, "store"),
        )
        if not path.exists():
            write_csv(path, ratings(args.lines, args.text_ids))
        write_csv(small, ratings(1000, args.text_ids))
        ingest(small, store)  # which compiles the loops, once for each installation
        theirs = min(timed(scan, path, args.text_ids)[0] for _ in range(2))
        ours, peak = timed(ingest, path, store)
        print(f"{path.stat().st_size / 1e9:.2f} GB: DuckDB {theirs:.1f} s, boxnorm {ours:.1f} s")
    claim = (
        f"{args.lines / 1e6:g} million lines take {ours:.1f} s, {ours / theirs:.1f} times as long "
        f"as the scan. Memory peaks at {peak:.2f} GB."
    )
    return judge(claim, ours <= 3 * theirs and peak <= 1, "at most 3 times, and 1 GB")


if __name__ == "__main__":
    sys.exit(not main())
