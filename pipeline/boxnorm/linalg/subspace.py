"""The range finder of the randomized SVD, for a matrix M that is known only through M'M @ X.

See Halko, Martinsson and Tropp, "Finding Structure with Randomness", SIAM Review 2011.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from boxnorm.linalg.factors import Array, inner

Gram = Callable[[Array], Array]  # X -> M'M @ X, in the same shape
Matrix = NDArray[np.float64]


def principal_axes(gram: Matrix, floor: float = 0.0) -> tuple[Matrix, Matrix]:
    """X's singular values above `floor` times the largest, and their right vectors, from X'X."""
    squares, axes = np.linalg.eigh(gram)
    kept = np.flatnonzero(squares > floor**2 * squares.max(initial=0.0))[::-1]
    return np.sqrt(squares[kept]), axes[:, kept]


def singular_values(gram: Matrix) -> Matrix:
    """X's singular values, largest first, from X'X."""
    return np.sqrt(np.maximum(np.linalg.eigvalsh(gram)[::-1], 0.0))


def deflated(x: Array, basis: Array) -> Array:
    """The part of x that is orthogonal to an orthonormal basis."""
    return x - basis @ (basis.T @ x) if basis.size else x


def whitener(x: Array, least: float = 0.0) -> Array:
    """The T that makes x @ T orthonormal. It drops what rounding or a size below `least` hides."""
    sizes, axes = principal_axes(inner(x, x), floor=2 * np.finfo(x.dtype).eps ** 0.5)
    return (axes / sizes)[:, sizes > least].astype(x.dtype)


def orthonormal(x: Array, basis: Array) -> Array:
    """An orthonormal basis of what x adds to an orthonormal `basis`.

    The second pass removes the rounding error of the first. A direction that it halves was nothing
    but that error.
    """
    for least in (0.0, 0.5):
        x = deflated(x, basis)
        x = x @ whitener(x, least)
    return x


def leading_directions(gram: Gram, start: Array, basis: Array, steps: int) -> Array:
    """Subspace iteration from `start` towards M's leading right vectors outside of `basis`.

    The values of a sparse noisy M fall slowly, which is the worst case for plain powers. So this
    runs Chebyshev's recurrence, which damps all that lies below the block's own Rayleigh quotients.
    """
    block = deflated(start, basis)
    previous = np.zeros_like(block)
    for _ in range(steps):
        whitening = whitener(block)
        block, previous = block @ whitening, previous @ whitening
        if not block.size:
            break
        image = gram(block)
        middle = 0.45 * float(np.median(np.einsum("ij,ij->j", block, image)))
        block, previous = deflated(image - middle * block, basis) - middle**2 / 4 * previous, block
    return orthonormal(block, basis)
