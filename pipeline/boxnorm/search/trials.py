"""Trying one position: a loose, warm-started fit on each fold, scored on its validation cells."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import zip_longest
from math import inf
from time import perf_counter

from boxnorm.execution.base import add_up
from boxnorm.metrics.pointwise import Errors
from boxnorm.metrics.scorer import Sums, Validator, as_error
from boxnorm.norms import Penalty
from boxnorm.search.choice import Choice
from boxnorm.search.fixed_level import FixedLevel
from boxnorm.search.space import AnySpace, Position
from boxnorm.settings import AUTO
from boxnorm.settings.fields import Values, options
from boxnorm.solver import approach
from boxnorm.solver.optimizer import Optimizer, Point, Start

MAX_ROUNDS = 25
ROUNDS_TO_CATCH_UP = 6  # at the pace of the last one, which is quicker than the next will be
THRESHOLDS = (*range(1, 25), 28, 32, 40, 48, 64)


@dataclass(frozen=True)
class Fold:
    """The solver's steps on a fold's training part, and the errors on its validation part.

    `scorer` judges the solver's points. Where many validation ids have no training cells, a trial's
    result is that of `model_errors`, which builds the model that would predict them.
    """

    optimizer: Callable[[Choice, Penalty], Optimizer[Point]]
    scorer: Validator[Point]
    model_errors: Callable[[Optimizer[Point], Point, Choice], Errors] | None = None
    max_rounds: int = MAX_ROUNDS


@dataclass(frozen=True)
class Trial:
    """The settings at one position, and the `validation` value of a `metric`. `rank` is the fit's.

    A search goes by the error and the first fold's `spectrum`, and starts its next trial from the
    `points`, one for each fold, with the `fold_errors` to beat. A saved model keeps none of the
    last four fields.
    """

    index: int
    choice: Choice
    rank: int
    validation: float
    seconds: float
    metric: str = "rmse"
    position: Position = field(default_factory=dict)
    spectrum: list[float] = field(default_factory=list)
    points: list[Start] = field(default_factory=list, compare=False)
    fold_errors: list[float] = field(default_factory=list, compare=False)

    @property
    def error(self) -> float:
        """What a search minimises."""
        return as_error(self.metric, self.validation)

    @property
    def result(self) -> dict[str, float]:
        return {f"validation_{self.metric}": self.validation, "seconds": self.seconds}

    def stored(self) -> dict[str, object]:
        return {"index": self.index, "rank": self.rank, "choice": asdict(self.choice)} | self.result

    @classmethod
    def restored(cls, stored: Values, choice: type[Choice]) -> "Trial":
        metric = "ndcg" if "validation_ndcg" in stored else "rmse"
        own: Values = stored | {"choice": choice(**stored["choice"]), "metric": metric}
        return cls(validation=own.pop(f"validation_{metric}"), **own)

    def __str__(self) -> str:
        shape = ", ".join(f"{name} {value:.3g}" for name, value in self.choice.shape().items())
        error = f"validation {self.metric.upper()} {self.validation:.5g}"
        return f"trial {self.index + 1}: {error} ({shape}, rank {self.rank})"


class Trials:
    """Runs trials. A search is a function of their results, so one that was interrupted finds its
    way back by being given its `earlier` trials again."""

    def __init__(
        self,
        space: AnySpace,
        folds: list[Fold],
        on_trial: Callable[[Trial], None],
        earlier: Sequence[Trial] = (),
        first_index: int = 0,
    ) -> None:
        self.space, self.folds, self.on_trial = space, folds, on_trial
        self.count, self.earlier = first_index, list(earlier)

    def run(self, position: Position, near: Trial | None) -> Trial:
        if self.earlier and self.earlier[0].position == position:
            trial = self.earlier.pop(0)
        else:
            trial, self.earlier = self._try(position, near), []
        self.count += 1
        self.on_trial(trial)
        return trial

    def _try(self, position: Position, near: Trial | None) -> Trial:
        began = perf_counter()
        choice, penalty = self.space.choice(position)
        warm, to_beat = (near.points, near.fold_errors) if near else ([], [])
        fits = self._fit(choice, penalty, warm, to_beat)
        if isinstance(penalty, FixedLevel):
            choice = self.space.solved(choice, penalty, [point for point, _ in fits])
            if choice.a and not penalty.diffuse_variance:  # a given `a` acts only once lam is known
                fits = self._fit(choice, choice.penalty(), [point for point, _ in fits], [])
        points, by_fold = [point for point, _ in fits], [errors for _, errors in fits]
        errors = dict(zip(self._thresholds(), add_up(by_fold), strict=True))
        threshold = min(errors, key=lambda rank: error_of(errors[rank]))
        rank = len(points[0].spectrum)
        best, seconds = errors[threshold], perf_counter() - began
        scores = min(rank, threshold or rank), best.criterion, seconds, best.metric
        choice, spectrum = replace(choice, threshold=threshold), points[0].spectrum.tolist()
        lowest = [min(map(error_of, errors)) for errors in by_fold]
        return Trial(self.count, choice, *scores, position, spectrum, points, lowest)

    def _fit(
        self, choice: Choice, penalty: Penalty, warm: list[Start], to_beat: list[float]
    ) -> list[tuple[Start, tuple[Sums, ...]]]:
        """Each fold's point, and its errors at each threshold."""
        return [
            self._fit_fold(fold, choice, penalty, start, error)
            for fold, start, error in zip_longest(self.folds, warm, to_beat)
        ]

    def _fit_fold(
        self,
        fold: Fold,
        choice: Choice,
        penalty: Penalty,
        warm: Start | None,
        to_beat: float | None,
    ) -> tuple[Start, tuple[Sums, ...]]:
        optimizer, thresholds = fold.optimizer(choice, penalty), self._thresholds()
        ranks = [rank for rank in thresholds if rank is not None]
        history: list[tuple[Sums, ...]] = []
        lowest = [to_beat or inf]
        precision = self.space.scales.precision

        def enough(point: Point) -> bool:
            errors: tuple[Sums, ...] = ()
            if ranks:
                errors += fold.scorer.errors(optimizer.threshold(point, ranks[-1]), ranks)
            if None in thresholds:
                errors += fold.scorer.errors(point, [point.rank])
            history.append(errors)
            lowest.append(min(map(error_of, errors)))
            return len(history) >= fold.max_rounds or is_decided(lowest, precision)

        point = approach(optimizer, warm, enough)
        if fold.model_errors is None:
            return point, history[-1]
        return point, tuple(
            fold.model_errors(
                optimizer,
                point if rank is None else optimizer.threshold(point, rank),
                replace(choice, threshold=rank),
            )
            for rank in thresholds
        )

    def _thresholds(self) -> list[int | None]:
        """Every threshold is tried on every fit, since cutting a spectrum short costs little."""
        given = self.space.settings.threshold
        if given == AUTO:
            given = [*(rank for rank in THRESHOLDS if rank < self.space.scales.size), None]
        listed = options(given)
        return [*sorted({rank for rank in listed if rank is not None}), *[None] * (None in listed)]


def is_decided(errors: list[float], precision: float) -> bool:
    """Whether a fit has settled, or will not get below the error that it has to beat.

    That is the first of the `errors`. The others are the fit's, after each round.
    """
    gain, lag = errors[-2] - errors[-1], errors[-1] - errors[0]
    is_hopeless = len(errors) > 2 and lag > ROUNDS_TO_CATCH_UP * max(gain, 0.0)
    return is_hopeless or abs(gain) <= precision * errors[-1]


def error_of(sums: Sums) -> float:
    return as_error(sums.metric, sums.criterion)
