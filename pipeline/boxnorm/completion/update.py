"""A fit to a model's cells and some more, which starts from that model."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from boxnorm.completion.model.adjustment import COLS, ROWS
from boxnorm.completion.model.factored import FactoredModel, SideFactors
from boxnorm.completion.model.priors import Tables
from boxnorm.completion.problem import CompletionProblem
from boxnorm.completion.solving.gradient import Gradient
from boxnorm.completion.solving.optimizer import CompletionOptimizer
from boxnorm.completion.solving.point import COL, OFFSETS, ROW, FactorGram, Point
from boxnorm.completion.solving.training import Training
from boxnorm.completion.space import CompletionChoice
from boxnorm.data.blocks import Dataset
from boxnorm.data.cells import Cells
from boxnorm.data.ids import UNKNOWN, IdMap
from boxnorm.data.upsert import with_cells
from boxnorm.errors import InputError
from boxnorm.execution.threads import thread_count
from boxnorm.fitting.driver import Plan, fit_model
from boxnorm.fitting.listeners import Listener
from boxnorm.fitting.problem import Inputs
from boxnorm.fitting.registry import AnyProblem
from boxnorm.fitting.result import Fit, Summary
from boxnorm.io.side_features import Features
from boxnorm.linalg import factors
from boxnorm.linalg.factors import Array
from boxnorm.settings import AUTO, CompletionSettings
from boxnorm.solver import approach

log = logging.getLogger("boxnorm")

SEARCH_AGAIN = 1.5  # times the measurements that the settings were chosen on
PATTERN_AGAIN = 1.1  # times the cells that the pattern's singular vectors were found from

# Of the first refinements: plain ones take in the new cells, long ones follow the valley, and short
# ones damp what those stir up.
RELAXATIONS = (1.0, 1.3, 1.85, 1.85, 1.2, 1.0)

# These say how a problem is solved, and not which.
SOLVER_SETTINGS = ("tol", "refine", "max_iter", "max_time", "clip", "n_jobs", "client", "verbose")


class Update:
    """What a search chose stands until the data have outgrown it, or another problem is posed.

    A table of side features is merged into the model's own.
    """

    def __init__(
        self,
        earlier: Fit[FactoredModel],
        settings: Mapping[str, Any],
        more: Cells | None,
        tables: Tables = (None, None),
        test: Cells | None = None,
    ) -> None:
        if more is None and not any(tables):
            raise InputError("an update needs new cells, or side features")
        if more is not None and more.schema:
            raise InputError("a completion is updated with cells, and these are examples of tasks")
        assert earlier.model.priors and isinstance(earlier.choice, CompletionChoice)
        self.earlier, self.choice, self.priors = earlier, earlier.choice, earlier.model.priors()
        self.settings = CompletionSettings.parse(settings)
        asked = self.settings.recorded()
        self.settings.cv = asked["cv"]  # a splitter has no rows of X to split any more
        self.is_same_problem = all(
            earlier.settings.get(name, value) == value or name in SOLVER_SETTINGS
            for name, value in asked.items()
        )
        rows, cols = (self._merged(side, table) for side, table in enumerate(tables))
        data = self.cells = earlier.cells()
        self.n_added, self.brings_far_values = 0, False
        if more is not None:
            self.n_added = len(added := more.observed())
            check_belonging(earlier.model, added)
            self.brings_far_values = lie_far_out(earlier, added.values)
            data = with_cells(data, more, thread_count(self.settings.n_jobs))
        self.inputs = Inputs(data, rows, cols, test)

    def run(self, listeners: Sequence[Listener] = ()) -> Fit[FactoredModel]:
        return fit_model(self.settings, self.inputs, listeners, warm_start=self._warm_start)

    def _merged(self, side: int, given: Features | None) -> Features | None:
        kept, was_used = self.priors.tables[side], self.choice.strengths()[side].features
        if was_used and not (given or kept):
            name = ("row_features", "col_features")[side]
            raise InputError(f"this model did not keep its side features; give its {name} again")
        if given and not (kept or was_used):
            self.is_same_problem = False
        return kept.updated(given) if given and kept else given or kept

    def _warm_start(self, problem: AnyProblem) -> tuple[Summary, Plan | None]:
        assert isinstance(problem, CompletionProblem)
        before, data = self.earlier.facts, problem.data
        chosen_on = before.get("n_chosen_on", before["n_observed"])
        keeps_choice = self.is_same_problem and problem.n_observed < SEARCH_AGAIN * chosen_on
        if keeps_choice and self.choice.delta:
            problem = problem.under_loss_of(self.choice)
        elif keeps_choice and self.brings_far_values and problem.with_huber_loss():
            keeps_choice = self.is_same_problem = False
        facts = Summary(
            n_added=self.n_added,
            n_replaced=before["n_observed"] + self.n_added - problem.n_observed,
            n_new_rows=len(data.row_ids) - len(self.cells.row_ids),
            n_new_cols=len(data.col_ids) - len(self.cells.col_ids),
            n_chosen_on=chosen_on if keeps_choice else problem.n_observed,
        )
        if before.get("holdout_kept"):
            facts["holdout_kept"] = True
        choice = self.choice
        if self.settings.lam != AUTO and (space := problem.space()).is_fixed:
            choice = space.choice(space.start)[0]
        elif not keeps_choice:
            cause = "data have grown by half" if self.is_same_problem else "problem has changed"
            log.info(f"the {cause} since the settings were chosen, so they are searched again")
            return facts, None
        if keeps_choice:
            self._continue_pattern(problem)
        if (choice.precenter, choice.scale) != (self.choice.precenter, self.choice.scale):
            return facts, Plan(problem, choice)
        optimizer = problem.optimizer(choice)
        start = point_of(self.earlier.model, optimizer.objective.training)
        if keeps_choice and self.settings.refine and before["stop_reason"] == "rank_cap":
            start, objective = refined(optimizer, start)
            return facts, Plan(problem, choice, start, optimizer=optimizer, objective=objective)
        return facts, Plan(problem, choice, start, optimizer=optimizer)

    def _continue_pattern(self, problem: CompletionProblem) -> None:
        pattern, training = self.priors.pattern, problem.training
        if (
            pattern
            and self.cells.transposed == training.data.transposed
            and training.n_cells < PATTERN_AGAIN * pattern.n_cells
        ):
            old, new = short_ids(self.cells), short_ids(training.data)
            moved = replace(
                pattern,
                row_basis=aligned(pattern.row_basis, old, new),
                col_features=aligned(pattern.col_features, old, new),
                counts=aligned(pattern.counts, old, new),
            )
            problem.patterns[self.choice.pattern] = moved.continued(training)


def lie_far_out(earlier: Fit[FactoredModel], values: Array) -> bool:
    """Whether any value is beyond the earlier ones by more than their range."""
    low, high = earlier.usual_range() or earlier.model.bounds
    far = values[np.abs(values - np.clip(values, low, high)) > high - low]
    if len(far):
        value = far[np.abs(far).argmax()]
        log.warning(
            f"a new value of {value:g} lies far outside the {low:g} to {high:g} seen so far"
        )
    return bool(len(far))


def refined(optimizer: CompletionOptimizer, start: Point) -> tuple[Point, float]:
    """The point after a schedule of refinements, and the objective two refinements before.

    At a cap the rank stays as it is, and refinements alone get most of the way for less. The
    last two show whether the objective is still.
    """
    optimizer.relaxations, refinements, objective = iter(RELAXATIONS), count(2, 2), np.inf

    def enough(point: Point) -> bool:
        nonlocal objective
        if (done := next(refinements)) == len(RELAXATIONS):
            objective = Gradient(optimizer.objective, point).objective_value
        return done > len(RELAXATIONS)

    return approach(optimizer, start, enough), objective


def check_belonging(model: FactoredModel, more: Cells) -> None:
    """Whether the new cells look like more of the same."""

    def lie_across(ids: IdMap, own: IdMap, other: IdMap) -> bool:
        all_new = (own.positions(ids.text) == UNKNOWN).all()
        return all_new and UNKNOWN not in other.positions(ids.text)

    rows, cols = model.rows.ids, model.cols.ids
    if len(more) and lie_across(more.row_ids, rows, cols) and lie_across(more.col_ids, cols, rows):
        problem = (
            "every new row id is one of the model's columns, and the reverse; are they swapped?"
        )
        if rows.numbers is None or cols.numbers is None:  # numbers may meet by chance
            raise InputError(problem)
        log.warning(problem)


def point_of(model: FactoredModel, training: Training) -> Point:
    """The model as a point to start from. A new id's offset and factor are 0."""
    data, units, solved = training.data, training.units, model.adjustment or model
    width = OFFSETS + len(solved.spectrum)
    n_rows, n_cols = data.shape
    centred = float(training.center == "biases")

    def laid_out(fitted: SideFactors, ids: IdMap, own: int) -> Array:
        out = factors.zeros(len(ids), width, training.dtype)
        out[:, own] = aligned(fitted.offsets, fitted.ids, ids) * centred / units.value
        out[:, 1 - own], out[:, OFFSETS:width] = (
            centred,
            aligned(fitted.factor, fitted.ids, ids),
        )
        return out

    sides_found = data.oriented(model.solved(ROWS), model.solved(COLS))
    sides = sides_found, data.oriented(data.row_ids, data.col_ids)
    left, right = map(laid_out, *sides, (ROW, COL))
    pieces = training.executor.scatter(data.by_block(left))
    spectrum, unknown = (
        solved.spectrum / units.value,
        FactorGram(np.eye(width), np.zeros((0, width))),
    )
    rotation, mean = np.diag([1, 1, *spectrum]), (solved.mean - units.origin) / units.value
    step = 0.25 * n_rows * n_cols / training.n_cells
    return Point(units, mean, spectrum, pieces, rotation, right, unknown, unknown, right[:0], step)


def short_ids(data: Dataset) -> IdMap:
    return data.oriented(data.row_ids, data.col_ids)[1]


def aligned(rows: Array, old: IdMap, new: IdMap) -> Array:
    """A row for each of the new ids. One that is not among the old gets zeros."""
    positions = old.positions(new.text)
    out = rows[positions]
    out[positions == UNKNOWN] = 0
    return out
