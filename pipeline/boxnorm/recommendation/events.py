"""From a log of events to the matrix B, which has a positive weight in each cell with events."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from boxnorm.data.blocks import Block, BlockSource, Dataset
from boxnorm.data.splits import Order
from boxnorm.execution import Executor
from boxnorm.linalg import sparse
from boxnorm.linalg.factors import Array
from boxnorm.linalg.sparse import Sparse

ROUNDING = 1e-12  # of a sum, as a share of its terms
MOST_HALVINGS = 20  # so that the oldest cell still has a weight in single precision
HEAVIEST = 1e12  # times the mean weight


@dataclass(frozen=True)
class Counts:
    """A block's cells whose events add up to more than 0, with the time of each one's latest."""

    matrix: Sparse
    times: Array | None

    @classmethod
    def of(cls, source: BlockSource, n_cols: int) -> "Counts":
        block = source.load()
        counts = block.values if block.weights is None else block.values * block.weights
        block, firsts = replace(block, values=counts, weights=None), block.firsts()
        least: Array | float = 0.0
        if not firsts.all():
            starts, times = np.flatnonzero(firsts), block.times
            if times is not None:  # a return does not make a cell more recent
                times = np.maximum.reduceat(np.where(counts > 0, times, -np.inf), starts)
            least = ROUNDING * np.add.reduceat(np.abs(counts), starts)
            block = replace(block.take(firsts), values=np.add.reduceat(counts, starts), times=times)
        if not (kept := block.values > least).all():
            block = block.take(kept)
        return cls(sparse.csr(block.indptr, block.cols, block.values, n_cols), block.times)


@dataclass(frozen=True)
class Weighing:
    """A cell weighs count^count_power * 2^(-age / half_life) / unit.

    Its age runs from its latest event to `now`, and is 0 if that is later or it has no time.
    """

    count_power: float = 0.0
    half_life: float | None = None
    now: float = 0.0
    unit: float = 1.0

    def weights(self, counts: Counts) -> Array:
        values = counts.matrix.data
        weights = values**self.count_power if self.count_power else np.ones(len(values))
        if self.half_life and counts.times is not None:
            weights *= 0.5 ** np.clip((self.now - counts.times) / self.half_life, 0, MOST_HALVINGS)
        return weights / self.unit

    def matrix(self, counts: Counts) -> Sparse:
        weights = np.clip(self.weights(counts), 1 / HEAVIEST, HEAVIEST)
        return sparse.with_values(counts.matrix, weights.astype(np.float32))


def period_of(data: Dataset, executor: Executor) -> tuple[float, float]:
    """When the log begins and ends, without the first and the last hundredth of its lines.

    One mistyped date would otherwise make all the other events ancient.
    """
    if not data.has_times:
        return 0.0, 0.0
    by_time = Order("time", data.transposed, np.zeros(1, np.uint64))
    first, last = (
        float(by_time.cutoffs(data, later, executor.total_over)[0][0]) for later in (0.99, 0.01)
    )
    return first, last


def some_rows(block: Sparse, first: int, rows: Array, transposed: bool) -> list[Sparse]:
    """What a block, whose own rows start at `first`, has of these rising rows of the user's."""
    if transposed:
        return [block if len(rows) == block.shape[1] else block[:, rows]]
    low, high = np.searchsorted(rows, [first, first + block.shape[0]])
    return [block if high - low == block.shape[0] else block[rows[low:high] - first]]


def joined(pieces: Sequence[Sparse], transposed: bool, places: Array, width: int) -> Sparse:
    """The blocks' pieces as the user's rows. Their columns go to `places` among `width`."""
    whole = sparse.stacked(pieces)
    whole = sparse.transposed(whole) if transposed else whole
    cols = whole.indices if len(places) == width else places[whole.indices]
    return sparse.csr(whole.indptr, cols, whole.data, width)


@dataclass(frozen=True)
class PatternBlock:
    source: BlockSource

    def load(self) -> Block:
        block = self.source.load()
        return Block(block.first_row, block.indptr, block.cols, np.ones(len(block.cols)))


def as_clicks(ratings: Dataset) -> Dataset:
    """One event for each rating, whatever its value."""
    return replace(ratings, blocks=list(map(PatternBlock, ratings.blocks)), has_times=False)
