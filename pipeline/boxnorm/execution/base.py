"""All that the solver asks of an executor: map a function over the blocks and add the results."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import reduce
from itertools import count
from typing import Any, Generic, Self, TypeVar

T = TypeVar("T")
R = TypeVar("R")

_keys = count()


class StateLost(Exception):
    """A worker went away with pieces that `Executor.update` had left on it."""


class Sharded(Generic[T]):
    """One value per block, kept where the block is for as long as this handle lives.

    Passed as an argument to an executor, it stands for each block's own piece. Pieces are never
    changed in place, so running a task twice is harmless.
    """

    def __init__(self, n_blocks: int, recipe: "Call | None" = None) -> None:
        self.key = next(_keys)
        self.n_blocks = n_blocks
        self.recipe = recipe  # how to make any block's piece again, for one that is derived
        self.pieces: dict[int, T] = {}  # those that live in this process


Call = tuple[Callable[..., Any], tuple[Any, ...]]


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

    slots: int  # how many blocks can be worked on at once
    local_slots: int  # how many threads the driver has

    def scatter(self, pieces: Sequence[T]) -> Sharded[T]:
        """Hand out one piece to each block."""
        scattered: Sharded[T] = Sharded(len(pieces))
        scattered.pieces.update(enumerate(pieces))
        return scattered

    def derive(self, function: Callable[..., T], *args: Any) -> Sharded[T]:
        """function(*args) on each block: made when first needed, and again if it is lost.

        Whatever is as large as the cells should be derived, so that a full worker may drop it.
        """
        return Sharded(count_blocks(args), (function, args))

    def total(self, function: Callable[..., R], *args: Any) -> R:
        """The sum over the blocks of function(*args)."""
        return self.run(function, args, None)

    def update(self, function: Callable[..., tuple[T, R]], *args: Any) -> tuple[Sharded[T], R]:
        """For a function that returns (piece, result): keep the pieces, and sum the results."""
        kept: Sharded[T] = Sharded(count_blocks(args))
        return kept, self.run(function, args, kept)

    def collect(self, sharded: Sharded[T]) -> list[T]:
        """Bring every piece here."""
        return self.total(listed, sharded)

    @abstractmethod
    def run(self, function: Callable[..., Any], args: tuple[Any, ...], kept: Sharded | None) -> Any:
        """One round of `total`, or of `update` into `kept`."""

    @abstractmethod
    def local(self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Map over the driver's own threads, for dense work on the short side."""

    @abstractmethod
    def each(self, function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        """Run independent jobs side by side, one per slot, and yield the results as they come."""


def count_blocks(args: Iterable[Any]) -> int:
    return next(arg.n_blocks for arg in args if isinstance(arg, Sharded))


def share_out(blocks: Sequence[T], slots: int) -> list[list[T]]:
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


def add_up(results: Iterable[Any]) -> Any:
    return reduce(add, results)


def identity(piece: T) -> T:
    return piece


def listed(piece: T) -> list[T]:
    return [piece]
