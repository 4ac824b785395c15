"""Fitting a completion."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from boxnorm.data.blocks import Block, BlockSource, Dataset
from boxnorm.data.features import Features
from boxnorm.data.ids import IdMap
from boxnorm.data.sampling import sample_rows
from boxnorm.linalg.factors import Array
from boxnorm.models.completion.export import export
from boxnorm.models.completion.factored import FactoredModel
from boxnorm.models.fitting import Fitting, Inputs
from boxnorm.problems.completion.point import Point
from boxnorm.problems.completion.problem import Completion
from boxnorm.problems.completion.scoring import load
from boxnorm.problems.completion.training import Training
from boxnorm.search.completion.bench import CompletionBench, CompletionChoice
from boxnorm.search.completion.space import CompletionSpace
from boxnorm.search.completion.strategy import CompletionStrategy
from boxnorm.search.sampled import sample_share
from boxnorm.settings import CompletionSettings

log = logging.getLogger("boxnorm")

# Single precision is twice as fast, and serves up to this gap and this strength of features.
SINGLE_PRECISION_TOL = 1e-4
SINGLE_PRECISION_STRENGTH = 2.0


class CompletionFitting(Fitting):
    strategy = CompletionStrategy

    def __init__(self, settings: CompletionSettings, inputs: Inputs) -> None:
        super().__init__(settings, inputs)
        self.features = (
            aligned(inputs.row_features, inputs.data.row_ids, "row_features"),
            aligned(inputs.col_features, inputs.data.col_ids, "col_features"),
        )

    def bench(self, data: Dataset, precise: bool = False) -> CompletionBench:
        settings = self.settings
        precise |= settings.tol < SINGLE_PRECISION_TOL or not settings.refine
        training = Training(self.executor, data, settings.center, precise)
        return CompletionBench(training, self._features_of(data), self.seed, settings.clip)

    def sample(self, whole: CompletionBench) -> Dataset | None:
        training, executor = whole.training, self.executor
        if not (share := sample_share(self.settings, training.n_cells, training.n_cols)):
            return None
        log.info(f"searching on {share:.1%} of the longer side's ids; a cv of 0.1 takes them all")

        def load_all(sources: Sequence[BlockSource]) -> list[Block]:
            return executor.collect(executor.derive(load, executor.scatter(sources)))

        return sample_rows(training.data, share, self.seed, load_all, executor.slots)

    def _features_of(self, data: Dataset) -> tuple[Array, Array]:
        """Of the long and the short side. The data may be a sample."""
        long, short = data.oriented(*self.features)
        if len(long) == data.shape[0] or not long.size:
            return long[: data.shape[0]], short
        every, own = (
            data.oriented(one.row_ids, one.col_ids)[0] for one in (self.inputs.data, data)
        )
        return long[every.positions(own.labels)], short

    def final_bench(self, bench: CompletionBench, choice: CompletionChoice) -> CompletionBench:
        too_strong = choice.strongest_features() > SINGLE_PRECISION_STRENGTH
        return self.bench(bench.training.data, precise=True) if too_strong else bench

    def space(self, bench: CompletionBench) -> CompletionSpace:
        return CompletionSpace(self.settings, bench)

    def export(
        self, bench: CompletionBench, problem: Completion, point: Point, choice: CompletionChoice
    ) -> FactoredModel:
        tables = self.inputs.row_features, self.inputs.col_features
        return export(problem.objective, point, choice, tables, self.settings.clip)

    def describe(self, bench: CompletionBench) -> dict[str, Any]:
        training = bench.training
        if repeats := training.measurements - training.n_cells:
            log.warning(f"{repeats:,} of the training measurements repeat a cell; each one counts")
        return {
            "n_rows": len(training.data.row_ids),
            "n_cols": len(training.data.col_ids),
            "n_repeats": repeats,
        }


def aligned(table: Features | None, ids: IdMap, name: str) -> Array:
    return table.for_ids(ids, name) if table else np.zeros((len(ids), 0), np.float32)
