"""A block in the form that the compiled loops take."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from boxnorm.linalg import factors
from boxnorm.linalg.factors import Array
from boxnorm.linalg.kernels import vector

CHUNK = 128  # columns of a wide factor to multiply at a time, so that it stays in cache


@dataclass(frozen=True)
class Rows:
    """Consecutive rows of the training matrix, each cell once, in the solver's units.

    `weights` is empty when all are 1.
    """

    first_row: int
    n_cols: int
    indptr: NDArray[np.int64]
    cols: NDArray[np.uint32]
    values: Array
    weights: Array

    def __len__(self) -> int:
        return len(self.indptr) - 1

    @property
    def ones(self) -> Array:
        """How the loops spell a 1 in every cell."""
        return self.values[:0]

    def times(self, entries: Array, right: Array) -> Array:
        """S @ right, where S holds `entries` in these cells."""
        right = factors.laid_out(right)
        out = factors.zeros(len(self), right.shape[1], right.dtype)
        vector.multiply(self.indptr, self.cols, entries, right, out)
        return out

    def transposed_times(self, entries: Array, left: Array) -> Array:
        """S' @ left, where S holds `entries` in these cells."""
        left = factors.laid_out(left)
        out = factors.zeros(self.n_cols, left.shape[1], left.dtype)
        vector.multiply_transposed(self.indptr, self.cols, entries, left, out)
        return out

    def row_mass(self) -> Array:
        """The summed weight of each row's cells."""
        if not len(self.weights):
            return np.diff(self.indptr).astype(self.values.dtype)
        return self.times(self.weights, np.ones((self.n_cols, 1), self.values.dtype))[:, 0].copy()

    def col_mass(self) -> NDArray[np.float64]:
        """The summed weight of these cells in each column."""
        return column_sums(self.cols, self.weights, self.n_cols)

    def softened(self, diffuse_variance: float, row_weights: Array, col_weights: Array) -> "Rows":
        """The cells as the low-rank part sees them, once a diffuse part has taken its share."""
        ease = (diffuse_variance / row_weights).astype(self.values.dtype), 1 / col_weights
        return replace(self, weights=soften(self.indptr, self.cols, self.weights, *ease))


@vector.compiled
def column_sums(cols: Array, weights: Array, n_cols: int) -> NDArray[np.float64]:
    sums = np.zeros(n_cols)
    for t in range(len(cols)):
        sums[cols[t]] += weights[t] if len(weights) else 1
    return sums


@vector.compiled
def soften(indptr: Array, cols: Array, weights: Array, row_ease: Array, col_ease: Array) -> Array:
    """1 / (1 / weight + row_ease * col_ease), for each cell."""
    out, one = np.empty(len(cols), weights.dtype), weights.dtype.type(1)
    for i in range(len(indptr) - 1):
        for t in range(np.uintp(indptr[i]), np.uintp(indptr[i + 1])):
            out[t] = row_ease[i] * col_ease[cols[t]]
    for t in range(len(out)):
        out[t] = one / (out[t] + (one / weights[t] if len(weights) else one))
    return out
