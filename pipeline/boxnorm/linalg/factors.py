"""Tall dense factors, laid out for the compiled loops.

Rows are padded with zeros to whole cache lines and start on one, so that a vector load never
straddles two lines or needs a mask.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]

LINE = 64  # bytes
PIECE = 1 << 17  # entries that fit in the second-level cache


def padded(width: int, dtype: DTypeLike) -> int:
    """The least number of columns, from `width` up, that fills whole lines."""
    lanes = LINE // np.dtype(dtype).itemsize
    return max(-(-width // lanes), 1) * lanes


def empty(height: int, width: int, dtype: DTypeLike) -> Array:
    """An uninitialised factor with at least `width` columns."""
    width = padded(width, dtype)
    size = height * width * np.dtype(dtype).itemsize
    memory = np.empty(size + LINE, np.uint8)
    return np.ndarray((height, width), dtype, memory, offset=-address(memory) % LINE)


def address(x: Array) -> int:
    return x.__array_interface__["data"][0]


def zeros(height: int, width: int, dtype: DTypeLike) -> Array:
    """A factor of zeros with at least `width` columns."""
    out = empty(height, width, dtype)
    out.fill(0)
    return out


def join(*parts: Array, dtype: DTypeLike | None = None) -> Array:
    """A new factor that holds the parts side by side."""
    width = sum(part.shape[1] for part in parts)
    out, start = empty(len(parts[0]), width, dtype or parts[0].dtype), 0
    for part in parts:
        out[:, start : start + part.shape[1]] = part
        start += part.shape[1]
    out[:, width:] = 0
    return out


def is_factor(x: Any) -> bool:
    if not (isinstance(x, np.ndarray) and x.ndim == 2 and x.dtype.kind == "f" and x.flags.carray):
        return False
    return x.shape[1] == padded(x.shape[1], x.dtype) and not address(x) % LINE


def laid_out(matrix: Array) -> Array:
    """The matrix as a factor, copied only if it is not one yet."""
    return matrix if is_factor(matrix) else join(matrix)


def product(factor: Array, mix: Array) -> Array:
    """factor @ mix as a new factor. The columns of `factor` past the rows of `mix` are ignored."""
    out = empty(len(factor), mix.shape[1], factor.dtype)
    return np.matmul(factor[:, : len(mix)], join(mix, dtype=factor.dtype), out=out)


def inner(x: Array, y: Array) -> NDArray[np.float64]:
    """x' @ y, ready to be summed over blocks in double precision."""
    return (x.T @ y).astype(np.float64)


def weighted_gram(x: Array, roots: Array) -> NDArray[np.float64]:
    """x' @ diag(roots^2) @ x, a piece at a time, so that the weighted copy stays in cache."""
    gram, height = np.zeros((x.shape[1], x.shape[1])), PIECE // max(x.shape[1], 1)
    for start in range(0, len(x), height):
        half = x[start : start + height] * roots[start : start + height, None]
        gram += half.T @ half
    return gram


def scaled(factor: Array, per_row: Array) -> Array:
    """diag(per_row) @ factor as a new factor."""
    return np.multiply(
        factor, per_row[:, None], out=empty(len(factor), factor.shape[1], factor.dtype)
    )


def reciprocal(x: Array) -> Array:
    """1 / x where x is positive, and 0 elsewhere."""
    return 1 / np.where(x > 0, x, np.inf)


def block_diagonal(first: Array, second: Array, dtype: DTypeLike = np.float64) -> Array:
    """[[first, 0], [0, second]]."""
    height, width = first.shape
    out = np.zeros((height + len(second), width + second.shape[1]), dtype)
    out[:height, :width], out[height:, width:] = first, second
    return out


def by_chunks(function: Callable[[Array], Array], x: Array, chunk: int) -> Array:
    """A linear map of x's columns, `chunk` at a time, so that its scratch space stays narrow."""
    parts = [x[:, start : start + chunk] for start in range(0, max(x.shape[1], 1), chunk)]
    images = [function(part)[:, : part.shape[1]] for part in parts]
    return images[0] if len(images) == 1 else np.hstack(images)
