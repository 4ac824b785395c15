"""Completion on one set of training cells, as the driver sees it."""

import logging
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from boxnorm.completion.calibrating import calibrated
from boxnorm.completion.lists import RatingLists
from boxnorm.completion.migrations import lifted
from boxnorm.completion.model.block_predictions import model_scorer
from boxnorm.completion.model.cold_start import with_cold_start
from boxnorm.completion.model.export import export
from boxnorm.completion.model.factored import FactoredModel
from boxnorm.completion.model.habits import Habits, LazyHabits
from boxnorm.completion.solving.objective import Objective
from boxnorm.completion.solving.offsets import TwoWayLayout
from boxnorm.completion.solving.optimizer import CompletionOptimizer
from boxnorm.completion.solving.pattern import Pattern
from boxnorm.completion.solving.point import Point
from boxnorm.completion.solving.scoring import HeldCells, ValidationBlock, point_scorer
from boxnorm.completion.solving.sides import Sides
from boxnorm.completion.solving.standardization import Standardization
from boxnorm.completion.solving.training import Training
from boxnorm.completion.space import CompletionChoice, CompletionSpace, standardizing
from boxnorm.completion.strategy import CompletionStrategy
from boxnorm.completion.testing import (
    count_held_unknown,
    count_unknown,
    refuse_training_cells,
)
from boxnorm.data.blocks import Dataset
from boxnorm.data.cells import Cells
from boxnorm.data.sampling import sample_rows
from boxnorm.execution import open_executor
from boxnorm.fitting.driver import stores_of
from boxnorm.fitting.problem import Context, Inputs, Problem, stated_tails, suspect_tails
from boxnorm.fitting.registry import Entry
from boxnorm.fitting.result import Fit, Summary
from boxnorm.linalg.factors import Array
from boxnorm.losses.tails import Tails
from boxnorm.metrics.scorer import Scorer
from boxnorm.norms import Penalty
from boxnorm.recommendation.testing import tested_ranking
from boxnorm.search.sampled import sample_share
from boxnorm.settings import AUTO, CompletionSettings
from boxnorm.settings.recipe import Data
from boxnorm.solver.optimizer import Optimizer

log = logging.getLogger("boxnorm")

SINGLE_PRECISION_TOL = 1e-4  # single precision is twice as fast, and serves down to this gap
SINGLE_PRECISION_NOISE = 1e-4  # the least share of the values' variance that it measures well


class CompletionProblem(Problem[Point, CompletionChoice, FactoredModel]):
    """`features` holds the side features of the user's rows and columns, a row for each id."""

    strategy = CompletionStrategy

    def __init__(
        self,
        context: Context[CompletionSettings],
        data: Dataset,
        parent: Self | None = None,
        tails: Tails | None = None,
    ) -> None:
        self.context, self.data, self.parent = context, data, parent
        self.executor, self.settings = context.executor, (settings := context.settings)
        self.tables = context.inputs.row_features, context.inputs.col_features
        ids, names = (data.row_ids, data.col_ids), ("row_features", "col_features")
        self.features: list[Array] = []
        for side, (table, own, name) in enumerate(zip(self.tables, ids, names, strict=True)):
            if table is None:
                self.features.append(np.zeros((len(own), 0)))
            elif parent is None:
                self.features.append(table.for_ids(own, name))
            else:  # of the same ids, or a sample of them
                every = (parent.data.row_ids, parent.data.col_ids)[side]
                at = slice(None) if own is every else every.positions(own.text)
                self.features.append(parent.features[side][at])
        self.is_precise = settings.tol < SINGLE_PRECISION_TOL or not settings.refine
        self.tails = tails or stated_tails(context, data)
        self.training = Training(self.executor, data, settings.center, self.is_precise, self.tails)
        self.n_observed = self.training.n_observed + (self.tails.n_left_out if self.tails else 0)
        self.value_range = self.training.high - self.training.low
        clip = settings.clip if settings.lam == AUTO else bool(settings.clip)
        self.bounds = self.training.bounds(clip)
        self.patterns: dict[int, Pattern] = {}
        self._trainings = {("none", "none", self.is_precise): self.training}
        self._sides: dict[tuple[Training, float, int], Sides] = {}

    def on(self, data: Dataset) -> Self:
        return type(self)(self.context, data, self, self.tails)

    def with_huber_loss(self, always: bool = False) -> Self | None:
        width = self.value_range / (self.training.spread or 1.0)
        tails = suspect_tails(self.context, self.data, always, width)
        return type(self)(self.context, self.data, self, tails) if tails else None

    def describe(self) -> Summary:
        training = self.training
        if repeats := training.n_observed - training.n_cells:
            log.warning(f"{repeats:,} of the training measurements repeat a cell; each one counts")
        return Summary(
            n_rows=len(self.data.row_ids),
            n_cols=len(self.data.col_ids),
            n_repeats=repeats,
            loss="squared",
            value_range=(training.low, training.high),
        )

    def sample(self) -> Dataset | None:
        if not (share := sample_share(self.settings, self.training.n_cells, self.training.n_cols)):
            return None
        log.info(f"searching on {share:.1%} of the longer side's ids; a cv of 0.1 takes them all")
        return sample_rows(
            self.data, share, self.context.seed, self.executor.load, self.executor.slots
        )

    def space(self) -> CompletionSpace:
        has_features = [bool(side.size) for side in self.features]
        return CompletionSpace(
            self.settings, self.layout, has_features, self.standardizing, self.tails
        )

    def optimizer(
        self, choice: CompletionChoice, penalty: Penalty | None = None
    ) -> CompletionOptimizer:
        make = partial(self._objective, choice, penalty or choice.penalty())
        rng = np.random.default_rng(self.context.seed)
        precise, is_rough = partial(make, precise=True), penalty is not None
        return CompletionOptimizer(make(precise=False), rng, precise, is_rough)

    def scorer(self, held_out: Dataset, validates: bool = False) -> Scorer[Point]:
        held = self._validation(held_out) if validates else HeldCells(self.executor, held_out)
        return point_scorer(held, self.bounds)

    def model_scorer(self, held_out: Dataset) -> Scorer[FactoredModel]:
        return model_scorer(self._validation(held_out))

    def _validation(self, held_out: Dataset) -> HeldCells:
        if self.tails:
            held_out = self.tails.trimmed(held_out)
        solved = self.standardized(*self.standardizing)
        given = solved.units.standardization
        pieces = given.pieces(held_out) if given else [None] * len(held_out.blocks)
        blocks = [
            ValidationBlock(source, self.training.validation_cap, piece, solved.high - solved.low)
            for source, piece in zip(held_out.blocks, pieces, strict=True)
        ]
        balance = None if self.standardizing[1] == "none" else given
        robust = self.tails is not None and not self.tails.only_leaves_out
        return HeldCells(self.executor, replace(held_out, blocks=blocks), balance, robust)

    def model(
        self, optimizer: Optimizer[Point], point: Point, choice: CompletionChoice
    ) -> FactoredModel:
        assert isinstance(optimizer, CompletionOptimizer)
        out = self.context.inputs.out
        model = export(optimizer.objective, point, choice, self.tables, self.bounds, out)
        model = with_cold_start(model, self.tables, self.training, self.context.seed)
        return replace(model, habits=LazyHabits(self.n_observed, self.settings.n_jobs))

    def finished(self, model: FactoredModel, choice: CompletionChoice) -> FactoredModel:
        if self.context.inputs.out and model.habits:
            model.habits.found = model.habits.found or Habits.of(
                model, self.n_observed, self.executor
            )
        return calibrated(self, choice, model) if self.settings.intervals else model

    def check_test(self, test: Cells) -> None:
        super().check_test(test)
        refuse_training_cells(self.data, test, self.executor)

    def test(
        self, test: Cells | Dataset, point: Point, model: FactoredModel, validation: float | None
    ) -> Summary:
        """A holdout's errors are found where it lies."""
        if isinstance(test, Cells):
            errors, unknown = model.errors(test), count_unknown(test, self.training, self.tables)
        else:
            held = HeldCells(self.executor, test)
            errors = model_scorer(held).errors(model, [model.rank])[0]
            unknown = count_held_unknown(held, self.training, self.tables)
        facts, settings = self.reported(errors, unknown), self.settings
        if settings.top is None:
            return facts
        fit = Summary(validation_rmse=validation)
        lists = RatingLists(model, settings.recorded(), fit, settings.n_jobs)
        return tested_ranking(lists, test, settings.top, self.executor, self.context.seed) | facts

    @cached_property
    def layout(self) -> TwoWayLayout:
        """The fit of offsets alone, in a precision that can measure what they leave."""
        layout = TwoWayLayout(self.training)
        is_needed = self.settings.center == "biases" and self.settings.searches_scale
        if is_needed and layout.variances.noise < SINGLE_PRECISION_NOISE:
            return TwoWayLayout(self.standardized("none", "none", precise=True))
        return layout

    @cached_property
    def standardizing(self) -> tuple[str, str]:
        """The `precenter` to use, and the `scale` to use or to try. All the folds share them."""
        if self.parent and self.parent.tails is self.tails:
            return self.parent.standardizing
        return standardizing(self.settings, self.layout)

    def standardized(self, precenter: str, scale: str, precise: bool = False) -> Training:
        """The training cells as the solver sees them under these settings."""
        key = precenter, scale, precise or self.is_precise
        if key not in self._trainings:
            given = None
            if (precenter, scale) != ("none", "none"):
                given = Standardization.of(self.layout, precenter, scale)
            center = self.settings.center
            self._trainings[key] = Training(
                self.executor, self.data, center, key[2], self.tails, given
            )
        return self._trainings[key]

    def _objective(self, choice: CompletionChoice, penalty: Penalty, precise: bool) -> Objective:
        training, size = self.standardized(choice.precenter, choice.scale, precise), choice.pattern
        if size and size not in self.patterns:
            rng = np.random.default_rng(self.context.seed)
            self.patterns[size] = Pattern.of(self.training, size, rng)
        if (key := (training, choice.weighting, size)) not in self._sides:
            features = self.data.oriented(*self.features)
            self._sides[key] = Sides(training, choice.weighting, self.patterns.get(size), features)
        strengths = self.data.oriented(*choice.strengths())
        return Objective(
            self._sides[key], strengths, penalty, choice.bias_ridge, choice.rank, choice.delta
        )


def with_intervals(fit: Fit[FactoredModel], client: Any = None) -> FactoredModel:
    """The fit's model, which is calibrated now unless it has been."""
    model, choice = fit.model, fit.choice
    if model.intervals:
        return model
    assert model.priors and isinstance(choice, CompletionChoice)
    settings, data = CompletionSettings.parse(fit.settings), fit.cells()
    with open_executor(client, settings.n_jobs, stores_of(data)) as executor:
        context = Context(
            executor, settings, Inputs(data, *model.priors().tables), fit.facts["seed"]
        )
        return calibrated(CompletionProblem(context, data).under_loss_of(choice), choice, model)


def unused_settings(settings: CompletionSettings, data: Data) -> dict[str, str]:
    reasons = {}
    if settings.center != "biases":
        reasons["bias_ridge"] = "only a center of biases has offsets"
    for side, features in (("row", data.row_features), ("col", data.col_features)):
        if not features:
            reasons[f"{side}_feature_strength"] = f"no {side} features are given"
        if settings.pattern in (0, [0]):
            reasons[f"{side}_pattern_strength"] = "a pattern of 0 draws no features"
    return reasons


ENTRY = Entry(
    CompletionProblem,
    CompletionChoice,
    FactoredModel,
    lifted,
    predictor="boxnorm.completion.serving:CompletionPredictor",
    lists="boxnorm.completion.lists:RatingLists",
    update="boxnorm.completion.update:CompletionUpdate",
    unused=unused_settings,
)
