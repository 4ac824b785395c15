"""Learning top lists from one log of events, as the driver sees it."""

import logging
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from boxnorm.data.blocks import Dataset
from boxnorm.data.cell_splits import split_cells
from boxnorm.data.cells import Cells
from boxnorm.data.ids import IdMap
from boxnorm.data.sampling import sample_rows
from boxnorm.errors import InputError
from boxnorm.execution.base import identity
from boxnorm.fitting.problem import Context, Problem
from boxnorm.fitting.registry import Entry
from boxnorm.fitting.result import Summary
from boxnorm.io.side_features import Features
from boxnorm.linalg import factors
from boxnorm.linalg.factors import Array
from boxnorm.linalg.top_k import top_k
from boxnorm.metrics.ranking import Hits
from boxnorm.norms import Penalty
from boxnorm.recommendation.choice import ClickChoice, Normalization
from boxnorm.recommendation.click_lists import ClickLists
from boxnorm.recommendation.histories import Histories
from boxnorm.recommendation.model import ClickModel, leading_gains
from boxnorm.recommendation.neighbors import Neighbors
from boxnorm.recommendation.search import ClickSpace, ClickStrategy, neighbors_for
from boxnorm.recommendation.solving.optimizer import Basis, ClickOptimizer, Filter
from boxnorm.recommendation.solving.training import Normalized, Training, Weighted
from boxnorm.recommendation.testing import (
    MOST_TEST_ROWS,
    Relevant,
    cells_of_some_rows,
    tested_ranking,
    with_events,
)
from boxnorm.search.sampled import sample_share
from boxnorm.search.space import Position
from boxnorm.settings import ClickSettings
from boxnorm.settings.recipe import Data, Split
from boxnorm.solver.optimizer import Optimizer

log = logging.getLogger("boxnorm")

SINGLE_PRECISION_TOL = 1e-5
KEPT_BASES = 3  # the best trial's, and those on either side of it
VALIDATION_ROWS = 2_500, 20_000  # the least and the most, if there are so many
VALIDATION_SCORES = 100e6  # rows times columns


class Columns(NamedTuple):
    """The ids of the cells' columns and of their side features, and a row of those for each."""

    ids: IdMap
    features: Array | None

    @classmethod
    def of(cls, own: IdMap, table: Features | None) -> "Columns":
        if table is None:
            return cls(own, None)
        table.check_against(own, "col_features")
        ids = own.including(table.ids)
        return cls(ids, table.rows_for(ids))


class ClickProblem(Problem[Filter, ClickChoice, ClickModel]):
    strategy = ClickStrategy
    metric = "ndcg"
    trial_rounds = 1
    value_range = 0.0

    def __init__(
        self,
        context: Context[ClickSettings],
        data: Dataset,
        columns: Columns | None = None,
        n_cells: int | None = None,
    ) -> None:
        """A fold has the `columns` of the whole, and neighbours as for the whole's `n_cells`."""
        self.context, self.data, self.table = context, data, context.inputs.col_features
        self.executor, self.settings = context.executor, context.settings
        if data.schema or context.inputs.row_features:
            raise InputError("a fit to clicks takes pairs of ids, and side features of its columns")
        if self.settings.split_by == "new-cols" and not self.table:
            raise InputError("new columns can be ranked only by their col_features; give those")
        self.columns = columns or Columns.of(data.col_ids, self.table)
        self.training = Training(self.executor, data, *self.columns)
        self.n_observed = self.training.tally.lines
        self.n_cells = n_cells or self.training.tally.cells
        self._bases: dict[tuple[Normalization, int], Basis] = {}

    def on(self, data: Dataset) -> Self:
        return type(self)(self.context, data, self.columns, self.n_cells)

    def describe(self) -> Summary:
        tally = self.training.tally
        return Summary(
            implicit=True,
            n_rows=len(self.data.row_ids),
            n_cols=len(self.data.col_ids),
            n_cells=tally.cells,
            n_repeats=tally.repeats,
            n_returns=tally.returns,
        )

    def sample(self) -> Dataset | None:
        data, n_cols = self.data, len(self.data.col_ids)
        share = sample_share(self.settings, self.training.tally.cells, n_cols)
        if not share or data.transposed:
            return None
        log.info(f"searching on {share:.1%} of the rows; a cv of 0.1 takes them all")
        return sample_rows(data, share, self.context.seed, self.executor.load, self.executor.slots)

    def space(self) -> ClickSpace:
        def eigenvalues(choice: ClickChoice) -> Array:
            return self.basis(choice).eigenvalues

        neighbors = neighbors_for(self.settings, self.n_cells)
        return ClickSpace(self.settings, self.training, neighbors, eigenvalues)

    def basis(self, choice: ClickChoice) -> Basis:
        """Always from the same random start, so that no trial gains by coming later."""
        size = self.training.size
        key = choice.normalization, min(choice.rank or size, size)
        if (basis := self._bases.pop(key, None)) is None:
            self._bases = dict([*self._bases.items()][1 - KEPT_BASES :])
            is_precise = key[1] == size or self.settings.tol < SINGLE_PRECISION_TOL
            matrix = Normalized(self.training, key[0], np.float64 if is_precise else np.float32)
            basis = Basis.of(matrix, key[1], self.context.seed)
        self._bases[key] = basis
        return basis

    def optimizer(self, choice: ClickChoice, penalty: Penalty | None = None) -> ClickOptimizer:
        return ClickOptimizer(partial(self.basis, choice), choice, penalty or choice.penalty())

    def scorer(self, held_out: Dataset, validates: bool = False) -> "ListValidator":
        return ListValidator(self, held_out)

    def model(self, optimizer: Optimizer[Filter], point: Filter, choice: ClickChoice) -> ClickModel:
        # With all the neighbours, a model makes them from its histories when they are first used.
        model = self.scoring_model(point, with_neighbors=choice.neighbors is not None)
        ids = model.row_ids, model.col_ids
        histories = Histories(partial(identity, self.data), *ids, model.weighing)
        return replace(model, histories=histories, features=self.table)

    def model_at(self, changes: Position) -> ClickModel:
        """That of one trial, with these changes to where a search would start."""
        space = self.space()
        optimizer = self.optimizer(choice := space.choice(space.start | changes)[0])
        return self.model(optimizer, optimizer.start(None), choice)

    def scoring_model(self, point: Filter, with_neighbors: bool = True) -> ClickModel:
        """One that scores the histories that it is given."""
        basis, choice, matrix = point.basis, point.choice, point.basis.matrix
        eigenvalues, factor = basis.eigenvalues[: point.rank], basis.vectors
        features = matrix.features if point.slope else matrix.features[:, :0]
        if features.size or factor.dtype != np.float32 or point.rank < len(basis.eigenvalues):
            factor = factors.join(factor[:, : point.rank], features, dtype=np.float32)
        count, with_neighbors = choice.neighbors, with_neighbors and bool(point.slope)
        if with_neighbors and count not in basis.neighbors:
            gains = leading_gains(eigenvalues, features.shape[1], factor.shape[1])
            basis.neighbors[count] = (
                Neighbors.all_of(matrix.whole)
                if count is None
                else Neighbors.largest_of(
                    matrix.sample(self.context.seed), factor, gains, count, self.executor
                )
            )
        return ClickModel(
            self.data.row_ids,
            self.training.col_ids,
            matrix.weighted.weighing,
            choice.row_weighting,
            choice.col_weighting,
            choice.popularity,
            matrix.weighted.col_totals,
            factor,
            point.spectrum,
            eigenvalues,
            features.shape[1],
            point.slope,
            basis.neighbors[count] if with_neighbors else None,
            None,
        )

    def test(
        self, test: Cells | Dataset, point: Filter, model: ClickModel, validation: float | None
    ) -> Summary:
        lists = ClickLists(model, self.settings.recorded(), Summary(), self.settings.n_jobs)
        seed, ranker = self.context.seed, None
        if self.settings.split_by == "new-rows":  # half of a row's cells are told, and half found
            if isinstance(test, Dataset):
                test = cells_of_some_rows(test, MOST_TEST_ROWS, self.executor, seed)
            told, test = split_cells(test, Split("row", 0.5), seed, 0)
            ranker = lists.ranker_of(told.under(told.row_ids, model.col_ids))
        return tested_ranking(lists, test, self.settings.top, self.executor, seed, ranker)


class ListValidator:
    """The NDCG of some rows' lists, on their held-out cells that are not training cells too."""

    def __init__(self, problem: ClickProblem, held_out: Dataset) -> None:
        self.problem, self.training = problem, (training := problem.training)
        n_rows = int(np.clip(VALIDATION_SCORES / len(training.col_ids), *VALIDATION_ROWS))
        cells = cells_of_some_rows(held_out, n_rows, problem.executor, problem.context.seed)
        self.weighted: Weighted | None = None
        self.relevant = Relevant.of(with_events(cells), training.col_ids)
        if len(self.relevant.rows):
            plain = training.weighted(0.0, None)
            self.relevant = self.relevant.unseen(training.rows(plain.blocks, self.relevant.rows))
            self.allowed = self.relevant.on_offer(plain.col_totals > 0)
        self.count = int(self.relevant.counts.sum())

    def errors(self, point: Filter, ranks: list[int]) -> tuple[Hits]:
        executor, relevant, n = self.problem.executor, self.relevant, self.problem.settings.top
        if (weighted := point.basis.matrix.weighted) is not self.weighted:
            self.weighted = weighted
            self.history = self.training.rows(weighted.blocks, relevant.rows)
        scores = self.problem.scoring_model(point).scores(self.history).without(self.history)
        length = min(n, len(self.allowed))
        lists = top_k(scores, length, self.allowed, executor.local, executor.local_slots)[0]
        return (Hits.of(lists, relevant.cells, relevant.counts, n),)


def unused_settings(settings: ClickSettings, data: Data) -> dict[str, str]:
    reasons = {"refine": "the prox step is exact for clicks"}
    if not data.col_features:
        reasons["col_feature_strength"] = "no col features are given"
    if settings.norm not in ("box", "frobenius") or settings.a == 0:
        reasons["neighbors"] = "they come from a box norm with a > 0, or the Frobenius norm"
    return reasons


ENTRY = Entry(
    ClickProblem,
    ClickChoice,
    ClickModel,
    predictor="boxnorm.recommendation.serving:ClickPredictor",
    lists="boxnorm.recommendation.click_lists:ClickLists",
    update="boxnorm.recommendation.update:ClickUpdate",
    unused=unused_settings,
)
