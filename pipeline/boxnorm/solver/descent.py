"""The moving point of a solve, which outlives the loss of a worker."""

from collections.abc import Callable
from typing import Generic, TypeVar

from boxnorm.errors import ClusterError
from boxnorm.execution import StateLost
from boxnorm.problems.base import Inspection, Outline, P, Problem

R = TypeVar("R")

MAX_LOSSES = 10  # of workers, with no round finished in between


class Descent(Generic[P]):
    point: P

    def __init__(self, problem: Problem[P], warm: P | Outline | None) -> None:
        self.problem, self.warm = problem, warm
        self.previous: tuple[P, float] | None = None  # the last point and objective, for momentum
        self.age, self.standing = 0, False

    def surviving(self, work: Callable[[], R]) -> R:
        """Do the work. If a worker takes its rows away meanwhile, rebuild them and do it again."""
        for _ in range(MAX_LOSSES):
            try:
                if not self.standing:
                    self._stand()
                return work()
            except StateLost:
                last = self.point if self.standing else self.warm
                self.warm, self.standing = last and last.outline(), False
        raise ClusterError("the cluster keeps losing workers; see their logs")

    def prox_step(self, seen: Inspection[P], alone: bool) -> None:
        """On their own, prox steps take momentum (FISTA), dropped whenever the objective rises."""
        if alone:
            previous, self.previous = self.previous, (seen.point, seen.objective)
            self.age = self.age + 1 if previous and seen.objective <= previous[1] else 0
            if previous and self.age:
                ahead = self.problem.extrapolate(seen.point, previous[0], self.age / (self.age + 3))
                seen = self.problem.inspect(ahead)
        self.point = self.problem.prox_step(seen, alone)

    def refine(self, sweeps: int) -> None:
        for _ in range(sweeps):
            self.point = self.problem.refine(self.point)

    def _stand(self) -> None:
        problem, warm = self.problem, self.warm
        self.point = problem.recover(warm) if isinstance(warm, Outline) else problem.start(warm)
        self.warm, self.previous, self.standing = None, None, True
