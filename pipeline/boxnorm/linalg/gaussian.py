"""Normal distributions over the rows of a table, and what they expect in a row's holes (NaN)."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from boxnorm.compiling import compiled
from boxnorm.linalg.factors import Array

BATCH = 32  # rows whose systems are solved side by side
FEW_HOLES = 128  # up to which a batch finds variances faster than a row does by its known cells


@dataclass(frozen=True)
class FactoredNormal:
    """The covariance is loadings @ loadings' + noise * I, which is never formed."""

    loadings: Array
    noise: float
    mean: Array | float = 0.0

    def fill(self, rows: Array) -> Array:
        """Holes h get L[h] @ (L[s]' L[s] + noise * I)^-1 L[s]' row[s], from the seen columns s.

        L is the loadings, (columns, rank). A row costs O(columns * rank^2), and from a rank of
        about 10 BLAS does that faster than `kernels.groups.newton_steps`.
        """
        filled, ridge = rows - self.mean, self.noise * np.eye(self.loadings.shape[1])
        for row, holes in zip(filled, np.isnan(rows), strict=True):
            if holes.any():
                seen = self.loadings[~holes]
                scores = np.linalg.solve(seen.T @ seen + ridge, row[~holes] @ seen)
                row[holes] = self.loadings[holes] @ scores
        return np.where(np.isnan(rows), filled + self.mean, rows)

    def variances(self, rows: Array) -> Array:
        """Of each hole given its row's known cells, and 0 for those."""
        variances, ridge = np.zeros(rows.shape), self.noise * np.eye(self.loadings.shape[1])
        for row, holes in zip(variances, np.isnan(rows), strict=True):
            if holes.any():
                seen, unseen = self.loadings[~holes], self.loadings[holes]
                spread = unseen @ np.linalg.inv(seen.T @ seen + ridge)
                row[holes] = self.noise * (1 + np.sum(spread * unseen, axis=1))
        return variances

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        size, rank = self.loadings.shape
        noise = rng.normal(size=(count, size)) * np.sqrt(self.noise)
        return self.mean + rng.normal(size=(count, rank)) @ self.loadings.T + noise

    def dense(self) -> "DenseNormal":
        size = len(self.loadings)
        return DenseNormal(
            np.zeros(size) + self.mean, self.loadings @ self.loadings.T + self.noise * np.eye(size)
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
        return self.mean + self.condition(rows)[0]

    def variances(self, rows: Array) -> Array:
        """Of each hole given its row's known cells, and 0 for those."""
        holes, variances, covariance = np.isnan(rows), np.zeros(rows.shape), self.covariance
        sparse = holes.sum(axis=1) > max(holes.shape[1] / 2, FEW_HOLES)
        for batch, places, inverses in negated_inverses(self.precision, holes & ~sparse[:, None]):
            variances[batch[:, None], places] = -inverses.diagonal()[: len(batch)]
        for i in np.flatnonzero(sparse):
            across = covariance[~holes[i]]
            explained = np.sum(across * np.linalg.solve(across[:, ~holes[i]], across), axis=0)
            variances[i] = np.maximum(covariance.diagonal() - explained, 0)
        return variances * holes

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        root = np.linalg.cholesky(self.covariance)
        return self.mean + rng.normal(size=(count, len(root))) @ root.T

    def condition(self, rows: Array) -> tuple[Array, Array]:
        """The rows' expected deviations from the mean, and the sum of their covariances.

        A row inverts the precision on its holes, or the covariance on its known cells if those are
        fewer, so it costs the cube of the smaller number.
        """
        holes = np.isnan(rows, order="C")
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


Normal = DenseNormal | FactoredNormal


def conditional_noise(normal: Normal, rows: Array, rng: np.random.Generator) -> Array:
    """A draw of each row's holes less their expectations, by Matheron's rule: the error that the
    distribution makes in the same holes of a row of its own."""
    drawn = normal.sample(len(rows), rng)
    return drawn - normal.fill(np.where(np.isnan(rows), np.nan, drawn))


def solve_submatrices(matrix: Array, chosen: Array, right_sides: Array) -> tuple[Array, Array]:
    """Solve matrix[c, c] @ x[c] = right_sides[i, c] for each row's columns c = chosen[i].

    Returns the solutions, and the sum of the inverses, each in its own place.
    """
    solutions, lower = np.zeros(right_sides.shape), np.zeros(matrix.shape)
    counts = chosen.sum(axis=1)
    for rows, places, inverses in negated_inverses(matrix, chosen):
        apply_batch(inverses, right_sides, rows, counts, places, solutions, lower)
    return solutions, lower + np.tril(lower, -1).T


def negated_inverses(matrix: Array, chosen: Array) -> Iterator[tuple[Array, Array, Array]]:
    """For batches of rows with about as many chosen columns c: the rows, their columns with c
    first, and the lower triangles of -matrix[c, c]^-1.

    One submatrix is too small to fill vectors, so they lie side by side, as (size, size, BATCH),
    each padded with the identity.
    """
    counts = chosen.sum(axis=1)
    order = np.argsort(counts, kind="stable")[np.count_nonzero(counts == 0) :]
    for start in range(0, len(order), BATCH):
        rows = order[start : start + BATCH]
        size = counts[rows[-1]]
        places, inverses = np.empty((len(rows), size), np.uintp), np.zeros((size, size, BATCH))
        invert_batch(matrix, chosen, rows, counts, places, inverses)
        yield rows, places, inverses


@compiled
def invert_batch(
    matrix: Array, chosen: Array, rows: Array, counts: Array, places: Array, submatrices: Array
) -> None:
    size, _, lanes = submatrices.shape
    for i in range(size):
        for b in range(lanes):
            submatrices[i, i, b] = 1
    for b, row in enumerate(rows):
        inside, outside = 0, counts[row]
        for column in range(len(matrix)):
            if chosen[row, column]:
                places[b, inside], inside = column, inside + 1
            elif outside < size:
                places[b, outside], outside = column, outside + 1
        for i in range(counts[row]):
            for j in range(i + 1):
                submatrices[i, j, b] = matrix[places[b, i], places[b, j]]
    invert_and_negate(submatrices)


@compiled
def apply_batch(
    inverses: Array,
    right_sides: Array,
    rows: Array,
    counts: Array,
    places: Array,
    solutions: Array,
    lower: Array,
) -> None:
    """Multiply by a batch of `negated_inverses`, and add them up in `lower`."""
    for b, row in enumerate(rows):
        right_side, solution = right_sides[row], solutions[row]
        for i in range(counts[row]):
            here, total = places[b, i], 0.0
            for j in range(i + 1):
                there, entry = places[b, j], -inverses[i, j, b]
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
