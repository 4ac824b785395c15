"""One completion objective: the cells, the kernels and the penalties, in the solver's units."""

from copy import copy
from typing import Self

import numpy as np

from boxnorm.completion.solving import passes
from boxnorm.completion.solving.orthogonalize import Gauge, orthogonalize
from boxnorm.completion.solving.point import COL, OFFSETS, ROW, FactorGram, Point
from boxnorm.completion.solving.side_kernels import Moments
from boxnorm.completion.solving.sides import Sides, Strengths
from boxnorm.execution import Sharded
from boxnorm.linalg import factors
from boxnorm.linalg.factors import Array
from boxnorm.linalg.subspace import Matrix
from boxnorm.losses.huber import Excess
from boxnorm.norms import Penalty


class Objective:
    """Half the weighted squared error, the penalty on the low-rank part, and the offsets' ridge.

    A box norm's diffuse part V lives on the observed cells, and has a closed form there. So it is
    minimised out at once: what remains is the k-support problem under softer weights.

    `penalty` and `bias_ridge` are in the data's units. `cap` is the most that the rank may be.
    With Huber's `delta`, this is the squared error of working values, which `at` refreshes.
    A cell's repeats then count as one measurement of their mean.
    """

    def __init__(
        self,
        sides: Sides,
        strengths: tuple[Strengths, Strengths],
        penalty: Penalty,
        bias_ridge: float,
        cap: int | None,
        delta: float | None = None,
    ) -> None:
        self.sides, self.training = sides, sides.training
        self.executor, self.dtype = self.training.executor, self.training.dtype
        self.units = self.training.units
        self.row_kernel, self.col_kernel = sides.kernels(*strengths)
        self.has_offsets = self.training.center == "biases"
        self.bias_ridge = bias_ridge / self.units.weight if self.has_offsets else 0.0

        # With features, a quadratic penalty's solution reaches past the observed cells, so the
        # diffuse part cannot stand in for it.
        size = self.training.n_cols
        has_features = self.row_kernel.size or self.col_kernel.size
        scaled = penalty.in_units(self.units.value, self.units.weight)
        low_rank, self.diffuse_variance = scaled.split(None if has_features else size)
        self.penalty = low_rank or scaled
        self.diffuse_only = low_rank is None
        self.cap = 0 if self.diffuse_only else min(size, size if cap is None else cap)

        self.block_terms = self.executor.derive(
            passes.block_terms_of, sides.priors, self.diffuse_variance, self.col_kernel.weights
        )
        self.col_mass = self.executor.total(passes.col_mass, self.block_terms).astype(self.dtype)
        self.mass = float(self.col_mass.sum(dtype=np.float64))
        self.delta = delta and delta / self.units.value
        self.constant = 0.0 if delta else self.training.hidden_loss / self.units.objective

    def at(self, point: Point) -> Self:
        """The objective that touches Huber's at this point. For the squared loss, itself."""
        if not self.delta:
            return self
        working, iterate = copy(self), (point.left, point.rotation, point.right, point.mean)
        args = self.block_terms, self.training.exact_values, self.delta, *iterate
        working.block_terms = self.executor.derive(passes.with_working_values, *args)
        return working

    def excess(self, fitted: Sharded[passes.Residuals]) -> Excess | None:
        if not self.delta:
            return None
        args = self.block_terms, self.training.exact_values, self.delta, fitted
        return self.executor.total(passes.excess, *args)

    def value(self, squared_error: float, spectrum: Matrix, rows: Matrix, cols: Matrix) -> float:
        """`rows` and `cols` are X' K^-1 X for the left and the right factor."""
        offsets = self.bias_ridge / 2 * (rows[ROW, ROW] + cols[COL, COL])
        return squared_error / 2 + self.penalty.value(spectrum) + offsets + self.constant

    def rounding(self, point: Point, squared_error: float) -> float:
        """A generous bound on the relative rounding error of the objective and its dual.

        A squared singular value is found as a factor's squares less what the features explain, so
        the more they explain, the more digits cancel. The values, of size 1, were rounded too,
        which moves both sides by up to eps * |residuals| * |values|.
        """
        s = point.spectrum
        of_rows, of_cols = (
            kernel.explained(side.coefficients[:, OFFSETS:])
            for kernel, side in ((self.row_kernel, point.rows), (self.col_kernel, point.cols))
        )
        cancelled = float(np.average(of_rows / s**2 + of_cols, weights=s)) if len(s) else 0.0
        value = self.value(squared_error, s, point.rows.gram, point.cols.gram)
        of_values = (squared_error * self.training.n_cells) ** 0.5 / value if value > 0 else 0.0
        return float(np.finfo(self.dtype).eps) * (32 + 4 * cancelled + 2 * of_values)

    def row_side(self, moments: Moments, width: int) -> FactorGram:
        return FactorGram(*self.row_kernel.regress(moments, width))

    def col_side(self, right: Array, width: int) -> FactorGram:
        return FactorGram(*self.col_kernel.regress(self.col_kernel.moments(right), width))

    def assemble(
        self,
        left: Sharded[Array],
        moments: Moments,
        right: Array,
        cols: FactorGram,
        mean: float,
        spare: Array,
        step: float,
    ) -> Point:
        """The point with any left factor, and a right factor that is already orthonormal."""
        rows = self.row_side(moments, len(cols.gram))
        svd = orthogonalize(rows, Gauge.fixed(len(cols.gram)), self.dtype)
        rotation, other = svd.rotation_of_moved(1), svd.rotation_of_other(0)
        pair = (
            left,
            rotation,
            factors.product(right, other),
            rows.rotated(rotation),
            cols.rotated(other),
        )
        return Point(self.units, mean, svd.spectrum, *pair, spare, step)
