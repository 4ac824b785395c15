"""The model y = mean + p_i + q_j + noise, fitted by itself.

It tells how large the noise is beside the offsets, which sets the scale of a search, and whether a
side's offsets are so large that they should be taken out before solving.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from boxnorm.compiling import compiled
from boxnorm.completion.solving.rows import Rows
from boxnorm.completion.solving.training import Training
from boxnorm.linalg.conjugate_gradients import conjugate_gradients
from boxnorm.linalg.factors import Array, reciprocal

COUNT, MASS, TOTAL, SQUARES = range(4)  # an id's sums of 1, c, c * error and c * error^2
MIN_FREEDOM = 10  # cells beyond one for each id; with fewer, offsets and noise look alike
MAX_RESTARTS = 12


@dataclass(frozen=True)
class Variances:
    """Of the noise, the rows' offsets and the columns' offsets, in the solver's units."""

    noise: float
    offsets: tuple[float, float]


class TwoWayLayout:
    """Least squares fits of offsets alone to some training cells, in the solver's units.

    No cell's weight counts for more than the training cells' `weight_cap`.
    """

    def __init__(self, training: Training) -> None:
        self.training = training
        self.cap = training.weight_cap / training.units.weight
        self.no_offsets = np.zeros(training.n_cols)

    @cached_property
    def raw(self) -> Array:
        """The columns' sums with no offsets at all."""
        return self.col_sums(self.no_offsets, np.inf)

    def col_sums(self, q: Array, row_ridge: float, with_values: bool = True) -> Array:
        """Each column's sums, (columns, 4), once every row has its best offset beside q."""
        args = self.training.rows, self.cap, q, row_ridge, with_values
        return self.training.executor.total(block_col_sums, *args)

    def row_sums(self, q: Array, row_ridge: float) -> Array:
        """The same for each row, but with the row's offset in place of its total."""
        args = self.training.rows, self.cap, q, row_ridge
        return np.concatenate(self.training.executor.total(block_row_sums, *args))

    def col_offsets(self, row_ridge: float, col_ridge: float) -> tuple[Array, float]:
        """q of min sum c (y - p_i - q_j)^2 + row_ridge |p|^2 + col_ridge |q|^2, and the first sum.

        With p eliminated, conjugate gradients solve for q. They start again for as long as that
        halves the squared error, since the offsets may be a million times what they leave.
        """
        q, sums = self.no_offsets, self.col_sums(self.no_offsets, row_ridge)
        inverse = reciprocal(sums[:, MASS] + col_ridge)

        def times(x: Array) -> Array:
            return col_ridge * x - self.col_sums(x, row_ridge, with_values=False)[:, TOTAL]

        for _ in range(MAX_RESTARTS if col_ridge < np.inf else 0):
            pull, before = sums[:, TOTAL] - col_ridge * q, sums[:, SQUARES].sum()
            q = q + conjugate_gradients(times, pull, lambda x: inverse * x, accuracy=0.03, most=30)
            sums = self.col_sums(q, row_ridge)
            if sums[:, SQUARES].sum() >= before / 2:
                break
        return q, float(sums[:, SQUARES].sum())

    def ridge(self, side: int) -> float:
        """The ridge under which a side's offsets are their expected values."""
        variances = self.variances
        return variances.noise / variances.offsets[side] if variances.offsets[side] else np.inf

    @property
    def mean_weight(self) -> float:
        return float(self.raw[:, MASS].sum() / self.training.n_cells)

    @property
    def variance(self) -> float:
        """Of the values themselves."""
        _, mass, total, squares = self.raw.sum(axis=0)
        return max(float(squares / mass - (total / mass) ** 2), 0.0)

    @cached_property
    def variances(self) -> Variances:
        """By Henderson's third method: a side's variance is what it explains beyond the other
        side, less what as many offsets would explain of noise alone."""
        training = self.training
        counts, frequency = training.row_count_histogram()
        n_cells, n_rows = training.n_cells, int(frequency[counts > 0].sum())
        n_cols = int(np.count_nonzero(training.col_counts))
        freedom = n_cells - n_rows - n_cols + 1
        if freedom < MIN_FREEDOM:
            return Variances(self.variance, (0.0, 0.0))
        both = self.col_offsets(0.0, 0.0)[1]
        rows_alone = self.col_sums(self.no_offsets, 0.0)[:, SQUARES].sum()
        col_means = self.raw[:, TOTAL] * reciprocal(self.raw[:, MASS])
        cols_alone = self.col_sums(col_means, np.inf)[:, SQUARES].sum()
        noise, weight = both / freedom, self.mean_weight
        of_rows = max(cols_alone - both - noise * (n_rows - 1), 0.0) / (n_cells - n_cols)
        of_cols = max(rows_alone - both - noise * (n_cols - 1), 0.0) / (n_cells - n_rows)
        return Variances(noise / weight, (of_rows / weight, of_cols / weight))


def block_col_sums(rows: Rows, cap: float, q: Array, ridge: float, with_values: bool) -> Array:
    values = rows.values if with_values else rows.values[:0]
    return error_sums(rows.indptr, rows.cols, values, rows.weights, cap, q, ridge)[1]


def block_row_sums(rows: Rows, cap: float, q: Array, ridge: float) -> list[Array]:
    return [error_sums(rows.indptr, rows.cols, rows.values, rows.weights, cap, q, ridge)[0]]


@compiled
def error_sums(
    indptr: Array, cols: Array, values: Array, weights: Array, cap: float, q: Array, ridge: float
) -> tuple[Array, Array]:
    """The sums of the rows and of the columns. No values stand for zeros, no weights for ones."""
    of_rows, of_cols = np.zeros((len(indptr) - 1, 4)), np.zeros((len(q), 4))
    for i in range(len(indptr) - 1):
        cells = range(np.uintp(indptr[i]), np.uintp(indptr[i + 1]))
        mass = total = squares = 0.0
        for t in cells:
            c = min(weights[t], cap) if len(weights) else 1.0
            mass, total = mass + c, total + c * ((values[t] if len(values) else 0.0) - q[cols[t]])
        offset = total / (mass + ridge) if mass else 0.0
        for t in cells:
            c, j = min(weights[t], cap) if len(weights) else 1.0, cols[t]
            error = (values[t] if len(values) else 0.0) - q[j] - offset
            of_cols[j, COUNT] += 1
            of_cols[j, MASS] += c
            of_cols[j, TOTAL] += c * error
            of_cols[j, SQUARES] += c * error * error
            squares += c * error * error
        of_rows[i, COUNT], of_rows[i, MASS] = indptr[i + 1] - indptr[i], mass
        of_rows[i, TOTAL], of_rows[i, SQUARES] = offset, squares
    return of_rows, of_cols
