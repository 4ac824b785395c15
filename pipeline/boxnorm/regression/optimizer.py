"""The general problem: one matrix or vector W, seen through measurements y_i = <W, X_i> + noise.

W is dense and lives on the driver. The penalty is on a matrix's singular values, or on the sizes of
a vector's entries.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from boxnorm.linalg.conjugate_gradients import Operator, conjugate_gradients
from boxnorm.linalg.factors import Array, reciprocal
from boxnorm.norms import Penalty
from boxnorm.solver.duality import relative_gap
from boxnorm.solver.optimizer import Inspection, Outline, backtrack


@dataclass(frozen=True)
class Design:
    """W -> the measurements, and its adjoint. Both they and `y` are times the weights' roots.

    For a vector, `on_entries` gives the design of some entries alone.
    """

    shape: tuple[int, ...]
    forward: Operator
    adjoint: Operator
    y: Array
    curvature: float  # of the loss along one entry of W, on average
    on_entries: Callable[[Array], "Design"] | None = None


@dataclass(frozen=True)
class DensePoint:
    """W as `sizes` and their `basis`: a matrix's singular vectors, or a vector's signs."""

    sizes: Array
    basis: Any
    step: float

    @classmethod
    def of(cls, w: Array, step: float) -> "DensePoint":
        if w.ndim == 1:
            return cls(np.abs(w), np.sign(w), step)
        left, sizes, right = np.linalg.svd(w, full_matrices=False)
        return cls(np.where(sizes > 1e-13 * sizes[0], sizes, 0.0), (left, right), step)

    @property
    def w(self) -> Array:
        is_matrix = isinstance(self.basis, tuple)
        return (
            (self.basis[0] * self.sizes) @ self.basis[1] if is_matrix else self.basis * self.sizes
        )

    @property
    def spectrum(self) -> Array:
        return np.sort(self.sizes[self.sizes > 0])[::-1]

    @property
    def rank(self) -> int:
        return int(np.count_nonzero(self.sizes))

    def outline(self) -> Outline:
        """Nothing here is spread over blocks, so the outline is all of W."""
        return Outline(self.spectrum, self.w)

    def truncated(self, rank: int) -> "DensePoint":
        if rank >= self.rank:
            return self
        sizes = self.sizes.copy()
        sizes[np.argsort(-sizes, kind="stable")[rank:]] = 0
        return replace(self, sizes=sizes)


class RegressionOptimizer:
    def __init__(self, design: Design, penalty: Penalty) -> None:
        self.design, self.penalty = design, penalty
        self.energy = float(design.y @ design.y) if design.y.any() else None

    def in_double_precision(self) -> None:
        """It is in double precision already."""

    def start(self, warm: DensePoint | None) -> DensePoint:
        return warm or DensePoint.of(np.zeros(self.design.shape), 1 / self.design.curvature)

    def inspect(self, point: DensePoint, careful: bool = False) -> Inspection[DensePoint]:
        y = self.design.y
        residual = y - self.design.forward(point.w)
        pull, squares = self.design.adjoint(residual), float(residual @ residual)
        value = squares / 2 + self.penalty.value(point.sizes)
        dual = self.penalty.dual_value(DensePoint.of(pull, 0.0).sizes, float(residual @ y), squares)
        gap = relative_gap(value, dual, self.energy)
        return Inspection(point, value, gap, point.rank, False, pull)

    def certify(self, inspection: Inspection[DensePoint], tol: float) -> float:
        return inspection.gap

    def needs_prox_step(self, point: DensePoint, grew: bool) -> bool:
        return True

    def prox_step(self, inspection: Inspection[DensePoint], alone: bool) -> DensePoint:
        point, w = inspection.point, inspection.point.w
        pull = inspection.gradient
        assert isinstance(pull, np.ndarray)

        def attempt(step: float) -> tuple[DensePoint, float]:
            moved = DensePoint.of(w + step * pull, step)
            moved = replace(moved, sizes=self.penalty.prox(moved.sizes, step))
            length = float(np.sum((move := moved.w - w) ** 2))
            return moved, float(np.sum(self.design.forward(move) ** 2)) / length if length else 0.0

        moved, step = backtrack(attempt, point.step)
        return replace(moved or point, step=step)

    def refine(self, point: DensePoint) -> DensePoint:
        """The ridge regression that touches the penalty here; for a matrix, on each side."""
        for side in range(len(self.design.shape)):
            if point.rank:
                with np.errstate(divide="ignore"):
                    scale = self.penalty.ridge(point.sizes) ** -0.5
                point = DensePoint.of(reweighted(self.design, point, scale, side), point.step)
        return point

    def extrapolate(self, point: DensePoint, previous: DensePoint, momentum: float) -> DensePoint:
        return DensePoint.of(point.w + momentum * (point.w - previous.w), point.step)

    def threshold(self, point: DensePoint, rank: int) -> DensePoint:
        return point.truncated(rank)

    def recover(self, outline: Outline) -> DensePoint:
        return DensePoint.of(outline.directions, 1 / self.design.curvature)


def reweighted(design: Design, point: DensePoint, scale: Array, side: int) -> Array:
    """The ridge regression's W. With W = scaled(z, scale), the penalty's quadratic is |z|^2 / 2."""
    if design.on_entries and not scale.all():
        w, free = np.zeros(design.shape), np.flatnonzero(scale)
        part = DensePoint(point.sizes[free], point.basis[free], point.step)
        w[free] = reweighted(design.on_entries(free), part, scale[free], side)
        return w

    def scaled(x: Array, by: Array) -> Array:
        if x.ndim == 1:
            return x * by
        left, right = point.basis
        return (x @ right.T * by) @ right if side else (left * by) @ (left.T @ x)

    def times(z: Array) -> Array:
        return scaled(design.adjoint(design.forward(scaled(z, scale))), scale) + z

    z, preconditioner = scaled(point.w, reciprocal(scale)), 1 / (1 + design.curvature * scale**2)
    downhill = scaled(design.adjoint(design.y - design.forward(point.w)), scale) - z
    precondition = partial(scaled, by=preconditioner)
    z += conjugate_gradients(times, downhill, precondition, accuracy=0.03, most=50)
    return scaled(z, scale)
