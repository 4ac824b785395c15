"""The penalties g(s) = lam * Omega(s) on singular values s, as the solver sees them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from boxnorm.norms.box import Box, KSupport
from boxnorm.norms.names import named
from boxnorm.norms.ordered import Ordered
from boxnorm.norms.theta import Step, ThetaNorm, Vector


@dataclass(frozen=True)
class Penalty(ABC):
    """A convex function of a spectrum. Every `s` below is >= 0."""

    lam: float

    @abstractmethod
    def value(self, s: Vector) -> float:
        """g(s)."""

    @abstractmethod
    def prox(self, s: Vector, step: Step) -> Vector:
        """The x that minimises sum (x - s)^2 / (2 * step) + g(x). A fit to clicks has a step for
        each entry; any other has one for all."""

    @abstractmethod
    def ridge(self, s: Vector) -> Vector:
        """g'(s_i) / s_i for s > 0: the weights of the quadratic that touches g at s from above."""

    @abstractmethod
    def conjugate(self, s: Vector) -> float:
        """g*(s), for s in its domain."""

    @abstractmethod
    def dual_scale(self, s: Vector, slope: float, curvature: float) -> float:
        """The t that maximises t * slope - t^2 * curvature / 2 - g*(t * s), for slope > 0."""

    def dual_value(self, s: Vector, slope: float, curvature: float) -> float:
        """That maximum over t >= 0: the best lower bound along the ray of one dual point."""
        if slope <= 0:
            return 0.0
        t = self.dual_scale(s, slope, curvature)
        return t * slope - t * t * curvature / 2 - self.conjugate(t * s)

    def in_units(self, unit: float, weight: float) -> Self:
        """s -> g(unit * s) / (weight * unit^2), for values / unit and weights / weight."""
        return replace(self, lam=self.lam / weight)

    def split(self, size: int | None) -> tuple["Penalty | None", float]:
        """(h, v) with g(W) = min over Z + V = W of h(Z) + |V|^2 / (2 v).

        Z has low rank and V is diffuse. An h of None stands for Z = 0, and a variance v of 0 for
        V = 0. `size` is the number of singular values, or None if V must not take all of W.
        """
        return self, 0.0


@named("trace", has_level=True)
@dataclass(frozen=True)
class Trace(Penalty):
    """lam * sum s."""

    def value(self, s: Vector) -> float:
        return self.lam * float(s.sum())

    def prox(self, s: Vector, step: Step) -> Vector:
        return np.maximum(s - step * self.lam, 0.0)

    def ridge(self, s: Vector) -> Vector:
        return self.lam / s

    def conjugate(self, s: Vector) -> float:
        return 0.0

    def dual_scale(self, s: Vector, slope: float, curvature: float) -> float:
        return 1 / max(curvature / slope, s.max(initial=0.0) / self.lam)

    def in_units(self, unit: float, weight: float) -> Self:
        return replace(self, lam=self.lam / (unit * weight))


@dataclass(frozen=True)
class ElasticNet(Penalty):
    """lam * (sum s + (gamma / 2) * sum s^2), for gamma > 0."""

    gamma: float

    def value(self, s: Vector) -> float:
        return self.lam * float(s.sum() + self.gamma / 2 * (s @ s))

    def prox(self, s: Vector, step: Step) -> Vector:
        return np.maximum(s - step * self.lam, 0.0) / (1 + step * self.lam * self.gamma)

    def ridge(self, s: Vector) -> Vector:
        return self.lam * (1 / s + self.gamma)

    def conjugate(self, s: Vector) -> float:
        return float(np.sum(np.maximum(s - self.lam, 0.0) ** 2)) / (2 * self.lam * self.gamma)

    def dual_scale(self, s: Vector, slope: float, curvature: float) -> float:
        # The derivative in t is the least of d + 1 lines, one for each number of values that t
        # lifts above lam. Its root is therefore the least of their roots.
        s = np.sort(s)[::-1]
        heights = slope + np.cumsum(s) / self.gamma
        falls = curvature + np.cumsum(s * s) / (self.lam * self.gamma)
        return float((heights / falls).min(initial=slope / curvature))

    def in_units(self, unit: float, weight: float) -> Self:
        return replace(self, lam=self.lam / (unit * weight), gamma=self.gamma * unit)


class Quadratic(Penalty):
    """Half a squared norm, times lam. Its conjugate is quadratic along every ray."""

    def dual_scale(self, s: Vector, slope: float, curvature: float) -> float:
        return slope / (curvature + 2 * self.conjugate(s))


@named("frobenius")
@dataclass(frozen=True)
class Frobenius(Quadratic):
    """(lam / 2) * sum s^2."""

    def value(self, s: Vector) -> float:
        return self.lam / 2 * float(s @ s)

    def prox(self, s: Vector, step: Step) -> Vector:
        return s / (1 + step * self.lam)

    def ridge(self, s: Vector) -> Vector:
        return np.full_like(s, self.lam)

    def conjugate(self, s: Vector) -> float:
        return float(s @ s) / (2 * self.lam)

    def split(self, size: int | None) -> tuple[Penalty | None, float]:
        return (self, 0.0) if size is None else (None, 1 / self.lam)


@dataclass(frozen=True)
class SquaredNorm(Quadratic):
    """(lam / 2) * norm(s)^2."""

    norm: ThetaNorm

    def value(self, s: Vector) -> float:
        return self.lam / 2 * self.norm._squared(s)

    def prox(self, s: Vector, step: Step) -> Vector:
        theta = self.norm._theta(np.abs(s), step * self.lam)
        return s * (theta / (theta + step * self.lam))

    def ridge(self, s: Vector) -> Vector:
        return self.lam / self.norm._theta(s)

    def conjugate(self, s: Vector) -> float:
        return self.norm._squared_dual(s) / (2 * self.lam)


@dataclass(frozen=True)
class SquaredBox(SquaredNorm):
    """The same for a box or k-support norm, which splits."""

    norm: Box

    def split(self, size: int | None) -> tuple[Penalty | None, float]:
        k, a, b = self.norm.k, self.norm.a, self.norm.b
        if size is not None and k >= size:
            return None, b / self.lam
        return SquaredBox(self.lam / (b - a), KSupport(k)), a / self.lam


@named("elastic-net", has_level=True)
def elastic_net(lam: float, gamma: float) -> Penalty:
    return ElasticNet(lam, gamma) if gamma else Trace(lam)


@named("k-support", has_level=True)
def k_support(lam: float, k: float) -> Penalty:
    return SquaredBox(lam, KSupport(k))


@named("box", has_level=True)
def box(lam: float, k: float, a: float, b: float) -> Penalty:
    return SquaredBox(lam, Box(k, a, b))


@named("ordered", for_matrices=False)  # on singular values it is the trace norm
def ordered(lam: float) -> Penalty:
    return SquaredNorm(lam, Ordered())
