"""All that the solver asks of an executor: map a function over the blocks and add the results."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields, replace
from functools import reduce
from itertools import count
from typing import Any, Generic, Protocol, Self, TypeVar

from boxnorm.data.blocks import Block, BlockSource, Dataset, load
from boxnorm.data.cells import Cells

T = TypeVar("T")
R = TypeVar("R")
Call = tuple[Callable[..., Any], tuple[Any, ...]]  # a function, and its arguments

_keys = count()


class Send(Protocol):
    def __call__(self, message: object, topic: str | None = None) -> None:
        """Tell the driver. A message replaces any on the same `topic` that it has not had yet."""


class StateLost(Exception):
    """A worker went away with shards that `Executor.update` had left on it."""


class Sharded(Generic[T]):
    """One value, or shard, per block. It stays where the block is while this handle lives.

    Passed as an argument to an executor, it stands for each block's own shard. Shards are never
    changed in place, so running a task twice is harmless.
    """

    def __init__(self, n_blocks: int = 0, derivation: Call | None = None) -> None:
        self.key = next(_keys)
        self.n_blocks = n_blocks
        self.derivation = derivation  # the call that makes any block's shard again, if there is one
        self.shards: dict[int, T] = {}  # those that live in this process


@dataclass
class Summed:
    """A base for records of sums over blocks, which add field by field."""

    def __add__(self, other: Self) -> Self:
        return type(self)(
            *(add(getattr(self, f.name), getattr(other, f.name)) for f in fields(self))
        )


class Executor(ABC):
    """Runs plain functions on blocks. Results are added in block order, so repeats are identical.

    Numbers and arrays add, tuples add item by item, and lists are joined.
    """

    client: Any = None  # of a Dask cluster

    def __init__(self, n_threads: int) -> None:
        self.slots = n_threads  # how many blocks can be worked on at once
        self.local_slots = n_threads  # how many threads the driver has
        self.pool = ThreadPoolExecutor(n_threads, thread_name_prefix="boxnorm")

    def close(self) -> None:
        self.pool.shutdown(wait=False, cancel_futures=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def scatter(self, shards: Sequence[T]) -> Sharded[T]:
        """Hand out one shard to each block."""
        scattered: Sharded[T] = Sharded(len(shards))
        scattered.shards.update(enumerate(shards))
        return scattered

    def derive(self, function: Callable[..., T], *args: Any) -> Sharded[T]:
        """function(*args) on each block: made when first needed, and again if it is lost.

        Whatever is as large as the cells should be derived, so that a full worker may drop it.
        """
        return Sharded(count_blocks(args), (function, args))

    def total(self, function: Callable[..., R], *args: Any) -> R:
        """The sum over the blocks of function(*args)."""
        return self.run((function, args), None)

    def total_over(self, function: Callable[[T], R], sources: Sequence[T]) -> R:
        """The sum of function(source), with each source handed to its block for this one call."""
        return self.total(function, self.scatter(sources))

    def update(self, function: Callable[..., tuple[T, R]], *args: Any) -> tuple[Sharded[T], R]:
        """For a function that returns (shard, result): keep the shards, and sum the results."""
        kept: Sharded[T] = Sharded(count_blocks(args))
        return kept, self.run((function, args), kept)

    def collect(self, sharded: Sharded[T]) -> list[T]:
        """Bring every shard here."""
        return self.total(listed, sharded)

    def local(self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Map over the driver's own threads, for dense work on the short side."""
        # The calling thread takes a share, which saves it a wake-up in every round.
        others = [self.pool.submit(function, item) for item in items[1:]]
        return [function(items[0]), *(future.result() for future in others)]

    def load(self, sources: Sequence[BlockSource]) -> list[Block]:
        """Have the blocks read where they would be worked on, and bring them here."""
        return self.collect(self.derive(load, self.scatter(sources)))

    def fetch(self, data: Dataset) -> Cells:
        return replace(data, blocks=self.load(data.blocks)).cells()

    @property
    def cells_for_one_task(self) -> int:
        """Up to how many cells a fit is quicker `as_one_task` than as rounds on the blocks."""
        return 0

    def as_one_task(
        self, function: Callable[[T, int, Send], R], item: T, receive: Callable[[Any], None]
    ) -> R:
        """function(item, threads, send) on one machine. What it sends is received here, in order.

        Raises `StateLost` if that machine is lost.
        """
        return function(item, self.slots, lambda message, topic=None: receive(message))

    @abstractmethod
    def run(self, call: Call, kept: Sharded | None) -> Any:
        """One round of `total`, or of `update` into `kept`."""

    @abstractmethod
    def each(self, function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        """Run independent jobs side by side, one per slot, and yield the results as they come."""


def count_blocks(args: Iterable[Any]) -> int:
    return next(arg.n_blocks for arg in args if isinstance(arg, Sharded))


def split_evenly(blocks: Sequence[T], slots: int) -> list[list[T]]:
    """Consecutive runs of nearly equal length, at most one per slot."""
    count = min(slots, len(blocks))
    return [
        list(blocks[n * len(blocks) // count : (n + 1) * len(blocks) // count])
        for n in range(count)
    ]


def add(x: Any, y: Any) -> Any:
    if x is None:
        return None
    return tuple(map(add, x, y)) if isinstance(x, tuple) else x + y


def add_up(results: Iterable[R]) -> R:
    return reduce(add, results)


def identity(shard: T) -> T:
    return shard


def listed(shard: T) -> list[T]:
    return [shard]
