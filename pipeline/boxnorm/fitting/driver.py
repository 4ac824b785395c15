"""The one way from data to a model: search, solve, test. Estimators and commands both take it."""

import logging
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import inf
from time import perf_counter
from typing import cast

from boxnorm.data.blocks import Dataset, block_count, with_fewer_blocks
from boxnorm.data.cells import Cells
from boxnorm.data.splits import check_split
from boxnorm.execution import Executor, StateLost, open_executor
from boxnorm.execution.base import Send, add_up, identity
from boxnorm.fitting.baseline import baseline_errors
from boxnorm.fitting.listeners import Listener, Printer, Progress, reporting_end
from boxnorm.fitting.one_task import Receiver, Sender, suits_one_task
from boxnorm.fitting.outliers import are_isolated, far_out, warn_of
from boxnorm.fitting.problem import Context, Inputs
from boxnorm.fitting.registry import AnyOptimizer, AnyProblem, MakeProblem, entry_for
from boxnorm.fitting.result import AnyFit, Fit, Model, Summary
from boxnorm.fitting.splitter import Splitter
from boxnorm.metrics.pointwise import Errors
from boxnorm.search.choice import Choice
from boxnorm.search.sampled import carried_over
from boxnorm.search.trials import Trial, Trials
from boxnorm.settings import FitSettings
from boxnorm.solver import Limits, Round, Solution, solve
from boxnorm.solver.optimizer import Point, Start

log = logging.getLogger("boxnorm")

SEARCH_SHARE = 0.6  # of max_time
# Huber's loss is taken up to this multiple of the squared loss's validation MAE. Gross values may
# all have missed the validation parts' fits, so a tie then goes to Huber's.
MARGIN, MARGIN_IF_GROSS = 0.98, 1.05


@dataclass
class Plan:
    """The settings to solve with, the data to solve on, and where to start.

    `objective` is that a few refinements before `start`, if it has been descending already.
    """

    problem: AnyProblem
    choice: Choice
    start: Start | None = None
    validation: float | None = None
    warning: str = ""
    validation_mae: float = 0.0  # on all the validation values as they are
    optimizer: AnyOptimizer | None = None
    objective: float | None = None

    def take_start(self) -> Start | None:
        """The plan lets go of it, so that the workers can free it."""
        start, self.start = self.start, None
        return start


# For an update: what to add to the summary, and a plan if there is to be no search.
WarmStart = Callable[[AnyProblem], tuple[Summary, Plan | None]]


def fit_model(
    settings: FitSettings,
    inputs: Inputs,
    listeners: Sequence[Listener] = (),
    progress: Progress | None = None,
    problem: MakeProblem | None = None,
    warm_start: WarmStart | None = None,
) -> AnyFit:
    """From the start, or from the `progress` of an earlier attempt. The settings say which problem
    it is, unless one is given."""
    driver = Driver(settings, inputs, listeners, progress)
    return reporting_end(partial(driver.run, problem, warm_start), listeners)


def whole_fit(asked: tuple[FitSettings, Inputs, Progress], threads: int, send: Send) -> Fit[Model]:
    """The one task of a small fit."""
    settings, inputs, progress = asked
    sender = Sender(lambda record: send(record, "latest" if isinstance(record, Progress) else None))
    with open_executor(None, threads) as executor:
        return Driver(settings, inputs, [sender], progress).run_on(executor)


def seed_from(random_state: int | None) -> int:
    """A fresh one for None, which the fit records so that it can be repeated."""
    return secrets.randbits(31) if random_state is None else random_state


def stores_of(data: Cells | Dataset) -> list[str]:
    """What workers have to see, to read these data for themselves."""
    if not isinstance(data, Dataset):
        return []
    return [data.origin["store"]] if data.origin else list(data.places)


class Driver:
    """One fit. It tells its listeners everything but how it ends."""

    def __init__(
        self,
        settings: FitSettings,
        inputs: Inputs,
        listeners: Sequence[Listener] = (),
        progress: Progress | None = None,
    ) -> None:
        seed = seed_from(settings.random_state)
        self.settings, self.inputs, self.progress = settings, inputs, progress or Progress(seed)
        self.listeners = [*listeners, Printer()] if settings.verbose else listeners
        self.seed, self.keeps_progress = self.progress.seed, True

    def run(self, make: MakeProblem | None = None, warm_start: WarmStart | None = None) -> AnyFit:
        settings, data = self.settings, self.inputs.data
        with open_executor(settings.client, settings.n_jobs, stores_of(data)) as executor:
            if not (make or warm_start) and suits_one_task(executor, settings, data):
                return replace(self._run_as_one_task(executor), settings=settings.recorded())
            return self.run_on(executor, make, warm_start)

    def run_on(
        self,
        executor: Executor,
        make: MakeProblem | None = None,
        warm_start: WarmStart | None = None,
    ) -> Fit[Model]:
        settings, inputs, data = self.settings, self.inputs, self.inputs.data
        make = make or entry_for(settings.problem).problem
        assert make is not None
        self.executor, self.began = executor, perf_counter() - self.progress.seconds
        if isinstance(data, Cells):
            data = Dataset.from_cells(data, block_count(data, executor.slots))
        data = with_fewer_blocks(data, executor.slots)
        context = Context(executor, settings, inputs, self.seed)
        self.splitter = Splitter(context)
        return self._fit(partial(make, context), data, warm_start)

    def _run_as_one_task(self, executor: Executor) -> Fit[Model]:
        """If its worker is lost, perhaps for want of memory, the rest is spread over the others."""
        receiver = Receiver(self.listeners, self.progress)
        settings = replace(self.settings, client=None, verbose=False)
        try:
            return executor.as_one_task(whole_fit, (settings, self.inputs, self.progress), receiver)
        except StateLost:
            log.info("the fit's worker is lost, so the others go on with it")
        return Driver(settings, self.inputs, [Sender(receiver)], receiver.progress).run_on(executor)

    def _fit(
        self, make: Callable[[Dataset], AnyProblem], data: Dataset, warm_start: WarmStart | None
    ) -> Fit[Model]:
        if not warm_start:
            check_split(self.splitter.by, data)
        problem, test = self.splitter.test(make, data)
        facts = self._describe(problem)
        paused = perf_counter()
        for listener in self.listeners:
            listener.on_start()
        self.began += perf_counter() - paused  # opening a tracking store is not part of the fit

        more, plan = warm_start(problem) if warm_start else (Summary(), None)
        plan = plan or self._plan(problem)
        if plan.warning:
            log.warning(plan.warning)
        self.progress = replace(self.progress, choice=plan.choice, validation=plan.validation)
        model, solution, tested = self._solve(plan, test)
        facts |= more | tested
        if test is not None and "test_rmse" in tested:
            facts |= baseline_errors(self.executor, problem, test, facts.get("loss"))
        if isinstance(test, Dataset):
            facts |= Summary(holdout_kept=not self.inputs.refit_holdout, split_by=self.splitter.by)
        if isinstance(test, Dataset) and self.inputs.refit_holdout:
            # A checkpoint from here on would carry test cells into a resumed fit's test error.
            self.keeps_progress, start = False, solution.point.outline()
            del solution, model
            whole = make(data)
            plan, problem = self._with_holdout(plan, problem, whole, start), whole
            model, solution, _ = self._solve(plan, None)
            facts |= self._describe(problem)
        facts |= self._outliers(plan.problem)
        model = plan.problem.finished(model, plan.choice)

        progress = self.progress
        facts |= cast(Summary, {f"validation_{problem.metric}": progress.validation})
        facts |= model.facts | Summary(
            trials=len(progress.trials),
            objective=float(solution.objective),
            gap=None if solution.gap is None else float(solution.gap),
            converged=solution.stop_reason in ("gap", "rank_cap", "stationary"),
            stop_reason=solution.stop_reason,
            rounds=solution.rounds,
            seconds=perf_counter() - self.began,
        )
        cells = partial(identity, plan.problem.data)
        history = list(progress.trials), list(progress.rounds)
        return Fit(model, self.settings.recorded(), plan.choice, facts, cells, *history)

    def _with_holdout(self, plan: Plan, train: AnyProblem, whole: AnyProblem, start: Start) -> Plan:
        """The plan for all the data. The only gross values may have been in the holdout."""
        if plan.choice.delta:
            return Plan(whole.under_loss_of(plan.choice), plan.choice, start)
        robust = whole.with_huber_loss()
        if robust and robust.tails and robust.tails.has_gross and not train.with_huber_loss():
            return Plan(robust, replace(plan.choice, delta=robust.tails.reach), start)
        return Plan(whole, plan.choice, start)

    def _describe(self, problem: AnyProblem) -> Summary:
        return problem.describe() | Summary(n_observed=problem.n_observed, seed=self.seed)

    def _plan(self, problem: AnyProblem) -> Plan:
        known = self.progress
        if known.choice:
            self._replay()
            problem = problem.under_loss_of(known.choice)
            if known.trials and not self.settings.refit:
                problem = self.splitter.folds(problem, problem.data)[0][0]
            return Plan(problem, known.choice, next(iter(known.starts), None), known.validation)
        if (robust := problem.with_huber_loss()) is None:
            return self._search(problem, SEARCH_SHARE)
        tails = robust.tails
        assert tails
        if tails.only_leaves_out and are_isolated(far_out(self.executor, robust.data, tails.kept)):
            return self._search(robust, SEARCH_SHARE)
        # The two searches are compared by their points, which a checkpoint does not hold.
        self.progress = replace(known, trials=(), starts=())
        squared = self._search(problem, SEARCH_SHARE / 2, compares=True)
        huber = self._search(robust, SEARCH_SHARE, compares=True, after=len(self.progress.trials))
        margin = MARGIN_IF_GROSS if tails.has_gross else MARGIN
        return huber if huber.validation_mae <= margin * squared.validation_mae else squared

    def _search(
        self, problem: AnyProblem, time_share: float, compares: bool = False, after: int = 0
    ) -> Plan:
        """`after` trials have been run already. One that `compares` finds the plan's MAE too."""
        known, space = self.progress, problem.space()
        if space.is_fixed:
            return Plan(problem, space.choice(space.start)[0])
        sample = problem.sample()
        folds = self.splitter.folds(problem, sample or problem.data)
        if not folds:
            log.warning("there are too few values to validate on, so nothing is searched")
            return Plan(problem, space.without_search())
        first = folds[0][0]
        earlier = [replace(trial, points=list(known.starts)) for trial in known.trials[after:]]
        trials = Trials(
            first.space(), [fold for _, _, fold in folds], self._on_trial, earlier, after
        )
        search = problem.strategy.search(trials, self._deadline(time_share))
        best, kept = search.best, problem if self.settings.refit else first
        plan = Plan(kept, best.choice, best.points[0], best.validation, search.warning)
        if compares:
            errors = add_up(
                part.scorer(held).errors(point, [len(point.spectrum)])[0]
                for (part, held, _), point in zip(folds, best.points, strict=True)
            )
            assert isinstance(errors, Errors)
            plan.validation_mae = errors.absolute / errors.weight
        if sample:
            growth = problem.data.shape[0] / sample.shape[0]
            plan.choice, plan.start = carried_over(best, space, problem.optimizer, growth)
        return plan

    def _solve(
        self, plan: Plan, test: Cells | Dataset | None
    ) -> tuple[Model, Solution[Point], Summary]:
        """The model, the solution that it comes from, and its test errors."""
        problem, choice, settings = plan.problem, plan.choice, self.settings
        optimizer = plan.optimizer or problem.optimizer(choice)
        max_iter = settings.max_iter + (0 if self.keeps_progress else len(self.progress.rounds))
        limits = Limits(settings.tol, settings.refine, max_iter, self._deadline(1.0))
        while True:
            earlier, before = self.progress.rounds, plan.objective
            solution = solve(optimizer, limits, plan.take_start(), self._on_round, earlier, before)
            optimizer, point, tested = solution.optimizer, solution.point, Summary()
            try:
                if choice.threshold is not None:
                    point = optimizer.threshold(point, choice.threshold)
                model = problem.model(optimizer, point, choice)
                if test is not None:
                    tested = problem.test(test, point, model, self.progress.validation)
                return model, solution, tested
            except StateLost:
                plan.start = solution.point.outline()

    def _outliers(self, problem: AnyProblem) -> Summary:
        if problem.tails is None:
            return Summary()
        cells = far_out(self.executor, problem.data, problem.tails.inside)
        if len(cells):
            warn_of(cells, problem.tails.n_left_out)
        return Summary(loss="huber", n_outliers=len(cells), usual_values=problem.tails.inside)

    def _deadline(self, share: float) -> float:
        return self.began + share * (self.settings.max_time or inf)

    def _replay(self) -> None:
        for listener in self.listeners:
            for trial in self.progress.trials:
                listener.on_trial(trial)
            for record in self.progress.rounds:
                listener.on_round(record)

    def _on_trial(self, trial: Trial) -> None:
        known = self.progress
        before = known.trials[: trial.index]
        if trial not in known.trials:
            is_best = all(trial.error < other.error for other in before)
            starts = tuple(point.outline() for point in (trial.points if is_best else known.starts))
            self._advance(
                replace(known, trials=(*before, replace(trial, points=[])), starts=starts)
            )
        for listener in self.listeners:
            listener.on_trial(trial)

    def _on_round(self, record: Round, point: Point) -> None:
        rounds = (*self.progress.rounds, record)
        self._advance(replace(self.progress, rounds=rounds, starts=(point.outline(),)))
        for listener in self.listeners:
            listener.on_round(record)

    def _advance(self, progress: Progress) -> None:
        self.progress = replace(progress, seconds=perf_counter() - self.began)
        for listener in self.listeners if self.keeps_progress else ():
            listener.on_progress(self.progress)
