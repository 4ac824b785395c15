"""Top lists from any model: which rows get one, which columns they may get, and the answer."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from numbers import Real
from typing import Any, Self

import numpy as np
import pyarrow as pa

from boxnorm.data.ids import UNKNOWN, IdMap, as_labels
from boxnorm.errors import InputError
from boxnorm.execution import open_executor
from boxnorm.linalg import sparse
from boxnorm.linalg.factors import Array
from boxnorm.linalg.sparse import Sparse
from boxnorm.linalg.top_k import EMPTY, TILE_ROWS, Scores, top_k
from boxnorm.plurals import counted
from boxnorm.settings.fields import whole

log = logging.getLogger("boxnorm")

BATCH_LINES = 1 << 19  # of the answer, worked out together
MOST_TERMS = 1 << 22  # of scores that are explained together

History = Callable[[], Sparse]  # of a batch's rows, read only if it is needed


@dataclass(frozen=True)
class Request:
    """How many columns each row gets, and which it may get. Columns and pairs are given by id.

    `order` and `relevant` are for a model of ratings.
    """

    n: int = 10
    exclude_rated: bool = True
    candidates: Any = None
    exclude: Any = None
    exclude_pairs: tuple[Any, Any] | None = None
    explain: bool = False
    order: str | None = None
    relevant: float | None = None


class Ranker(ABC):
    """Scores a model's columns for its rows, which are given by position or as `UNKNOWN`."""

    row_ids: IdMap
    col_ids: IdMap
    names = "row", "col"  # of the answer's first columns
    for_unknown = "gives them popular columns"

    @abstractmethod
    def history(self, rows: Array) -> Sparse:
        """The weights of the rows' training cells, (rows, columns)."""

    @abstractmethod
    def scores(self, rows: Array, history: History) -> Scores: ...

    def rescored(self, rows: Array, cols: Array, scores: Array) -> tuple[Array, Array]:
        """The lists and their scores, (rows, n), if they can be made more exact."""
        return cols, scores

    def details(self, rows: Array, cols: Array) -> dict[str, Array]:
        """More to say of each of these cells."""
        return {}

    def contributions(self, history: Sparse, cols: Array) -> Sparse:
        """What each cell of row t of the history adds to its score for column cols[t]."""
        raise InputError("only lists that are made from a row's history can be explained")


@dataclass
class Similarity(Ranker):
    """Ranks the other columns for a column. `cosines` takes a matrix with one 1 in each row."""

    col_ids: IdMap
    cosines: Callable[[Sparse], Scores]
    has_direction: Array
    names = "col", "similar"

    def __post_init__(self) -> None:
        self.row_ids = self.col_ids

    def history(self, rows: Array) -> Sparse:
        ones = np.ones(len(rows), np.float32)
        return sparse.csr(np.arange(len(rows) + 1), rows, ones, len(self.col_ids))

    def scores(self, rows: Array, history: History) -> Scores:
        return self.cosines(history())

    def lists(self, ids: Any, request: Request, n_jobs: int | None) -> "TopLists":
        """For these columns, or for all. One that has no direction gets none, and is in none."""
        every = np.arange(len(self.col_ids))
        asked = every if ids is None else known(self.col_ids, ids, "columns to match")
        labels = self.col_ids.labels[asked[self.has_direction[asked]]]
        lists = TopLists(self, labels, replace(request, exclude_rated=True), n_jobs)
        lists.allowed &= self.has_direction
        return lists


@dataclass(frozen=True)
class Batch:
    """The lists of a `span` of the rows asked for. The arrays are (rows, n), best first."""

    span: slice
    cols: Array
    scores: Array
    history: History


@dataclass
class Selection:
    """Whom lists are for, and what they may hold. It has no model, and so can go to a worker.

    `ids` are as the answer spells them, and `rows` their positions. `allowed` marks the columns on
    offer, and `barred`, which is (rows, columns), the cells that are not.
    """

    request: Request
    ids: pa.Array
    rows: Array
    allowed: Array
    n: int
    barred: Sparse | None


class TopLists(Selection):
    """The lists of some row ids, or of all."""

    def __init__(self, ranker: Ranker, ids: Any, request: Request, n_jobs: int | None = -1) -> None:
        self.ranker, self.request, self.n_jobs = ranker, request, n_jobs
        self.ids, self.rows = ranker.row_ids.plain, np.arange(len(ranker.row_ids), dtype=np.int32)
        if ids is not None:
            self.ids, self.rows = as_the_model_has(ranker.row_ids, distinct(ids))
        self.n_unknown = int(np.count_nonzero(self.rows == UNKNOWN))
        if self.n_unknown:
            log.warning(
                f"the model does not know {self.n_unknown:,} of the "
                f"{counted(len(self.rows), 'row')}, "
                f"such as {self.ids[int(self.rows.argmin())].as_py()!r}, and {ranker.for_unknown}"
            )
        self.allowed = np.full(len(ranker.col_ids), request.candidates is None)
        if request.candidates is not None:
            self.allowed[known(ranker.col_ids, request.candidates, "candidates")] = True
        if request.exclude is not None:
            self.allowed[known(ranker.col_ids, request.exclude, "columns to exclude")] = False
        self.n = min(whole(1).check("n", request.n), int(np.count_nonzero(self.allowed)) or 1)
        self.barred = self._barred()

    @classmethod
    def of(cls, ranker: Ranker, part: Selection) -> Self:
        """The lists of one of the `parts`, on one thread."""
        lists = cls.__new__(cls)
        vars(lists).update(vars(part), ranker=ranker, n_jobs=1)
        return lists

    def __iter__(self) -> Iterator[Batch]:
        return map(self._batch, self._spans(len(self.rows)))

    def parts(self, slots: int) -> list[Selection]:
        """The rows in turn, in enough parts for so many workers."""
        request = replace(self.request, candidates=None, exclude=None, exclude_pairs=None)
        return [
            Selection(
                request,
                pa.concat_arrays([self.ids[span]]),  # a slice would be pickled with all the ids
                self.rows[span],
                self.allowed,
                self.n,
                None if self.barred is None else self.barred[span],
            )
            for span in self._spans(len(self.rows) // (4 * slots))
        ]

    def _spans(self, height: int) -> list[slice]:
        """At least one, so that even an empty answer has its columns.

        They hold whole strips of `top_k`, whose rounding then does not depend on the `height`.
        """
        most = max(BATCH_LINES // self.n, 1)
        strip = min(TILE_ROWS, most)
        height = min(height // strip + 1, most // strip) * strip
        return [slice(start, start + height) for start in range(0, len(self.rows) or 1, height)]

    def tables(self) -> Iterator[pa.Table]:
        """Lines of the answer, by row and then best first."""
        ranker = self.ranker
        for batch in self:
            own, places = np.nonzero(batch.cols != EMPTY)
            asked, cols = own + batch.span.start, batch.cols[own, places]
            ids = self.ids.take(asked), ranker.col_ids.plain.take(cols)
            columns = dict(zip(ranker.names, ids, strict=True))
            columns["score"] = batch.scores[own, places].astype(np.float64)
            columns |= ranker.details(self.rows[asked], cols)
            if self.request.explain:
                causes = main_causes(ranker, batch.history(), own, cols)
                columns["because"] = ranker.col_ids.plain.take(pa.array(causes, mask=causes < 0))
            yield pa.table(columns)

    def _batch(self, span: slice) -> Batch:
        ranker, rows = self.ranker, self.rows[span]
        history = cache(partial(ranker.history, rows))
        scores = ranker.scores(rows, history)
        if self.request.exclude_rated:
            scores = scores.without(history())
        if self.barred is not None:
            scores = scores.without(self.barred[span])
        if len(rows) <= scores.strip_height:  # threads would cost more than one list does
            best = top_k(scores, self.n, self.allowed)
        else:
            with open_executor(None, self.n_jobs) as executor:
                best = top_k(scores, self.n, self.allowed, executor.local, executor.local_slots)
        return Batch(span, *ranker.rescored(rows, *best), history)

    def _barred(self) -> Sparse | None:
        if self.request.exclude_pairs is None or not len(self.rows):
            return None
        rows, cols = self.request.exclude_pairs
        asked, order = IdMap.encode(self.ids)
        rows = np.append(np.argsort(order), UNKNOWN)[asked.positions(rows)]
        cols = self.ranker.col_ids.positions(cols)
        if len(cols) and (cols == UNKNOWN).all():
            log.warning("the model knows none of the columns in the pairs to exclude")
        inside = (rows != UNKNOWN) & (cols != UNKNOWN)
        shape = len(self.rows), len(self.allowed)
        return Sparse((inside[inside], (rows[inside], cols[inside])), shape)


def main_causes(ranker: Ranker, history: Sparse, rows: Array, cols: Array) -> Array:
    """For each cell, the column of its row's history that adds most to its score, or -1."""
    causes, sizes = np.full(len(rows), -1), np.diff(history.indptr)[rows]
    ends = np.flatnonzero(np.diff(sizes.cumsum() // MOST_TERMS)) + 1
    for lines in np.split(np.arange(len(rows)), ends):
        terms = ranker.contributions(sparse.take_rows(history, rows[lines]), cols[lines])
        if terms.nnz:
            causes[lines] = np.where(terms.max(axis=1).toarray() > 0, terms.argmax(axis=1), -1)
    return causes


def explanation(ranker: Ranker, row: Any, col: Any) -> pa.Table:
    """The terms of one cell's score, largest first: a column of the row's history, and its part."""
    sides = (ranker.row_ids, row, "row"), (ranker.col_ids, col, "column")
    found = [ids.positions([one]) for ids, one, _ in sides]
    for (_, one, side), position in zip(sides, found, strict=True):
        if position[0] == UNKNOWN:
            raise InputError(f"the model does not know the {side} {one!r}")
    terms = ranker.contributions(ranker.history(found[0]), found[1])
    order = np.argsort(-terms.data, kind="stable")
    because = ranker.col_ids.plain.take(terms.indices[order])
    return pa.table({"because": because, "contribution": terms.data[order].astype(np.float64)})


def as_the_model_has(side: IdMap, ids: pa.Array) -> tuple[pa.Array, Array]:
    """The ids in the type of that side's own, unless an unknown one rules it out; and positions."""
    positions = side.positions(ids)
    if (positions != UNKNOWN).all():
        return side.plain.take(positions), positions
    own, order = IdMap.encode(ids)
    return (own.text if pa.types.is_string(side.plain.type) else own.plain).take(order), positions


def distinct(ids: Any) -> pa.Array:
    """One id, or any collection of them, each once and in the order given."""
    if isinstance(ids, str | Real):
        ids = [ids]
    if not (hasattr(ids, "shape") or isinstance(ids, pa.Array | pa.ChunkedArray)):
        ids = np.array(list(ids), object)
    if len(shape := getattr(ids, "shape", [0])) != 1:
        raise InputError(f"ids must be one id or a list of them; got shape {shape}")
    return pa.array(as_labels(ids)).unique()


def known(side: IdMap, ids: Any, what: str) -> Array:
    """The positions of those ids that the model knows."""
    ids = distinct(ids)
    positions = side.positions(ids)
    if len(unknown := np.flatnonzero(positions == UNKNOWN)):
        log.warning(
            f"the model does not know {len(unknown):,} of the {len(ids):,} {what}, "
            f"such as {ids[unknown[0]].as_py()!r}"
        )
    return positions[positions != UNKNOWN]
