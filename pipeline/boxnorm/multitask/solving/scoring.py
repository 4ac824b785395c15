"""Predictions of held-out examples, worked out beside their tasks."""

from dataclasses import replace

import numpy as np

from boxnorm.data.blocks import Dataset
from boxnorm.execution import Sharded
from boxnorm.linalg.factors import Array
from boxnorm.losses.choice import ConditionalLogit
from boxnorm.metrics.pointwise import Targets
from boxnorm.metrics.scorer import Scorer
from boxnorm.multitask.solving.examples import Examples
from boxnorm.multitask.solving.passes import Tasks
from boxnorm.multitask.solving.point import TaskPoint
from boxnorm.multitask.solving.training import TaskTraining, load_examples

LEAST_SEEN_SHARE = 0.2


def example_scorer(training: TaskTraining, data: Dataset, validates: bool) -> Scorer[TaskPoint]:
    """For examples of the same tasks as the training ones, cut into blocks at the same tasks.

    Validation caps the weights, and gives none to a task with no training example. The errors there
    hold the whole of a task's offset, which would hide all that a search changes, and the final fit
    does train on those tasks. They count only if few others do.
    """
    executor = training.executor
    held = executor.derive(load_examples, executor.scatter(data.blocks), training.design, False)
    seen_cap = unseen_cap = np.inf
    if validates:
        count, of_seen_tasks = executor.total(count_examples, held, training.examples)
        seen_cap = training.weight_cap
        unseen_cap = seen_cap if of_seen_tasks < LEAST_SEEN_SHARE * count else 0.0
    usual = 0.0 if training.classes or not training.has_intercept else training.mean

    def predict(point: TaskPoint, ranks: list[int]) -> Sharded[list[Array]]:
        args = point.tasks, point.rotation, point.directions, ranks, usual
        return executor.derive(block_predictions, held, point.examples, *args)

    targets = executor.derive(
        block_targets,
        held,
        training.examples,
        seen_cap,
        unseen_cap,
        validates and bool(training.tails and not training.tails.only_leaves_out),
    )
    return Scorer(executor, targets, predict)


def count_examples(held: Examples, trained: Examples) -> tuple[int, int]:
    """How many there are, and how many have a task with training examples."""
    return len(held.y), int(np.count_nonzero(trained.masses[held.task]))


def block_targets(
    held: Examples, trained: Examples, seen_cap: float, unseen_cap: float, robust: bool
) -> Targets:
    weights = np.minimum(held.c, np.where(trained.masses > 0, seen_cap, unseen_cap)[held.task])
    return targets_of(replace(held, c=weights), robust)


def targets_of(held: Examples, robust: bool = False) -> Targets:
    loss = held.loss
    sets = loss.sets if isinstance(loss, ConditionalLogit) else None
    return Targets(held.y, held.c, held.task, are_classes=loss.classifies, robust=robust, sets=sets)


def block_predictions(
    held: Examples,
    trained: Examples,
    tasks: Tasks,
    rotation: Array,
    directions: Array,
    ranks: list[int],
    usual: float,
) -> list[Array]:
    """Where there is no common intercept, a task with no training examples has the `usual` one."""
    loadings, predictions = tasks.loadings @ rotation, []
    for rank in ranks:
        coefficients = loadings[:, : 1 + rank] @ directions[:, : 1 + rank].T
        intercepts = trained.intercepts(tasks.intercepts, coefficients)
        if not trained.intercept_ridge:
            intercepts[trained.masses == 0] = usual
        predictions.append(held.loss.predict(held.scores(coefficients) + intercepts[held.task]))
    return predictions
