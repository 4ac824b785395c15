"""What the solver's loop needs from an objective."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic, Protocol, Self, TypeVar

from boxnorm.linalg.factors import Array

MAX_TRIES = 40


@dataclass(frozen=True)
class Outline:
    """The short side of a point, from which an optimizer can solve for the rest.

    It lives on the driver and does not grow with the rows, so it outlives any worker and fits in a
    checkpoint. `directions` has a column for the offsets or the mean task, and then the singular
    vectors. It is all in the data's units.
    """

    spectrum: Array
    directions: Array
    mean: float = 0.0

    def truncated(self, rank: int) -> "Outline":
        return replace(
            self, spectrum=self.spectrum[:rank], directions=self.directions[:, : 1 + rank]
        )

    def outline(self) -> "Outline":
        return self


class Point(Protocol):
    """An iterate, whose long side may lie on the workers."""

    @property
    def spectrum(self) -> Array: ...

    @property
    def rank(self) -> int: ...

    def outline(self) -> Outline: ...

    def truncated(self, rank: int) -> Self:
        """With the leading components alone."""


Start = Point | Outline
P = TypeVar("P", bound=Point)


@dataclass(frozen=True)
class Inspection(Generic[P]):
    """How good a point is.

    `gap` estimates the relative duality gap and may be too low. When a rank cap binds (`capped`)
    it is the gap within the point's own subspaces, which shows stationarity and not optimality.
    `gradient` is whatever the optimizer found out on the way and wants back for its next step.

    In single precision, `recompute` gives the objective in double, from sums of squares alone.
    """

    point: P
    objective: float
    gap: float
    rank: int
    capped: bool
    gradient: object
    recompute: Callable[[], float] | None = None


class Optimizer(Protocol[P]):
    """Steps on a loss plus a penalty, over points of type P. No method changes its arguments."""

    def start(self, warm: P | None) -> P:
        """A first point, near `warm` if given. That may come from other settings or cells."""

    def inspect(self, point: P, careful: bool = False) -> Inspection[P]:
        """If a certificate is near, it pays to be `careful` in looking for missed components."""

    def certify(self, inspection: Inspection[P], tol: float) -> float | None:
        """A gap that is never too low. It is tightened until it passes `tol`, if it can.

        None if the problem is not convex. The inspection's `gap` is then the length of a step.
        """

    def needs_prox_step(self, point: P, grew: bool) -> bool:
        """Whether a search's trial should take one. Where refinement does the descending, a prox
        step only serves to raise the rank. `grew` is false once one has failed to."""

    def prox_step(self, inspection: Inspection[P], alone: bool) -> P:
        """One proximal gradient step. Unless it stands `alone`, refinement follows it."""

    def refine(self, point: P) -> P:
        """One refinement of descent at the point's own rank."""

    def extrapolate(self, point: P, previous: P, momentum: float) -> P:
        """point + momentum * (point - previous)."""

    def threshold(self, point: P, rank: int) -> P:
        """The point's leading components alone."""

    def recover(self, outline: Outline) -> P:
        """A point with about this outline, which may come from other settings or cells."""

    def in_double_precision(self) -> Self | None:
        """The same optimizer, or None if this one already works in double precision."""


def backtrack(attempt: Callable[[float], tuple[P, float]], step: float) -> tuple[P | None, float]:
    """The first prox step that is short enough to descend, and the length to try next time.

    `attempt` takes a step and also returns the loss's curvature along it. The step that is safe for
    any direction is throttled by the stiffest one, and far too short.
    """
    for _ in range(MAX_TRIES):
        point, curvature = attempt(step)
        if step * curvature <= 1:
            return point, min(4 * step, 0.8 / curvature) if curvature else step
        step = min(step / 2, 0.8 / curvature)
    return None, step
