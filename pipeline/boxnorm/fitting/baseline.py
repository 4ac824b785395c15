"""The test errors of a guess that uses no ids or features, which any fit should beat.

It is the training mean, the training shares of the classes, or an equal chance for each line of a
choice set. Top lists have a baseline of their own, the most popular columns.
"""

from functools import partial
from typing import cast

import numpy as np

from boxnorm.data.blocks import BlockSource, Dataset, weights_of
from boxnorm.data.cells import Cells, Floats
from boxnorm.execution import Executor
from boxnorm.fitting.registry import AnyProblem
from boxnorm.fitting.result import Summary
from boxnorm.metrics.pointwise import Errors, Targets, under_prefix

PREFIX = "test_baseline_"


def baseline_errors(
    executor: Executor, problem: AnyProblem, test: Cells | Dataset, loss: str | None
) -> Summary:
    """Named as in `test_baseline_rmse`. The sums are taken where the blocks lie."""
    train, schema = problem.data.blocks, problem.data.schema
    if loss == "choice":
        errors_of = partial(errors_of_chance)
    elif loss == "logistic":
        values, masses = np.hstack(executor.total_over(class_masses, train))
        named = schema and schema.classes
        classes = np.arange(len(named), dtype=float) if named else np.unique(values)
        shares = masses @ (values[:, None] == classes) / masses.sum()
        errors_of = partial(errors_of_shares, classes, shares)
    else:
        total, mass = executor.total_over(weighted_sum, train)
        errors_of = partial(errors_of_mean, total / mass, schema is not None)
    held_out = test if isinstance(test, Dataset) else Dataset.from_cells(test)
    errors = executor.total_over(errors_of, held_out.blocks)
    return cast(Summary, under_prefix(errors.reported(problem.value_range), PREFIX))


def weighted_sum(source: BlockSource) -> tuple[float, float]:
    weights = weights_of(block := source.load())
    return float(weights @ block.values), float(weights.sum())


def class_masses(source: BlockSource) -> list[Floats]:
    """The block's distinct values, above their summed weights."""
    values, codes = np.unique((block := source.load()).values, return_inverse=True)
    return [np.array([values, np.bincount(codes, weights_of(block))])]


def errors_of_mean(mean: float, has_tasks: bool, source: BlockSource) -> Errors:
    block = source.load()
    targets = Targets(block.values, weights_of(block), block.rows() if has_tasks else None)
    return targets.errors(np.full(len(block.values), mean))


def errors_of_shares(classes: Floats, shares: Floats, source: BlockSource) -> Errors:
    """As in a fit, an example is one line if there are two classes, and else a line for each."""
    block = source.load()
    if len(classes) == 2:
        classes, shares = classes[1:], shares[1:]
    values, lines = (block.values[:, None] == classes).ravel().astype(float), len(classes)
    sets = np.arange(0, len(values) + 1, lines) if lines > 1 else None
    weights, tasks = weights_of(block).repeat(lines), block.rows().repeat(lines)
    targets = Targets(values, weights, tasks, are_classes=True, sets=sets)
    return targets.errors(np.tile(shares, len(block.values)))


def errors_of_chance(source: BlockSource) -> Errors:
    block = source.load()
    sizes = np.diff(sets := np.append(np.flatnonzero(block.firsts()), len(block.values)))
    targets = Targets(block.values, weights_of(block), block.rows(), are_classes=True, sets=sets)
    return targets.errors((1 / sizes).repeat(sizes))
