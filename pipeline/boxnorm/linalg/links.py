"""The sparse part of a matrix of scores, added to one tile of columns after another.

A tile is (columns, rows), so that a strip's rows lie side by side in vector registers.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from boxnorm.compiling import compiled, jit
from boxnorm.linalg import factors, sparse
from boxnorm.linalg.factors import Array
from boxnorm.linalg.kernels import vector
from boxnorm.linalg.sparse import Arrays, Sparse

Adder = Callable[[Array, int], None]  # adds to the tile whose first column is given

DENSE_FROM = 4  # rows, for which one pass over all of `last` beats following each row's entries


@dataclass(frozen=True)
class Links:
    """A matrix from sources to columns: the sparse `last`, or the product `first @ last`.

    That product has far more entries than its two factors, and is never formed.
    """

    last: Sparse
    first: Sparse | None = None

    def among(self, cols: Array) -> "Links":
        """To these rising columns alone."""
        return Links(self.last[:, cols], self.first)

    def adder(self, weights: Arrays, height: int) -> Adder:
        """Adds (weights @ links)' to tiles. They have `height` entries for each column, and are
        padded factors if that is `DENSE_FROM` or more."""
        indptr, sources, values = weights
        own = slice(indptr[0], indptr[-1])
        rows = np.repeat(np.arange(len(indptr) - 1), np.diff(indptr))
        if self.first is None:
            return following(rows, sources[own], values[own], self._last)
        shape = self.first.shape[1], height
        is_dense = height >= DENSE_FROM
        middle = factors.zeros(*shape, values.dtype) if is_dense else np.zeros(shape, values.dtype)
        following(rows, sources[own], values[own], self._first)(middle, 0)
        if not is_dense:
            reached = np.flatnonzero(middle != 0)
            return following(reached % height, reached // height, middle.take(reached), self._last)
        starts, cols, entries = self._by_column

        def add(tile: Array, start: int) -> None:
            vector.multiply(starts[start : start + len(tile) + 1], cols, entries, middle, tile)

        return add

    def at(self, sources: Array, cols: Array) -> Array:
        """links[sources[t], cols[t]], for each t. It is quickest if equal columns are together."""
        first = self._first if self.first is not None else identity(self.last)
        return row_products(*first, sources, *self._by_column, cols, self.last.shape[0])

    @cached_property
    def _first(self) -> Arrays:
        return sparse.arrays(self.first)

    @cached_property
    def _last(self) -> Arrays:
        return sparse.arrays(self.last)

    @cached_property
    def _by_column(self) -> Arrays:
        return sparse.arrays(sparse.transposed(self.last))


class Gram(Links):
    """`last' @ last`, where `first` is that transpose."""

    @classmethod
    def of(cls, matrix: Sparse) -> "Gram":
        return cls(matrix, sparse.transposed(matrix))

    @cached_property
    def _by_column(self) -> Arrays:
        return self._first


def identity(like: Sparse) -> Arrays:
    """With as many rows."""
    size = like.shape[0]
    return np.arange(size + 1), np.arange(size, dtype=np.uint32), np.ones(size, like.dtype)


def following(rows: Array, sources: Array, weights: Array, links: Arrays) -> Adder:
    """Adds weights[t] * links[sources[t]] to row rows[t]. The tiles must come in order."""
    indptr, cols, values = links
    cursors, stops = indptr[sources], indptr[1:][sources]
    return lambda tile, start: add_entries(tile, start, rows, weights, cursors, stops, cols, values)


@jit()
def add_entries(
    tile: Array,
    start: int,
    rows: Array,
    weights: Array,
    cursors: Array,
    stops: Array,
    cols: Array,
    values: Array,
) -> None:
    """Each cursor moves past the entries that lie in this tile."""
    first, end = np.uint64(start), np.uint64(start + len(tile))
    for t in range(len(rows)):
        at, stop, row = np.uint64(cursors[t]), np.uint64(stops[t]), np.uint64(rows[t])
        weight = weights[t]
        while at < stop and cols[at] < end:
            tile[cols[at] - first, row] += weight * values[at]
            at += np.uint64(1)
        cursors[t] = at


@compiled
def row_products(
    a_indptr: Array,
    a_cols: Array,
    a_values: Array,
    a_rows: Array,
    b_indptr: Array,
    b_cols: Array,
    b_values: Array,
    b_rows: Array,
    width: int,
) -> Array:
    """A[a_rows[t]] . B[b_rows[t]], for two sparse matrices of this width."""
    out, dense, start, stop = np.zeros(len(a_rows)), np.zeros(width), 0, 0
    for t in range(len(a_rows)):
        a_row, b_row = a_rows[t], b_rows[t]
        if t == 0 or b_row != b_rows[t - 1]:  # assigning to dense[cols] takes seconds to compile
            for at in range(start, stop):
                dense[b_cols[at]] = 0
            start, stop = b_indptr[b_row], b_indptr[b_row + 1]
            for at in range(start, stop):
                dense[b_cols[at]] = b_values[at]
        for at in range(a_indptr[a_row], a_indptr[a_row + 1]):
            out[t] += a_values[at] * dense[a_cols[at]]
    return out
