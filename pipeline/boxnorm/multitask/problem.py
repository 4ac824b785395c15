"""Multitask learning on one set of training examples, as the driver sees it."""

from typing import Self

import numpy as np

from boxnorm.data.blocks import Dataset
from boxnorm.data.cells import Cells
from boxnorm.data.splits import split_by_ids
from boxnorm.errors import InputError
from boxnorm.fitting.problem import Context, Problem, stated_tails, suspect_tails
from boxnorm.fitting.registry import Entry
from boxnorm.fitting.result import Summary
from boxnorm.linalg.factors import Array
from boxnorm.losses.tails import Tails
from boxnorm.metrics.scorer import Scorer
from boxnorm.multitask.model import TaskModel
from boxnorm.multitask.search import TaskChoice, TaskSpace, TaskStrategy, scales_of
from boxnorm.multitask.solving.directions import Directions
from boxnorm.multitask.solving.examples import Examples
from boxnorm.multitask.solving.optimizer import MultitaskOptimizer
from boxnorm.multitask.solving.passes import Tasks
from boxnorm.multitask.solving.point import TaskPoint
from boxnorm.multitask.solving.scoring import example_scorer
from boxnorm.multitask.solving.training import Classes, TaskTraining
from boxnorm.norms import Penalty
from boxnorm.search.space import following_lam
from boxnorm.settings import AUTO, TaskSettings
from boxnorm.settings.recipe import Data
from boxnorm.solver.optimizer import Optimizer


class MultitaskProblem(Problem[TaskPoint, TaskChoice, TaskModel]):
    """A fold is told the `classes`, since it may lack one of them."""

    strategy = TaskStrategy

    def __init__(
        self,
        context: Context[TaskSettings],
        data: Dataset,
        classes: Classes = None,
        tails: Tails | None = None,
    ) -> None:
        if context.inputs.row_features or context.inputs.col_features:
            raise InputError("side features are for completion; put a task's features in its table")
        assert data.schema is not None
        self.context, self.data, self.schema = context, data, data.schema
        self.executor, self.settings = context.executor, (settings := context.settings)
        by_target = "logistic" if self.schema.classes else "squared"
        self.loss = {AUTO: by_target, "huber": "squared"}.get(settings.loss, settings.loss)
        self.tails = tails or stated_tails(context, data)
        if self.schema.classes and self.loss == "logistic":
            classes = 0.0, 1.0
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
        )
        self.n_observed = training.n_observed + (self.tails.n_left_out if self.tails else 0)
        self.value_range = training.high - training.low
        self._directions: Directions | None = None

    def on(self, data: Dataset) -> Self:
        return type(self)(self.context, data, self.training.classes, self.tails)

    def with_huber_loss(self, always: bool = False) -> Self | None:
        if self.training.classes:
            return None
        width = self.value_range / (self.training.spread or 1.0)
        tails = suspect_tails(self.context, self.data, always, width)
        return type(self)(self.context, self.data, None, tails) if tails else None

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
        is_seen = np.concatenate(self.executor.total(seen_tasks, self.training.examples))
        if isinstance(test, Dataset):
            unseen = split_by_ids(test, ~is_seen, np.ones(len(test.col_ids), bool))[0]
            errors = self.scorer(test).errors(point, [point.rank])[0]
            return self.reported(errors, self.scorer(unseen).count)
        tasks = test.observed().under(self.data.row_ids, self.data.col_ids).rows
        n_unseen = int(np.count_nonzero(~np.append(is_seen, False)[tasks]))
        return self.reported(model.errors(test), n_unseen)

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
        return TaskModel(
            ids=training.data.row_ids,
            schema=self.schema,
            map=training.map,
            loss=self.loss,
            classes=training.classes,
            has_intercept=self.settings.fit_intercept,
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
    return reasons


ENTRY = Entry(
    MultitaskProblem,
    TaskChoice,
    TaskModel,
    predictor="boxnorm.multitask.serving:MultitaskPredictor",
    unused=unused_settings,
)
