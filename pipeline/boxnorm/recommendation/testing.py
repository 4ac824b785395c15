"""Testing top lists on held-out cells, beside lists of the most popular columns."""

import logging
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, cast

import numpy as np

from boxnorm.data.blocks import Dataset, sort_into_rows
from boxnorm.data.cells import Cells
from boxnorm.data.ids import UNKNOWN, IdMap, sorted_unique
from boxnorm.data.splits import ids_in, split_by_ids
from boxnorm.errors import InputError
from boxnorm.execution import Executor
from boxnorm.execution.base import add_up
from boxnorm.fitting.result import Summary
from boxnorm.linalg import sparse
from boxnorm.linalg.factors import Array
from boxnorm.linalg.sparse import Sparse
from boxnorm.linalg.top_k import Scores
from boxnorm.metrics.ranking import Hits
from boxnorm.recommendation.events import Counts
from boxnorm.recommendation.list_model import ListModel
from boxnorm.recommendation.lists import History, Ranker, Request, TopLists

log = logging.getLogger("boxnorm")

RANDOM_RANK = 16
MOST_TEST_ROWS = 50_000  # of a holdout


@dataclass(frozen=True)
class Relevant:
    """The cells that lists should find, for those `rows` of the test that have any.

    `cells` is (rows, the model's columns). `counts` includes the cells in other columns, which
    are misses for the model and for the baseline alike.
    """

    rows: Array
    cells: Sparse
    counts: Array

    @classmethod
    def of(cls, test: Cells, col_ids: IdMap) -> Self:
        rows, cols = np.divmod(sorted_unique(test.places()), len(test.col_ids))
        rows, lines, counts = np.unique(rows, return_inverse=True, return_counts=True)
        cols = cols if test.col_ids is col_ids else col_ids.positions(test.col_ids.text)[cols]
        known = cols != UNKNOWN
        cells = Sparse((known[known], (lines[known], cols[known])), (len(rows), len(col_ids)))
        return cls(rows, cells, counts)

    def unseen(self, history: Sparse) -> Self:
        """Without the training cells, which no list offers, and the rows that then have none."""
        cells = self.cells > history.astype(bool)
        counts = self.counts - np.diff(self.cells.indptr) + np.diff(cells.indptr)
        kept = np.flatnonzero(counts)
        return type(self)(self.rows[kept], cells[kept], counts[kept])

    def on_offer(self, has_cells: Array) -> Array:
        """Every column. But if only new columns are relevant, the test is one among those."""
        only_new = self.cells.nnz and not has_cells[self.cells.indices].any()
        return ~has_cells if only_new else np.ones(len(has_cells), bool)


@dataclass
class MostPopular(Ranker):
    """Scores a column by its number of training cells. With no `counts`, it draws at random."""

    other: Ranker
    counts: Array | None

    def __post_init__(self) -> None:
        self.row_ids, self.col_ids = self.other.row_ids, self.other.col_ids

    def history(self, rows: Array) -> Sparse:
        return self.other.history(rows)

    def scores(self, rows: Array, history: History) -> Scores:
        if self.counts is None:
            draw, heights = np.random.default_rng(0).standard_normal, (len(rows), len(self.col_ids))
            left, right = (draw((height, RANDOM_RANK), np.float32) for height in heights)
            return Scores(left, right)
        return Scores(np.ones((len(rows), 1), np.float32), self.counts[:, None].astype(np.float32))


def ranking_scores(
    model: ListModel[Any],
    test: Cells,
    request: Request,
    among_new: bool = False,
    ranker: Ranker | None = None,
) -> dict[str, Any]:
    """The figures of `metrics.ranking`, for the model and with "popularity_" for the baseline.

    With `among_new`, a test that has only new columns to find is one among the new columns.
    A `ranker` stands in for the model's own.
    """
    test = test.observed()
    if not len(test):
        raise InputError("the test cells hold no values")
    ranker, counts = ranker or model.ranker(request), model.column_counts()
    test, least = model.relevant(test, request.relevant)
    relevant = Relevant.of(test, ranker.col_ids)
    in_model = ranker.row_ids.positions(test.row_ids.text)
    if request.exclude_rated:
        whole, relevant = (
            relevant.counts.sum(),
            relevant.unseen(ranker.history(in_model[relevant.rows])),
        )
        if (repeated := whole - relevant.counts.sum()) and len(relevant.rows):
            log.info(
                f"{repeated:,} of the {whole:,} test cells are training cells, and are left out"
            )
    if not len(relevant.rows):
        raise InputError(
            "the test has no cell to find; test on cells that the model was not fitted to"
        )
    baseline = MostPopular(ranker, counts)
    if among_new and not (offered := relevant.on_offer(counts > 0)).all():
        log.info(
            f"the lists are tested among the {offered.sum():,} columns with no training cells; "
            'none is popular, so "most popular" draws them at random'
        )
        baseline.counts = None
        request = replace(request, candidates=ranker.col_ids.labels[offered])

    facts: dict[str, Any] = {"n": request.n, "n_rows": len(relevant.rows)}
    facts |= {"n_cells": int(relevant.counts.sum())} | (
        {} if least is None else {"relevant": least}
    )
    lists = TopLists(ranker, test.row_ids.labels[relevant.rows], request, model.n_jobs)
    for prefix, judged in (("", ranker), ("popularity_", baseline)):
        lists.ranker = judged
        hits = add_up(
            Hits.of(batch.cols, relevant.cells[batch.span], relevant.counts[batch.span], request.n)
            for batch in lists
        )
        figures = hits.reported(int(lists.allowed.sum()))
        facts |= {prefix + name: value for name, value in figures.items()}
    return facts | {"n_unknown": lists.n_unknown}


def tested_ranking(
    model: ListModel[Any],
    test: Cells | Dataset,
    n: int,
    executor: Executor,
    seed: int,
    ranker: Ranker | None = None,
) -> Summary:
    """The same, as part of a fit's summary."""
    if isinstance(test, Dataset):
        test = cells_of_some_rows(test, MOST_TEST_ROWS, executor, seed)
    scores = ranking_scores(model, test, Request(n), among_new=True, ranker=ranker)
    renamed = {
        "n": "top",
        "n_rows": "n_test_rows",
        "n_cells": "n_test",
        "n_unknown": "n_test_unknown",
    }
    return cast(Summary, {renamed.get(name, f"test_{name}"): x for name, x in scores.items()})


def cells_of_some_rows(data: Dataset, most: int, executor: Executor, seed: int) -> Cells:
    """All the cells of up to so many rows, drawn at random from those that have any."""
    if len(data.row_ids) > most:
        in_blocks = partial(ids_in, is_long=not data.transposed)
        present = sorted_unique(np.concatenate(executor.total_over(in_blocks, data.blocks)))
        chosen = np.zeros(len(data.row_ids), bool)
        chosen[np.random.default_rng(seed).permutation(present)[:most]] = True
        data = split_by_ids(data, chosen, np.ones(len(data.col_ids), bool))[0]
    return executor.fetch(data)


def with_events(cells: Cells) -> Cells:
    """Each cell whose events add up to more than 0, once."""
    block = sort_into_rows(replace(cells, times=None), transposed=False)
    counts = Counts.of(block, len(cells.col_ids)).matrix
    rows = sparse.rows_of(counts).astype(np.int32)
    return Cells(cells.row_ids, cells.col_ids, rows, counts.indices, counts.data)
