"""What the benchmarks on large synthetic stores share. They keep those in BOXNORM_SCRATCH."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import gettempdir
from time import perf_counter
from typing import Any
from unittest.mock import patch

import psutil

from boxnorm import MatrixCompletion, local_cluster, simulate
from boxnorm.execution.dask.executor import Cluster

FOLDER = Path(os.environ.get("BOXNORM_SCRATCH") or gettempdir(), "boxnorm-benchmarks")
RANK, NOISE, COLS = 16, 0.5, 50_000


def fixed(cols: int, rank: int) -> dict[str, Any]:
    """The box norm at about the strength that suits this noise, whatever the number of rows."""
    lam = 2 * NOISE**2 / cols
    return {"lam": lam, "k": 2, "a": lam / 20, "rank": rank, "pattern": 0}


FIXED = fixed(COLS, RANK)


def store(rows: int, cells: int, cols: int = COLS, rank: int = RANK) -> str:
    """Made once, and kept."""
    path = FOLDER / f"{rows}x{cols}-{cells}-rank-{rank}.zarr"
    if not path.exists():
        simulate(path, rows=rows, cols=cols, cells=cells, rank=rank, noise=NOISE)
    return str(path)


@contextmanager
def warm_cluster(workers: int, memory: str | None = None) -> Iterator[Any]:
    """Its workers have imported the package, and loaded the compiled loops."""
    with local_cluster(workers, memory) as client:
        warm_up(client)
        yield client


def warm_up(client: Any = None) -> None:
    with patch.dict(os.environ, BOXNORM_ONE_TASK_CELLS="0"):  # on every worker
        MatrixCompletion(**FIXED, tol=1e9, client=client).fit(store(2000, 100_000, 500))


@contextmanager
def counting() -> Iterator[dict[str, float]]:
    """The number of rounds, the bytes sent, the seconds that the driver waits for rounds or works
    alone, and the CPU seconds of its process and of all."""
    tally, run, me = {"rounds": 0, "waiting": 0.0}, Cluster.run, psutil.Process()

    def counted(*args: Any) -> Any:
        began = perf_counter()
        result = run(*args)
        tally["rounds"] += 1
        tally["waiting"] += perf_counter() - began
        return result

    def so_far() -> dict[str, float]:
        cpu = [sum(one.cpu_times()[:2]) for one in (me, *me.children(recursive=True))]
        counts = {"bytes": psutil.net_io_counters().bytes_sent, "driver": perf_counter()}
        return counts | {"driver_cpu": cpu[0], "all_cpu": sum(cpu)}

    Cluster.run, before = counted, so_far()
    try:
        yield tally
    finally:
        Cluster.run = run
    tally |= {name: now - before[name] for name, now in so_far().items()}
    tally["driver"] -= tally["waiting"]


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
