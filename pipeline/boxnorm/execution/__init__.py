"""Where the work on blocks runs: on threads, or on a Dask cluster. Only this folder knows which."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from boxnorm.execution.base import Executor, Sharded, StateLost, Summed
from boxnorm.execution.threads import Threads, single_threaded_blas, thread_count

__all__ = ["Executor", "Sharded", "StateLost", "Summed", "open_executor"]


@contextmanager
def open_executor(
    client: Any = None, n_jobs: int | None = -1, places: Sequence[str] = ()
) -> Iterator[Executor]:
    """An executor on the cluster of a Dask client or address, or else on `n_jobs` threads.

    A cluster's workers have to see the `places`.
    """
    with single_threaded_blas(), Threads(thread_count(n_jobs)) as threads:
        if client is None:
            yield threads
        else:
            from boxnorm.execution.dask.executor import on_cluster  # Dask is slow to import

            with on_cluster(client, threads, places) as cluster:
                yield cluster
