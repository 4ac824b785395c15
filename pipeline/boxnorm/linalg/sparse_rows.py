"""A sparse matrix that has been centred, as a whole or in groups of rows, and is never formed."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from boxnorm.linalg.factors import Array

Term = tuple[Array, Array]  # a factor for each row; and a vector for each group, or one for all


@dataclass(frozen=True)
class SparseRows:
    """Row i is stored[i] + the sum over the terms of factors[i] * vectors[group[i]]."""

    stored: csr_array
    terms: tuple[Term, ...]
    group: Array
    n_groups: int = 1

    @property
    def shape(self) -> tuple[int, int]:
        return self.stored.shape

    def __len__(self) -> int:
        return self.shape[0]

    def grouped(self, group: Array, n_groups: int) -> "SparseRows":
        """For rows whose terms have one vector for all. A group of -1 is the last."""
        return replace(self, group=group % n_groups, n_groups=n_groups)

    def with_constant(self, value: float) -> "SparseRows":
        """With a last column of this value. Unless 0, it needs a first term with factors of 1."""
        stored = self.stored
        wider = csr_array(
            (stored.data, stored.indices, stored.indptr), (len(self), self.shape[1] + 1)
        )
        terms = [(f, np.pad(vectors, ((0, 0), (0, 1)))) for f, vectors in self.terms]
        terms[0][1][:, -1] = value
        return replace(self, stored=wider, terms=tuple(terms))

    def minus(self, vectors: Array) -> "SparseRows":
        """Each row less its group's vector. The first term must have factors of 1."""
        (ones, own), *rest = self.terms
        return replace(self, terms=((ones, own - vectors), *rest))

    def with_last_rows(self, ends: Array, vectors: Array) -> "SparseRows":
        """Each group, whose rows stop before `ends`, followed by its vector as one more row."""
        stored, count = self.stored, len(self) + len(ends)
        indptr = np.insert(stored.indptr, ends, stored.indptr[ends])
        terms = [(np.insert(factors, ends, 0.0), own) for factors, own in self.terms]
        return SparseRows(
            csr_array((stored.data, stored.indices, indptr), (count, self.shape[1])),
            (*terms, (np.insert(np.zeros(len(self)), ends, 1.0), vectors)),
            np.insert(self.group, ends, np.arange(len(ends))),
            self.n_groups,
        )

    def __matmul__(self, thin: Array) -> Array:
        product = self.stored @ thin
        for factors, vectors in self.terms:
            product += factors[:, None] * self._by_row(vectors @ thin)
        return product

    def row_products(self, per_group: Array) -> Array:
        """Each row's dot product with its group's row of `per_group`."""
        products = self._spread @ self._for_each_group(per_group).ravel()
        for factors, vectors in self.terms:
            products += factors * self._by_row(np.einsum("...j,...j", vectors, per_group))
        return products

    def weighted_sums(self, weights: Array) -> Array:
        """Each group's sum of its rows times their weights."""
        sums = (weights @ self._spread).reshape(self.n_groups, self.shape[1])
        for factors, vectors in self.terms:
            sums += self._totals(weights * factors)[:, None] * vectors
        return sums

    def row_squares(self) -> Array:
        """Each row's squared length."""
        squares = self.stored.power(2).sum(axis=1)
        for factors, vectors in self.terms:
            own = self._spread @ self._for_each_group(vectors).ravel()
            squares += factors * (self.row_products(vectors) + own)
        return np.maximum(squares, 0.0)

    def column_squares(self, weights: Array) -> Array:
        """Each column's weighted sum of squares."""
        squares = weights @ self.stored.power(2)
        for factors, vectors in self.terms:
            own = ((weights * factors) @ self._spread).reshape(self.n_groups, self.shape[1])
            squares += np.sum(vectors * (self.weighted_sums(weights * factors) + own), axis=0)
        return np.maximum(squares, 0.0)

    def toarray(self) -> Array:
        offsets = (factors[:, None] * self._by_row(vectors) for factors, vectors in self.terms)
        return sum(offsets, self.stored.toarray())

    @cached_property
    def _spread(self) -> csr_array:
        """The stored entries, with each group in columns of its own: (rows, groups * columns)."""
        stored, width = self.stored, self.shape[1]
        columns = stored.indices + np.repeat(self.group * np.int64(width), np.diff(stored.indptr))
        return csr_array((stored.data, columns, stored.indptr), (len(self), self.n_groups * width))

    def _totals(self, values: Array) -> Array:
        return np.bincount(self.group, values, self.n_groups)

    def _for_each_group(self, values: Array) -> Array:
        return np.broadcast_to(values, (self.n_groups, *values.shape[1:]))

    def _by_row(self, values: Array) -> Array:
        return self._for_each_group(values)[self.group]


Rows = Array | SparseRows


def row_squares(x: Rows) -> Array:
    return x.row_squares() if isinstance(x, SparseRows) else np.einsum("ij,ij->i", x, x)


def column_squares(x: Rows, weights: Array) -> Array:
    if isinstance(x, SparseRows):
        return x.column_squares(weights)
    return np.einsum("i,ij,ij->j", weights, x, x)


def inner_products(x: Rows, other: Rows) -> Array:
    """x @ other', for two dense matrices or two sparse ones."""
    if not isinstance(other, SparseRows):
        return x @ other.T
    assert isinstance(x, SparseRows)
    products = (x.stored @ other.stored.T).toarray()
    for factors, vectors in x.terms:
        products += factors[:, None] * x._by_row(vectors @ other.stored.T)
    for factors, vectors in other.terms:
        products += other._by_row((x @ vectors.T).T).T * factors
    return products


def products_by_row(x: Rows, matrix: Array, rows: Array) -> Array:
    """The dot product of x[i] with matrix[rows[i]], for each i."""
    if isinstance(x, SparseRows):
        return x.grouped(rows, len(matrix)).row_products(matrix)
    return np.einsum("ij,ij->i", x, matrix[rows])
