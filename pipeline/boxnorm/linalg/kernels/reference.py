"""What the passes in `vector.py` compute, in plain NumPy on dense matrices. Tests compare the two.

`values` and `weights` are (rows, columns), with weight 0 where no cell is observed. `left` is
(rows, width), and `right` is (columns, width). Three passes need no function here:

    multiply             values @ right
    multiply_transposed  values.T @ left
    pair_products        (left @ right.T)[rows, cols]
"""

import numpy as np

from boxnorm.linalg.factors import Array
from boxnorm.linalg.kernels.vector import Ridge


def residuals(values: Array, weights: Array, mean: float, left: Array, right: Array) -> Array:
    """The weighted errors R. The loss's negative gradients are R @ right and R' @ left."""
    return weights * (values - mean - left @ right.T)


def refine_rows(
    values: Array, weights: Array, mean: float, left: Array, right: Array, ridge: Ridge
) -> Array:
    """`left` after each row has taken a Newton step in the plane of two directions.

    On the transposed problem this is the columns' step: `column_directions`, `column_curvatures`
    and `move_columns`. The pseudo-inverse stands for the vector code's care with a flat plane.
    """
    moved, errors = left.copy(), residuals(values, weights, mean, left, right)
    is_anchor = np.arange(left.shape[1]) == ridge.anchor
    for i in range(len(left)):
        penalty = ridge.strength[i] * ridge.weights
        negative_gradient = errors[i] @ right - penalty * ridge.deviation[i]
        hessian = (right.T * weights[i]) @ right + np.diag(penalty)
        preconditioned = negative_gradient / (ridge.mass[i] * ridge.unit_curvature + penalty)
        plane = np.array([np.where(is_anchor, 0, preconditioned), is_anchor]) * (penalty > 0)
        steps = np.linalg.pinv(plane @ hessian @ plane.T) @ plane @ negative_gradient
        moved[i] += ridge.relaxation * steps @ plane
    return moved
