"""SciPy's compressed sparse rows, on the compiled loops."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from boxnorm.linalg import factors
from boxnorm.linalg.factors import Array
from boxnorm.linalg.kernels import vector

Sparse: TypeAlias = scipy.sparse.csr_array
Arrays = tuple[NDArray[np.int64], NDArray[np.uint32], Array]  # indptr, cols, values


def csr(indptr: Array, cols: Array, values: Array, n_cols: int) -> Sparse:
    """With indices of 32 bits where they will do. Each row's columns must rise."""
    index = np.int32 if len(cols) < 2**31 else np.int64
    cols = cols.view(np.int32) if cols.dtype == np.uint32 else cols
    parts = values, cols.astype(index, copy=False), indptr.astype(index, copy=False)
    return Sparse(parts, shape=(len(indptr) - 1, n_cols))


def arrays(matrix: Sparse) -> Arrays:
    """In the types that the loops are compiled for."""
    cols = matrix.indices.astype(np.int32, copy=False).view(np.uint32)
    return matrix.indptr.astype(np.int64), cols, matrix.data


def rows_of(matrix: Sparse) -> NDArray[np.int64]:
    """The row of each entry."""
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def with_values(matrix: Sparse, values: Array) -> Sparse:
    """Other values in the same cells."""
    return Sparse((values, matrix.indices, matrix.indptr), shape=matrix.shape)


def scaled(matrix: Sparse, per_row: Array, per_col: Array) -> Sparse:
    """diag(per_row) @ matrix @ diag(per_col), in the type of `per_row`."""
    values = np.repeat(per_row, np.diff(matrix.indptr))
    values *= per_col.take(matrix.indices)
    values *= matrix.data
    return with_values(matrix, values)


def take_rows(matrix: Sparse, rows: Array) -> Sparse:
    """matrix[rows], with an empty row for each -1."""
    starts = matrix.indptr[rows]
    counts = (matrix.indptr[rows + 1] - starts) * (rows >= 0)
    indptr = np.append(0, counts.cumsum())
    entries = np.repeat(starts - indptr[:-1], counts) + np.arange(indptr[-1])
    return csr(indptr, matrix.indices[entries], matrix.data[entries], matrix.shape[1])


def stacked(matrices: Sequence[Sparse]) -> Sparse:
    return scipy.sparse.vstack(matrices, format="csr")


def transposed(matrix: Sparse) -> Sparse:
    return matrix.T.tocsr()


def times(matrix: Sparse, right: Array) -> Array:
    """matrix @ right, as a padded factor. Both have one type."""
    right = factors.laid_out(right)
    out = factors.zeros(matrix.shape[0], right.shape[1], right.dtype)
    vector.multiply(*arrays(matrix), right, out)
    return out


def transposed_times(matrix: Sparse, left: Array) -> Array:
    """matrix' @ left, as a padded factor. Both have one type."""
    left = factors.laid_out(left)
    out = factors.zeros(matrix.shape[1], left.shape[1], left.dtype)
    vector.multiply_transposed(*arrays(matrix), left, out)
    return out
