"""Coordinates in the span of some rows, for rows that are fewer than their columns."""

from dataclasses import dataclass

from boxnorm.linalg.factors import Array
from boxnorm.linalg.sparse_rows import Rows, inner_products
from boxnorm.linalg.subspace import principal_axes

RESOLUTION = 1e-6  # of a singular value that is divided by, beside the largest


@dataclass(frozen=True)
class RowSpan:
    """For rows X = U S V', the map x -> x V, where V = X' U / S is never formed.

    It keeps the inner product of any x with any combination of the rows. The columns of X V are
    orthogonal. For n rows, finding it takes their Gram matrix and O(n^3) more.
    """

    rows: Rows
    projection: Array  # U / S, (rows, rank)

    @classmethod
    def of(cls, rows: Rows) -> "RowSpan":
        sizes, axes = principal_axes(inner_products(rows, rows), RESOLUTION)
        return cls(rows, axes / sizes)

    @property
    def rank(self) -> int:
        return self.projection.shape[1]

    def __call__(self, x: Rows) -> Array:
        return inner_products(x, self.rows) @ self.projection
