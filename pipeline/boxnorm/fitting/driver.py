"""The one way from data to a model: search, solve, score. Estimators and commands both take it."""

import logging
import secrets
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from math import inf
from time import perf_counter
from typing import Any, ClassVar

from boxnorm.data.blocks import Dataset, block_count
from boxnorm.data.cells import Cells
from boxnorm.data.splits import TEST, hold_out
from boxnorm.errors import InputError, NothingToTrainOn
from boxnorm.execution import Executor, StateLost, open_executor
from boxnorm.execution.base import identity
from boxnorm.fitting.result import Fit, Listener, Model, Printer, Progress
from boxnorm.io.side_features import Features
from boxnorm.metrics.pointwise import Errors
from boxnorm.search.folds import split_for_validation
from boxnorm.search.sampled import carried_over
from boxnorm.search.space import Space
from boxnorm.search.strategy import Strategy
from boxnorm.search.trials import Bench, Fold, Outcome, Trials, Validator
from boxnorm.settings import AUTO
from boxnorm.solver import Limits, Round, Solution, solve

log = logging.getLogger("boxnorm")

MIN_VALIDATION = 5  # measurements, unless `cv` is given
SEARCH_SHARE = 0.6  # of max_time


@dataclass(frozen=True)
class Inputs:
    """What to fit, and what to test on: other measurements, or a fraction of these.

    With `refit_holdout`, that fraction joins the training data once it has tested the model.
    A command does not take one value throughout for ratings, and so unsets `may_be_constant`.
    """

    data: Cells | Dataset
    row_features: Features | None = None
    col_features: Features | None = None
    test: Cells | float | None = None
    refit_holdout: bool = False
    may_be_constant: bool = True


def stores_of(data: Cells | Dataset) -> list[str]:
    """What workers have to see, to read these data for themselves."""
    return [data.origin["store"]] if isinstance(data, Dataset) and data.origin else []


class Fitting(ABC):
    """A subclass says what is particular to its problem. Its settings have been through `parse`."""

    strategy: ClassVar[type[Strategy]] = Strategy
    executor: Executor

    def __init__(self, settings: Any, inputs: Inputs) -> None:
        self.settings, self.inputs = settings, inputs
        self.seed = secrets.randbits(31) if settings.random_state is None else settings.random_state

    @abstractmethod
    def bench(self, data: Dataset) -> Any:
        """A `Bench` on some of the data."""

    @abstractmethod
    def space(self, bench: Any) -> Space: ...

    @abstractmethod
    def export(self, bench: Any, problem: Any, point: Any, choice: Any) -> Model: ...

    @abstractmethod
    def describe(self, bench: Any) -> dict[str, Any]:
        """The sizes of the training data."""

    def sample(self, whole: Any) -> Dataset | None:
        """Some of the rows, if they will do for the search."""
        return None

    def validation(self, bench: Any, data: Dataset) -> Validator:
        """What scores a search's trials on these held-out data."""
        return bench.held_out(data)

    def test_errors(
        self, bench: Any, test: Cells | Dataset, point: Any, model: Model
    ) -> tuple[Errors, int | None]:
        """On other measurements or a holdout; and how many have an unknown id, if counted."""
        if isinstance(test, Cells):
            return model.errors(test)
        return bench.held_out(test).errors(point, [point.rank])[0], None

    def check_test(self, bench: Any, test: Cells) -> None:
        """Refuse test data that cannot test a fit to this bench's."""
        if test.schema != bench.training.data.schema:
            raise InputError("the test data do not have the columns of the training data")

    def run(self, listeners: Sequence[Listener] = (), progress: Progress | None = None) -> Fit:
        """From the start, or from the `progress` of an earlier fit."""
        self.progress = progress or Progress(self.seed)
        self.seed, self.keeps_progress = self.progress.seed, True
        self.exported: dict[str, Any] = {}  # facts that `export` has found
        self.listeners = [*listeners, Printer()] if self.settings.verbose else listeners
        where = self.settings.client, self.settings.n_jobs, stores_of(self.inputs.data)
        try:
            with open_executor(*where) as self.executor:
                fit = self._fit()
            self._tell("on_finish", fit)
        except BaseException as error:
            self._tell("on_failure", error)
            raise
        return fit

    def _fit(self) -> Fit:
        self.began = perf_counter() - self.progress.seconds
        settings, given, test = self.settings, self.inputs.data, self.inputs.test
        if isinstance(given, Cells):
            given = Dataset.from_cells(given, block_count(given, self.executor.slots))
        data, tested = given, test if isinstance(test, Cells) else None
        held: Dataset | None = None
        if isinstance(test, float):
            data, held = hold_out(given, test, self.seed, TEST)
        whole = self.bench(data)
        if held and not whole.held_out(held).count:
            raise InputError(f"a holdout of {test:g} of so few values holds none")
        if tested is not None:
            self.check_test(whole, tested)
        facts = self._sizes(whole)
        paused = perf_counter()
        self._tell("on_start")
        self.began += perf_counter() - paused  # opening a tracking store is not part of the fit

        choice, bench, starts = self._choose(whole)
        solution, model, scores = self._solve_and_test(bench, choice, starts, held or tested)
        if scores:
            width = whole.training.high - whole.training.low
            facts |= scores[0].facts(width) | {"n_test_unknown": scores[1]}
        if held and self.inputs.refit_holdout:
            # A checkpoint from here on would carry test cells into a resumed fit's test error.
            self.keeps_progress, starts = False, [solution.point.outline()]
            del solution, model, whole
            bench = self.bench(given)
            solution, model, _ = self._solve_and_test(bench, choice, starts, None)
            facts |= self._sizes(bench)
        if held:
            facts["holdout_kept"] = not self.inputs.refit_holdout

        progress = self.progress
        facts |= self.exported | {
            "validation_rmse": progress.validation_rmse,
            "trials": len(progress.outcomes),
            "objective": float(solution.objective),
            "gap": None if solution.gap is None else float(solution.gap),
            "converged": solution.stop_reason in ("gap", "rank_cap"),
            "stop_reason": solution.stop_reason,
            "rounds": solution.rounds,
            "seconds": perf_counter() - self.began,
        }
        cells, history = partial(identity, bench.training.data), list(progress.rounds)
        return Fit(model, settings.recorded(), choice, facts, cells, progress.trials, history)

    def _sizes(self, bench: Bench) -> dict[str, Any]:
        return self.describe(bench) | {"n_observed": bench.training.measurements, "seed": self.seed}

    def _solve_and_test(
        self, bench: Bench, choice: Any, starts: list[Any], test: Cells | Dataset | None
    ) -> tuple[Solution[Any], Model, tuple[Errors, int | None] | None]:
        problem = bench.problem(choice)
        while True:
            solution = self._solve(problem, starts)
            problem, point = solution.problem, solution.point
            try:
                if choice.threshold is not None:
                    point = problem.threshold(point, choice.threshold)
                model = self.export(bench, problem, point, choice)
                scores = None if test is None else self.test_errors(bench, test, point, model)
                return solution, model, scores
            except StateLost:
                starts = [solution.point.outline()]

    def _choose(self, whole: Bench) -> tuple[Any, Bench, list[Any]]:
        """The settings, the data to fit them to, and a point to start from, if there is one."""
        known, space = self.progress, self.space(whole)
        if known.choice:
            for trial in known.trials:
                self._tell("on_trial", trial)
            for record in known.rounds:
                self._tell("on_round", record)
            on_fold = known.outcomes and not self.settings.refit
            bench = self._folds(whole.training.data, whole)[0].bench if on_fold else whole
            return known.choice, bench, [*known.starts]
        if space.is_fixed:
            return self._settle_on(space.choice(space.start)[0]), whole, []
        sample = self.sample(whole)
        folds = self._folds(sample or whole.training.data, whole)
        if not folds:
            log.warning("there are too few values to validate on, so nothing is searched")
            return self._settle_on(space.without_search()), whole, []
        recalls = [replace(outcome, points=list(known.starts)) for outcome in known.outcomes]
        trials = Trials(self.space(folds[0].bench), folds, self._on_outcome, recalls)
        best = self.strategy.search(trials, self._deadline(SEARCH_SHARE))
        if sample:
            growth = whole.training.data.shape[0] / sample.shape[0]
            choice, start = carried_over(best, space, whole, growth)
            return self._settle_on(choice, best.error), whole, [start]
        choice = self._settle_on(best.trial.choice, best.error)
        return choice, whole if self.settings.refit else folds[0].bench, best.points[:1]

    def _settle_on(self, choice: Any, error: float | None = None) -> Any:
        self.progress = replace(self.progress, choice=choice, validation_rmse=error)
        return choice

    def _solve(self, problem: Any, starts: list[Any], before: float | None = None) -> Solution[Any]:
        """The start is taken out of its list, so that the workers can free it."""
        settings, earlier = self.settings, self.progress.rounds
        max_iter = settings.max_iter + (0 if self.keeps_progress else len(earlier))
        limits = Limits(settings.tol, settings.refine, max_iter, self._deadline(1.0))
        return solve(
            problem, limits, starts.pop() if starts else None, self._on_round, earlier, before
        )

    def _folds(self, data: Dataset, whole: Bench) -> list[Fold]:
        settings, given, size = self.settings, self.inputs.data, whole.training.measurements
        cv = 0.1 if settings.cv == AUTO and not settings.refit else settings.cv
        cells = (
            given if isinstance(given, Cells) and not isinstance(self.inputs.test, float) else None
        )
        folds = []
        for train, validation in split_for_validation(cv, data, size, self.seed, cells):
            with suppress(NothingToTrainOn):
                bench = self.bench(train)
                folds.append(Fold(bench, self.validation(bench, validation)))
        folds = [fold for fold in folds if fold.validation.count]
        too_few = sum(fold.validation.count for fold in folds) < MIN_VALIDATION
        return [] if too_few and settings.cv == AUTO else folds

    def _deadline(self, share: float) -> float:
        return self.began + share * (self.settings.max_time or inf)

    def _tell(self, event: str, *args: Any) -> None:
        for listener in self.listeners:
            getattr(listener, event)(*args)

    def _on_outcome(self, outcome: Outcome) -> None:
        known, index = self.progress, outcome.trial.index
        if index >= len(known.outcomes) or outcome.trial is not known.outcomes[index].trial:
            before = known.outcomes[:index]
            is_best = all(outcome.error < other.error for other in before)
            self._advance(
                outcomes=(*before, replace(outcome, points=[])),
                starts=tuple(p.outline() for p in (outcome.points if is_best else known.starts)),
            )
        self._tell("on_trial", outcome.trial)

    def _on_round(self, record: Round, point: Any) -> None:
        self._advance(rounds=(*self.progress.rounds, record), starts=(point.outline(),))
        self._tell("on_round", record)

    def _advance(self, **changes: Any) -> None:
        self.progress = replace(self.progress, seconds=perf_counter() - self.began, **changes)
        if self.keeps_progress:
            self._tell("on_progress", self.progress)
