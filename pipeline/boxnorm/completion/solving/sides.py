"""Building both kernels from the training cells and the user's side features."""

from dataclasses import dataclass

import numpy as np

from boxnorm.completion.solving.pattern import Pattern, count_features, pattern_scale
from boxnorm.completion.solving.rows import CHUNK, Rows
from boxnorm.completion.solving.side_kernels import ColumnKernel, Kernel, RowPrior
from boxnorm.completion.solving.training import Training
from boxnorm.execution import Sharded
from boxnorm.linalg import factors
from boxnorm.linalg.factors import Array
from boxnorm.linalg.subspace import Matrix


@dataclass(frozen=True)
class Strengths:
    """How much of one side's kernel its pattern and its side features make up, beside 1/w."""

    pattern: float = 0.0
    features: float = 0.0


@dataclass(frozen=True)
class CountWeights:
    """w = (count + 1)^power, scaled to a mean of 1 over one side."""

    power: float
    mean: float

    @classmethod
    def over(cls, counts: Array, frequency: Array | None, power: float) -> "CountWeights":
        return cls(power, float(np.average((counts + 1.0) ** power, weights=frequency)))

    def of(self, counts: Array) -> Matrix:
        return (counts + 1.0) ** self.power / self.mean


class Sides:
    """The weights and features of both sides: all of the kernels but their strengths.

    `features` holds the side features of the long and the short side, a row for each id.
    """

    def __init__(
        self,
        training: Training,
        weighting: float,
        pattern: Pattern | None,
        features: tuple[Array, Array],
    ) -> None:
        executor, dtype = training.executor, training.dtype
        self.training = training
        row_features, col_features = map(with_constant, features)
        histogram = training.row_count_histogram()
        self.row_weights = CountWeights.over(*histogram, weighting)
        self.col_weighting = CountWeights.over(training.col_counts, None, weighting)
        self.col_weights = self.col_weighting.of(training.col_counts)
        self.n_features = row_features.shape[1], col_features.shape[1]

        self.log_means = (
            float(np.average(np.log1p(histogram[0]), weights=histogram[1])),
            float(np.log1p(training.col_counts).mean()),
        )
        self.pattern = pattern
        log_mean = self.log_means[0] if pattern else None
        pieces = executor.scatter(training.data.by_block(row_features))
        self.priors: Sharded[RowPrior] = executor.derive(
            row_prior, training.rows, pieces, self.row_weights, log_mean
        )
        self._row_basis = np.eye(row_features.shape[1], dtype=dtype)
        self._col_basis = col_features.astype(dtype)
        if pattern:
            dense = np.eye(1 + row_features.shape[1])
            self._row_basis = factors.block_diagonal(pattern.row_basis, dense, dtype=dtype)
            counts = count_features(training.col_counts, self.log_means[1])
            self._col_basis = np.hstack([pattern.col_features, counts, col_features], dtype=dtype)

        self._inverses: dict[tuple[Strengths, Strengths], list[tuple[Matrix, Matrix, Matrix]]] = {}
        weighed = self._row_basis
        if weighed.size:
            weighed = executor.total(weigh_features, self.priors, self._row_basis)
        half = self._col_basis * np.sqrt(self.col_weights, dtype=dtype)[:, None]
        self._overlaps = executor.local(
            lambda pair: factors.inner(*pair), [(self._row_basis, weighed), (half, half)]
        )

    def kernels(self, rows: Strengths, cols: Strengths) -> tuple[Kernel, ColumnKernel]:
        executor, dtype = self.training.executor, self.training.dtype
        inverses = self._inverses.pop((rows, cols), None)
        if inverses is None:
            sides = zip(self._overlaps, (rows, cols), self.n_features, strict=True)
            inverses = executor.local(with_inverse, list(sides))
        # A search goes back and forth between its best strengths and those that it tries.
        self._inverses = dict(list(self._inverses.items())[-2:]) | {(rows, cols): inverses}
        of_rows, of_cols = inverses
        return (
            Kernel(executor, self._row_basis, *of_rows),
            ColumnKernel(
                executor, self._col_basis, *of_cols, weights=self.col_weights.astype(dtype)
            ),
        )


def with_inverse(side: tuple[Matrix, Strengths, int]) -> tuple[Matrix, Matrix, Matrix]:
    """A kernel's overlap, scale and inverse. Of its features, so many last ones are the user's."""
    overlap, strengths, n_given = side
    shares = [len(overlap) - n_given, n_given]
    scale = np.repeat(np.sqrt([strengths.pattern, strengths.features]), shares)
    return overlap, scale, np.linalg.inv(overlap * np.outer(scale, scale) + np.eye(len(scale)))


def with_constant(features: Array) -> Array:
    """Side features are centred on their own table, so a regression on them needs a constant."""
    return (
        np.pad(features, [(0, 0), (0, 1)], constant_values=0.5) if features.shape[1] else features
    )


def row_prior(
    rows: Rows, features: Array, weights: CountWeights, log_mean: float | None
) -> RowPrior:
    """`log_mean` is the mean of log(count + 1) over all rows, or None without pattern features."""
    dtype, counts = rows.values.dtype, np.diff(rows.indptr)
    w = weights.of(counts).astype(dtype)
    if log_mean is None:
        return RowPrior(rows, w, None, features.astype(dtype))
    dense = np.hstack([count_features(counts, log_mean), features], dtype=dtype)
    return RowPrior(rows, w, pattern_scale(rows), dense)


def weigh_features(prior: RowPrior, basis: Array) -> Array:
    """S' diag(w) S @ basis."""

    def weigh(chunk: Array) -> Array:
        weighed = prior.features_adjoint(factors.scaled(prior.features_times(chunk), prior.weights))
        assert weighed is not None
        return weighed

    return factors.by_chunks(weigh, basis, CHUNK)
