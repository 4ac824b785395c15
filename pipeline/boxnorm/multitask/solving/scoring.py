"""Errors on held-out examples, worked out beside their tasks."""

from copy import copy
from dataclasses import astuple, dataclass, replace
from typing import Any

import numpy as np

from boxnorm.data.blocks import Dataset
from boxnorm.linalg.factors import Array, reciprocal
from boxnorm.metrics.pointwise import Errors
from boxnorm.metrics.weights import largest_weights, validation_cap
from boxnorm.multitask.solving.examples import Examples
from boxnorm.multitask.solving.passes import Tasks
from boxnorm.multitask.solving.point import TaskPoint
from boxnorm.multitask.solving.training import TaskTraining, load_examples

LEAST_SEEN_SHARE = 0.2


@dataclass
class TaskErrors(Errors):
    """For the logistic loss the errors are of probabilities: the RMSE is the Brier score's root."""

    tasks: int
    task_rmse: float  # summed over the tasks
    wrong: float | None  # the weight of the examples that are put in the wrong class

    @classmethod
    def by_task(
        cls, task: Array, y: Array, predictions: Array, c: Array, classify: bool
    ) -> "TaskErrors":
        mass, squares = np.bincount(task, c), np.bincount(task, c * (y - predictions) ** 2)
        each = int(np.count_nonzero(mass)), float(np.sqrt(squares * reciprocal(mass)).sum())
        wrong = float(c @ ((predictions > 0.5) != y)) if classify else None
        return cls(*astuple(Errors.of(y, predictions, c)), *each, wrong)  # type: ignore[call-arg]

    def facts(self, width: float) -> dict[str, Any]:
        rate = {} if self.wrong is None else {"test_error_rate": self.wrong / self.weight}
        return super().facts(width) | {"test_task_rmse": self.task_rmse / self.tasks} | rate


class HeldOutExamples:
    """Examples of the same tasks as the training examples, cut into blocks at the same tasks."""

    def __init__(self, training: TaskTraining, data: Dataset) -> None:
        self.training, executor = training, training.executor
        reading = training.map, training.loss, training.classes, False
        self.held = executor.derive(load_examples, executor.scatter(data.blocks), *reading)
        self.count, self.of_seen_tasks, self.largest = executor.total(
            count_examples, self.held, training.examples
        )

    def for_validation(self) -> "HeldOutExamples":
        """The same with capped weights, and with none for tasks that have no training example.

        The errors there hold the whole of a task's offset, which would hide all that a search
        changes, and the final fit does train on those tasks. They count only if few others do.
        """
        judge, cap = copy(self), validation_cap(self.largest)
        unseen_cap = cap if self.of_seen_tasks < LEAST_SEEN_SHARE * self.count else 0.0
        args = self.held, self.training.examples, cap, unseen_cap
        judge.held = self.training.executor.derive(with_capped_weights, *args)
        return judge

    def errors(self, point: TaskPoint, ranks: list[int]) -> tuple[Errors, ...]:
        training = self.training
        usual = training.mean if training.loss.is_quadratic and training.has_intercept else 0.0
        args = point.tasks, point.turn, point.directions, ranks, usual
        return training.executor.total(block_errors, self.held, point.examples, *args)


def count_examples(held: Examples, trained: Examples) -> tuple[int, int, list[float]]:
    """How many there are, how many have a task with training examples, and the largest weights."""
    return len(held.y), int(np.count_nonzero(trained.masses[held.task])), largest_weights(held.c)


def with_capped_weights(held: Examples, trained: Examples, cap: float, unseen: float) -> Examples:
    caps = np.where(trained.masses > 0, cap, unseen)
    return replace(held, c=np.minimum(held.c, caps[held.task]))


def block_errors(
    held: Examples,
    trained: Examples,
    tasks: Tasks,
    turn: Array,
    directions: Array,
    ranks: list[int],
    usual: float,
) -> tuple[Errors, ...]:
    """Where there is no common intercept, a task with no training examples has the `usual` one."""
    loadings, classify, errors = tasks.loadings @ turn, not held.loss.is_quadratic, []
    for rank in ranks:
        coefficients = loadings[:, : 1 + rank] @ directions[:, : 1 + rank].T
        intercepts = trained.intercepts(tasks.intercepts, coefficients)
        if not trained.intercept_ridge:
            intercepts[trained.masses == 0] = usual
        predictions = held.loss.predict(held.scores(coefficients) + intercepts[held.task])
        errors.append(TaskErrors.by_task(held.task, held.y, predictions, held.c, classify))
    return tuple(errors)
