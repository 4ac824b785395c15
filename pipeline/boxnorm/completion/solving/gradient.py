"""The gradient at a point, which is also its dual point.

In lifted coordinates the loss has the gradient -M, with M = L_row' R L_col for the weighted errors
R. It is sparse between two thin matrices, and is only ever multiplied by.
"""

from dataclasses import replace

import numpy as np

from boxnorm.completion.solving import passes
from boxnorm.completion.solving.objective import Objective
from boxnorm.completion.solving.point import COL, OFFSETS, ROW, FactorGram, Point
from boxnorm.completion.solving.rows import CHUNK
from boxnorm.linalg import factors
from boxnorm.linalg.bounds import spectrum_bounds
from boxnorm.linalg.factors import Array
from boxnorm.linalg.subspace import Matrix, principal_axes, singular_values


class Gradient:
    """The residuals at a point, kept with the blocks. `point` is that point with its best mean.

    Under Huber's loss, `value` is the objective of the working values, and lacks their `excess`.
    """

    def __init__(self, objective: Objective, point: Point) -> None:
        self.objective = objective = objective.at(point)
        executor, blocks = objective.executor, objective.block_terms
        self.fitted = executor.derive(
            passes.evaluate, blocks, point.left, point.rotation, point.right, point.mean
        )
        self.squared_error, total = executor.total(passes.error_sums, self.fitted)
        if objective.has_offsets:  # the mean is free, so a dual point must sum to zero
            shift = total / objective.mass
            self.fitted = executor.derive(passes.recentre, blocks, self.fitted, shift)
            self.squared_error = max(self.squared_error - shift * total, 0.0)
            point = replace(point, mean=point.mean + shift)
        self.point, self.excess = point, objective.excess(self.fitted)
        self.value = objective.value(
            self.squared_error, point.spectrum, point.rows.gram, point.cols.gram
        )
        self.lifted = objective.col_kernel.lift(
            point.right[:, : point.width], point.cols.coefficients
        )
        self.basis = np.ascontiguousarray(self.lifted[:, OFFSETS:])

    @property
    def objective_value(self) -> float:
        """The whole objective, in the data's units."""
        excess = self.excess.loss if self.excess else 0.0
        return float((self.value + excess) * self.objective.units.objective)

    def recomputed_value(self) -> float:
        """`objective_value` in double precision, with no subtraction of squares.

        For any H, X' K^-1 X is at most the Gram matrix of [sqrt(w) (X - F H); H], so the result is
        never below the true objective. `value` comes from the small matrices that the solver
        carries along, which lose digits where the features explain much.
        """
        objective, point = self.objective, self.point
        coefficients, width = point.rows.coefficients, point.width
        right = factors.join(point.right[:, :width], dtype=np.float64)
        args = self.fitted, right, point.mean, objective.row_kernel.raw(coefficients), width
        squared_error, rows = objective.executor.total(
            passes.exact_sums, objective.block_terms, *args
        )
        rows += coefficients.T @ coefficients
        lifted = self.lifted.astype(np.float64)
        cols = lifted.T @ lifted
        sizes, axes = principal_axes(cols[OFFSETS:, OFFSETS:])
        spectrum = singular_values((axes * sizes).T @ rows[OFFSETS:, OFFSETS:] @ (axes * sizes))
        change = objective.value(squared_error, spectrum, rows, cols) - self.value
        return self.objective_value + float(change * objective.units.objective)

    def gram(self, lifted: Array) -> Array:
        """M'M @ lifted."""
        return factors.by_chunks(self._gram, lifted, CHUNK)

    def _gram(self, lifted: Array) -> Array:
        objective, width = self.objective, lifted.shape[1]
        args = objective.block_terms, self.fitted, factors.join(objective.col_kernel.expand(lifted))
        raw = None
        if objective.row_kernel.size:
            sums = objective.executor.total(passes.feature_sums, *args)
            raw = objective.row_kernel.raw(objective.row_kernel.reduce(sums, width))
        image = objective.executor.total(passes.kernel_gram, *args, raw)
        return objective.col_kernel.adjoint(image[:, :width])


class GradientView:
    """The gradient on the point's own subspaces and on `extra`, orthonormal directions beside V.

    With `directions` = [1, q, V, extra], the blocks keep `image` = R @ directions.
    """

    def __init__(self, gradient: Gradient, extra: Array) -> None:
        objective, point = gradient.objective, gradient.point
        self.gradient, self.extra = gradient, extra
        own, kernel = point.width, objective.col_kernel
        self.width = width = own + extra.shape[1]
        self.directions = factors.join(point.right[:, :own], kernel.expand(extra))
        beside = factors.inner(gradient.lifted, extra)
        self.cols = FactorGram(
            np.block([[point.cols.gram, beside], [beside.T, np.eye(width - own)]]),
            np.hstack([point.cols.coefficients, extra[len(point.right) :]]),
        )
        executor, at = objective.executor, (objective.block_terms, gradient.fitted)
        self.image = executor.derive(passes.image_of, *at, self.directions)
        sums = executor.total(passes.project, *at, self.image)
        self.features = objective.row_kernel.reduce(sums.features, width)  # F' image
        self.gram = sums.gram[:width, :width] + self.features.T @ self.features  # image' K image
        self.cross = sums.cross[:own, :width]  # left' image
        negative_gradient = kernel.adjoint(sums.negative_gradient[:, :own])
        self.negative_gradient = negative_gradient[:, OFFSETS:] / point.spectrum.astype(
            negative_gradient.dtype
        )  # M' U

        self.slope, self.curvature = sums.slope, gradient.squared_error
        if objective.has_offsets:
            col_sums = negative_gradient[:, COL].astype(np.float64)
            self.curvature += (self.gram[ROW, ROW] + col_sums @ col_sums) / objective.bias_ridge

    def gap(self, spectrum: Matrix) -> float:
        """The relative duality gap, if M has this spectrum."""
        objective, value = self.gradient.objective, self.gradient.value
        if not 0 < value < np.inf:  # no objective is below 0, so only 0 itself is optimal
            return 0.0 if value == 0 else np.inf
        if objective.diffuse_only:
            spectrum = spectrum[:0]
        if excess := self.gradient.excess:
            dual = excess.dual_value(objective.penalty, spectrum, self.slope, self.curvature, value)
        else:
            dual = objective.penalty.dual_value(spectrum, self.slope, self.curvature)
        gap = float(1 - (dual + objective.constant) / value)
        return max(gap, 0.0) if np.isfinite(gap) else np.inf

    def seen_gap(self, own_subspaces: bool) -> float:
        """The gap from the values of M that are in view: on all directions, or only on U and V."""
        span = slice(OFFSETS, self.gradient.point.width if own_subspaces else self.width)
        grams = self.gram[span, span], factors.inner(self.negative_gradient, self.negative_gradient)
        return max(self.gap(singular_values(gram)) for gram in grams)

    def certified_gap(self, tol: float, rng: np.random.Generator) -> float:
        """An upper bound on the gap. The bounds on M's spectrum tighten until it meets `tol`."""
        gradient = self.gradient
        rounding = gradient.objective.rounding(gradient.point, gradient.squared_error)
        if gradient.objective.diffuse_only:
            return self.gap(np.zeros(0)) + rounding
        for best, bound in spectrum_bounds(
            gradient.gram, np.hstack([gradient.basis, self.extra]), rng
        ):
            gap = self.gap(bound) + rounding
            if gap <= tol or self.gap(best) > max(tol, gap / 2):
                break
        return gap

    def wants_to_grow(self) -> bool:
        """Whether a prox step would keep a new component beside the point's own."""
        point, penalty = self.gradient.point, self.gradient.objective.penalty
        new = slice(point.width, self.width)
        strongest = singular_values(self.gram[new, new])[:1]
        stationary = point.spectrum * (1 + penalty.ridge(point.spectrum))
        return bool(penalty.prox(np.append(stationary, strongest), 1.0)[point.rank :].any())
