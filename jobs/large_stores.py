"""What the benchmarks on large synthetic stores share. They keep those in BOXNORM_SCRATCH."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import gettempdir
from typing import Any

import psutil

from boxnorm import MatrixCompletion, local_cluster, simulate

FOLDER = Path(os.environ.get("BOXNORM_SCRATCH") or gettempdir(), "boxnorm-benchmarks")
RANK, NOISE, COLS = 16, 0.5, 50_000

# The box norm at about the strength that suits this noise, whatever the number of rows.
LAM = 2 * NOISE**2 / COLS
FIXED = {"lam": LAM, "k": 2, "a": LAM / 20, "rank": RANK, "pattern": 0}


def store(rows: int, cells: int, cols: int = COLS) -> str:
    """Made once, and kept."""
    path = FOLDER / f"{rows}x{cols}-{cells}.zarr"
    if not path.exists():
        simulate(path, rows=rows, cols=cols, cells=cells, rank=RANK, noise=NOISE)
    return str(path)


@contextmanager
def warm_cluster(workers: int, memory: str | None = None) -> Iterator[Any]:
    """Its workers have imported the package, and loaded the compiled loops."""
    with local_cluster(workers, memory) as client:
        warm_up(client)
        yield client


def warm_up(client: Any = None) -> None:
    MatrixCompletion(**FIXED, tol=1e9, client=client).fit(store(2000, 100_000, 500))


@contextmanager
def peak_memory() -> Iterator[dict[str, float]]:
    """The most GB resident at once, sampled: in this process, in any child, and in all together."""
    peaks, over = {"driver": 0.0, "worker": 0.0, "all": 0.0}, threading.Event()

    def watch() -> None:
        me = psutil.Process()
        children = me.children(recursive=True)
        while not over.wait(0.02):
            with suppress(psutil.NoSuchProcess):
                own, *others = (process.memory_info().rss / 1e9 for process in (me, *children))
                now = {"driver": own, "worker": max(others, default=0), "all": own + sum(others)}
                peaks.update({name: max(peaks[name], now[name]) for name in now})

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield peaks
    finally:
        over.set()
