"""Multitask learning on one set of training examples, as the driver sees it."""

from functools import partial
from typing import Any, Self

import numpy as np

from boxnorm.data.blocks import Dataset
from boxnorm.data.cells import Cells
from boxnorm.data.splits import split_by_ids
from boxnorm.errors import InputError
from boxnorm.execution.base import identity
from boxnorm.fitting.problem import Context, Problem, stated_tails, suspect_tails
from boxnorm.fitting.registry import AnyProblem, Entry
from boxnorm.fitting.result import Summary
from boxnorm.io.sources import holds_choices
from boxnorm.linalg.factors import Array
from boxnorm.losses.tails import Tails
from boxnorm.metrics.scorer import Scorer
from boxnorm.multitask.filling import Filler
from boxnorm.multitask.model import Origin, TaskModel
from boxnorm.multitask.search import TaskChoice, TaskSpace, TaskStrategy, scales_of
from boxnorm.multitask.solving.design import Classes
from boxnorm.multitask.solving.directions import Directions
from boxnorm.multitask.solving.evidence import EvidenceOptimizer, EvidencePoint, block_posteriors
from boxnorm.multitask.solving.examples import Examples
from boxnorm.multitask.solving.optimizer import MultitaskOptimizer
from boxnorm.multitask.solving.passes import Tasks
from boxnorm.multitask.solving.point import TaskPoint
from boxnorm.multitask.solving.posterior import MEAN_RIDGE
from boxnorm.multitask.solving.scoring import example_scorer
from boxnorm.multitask.solving.training import TaskTraining
from boxnorm.norms import Penalty
from boxnorm.search.space import following_lam
from boxnorm.settings import AUTO, TaskSettings
from boxnorm.settings.recipe import Data
from boxnorm.solver.optimizer import Optimizer

MOST_EVIDENCE_FEATURES = 128  # every task keeps a covariance


class MultitaskProblem(Problem[TaskPoint, TaskChoice, TaskModel]):
    """A fold is told the `classes`, since it may lack one of them, and shares the `filler`.

    One that `only_validates` never gives a model, so it may work in coordinates of its own.
    """

    strategy = TaskStrategy

    def __init__(
        self,
        context: Context[TaskSettings],
        data: Dataset,
        classes: Classes = None,
        tails: Tails | None = None,
        filler: Filler | None = None,
        only_validates: bool = False,
    ) -> None:
        if context.inputs.row_features or context.inputs.col_features:
            raise InputError("side features are for completion; put a task's features in its table")
        assert data.schema is not None
        self.context, self.data, self.schema = context, data, data.schema
        self.executor, self.settings = context.executor, (settings := context.settings)
        by_target = "logistic" if self.schema.classes else "squared"
        self.loss = {AUTO: by_target, "huber": "squared"}.get(settings.loss, settings.loss)
        if self.schema.choice_set:
            if settings.loss not in (AUTO, "logistic"):
                raise InputError(f"choices are fitted by a conditional logit, not {settings.loss}")
            self.loss = "choice"
        elif len(self.schema.classes or ()) > 2 and self.loss != "logistic":
            raise InputError("a target with many classes needs the logistic loss")
        self.filler = filler or Filler.of(self.executor, data, context.inputs, context.seed)
        self.tails = tails or stated_tails(context, data)
        if self.schema.classes and self.loss == "logistic":
            classes = tuple(map(float, range(len(self.schema.classes))))
        self.intercept_ridge = settings.intercept_ridge
        if self.intercept_ridge is None:
            can_shrink = settings.fit_intercept and len(data.row_ids) > 1
            self.intercept_ridge = AUTO if settings.lam == AUTO and can_shrink else 0.0
        self.training = training = TaskTraining(
            self.executor,
            data,
            settings,
            self.loss,
            classes,
            context.seed,
            bool(self.intercept_ridge),
            self.tails,
            self.filler,
            may_rotate=only_validates,
        )
        if not training.has_intercept:
            if settings.intercept_ridge:
                raise InputError("intercept_ridge does not go with choices or with many classes")
            self.intercept_ridge = 0.0
        self.n_observed = training.n_observed + (self.tails.n_left_out if self.tails else 0)
        self.value_range = training.high - training.low
        self._directions: Directions | None = None

    def on(self, data: Dataset) -> Self:
        shared = self.training.classes, self.tails, self.filler
        return type(self)(self.context, data, *shared, only_validates=self.settings.refit)

    def with_huber_loss(self, always: bool = False) -> Self | None:
        if self.training.loss.classifies:
            return None
        width = self.value_range / (self.training.spread or 1.0)
        tails = suspect_tails(self.context, self.data, always, width)
        return type(self)(self.context, self.data, None, tails, self.filler) if tails else None

    def describe(self) -> Summary:
        """W has a row for each task and a column for each feature."""
        training = self.training
        return Summary(
            n_rows=training.n_tasks,
            n_cols=len(self.schema.names),
            loss=self.loss,
            value_range=(training.low, training.high),
        )

    def space(self) -> TaskSpace:
        settled = following_lam(self.settings, self.settings.center, 0.0)
        settled["intercept_ridge"] = self.intercept_ridge
        settled |= {"delta": self.settings.delta} if self.tails else {}
        return TaskSpace(self.settings, TaskChoice, scales_of(self.training), settled, self.tails)

    def optimizer(self, choice: TaskChoice, penalty: Penalty | None = None) -> MultitaskOptimizer:
        ridge, mean_ridge = choice.intercept_ridge, choice.bias_ridge or 0.0
        if self._directions is None or self._directions.intercept_ridge != ridge:
            self._directions = Directions(self.training, self.settings.center, ridge)
        return MultitaskOptimizer(
            self._directions, penalty or choice.penalty(), mean_ridge, choice.delta
        )

    def scorer(self, held_out: Dataset, validates: bool = False) -> Scorer[TaskPoint]:
        if validates and self.tails:
            held_out = self.tails.trimmed(held_out)
        return example_scorer(self.training, held_out, validates)

    def test(
        self, test: Cells | Dataset, point: TaskPoint, model: TaskModel, validation: float | None
    ) -> Summary:
        if isinstance(test, Dataset):
            is_seen = self.seen_tasks()
            unseen = split_by_ids(test, ~is_seen, np.ones(len(test.col_ids), bool))[0]
            errors = self.scorer(test).errors(point, [point.rank])[0]
            return self.reported(errors, self.scorer(unseen).count)
        return self.test_model(test, model)

    def test_model(self, test: Cells, model: TaskModel) -> Summary:
        test = test.observed()
        tasks = test.under(self.data.row_ids, self.data.col_ids).rows
        is_unseen = ~np.append(self.seen_tasks(), False)[tasks]
        if self.loss == "choice":  # which counts sets
            is_unseen &= test.values == 1
        return self.reported(model.errors(test), int(np.count_nonzero(is_unseen)))

    def seen_tasks(self) -> Array:
        return np.concatenate(self.executor.total(seen_tasks, self.training.examples))

    def model(
        self, optimizer: Optimizer[TaskPoint], point: TaskPoint, choice: TaskChoice
    ) -> TaskModel:
        training, penalty = self.training, choice.penalty()
        parts = self.executor.total(
            block_tasks, point.examples, point.tasks, point.rotation, point.directions
        )
        loadings, intercepts, seen = map(np.concatenate, zip(*parts, strict=True))
        weights = loadings @ point.directions[:-1].T
        # The mean task comes last, and stands in for those that have no examples.
        weights, intercepts = (
            np.append(x, x[seen].mean(axis=0, keepdims=True), 0) for x in (weights, intercepts)
        )
        weights[:-1][~seen], intercepts[:-1][~seen] = weights[-1], intercepts[-1]
        diffuse_variance = 0.0 if choice.threshold else penalty.split(training.size + 1)[1]
        return self.model_with(choice)(
            weights=weights,
            intercepts=intercepts,
            mean=point.mean[:-1],
            left=loadings[:, 1:] / point.spectrum,
            spectrum=point.spectrum,
            right=point.right[:-1],
            variances=1 / penalty.ridge(point.spectrum),
            diffuse_variance=diffuse_variance,
            common_intercept=float(point.mean[-1]),
            intercept_ridge=choice.intercept_ridge,
            delta=choice.delta,
            usual_values=self.tails.inside if self.tails else (0.0, 0.0),
        )

    def model_with(self, choice: TaskChoice) -> "partial[TaskModel]":
        """The model's constructor, with all that does not depend on the solution."""
        design = self.training.design
        return partial(
            TaskModel,
            ids=self.data.row_ids,
            schema=self.schema,
            map=design.map,
            loss=self.loss,
            classes=design.classes,
            has_intercept=design.fit_intercept,
            filler=self.filler,
            origin=Origin(partial(identity, self.data), self.settings.recorded(), choice),
        )


class EvidenceProblem(Problem[EvidencePoint, TaskChoice, TaskModel]):
    """Choices, with the prior that makes them likeliest in place of a penalty and its search."""

    def __init__(self, convex: MultitaskProblem) -> None:
        self.convex, self.data = convex, convex.data
        self.n_observed, self.value_range = convex.n_observed, convex.value_range

    def on(self, data: Dataset) -> Self:
        return type(self)(self.convex.on(data))

    def describe(self) -> Summary:
        return self.convex.describe()

    def space(self) -> TaskSpace:
        """Nothing is searched. The model's facts replace this lam, k and a."""
        settings = self.convex.settings
        ridge = MEAN_RIDGE if settings.bias_ridge in (None, AUTO) else settings.bias_ridge
        settled = {"lam": 1.0, "k": 1.0, "a": 0.0, "bias_ridge": ridge, "intercept_ridge": 0.0}
        return TaskSpace(settings, TaskChoice, scales_of(self.convex.training), settled)

    def optimizer(self, choice: TaskChoice, penalty: Penalty | None = None) -> EvidenceOptimizer:
        training = self.convex.training
        ridge = max(choice.bias_ridge or 0.0, training.loss.least_ridge)
        return EvidenceOptimizer(training, ridge if self.convex.settings.center else None)

    def scorer(self, held_out: Dataset, validates: bool = False) -> Scorer[Any]:
        """It only counts the lines: tests go by the model."""
        return self.convex.scorer(held_out)

    def test(
        self,
        test: Cells | Dataset,
        point: EvidencePoint,
        model: TaskModel,
        validation: float | None,
    ) -> Summary:
        cells = self.convex.executor.fetch(test) if isinstance(test, Dataset) else test
        return self.convex.test_model(cells, model)

    def model(
        self, optimizer: Optimizer[EvidencePoint], point: EvidencePoint, choice: TaskChoice
    ) -> TaskModel:
        prior, outline = point.prior, point.outline()
        parts = self.convex.executor.total(block_posteriors, point.quadratics, prior)
        means, roots = map(np.concatenate, zip(*parts, strict=True))
        right, spectrum = outline.directions[:, 1:], outline.spectrum * len(means) ** 0.5
        return self.convex.model_with(choice)(
            weights=np.vstack([means, prior.mean]),
            intercepts=np.zeros(len(means) + 1),
            mean=prior.mean,
            left=(means - prior.mean) @ right / spectrum,
            spectrum=spectrum,
            right=right,
            variances=outline.spectrum**2,
            diffuse_variance=0.0,
            roots=np.concatenate([roots, [np.linalg.cholesky(prior.covariance)]]),
        )


def leaves_covariance_open(settings: TaskSettings) -> bool:
    is_open = settings.norm == "box" and settings.lam == settings.k == settings.a == AUTO
    return is_open and settings.threshold is None and not isinstance(settings.bias_ridge, list)


def make_problem(context: Context[TaskSettings], data: Dataset) -> AnyProblem:
    problem = MultitaskProblem(context, data)
    is_small = problem.training.size <= MOST_EVIDENCE_FEATURES
    if problem.loss == "choice" and is_small and leaves_covariance_open(context.settings):
        return EvidenceProblem(problem)
    return problem


def seen_tasks(examples: Examples) -> list[Array]:
    return [examples.masses > 0]


def block_tasks(
    examples: Examples, tasks: Tasks, rotation: Array, directions: Array
) -> list[tuple[Array, Array, Array]]:
    """Loadings, intercepts for features not centred by task, and which tasks have examples."""
    loadings = tasks.loadings @ rotation
    intercepts = examples.intercepts(tasks.intercepts, loadings @ directions.T)
    return [(loadings, intercepts, examples.masses > 0)]


def unused_settings(settings: TaskSettings, data: Data) -> dict[str, str]:
    reasons = {}
    if not settings.center:
        reasons["bias_ridge"] = "there is no mean task"
    if not settings.kernel:
        reasons["landmarks"] = "there is no kernel"
    if data.source and holds_choices(data.source, data):
        reasons["fit_intercept"] = reasons["intercept_ridge"] = "choices have no intercepts"
        reasons["loss"] = "choices are fitted by a conditional logit"
        if leaves_covariance_open(settings) and not settings.kernel:
            reasons["cv"] = reasons["refit"] = "the covariance is learnt with no search"
    return reasons


ENTRY = Entry(
    make_problem,
    TaskChoice,
    TaskModel,
    predictor="boxnorm.multitask.serving:MultitaskPredictor",
    unused=unused_settings,
)
