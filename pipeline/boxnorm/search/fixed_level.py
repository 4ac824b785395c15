"""The box norm, held at a level instead of a lam.

At a solution every small component is shrunk by the same amount, the *level*, which is the trace
norm's lam. The best level depends on the noise alone. The lam of a squared norm that gives it also
depends on k and on the solution, by orders of magnitude, and so is a poor thing to search over.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from boxnorm.norms import KSupport, Penalty, Trace
from boxnorm.norms.theta import Step, Vector


@dataclass(frozen=True)
class FixedLevel(Trace):
    """Steps as the k-support penalty does whose level is `lam` at the current spectrum.

    A fixed point solves the problem for `squared_lam` of its own spectrum, with this
    `diffuse_variance`. The value and the dual are the trace norm's, and mean nothing unless k = 1.
    """

    k: float
    diffuse_variance: float

    def squared_lam(self, z: Vector) -> float:
        """The lam of the k-support penalty that has this level at the low-rank spectrum z > 0."""
        return float(self.lam / z.min() * KSupport(self.k).theta(z).min())

    def ridge(self, s: Vector) -> Vector:
        variance = np.maximum(s / self.lam - self.diffuse_variance, 0.0)  # that of k = 1
        if self.k > 1 and (kept := variance > 0).any():
            theta = KSupport(self.k).theta(low_rank := variance[kept])
            variance[kept] = theta * (low_rank.min() / theta.min())
        return 1 / (variance + self.diffuse_variance)

    def prox(self, s: Vector, step: Step) -> Vector:
        x = np.maximum(
            super().prox(s, step), s * (self.diffuse_variance / (self.diffuse_variance + step))
        )
        kept = x > 0
        x[kept] = s[kept] / (1 + step * self.ridge(x[kept]))
        return x

    def in_units(self, unit: float, weight: float) -> Self:
        return replace(
            super().in_units(unit, weight), diffuse_variance=self.diffuse_variance * weight
        )

    def split(self, size: int | None) -> tuple[Penalty | None, float]:
        return replace(self, diffuse_variance=0.0), self.diffuse_variance
