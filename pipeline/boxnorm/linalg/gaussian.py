"""Normal distributions over the rows of a table, and what they expect in a row's holes (NaN)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from boxnorm.compiling import compiled
from boxnorm.linalg.factors import Array

BATCH = 32  # rows whose systems are solved side by side


@dataclass(frozen=True)
class FactoredNormal:
    """Mean 0, and covariance loadings @ loadings' + noise * I, which is never formed."""

    loadings: Array
    noise: float

    def fill(self, rows: Array) -> Array:
        """Holes h get L[h] @ (L[s]' L[s] + noise * I)^-1 L[s]' row[s], from the seen columns s.

        L is the loadings, (columns, rank). A row costs O(columns * rank^2), and from a rank of
        about 10 BLAS does that faster than `kernels.groups.newton_steps`.
        """
        filled, ridge = rows.copy(), self.noise * np.eye(self.loadings.shape[1])
        for row, holes in zip(filled, np.isnan(rows), strict=True):
            if holes.any():
                seen = self.loadings[~holes]
                scores = np.linalg.solve(seen.T @ seen + ridge, row[~holes] @ seen)
                row[holes] = self.loadings[holes] @ scores
        return filled

    def dense(self) -> "DenseNormal":
        size = len(self.loadings)
        return DenseNormal(
            np.zeros(size), self.loadings @ self.loadings.T + self.noise * np.eye(size)
        )


@dataclass(frozen=True)
class DenseNormal:
    """`mean` is (columns,), and `covariance` is (columns, columns)."""

    mean: Array
    covariance: Array

    @cached_property
    def precision(self) -> Array:
        inverse = np.linalg.inv(self.covariance)
        return (inverse + inverse.T) / 2

    def fill(self, rows: Array) -> Array:
        return self.mean + self._condition(rows)[0]

    def moments(self, rows: Array) -> tuple[Array, Array]:
        """The expected sums, over the rows, of x - mean and of its outer product with itself."""
        deviations, uncertainty = self._condition(rows)
        return deviations.sum(axis=0), deviations.T @ deviations + uncertainty

    def _condition(self, rows: Array) -> tuple[Array, Array]:
        """The rows' expected deviations from the mean, and the sum of their covariances.

        A row inverts the precision on its holes, or the covariance on its known cells if those are
        fewer, so it costs the cube of the smaller number.
        """
        holes = np.isnan(rows)
        deviations = np.where(holes, 0.0, rows - self.mean)
        sparse = holes.sum(axis=1) > holes.shape[1] / 2
        gradients = deviations[~sparse] @ self.precision
        shifts, uncertainty = solve_submatrices(self.precision, holes[~sparse], gradients)
        deviations[~sparse] -= shifts
        if sparse.any():
            covariance = self.covariance
            weights, explained = solve_submatrices(covariance, ~holes[sparse], deviations[sparse])
            deviations[sparse] = weights @ covariance
            uncertainty += sparse.sum() * covariance - covariance @ explained @ covariance
        return deviations, (uncertainty + uncertainty.T) / 2


def solve_submatrices(matrix: Array, chosen: Array, right_sides: Array) -> tuple[Array, Array]:
    """Solve matrix[c, c] @ x[c] = right_sides[i, c] for each row's columns c = chosen[i].

    Returns the solutions, and the sum of the inverses, each in its own place.
    """
    counts = chosen.sum(axis=1)
    order, largest = np.argsort(counts, kind="stable"), counts.max(initial=0)
    solutions, lower = np.zeros(right_sides.shape), np.zeros(matrix.shape)
    for rows in np.split(order, range(BATCH, len(order), BATCH)) if largest else ():
        size = counts[rows[-1]]
        places = np.argsort(~chosen[rows], axis=1, kind="stable")[:, :size].astype(np.uintp)
        submatrices = np.zeros((size, size, BATCH))
        solve_batch(matrix, right_sides, rows, counts[rows], places, submatrices, solutions, lower)
    return solutions, lower + np.tril(lower, -1).T


@compiled
def solve_batch(
    matrix: Array,
    right_sides: Array,
    rows: Array,
    counts: Array,
    places: Array,
    submatrices: Array,
    solutions: Array,
    lower: Array,
) -> None:
    """`solve_submatrices` for some `rows`, where row b's columns are places[b, : counts[b]].

    One submatrix is too small to fill vectors, so they lie side by side, as (size, size, BATCH),
    each padded with the identity. Only their lower triangles are kept.
    """
    size, _, lanes = submatrices.shape
    for i in range(size):
        for b in range(lanes):
            submatrices[i, i, b] = 1
    for b in range(len(rows)):
        for i in range(counts[b]):
            for j in range(i + 1):
                submatrices[i, j, b] = matrix[places[b, i], places[b, j]]
    invert_and_negate(submatrices)
    for b in range(len(rows)):
        right_side, solution = right_sides[rows[b]], solutions[rows[b]]
        for i in range(counts[b]):
            here, total = places[b, i], 0.0
            for j in range(i + 1):
                there, entry = places[b, j], -submatrices[i, j, b]
                lower[here, there] += entry
                total += entry * right_side[there]
                solution[there] += entry * right_side[here]
            solution[here] = total


@compiled
def invert_and_negate(submatrices: Array) -> None:
    """Turn each positive definite A = submatrices[:, :, b] into -A^-1, by Gauss-Jordan steps."""
    size, _, lanes = submatrices.shape
    column, scaled = np.empty((size, lanes)), np.empty((size, lanes))
    inverse = np.empty(lanes)
    for k in range(size):
        for b in range(lanes):
            inverse[b] = 1 / submatrices[k, k, b]
        for i in range(size):
            for b in range(lanes):
                column[i, b] = submatrices[max(i, k), min(i, k), b]
                scaled[i, b] = column[i, b] * inverse[b]
        for i in range(size):
            for j in range(i + 1):
                for b in range(lanes):
                    submatrices[i, j, b] -= column[i, b] * scaled[j, b]
        for i in range(size):
            for b in range(lanes):
                submatrices[max(i, k), min(i, k), b] = scaled[i, b] if i != k else -inverse[b]
