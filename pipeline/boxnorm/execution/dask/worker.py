"""What runs inside a Dask worker: one task per round, over the pieces that the worker keeps.

The pieces belong to a *lease*: an empty Dask task that the driver holds on this worker. However the
driver ends, the scheduler then releases that task, and the pieces go too.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from threading import Thread
from time import sleep
from typing import Any

import numpy as np
from distributed import get_worker
from distributed.worker import thread_state

from boxnorm.errors import BoxnormError
from boxnorm.execution.base import Call, R, Sharded, StateLost, T, add_up
from boxnorm.execution.dask.allocator import reuse_memory, trim
from boxnorm.execution.dask.block_cache import BlockCache, Session
from boxnorm.execution.stopping import stopping_when
from boxnorm.execution.threads import Threads, single_threaded_blas
from boxnorm.linalg import factors
from boxnorm.linalg.factors import Array

TIDY_EVERY = 0.5  # seconds
PACKED_FROM = 1 << 16  # bytes


@dataclass(frozen=True)
class Key:
    """Stands for a `Sharded` in a task."""

    key: int


@dataclass(frozen=True)
class Packed:
    """Stands for a large factor in a task. It travels without its padding, and is laid out again
    once, and not by every block."""

    columns: Array
    width: int

    @classmethod
    def of(cls, arg: Any) -> Any:
        if not (factors.is_factor(arg) and arg.nbytes >= PACKED_FROM):
            return arg
        used = len(np.trim_zeros(arg[0], "b"))
        used = arg.shape[1] if arg[:, used:].any() else used
        return cls(np.ascontiguousarray(arg[:, :used]), arg.shape[1])

    def unpacked(self) -> Array:
        padding = np.broadcast_to(0, (len(self.columns), self.width - self.columns.shape[1]))
        return factors.join(self.columns, padding)


class Sealed:
    """Carries a value past Dask, which would search it for futures, and log it on a failure."""

    def __init__(self, value: Any) -> None:
        self.value = value


@dataclass
class Orders:
    """What all workers get for a round. Of the keys up to `latest`, only the `live` are needed."""

    call: Call
    keep_as: int | None
    recipes: dict[int, Call]
    live: set[int]
    latest: int


def lease() -> Any:
    return thread_state.key


def run(name: Any, common: Sealed, own: Sealed) -> Any:
    """The sum over this worker's blocks. An expected failure is returned, so that Dask logs none.

    `common` holds the `Orders`, and `own` the blocks with any pieces that were scattered to them.
    """
    orders, (blocks, scattered) = common.value, own.value
    worker = get_worker()
    shelf, session = shelf_of(worker), session_of(name)

    def handle(key: int) -> Sharded:
        return session.handles.setdefault(key, Sharded(0))

    def argument(arg: Any) -> Any:
        if isinstance(arg, Packed):
            return arg.unpacked()
        return handle(arg.key) if isinstance(arg, Key) else arg

    def resolve(call: Call) -> Call:
        return call[0], tuple(map(argument, call[1]))

    with session.busy, single_threaded_blas(), until_cancelled():
        with shelf.lock:
            for key in [
                key for key in session.handles.keys() - orders.live if key <= orders.latest
            ]:
                del session.handles[key]
                session.sizes.pop(key, None)
            for key, recipe in orders.recipes.items():
                handle(key).recipe = resolve(recipe)
            for key, pieces in scattered.items():
                handle(key).pieces |= pieces
            kept = None if orders.keep_as is None else handle(orders.keep_as)
            call = resolve(orders.call)
        try:
            after = partial(shelf.make_room, session)
            return threads_of(worker.state.nthreads).run_blocks(blocks, *call, kept, after)
        except (StateLost, BoxnormError) as error:
            return error.with_traceback(None)


def add(*results: Any) -> Any:
    """Several workers' sums, or the first failure among them."""
    failures = [result for result in results if isinstance(result, StateLost | BoxnormError)]
    return failures[0] if failures else add_up(results)


def run_alone(function: Callable[[T], R], item: Sealed) -> R | BoxnormError:
    try:
        with until_cancelled():
            return function(item.value)
    except BoxnormError as error:
        return error.with_traceback(None)


def give(name: Any, blocks: list[int]) -> Sealed:
    """Gives up some blocks, and returns those of their pieces that cannot be made again."""
    session, pieces = session_of(name), {}
    with session.busy, shelf_of(get_worker()).lock:
        for key, handle in session.handles.items():
            own = {block: handle.pieces.pop(block) for block in blocks if block in handle.pieces}
            session.sizes.pop(key, None)
            if not handle.recipe:
                pieces[key] = own
    return Sealed(pieces)


def take(name: Any, given: Sealed) -> None:
    session = session_of(name)
    with session.busy, shelf_of(get_worker()).lock:
        for key, own in given.value.items():
            session.handles.setdefault(key, Sharded(0)).pieces |= own


def until_cancelled() -> Any:
    """Dask marks a running task that nobody wants any more, but cannot stop it."""
    task = get_worker().state.tasks.get(thread_state.key)
    return stopping_when(lambda: "cancelled" if task and task.state == "cancelled" else None)


def session_of(name: Any) -> Session:
    shelf = shelf_of(get_worker())
    with shelf.lock:
        return shelf.sessions.setdefault(name, Session())


threads_of = cache(Threads)


@cache
def shelf_of(worker: Any) -> BlockCache:
    reuse_memory()
    shelf = BlockCache(worker.memory_manager.memory_limit)

    def tidy() -> None:
        while True:
            sleep(TIDY_EVERY)
            with shelf.lock:
                ended = [name for name in shelf.sessions if name not in worker.state.tasks]
                for name in ended:
                    del shelf.sessions[name]
            if ended or worker.status.name == "paused":
                trim()

    Thread(target=tidy, name="boxnorm-tidy", daemon=True).start()
    return shelf
