"""Imputation on one set of known cells, as the driver sees it."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import ClassVar, Self

import numpy as np

from boxnorm.data.blocks import Dataset
from boxnorm.data.cells import Floats
from boxnorm.execution import Summed
from boxnorm.fitting.problem import Context, Problem
from boxnorm.fitting.result import Summary
from boxnorm.imputation.assessment import assessed_model
from boxnorm.imputation.encoding import Encoding
from boxnorm.imputation.model import TableModel
from boxnorm.imputation.optimizer import CovarianceOptimizer, Estimate
from boxnorm.imputation.row_model import RowModel
from boxnorm.imputation.sample import Sample
from boxnorm.imputation.search import TableChoice, TableSpace, TableStrategy
from boxnorm.norms import Penalty
from boxnorm.settings.imputation import CovarianceSettings, ImputeSettings
from boxnorm.solver.optimizer import Optimizer


@dataclass
class ColumnErrors(Summed):
    """Each column's held-out cells, and their squared errors in the main features, summed."""

    metric: ClassVar[str] = "rmse"

    count: Floats
    squares: Floats

    @property
    def criterion(self) -> float:
        """The mean of the columns' RMSEs. In one RMSE of all the cells, the columns that nothing
        predicts would hide any gain in those that can be predicted closely."""
        return float(np.sqrt(self.count * self.squares).sum() / self.count.sum())


class HeldCells:
    """Judges a fold's estimates by the `cells` that it did not see. The others are NaN."""

    def __init__(self, cells: Floats, encoding: Encoding) -> None:
        self.truth, self.owners = encoding.linear().features(cells), encoding.owners
        self.places, self.counts = np.nonzero(~np.isnan(self.truth)), np.sum(~np.isnan(cells), 0)
        self.count = int(self.counts.sum())

    def errors(self, point: Estimate, ranks: list[int]) -> tuple[ColumnErrors, ...]:
        misses = point.filled[self.places] - self.truth[self.places]
        squares = np.bincount(self.owners[self.places[1]], misses**2, len(self.counts))
        return (ColumnErrors(self.counts, squares.astype(float)),)


class TableProblem(Problem[Estimate, TableChoice, TableModel]):
    """The data are known cells of the sample, in the columns' own units."""

    strategy = TableStrategy

    def __init__(
        self,
        prepared: Sample,
        asked: ImputeSettings,
        context: Context[CovarianceSettings],
        data: Dataset,
    ) -> None:
        self.prepared, self.asked, self.context, self.data = prepared, asked, context, data
        self.cells = dense(data)
        self.n_observed, self.value_range = int(np.count_nonzero(~np.isnan(self.cells))), 0.0

    @cached_property
    def features(self) -> Floats:
        return self.prepared.encoding.features(self.cells)

    @cached_property
    def main_features(self) -> Floats:
        return np.ascontiguousarray(self.features[:, : self.prepared.encoding.n_main])

    def on(self, data: Dataset) -> Self:
        return type(self)(self.prepared, self.asked, self.context, data)

    def describe(self) -> Summary:
        return Summary(n_rows=len(self.cells), n_cols=self.cells.shape[1])

    def space(self) -> TableSpace:
        has_splines = bool(self.prepared.encoding.splines)
        return TableSpace(self.context.settings, self.main_features, has_splines)

    def optimizer(self, choice: TableChoice, penalty: Penalty | None = None) -> CovarianceOptimizer:
        rows = self.features if choice.nonlinear else self.main_features
        return CovarianceOptimizer(rows, choice.regularizer(penalty), self.context.executor)

    def scorer(self, held_out: Dataset, validates: bool = False) -> HeldCells:
        return HeldCells(dense(held_out), self.prepared.encoding)

    def model(
        self, optimizer: Optimizer[Estimate], point: Estimate, choice: TableChoice
    ) -> TableModel:
        encoding = self.prepared.encoding
        rows = RowModel(encoding if choice.nonlinear else encoding.linear(), point.normal)
        optimizer_on = partial(
            CovarianceOptimizer, regularizer=choice.regularizer(), executor=self.context.executor
        )
        rng = np.random.default_rng(self.context.seed)
        return assessed_model(self.prepared, self.asked, rows, point, choice, optimizer_on, rng)


def dense(data: Dataset) -> Floats:
    cells, matrix = data.cells(), np.full((len(data.row_ids), len(data.col_ids)), np.nan)
    matrix[cells.rows, cells.cols] = cells.values
    return matrix
