"""The moving point of a solve, and the best one so far. They outlive the loss of a worker."""

from collections.abc import Callable
from math import inf
from typing import Generic, TypeVar

from boxnorm.errors import ClusterError
from boxnorm.execution import StateLost
from boxnorm.solver.optimizer import Inspection, Optimizer, Outline, P

R = TypeVar("R")

ROUNDING = 1e-5  # the share by which two equal objectives may differ in single precision
MAX_LOSSES = 10  # of workers, with no round finished in between


class Descent(Generic[P]):
    """`best` is the point with the lowest objective, `lowest`, since the last start.

    In single precision only its outline is kept, which saves a copy of the long factor: any rise
    there leads to a fresh start in double precision. `idle` counts the rounds since the objective
    or the gap last fell to a new low.
    """

    point: P
    has_point: bool
    warm: P | Outline | None  # what to make the point from, until there is one
    best: P | Outline | None
    is_at_best: bool  # whether `point` is as good as that, and has not moved since
    lowest: float
    smallest_gap: float
    idle: int
    previous: tuple[P, float] | None  # the last point and objective, for momentum
    age: int

    def __init__(self, optimizer: Optimizer[P], warm: P | Outline | None) -> None:
        self.optimizer = optimizer
        self._start_from(warm)

    def surviving(self, work: Callable[[], R]) -> R:
        """Do the work. If a worker takes its rows away meanwhile, rebuild them and do it again."""
        for _ in range(MAX_LOSSES):
            try:
                if not self.has_point:
                    self.point, self.warm, self.has_point = self._point_at(self.warm), None, True
                return work()
            except StateLost:
                last = self.point if self.has_point else self.warm
                self._start_from(last and last.outline())
        raise ClusterError("the cluster keeps losing workers; see their logs")

    def record(self, seen: Inspection[P]) -> None:
        """Take note of a round's point. An objective that is negative or NaN is never the best."""
        self.idle += 1
        self.is_at_best = 0 <= seen.objective <= self.lowest * (1 + ROUNDING)
        if 0 <= seen.objective < self.lowest:
            self.best = seen.point.outline() if seen.recompute else seen.point
            self.lowest, self.idle = seen.objective, 0
        if seen.gap < self.smallest_gap:
            self.smallest_gap, self.idle = seen.gap, 0

    def switch_to_double(self) -> bool:
        """Go on from the best point in double precision, unless the optimizer already has it."""
        precise = self.optimizer.in_double_precision()
        if precise is not None:
            self.optimizer = precise
            self._start_from(self.point if self.is_at_best else self.best)
        return precise is not None

    def inspect_best(self) -> Inspection[P]:
        if self.best is None or isinstance(self.best, Outline):
            return self.optimizer.inspect(self._point_at(self.best))
        return self.optimizer.inspect(self.best)

    def prox_step(self, seen: Inspection[P], alone: bool) -> None:
        """On their own, prox steps take momentum (FISTA), dropped whenever the objective rises."""
        self.is_at_best = False
        if alone:
            previous, self.previous = self.previous, (seen.point, seen.objective)
            self.age = self.age + 1 if previous and seen.objective <= previous[1] else 0
            if previous and self.age:
                ahead = self.optimizer.extrapolate(
                    seen.point, previous[0], self.age / (self.age + 3)
                )
                seen = self.optimizer.inspect(ahead)
        self.point = self.optimizer.prox_step(seen, alone)

    def refine(self, count: int) -> None:
        for _ in range(count):
            self.point = self.optimizer.refine(self.point)

    def _start_from(self, warm: P | Outline | None) -> None:
        self.warm, self.has_point, self.previous, self.best = warm, False, None, None
        self.lowest, self.smallest_gap, self.idle, self.age = inf, inf, 0, 0
        self.is_at_best = False

    def _point_at(self, warm: P | Outline | None) -> P:
        return (
            self.optimizer.recover(warm)
            if isinstance(warm, Outline)
            else self.optimizer.start(warm)
        )
