"""Dask arrays made from our own tasks, under names that the dashboard shows."""

from collections.abc import Callable
from itertools import count, product
from typing import Any
from uuid import uuid4

import dask.array
import numpy as np
from dask.callbacks import Callback
from dask.task_spec import DataNode, Task, TaskRef
from numpy.typing import NDArray

from boxnorm.data.array_form import Pair
from boxnorm.data.parallel import usable_cores


class Graph:
    """`data` and `task` return references, which stand for their results in later tasks."""

    def __init__(self) -> None:
        self.nodes: dict[Any, Any] = {}
        self.token, self.numbers = uuid4().hex, count()

    def data(self, name: str, value: Any) -> TaskRef:
        key = self._group(name), next(self.numbers)
        self.nodes[key] = DataNode(key, value)
        return TaskRef(key)

    def task(self, name: str, function: Callable[..., Any], *args: Any) -> TaskRef:
        key = self._group(name), next(self.numbers)
        self.nodes[key] = Task(key, function, *args)
        return TaskRef(key)

    def array(
        self,
        name: str,
        function: Callable[..., NDArray[Any]],
        arguments: Callable[[int, int], tuple[Any, ...]],
        shape: Pair,
        chunks: Pair,
        dtype: str,
    ) -> dask.array.Array:
        """Its chunk (i, j) is function(*arguments(i, j))."""
        group, sizes = self._group(name), dask.array.core.normalize_chunks(chunks, shape)
        for i, j in product(range(len(sizes[0])), range(len(sizes[1]))):
            self.nodes[group, i, j] = Task((group, i, j), function, *arguments(i, j))
        return dask.array.Array(self.nodes, group, sizes, meta=np.empty((0, 0), dtype))

    def _group(self, name: str) -> str:
        return f"boxnorm-{name}-{self.token}"


def store_array(array: Any, target: Any, client: Any, say: Callable[[str], None]) -> None:
    """Each chunk is written where it is computed: on the client's workers, or else on threads."""
    written = array.map_blocks(
        write_chunk, target, chunks=(1, 1), meta=np.empty((0, 0), bool), token="boxnorm-write"
    )
    chunks, total = written.to_delayed(optimize_graph=False).ravel(), written.npartitions
    done = count(1)

    def tell(key: Any, *_: Any) -> None:
        if key[0] == written.name:
            say(f"written {next(done):,} of {total:,} parts")

    if client is None:
        with Callback(posttask=tell):
            dask.compute(*chunks, scheduler="threads", num_workers=usable_cores())
        return
    from distributed import as_completed

    from boxnorm.execution.dask.waiting import explaining_failures

    futures = client.compute(list(chunks))
    try:
        with explaining_failures():
            for future in as_completed(futures, loop=client.loop):
                future.result()
                tell(future.key)
    finally:
        client.cancel(futures)


def write_chunk(chunk: NDArray[Any], target: Any, block_info: Any = None) -> NDArray[np.bool_]:
    target[tuple(slice(*span) for span in block_info[0]["array-location"])] = chunk
    return np.ones((1, 1), bool)


def chunked(values: NDArray[Any], chunks: Pair | None) -> dask.array.Array:
    return dask.array.from_array(values, chunks, name=False)
