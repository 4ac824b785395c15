"""The family that the box, k-support and ordered norms belong to."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from boxnorm.errors import InputError

Vector = NDArray[np.float64]
Reals = NDArray[np.floating[Any]]
Step = float | Vector  # one for all entries, or one for each

# Beside an entry of size 1, a smaller one than this counts as zero: its square would underflow.
NEGLIGIBLE = 1e-150


class ThetaNorm(ABC):
    """A norm given by a convex set of positive weights theta.

        norm(w)^2 = min over theta of sum w_i^2 / theta_i
        dual(u)^2 = max over theta of sum theta_i * u_i^2

    A subclass describes its set through `_theta` and `_squared_dual`. If the set is symmetric, a
    2-D argument means the same norm of the matrix's singular values.

    The public methods check their arguments. Those with an underscore take a float vector >= 0 on
    trust, and are what the penalties call in each round of the solver.

    They compute in double precision, and return a float32 array for a float32 argument.

    See McDonald, Pontil and Stamos, "New Perspectives on k-Support and Cluster Norms", JMLR 2016.
    """

    spectral: ClassVar[bool] = True

    @abstractmethod
    def _theta(self, sizes: Vector, lam: Step = 0.0) -> Vector: ...

    @abstractmethod
    def _squared_dual(self, sizes: Vector) -> float: ...

    def _squared(self, sizes: Vector) -> float:
        theta = self._theta(sizes)
        used = theta > 0
        return float(np.sum(sizes[used] ** 2 / theta[used]))

    def theta(self, sizes: ArrayLike, lam: float = 0.0) -> Reals:
        """The weights that minimise sum sizes^2 / (theta + lam); of a matrix, for its spectrum."""
        check_lam(lam)
        return in_precision_of(sizes, self._theta(self._sizes(sizes), float(lam)))

    def squared(self, sizes: ArrayLike) -> float:
        """The squared norm of a vector or matrix."""
        return self._squared(self._sizes(sizes))

    def squared_dual(self, sizes: ArrayLike) -> float:
        """The squared dual norm of a vector or matrix."""
        return self._squared_dual(self._sizes(sizes))

    def norm(self, w: ArrayLike) -> float:
        """The norm of a vector or matrix, not squared."""
        sizes, unit = relative(self._sizes(w))
        return unit * self._squared(sizes) ** 0.5

    def dual(self, u: ArrayLike) -> float:
        """The dual norm of a vector or matrix, not squared."""
        sizes, unit = relative(self._sizes(u))
        return unit * self._squared_dual(sizes) ** 0.5

    def prox(self, w: ArrayLike, lam: float) -> Reals:
        """The x that minimises |x - w|^2 / 2 + (lam / 2) * norm(x)^2."""
        check_lam(lam)
        return in_precision_of(w, self._prox(self._checked(w), float(lam)))

    def _prox(self, point: Vector, lam: float) -> Vector:
        if lam == 0:
            return point.copy()
        if point.ndim == 2:
            left, values, right = np.linalg.svd(point, full_matrices=False)
            return (left * self._prox(values, lam)) @ right
        theta = self._theta(np.abs(point), lam)
        return point * (theta / (theta + lam))

    def _sizes(self, w: ArrayLike) -> Vector:
        point = self._checked(w)
        sizes: Any = np.abs(point) if point.ndim == 1 else np.linalg.svd(point, compute_uv=False)
        return sizes

    def _checked(self, w: ArrayLike) -> Vector:
        try:
            # Objects are looked at one by one, since a cast would drop an imaginary part.
            given = np.asarray(w)
            if np.iscomplexobj(given.tolist() if given.dtype == object else given):
                raise TypeError("got complex ones")
            point = given.astype(np.float64, copy=False)
        except (TypeError, ValueError) as error:
            raise InputError(f"{type(self).__name__} takes real numbers; {error}") from None
        if point.ndim != 1 and not (self.spectral and point.ndim == 2):
            takes = "a vector or a matrix" if self.spectral else "a vector"
            raise InputError(f"{type(self).__name__} takes {takes}; got shape {point.shape}")
        if not np.isfinite(point).all():
            raise InputError(f"{type(self).__name__} takes finite numbers; got NaN or infinity")
        return point


def in_precision_of(argument: ArrayLike, result: Vector) -> Reals:
    return result.astype(np.float32) if np.asarray(argument).dtype == np.float32 else result


def check_lam(lam: float) -> None:
    if np.iscomplexobj(lam) or not 0 <= lam < np.inf:
        raise InputError(f"lam must be a finite number, at least 0; got {lam}")


def relative(sizes: Vector) -> tuple[Vector, float]:
    """The sizes as fractions of the largest, and that largest."""
    unit = float(sizes.max(initial=0.0)) or 1.0
    fractions = sizes / unit
    return np.where(fractions < NEGLIGIBLE, 0.0, fractions), unit


def spend_budget(sizes: Vector, lam: Step, low: float, high: float, budget: float) -> Vector:
    """clip(alpha * sizes - lam, low, high), at the alpha where it exceeds `low` by `budget` in sum.

    The sum is piecewise linear in alpha, so bisecting its 2d kinks and interpolating is exact and
    costs O(d log d). Zeros take `low`; if the rest cannot use up the budget, they take `high`.
    """
    sizes, _ = relative(sizes)
    positive = sizes[sizes > 0]
    own = lam[sizes > 0] if isinstance(lam, np.ndarray) else lam
    kinks = np.sort(np.concatenate([(low + own) / positive, (high + own) / positive]))

    def excess(alpha: float) -> Vector:
        return np.minimum(np.maximum(alpha * sizes - (lam + low), 0.0), high - low)

    after = bisect_left(kinks, budget, key=lambda alpha: excess(alpha).sum())
    if after == len(kinks):
        return np.where(sizes > 0, high, low)
    under, over = excess(kinks[after - 1] if after else 0.0), excess(kinks[after])
    return low + under + (over - under) * ((budget - under.sum()) / (over.sum() - under.sum()))
