"""Splitting measurements into training and held-out ones, for tests and for validation.

    by                  what is held out
    cell                a share of all the cells, at random
    row                 a share of each row's cells, at random
    position            each row's last columns, or each task's last examples
    time                the latest measurements
    latest              each row's latest measurements
    new-rows, new-cols  a share of the ids, with all their cells

Rows and columns are the user's. No split depends on the order of the data or on its blocks. The
repeats of a cell stay together, except by `time` and `latest`, where equal times do. A choice set
stays whole.

`hold_out` splits blocks where they lie. `data.cell_splits` splits a sweep's cells in memory.
"""

import hashlib
import operator
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial, reduce
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from boxnorm.data.blocks import Block, BlockSource, Dataset
from boxnorm.data.cells import Cells, Floats
from boxnorm.data.ids import sorted_unique
from boxnorm.data.lots import lots_between, scramble, uniform
from boxnorm.data.quantiles import Bins, Histogram, Integers, kth_smallest, kth_smallest_in_memory
from boxnorm.errors import InputError
from boxnorm.settings.splits import BY_ID, BY_TIME, IN_ORDER

R = TypeVar("R")

# Each purpose draws its own lots, so that validation cells are a fair sample of the training cells.
TEST, VALIDATION, COLD_START = 1, 2, 3


class SumOverBlocks(Protocol):
    """Calls the function on each block, wherever that lies, and adds the results in order."""

    def __call__(
        self, function: Callable[[BlockSource], R], sources: Sequence[BlockSource]
    ) -> R: ...


def sum_here(function: Callable[[BlockSource], R], sources: Sequence[BlockSource]) -> R:
    return reduce(operator.add, map(function, sources))


def hold_out(
    data: Dataset,
    fraction: float,
    seed: int,
    purpose: int,
    start: float = 0.0,
    by: str = "cell",
    total: SumOverBlocks = sum_here,
) -> tuple[Dataset, Dataset]:
    """(the rest, about `fraction` of the data). Moving `start` along gives disjoint folds."""
    return Part(seed, purpose, start, start + fraction, True, by).split(data, total)


def check_split(by: str, data: Cells | Dataset) -> None:
    """Refuse a way of splitting that these data do not allow."""
    if data.schema and by in BY_TIME:
        raise InputError(
            f"examples have no times to split by {by}; put them in order, and split by position"
        )
    if data.schema and by == "new-cols":
        raise InputError("examples have no column ids to hold out; new-rows holds out whole tasks")
    if by in BY_TIME and not data.has_times:
        raise InputError(
            f"a split by {by} needs times: a long table with a column of them, a store ingested "
            "with --time-column or, in Python, `times`"
        )
    if by in BY_ID and len(data.row_ids if by == "new-rows" else data.col_ids) < 2:
        ids = "tasks" if data.schema else "ids on that side"
        raise InputError(f"a split by {by} needs two or more {ids}")


@dataclass(frozen=True)
class Part:
    """The data between the shares `low` and `high` or, unless `inside`, those that train for them.

    By cell, these are the cells whose lot lies in [low, high). A lot is a hash of the seed and the
    cell's place. A task has few examples, so its lots are spread evenly, and each task gives up its
    fair share. In a split that has an order, shares count from the end, and only what comes before
    the part trains.
    """

    seed: int
    purpose: int
    low: float
    high: float
    inside: bool
    by: str = "cell"

    def of(self, data: Dataset) -> Dataset:
        return self.split(data, sum_here)[self.inside]

    def split(self, data: Dataset, total: SumOverBlocks) -> tuple[Dataset, Dataset]:
        """(outside, inside). A split by cell reads no block until it is needed."""
        parts = replace(self, inside=False), replace(self, inside=True)
        blocks: Sequence[Sequence[BlockSource]]
        if self.by == "cell":
            blocks = [[PartOfBlock(source, part) for source in data.blocks] for part in parts]
        elif self.by in BY_ID:
            blocks = [side.blocks for side in self._split_ids(data, total)]
        else:
            blocks = self._split_at_cutoffs(data, total)
        return parts[0]._with_blocks(data, blocks[0]), parts[1]._with_blocks(data, blocks[1])

    def _with_blocks(self, data: Dataset, blocks: Sequence[BlockSource]) -> Dataset:
        """This part of the data, given its blocks."""
        origin = data.origin and {**data.origin, "parts": [*data.origin["parts"], self.stored()]}
        fingerprint = partial(self.fingerprint, data.fingerprint)
        return replace(data, blocks=blocks, fingerprint=fingerprint, origin=origin)

    def stored(self) -> dict[str, Any]:
        """As an origin and a fingerprint have it, where a split by cell goes without saying."""
        return {name: value for name, value in asdict(self).items() if value != "cell"}

    def fingerprint(self, whole: Callable[[], str]) -> str:
        return hashlib.sha256(f"{whole()} {self.stored()}".encode()).hexdigest()[:32]

    @property
    def salt(self) -> NDArray[np.uint64]:
        state = np.random.SeedSequence([self.seed, self.purpose]).generate_state(1, np.uint64)
        return np.asarray(state, np.uint64)

    def mask(self, block: Block) -> NDArray[np.bool_]:
        """The block's cells that are in this part of a split by cell."""
        key = self.salt
        rows = np.arange(block.first_row, block.first_row + len(block.indptr) - 1, dtype=np.uint64)
        cells = scramble(rows + key), block.indptr, block.cols
        if block.features is None:
            return lots_between(*cells, float(self.low), float(self.high), self.inside)
        firsts = block.firsts()  # the lines of a choice set are the repeats of one example
        task = block.rows()[firsts]
        counts, places = np.bincount(task, minlength=len(rows)), np.empty(len(task))
        lots = uniform(scramble(cells[0][task] + block.cols[firsts]))
        places[np.lexsort((lots, task))] = np.arange(len(lots)) - (counts.cumsum() - counts)[task]
        lots = (places + uniform(scramble(rows - key))[task]) / counts[task]
        return (((lots >= self.low) & (lots < self.high)) == self.inside)[firsts.cumsum() - 1]

    def held_ids(self, present: Integers, n_ids: int) -> NDArray[np.bool_]:
        """Marks this share of the distinct ids that are `present`, to the nearest id."""
        shuffled = present[np.argsort(scramble(present.astype(np.uint64) + self.salt))]
        first, last = (round(round(share, 12) * len(present)) for share in (self.low, self.high))
        held = np.zeros(n_ids, bool)
        held[shuffled[first:last]] = True
        return held

    def _split_ids(self, data: Dataset, total: SumOverBlocks) -> tuple[Dataset, Dataset]:
        side = BY_ID.index(self.by)
        present = total(partial(ids_in, is_long=side == data.transposed), data.blocks)
        marked = [np.ones(len(ids), bool) for ids in (data.row_ids, data.col_ids)]
        marked[side] = ~self.held_ids(sorted_unique(np.concatenate(present)), len(marked[side]))
        return split_by_ids(data, *marked)

    def _split_at_cutoffs(self, data: Dataset, total: SumOverBlocks) -> list[list[BlockSource]]:
        order = Order(self.by, data.transposed, self.salt)
        lower, upper = (order.cutoffs(data, share, total) for share in (self.high, self.low))
        windows = [
            Window(source, order, low, high, inside=True)
            for source, low, high in zip(data.blocks, lower, upper, strict=True)
        ]
        return [[replace(window, inside=False) for window in windows], [*windows]]


@dataclass(frozen=True)
class PartOfBlock:
    source: BlockSource
    part: Part

    def load(self) -> Block:
        block = self.source.load()
        return block.take(self.part.mask(block))


def ids_in(source: BlockSource, is_long: bool) -> list[Integers]:
    """The ids of the long or the short side that have cells in the block."""
    block = source.load()
    if is_long:
        return [block.first_row + np.flatnonzero(np.diff(block.indptr))]
    return [np.flatnonzero(np.bincount(block.cols))]


@dataclass(frozen=True)
class Order:
    """Gives each measurement a group and a key. In each group, the smallest keys train.

    The groups are the user's rows or, by time, one for all. The key is a time, a column or a lot.
    """

    by: str
    transposed: bool
    salt: NDArray[np.uint64]

    def groups_and_keys(self, block: Block) -> tuple[Integers, Floats]:
        """Groups that are the block's rows count from its first."""
        own = block.rows()
        groups = block.cols if self.transposed else own
        if self.by in BY_TIME:
            assert block.times is not None
            return np.zeros_like(own) if self.by == "time" else groups, block.times
        long, short = (own + block.first_row).astype(np.uint64), block.cols.astype(np.uint64)
        rows, cols = (short, long) if self.transposed else (long, short)
        if self.by == "position":
            return groups, cols.astype(np.float64)
        return groups, uniform(scramble(scramble(rows + self.salt) + cols))

    def cutoffs(self, data: Dataset, held: float, total: SumOverBlocks) -> list[Floats]:
        """For each block, its groups' greatest keys that train if this share is `held` out."""
        quotas = partial(training_counts, self.by, round(1 - held, 12))
        if self.by != "time" and not self.transposed:  # each group lies within a block
            if not held:
                return [np.full(height, np.inf) for height in np.diff(data.edges)]
            return total(partial(self._own_cutoffs, quotas), data.blocks)

        def histogram(bins: Bins) -> Histogram:
            return total(partial(self._histogram, bins), data.blocks)

        n_groups = 1 if self.by == "time" else len(data.row_ids)
        shared = kth_smallest(histogram, n_groups, quotas) if held else np.full(n_groups, np.inf)
        return [shared] * len(data.blocks)

    def _counted(self, block: Block) -> tuple[Integers, Floats]:
        """The repeats of a cell count once, unless each has its own time."""
        groups, keys = self.groups_and_keys(block)
        counted = slice(None) if self.by in BY_TIME else block.firsts()
        return groups[counted], keys[counted]

    def _histogram(self, bins: Bins, source: BlockSource) -> Histogram:
        return bins.histogram(*self._counted(source.load()))

    def _own_cutoffs(
        self, quotas: Callable[[Integers], Integers], source: BlockSource
    ) -> list[Floats]:
        block = source.load()
        return [kth_smallest_in_memory(*self._counted(block), len(block.indptr) - 1, quotas)]


@dataclass(frozen=True)
class Window:
    """A block's measurements with keys in their groups' (lower, upper], or those that train."""

    source: BlockSource
    order: Order
    lower: Floats
    upper: Floats
    inside: bool

    def load(self) -> Block:
        block = self.source.load()
        groups, keys = self.order.groups_and_keys(block)
        before, after = keys <= self.lower[groups], keys > self.upper[groups]
        if self.inside:
            return block.take(~(before | after))
        return block.take(before if self.order.by in IN_ORDER else before | after)


def training_counts(by: str, train: float, sizes: Integers) -> Integers:
    """How many of each group train: the share `train` but at least one or, from 1 up, that many."""
    if train >= 1:
        return np.full(len(sizes), int(train))
    rounded = np.ceil if by == "time" else np.rint
    return np.maximum(rounded(train * sizes), 1).astype(np.int64)


@dataclass(frozen=True)
class ByIds:
    """A block's cells whose row and column are both marked or, unless `inside`, all the others."""

    source: BlockSource
    rows: NDArray[np.bool_]
    cols: NDArray[np.bool_]
    inside: bool

    def load(self) -> Block:
        block = self.source.load()
        return block.take((self.rows[block.rows()] & self.cols[block.cols]) == self.inside)


def split_by_ids(
    data: Dataset, rows: NDArray[np.bool_], cols: NDArray[np.bool_]
) -> tuple[Dataset, Dataset]:
    """(the cells whose row and column are both marked, the rest)."""
    long, short = data.oriented(rows, cols)

    def part(inside: bool) -> Dataset:
        marked = zip(data.blocks, data.by_block(long), strict=True)
        blocks = [ByIds(source, own, short, inside) for source, own in marked]
        return replace(data, blocks=blocks, origin=None)

    return part(True), part(False)
