"""Fitting a completion."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from boxnorm.completion.bench import CompletionBench, CompletionChoice
from boxnorm.completion.model.cold_start import cold_start
from boxnorm.completion.model.export import export
from boxnorm.completion.model.factored import FactoredModel
from boxnorm.completion.model.priors import SIDES
from boxnorm.completion.overlap import refuse_training_cells
from boxnorm.completion.solving.optimizer import Completion
from boxnorm.completion.solving.point import Point
from boxnorm.completion.solving.scoring import HeldOut, load
from boxnorm.completion.solving.training import Training
from boxnorm.completion.space import CompletionSpace, standardizing
from boxnorm.completion.strategy import CompletionStrategy
from boxnorm.data.blocks import Block, BlockSource, Dataset, weights_of
from boxnorm.data.cells import Cells
from boxnorm.data.ids import IdMap
from boxnorm.data.sampling import sample_rows
from boxnorm.data.splits import COLD_START, hold_out, split_by_ids
from boxnorm.errors import InputError
from boxnorm.execution.base import add_up
from boxnorm.fitting.driver import Fitting, Inputs
from boxnorm.io.side_features import Features
from boxnorm.linalg.factors import Array
from boxnorm.metrics.pointwise import Errors
from boxnorm.search.sampled import sample_share
from boxnorm.settings import AUTO, CompletionSettings

log = logging.getLogger("boxnorm")

SINGLE_PRECISION_TOL = 1e-4  # single precision is twice as fast, and serves down to this gap
COLD_START_CELLS = 200_000  # enough to validate the regression on side features


class CompletionFitting(Fitting):
    strategy = CompletionStrategy

    def __init__(self, settings: CompletionSettings, inputs: Inputs) -> None:
        super().__init__(settings, inputs)
        self.tables = inputs.row_features, inputs.col_features
        self.standardizing: tuple[str, str] | None = None
        self.features = (
            aligned(inputs.row_features, inputs.data.row_ids, "row_features"),
            aligned(inputs.col_features, inputs.data.col_ids, "col_features"),
        )

    def bench(self, data: Dataset) -> CompletionBench:
        settings = self.settings
        precise = settings.tol < SINGLE_PRECISION_TOL or not settings.refine
        clip = settings.clip if settings.lam == AUTO else bool(settings.clip)
        training = Training(self.executor, data, settings.center, precise)
        return CompletionBench(training, self._features_of(data), self.seed, clip)

    def sample(self, whole: CompletionBench) -> Dataset | None:
        training, executor = whole.training, self.executor
        if not (share := sample_share(self.settings, training.n_cells, training.n_cols)):
            return None
        log.info(f"searching on {share:.1%} of the longer side's ids; a cv of 0.1 takes them all")
        return sample_rows(training.data, share, self.seed, self._load_all, executor.slots)

    def _features_of(self, data: Dataset) -> tuple[Array, Array]:
        """Of the long and the short side. The data may be a sample."""
        long, short = data.oriented(*self.features)
        if len(long) == data.shape[0] or not long.size:
            return long[: data.shape[0]], short
        every, own = (
            data.oriented(one.row_ids, one.col_ids)[0] for one in (self.inputs.data, data)
        )
        return long[every.positions(own.labels)], short

    def space(self, bench: CompletionBench) -> CompletionSpace:
        return CompletionSpace(self.settings, bench)

    def validation(self, bench: CompletionBench, data: Dataset) -> HeldOut:
        """Every fold standardises as the first one calls for."""
        self.standardizing = self.standardizing or standardizing(self.settings, bench)
        return bench.validation(data, *self.standardizing)

    def export(
        self, bench: CompletionBench, problem: Completion, point: Point, choice: CompletionChoice
    ) -> FactoredModel:
        training = bench.training
        bounds = training.bounds(bench.clip) if bench.clip else None
        model = export(problem.objective, point, choice, self.tables, bounds)
        if any(self.tables):
            self._predict_from_features(model, training)
        return model

    def _predict_from_features(self, model: FactoredModel, training: Training) -> None:
        """Fill in the ids that have side features and no cells."""
        data, share = training.data, COLD_START_CELLS / training.n_cells
        some = hold_out(data, share, self.seed, COLD_START)[1] if share < 1 else data
        cells = self._fetched(some).under(model.rows.ids, model.cols.ids)
        cells = cells.weighted(np.minimum(weights_of(cells), training.weight_cap))
        for side, (margin, table) in enumerate(
            zip((model.rows, model.cols), self.tables, strict=True)
        ):
            found = table and cold_start(
                model, side, table, counts_in(model, training, side), cells
            )
            if found:
                margin.offsets[found.positions] = found.predicted[:, 0]
                margin.factor[found.positions] = found.predicted[:, 1:]
                self.exported[f"validation_rmse_new_{SIDES[side]}"] = found.rmse

    def check_test(self, bench: CompletionBench, test: Cells) -> None:
        super().check_test(bench, test)
        refuse_training_cells(bench.training.data, test, self.executor)

    def test_errors(
        self, bench: CompletionBench, test: Cells | Dataset, point: Point, model: FactoredModel
    ) -> tuple[Errors, int]:
        """A holdout is scored where it lies, but for the cells of ids with no training cells."""
        training, parts = bench.training, []
        if isinstance(test, Dataset):
            seen, unseen = split_by_ids(test, *(counts > 0 for counts in training.counts))
            parts, test = [*bench.held_out(seen).errors(point, [point.rank])], self._fetched(unseen)
        test = test.observed()
        located, is_known = test.under(model.rows.ids, model.cols.ids), np.ones(len(test), bool)
        for side, (table, at) in enumerate(
            zip(self.tables, (located.rows, located.cols), strict=True)
        ):
            known = np.append(counts_in(model, training, side) > 0, False)  # the last is UNKNOWN's
            if table:
                known[(model.rows, model.cols)[side].ids.positions(table.ids.text)] = True
            is_known &= known[at]
        return add_up([*parts, model.errors(test)[0]]), int(np.count_nonzero(~is_known))

    def _load_all(self, sources: Sequence[BlockSource]) -> list[Block]:
        executor = self.executor
        return executor.collect(executor.derive(load, executor.scatter(sources)))

    def _fetched(self, data: Dataset) -> Cells:
        """Read by the workers."""
        return replace(data, blocks=self._load_all(data.blocks)).cells()

    def describe(self, bench: CompletionBench) -> dict[str, Any]:
        training = bench.training
        is_constant = training.low == training.high and training.n_cells > 1
        if is_constant and training.center != "none" and not self.inputs.may_be_constant:
            raise InputError(
                f"every value is {training.low:g}, so these look like clicks, which boxnorm does "
                "not fit yet; it needs values that differ, such as ratings"
            )
        if repeats := training.measurements - training.n_cells:
            log.warning(f"{repeats:,} of the training measurements repeat a cell; each one counts")
        return {
            "n_rows": len(training.data.row_ids),
            "n_cols": len(training.data.col_ids),
            "n_repeats": repeats,
        }


def counts_in(model: FactoredModel, training: Training, side: int) -> Array:
    """The number of training cells of each of the model's rows, or of its columns."""
    assert model.observed
    return np.append(training.counts[side], 0)[model.observed.in_cells[side][:-1]]


def aligned(table: Features | None, ids: IdMap, name: str) -> Array:
    return table.for_ids(ids, name) if table else np.zeros((len(ids), 0), np.float32)
