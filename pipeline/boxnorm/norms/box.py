"""The box norm, and the k-support norm as its special case."""

from dataclasses import dataclass, field

import numpy as np

from boxnorm.errors import InputError
from boxnorm.norms.theta import Step, ThetaNorm, Vector, spend_budget


@dataclass(frozen=True)
class Box(ThetaNorm):
    """The box norm: a <= theta_i <= b, and sum (theta_i - a) <= k * (b - a).

    This is the papers' set with c = d*a + k*(b - a). Written with k it does not depend on the
    length d, so a truncated spectrum needs no padding. Norm, dual and prox cost O(d log d) on a
    vector, and one SVD more on a matrix.

    Parameters
    ----------
    k : float
        How many weights can reach `b`; any real number from 1.
    a, b : float
        The bounds on each weight, with 0 <= a < b.

    Examples
    --------
    >>> Box(k=1, a=0.25).norm([1.0, 0.0])
    1.0
    """

    k: float
    a: float = 0.0
    b: float = 1.0

    def __post_init__(self) -> None:
        if not 1 <= self.k < np.inf:
            raise InputError(f"k must be a finite number, at least 1; got {self.k}")
        if not 0 <= self.a < self.b < np.inf:
            raise InputError(f"the box norm needs 0 <= a < b; got a={self.a} and b={self.b}")

    def _theta(self, sizes: Vector, lam: Step = 0.0) -> Vector:
        return spend_budget(sizes, lam, self.a, self.b, self.k * (self.b - self.a))

    def _squared_dual(self, sizes: Vector) -> float:
        squares = np.sort(sizes**2)[::-1]
        share = np.clip(self.k - np.arange(len(squares)), 0.0, 1.0)
        return float(squares @ (self.a + (self.b - self.a) * share))


@dataclass(frozen=True)
class KSupport(Box):
    """The k-support norm: the box norm with a = 0 and b = 1.

    It runs from the l1 norm at k = 1 to the l2 norm at k = d; on a matrix, from the trace norm to
    the Frobenius norm.

    Examples
    --------
    >>> KSupport(k=1).norm([3.0, -4.0]), KSupport(k=2).norm([3.0, -4.0])
    (7.0, 5.0)
    """

    a: float = field(default=0.0, init=False, repr=False)
    b: float = field(default=1.0, init=False, repr=False)
