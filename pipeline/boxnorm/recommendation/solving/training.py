"""The training clicks on the blocks: their weights B, and the normalised matrix

    N = D_row^-row_weighting  B  D_col^-col_weighting.

Rows and columns here are the user's, whichever way round the blocks lie.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from boxnorm.data.blocks import BlockSource, Dataset
from boxnorm.data.ids import IdMap, positions_of
from boxnorm.errors import NothingToTrainOn
from boxnorm.execution import Executor, Sharded, Summed
from boxnorm.linalg import factors, sparse
from boxnorm.linalg.factors import Array
from boxnorm.linalg.sparse import Sparse
from boxnorm.recommendation.choice import Normalization
from boxnorm.recommendation.events import Counts, Weighing, joined, period_of, some_rows
from boxnorm.recommendation.model import damping
from boxnorm.recommendation.neighbors import sampling_chances


@dataclass
class Tally(Summed):
    """Of a log. `counts` has each block's least and greatest."""

    lines: int
    repeats: int
    returns: int
    cells: int
    counts: list[float]


def counted(source: BlockSource, n_cols: int) -> Tally:
    block = source.load()
    cells = Counts.of(block, n_cols).matrix
    counts = [float(cells.data.min()), float(cells.data.max())] if cells.nnz else []
    lines, returns = len(block.cols), int(np.count_nonzero(block.values < 0))
    return Tally(lines, lines - int(block.firsts().sum()), returns, cells.nnz, counts)


class Training:
    """`col_ids` are those of the cells and of the side features."""

    def __init__(
        self, executor: Executor, data: Dataset, col_ids: IdMap, features: Array | None = None
    ) -> None:
        self.executor, self.data, self.col_ids, self.features = executor, data, col_ids, features
        self.places = positions_of(data.col_ids, col_ids)
        self.sources = executor.scatter(data.blocks)
        self.firsts = executor.scatter(data.edges[:-1].tolist())
        self.tally: Tally = executor.total(counted, self.sources, data.shape[1])
        if not self.tally.cells:
            raise NothingToTrainOn("no cell has events that add up to more than 0")
        self._weighted: dict[tuple[float, float | None], Weighted] = {}

    @property
    def size(self) -> int:
        """The most that the rank can be."""
        n_features = 0 if self.features is None else self.features.shape[1]
        return min(len(self.data.row_ids) + n_features, len(self.col_ids))

    @cached_property
    def period(self) -> tuple[float, float]:
        return period_of(self.data, self.executor)

    def weighted(self, count_power: float, half_life: float | None) -> "Weighted":
        """Only the latest is kept, since each is as large as the cells."""
        if (key := (count_power, half_life)) not in self._weighted:
            self._weighted = {key: Weighted(self, count_power, half_life)}
        return self._weighted[key]

    def rows(self, blocks: Sharded[Sparse], rows: Array) -> Sparse:
        """These rising rows of a matrix that lies on the blocks, (rows, columns)."""
        transposed = self.data.transposed
        pieces = self.executor.total(some_rows, blocks, self.firsts, rows, transposed)
        return joined(pieces, transposed, self.places, len(self.col_ids))

    def widened(self, of_cells: Array) -> Array:
        """From the columns of the cells to `col_ids`."""
        if len(of_cells) == len(self.col_ids):
            return of_cells
        wide = np.zeros((len(self.col_ids), *of_cells.shape[1:]), of_cells.dtype)
        wide[self.places] = of_cells
        return wide

    def narrowed(self, wide: Array) -> Array:
        return wide if len(self.places) == len(wide) else wide[self.places]


class Weighted:
    """B, with a mean weight of 1, and the sums of its rows and columns."""

    def __init__(self, training: Training, count_power: float, half_life: float | None) -> None:
        executor, data, tally = training.executor, training.data, training.tally
        weighing = Weighing(count_power, half_life, training.period[1] if half_life else 0.0)
        source = training.sources, data.shape[1]
        if count_power or half_life:
            unit = executor.total(total_weight, *source, weighing) / tally.cells
            weighing = replace(weighing, unit=unit)
        self.weighing, self.blocks = weighing, executor.derive(weighted_block, *source, weighing)
        long, short, long_sizes, short_sizes = executor.total(margins, self.blocks)
        self.row_totals, col_totals = data.oriented(np.concatenate(long), short)
        self.row_sizes = data.oriented(np.concatenate(long_sizes), short_sizes)[0]
        self.col_totals = training.widened(col_totals)


def total_weight(source: BlockSource, n_cols: int, weighing: Weighing) -> float:
    return float(weighing.weights(Counts.of(source, n_cols)).sum())


def weighted_block(source: BlockSource, n_cols: int, weighing: Weighing) -> Sparse:
    return weighing.matrix(Counts.of(source, n_cols))


def margins(block: Sparse) -> tuple[list[Array], Array, list[Array], Array]:
    """The sums of the weights along the long and the short side, and the numbers of cells."""
    height, width = block.shape
    long = np.bincount(sparse.rows_of(block), block.data, height)
    short, sizes = (np.bincount(block.indices, weights, width) for weights in (block.data, None))
    return [long], short, [np.diff(block.indptr)], sizes


class Normalized:
    """N, with the side features F' as further rows. G = N'N + F F' has the trace `energy`."""

    def __init__(self, training: Training, settings: Normalization, dtype: DTypeLike) -> None:
        self.training, self.executor, self.dtype = training, training.executor, dtype
        self.weighted = weighted = training.weighted(settings.count_power, settings.half_life)
        per_row = damping(weighted.row_totals, settings.row_weighting).astype(dtype)
        per_col = damping(weighted.col_totals, settings.col_weighting).astype(dtype)
        long, short = training.data.oriented(per_row, training.narrowed(per_col))
        pieces = self.executor.scatter(training.data.by_block(long))
        self.blocks = self.executor.derive(sparse.scaled, weighted.blocks, pieces, short)
        self.energy: float = self.executor.total(energy_of, self.blocks)
        self.features = np.zeros((len(per_col), 0), dtype)
        if training.features is not None and settings.col_feature_strength:
            self.features = training.features * per_col[:, None]
            added = settings.col_feature_strength * self.energy
            self.features *= (added / (np.sum(self.features**2, dtype=np.float64) or 1.0)) ** 0.5
            self.energy += added

    def gram(self, x: Array) -> Array:
        """G @ x, for an x of (columns, width)."""
        training, own = self.training, factors.laid_out(self.training.narrowed(x))
        if training.data.transposed:
            pieces = self.executor.scatter(training.data.by_block(own))
            of_rows = self.executor.total(sparse.transposed_times, self.blocks, pieces)
            image = np.concatenate(
                self.executor.total(listed_product, self.blocks, factors.laid_out(of_rows))
            )
        else:
            image = self.executor.total(block_gram, self.blocks, own)
        image = training.widened(image)[:, : x.shape[1]]
        return image + self.features @ (self.features.T @ x) if self.features.size else image

    @cached_property
    def whole(self) -> Sparse:
        """N on the driver, in single precision."""
        rows = np.arange(len(self.weighted.row_sizes))
        return self.training.rows(self.blocks, rows).astype(np.float32, copy=False)

    def sample(self, seed: int) -> Sparse:
        """Some rows of N, so scaled that their Gram matrix has N'N as its expectation."""
        chances = sampling_chances(self.weighted.row_sizes)
        rows = np.flatnonzero(np.random.default_rng(seed).random(len(chances)) < chances)
        some = self.training.rows(self.blocks, rows)
        per_row = (chances[rows] ** -0.5).astype(np.float32)
        return sparse.scaled(some, per_row, np.ones(some.shape[1], np.float32))


def energy_of(block: Sparse) -> float:
    return float(np.square(block.data).sum(dtype=np.float64))


def block_gram(block: Sparse, x: Array) -> Array:
    return sparse.transposed_times(block, sparse.times(block, x))


def listed_product(block: Sparse, x: Array) -> list[Array]:
    return [sparse.times(block, x)]
