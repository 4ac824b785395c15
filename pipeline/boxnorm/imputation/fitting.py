"""Fitting an imputer: complete the table, then let its rows correct the covariance that implies.

A completion predicts as a normal distribution would whose covariance has low rank, plus the same
noise in every column. Real columns differ in their noise, down to none where one is a sum of
others. Steps of expectation-maximisation learn that, and validation says how far to trust them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from time import perf_counter

import numpy as np

from boxnorm.completion.model.factored import FactoredModel
from boxnorm.completion.problem import CompletionProblem
from boxnorm.completion.space import CompletionChoice
from boxnorm.completion.strategy import CompletionStrategy
from boxnorm.data.blocks import Dataset
from boxnorm.data.cells import Cells, Floats
from boxnorm.data.ids import IdMap
from boxnorm.errors import InputError
from boxnorm.execution import Executor, Summed, open_executor
from boxnorm.execution.base import add_up
from boxnorm.fitting.driver import Driver, fit_model
from boxnorm.fitting.listeners import Listener, reporting_end
from boxnorm.fitting.problem import Inputs
from boxnorm.fitting.registry import Entry
from boxnorm.fitting.result import Fit
from boxnorm.imputation.bounds import evident_bounds, supported, type_bounds
from boxnorm.imputation.model import (
    Mask,
    Scales,
    Scores,
    TableModel,
    fitting_cells,
    given_bounds,
)
from boxnorm.imputation.tables import Table
from boxnorm.linalg.factors import reciprocal
from boxnorm.linalg.gaussian import DenseNormal, FactoredNormal
from boxnorm.search.folds import split_for_validation
from boxnorm.search.line_search import WORTHWHILE
from boxnorm.settings import CompletionSettings
from boxnorm.settings.fields import AUTO, options
from boxnorm.settings.imputation import ImputeSettings

SHRINKAGES = (1.0, 0.7, 0.45, 0.25, 0.1, 0.03, 0.01, 3e-3, 1e-3, 1e-4)
STEPS = 3  # at each shrinkage, which starts where the one before ended
# Where a column is an exact function of others, the steps crawl. These shrinkages get more of them.
FINE_STEPS = {1e-5: 8, 1e-6: 20, 1e-7: 50}
FINE_GAIN = 0.01  # the share of the error that the shrinkage before each of those must save
PATIENCE = 2  # shrinkages in a row that may bring no gain
NOISE_ROWS = 500  # that suffice to measure the noise
MAX_DENSE = 500  # columns; a step costs up to the cube of their number for each row


@dataclass
class ColumnErrors(Summed):
    """For each column: its held-out cells, and their squared errors in standard units, summed.

    `clipped` counts the estimates beyond the column's least and greatest known value, in two rows,
    and `gains` is what clipping them would take from `squares`. `absolute` sums the sizes of all
    the errors.
    """

    count: Floats
    squares: Floats
    mean_squares: Floats
    clipped: Floats
    gains: Floats
    absolute: float

    @property
    def clips(self) -> Mask:
        return supported(self.gains, self.clipped)

    @property
    def clipped_squares(self) -> Floats:
        """With the extremes that `clips` names as bounds."""
        return np.maximum(self.squares - self.gains.sum(axis=0, where=self.clips), 0.0)

    @property
    def score(self) -> float:
        """The RMSE times the MAE, up to a factor. In the RMSE alone, the cells that nothing
        predicts hide any gain in those that can be predicted closely."""
        return float(self.clipped_squares.sum() ** 0.5 * self.absolute)


class TableStrategy(CompletionStrategy):
    def raise_rank(self, only_if_flat: bool) -> None:
        """Unless the table is wide, the rows make up for missing components at a lower cost."""
        if self.space.n_user_cols > MAX_DENSE:
            super().raise_rank(only_if_flat)

    def fall_back_if_no_better(self) -> None:
        """The report says which columns do no better than their means."""


class TableCompletion(CompletionProblem):
    strategy = TableStrategy


def fit_imputer(
    settings: ImputeSettings, table: Table, listeners: Sequence[Listener] = ()
) -> Fit[TableModel]:
    if np.isnan(table.values).all():
        raise InputError("the table holds no numbers")
    search = CovarianceSearch(settings, table)

    def both_steps() -> Fit[TableModel]:
        began, inputs = perf_counter(), Inputs(cells_of(search.standard))
        fit = Driver(settings.completion(), inputs, listeners).run(TableCompletion)
        with open_executor(None, settings.n_jobs) as search.executor:
            fit.model = search.run(fit)
        fit.settings, fit.facts["seconds"] = settings.values(), perf_counter() - began
        return fit

    return reporting_end(both_steps, listeners)


class CovarianceSearch:
    """Chooses the shrinkage on held-out cells, and estimates the covariance under it."""

    executor: Executor

    def __init__(self, settings: ImputeSettings, table: Table) -> None:
        self.asked, self.table, self.scales = settings, table, Scales.of(table.values)
        self.standard = self.scales.standardised(table.values)
        self.is_wide = self.standard.shape[1] > MAX_DENSE
        if self.is_wide and min(options(settings.shrinkage), default=1) < 1:
            raise InputError(f"a table of over {MAX_DENSE} columns takes no shrinkage but 1")

    def run(self, fit: Fit[FactoredModel]) -> TableModel:
        completion, choice, self.seed = fit.model, fit.choice, fit.facts["seed"]
        assert isinstance(choice, CompletionChoice)
        size = fit.facts["n_observed"]
        splits = split_for_validation(self.asked.cv, fit.cells(), size, self.seed, None)
        folds = [self._fold(held, choice) for _, part in splits if (held := self._mask(part)).any()]
        shrinkage, errors = self._choose_shrinkage(folds)
        path = self._path(implied(completion, choice), self.standard)
        normal = next(normal for share, normal in path if share == shrinkage)
        count, spread = errors.count.astype(np.int64), self.scales.spread
        rmse, mean_rmse = (
            np.where(count > 0, spread * np.sqrt(squares * reciprocal(count)), np.nan)
            for squares in (errors.clipped_squares, errors.mean_squares)
        )
        scores = Scores(self.table.count_holes(), count, rmse, mean_rmse)
        bounds, extremes = None, self.scales.extremes
        if self.asked.clip == AUTO:
            bounds = np.where(errors.clips, extremes, evident_bounds(self.table.values, extremes))
        return TableModel(
            self.table.names,
            self.scales,
            normal,
            shrinkage,
            self.asked.clip,
            scores,
            completion.spectrum,
            bounds,
        )

    def _shrinkages(self) -> list[float]:
        """From 1 down, through any that were asked for."""
        asked = options(self.asked.shrinkage)
        every = {
            *(share for share in (*SHRINKAGES, *FINE_STEPS) if share > min(asked, default=0)),
            *asked,
        }
        return [1.0] if self.is_wide else sorted(every, reverse=True)

    def _path(
        self, start: FactoredNormal, rows: Floats
    ) -> Iterator[tuple[float, DenseNormal | FactoredNormal]]:
        normal = prior = start if self.is_wide else start.dense()
        for share in self._shrinkages():
            for _ in range(FINE_STEPS.get(share, STEPS) if share < 1 else 0):
                assert isinstance(normal, DenseNormal) and isinstance(prior, DenseNormal)
                normal = re_estimated(normal, prior, share, rows, self.executor)
            yield share, normal
            if share == 1 and isinstance(normal, DenseNormal):
                normal = prior = with_residual_noise(start, rows)

    def _mask(self, part: Dataset) -> Mask:
        cells, mask = part.cells(), np.zeros(self.table.values.shape, bool)
        mask[cells.rows, self.scales.modelled[cells.cols]] = True
        return mask & (mask.sum(axis=0) < (~np.isnan(self.table.values)).sum(axis=0))

    def _fold(self, held: Mask, choice: CompletionChoice) -> Iterator[ColumnErrors]:
        """The errors at each shrinkage, of a fit that saw nothing of the held cells: not even
        through the columns' means and ranges."""
        values = np.where(held, np.nan, self.table.values)
        scales = Scales.of(values)
        rows = scales.standardised(values)
        chosen = choice.shape() | {"rank": choice.rank, "random_state": self.seed, "verbose": False}
        settings = CompletionSettings.parse(self.asked.completion().values() | chosen)
        fit = fit_model(settings, Inputs(cells_of(rows)))
        tested, unit = held.any(axis=1), reciprocal(self.scales.spread)

        if self.asked.clip == AUTO:
            bounds = evident_bounds(values, scales.extremes)
            bounds = np.clip(bounds, *type_bounds(self.table, scales.extremes))
        else:
            bounds = given_bounds(bool(self.asked.clip), scales, self.table)

        def misses(estimates: Floats) -> Floats:
            """Of the values that would be written, which for integers and flags are rounded."""
            written = fitting_cells(estimates, bounds, self.table)
            return np.where(held[tested], (written - self.table.values[tested]) * unit, 0.0)

        def squares(estimates: Floats) -> Floats:
            return np.square(misses(estimates)).sum(axis=0)

        of_mean = squares(scales.mean)
        for _, normal in self._path(implied(fit.model, choice), rows):
            standard = np.vstack(
                self.executor.local(normal.fill, shares(rows[tested], self.executor))
            )
            estimates = scales.restored(standard)
            plain, clipped, gains = squares(estimates), *np.zeros((2, *bounds.shape))
            if self.asked.clip == AUTO:
                sides = np.maximum(estimates, scales.low), np.minimum(estimates, scales.high)
                clipped = np.sum((estimates != np.array(sides)) & held[tested], axis=1)
                gains = plain - np.array([squares(side) for side in sides])
            yield ColumnErrors(
                held.sum(axis=0),
                plain,
                of_mean,
                clipped,
                gains,
                float(np.abs(misses(estimates)).sum()),
            )

    def _choose_shrinkage(self, folds: list[Iterator[ColumnErrors]]) -> tuple[float, ColumnErrors]:
        asked = options(self.asked.shrinkage)
        if not folds:
            none = np.zeros((2, len(self.scales.mean)))
            return max(asked, default=1.0), ColumnErrors(none[0], none[0], none[0], none, none, 0.0)
        best, least, idle = None, np.inf, 0
        for share in self._shrinkages():
            errors = add_up(next(fold) for fold in folds)
            if asked and share not in asked:
                continue
            before = least
            if best is None or errors.score < least * (1 - WORTHWHILE):
                best, least, idle = (share, errors), errors.score, 0
            elif self.asked.shrinkage == AUTO and (idle := idle + 1) == PATIENCE:
                break
            if not asked and share <= SHRINKAGES[-1] and least > before * (1 - FINE_GAIN):
                break
        assert best is not None
        return best


def cells_of(rows: Floats) -> Cells:
    i, j = (index.astype(np.int32) for index in np.nonzero(~np.isnan(rows)))
    return Cells(IdMap(np.arange(rows.shape[0])), IdMap(np.arange(rows.shape[1])), i, j, rows[i, j])


def implied(completion: FactoredModel, choice: CompletionChoice) -> FactoredNormal:
    """The distribution whose expectations are the completion's own row updates.

    A row's scores pay the penalty's ridge weights, so their variances are the reciprocals of
    those. The noise is that of the loss, which is 1, plus the box's diffuse part.
    """
    low_rank, diffuse_variance = choice.penalty().split(None)
    factor, spectrum = completion.cols.factor.astype(np.float64), completion.spectrum
    loadings = factor / np.sqrt(low_rank.ridge(spectrum)) if low_rank and len(spectrum) else factor
    variance = (
        np.square(loadings).sum() / len(loadings) + 1 + diffuse_variance
    )  # of the average column
    return FactoredNormal(loadings / np.sqrt(variance), (1 + diffuse_variance) / variance)


def with_residual_noise(start: FactoredNormal, rows: Floats) -> DenseNormal:
    """With no less noise in a column than its residuals show. A row with few known cells would
    otherwise trust a noisy one, and be thrown far off."""
    normal, sample = start.dense(), rows[:: 1 + len(rows) // NOISE_ROWS]
    residuals = start.noise * normal.fill(sample) @ normal.precision  # 0 in the holes
    noise = np.sum(residuals**2, axis=0) * reciprocal(np.sum(~np.isnan(sample), axis=0))
    return DenseNormal(normal.mean, normal.covariance + np.diag(np.maximum(noise - start.noise, 0)))


def re_estimated(
    normal: DenseNormal, prior: DenseNormal, share: float, rows: Floats, executor: Executor
) -> DenseNormal:
    """One step of expectation-maximisation, under an inverse Wishart prior."""
    total, scatter = add_up(executor.local(normal.moments, shares(rows, executor)))
    shift = total / len(rows)
    own = scatter / len(rows) - np.outer(shift, shift)
    return DenseNormal(normal.mean + shift, share * prior.covariance + (1 - share) * own)


def shares(rows: Floats, executor: Executor) -> list[Floats]:
    """The rows, cut up for the threads if they are worth it."""
    return np.array_split(rows, min(executor.slots, 1 + rows.size // 20_000))


ENTRY = Entry(None, CompletionChoice, TableModel)
