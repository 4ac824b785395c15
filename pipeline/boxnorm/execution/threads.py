"""Blocks on the threads of this process."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from threading import Event, Lock
from typing import Any, Self

from threadpoolctl import ThreadpoolController

from boxnorm.data.parallel import usable_cores
from boxnorm.execution.base import (
    Executor,
    R,
    Sharded,
    StateLost,
    T,
    add_up,
    count_blocks,
    share_out,
)
from boxnorm.execution.stopping import check, stopping_when


class Threads(Executor):
    """The compiled loops and BLAS release the GIL, so plain threads use every core."""

    def __init__(self, slots: int) -> None:
        self.slots = self.local_slots = slots
        self.pool = ThreadPoolExecutor(slots, thread_name_prefix="boxnorm")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.pool.shutdown(wait=False, cancel_futures=True)

    def run(self, function: Callable[..., Any], args: tuple[Any, ...], kept: Sharded | None) -> Any:
        return self.run_blocks(range(count_blocks(args)), function, args, kept)

    def run_blocks(
        self,
        blocks: Sequence[int],
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kept: Sharded | None,
        after: Callable[[int], None] = lambda block: None,
    ) -> Any:
        def on_block(block: int) -> Any:
            check()
            result = function(*(piece(arg, block) for arg in args))
            if kept is not None:
                kept.pieces[block], result = result
            after(block)
            return result

        runs = share_out(blocks, self.slots)
        return add_up(self.local(lambda run: add_up(map(on_block, run)), runs))

    def local(self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        # The calling thread takes a share, which saves it a wake-up in every round.
        others = [self.pool.submit(function, item) for item in items[1:]]
        return [function(items[0]), *(future.result() for future in others)]

    def each(self, function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        over = Event()

        def alone(item: T) -> R:
            with stopping_when(lambda: "nothing waits for this" if over.is_set() else None):
                return function(item)

        try:
            waiting = {self.pool.submit(alone, item) for item in items}
            while waiting:
                check()
                done, waiting = wait(waiting, 0.2, FIRST_COMPLETED)
                yield from (future.result() for future in done)
        finally:
            over.set()


def piece(arg: Any, block: int) -> Any:
    """What an argument stands for in one block."""
    if not isinstance(arg, Sharded):
        return arg
    try:
        return arg.pieces[block]
    except KeyError:
        if arg.recipe is None:
            raise StateLost from None
    function, args = arg.recipe
    arg.pieces[block] = made = function(*(piece(inner, block) for inner in args))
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
