"""Minimising  1/2 |N - N W|^2 + g(W),  which predicts each column from all of them.

With G = N'N = V diag(x) V', the solution is W = V diag(f) V', where f minimises

    sum_i x_i (1 - f_i)^2 / 2 + g(f).

That is one prox of g at f = 1, with the step 1 / x_i for component i. So all that is left to
iterate is the randomized SVD that finds V and x.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from boxnorm.execution import Executor
from boxnorm.execution.base import add_up
from boxnorm.linalg import factors
from boxnorm.linalg.factors import Array
from boxnorm.linalg.subspace import orthonormal, principal_axes
from boxnorm.norms import Penalty
from boxnorm.recommendation.choice import ClickChoice
from boxnorm.recommendation.neighbors import Neighbors
from boxnorm.recommendation.solving.training import Normalized
from boxnorm.solver.duality import relative_gap
from boxnorm.solver.optimizer import Inspection, Outline

FIRST_STEPS = 3
SPARE = 10  # random directions beyond G's rank, where all of its range is wanted
SHARED_FROM = 1 << 18  # entries of a factor whose products are shared among the driver's threads


@dataclass(frozen=True)
class Basis:
    """Estimates of G's leading eigenvectors, as a padded factor, and of their eigenvalues.

    The `earlier` eigenvalues are those from half a step before. If it `is_whole`, the vectors span
    G's range. `neighbors` keeps those that have been found for it, by their number.
    """

    matrix: Normalized
    vectors: Array
    eigenvalues: Array
    earlier: Array
    is_whole: bool
    neighbors: dict[int | None, Neighbors] = field(default_factory=dict)

    @classmethod
    def of(cls, matrix: Normalized, rank: int, seed: int) -> "Basis":
        """From a random start."""
        size, n_cols = matrix.training.size, len(matrix.training.col_ids)
        is_whole = rank >= size
        width = min(size + SPARE, n_cols) if is_whole else rank
        start = np.random.default_rng(seed).random((n_cols, width), np.float32) - np.float32(0.5)
        start = start.astype(matrix.dtype, copy=False)
        if is_whole:
            start = orthonormal(start, np.zeros((n_cols, 0)))
        basis = cls(matrix, factors.join(start), np.ones(start.shape[1]), np.zeros(0), is_whole)
        for _ in range(FIRST_STEPS):
            basis = basis.improved()
        return basis

    def improved(self) -> "Basis":
        """One step of subspace iteration from X, by Nystrom's formula G ~ G X (X'G X)^-1 X'G.

        What that leaves of G is positive semidefinite, however far X is from converged.
        """
        executor, floor = self.matrix.executor, 3 * np.finfo(self.matrix.dtype).eps ** 0.5
        image = self.matrix.gram(self.vectors)
        earlier, axes = principal_axes(inner(executor, self.vectors, image), floor)
        root = product(executor, image, axes / earlier)
        values, axes = principal_axes(inner(executor, root, root), floor)
        vectors = product(executor, root, axes / values)
        return Basis(self.matrix, vectors, values**2, earlier[: len(values)] ** 2, self.is_whole)


def spans(executor: Executor, tall: Array) -> list[slice]:
    count = executor.local_slots if tall.size >= SHARED_FROM else 1
    return [slice(n * len(tall) // count, (n + 1) * len(tall) // count) for n in range(count)]


def inner(executor: Executor, x: Array, y: Array) -> Array:
    return add_up(executor.local(lambda at: factors.inner(x[at], y[at]), spans(executor, x)))


def product(executor: Executor, tall: Array, mix: Array) -> Array:
    mix = factors.join(mix, dtype=tall.dtype)
    out = factors.empty(len(tall), mix.shape[1], tall.dtype)
    executor.local(lambda at: np.matmul(tall[at], mix, out=out[at]), spans(executor, tall))
    return out


@dataclass(frozen=True)
class Filter:
    """W = V diag(spectrum) V' + slope * (G - V diag(x) V'), on the leading vectors of a basis."""

    basis: Basis
    spectrum: Array
    slope: float
    choice: ClickChoice

    @property
    def rank(self) -> int:
        return len(self.spectrum)

    def outline(self) -> Outline:
        return Outline(self.basis.eigenvalues, self.basis.vectors)

    def truncated(self, rank: int) -> "Filter":
        return replace(self, spectrum=self.spectrum[:rank], slope=0.0)


class ClickOptimizer:
    """Every solve starts from the `first_basis`, which costs little more than a warm start."""

    def __init__(
        self, first_basis: Callable[[], Basis], choice: ClickChoice, penalty: Penalty
    ) -> None:
        self.first_basis, self.choice, self.penalty = first_basis, choice, penalty

    def start(self, warm: Filter | None) -> Filter:
        return self._solved(self.first_basis())

    def recover(self, outline: Outline) -> Filter:
        return self.start(None)

    def inspect(self, point: Filter, careful: bool = False) -> Inspection[Filter]:
        """The objective leaves out the slope's part. Under a cap, the gap includes the share of it
        that the last half step has gained."""
        basis, energy = point.basis, point.basis.matrix.energy
        x, f = basis.eigenvalues, self._shrinkage(basis.eigenvalues)
        unexplained = max(energy - x.sum(), 0.0)
        objective = (unexplained + float(x @ (1 - f) ** 2)) / 2 + self.penalty.value(f)
        pull = x * (1 - f)
        dual = self.penalty.dual_value(pull, float(pull.sum()), float(pull @ (1 - f)))
        if not basis.is_whole:
            gained = float((x - basis.earlier) @ (1 - (1 - f) ** 2)) / 2
            dual += unexplained / 2 - abs(gained)
        gap = relative_gap(objective, dual, energy)
        return Inspection(point, objective, gap, point.rank, not basis.is_whole, None)

    def certify(self, inspection: Inspection[Filter], tol: float) -> float:
        return inspection.gap

    def needs_prox_step(self, point: Filter, grew: bool) -> bool:
        return False

    def prox_step(self, inspection: Inspection[Filter], alone: bool) -> Filter:
        return self._solved(inspection.point.basis.improved())

    def refine(self, point: Filter) -> Filter:
        """The prox step is exact, and leaves nothing to refine."""
        return point

    def extrapolate(self, point: Filter, previous: Filter, momentum: float) -> Filter:
        return point

    def threshold(self, point: Filter, rank: int) -> Filter:
        return point.truncated(rank)

    def in_double_precision(self) -> None:
        """The problem has chosen it already, where `tol` or a certificate needs it."""

    def _shrinkage(self, eigenvalues: Array) -> Array:
        return self.penalty.prox(np.ones(len(eigenvalues)), 1 / eigenvalues)

    def _solved(self, basis: Basis) -> Filter:
        """Beyond the basis, a diffuse part of variance v is a ridge regression: f = x / (x + 1/v).
        The slope is that of its chord from 0 to the last eigenvalue."""
        f = self._shrinkage(basis.eigenvalues)
        variance, slope = self.penalty.split(len(basis.vectors))[1], 0.0
        if not basis.is_whole and self.choice.neighbors != 0:
            slope = variance / (1 + variance * float(basis.eigenvalues[-1]))
        return Filter(basis, f if slope else f[f > 0], slope, self.choice)
