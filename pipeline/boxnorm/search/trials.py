"""Trying one position: a loose, warm-started fit on each fold, scored on its validation cells."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from time import perf_counter
from typing import Any, Protocol

from boxnorm.data.blocks import Dataset
from boxnorm.execution.base import add_up
from boxnorm.metrics.pointwise import Errors
from boxnorm.norms import Penalty
from boxnorm.search.choice import Choice
from boxnorm.search.fixed_level import FixedLevel
from boxnorm.search.space import Position, Space
from boxnorm.settings import AUTO
from boxnorm.solver import approach
from boxnorm.solver.optimizer import Problem

SETTLED = 2e-4  # a fit is done when a round moves its validation error by less than this share
MAX_ROUNDS = 25
THRESHOLDS = (*range(1, 25), 28, 32, 40, 48, 64)

Point = Any  # whatever the problem's is; it has a `spectrum` and a `rank`


class Validator(Protocol):
    """Held-out measurements."""

    count: int

    def errors(self, point: Point, ranks: list[int]) -> tuple[Errors, ...]:
        """The errors of the point, cut down to each of some rising ranks."""


class Bench(Protocol):
    """Builds the problems on one set of training data, which share its costly parts."""

    @property
    def training(self) -> Any:
        """It has the `data`, their number of `measurements`, and their `low` and `high` value."""

    def problem(self, choice: Any, penalty: Penalty | None = None) -> Problem[Point]: ...

    def held_out(self, data: Dataset) -> Validator: ...


@dataclass(frozen=True)
class Fold:
    bench: Bench
    validation: Validator


@dataclass(frozen=True)
class Trial:
    """The record of one trial. `rank` is that of the fit."""

    index: int
    choice: Choice
    rank: int
    validation_rmse: float
    seconds: float


@dataclass(frozen=True)
class Outcome:
    """`points` has one for each fold. A search decides by the first's `spectrum` and the error."""

    position: Position
    trial: Trial
    spectrum: list[float]
    points: list[Point] = field(default_factory=list)

    @property
    def error(self) -> float:
        return self.trial.validation_rmse


class Trials:
    """Runs trials. A search is a function of their outcomes, so one that was interrupted finds its
    way back by being told those that it `recalls`."""

    def __init__(
        self,
        space: Space,
        folds: list[Fold],
        on_outcome: Callable[[Outcome], None],
        recalls: Sequence[Outcome] = (),
    ) -> None:
        self.space, self.folds, self.on_outcome = space, folds, on_outcome
        self.count, self.recalls = 0, list(recalls)

    def run(self, position: Position, near: Outcome | None) -> Outcome:
        if self.recalls and self.recalls[0].position == position:
            outcome = self.recalls.pop(0)
        else:
            outcome, self.recalls = self._try(position, near), []
        self.count += 1
        self.on_outcome(outcome)
        return outcome

    def _try(self, position: Position, near: Outcome | None) -> Outcome:
        began = perf_counter()
        choice, penalty = self.space.choice(position)
        points, errors = self._fit(choice, penalty, near.points if near else None)
        if isinstance(penalty, FixedLevel):
            choice = self.space.solved(choice, penalty, points)
            if choice.a and not penalty.spread:  # a given `a` has a spread only once lam is known
                points, errors = self._fit(choice, choice.penalty(), points)
        threshold = min(errors, key=lambda rank: errors[rank].rmse)
        rank = min(points[0].rank, threshold or points[0].rank)
        scores = rank, errors[threshold].rmse, perf_counter() - began
        trial = Trial(self.count, replace(choice, threshold=threshold), *scores)
        return Outcome(position, trial, points[0].spectrum.tolist(), points)

    def _fit(
        self, choice: Choice, penalty: Penalty, warm: list[Point] | None
    ) -> tuple[list[Point], dict[int | None, Errors]]:
        """Each fold's point, and for each threshold the errors summed over the folds."""
        thresholds = self._thresholds()
        starts: Sequence[Point | None] = warm or [None for _ in self.folds]
        fits = [
            self._fit_fold(fold, choice, penalty, start, thresholds)
            for fold, start in zip(self.folds, starts, strict=True)
        ]
        summed = add_up(errors for _, errors in fits)
        return [point for point, _ in fits], dict(zip(thresholds, summed, strict=True))

    def _fit_fold(
        self,
        fold: Fold,
        choice: Choice,
        penalty: Penalty,
        warm: Point | None,
        thresholds: list[int | None],
    ) -> tuple[Point, tuple[Errors, ...]]:
        problem = fold.bench.problem(choice, penalty)
        ranks = [rank for rank in thresholds if rank is not None]
        history: list[tuple[Errors, ...]] = []

        def enough(point: Point) -> bool:
            errors: tuple[Errors, ...] = ()
            if ranks:
                errors += fold.validation.errors(problem.threshold(point, ranks[-1]), ranks)
            if None in thresholds:
                errors += fold.validation.errors(point, [point.rank])
            history.append(errors)
            best = [min(e.rmse for e in errors) for errors in history[-2:]]
            settled = len(best) == 2 and abs(best[1] - best[0]) <= SETTLED * best[1]
            return settled or len(history) >= MAX_ROUNDS

        return approach(problem, warm, enough), history[-1]

    def _thresholds(self) -> list[int | None]:
        """Every threshold is tried on every fit, since cutting a spectrum short costs little."""
        given = self.space.settings.threshold
        if given == AUTO:
            given = [*(rank for rank in THRESHOLDS if rank < self.space.scales.size), None]
        listed = given if isinstance(given, list) else [given]
        return [*sorted({rank for rank in listed if rank is not None}), *[None] * (None in listed)]
