"""Estimating the features' covariance by expectation-maximisation (EM), regularised by the norm.

A step fills the holes under the present normal distribution. Let the filled, centred matrix have
singular values s and right vectors V, and let z = prox(s) be what the penalty leaves of them. A
completion predicts as a normal distribution would whose covariance is proportional to

    T = V diag(s / (s - z)) V'            the identity wherever z = 0

With S the rows' own expected covariance, and T scaled to the same trace, the next covariance is

    shrinkage * T + (1 - shrinkage) * S

At a shrinkage of 1 the fixed point is the completion under that penalty, with column offsets. S
adds what a completion lacks: columns differ in their noise, down to none if one is a sum of others.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.linalg import block_diag
from sklearn.utils.extmath import randomized_svd

from boxnorm.data.cells import Floats
from boxnorm.execution import Executor
from boxnorm.linalg.factors import reciprocal
from boxnorm.linalg.gaussian import DenseNormal, FactoredNormal, Normal
from boxnorm.linalg.subspace import principal_axes
from boxnorm.norms import Penalty
from boxnorm.solver.optimizer import Inspection, Optimizer, Outline

MAX_DENSE = 500  # features; beyond them S is left out, and the covariance stays factored
TOL, TRIAL_TOL = 0.01, 0.03  # of a step's move of the fills, over their standard deviation
LEAST_NOISE = 1e-10  # of a component's variance, which keeps the covariance invertible
CELLS_PER_THREAD = 100_000


@dataclass(frozen=True)
class Regularizer:
    penalty: Penalty
    rank: int | None
    shrinkage: float


@dataclass(frozen=True)
class Estimate:
    """A distribution, and what it expects of the `rows`: `filled`, and the sum of the holes'
    covariances, `uncertainty`, if it is dense. `spectrum` and `axes` are those of its completion.

    `move` is the root mean square by which the last step changed the fills, over their standard
    deviation, and `regularizer` is that step's.
    """

    normal: Normal
    spectrum: Floats
    axes: Floats
    rows: Floats
    filled: Floats
    uncertainty: Floats | None
    move: float = np.inf
    regularizer: Regularizer | None = None

    @property
    def rank(self) -> int:
        return len(self.spectrum)

    def outline(self) -> Outline:
        return Outline(self.spectrum, np.column_stack([self.normal.mean, self.axes]))

    def truncated(self, rank: int) -> Self:
        return replace(self, spectrum=self.spectrum[:rank], axes=self.axes[:, :rank])


class CovarianceOptimizer(Optimizer[Estimate]):
    """`rows` is (rows, features), with NaN in the holes.

    The likelihood is not convex, so there is no duality gap. The solver's loop gets a step's `move`
    for both the objective and the gap, and stops when that is small.
    """

    def __init__(
        self, rows: Floats, regularizer: Regularizer, executor: Executor | None = None
    ) -> None:
        self.rows, self.regularizer, self.executor = rows, regularizer, executor
        self.is_dense, self.n_holes = rows.shape[1] <= MAX_DENSE, np.count_nonzero(np.isnan(rows))

    def settled(self, warm: Normal | None, tol: float = TOL, max_steps: int = 50) -> Estimate:
        """The estimate once its steps move less than `tol`, for a fit that nobody watches."""
        point = self.expected(warm) if warm else self.start(None)
        for _ in range(max_steps):
            if (point := self.step(point)).move <= tol:
                break
        return point

    def start(self, warm: Estimate | None) -> Estimate:
        if warm is None:
            known = ~np.isnan(self.rows)
            mean = self.rows.sum(axis=0, where=known) * reciprocal(known.sum(axis=0))
            variance = float(np.mean(np.square(self.rows - mean), where=known)) or 1.0
            plain = FactoredNormal(np.zeros((len(mean), 0)), variance, mean)
            return self.expected(plain.dense() if self.is_dense else plain)
        if warm.rows is self.rows:
            return warm
        return self.expected(resized(warm.normal, self.rows.shape[1]))

    def expected(self, normal: Normal) -> Estimate:
        """The E step."""
        bare = np.zeros(0), np.zeros((self.rows.shape[1], 0)), self.rows
        if isinstance(normal, FactoredNormal):
            return Estimate(normal, *bare, np.vstack(self._by_shares(normal.fill)), None)
        deviations, uncertainties = zip(*self._by_shares(normal.condition), strict=True)
        filled = deviations[0] if len(deviations) == 1 else np.vstack(deviations)
        filled += normal.mean
        return Estimate(normal, *bare, filled, np.sum(uncertainties, axis=0))

    def step(self, point: Estimate) -> Estimate:
        """The M step, and then the E step."""
        (height, width), regularizer = self.rows.shape, self.regularizer
        mean = point.filled.mean(axis=0)
        centered = point.filled - mean
        gram = centered.T @ centered if self.is_dense else None
        sizes, axes = components(centered, gram, regularizer.rank)
        # The box's diffuse part adds to the noise, and so lengthens the prox's step.
        low_rank, diffuse_variance = regularizer.penalty.split(None)
        assert low_rank is not None
        spectrum = low_rank.prox(sizes, 1 + diffuse_variance) if len(sizes) else sizes
        sizes, spectrum, axes = sizes[spectrum > 0], spectrum[spectrum > 0], axes[:, spectrum > 0]
        excess = spectrum / np.maximum(sizes - spectrum, LEAST_NOISE * sizes)

        own = None if gram is None else (gram + point.uncertainty) / height
        variance = np.square(centered).mean() if own is None else np.trace(own) / width
        noise = max(float(variance), LEAST_NOISE) / (1 + excess.sum() / width)
        normal: Normal = FactoredNormal(axes * np.sqrt(noise * excess), noise, mean)
        if own is not None and isinstance(normal, FactoredNormal):
            share = regularizer.shrinkage
            normal = DenseNormal(mean, share * normal.dense().covariance + (1 - share) * own)

        new = self.expected(normal)
        doubt = noise * self.n_holes if new.uncertainty is None else np.trace(new.uncertainty)
        moves = np.subtract(new.filled, point.filled, out=centered).ravel()
        move = float(moves @ moves / doubt) ** 0.5 if self.n_holes else 0.0
        return replace(new, spectrum=spectrum, axes=axes, move=move, regularizer=regularizer)

    def _by_shares(self, work: Callable[[Floats], Any]) -> Sequence[Any]:
        count = min(self.executor.slots, self.rows.size // CELLS_PER_THREAD) if self.executor else 1
        if self.executor is None or count < 2:
            return [work(self.rows)]
        return self.executor.local(work, np.array_split(self.rows, count))

    # A round of the solver's loop is one step, which is taken as the point is inspected.

    def inspect(self, point: Estimate, careful: bool = False) -> Inspection[Estimate]:
        new = self.step(point)
        return Inspection(new, new.move, new.move, new.rank, capped=False, gradient=None)

    def certify(self, inspection: Inspection[Estimate], tol: float) -> None:
        """There is no certificate."""

    def needs_prox_step(self, point: Estimate, grew: bool) -> bool:
        return point.regularizer is not self.regularizer or point.move > TRIAL_TOL

    def prox_step(self, inspection: Inspection[Estimate], alone: bool) -> Estimate:
        return inspection.point

    def refine(self, point: Estimate) -> Estimate:
        return point

    def extrapolate(self, point: Estimate, previous: Estimate, momentum: float) -> Estimate:
        return point

    def threshold(self, point: Estimate, rank: int) -> Estimate:
        return point.truncated(rank)

    def recover(self, outline: Outline) -> Estimate:
        return self.start(None)

    def in_double_precision(self) -> None:
        return None


def components(matrix: Floats, gram: Floats | None, rank: int | None) -> tuple[Floats, Floats]:
    """The leading singular values and right vectors. `gram` is matrix' matrix, if it is at hand."""
    if gram is not None:
        sizes, axes = principal_axes(gram, floor=1e-7)
    elif rank and min(matrix.shape) > MAX_DENSE:
        _, sizes, turned = randomized_svd(matrix, rank, n_iter=3, random_state=0)
        axes = turned.T
    else:
        sizes, left = principal_axes(matrix @ matrix.T, floor=1e-7)
        axes = matrix.T @ (left[:, :rank] / sizes[:rank])
    return sizes[:rank], axes[:, :rank]


def resized(normal: Normal, width: int) -> Normal:
    """Over the first `width` features. Any new ones are independent of the rest."""
    if isinstance(normal, FactoredNormal) or len(normal.mean) == width:
        return normal
    more = max(width - len(normal.mean), 0)
    covariance = block_diag(normal.covariance[:width, :width], 0.2 * np.eye(more))
    return DenseNormal(np.append(normal.mean[:width], np.zeros(more)), covariance)


def noise_edge(rows: Floats) -> float:
    """The largest singular value of standard noise in the known cells."""
    known = np.count_nonzero(~np.isnan(rows))
    return float(sum((known / side) ** 0.5 for side in rows.shape))


def usual_shrinkage(shape: tuple[int, ...]) -> float:
    """As if the completion's covariance had been seen in as many rows as there are features."""
    height, width = shape
    return 1.0 if width > min(height, MAX_DENSE) else width / (height + width)
