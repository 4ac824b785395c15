"""Fitting many tasks."""

from typing import Any

import numpy as np

from boxnorm.data.blocks import Dataset
from boxnorm.errors import InputError
from boxnorm.linalg.factors import Array
from boxnorm.models.fitting import Fitting, Inputs
from boxnorm.models.multitask.model import TaskModel
from boxnorm.problems.multitask.examples import Examples
from boxnorm.problems.multitask.passes import Tasks
from boxnorm.problems.multitask.point import TaskPoint
from boxnorm.problems.multitask.problem import Multitask
from boxnorm.problems.multitask.training import TaskTraining
from boxnorm.search.choice import Choice
from boxnorm.search.multitask import TaskBench
from boxnorm.search.space import Space, following_lam
from boxnorm.settings import AUTO, TaskSettings


class TaskFitting(Fitting):
    def __init__(self, settings: TaskSettings, inputs: Inputs) -> None:
        super().__init__(settings, inputs)
        if inputs.row_features or inputs.col_features:
            raise InputError("side features are for completion; put a task's features in its table")
        assert inputs.data.schema is not None
        self.schema = inputs.data.schema
        by_target = "logistic" if self.schema.classes else "squared"
        self.loss = by_target if settings.loss == AUTO else settings.loss
        self.classes = (0.0, 1.0) if self.schema.classes and self.loss == "logistic" else None

    def bench(self, data: Dataset) -> TaskBench:
        training = TaskTraining(
            self.executor, data, self.settings, self.loss, self.classes, self.seed
        )
        self.classes = training.classes  # a fold may lack one of them
        return TaskBench(training, self.settings.center)

    def space(self, bench: TaskBench) -> Space:
        return Space(
            self.settings, bench.scales(), following_lam(self.settings, self.settings.center, 0.0)
        )

    def export(
        self, bench: TaskBench, problem: Multitask, point: TaskPoint, choice: Choice
    ) -> TaskModel:
        training = bench.training
        parts = self.executor.total(
            block_tasks, training.examples, point.tasks, point.turn, point.directions
        )
        loadings, intercepts, seen = map(np.concatenate, zip(*parts, strict=True))
        weights = loadings @ point.directions.T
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
            mean=point.mean,
            left=loadings[:, 1:] / point.spectrum,
            spectrum=point.spectrum,
            right=point.right,
            variances=1 / problem.penalty.ridge(point.spectrum),
            spread=spread,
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
    intercepts = examples.uncentred(tasks.intercepts, loadings @ directions.T)
    return [(loadings, intercepts, examples.masses > 0)]
