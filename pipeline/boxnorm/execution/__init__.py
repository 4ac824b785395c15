"""Where the work on blocks runs: on threads, or on a Dask cluster. Only this folder knows which."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from boxnorm.data.parallel import Workers, mapped
from boxnorm.execution.base import Executor, Sharded, StateLost, Summed
from boxnorm.execution.threads import Threads, single_threaded_blas, thread_count

__all__ = ["Executor", "Sharded", "StateLost", "Summed", "open_executor", "open_workers"]


@contextmanager
def open_executor(
    client: Any = None, n_jobs: int | None = -1, places: Sequence[str] = ()
) -> Iterator[Executor]:
    """An executor on the cluster of a Dask client or address, or else on `n_jobs` threads.

    A cluster's workers have to see the `places`.
    """
    with single_threaded_blas(), ExitStack() as stack:
        if client is None:
            yield stack.enter_context(Threads(thread_count(n_jobs)))
        else:
            from boxnorm.execution.dask.connect import connect  # Dask is slow to import
            from boxnorm.execution.dask.executor import Cluster

            connected = stack.enter_context(connect(client)) if isinstance(client, str) else client
            yield stack.enter_context(Cluster(connected, thread_count(n_jobs), places))


@contextmanager
def open_workers(
    client: Any = None, n_jobs: int | None = -1, places: Sequence[str] = ()
) -> Iterator[Workers]:
    """As `open_executor`, for reading and writing."""
    if client is None:
        yield Workers(partial(mapped, most=thread_count(n_jobs)), thread_count(n_jobs))
        return
    with open_executor(client, n_jobs, places) as cluster:
        yield Workers(cluster.each, cluster.slots, cluster.client)
