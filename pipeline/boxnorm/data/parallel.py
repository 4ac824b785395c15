"""Working ahead on a few threads, to read files and write stores. Fits have their executors."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

MAX_THREADS = 4  # each holds a block, so this bounds the memory

T = TypeVar("T")
R = TypeVar("R")


def usable_cores() -> int:
    """The cores that this process may use, under its affinity and a container's CPU quota."""
    from joblib import cpu_count  # slow to import, and many commands start no threads

    return int(cpu_count())


def mapped(work: Callable[[T], R], items: Iterable[T], most: int = MAX_THREADS) -> Iterator[R]:
    """As `map`, on up to `most` threads, while the caller's thread draws the next item."""
    threads = min(most, usable_cores())
    pending: deque[Future[R]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def ahead(items: Iterator[T], depth: int = 4) -> Iterator[T]:
    """The items, none of which is None, drawn on a thread of their own before they are needed."""
    with ThreadPoolExecutor(1) as pool:
        pending = deque(pool.submit(next, items, None) for _ in range(depth))
        while (item := pending.popleft().result()) is not None:
            pending.append(pool.submit(next, items, None))
            yield item


@dataclass(frozen=True)
class Workers:
    """Threads, or the workers of a Dask `client`, for reading and writing.

    `each` maps a function over items, `slots` at a time, and yields the results in any order.
    """

    each: Callable[[Callable[[Any], Any], Sequence[Any]], Iterator[Any]]
    slots: int
    client: Any = None

    @classmethod
    def here(cls) -> "Workers":
        return cls(mapped, usable_cores())
