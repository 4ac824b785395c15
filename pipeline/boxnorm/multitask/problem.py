"""Fitting many tasks."""

from typing import Any

import numpy as np

from boxnorm.data.blocks import Dataset
from boxnorm.errors import InputError
from boxnorm.fitting.driver import Fitting, Inputs
from boxnorm.linalg.factors import Array
from boxnorm.multitask.model import TaskModel
from boxnorm.multitask.search import TaskBench, TaskChoice, TaskSpace, TaskStrategy
from boxnorm.multitask.solving.examples import Examples
from boxnorm.multitask.solving.optimizer import Multitask
from boxnorm.multitask.solving.passes import Tasks
from boxnorm.multitask.solving.point import TaskPoint
from boxnorm.multitask.solving.training import TaskTraining
from boxnorm.search.space import following_lam
from boxnorm.search.trials import Validator
from boxnorm.settings import AUTO, TaskSettings


class TaskFitting(Fitting):
    strategy = TaskStrategy

    def __init__(self, settings: TaskSettings, inputs: Inputs) -> None:
        super().__init__(settings, inputs)
        if inputs.row_features or inputs.col_features:
            raise InputError("side features are for completion; put a task's features in its table")
        assert inputs.data.schema is not None
        self.schema = inputs.data.schema
        by_target = "logistic" if self.schema.classes else "squared"
        self.loss = by_target if settings.loss == AUTO else settings.loss
        self.classes = (0.0, 1.0) if self.schema.classes and self.loss == "logistic" else None
        self.intercept_ridge = settings.intercept_ridge
        if self.intercept_ridge is None:
            can_shrink = settings.fit_intercept and len(inputs.data.row_ids) > 1
            self.intercept_ridge = AUTO if settings.lam == AUTO and can_shrink else 0.0

    def bench(self, data: Dataset) -> TaskBench:
        shrinks = bool(self.intercept_ridge)
        training = TaskTraining(
            self.executor, data, self.settings, self.loss, self.classes, self.seed, shrinks
        )
        self.classes = training.classes  # a fold may lack one of them
        return TaskBench(training, self.settings.center)

    def space(self, bench: TaskBench) -> TaskSpace:
        settled = following_lam(self.settings, self.settings.center, 0.0)
        settled["intercept_ridge"] = self.intercept_ridge
        return TaskSpace(self.settings, bench.scales(), settled)

    def validation(self, bench: TaskBench, data: Dataset) -> Validator:
        return bench.held_out(data).for_validation()

    def export(
        self, bench: TaskBench, problem: Multitask, point: TaskPoint, choice: TaskChoice
    ) -> TaskModel:
        training = bench.training
        parts = self.executor.total(
            block_tasks, point.examples, point.tasks, point.turn, point.directions
        )
        loadings, intercepts, seen = map(np.concatenate, zip(*parts, strict=True))
        weights = loadings @ point.directions[:-1].T
        # The mean task comes last, and stands in for those that have no examples.
        weights, intercepts = (
            np.append(x, x[seen].mean(axis=0, keepdims=True), 0) for x in (weights, intercepts)
        )
        weights[:-1][~seen], intercepts[:-1][~seen] = weights[-1], intercepts[-1]
        spread = 0.0 if choice.threshold else problem.penalty.split(training.size + 1)[1]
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
            variances=1 / problem.penalty.ridge(point.spectrum),
            spread=spread,
            common_intercept=float(point.mean[-1]),
            intercept_ridge=choice.intercept_ridge,
        )

    def describe(self, bench: TaskBench) -> dict[str, Any]:
        """W has a row for each task and a column for each feature."""
        return {
            "n_rows": bench.training.n_tasks,
            "n_cols": len(self.schema.names),
            "loss": self.loss,
        }


def block_tasks(
    examples: Examples, tasks: Tasks, turn: Array, directions: Array
) -> list[tuple[Array, Array, Array]]:
    """Loadings, intercepts for features not centred by task, and which tasks have examples."""
    loadings = tasks.loadings @ turn
    intercepts = examples.intercepts(tasks.intercepts, loadings @ directions.T)
    return [(loadings, intercepts, examples.masses > 0)]
