"""Compiled loops over the columns of X, which is given as the three arrays of a CSC matrix.

A column that stores every row is read without its indices, so a dense X needs none. Such a column
is centred entry by entry. Any other is centred in the sums, which leaves its zeros unread.
"""

import numpy as np

from boxnorm.compiling import compiled, jit
from boxnorm.linalg.factors import Array

inlined = jit(inline="always")  # a call would cost more than a short column does


@compiled
def combination(
    data: Array, indices: Array, indptr: Array, shift: Array, columns: Array, w: Array, n: int
) -> Array:
    """(X - shift)[:, columns] @ w, of length n. A zero in w costs nothing."""
    out, offset = np.zeros(n), 0.0
    for at, j in enumerate(columns):
        if w[at]:
            offset += subtract_column(data, indices, indptr, j, shift[j], -w[at], out)
    return out + offset


@compiled
def column_products(
    data: Array, indices: Array, indptr: Array, shift: Array, columns: Array, c: Array, u: Array
) -> Array:
    """(c * u) @ (X - shift)[:, columns]."""
    out, total = np.empty(len(columns)), np.sum(c * u)
    for at, j in enumerate(columns):
        out[at] = column_product(data, indices, indptr, j, shift[j], c, u, total)
    return out


@compiled
def coordinate_descent(
    data: Array,
    indices: Array,
    indptr: Array,
    shift: Array,
    scale: Array,
    curvature: Array,
    c: Array,
    y: Array,
    start: Array,
    level: float,
    ridge: float,
    tol: float,
    max_sweeps: int,
) -> Array:
    """The w that minimises sum c (y - Z w)^2 / 2 + sum h(w), from `start`.

    h is the reverse Huber function: level * |w| up to t = level / ridge, and
    ridge * (w^2 + t^2) / 2 beyond. With a ridge of 0 this is the lasso.

    Z is (X - shift) / scale, where `shift` is the weighted mean or zero, and `curvature` is
    sum c Z^2 for each column. Sweeps over the coefficients that are not zero alternate with one
    over all, until that lowers the objective by less than about the share `tol`.
    """
    w, mass = start.copy(), c.sum()
    residual = y.copy()  # the true one is this plus `offset`, which sparse columns leave
    offset = 0.0
    everything = np.flatnonzero(curvature)
    for j in np.flatnonzero(w):
        offset += subtract_column(data, indices, indptr, j, shift[j], w[j] / scale[j], residual)
    columns, is_whole, enough = everything, True, 0.0
    for _ in range(max_sweeps):
        decrease = 0.0
        for j in columns:
            # An offset arises only if X and y are centred, and the true residual then sums to 0.
            pull = column_product(data, indices, indptr, j, shift[j], c, residual, -offset * mass)
            pull = pull / scale[j] + curvature[j] * w[j]
            if w[j] == 0 and abs(pull) <= level * (1 + 1e-9):  # or rounding would admit duplicates
                continue
            size = min((abs(pull) - level) / curvature[j], abs(pull) / (curvature[j] + ridge))
            move = np.sign(pull) * max(size, 0.0) - w[j]
            offset += subtract_column(data, indices, indptr, j, shift[j], move / scale[j], residual)
            w[j] += move
            decrease += (curvature[j] + ridge) * move * move
        if is_whole:
            enough = tol * abs(np.sum(c * y * (residual + offset)))
            if decrease <= enough:
                break
            columns, is_whole = np.flatnonzero(w), False
        elif decrease <= enough / 2:
            columns, is_whole = everything, True
    return w


@inlined
def column_product(
    data: Array, indices: Array, indptr: Array, j: int, shift: float, c: Array, u: Array, cu: float
) -> float:
    """(c * u) @ (column j - shift), given the sum `cu` of c * u."""
    first, last, total = np.uintp(indptr[j]), np.uintp(indptr[j + 1]), 0.0
    if last - first == len(u):
        for i in range(np.uintp(len(u))):
            total += c[i] * (data[first + i] - shift) * u[i]
    else:
        total = -shift * cu
        for at in range(first, last):
            row = np.uintp(indices[at])
            total += c[row] * data[at] * u[row]
    return total


@inlined
def subtract_column(
    data: Array, indices: Array, indptr: Array, j: int, shift: float, times: float, out: Array
) -> float:
    """out -= times * (column j - shift), but for a constant, which is returned to be added."""
    first, last, constant = np.uintp(indptr[j]), np.uintp(indptr[j + 1]), 0.0
    if last - first == len(out):
        for i in range(np.uintp(len(out))):
            out[i] -= times * (data[first + i] - shift)
    else:
        constant = times * shift
        for at in range(first, last):
            out[np.uintp(indices[at])] -= times * data[at]
    return constant
