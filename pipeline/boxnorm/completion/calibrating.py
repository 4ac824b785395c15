"""Calibrating a completion's intervals, by one more solve that leaves out some validation cells.

Some people are easier to predict than others, and so are some items. So each id gets a scale,

    log scale = slope_1 * (its training residuals' log size) + slope_2 / sqrt(count + 1),

with each side's slopes from a regression of the validation residuals' log sizes.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from boxnorm.completion.model.block_predictions import model_scorer
from boxnorm.completion.model.factored import FactoredModel
from boxnorm.completion.model.intervals import (
    COUNT_GROUPS,
    GROUPS,
    KINDS,
    NEW_COL,
    NEW_ROW,
    PREDICTION_GROUPS,
    IdScales,
    Intervals,
)
from boxnorm.completion.solving.scoring import HeldCells
from boxnorm.completion.space import CompletionChoice
from boxnorm.data.blocks import Block
from boxnorm.data.cells import Cells, Floats
from boxnorm.data.ids import UNKNOWN
from boxnorm.data.splits import VALIDATION, hold_out
from boxnorm.errors import InputError
from boxnorm.execution import Executor, StateLost
from boxnorm.linalg.factors import Array, reciprocal
from boxnorm.metrics.intervals import Calibration
from boxnorm.solver import Limits, solve

if TYPE_CHECKING:
    from boxnorm.completion.problem import CompletionProblem

SHARE, MOST, FEWEST = 0.1, 200_000, 20  # validation cells
TOL = 0.01  # errors settle long before the objective does
PRIOR_COUNT = 10  # cells, with which an id's own residuals count for half
RIDGE = 2.0  # on the slopes


def calibrated(
    problem: "CompletionProblem", choice: CompletionChoice, model: FactoredModel
) -> FactoredModel:
    """The `model` of this problem and choice, with intervals."""
    if problem.n_observed * SHARE < FEWEST:
        raise InputError(f"intervals need {FEWEST / SHARE:.0f} training values to be calibrated on")
    executor, share = problem.executor, min(SHARE, MOST / problem.n_observed)
    train, held = hold_out(problem.data, share, problem.context.seed + 1, VALIDATION)
    partial_model = solved(problem.on(train), choice)
    cells = executor.fetch(held).under(model.rows.ids, model.cols.ids)
    evidence = Evidence.of(partial_model, executor)
    predictions = partial_model.predict_at(cells.rows, cells.cols)
    slopes = evidence.slopes(cells, cells.values - predictions)
    cuts = np.quantile(predictions, np.arange(1, PREDICTION_GROUPS) / PREDICTION_GROUPS)
    calibration = calibration_of(partial_model, evidence.scales(slopes, cuts), cells)
    scales = Evidence.of(model, executor).scales(slopes, cuts)
    return replace(model, intervals=Intervals(scales, calibration))


def solved(problem: "CompletionProblem", choice: CompletionChoice) -> FactoredModel:
    settings = problem.settings
    limits = Limits(max(TOL, settings.tol), settings.refine, settings.max_iter)
    while True:
        with suppress(StateLost):
            solution = solve(problem.optimizer(choice), limits)
            optimizer, point = solution.optimizer, solution.point
            if choice.threshold is not None:
                point = optimizer.threshold(point, choice.threshold)
            return problem.model(optimizer, point, choice)


def calibration_of(model: FactoredModel, scales: IdScales, cells: Cells) -> Calibration:
    """Every validation cell serves each kind, with its row or column or both taken as unknown."""
    unknown, quantiles = np.full(len(cells), UNKNOWN, np.int32), []
    for kind in range(KINDS):
        rows = unknown if kind & NEW_ROW else cells.rows
        cols = unknown if kind & NEW_COL else cells.cols
        predictions = model.predict_at(rows, cols)
        deviations, groups = scales.of(rows, cols, predictions)
        if not (own := groups // GROUPS == kind).any():
            raise InputError("the ids have too few values each to calibrate intervals on")
        residuals = (cells.values - predictions)[own]
        found = Calibration.of(residuals, deviations[own], groups[own] % GROUPS, GROUPS)
        quantiles.append(found.quantiles)
    return Calibration(np.vstack(quantiles))


@dataclass(frozen=True)
class Evidence:
    """For the rows and the columns: each id's count, and its two terms of the regression. Each
    array has one more entry, for an unknown id."""

    counts: tuple[Array, Array]
    terms: tuple[Floats, Floats]

    @classmethod
    def of(cls, model: FactoredModel, executor: Executor) -> Self:
        assert model.observed
        data = model.observed.data
        cells = HeldCells(executor, data)
        predictions = model_scorer(cells).predict(model, [model.rank])
        long, short = executor.total(residual_sums, cells.blocks, predictions, data.shape[1])
        rows, cols = (
            np.pad(sums, [(0, 1), (0, 0)])[places]
            for sums, places in zip(
                data.oriented(np.vstack(long), short), model.observed.in_cells, strict=True
            )
        )
        return cls((rows[:, 0], cols[:, 0]), (terms_of(*rows.T), terms_of(*cols.T)))

    def slopes(self, cells: Cells, residuals: Floats) -> Floats:
        """The rows' two and the columns' two, from the cells whose ids both have training cells."""
        known = (self.counts[0][cells.rows] > 0) & (self.counts[1][cells.cols] > 0)
        sizes = np.abs(residuals[known])
        if not sizes.any():
            return np.zeros((2, 2))
        logs = np.log(np.maximum(sizes, np.quantile(sizes[sizes > 0], 0.05)))
        design = np.hstack([self.terms[0][cells.rows[known]], self.terms[1][cells.cols[known]]])
        design -= design.mean(axis=0)
        return np.linalg.solve(design.T @ design + RIDGE * np.eye(4), logs @ design).reshape(2, 2)

    def scales(self, slopes: Floats, cuts: Floats) -> IdScales:
        rows, cols = (
            (np.exp(terms @ own) * (counts > 0)).astype(np.float32)
            for terms, own, counts in zip(self.terms, slopes, self.counts, strict=True)
        )
        counts = self.counts[0]
        edges = np.quantile(counts[counts > 0], np.arange(1, COUNT_GROUPS) / COUNT_GROUPS)
        return IdScales(rows, cols, np.searchsorted(edges, counts).astype(np.int8), cuts)


def residual_sums(block: Block, predictions: list[Array], n_cols: int) -> tuple[list[Array], Array]:
    """Each row's and column's count, and sum of the roots of its residuals' sizes. Roots keep one
    gross value from deciding an id's scale."""
    roots = np.sqrt(np.abs(block.values - predictions[0]))
    long, short = (
        np.column_stack([np.bincount(ids, weights, size) for weights in (None, roots)])
        for ids, size in ((block.rows(), len(block.indptr) - 1), (block.cols, n_cols))
    )
    return [long], short


def terms_of(counts: Array, roots: Floats) -> Floats:
    """The log size of an id's residuals beside the usual, shrunk; and 1 / sqrt(count + 1)."""
    usual = roots.sum() / counts.sum() or 1.0
    logs = 2 * np.log(np.maximum(roots * reciprocal(counts) / usual, 1e-3))
    return np.column_stack([logs * counts / (counts + PRIOR_COUNT), (counts + 1) ** -0.5])
