"""One refinement at a fixed rank: every row takes a step, then every column.

With one factor orthonormal and held still, the penalty lies below a quadratic that touches it at
the current spectrum. Each row of the other factor is then a small ridge regression, and one search
on a well-chosen plane (`vector.Ridge`) gains most of what solving it would.
"""

from dataclasses import dataclass, replace

import numpy as np

from boxnorm.completion.solving import passes
from boxnorm.completion.solving.objective import Objective
from boxnorm.completion.solving.orthogonalize import Gauge, Orthogonalized, orthogonalize
from boxnorm.completion.solving.point import COL, OFFSETS, ROW, FactorGram, Point
from boxnorm.completion.solving.side_kernels import Moments
from boxnorm.execution import Sharded
from boxnorm.linalg import factors
from boxnorm.linalg.factors import Array
from boxnorm.linalg.kernels import vector
from boxnorm.linalg.subspace import Matrix

# Alternating steps zigzag along a valley. Overshooting each follows it faster, and any factor
# below 2 still descends.
RELAXATION = 1.4

# Close to the optimum only the valley is left. Two long steps follow it, and a short one damps what
# they stir up.
CLOSE_RELAXATIONS = (1.85, 1.85, 1.2)

# A row's few cells make its loss much stiffer along some directions than along the average one.
# The preconditioner does best by leaning towards those.
STIFFENING = 2.0


@dataclass(frozen=True)
class Refinement:
    """Two rounds on the blocks. Only the short side's factor and small matrices travel."""

    objective: Objective
    relaxation: float = RELAXATION
    offsets_only: bool = False

    def __call__(self, point: Point) -> Point:
        objective, kernel = self.objective, self.objective.col_kernel

        # 1. The rows move, and hand back the gradient for the columns.
        left, (negative_gradient, moments, squares) = self.move_rows(point)

        # 2. The left factor becomes the orthonormal one, and the right one carries the spectrum.
        rows = objective.row_side(moments, point.width)
        first = self._orthogonalize(ROW, rows, point.cols, point.spectrum)
        to_unit, to_scale = first.rotation_of_moved(0), first.rotation_of_other(1)
        rows, right = rows.rotated(to_unit), factors.product(point.right, to_scale)

        # 3. The columns move. Their step lengths are one more sum over the blocks.
        ridge = vector.Ridge(
            kernel.deviation(right, point.cols.coefficients @ to_scale),
            objective.col_mass,
            kernel.weights,
            *self._coordinates(COL, first.spectrum, squares[: point.width] @ to_unit**2),
        )
        directions = factors.product(negative_gradient, to_unit)
        terms = np.zeros((len(right), vector.TERMS), objective.dtype)
        vector.column_directions(ridge, directions, terms)
        plane = to_unit[:, ridge.anchor], factors.product(directions, to_unit.T)
        terms += objective.executor.total(
            passes.column_curvatures, objective.block_terms, left, *plane
        )
        vector.move_columns(ridge, right, directions, terms)

        # 4. The right factor becomes the orthonormal one again.
        cols = objective.col_side(right, len(rows.gram))
        second = self._orthogonalize(COL, cols, rows, first.spectrum)
        return replace(
            point,
            mean=point.mean + first.gauge.shift + second.gauge.shift,
            spectrum=second.spectrum,
            left=left,
            rotation=to_unit @ second.rotation_of_other(1),
            right=factors.product(right, second.rotation_of_moved(0)),
            rows=rows.rotated(second.rotation_of_other(1)),
            cols=cols.rotated(second.rotation_of_moved(0)),
        )

    def _orthogonalize(
        self, own: int, moved: FactorGram, other: FactorGram, spectrum: Matrix
    ) -> Orthogonalized:
        objective = self.objective
        gauge = Gauge.fixed(len(moved.gram))
        if objective.has_offsets:
            ridge = objective.penalty.ridge(spectrum) / objective.bias_ridge
            gauge = Gauge.best(own, moved, other, ridge)
        return orthogonalize(moved, gauge, objective.dtype)

    def move_rows(self, point: Point) -> tuple[Sharded[Array], tuple[Array, Moments, Matrix]]:
        objective = self.objective
        squares = objective.col_mass @ (point.right * point.right)
        return objective.executor.update(
            passes.refine_rows,
            objective.block_terms,
            point.left,
            point.rotation,
            point.right,
            point.mean,
            objective.row_kernel.raw(point.rows.coefficients),
            self._coordinates(ROW, point.spectrum, squares[: point.width]),
        )

    def _coordinates(self, own: int, spectrum: Matrix, squares: Array) -> passes.Coordinates:
        """`squares` holds the other factor's squares, summed over the cells."""
        objective = self.objective
        curvature, weights = factors.zeros(2, len(squares), objective.dtype)
        curvature[: len(squares)] = STIFFENING * squares / objective.mass
        weights[own] = objective.bias_ridge
        if not self.offsets_only:
            weights[OFFSETS : len(squares)] = objective.penalty.ridge(spectrum)
        anchor = own if objective.has_offsets or not len(spectrum) else OFFSETS
        return curvature, weights, anchor, self.relaxation
