"""A fit to a model's cells and some more, which starts from that model."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from boxnorm.completion.model.adjustment import COLS, ROWS, Adjustment
from boxnorm.completion.model.factored import FactoredModel, SomeIds
from boxnorm.completion.model.priors import Priors
from boxnorm.completion.problem import CompletionProblem
from boxnorm.completion.solving.gradient import Gradient
from boxnorm.completion.solving.optimizer import CompletionOptimizer
from boxnorm.completion.solving.point import COL, OFFSETS, ROW, FactorGram, Point
from boxnorm.completion.solving.training import Training
from boxnorm.completion.space import CompletionChoice
from boxnorm.data.blocks import Dataset
from boxnorm.data.cells import Cells
from boxnorm.data.ids import UNKNOWN, IdMap, sorted_unique
from boxnorm.data.upsert import with_cells
from boxnorm.execution.threads import thread_count
from boxnorm.fitting.driver import Plan
from boxnorm.fitting.registry import AnyProblem
from boxnorm.fitting.result import Fit, Summary, usual_range
from boxnorm.fitting.update import Update
from boxnorm.io.side_features import Features
from boxnorm.linalg import factors
from boxnorm.linalg.factors import Array
from boxnorm.settings import AUTO, CompletionSettings
from boxnorm.solver.descent import Descent
from boxnorm.solver.optimizer import Inspection

log = logging.getLogger("boxnorm")

PATTERN_AGAIN = 1.1  # times the cells that the pattern's singular vectors were found from

# Of the first refinements: plain ones take in the new cells, long ones follow the valley, and short
# ones damp what those stir up.
RELAXATIONS = (1.0, 1.3, 1.85, 1.85, 1.2, 1.0)
FEW_RELAXATIONS = RELAXATIONS[:1] * 2


class CompletionUpdate(Update[CompletionSettings, FactoredModel]):
    """A new value for a known cell replaces the old."""

    settings_type = CompletionSettings
    brings_far_values = False

    @property
    def choice(self) -> CompletionChoice:
        assert isinstance(self.earlier.choice, CompletionChoice)
        return self.earlier.choice

    @property
    def priors(self) -> Priors:
        assert self.earlier.model.priors
        return self.earlier.model.priors()

    def side_features(self, side: int) -> tuple[Features | None, bool]:
        return self.priors.tables[side], bool(self.choice.strengths()[side].features)

    def with_added(self, more: Cells) -> Dataset:
        self.brings_far_values = lie_far_out(self.earlier, more.observed().values)
        return with_cells(self.cells, more, thread_count(self.settings.n_jobs))

    def warm_start(self, problem: AnyProblem) -> tuple[Summary, Plan | None]:
        assert isinstance(problem, CompletionProblem)
        before, keeps_choice = self.earlier.facts, self.choice_holds(problem)
        if keeps_choice and self.choice.delta:
            problem = problem.under_loss_of(self.choice)
        elif keeps_choice and self.brings_far_values and problem.with_huber_loss():
            keeps_choice = self.is_same_problem = False
        facts = self.summary(problem, keeps_choice)
        choice = self.choice
        if self.settings.lam != AUTO and (space := problem.space()).is_fixed:
            choice = space.choice(space.start)[0]
        elif not keeps_choice:
            self.announce_search()
            return facts, None
        if keeps_choice:
            self._continue_pattern(problem)
        if (choice.precenter, choice.scale) != (self.choice.precenter, self.choice.scale):
            return facts, Plan(problem, choice)
        optimizer = problem.optimizer(choice)
        start = point_of(self.earlier.model, optimizer.objective.training)
        if not (keeps_choice and self.settings.refine):
            return facts, Plan(problem, choice, start, optimizer=optimizer)
        is_small = self._is_small(problem)
        start, objective = refined(optimizer, start, FEW_RELAXATIONS if is_small else RELAXATIONS)
        was_capped = before["stop_reason"] == "rank_cap"
        optimizer = Continuation.of(optimizer, is_capped=was_capped and is_small)
        return facts, Plan(problem, choice, start, optimizer=optimizer, objective=objective)

    def _is_small(self, problem: CompletionProblem) -> bool:
        """Whether the new cells are too few to move the solution, and each id has just one."""
        added = self.added
        return (
            added is not None
            and not (self.brings_far_values or self.brings_features)
            and len(added) <= self.settings.tol * problem.n_observed
            and all(len(sorted_unique(ids)) == len(added) for ids in (added.rows, added.cols))
        )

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
    low, high = usual_range(earlier.facts) or earlier.model.bounds
    far = values[np.abs(values - np.clip(values, low, high)) > high - low]
    if len(far):
        value = far[np.abs(far).argmax()]
        log.warning(
            f"a new value of {value:g} lies far outside the {low:g} to {high:g} seen so far"
        )
    return bool(len(far))


def refined(
    optimizer: CompletionOptimizer, start: Point, relaxations: Sequence[float]
) -> tuple[Point, float]:
    """The point after a schedule of refinements, and the objective two refinements before.

    They take in the new cells even where those are too few to show in the duality gap, and get
    most of the way for less than prox steps. The last two show whether the objective is still.
    """
    descent, before = Descent(optimizer, start), np.inf

    def follow_schedule() -> None:
        nonlocal before
        optimizer.relaxations = iter(relaxations)
        descent.refine(len(relaxations) - 2)
        before = Gradient(optimizer.objective, descent.point).objective_value
        descent.refine(2)

    descent.surviving(follow_schedule)
    return descent.point, before


class Continuation(CompletionOptimizer):
    """Goes on from a point that has been refined under the same objective.

    If the rank cap is known to bind, the first inspection does not look for a component beyond it.
    """

    has_own_start = is_capped = False

    @classmethod
    def of(cls, optimizer: CompletionOptimizer, is_capped: bool) -> Self:
        own = cls(optimizer.objective, optimizer.rng, optimizer.precise)
        own.has_own_start, own.is_capped = True, is_capped
        return own

    def start(self, warm: Point | None) -> Point:
        is_own, self.has_own_start = self.has_own_start, False
        return warm if warm and is_own else super().start(warm)

    def inspect(self, point: Point, careful: bool = False) -> Inspection[Point]:
        self.is_capped &= not self.can_grow(point)
        seen = super().inspect(point, careful)
        was_capped, self.is_capped = self.is_capped, False
        return replace(seen, capped=seen.capped or was_capped)

    def _extra_width(self, point: Point) -> int:
        return 0 if self.is_capped else super()._extra_width(point)


@dataclass(frozen=True)
class Earlier:
    """What the earlier model has for some ids of one side. Of those that `are_new`, nothing."""

    fitted: SomeIds
    are_new: Array
    adjustment: Adjustment | None
    side: int

    def laid_out(self, own: int, has_offsets: bool, unit: float, dtype: DTypeLike) -> Array:
        """As rows of the solver's factor, with the offsets in the column `own`."""
        offsets, factor = self.fitted.offsets, np.asarray(self.fitted.factor)
        if self.adjustment:
            offsets, factor = self.adjustment.undo(self.side, offsets, factor)
        out = factors.join(np.zeros((len(factor), OFFSETS)), factor, dtype=dtype)
        out[:, own] = offsets * has_offsets / unit
        out[self.are_new] = 0
        out[:, 1 - own] = has_offsets
        return out


def point_of(model: FactoredModel, training: Training) -> Point:
    """The model as a point to start from. A new id's offset and factor are 0."""
    data, units, solved = training.data, training.units, model.adjustment or model
    width = OFFSETS + len(solved.spectrum)
    n_rows, n_cols = data.shape
    long, short = data.oriented(ROWS, COLS)

    def positions(side: int) -> Array:
        ids = (data.row_ids, data.col_ids)[side]
        return (model.rows, model.cols)[side].ids.positions_of_all(ids)

    def part(side: int, at: Array) -> Earlier:
        adjustment = model.adjustment and model.adjustment.for_ids(side, at)
        return Earlier((model.rows, model.cols)[side].at(at), at == UNKNOWN, adjustment, side)

    executor, form = training.executor, (training.center == "biases", units.value, training.dtype)
    parts = executor.scatter([part(long, at) for at in data.by_block(positions(long))])
    pieces = executor.derive(Earlier.laid_out, parts, ROW, *form)
    right = part(short, positions(short)).laid_out(COL, *form)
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
    positions = old.positions_of_all(new)
    out = rows[positions]
    out[positions == UNKNOWN] = 0
    return out
