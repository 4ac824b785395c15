"""The top 10 of 50,000 columns for 200,000 rows, beside NumPy on as many threads.

    python -m jobs.speed.recommend [--rank 30] [--wide]

Ours sorts by prediction, in a fresh process. It goes from a loaded model to a DataFrame, and leaves
out 10 million rated cells that it reads from the model's store. NumPy only multiplies the two
factors, into reused memory, at the fastest of several shapes of block.
"""

import argparse
import resource
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from threadpoolctl import threadpool_limits

from boxnorm import MatrixCompletion, load
from boxnorm.data.cells import Cells
from boxnorm.execution.threads import thread_count
from boxnorm.storage.store import ingest
from jobs.harness import describe_machine, judge, timed

SHAPE, CELLS = (200_000, 50_000), 10_000_000
BLOCKS = [(128, 1024), (256, 512), (256, 2048), (1024, 4096), (256, 50_000)]


def prepare(folder: Path, shape: tuple[int, int], rank: int) -> None:
    rng = np.random.default_rng(0)
    rows, cols = ((size * rng.random(CELLS) ** 2).astype(int) for size in shape)
    ingest(Cells.from_ids(rows, cols, rng.standard_normal(CELLS)), folder / "store", None)
    model = MatrixCompletion(norm="trace", lam=5, rank=rank, pattern=0, tol=0.3, max_iter=3)
    model.fit(folder / "store").save(folder / "model")


def ours(folder: Path) -> tuple[float, float, int]:
    load(folder / "model").recommend(0)  # so that the time does not include compiling the loops
    seconds, best = timed(partial(load(folder / "model").recommend, order="prediction"))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, peak / (1e9 if sys.platform == "darwin" else 1e6), len(best)


def product(left: np.ndarray, right: np.ndarray, height: int, width: int) -> None:
    def multiply(share: np.ndarray) -> None:
        memory = np.empty(height * width, left.dtype)
        for top in range(0, len(share), height):
            for first in range(0, len(right), width):
                a, b = share[top : top + height], right[first : first + width]
                np.matmul(a, b.T, out=memory[: len(a) * len(b)].reshape(len(a), -1))

    with threadpool_limits(1), ThreadPoolExecutor(thread_count(-1)) as pool:
        list(pool.map(multiply, np.array_split(left, thread_count(-1))))


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rank", type=int, default=30)
    parser.add_argument("--wide", action="store_true", help="50,000 rows by 200,000 columns.")
    args = parser.parse_args()
    describe_machine()
    fresh = ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1)
    with TemporaryDirectory() as name, fresh:
        folder = Path(name)
        fresh.submit(prepare, folder, SHAPE[:: -1 if args.wide else 1], args.rank).result()
        seconds, peak, lines = fresh.submit(ours, folder).result()
        model = load(folder / "model")
    left, right = model.row_factors_, model.col_factors_
    block = min(BLOCKS, key=lambda b: timed(product, left[: len(left) // 25], right, *b)[0])
    bare = timed(product, left, right, *block)[0]
    print(
        f"{len(left):,} x {len(right):,} at rank {model.rank_}: {lines:,} lines in {seconds:.2f} s"
    )
    print(f"the bare product, in blocks of {block}: {bare:.2f} s")
    claim = (
        f"The lists take {seconds / bare:.2f} times as long as NumPy takes just to multiply the "
        f"two factors. Memory peaks at {peak:.2f} GB."
    )
    return judge(claim, seconds <= 2 * bare and peak < 1.2, "at most twice, and under 1.2 GB")


if __name__ == "__main__":
    sys.exit(not main())
