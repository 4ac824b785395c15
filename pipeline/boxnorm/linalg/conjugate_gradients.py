"""Conjugate gradients on arrays of any shape."""

from collections.abc import Callable

import numpy as np

from boxnorm.linalg.factors import Array

Operator = Callable[[Array], Array]


def conjugate_gradients(
    times: Operator, b: Array, precondition: Operator, accuracy: float, most: int
) -> Array:
    """An x with times(x) near b. Every step lowers x'Ax/2 - b'x, so stopping early still descends.

    It stops when the preconditioned residual has fallen to the share `accuracy`. SciPy's version
    measures the plain residual, which says little when features are badly scaled, and costs more
    for each call than the small systems here do.
    """
    x, residual, direction, size = np.zeros_like(b), b, np.zeros_like(b), np.inf
    enough = None
    for _ in range(most):
        preconditioned = precondition(residual)
        size, previous = float(np.vdot(residual, preconditioned)), size
        enough = accuracy**2 * size if enough is None else enough
        if size <= enough:
            break
        direction = preconditioned + size / previous * direction
        image = times(direction)
        if (curvature := float(np.vdot(direction, image))) <= 0:
            break
        x, residual = x + size / curvature * direction, residual - size / curvature * image
    return x
