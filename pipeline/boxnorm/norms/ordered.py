"""The norm whose weights may only fall along the vector."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from boxnorm.norms.theta import Step, ThetaNorm, Vector, relative, spend_budget


@dataclass(frozen=True)
class Ordered(ThetaNorm):
    """The ordered norm: theta_1 >= ... >= theta_d > 0, and sum theta_i <= 1.

    It favours vectors whose sizes fall from first to last, such as the coefficients of ever longer
    lags, and equals the l1 norm on those. Singular values always fall, so on a matrix it would be
    the trace norm; it takes vectors only.
    """

    spectral: ClassVar[bool] = False

    def _theta(self, sizes: Vector, lam: Step = 0.0) -> Vector:
        from scipy.optimize import isotonic_regression  # slow to import, and needed only here

        pooled = isotonic_regression(relative(sizes)[0] ** 2, increasing=False).x
        return spend_budget(np.sqrt(pooled), lam, low=0.0, high=1.0, budget=1.0)

    def _squared_dual(self, sizes: Vector) -> float:
        running_mean = np.cumsum(sizes**2) / np.arange(1, len(sizes) + 1)
        return float(running_mean.max(initial=0.0))
