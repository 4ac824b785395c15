"""Huber's loss of an error e: e^2 / 2 up to |e| = delta, and delta (|e| - delta / 2) beyond.

It is the least of (e - o)^2 / 2 + delta |o| over an excess o. With each o held at its best for the
present point, what remains is the squared loss of the *working values* y - o. That lies above
Huber's loss and touches it there. So a solver for the squared loss descends on Huber's, if it
refreshes the working values between its steps.

Everything here is for one block, with an entry for each value. A value of weight c has a weighted
residual of at most its `limit`, c * delta.
"""

from dataclasses import dataclass

import numpy as np

from boxnorm.execution import Summed
from boxnorm.linalg.factors import Array, reciprocal
from boxnorm.norms import Penalty


def working_values(predictions: Array, values: Array, delta: Array | float) -> Array:
    return predictions + np.clip(values - predictions, -delta, delta)


@dataclass
class Excess(Summed):
    """What the excesses o add to the squared loss of the working values, and to its dual."""

    loss: float  # sum limit * |o|
    slope: float  # sum residual * o
    overshoots: list[float]  # each block's largest |residual| / limit

    @classmethod
    def of(cls, excess: Array, residuals: Array, limits: Array) -> "Excess":
        """`residuals` are the weighted ones of the working values."""
        overshoot = (np.abs(residuals) * reciprocal(limits)).max(initial=0.0)
        return cls(float(limits @ np.abs(excess)), float(residuals @ excess), [float(overshoot)])

    def dual_value(
        self, penalty: Penalty, spectrum: Array, slope: float, curvature: float, working: float
    ) -> float:
        """A lower bound on the working objective, whose value is `working`, such that its relative
        gap holds for Huber's objective too.

        The other arguments are as for `Penalty.dual_value`. The dual point is scaled back until no
        residual is above its limit. One huge value makes nearly all of Huber's objective, so a
        small relative gap in that alone would say nothing of the fit.
        """
        if slope <= 0:
            return 0.0
        scale = min(
            penalty.dual_scale(spectrum, slope, curvature), 1 / max(*self.overshoots, 1e-300)
        )
        dual = scale * slope - scale**2 * curvature / 2 - penalty.conjugate(scale * spectrum)
        share = (dual + scale * self.slope) / (working + self.loss)
        return min(dual, share * working)
