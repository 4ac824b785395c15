"""X, with a row for each measurement, and how it is centred and scaled without being copied."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import issparse
from scipy.sparse.linalg import aslinearoperator

from boxnorm.linalg.conjugate_gradients import Operator
from boxnorm.linalg.factors import Array
from boxnorm.linalg.feature_map import FeatureMap
from boxnorm.linalg.kernels.groups import column_moments
from boxnorm.regression.kernels import column_products, combination
from boxnorm.regression.optimizer import Design


class OperatorRows:
    """An array or a `LinearOperator` that measures the flattened W, which has this `shape`."""

    def __init__(self, source: Any, shape: tuple[int, ...]) -> None:
        self.operator, self.shape, self.count = aslinearoperator(source), shape, source.shape[0]

    def on_rows(self, rows: Array) -> Operator:
        """w -> X[rows] @ w."""
        return lambda w: self.operator.matvec(w)[rows]

    def standardized(self, c: Array, center: bool, scale: bool) -> "CenteredOperator":
        """For rows with weights c. A matrix's entries are never scaled: that changes its rank."""
        shift = self.operator.rmatvec(c / c.sum()) * center
        return CenteredOperator(self, c, shift, np.ones_like(shift))


@dataclass(frozen=True)
class CenteredOperator:
    X: OperatorRows
    c: Array
    shift: Array
    scale: Array

    def design(self, y: Array) -> Design:
        operator, shape, root = self.X.operator, self.X.shape, np.sqrt(self.c)

        def forward(w: Array) -> Array:
            return root * (operator.matvec(w.ravel()) - self.shift @ w.ravel())

        def adjoint(u: Array) -> Array:
            return (operator.rmatvec(root * u) - self.shift * (root @ u)).reshape(shape)

        probes = np.random.default_rng(0).choice([-1.0, 1.0], (4, *shape))
        squares = float(np.mean([np.sum(forward(probe) ** 2) for probe in probes]))
        return Design(shape, forward, adjoint, root * y, squares / probes[0].size or 1.0)


class Columns:
    """A dense array or a CSC matrix that measures a vector. `arrays` is what the kernels read."""

    def __init__(self, matrix: Any) -> None:
        self.count, width = matrix.shape
        if issparse(matrix):
            if not matrix.has_canonical_format:
                matrix = matrix.copy()
                matrix.sum_duplicates()
            data, indices, indptr = matrix.data, matrix.indices, matrix.indptr
        else:
            data, indices, indptr = matrix.ravel("F"), (), np.arange(width + 1) * self.count
        self.matrix = matrix
        self.arrays = (  # always of the same types, so that each kernel is compiled once
            np.require(data, np.float64, ["C", "W"]),
            np.require(indices, np.int32, ["C", "W"]),
            np.require(indptr, np.int64, ["C", "W"]),
        )

    def on_rows(self, rows: Array) -> Operator:
        """w -> X[rows] @ w."""
        part = self.matrix[rows]
        return (part.tocsr() if issparse(part) else part).dot

    def standardized(self, c: Array, center: bool, scale: bool) -> "StandardizedColumns":
        """For rows with weights c."""
        mean, variance = column_moments(*self.arrays, c)
        mapping = FeatureMap.standardising(mean, variance, center, scale)
        curvatures = c.sum() * (variance + (mean - mapping.shift) ** 2) / mapping.scale**2
        return StandardizedColumns(self, c, mapping.shift, mapping.scale, curvatures)


@dataclass(frozen=True)
class StandardizedColumns:
    """Z = (X - shift) / scale, which is never formed. `curvatures` is c @ Z^2."""

    X: Columns
    c: Array
    shift: Array
    scale: Array
    curvatures: Array

    @cached_property
    def curvature(self) -> float:
        """The mean over the columns that are not constant."""
        varying = self.curvatures[self.curvatures > 1e-20 * self.curvatures.max()]
        return float(varying.mean()) if len(varying) else 1.0

    def design(self, y: Array, columns: Array | None = None) -> Design:
        """Of all the columns, or of some."""
        kept = np.arange(len(self.scale)) if columns is None else columns
        root, scale, shifted = np.sqrt(self.c), self.scale[kept], (*self.X.arrays, self.shift, kept)
        return Design(
            shape=kept.shape,
            forward=lambda w: root * combination(*shifted, w / scale, len(y)),
            adjoint=lambda u: column_products(*shifted, root, u) / scale,
            y=root * y,
            curvature=self.curvature,
            on_entries=lambda entries: self.design(y, kept[entries]),
        )

    def compressed(self, y: Array) -> tuple["StandardizedColumns", Array]:
        """A Z and y with the same squared loss for every w, and fewer rows if X is tall and dense.

        They are a square root of the Gram matrix of [Z y].
        """
        if issparse(self.X.matrix) or self.X.count < 4 * len(self.scale):
            return self, y
        both, root = np.empty((len(y), len(self.scale) + 1)), np.sqrt(self.c)
        np.subtract(self.X.matrix, self.shift, out=both[:, :-1])
        both[:, -1] = y
        both *= root[:, None]
        gram = both.T @ both
        lengths = np.sqrt(np.diag(gram))  # taken out, so that no column is lost in rounding
        units = np.where(lengths, lengths, 1.0)
        values, vectors = np.linalg.eigh(gram / np.outer(units, units))
        rows = np.sqrt(np.maximum(values, 0.0))[:, None] * vectors.T * lengths
        short = Columns(rows[:, :-1] / self.scale).standardized(np.ones(len(rows)), False, False)
        return short, rows[:, -1].copy()


Measurements = OperatorRows | Columns
