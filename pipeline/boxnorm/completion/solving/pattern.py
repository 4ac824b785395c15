"""Features from the pattern: which cells were observed says much about their values.

With B the 0/1 pattern of the training cells and D = diag(count + PRIOR_COUNT), take the leading
singular vectors of N = D_row^-INNER B D_col^-INNER, times their values. A side's features are
D^-OUTER times those, so an id's features are nearly the mean of those of its cells.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import DTypeLike

from boxnorm.completion.solving.rows import CHUNK, Rows
from boxnorm.completion.solving.training import Training
from boxnorm.linalg import factors
from boxnorm.linalg.factors import Array
from boxnorm.linalg.subspace import principal_axes, whitener

# Chosen on validation cells of four rating sets. On each they beat the usual normalisation of a
# graph (1, 1/2 and 0), which gives too much say to rare ids.
PRIOR_COUNT, INNER, OUTER = 5, 0.25, 0.35
COUNT_WEIGHT = 0.15

POWER_STEPS = 2
STALE = 1.05  # times the count at which a column's features were found


@dataclass(frozen=True)
class Pattern:
    """Both sides' features, scaled to a mean squared length of 1.

    The rows' are diag(`pattern_scale`) @ B @ row_basis. The columns' have the same form, with B'
    and the basis D_row^(-2 INNER) @ B @ row_basis @ diag(lift). They were found when the
    columns had these `counts`, and the singular vectors when there were `n_cells` cells.
    """

    row_basis: Array
    col_features: Array
    lift: Array
    counts: Array
    n_cells: int

    @classmethod
    def of(cls, training: Training, size: int, rng: np.random.Generator) -> "Pattern":
        executor, n_cols, dtype = training.executor, training.n_cols, training.dtype
        inner, outer = (damping(training.col_counts, p, dtype)[:, None] for p in (INNER, OUTER))

        def gram(x: Array) -> Array:
            return inner * executor.total(pattern_gram, training.rows, inner * x)

        if 2 * size >= n_cols:
            basis = np.eye(n_cols, dtype=dtype)
        else:
            # Past its first few, N's values are nearly equal. Any mix of their vectors serves about
            # as well, so plain powers are enough.
            basis = rng.standard_normal((n_cols, size), np.float32).astype(dtype)
            for _ in range(POWER_STEPS):
                basis = gram(basis)
                basis = basis @ whitener(basis)
        image = gram(basis)
        values, axes = principal_axes(factors.inner(basis, image), floor=3e-3)
        values, axes = values[:size].astype(dtype), axes[:, :size].astype(dtype)

        row_basis, col_features = inner * (basis @ axes), outer * (image @ (axes / values))
        of_rows = (training.n_rows / executor.total(energy, training.rows, row_basis)) ** 0.5
        of_cols = (n_cols / float(np.sum(col_features**2))) ** 0.5
        row_basis *= of_rows
        col_features *= of_cols
        return cls(
            row_basis,
            col_features,
            of_cols / of_rows / values,
            training.col_counts,
            training.n_cells,
        )

    def continued(self, training: Training) -> "Pattern":
        """The pattern of a few more cells, along the same vectors.

        The rows' features follow their cells by themselves. A column's are found again once its
        count has grown, which for a few columns takes their rows of the Gram matrix alone.
        """
        dtype, counts = training.dtype, training.col_counts
        basis, features = self.row_basis.astype(dtype, copy=False), self.col_features.astype(dtype)
        stale = np.flatnonzero(counts + PRIOR_COUNT > STALE * (self.counts + PRIOR_COUNT))
        if len(stale) > len(self.lift):
            image = training.executor.total(pattern_gram, training.rows, basis)[stale]
        else:
            marks = (np.arange(len(counts))[:, None] == stale).astype(dtype)
            image = training.executor.total(pattern_gram, training.rows, marks).T @ basis
        features[stale] = damping(counts[stale], INNER + OUTER, dtype)[:, None] * image * self.lift
        seen = self.counts.copy()
        seen[stale] = counts[stale]
        return replace(self, row_basis=basis, col_features=features, counts=seen)


def damping(counts: Array, power: float, dtype: DTypeLike) -> Array:
    return ((counts + float(PRIOR_COUNT)) ** -power).astype(dtype)


def pattern_scale(rows: Rows, power: float = INNER + OUTER) -> Array:
    return damping(np.diff(rows.indptr), power, rows.values.dtype)


def pattern_gram(rows: Rows, x: Array) -> Array:
    """B' D_row^(-2 INNER) B @ x."""
    return factors.by_chunks(
        lambda chunk: rows.transposed_times(rows.ones, col_basis(rows, chunk)), x, CHUNK
    )


def col_basis(rows: Rows, x: Array) -> Array:
    """These rows of D_row^(-2 INNER) B @ x."""
    return factors.scaled(rows.times(rows.ones, x), pattern_scale(rows, 2 * INNER))


def energy(rows: Rows, basis: Array) -> float:
    """The sum of the squares of these rows' features."""
    squares = pattern_scale(rows)[None] ** 2
    sums = factors.by_chunks(
        lambda chunk: squares @ rows.times(rows.ones, chunk) ** 2, basis, CHUNK
    )
    return float(sums.sum())


def count_features(counts: Array, log_mean: float) -> Array:
    """One more feature beside the pattern's: how often each id was seen."""
    return COUNT_WEIGHT * (np.log1p(counts) - log_mean)[:, None]
