"""A fit to a model's cells and some more, which starts from that model."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from itertools import count, pairwise
from typing import Any

import numpy as np

from boxnorm.completion.bench import CompletionBench, CompletionChoice
from boxnorm.completion.model.adjustment import COLS, ROWS
from boxnorm.completion.model.factored import FactoredModel, SideFactors
from boxnorm.completion.model.priors import Tables
from boxnorm.completion.problem import CompletionFitting
from boxnorm.completion.solving.gradient import Gradient
from boxnorm.completion.solving.point import COL, OFFSETS, ROW, Point, Side
from boxnorm.completion.solving.training import Training
from boxnorm.data.blocks import Dataset
from boxnorm.data.cells import Cells
from boxnorm.data.ids import UNKNOWN, IdMap
from boxnorm.data.upsert import with_cells
from boxnorm.errors import InputError
from boxnorm.execution.threads import thread_count
from boxnorm.fitting.driver import Inputs
from boxnorm.fitting.result import Fit
from boxnorm.io.side_features import Features
from boxnorm.linalg import factors
from boxnorm.linalg.factors import Array
from boxnorm.settings import AUTO, CompletionSettings
from boxnorm.solver import Solution, approach

log = logging.getLogger("boxnorm")

SEARCH_AGAIN = 1.5  # times the measurements that the settings were chosen on
PATTERN_AGAIN = 1.1  # times the cells that the pattern's singular vectors were found from

# Of the first sweeps: plain steps take in the new cells, long ones follow the valley, and short
# ones damp what those stir up.
RELAXATIONS = (1.0, 1.3, 1.85, 1.85, 1.2, 1.0)

# These say how a problem is solved, and not which.
SOLVER_SETTINGS = ("tol", "refine", "max_iter", "max_time", "clip", "n_jobs", "client", "verbose")


class Updating(CompletionFitting):
    """What a search chose stands until the data have outgrown it, or another problem is posed.

    A table of side features is merged into the model's own.
    """

    def __init__(
        self,
        earlier: Fit,
        settings: Mapping[str, Any],
        more: Cells | None,
        tables: Tables = (None, None),
        test: Cells | None = None,
    ) -> None:
        if more is None and not any(tables):
            raise InputError("an update needs new cells, or side features")
        if more is not None and more.schema:
            raise InputError("a completion is updated with cells, and these are examples of tasks")
        self.n_added = 0
        if more is not None:
            self.n_added = len(added := more.observed())
            check_belonging(earlier.model, added)
        asked = CompletionSettings.parse(settings)
        asked.cv = asked.recorded()["cv"]  # a splitter has no rows of X to split any more
        self.earlier = earlier
        priors = earlier.model.priors and earlier.model.priors()
        self.pattern = priors and priors.pattern
        rows, cols = map(self._table, ("row", "col"), tables, priors.tables if priors else tables)
        self.is_same_problem = all(
            earlier.settings.get(name, value) == value or name in SOLVER_SETTINGS
            for name, value in asked.recorded().items()
        ) and not (priors and [*map(bool, priors.tables)] != [bool(rows), bool(cols)])
        data = self.cells = earlier.cells()
        if more is not None:
            data = with_cells(self.cells, more, thread_count(asked.n_jobs))
        super().__init__(asked, Inputs(data, rows, cols, test))

    def describe(self, bench: CompletionBench) -> dict[str, Any]:
        training, facts = bench.training, self.earlier.facts
        chosen_on = facts.get("n_chosen_on", facts["n_observed"])
        self.keeps_choice = (
            self.is_same_problem and training.measurements < SEARCH_AGAIN * chosen_on
        )
        holdout = {"holdout_kept": True} if facts.get("holdout_kept") else {}
        return (
            super().describe(bench)
            | holdout
            | {
                "n_added": self.n_added,
                "n_replaced": facts["n_observed"] + self.n_added - training.measurements,
                "n_new_rows": len(training.data.row_ids) - len(self.cells.row_ids),
                "n_new_cols": len(training.data.col_ids) - len(self.cells.col_ids),
                "n_chosen_on": chosen_on if self.keeps_choice else training.measurements,
            }
        )

    def _continue_pattern(self, bench: CompletionBench, choice: CompletionChoice) -> None:
        pattern, old, training = self.pattern, self.cells, bench.training
        if (
            pattern
            and self.keeps_choice
            and old.transposed == training.data.transposed
            and training.n_cells < PATTERN_AGAIN * pattern.n_cells
        ):
            ids = short_ids(old), short_ids(training.data)
            moved: Any = {
                name: aligned(getattr(pattern, name), *ids)
                for name in ("row_basis", "col_features", "counts")
            }
            bench.patterns[choice.pattern] = replace(pattern, **moved).continued(training)

    def _choose(self, whole: Any) -> tuple[Any, Any, list[Any]]:
        if self.settings.lam != AUTO and self.space(whole).is_fixed:
            choice = super()._choose(whole)[0]
        elif self.keeps_choice:
            choice = self._settle_on(self.earlier.choice)
        else:
            cause = "data have grown by half" if self.is_same_problem else "problem has changed"
            log.info(f"the {cause} since the settings were chosen, so they are searched again")
            return super()._choose(whole)
        self._continue_pattern(whole, choice)
        before = vars(self.earlier.choice)
        if (choice.precenter, choice.scale) != (before["precenter"], before["scale"]):
            return choice, whole, []
        return choice, whole, [point_of(self.earlier.model, whole.training_for(choice))]

    def _solve(self, problem: Any, starts: list[Any], before: float | None = None) -> Solution[Any]:
        """At a cap the rank stays as it is, and sweeps alone get most of the way for less."""
        if (
            self.keeps_choice
            and starts
            and self.settings.refine
            and self.earlier.facts["stop_reason"] == "rank_cap"
        ):
            problem.relaxations, sweeps = iter(RELAXATIONS), count(2, 2)

            def enough(point: Point) -> bool:
                """Two more sweeps follow the schedule, to show whether the objective is still."""
                nonlocal before
                if (done := next(sweeps)) == len(RELAXATIONS):
                    before = Gradient(problem.objective, point).value * point.units.objective
                return done > len(RELAXATIONS)

            starts.append(approach(problem, starts.pop(), enough))
        return super()._solve(problem, starts, before)

    def _table(self, side: str, given: Features | None, kept: Features | None) -> Features | None:
        if getattr(self.earlier.choice, f"{side}_feature_strength") and not (given or kept):
            raise InputError(
                f"this model is of format 1, which did not keep its side features; give its "
                f"{side}_features again"
            )
        return kept.updated(given) if given and kept else given or kept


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
    low, high = model.bounds or (-np.inf, np.inf)
    far = more.values[np.abs(more.values - np.clip(more.values, low, high)) > high - low]
    if len(far):
        log.warning(
            f"a new value of {far[0]:g} lies far outside the {low:g} to {high:g} seen so far"
        )


def point_of(model: FactoredModel, training: Training) -> Point:
    """The model as a point to start from. A new id's offset and factor are 0."""
    data, units, solved = training.data, training.units, model.adjustment or model
    width = OFFSETS + len(solved.spectrum)
    n_rows, n_cols = data.shape
    centred = float(training.center == "biases")

    def laid_out(margin: SideFactors, ids: IdMap, own: int) -> Array:
        out = factors.zeros(len(ids), width, training.dtype)
        out[:, own] = aligned(margin.offsets, margin.ids, ids) * centred / units.value
        out[:, 1 - own], out[:, OFFSETS:width] = centred, aligned(margin.factor, margin.ids, ids)
        return out

    margins = data.oriented(model.solved(ROWS), model.solved(COLS))
    sides = margins, data.oriented(data.row_ids, data.col_ids)
    left, right = map(laid_out, *sides, (ROW, COL))
    pieces = training.executor.scatter([left[a:b] for a, b in pairwise(data.edges)])
    spectrum, unknown = solved.spectrum / units.value, Side(np.eye(width), np.zeros((0, width)))
    turn, mean = np.diag([1, 1, *spectrum]), (solved.mean - units.origin) / units.value
    step = 0.25 * n_rows * n_cols / training.n_cells
    return Point(units, mean, spectrum, pieces, turn, right, unknown, unknown, right[:0], step)


def short_ids(data: Dataset) -> IdMap:
    return data.oriented(data.row_ids, data.col_ids)[1]


def aligned(rows: Array, old: IdMap, new: IdMap) -> Array:
    """A row for each of the new ids. One that is not among the old gets zeros."""
    positions = old.positions(new.text)
    out = rows[positions]
    out[positions == UNKNOWN] = 0
    return out
