"""Training cells, loaded where they are worked on and scaled so that single precision is safe."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from boxnorm.compiling import compiled
from boxnorm.completion.solving.rows import Rows, column_sums
from boxnorm.data.blocks import BlockSource, Dataset, weights_of
from boxnorm.errors import NothingToTrainOn
from boxnorm.execution import Executor, Summed
from boxnorm.linalg.factors import Array
from boxnorm.linalg.moments import pooled
from boxnorm.losses.tails import Tails
from boxnorm.metrics.weights import has_weight_above, weight_cap, weight_histogram
from boxnorm.settings import AUTO

if TYPE_CHECKING:
    from boxnorm.completion.solving.standardization import Standardization

MIN_TIES = 3  # values at one end of the range that show it to be the end of a scale

Bounds = tuple[float, float]


@dataclass(frozen=True)
class Units:
    """The solver sees values (y - origin) / value, and weights c / weight.

    With a `standardization`, y is the standardised value.
    """

    origin: float
    value: float
    weight: float
    standardization: "Standardization | None" = None

    @property
    def objective(self) -> float:
        return self.value**2 * self.weight


@dataclass
class Statistics(Summed):
    """What one pass over the blocks finds. The lists have an entry for each block with cells."""

    measurements: int
    hidden_loss: float
    col_counts: NDArray[np.int64]
    row_histogram: list[NDArray[np.int64]]
    moments: list[tuple[float, float, float]]
    extremes: list[tuple[float, int]]  # the least and the greatest value, and how often they come
    weight_histogram: NDArray[np.int64]


class Training:
    """One set of training cells on an executor. Every fit to those cells shares it.

    With `tails`, everything here is of values whose far-out ones are clipped, but `exact_values`.
    """

    def __init__(
        self,
        executor: Executor,
        data: Dataset,
        center: str,
        precise: bool,
        tails: Tails | None = None,
        standardization: "Standardization | None" = None,
    ) -> None:
        self.executor, self.data, self.center = executor, data, center
        self.n_rows, self.n_cols = data.shape
        exact, clipped = (tails.fitted(data), tails.clipped(data)) if tails else (data, data)
        if standardization:
            exact, clipped = standardization.applied_to(exact), standardization.applied_to(clipped)
        sources = executor.scatter(clipped.blocks)
        statistics = executor.total(statistics_of, sources, self.n_cols)
        if not statistics.measurements:
            raise NothingToTrainOn("no cells are left to train on")
        self.n_observed, self.hidden_loss = statistics.measurements, statistics.hidden_loss
        self.col_counts = statistics.col_counts
        self.n_cells = int(self.col_counts.sum())
        self._row_histograms = statistics.row_histogram

        self.validation_cap = weight_cap(statistics.weight_histogram)
        has_outlying_weights = has_weight_above(statistics.weight_histogram, self.validation_cap)
        self.weight_cap = self.validation_cap if has_outlying_weights else np.inf
        mass, mean, variance = pooled(statistics.moments)
        self._extremes = statistics.extremes
        self.low, self.high = min(statistics.extremes)[0], max(statistics.extremes)[0]
        self.mean, self.spread = float(np.clip(mean, self.low, self.high)), float(variance**0.5)
        origin = 0.0 if center == "none" else self.mean
        size = float(np.hypot(self.spread, self.mean - origin))
        units = Units(origin, size or 1.0, mass / self.n_cells)
        self.units = replace(units, standardization=standardization)
        self.dtype: np.dtype[Any] = np.dtype(
            np.float64 if precise or size > 100 * self.spread else np.float32
        )
        self.rows = executor.derive(load_rows, sources, self.n_cols, units, self.dtype)
        if tails:
            self.exact_values = executor.derive(load_values, executor.scatter(exact.blocks), units)

    @cached_property
    def counts(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """How many cells each of the user's rows and columns has."""
        of_rows = np.concatenate(self.executor.total(count_rows, self.rows))
        return self.data.oriented(of_rows, self.col_counts)

    def bounds(self, clip: bool | str) -> Bounds:
        """What to keep predictions within. For "auto", the ends of a scale and the values' sign.

        An end of the range that one value alone reaches is chance, and other cells lie beyond it.
        """
        if clip != AUTO:
            return (self.low, self.high) if clip else (-np.inf, np.inf)
        enough = min(MIN_TIES, self.n_observed)
        ties = [
            sum(n for value, n in self._extremes if value == end) for end in (self.low, self.high)
        ]
        return (
            self.low if ties[0] >= enough else 0.0 if self.low >= 0 else -np.inf,
            self.high if ties[1] >= enough else 0.0 if self.high <= 0 else np.inf,
        )

    def row_count_histogram(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """(counts, how many rows have each)."""
        counts, frequency = np.concatenate(self._row_histograms, axis=1)
        return counts, frequency


def statistics_of(source: BlockSource, n_cols: int) -> Statistics:
    measured = source.load()
    block, hidden_loss = measured.merged()
    moments, extremes = [], []
    if len(block.values):
        moments = [moments_of(block.values, np.ones(0) if block.weights is None else block.weights)]
        ends = {float(measured.values.min()), float(measured.values.max())}
        extremes = [(end, int(np.count_nonzero(measured.values == end))) for end in ends]
    col_counts = column_sums(block.cols, np.ones(0), n_cols).astype(np.int64)
    histogram = np.array(np.unique(np.diff(block.indptr), return_counts=True))
    weights = weight_histogram(block.weights, len(block.values))
    counts = len(measured.values), hidden_loss, col_counts, [histogram]
    return Statistics(*counts, moments, extremes, weights)


def load_values(source: BlockSource, units: Units) -> Array:
    return (source.load().merged()[0].values - units.origin) / units.value


def count_rows(rows: Rows) -> list[NDArray[np.int64]]:
    return [np.diff(rows.indptr)]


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
