"""Tasks that depend on each other. Dask places them, and makes again what a lost worker held."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from itertools import count
from time import monotonic, sleep
from typing import Any, cast
from uuid import uuid4

import pyarrow as pa
from dask.delayed import Delayed, delayed
from distributed import Future, Status, Worker, get_worker
from tornado.ioloop import PeriodicCallback

from boxnorm.data.parallel import Workers
from boxnorm.execution import open_executor
from boxnorm.execution.dask.allocator import reuse_memory, trim
from boxnorm.execution.dask.executor import Cluster, task_name
from boxnorm.execution.dask.waiting import explaining_failures, patience, result_of, start_call
from boxnorm.execution.dask.worker import Opaque
from boxnorm.execution.stopping import check


class Tasks:
    """An argument that is a future or a `Delayed` stands for its result."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster, self.client = cluster, cluster.client
        # Of equal tasks Dask starts with the greatest key, and the first results are wanted first.
        self.token, self.numbers = uuid4().hex, count(999_999_999, -1)
        self.futures: list[Future] = []

    @property
    def workers(self) -> Workers:
        return Workers(self.each, self.cluster.slots, self.client)

    def lazy(self, function: Callable[..., Any], *args: Any, **options: Any) -> Delayed:
        """The dashboard names it after the function."""
        key = f"{task_name(function)}-{self.token}", next(self.numbers)
        wrapped = (arg if isinstance(arg, Delayed | Future) else Opaque(arg) for arg in args)
        task: Delayed = delayed(run, name=key[0])(
            Opaque(function), Opaque(options), *wrapped, dask_key_name=key
        )
        return task

    def start(self, tasks: Iterable[Delayed], priority: int = 0) -> list[Future]:
        futures: list[Future] = self.client.compute(list(tasks), priority=priority)
        self.futures += futures
        return futures

    def result(self, future: Future) -> Any:
        with explaining_failures():
            call = start_call(self.client, self.client.gather, [future])
            return result_of(self.client, call, self.cluster.workers.refresh)[0]

    def results(self, futures: Iterable[Future]) -> Iterator[Any]:
        """In order. Each is let go of, so that it is not made again if its worker is lost."""
        for future in futures:
            check()
            result = self.result(future)
            future.release()
            yield result

    def as_needed(self, tasks: Sequence[Delayed]) -> Iterator[Any]:
        """The results in order, where the first few may be enough. Each turn starts more."""
        done = 0
        while done < len(tasks):
            yield from self.results(self.start(tasks[done : (done := 4 * done + 1)]))

    def each(self, function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
        with self.ending():
            yield from self.results(self.start(self.lazy(function, item) for item in items))

    def release(self) -> None:
        """Let go of all results. Dask keeps what other tasks still need."""
        while self.futures:
            self.futures.pop().release()

    @contextmanager
    def ending(self) -> Iterator[None]:
        """Afterwards none of these tasks runs, and so none writes. Dask cannot stop one that has
        begun, so they are waited for, though not for ever."""
        try:
            yield
        finally:
            self.release()
            deadline = monotonic() + patience()
            with suppress(OSError, RuntimeError):  # from a cluster that no longer answers
                while (left := deadline - monotonic()) > 0 and self._are_running(left):
                    sleep(0.05)

    def _are_running(self, timeout: float) -> bool:
        call = start_call(self.client, self.client.run, has_work, self.token, on_error="ignore")
        return any(call.result(timeout).values())


@contextmanager
def open_tasks(client: Any, places: Sequence[str]) -> Iterator[Tasks]:
    """On the cluster of a client or an address, whose workers have to see the `places`."""
    with open_executor(client, places=places) as cluster:
        tasks = Tasks(cast(Cluster, cluster))
        try:
            yield tasks
        finally:
            tasks.release()


def run(function: Opaque, options: Opaque, *args: Any) -> Any:
    manage_memory(get_worker())
    values = (arg.value if isinstance(arg, Opaque) else arg for arg in args)
    try:
        return function.value(*values, **options.value)
    finally:
        give_back_memory(get_worker(), 0.5)


@cache
def manage_memory(worker: Worker) -> None:
    """Freed memory is kept for the next task. Dask counts it, so a worker that it has paused for
    want of memory would stay paused, unless that is given back."""

    def if_paused() -> None:
        if worker.status == Status.paused:
            give_back_memory(worker, 0)

    reuse_memory()
    watch = worker.periodic_callbacks["boxnorm-memory"] = PeriodicCallback(if_paused, 200)
    worker.loop.add_callback(watch.start)


def give_back_memory(worker: Worker, share: float) -> None:
    """If the worker takes over this share of its limit."""
    limit = worker.memory_manager.memory_limit
    if limit and worker.monitor.get_process_memory() > share * limit:
        pa.default_memory_pool().release_unused()
        trim()


def has_work(token: str, dask_worker: Any) -> bool:
    state = dask_worker.state
    return any(token in str(task.key) for task in (*state.executing, *state.ready, *state.waiting))
