"""Loops over a matrix whose rows come in consecutive groups, such as the examples of tasks."""

import numpy as np

from boxnorm.compiling import compiled
from boxnorm.linalg.factors import Array, reciprocal

RANK_TOLERANCE = 1e-14  # of a column's largest entry


@compiled
def row_products(indptr: Array, x: Array, per_group: Array) -> Array:
    """Each row's dot product with its group's row of `per_group`."""
    out = np.empty(len(x))
    for group in range(len(indptr) - 1):
        for i in range(np.uintp(indptr[group]), np.uintp(indptr[group + 1])):
            total = 0.0
            for k in range(x.shape[1]):
                total += x[i, k] * per_group[group, k]
            out[i] = total
    return out


@compiled
def weighted_sums(indptr: Array, x: Array, weights: Array) -> Array:
    """Each group's sum of its rows times their weights."""
    out = np.zeros((len(indptr) - 1, x.shape[1]))
    for group in range(len(indptr) - 1):
        for i in range(np.uintp(indptr[group]), np.uintp(indptr[group + 1])):
            weight = weights[i]
            for k in range(x.shape[1]):
                out[group, k] += weight * x[i, k]
    return out


@compiled
def newton_steps(
    indptr: Array, x: Array, residual: Array, curvature: Array, ridge: Array, at: Array
) -> Array:
    """For each group, solve (X' diag(curvature) X + diag(ridge)) step = X' residual - ridge * at.

    This is Cholesky's method in its LDL' form. A coordinate with no curvature stays where it is.
    """
    size = len(ridge)
    steps, system = -ridge * at, np.empty((size, size))
    for group in range(len(indptr) - 1):
        step = steps[group]
        system[:] = 0
        for i in range(indptr[group], indptr[group + 1]):
            row = x[i]
            for j in range(size):
                step[j] += residual[i] * row[j]
                weighted, line = curvature[i] * row[j], system[j]
                for k in range(size):
                    line[k] += weighted * row[k]
        for j in range(size):
            system[j, j] += ridge[j]
            for k in range(j + 1, size):
                factor = system[j, k] / system[j, j] if system[j, j] > 0 else 0.0
                step[k] -= factor * step[j]
                below, above = system[k, k:], system[j, k:]
                for n in range(size - k):
                    below[n] -= factor * above[n]
        for j in range(size - 1, -1, -1):
            for k in range(j + 1, size):
                step[j] -= system[j, k] * step[k]
            step[j] = step[j] / system[j, j] if system[j, j] > 0 else 0.0
    return steps


@compiled
def column_moments(data: Array, indices: Array, indptr: Array, c: Array) -> tuple[Array, Array]:
    """Each column's mean and variance, for rows with weights `c`.

    The arrays are a CSC matrix's, with no repeats. A full column needs no `indices`.
    """
    count, mass, n_rows = len(indptr) - 1, c.sum(), np.count_nonzero(c)
    means, variances = np.zeros(count), np.zeros(count)
    for j in range(count):
        start, length = indptr[j], indptr[j + 1] - indptr[j]
        total, squares, stored, n_stored = 0.0, 0.0, 0.0, 0
        for at in range(length):
            total += c[at if length == len(c) else indices[start + at]] * data[start + at]
        means[j] = total / mass
        for at in range(length):
            weight = c[at if length == len(c) else indices[start + at]]
            squares += weight * (data[start + at] - means[j]) ** 2
            stored, n_stored = stored + weight, n_stored + (weight > 0)
        of_zeros = max(mass - stored, 0.0) if n_stored < n_rows else 0.0
        variances[j] = (squares + of_zeros * means[j] ** 2) / mass
    return means, variances


def triangular_factors(indptr: Array, rows: Array) -> tuple[Array, Array]:
    """Each group's rows X, replaced by an R with R'R = X'X and no more rows than its rank.

    This is QR with pivoting. A Cholesky factor of X'X would lose the residuals of a close fit.
    """
    from scipy.linalg.lapack import dgeqp3  # slow to import, and predictions do without it

    upper, parts = np.tri(rows.shape[1]).T, []
    for part in np.split(rows, indptr[1:-1]):
        sizes = np.abs(part).max(axis=0, initial=0.0)
        if len(part):
            factor, pivots, *_ = dgeqp3(part * reciprocal(sizes))
            rank = np.count_nonzero(np.abs(factor.diagonal()) > RANK_TOLERANCE)
            part = (factor[:rank] * upper[:rank])[:, pivots.argsort()] * sizes
        parts.append(part)
    return np.cumsum([0, *map(len, parts)]), np.vstack(parts)
