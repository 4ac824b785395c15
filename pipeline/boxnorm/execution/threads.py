"""Blocks on the threads of this process."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, wait
from contextlib import contextmanager
from functools import cache
from threading import Event, Lock
from typing import Any

from threadpoolctl import ThreadpoolController

from boxnorm.data.parallel import usable_cores
from boxnorm.execution.base import (
    Call,
    Executor,
    R,
    Sharded,
    StateLost,
    T,
    add_up,
    count_blocks,
    split_evenly,
)
from boxnorm.execution.stopping import check, stopping_when


class Threads(Executor):
    """The compiled loops and BLAS release the GIL, so plain threads use every core."""

    def run(self, call: Call, kept: Sharded | None) -> Any:
        return self.run_blocks(range(count_blocks(call[1])), call, kept, lambda block: None)

    def run_blocks(
        self, blocks: Sequence[int], call: Call, kept: Sharded | None, after: Callable[[int], None]
    ) -> Any:
        """As `run`, on some of the blocks. `after` is told of each one that is done."""

        def on_block(block: int) -> Any:
            check()
            result = evaluate(call, block)
            if kept is not None:
                kept.shards[block], result = result
            after(block)
            return result

        if len(blocks) == 1:
            return on_block(blocks[0])
        runs = split_evenly(blocks, self.slots)
        return add_up(self.local(lambda run: add_up(map(on_block, run)), runs))

    def each(self, function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        abandoned = Event()

        def stoppable(item: T) -> R:
            with stopping_when(lambda: "nothing waits for this" if abandoned.is_set() else None):
                return function(item)

        try:
            waiting = {self.pool.submit(stoppable, item) for item in items}
            while waiting:
                check()
                done, waiting = wait(waiting, 0.2, FIRST_COMPLETED)
                yield from (future.result() for future in done)
        finally:
            abandoned.set()


def evaluate(call: Call, block: int) -> Any:
    """The call's result in one block."""
    function, args = call
    return function(*[shard_of(arg, block) for arg in args])


def shard_of(arg: Any, block: int) -> Any:
    """What an argument stands for in one block."""
    if not isinstance(arg, Sharded):
        return arg
    try:
        return arg.shards[block]
    except KeyError:
        if arg.derivation is None:
            raise StateLost from None
    arg.shards[block] = made = evaluate(arg.derivation, block)
    return made


def thread_count(n_jobs: int | None) -> int:
    """scikit-learn's convention: -1 is every core that this process may use, -2 all but one."""
    n_jobs = n_jobs or 1
    return n_jobs if n_jobs > 0 else max(usable_cores() + 1 + n_jobs, 1)


_blas = cache(ThreadpoolController)
_blas_lock = Lock()
_blas_limits: list[Any] = []


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Keep BLAS's spinning threads off the cores that the blocks use.

    The limit is one per process, so the last fit to end restores what the first one found.
    """
    with _blas_lock:
        _blas_limits.append(_blas().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _blas_lock:
            _blas_limits.pop().restore_original_limits()
