"""Each side's kernel K = diag(1/w) + F F', which says how alike its rows are expected to be.

The long side's features are never stored: F = S @ basis, where a block can multiply by its rows of
S and the driver holds the small `basis`. On the short side S is the identity.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from boxnorm.completion.solving.rows import Rows
from boxnorm.execution import Executor, Summed
from boxnorm.linalg import factors
from boxnorm.linalg.factors import Array
from boxnorm.linalg.subspace import Matrix

PARALLEL_FROM = 2e7  # multiplications in a product that is worth a second thread


@dataclass
class Moments(Summed):
    """X' diag(w) X and S' diag(w) X: enough to find X' K^-1 X."""

    gram: Matrix
    cross: Array | None


@dataclass(frozen=True)
class RowPrior:
    """A block's rows of the long side's w and S.

    S is [diag(pattern_scale) @ B, dense], for the 0/1 pattern B of the block's cells. Either part
    may be absent.
    """

    rows: Rows
    weights: Array
    pattern_scale: Array | None
    dense: Array

    def features_times(self, raw: Array) -> Array:
        """S @ raw, as a factor."""
        split = len(raw) - self.dense.shape[1]
        out = factors.product(self.dense, raw[split:])
        if self.pattern_scale is not None:
            summed = self.rows.times(self.rows.ones, raw[:split])
            summed *= self.pattern_scale[:, None]
            out += summed
        return out

    def features_adjoint(self, x: Array) -> Array | None:
        """S' @ x, or None if there are no features."""
        if self.pattern_scale is None:
            return self.dense.T @ x if self.dense.shape[1] else None
        scaled = factors.scaled(x, self.pattern_scale)
        return np.vstack([self.rows.transposed_times(self.rows.ones, scaled), self.dense.T @ x])

    def moments(self, x: Array) -> Moments:
        has_features = self.pattern_scale is not None or self.dense.shape[1]
        cross = self.features_adjoint(factors.scaled(x, self.weights)) if has_features else None
        return Moments(factors.weighted_gram(x, np.sqrt(self.weights)), cross)

    def kernel_times(self, x: Array, raw: Array | None) -> Array:
        """These rows of K @ X, given these rows of X and raw = basis @ F' @ X."""
        out = factors.scaled(x, 1 / self.weights)
        if raw is not None:
            out += self.features_times(raw)
        return out


@dataclass(frozen=True)
class Kernel:
    """The driver's part of one side's kernel: F = S @ basis @ diag(scale).

    `overlap` is the matrix (S @ basis)' diag(w) (S @ basis), which does not depend on `scale`.
    `inverse` is that of F' diag(w) F + I.
    """

    executor: Executor
    basis: Array
    overlap: Matrix
    scale: Matrix
    inverse: Matrix

    @property
    def size(self) -> int:
        return len(self.scale)

    def reduce(self, cross: Array | None, width: int) -> Array:
        """F' @ X from S' @ X, for the first `width` columns."""
        if cross is None or not self.size:
            return np.zeros((0, width))
        return self.scale[:, None] * self._multiply(self.basis.T, cross[:, :width])

    def raw(self, coefficients: Matrix) -> Array | None:
        """What S has to multiply to give F @ coefficients, as a factor."""
        if not self.size:
            return None
        scaled = factors.join(self.scale[:, None] * coefficients, dtype=self.basis.dtype)
        return self._multiply(self.basis, scaled)

    def regress(self, moments: Moments, width: int) -> tuple[Matrix, Matrix]:
        """X' K^-1 X, and the H that attains it in min |X - F H|_w^2 + |H|^2."""
        cross = self.reduce(moments.cross, width)
        coefficients = self._multiply(self.inverse, cross)
        return moments.gram[:width, :width] - cross.T @ coefficients, coefficients

    def explained(self, coefficients: Matrix) -> Matrix:
        """|F @ h|_w^2 for each column h."""
        scaled = self.scale[:, None] * coefficients
        return np.sum(scaled * (self.overlap @ scaled), axis=0)

    def _multiply(self, x: Array, y: Array) -> Array:
        out, pieces = np.empty((len(x), y.shape[1]), x.dtype), self.executor.local_slots
        if x.size * y.shape[1] <= PARALLEL_FROM:
            return np.matmul(x, y, out=out)
        spans = list(zip(np.array_split(x, pieces), np.array_split(out, pieces), strict=True))
        self.executor.local(lambda span: np.matmul(span[0], y, out=span[1]), spans)
        return out


@dataclass(frozen=True)
class ColumnKernel(Kernel):
    """The short side's kernel, whole on the driver.

    With L = [diag(w)^-1/2, F] it is L @ L'. The penalty is an ordinary spectral one in the *lifted*
    coordinates that L maps to columns, so the randomized SVD works in those.
    """

    weights: Array = field(kw_only=True)

    @cached_property
    def _root(self) -> Array:
        return np.sqrt(self.weights)

    def moments(self, x: Array) -> Moments:
        gram = factors.weighted_gram(x, self._root)
        return Moments(gram, factors.scaled(x, self.weights) if self.size else None)

    def deviation(self, x: Array, coefficients: Matrix) -> Array:
        """X - F @ coefficients."""
        expected = self.raw(coefficients)
        return x if expected is None else x - expected[:, : x.shape[1]]

    def lift(self, x: Array, coefficients: Matrix) -> Array:
        """The shortest lifted vectors that L maps to X, given the coefficients from `regress`."""
        return stacked(self.deviation(x, coefficients), self._root, coefficients)

    def expand(self, lifted: Array) -> Array:
        """L @ lifted."""
        own, coefficients = lifted[: len(self.weights)], lifted[len(self.weights) :]
        return self.deviation(own / self._root[:, None], -coefficients)

    def adjoint(self, x: Array) -> Array:
        """L' @ X."""
        return stacked(x, 1 / self._root, self.reduce(x, x.shape[1]))


def stacked(x: Array, per_row: Array, below: Matrix) -> Array:
    """[diag(per_row) @ x; below], in x's precision."""
    out = np.empty((len(x) + len(below), x.shape[1]), x.dtype)
    np.multiply(x, per_row[:, None], out=out[: len(x)])
    out[len(x) :] = below
    return out
