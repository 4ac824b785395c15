"""Training cells, loaded where they are worked on and scaled so that single precision is safe."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from boxnorm.data.blocks import BlockSource, Dataset, weights_of
from boxnorm.errors import NothingToTrainOn
from boxnorm.execution import Executor, Summed
from boxnorm.linalg.factors import Array
from boxnorm.linalg.loops import compiled
from boxnorm.problems.completion.rows import Rows, column_sums
from boxnorm.problems.moments import pooled


@dataclass(frozen=True)
class Units:
    """The solver sees values (y - origin) / value, and weights c / weight."""

    origin: float
    value: float
    weight: float

    @property
    def objective(self) -> float:
        return self.value**2 * self.weight


@dataclass
class Census(Summed):
    """What one pass over the blocks finds. The lists have an entry for each block with cells."""

    measurements: int
    hidden_loss: float
    col_counts: NDArray[np.int64]
    row_histogram: list[NDArray[np.int64]]
    moments: list[tuple[float, float, float]]
    extremes: list[float]


class Training:
    """One set of training cells on an executor. Every fit to those cells shares it."""

    def __init__(self, executor: Executor, data: Dataset, center: str, precise: bool) -> None:
        self.executor, self.data, self.center = executor, data, center
        self.n_rows, self.n_cols = data.shape
        sources = executor.scatter(data.blocks)
        census = executor.total(take_census, sources, self.n_cols)
        if not census.measurements:
            raise NothingToTrainOn("no cells are left to train on")
        self.measurements, self.hidden_loss = census.measurements, census.hidden_loss
        self.col_counts = census.col_counts
        self.n_cells = int(self.col_counts.sum())
        self._row_histograms = census.row_histogram

        mass, mean, variance = pooled(census.moments)
        self.low, self.high = min(census.extremes), max(census.extremes)
        self.mean, self.spread = float(np.clip(mean, self.low, self.high)), float(variance**0.5)
        origin = 0.0 if center == "none" else self.mean
        size = float(np.hypot(self.spread, self.mean - origin))
        self.units = Units(origin, size or 1.0, mass / self.n_cells)
        self.dtype: np.dtype[Any] = np.dtype(
            np.float64 if precise or size > 100 * self.spread else np.float32
        )
        self.rows = executor.derive(load_rows, sources, self.n_cols, self.units, self.dtype)

    def bounds(self, clip: bool) -> tuple[float, float]:
        return (self.low, self.high) if clip else (-np.inf, np.inf)

    def row_count_histogram(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """(counts, how many rows have each), which is all that the driver knows of the rows."""
        counts, frequency = np.concatenate(self._row_histograms, axis=1)
        return counts, frequency


def take_census(source: BlockSource, n_cols: int) -> Census:
    measured = source.load()
    block, hidden_loss = measured.merged()
    moments, extremes = [], []
    if len(block.values):
        moments = [moments_of(block.values, np.ones(0) if block.weights is None else block.weights)]
        extremes = [float(measured.values.min()), float(measured.values.max())]
    col_counts = column_sums(block.cols, np.ones(0), n_cols).astype(np.int64)
    histogram = np.array(np.unique(np.diff(block.indptr), return_counts=True))
    return Census(len(measured.values), hidden_loss, col_counts, [histogram], moments, extremes)


def load_rows(source: BlockSource, n_cols: int, units: Units, dtype: DTypeLike) -> Rows:
    block, _ = source.load().merged()
    values = np.empty(len(block.values), dtype)
    rescale(block.values, units.origin, units.value, values)
    if block.weights is None and units.weight == 1:
        weights = values[:0]
    else:
        weights = (weights_of(block) / units.weight).astype(dtype)
    return Rows(block.first_row, n_cols, block.indptr, block.cols, values, weights)


@compiled
def moments_of(values: Array, weights: Array) -> tuple[float, float, float]:
    """The summed weight, the mean and the variance. No weights stand for all ones."""
    total = mass = squares = 0.0
    for t in range(len(values)):
        weight = weights[t] if len(weights) else 1.0
        total, mass = total + weight * values[t], mass + weight
    mean = total / mass
    for t in range(len(values)):
        squares += (weights[t] if len(weights) else 1.0) * (values[t] - mean) ** 2
    return mass, mean, squares / mass


@compiled
def rescale(values: Array, origin: float, unit: float, out: Array) -> None:
    for t in range(len(values)):
        out[t] = (values[t] - origin) / unit
