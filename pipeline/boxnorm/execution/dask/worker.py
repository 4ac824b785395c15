"""What runs inside a Dask worker: one task per round, over the shards that the worker keeps.

The shards belong to a *lease*: an empty Dask task that the driver holds on this worker. However the
driver ends, the scheduler then releases that task, and the shards go too.
"""

from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
from distributed import get_worker
from distributed.worker import thread_state

from boxnorm.errors import BoxnormError
from boxnorm.execution.base import Call, R, StateLost, T, add_up
from boxnorm.execution.dask.block_cache import BlockCache
from boxnorm.execution.stopping import stopping_when
from boxnorm.execution.threads import Threads, single_threaded_blas
from boxnorm.linalg import factors
from boxnorm.linalg.factors import Array

PACKED_FROM = 1 << 16  # bytes

# One of each for a worker, shared by all the drivers that use it.
block_cache_of = cache(BlockCache)
threads_of = cache(Threads)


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


class Opaque:
    """Carries a value past Dask, which would search it for futures, and log it on a failure."""

    def __init__(self, value: Any) -> None:
        self.value = value


@dataclass
class RoundRequest:
    """What all workers get for a round.

    New shards are kept under the key `keep_as`. Handles with keys up to `latest` are dropped,
    unless they are `live`.
    """

    call: Call
    keep_as: int | None
    derivations: dict[int, Call]
    live: set[int]
    latest: int


def lease() -> Hashable:
    """The empty task. Its result is its own key, which names the driver's session."""
    return thread_state.key


def run(lease_key: Hashable, common: Opaque, own: Opaque) -> Any:
    """The sum over this worker's blocks. An expected failure is returned, so that Dask logs none.

    `common` holds the request, and `own` the blocks with any shards that were scattered to them.
    """
    request, (blocks, scattered) = common.value, own.value
    worker = get_worker()
    block_cache = block_cache_of(worker)
    session = block_cache.session(lease_key)

    def argument(arg: Any) -> Any:
        if isinstance(arg, Packed):
            return arg.unpacked()
        return session.handles[arg.key] if isinstance(arg, Key) else arg

    def resolve(call: Call) -> Call:
        return call[0], tuple(map(argument, call[1]))

    with session.busy, single_threaded_blas(), until_cancelled():
        with block_cache.lock:
            for key in session.handles.keys() - request.live:
                if key <= request.latest:
                    del session.handles[key]
                    session.sizes.pop(key, None)
            for key, derivation in request.derivations.items():
                session.handles[key].derivation = resolve(derivation)
            for key, shards in scattered.items():
                session.handles[key].shards |= shards
            kept = None if request.keep_as is None else session.handles[request.keep_as]
            call = resolve(request.call)
        try:
            after = partial(block_cache.make_room, session)
            return threads_of(worker.state.nthreads).run_blocks(blocks, call, kept, after)
        except (StateLost, BoxnormError) as error:
            return error.with_traceback(None)


def add_results(*results: Any) -> Any:
    """Several workers' sums, or the first failure among them."""
    failures = [result for result in results if isinstance(result, StateLost | BoxnormError)]
    return failures[0] if failures else add_up(results)


def run_item(function: Callable[[T], R], item: Opaque) -> R | BoxnormError:
    """One job of `Executor.each`."""
    try:
        with until_cancelled():
            return function(item.value)
    except BoxnormError as error:
        return error.with_traceback(None)


def remove_shards(lease_key: Hashable, blocks: list[int]) -> Opaque:
    """Gives up some blocks, and returns those of their shards that cannot be made again."""
    block_cache, shards = block_cache_of(get_worker()), {}
    session = block_cache.session(lease_key)
    with session.busy, block_cache.lock:
        for key, handle in session.handles.items():
            own = {block: handle.shards.pop(block) for block in blocks if block in handle.shards}
            session.sizes.pop(key, None)
            if not handle.derivation:
                shards[key] = own
    return Opaque(shards)


def add_shards(lease_key: Hashable, shards: Opaque) -> None:
    """Keep what `remove_shards` returned on another worker."""
    block_cache = block_cache_of(get_worker())
    session = block_cache.session(lease_key)
    with session.busy, block_cache.lock:
        for key, own in shards.value.items():
            session.handles[key].shards |= own


def until_cancelled() -> AbstractContextManager[None]:
    """Dask marks a running task that nobody wants any more, but cannot stop it."""
    task = get_worker().state.tasks.get(thread_state.key)
    return stopping_when(lambda: "cancelled" if task and task.state == "cancelled" else None)
