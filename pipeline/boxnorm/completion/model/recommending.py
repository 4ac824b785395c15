"""The best columns for each row, and the columns most like a given one."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse

from boxnorm.completion.model.factored import FactoredModel, SideFactors
from boxnorm.completion.model.observed import Patch, Positions
from boxnorm.data.cells import Floats
from boxnorm.data.ids import UNKNOWN, IdMap, as_labels
from boxnorm.errors import InputError
from boxnorm.execution import Executor, open_executor
from boxnorm.linalg import factors
from boxnorm.linalg.top_k import EMPTY, TopK
from boxnorm.settings.fields import whole

log = logging.getLogger("boxnorm")

BATCH_LINES = 1 << 19  # of the answer, worked out together
SPAN = 1 << 18  # columns whose factor is laid out together


@dataclass(frozen=True)
class Request:
    """How many columns each row gets, and which it may get. Columns and pairs are given by id."""

    n: int = 10
    exclude_rated: bool = True
    candidates: Any = None
    exclude: Any = None
    exclude_pairs: tuple[Any, Any] | None = None


@dataclass(frozen=True)
class Ranked:
    """Lines of an answer, by row and then best first. `rows` counts along the ids asked for."""

    rows: Positions
    cols: Positions
    scores: Floats


class Recommender:
    """Ranks a model's columns for some row ids, or for all. An unknown id ranks by the offsets."""

    def __init__(
        self, model: FactoredModel, ids: Any, request: Request, n_jobs: int | None = -1
    ) -> None:
        if model.bounds[0] == model.bounds[1] and not model.rank:
            raise InputError(
                f"every training value is {model.bounds[0]:g}, so no column is better than "
                "another; boxnorm does not fit clicks yet"
            )
        self.model, self.request, self.n_jobs = model, request, n_jobs
        self.ids = in_arrow(model.rows.ids.labels) if ids is None else distinct(ids)
        self.rows = np.arange(len(self.ids), dtype=np.int32)
        if ids is not None:
            self.rows = model.rows.ids.positions(self.ids)
        self.n_unknown = int(np.count_nonzero(self.rows == UNKNOWN))
        if self.n_unknown:
            log.warning(
                f"the model does not know {self.n_unknown:,} of the {len(self.rows):,} rows, "
                f"such as {self.ids[int(self.rows.argmin())].as_py()!r}, "
                "and ranks their columns by the offsets"
            )
        self.allowed = np.full(len(model.cols.ids), request.candidates is None)
        if request.candidates is not None:
            self.allowed[known(model.cols.ids, request.candidates, "candidates")] = True
        if request.exclude is not None:
            self.allowed[known(model.cols.ids, request.exclude, "columns to exclude")] = False
        self.n = min(whole(1).check("n", request.n), max(int(self.allowed.sum()), 1))
        self.barred = self._barred()

    def __iter__(self) -> Iterator[Ranked]:
        """At least one batch, so that even an empty answer has its columns."""
        height = max(BATCH_LINES // self.n, 1)
        for start in range(0, max(len(self.rows), 1), height):
            with open_executor(None, self.n_jobs) as executor:
                ranked = self._rank(executor, slice(start, start + height))
            yield ranked

    def tables(self, names: tuple[str, str] = ("row", "col")) -> Iterator[pa.Table]:
        col_ids = in_arrow(self.model.cols.ids.labels)
        for ranked in self:
            columns = self.ids.take(ranked.rows), col_ids.take(ranked.cols), ranked.scores
            yield pa.table(list(columns), [*names, "score"])

    def _rank(self, executor: Executor, batch: slice) -> Ranked:
        model, rows, barred = self.model, self.rows[batch], self.barred[batch].tocoo()
        left = model.rows.factor[rows] * (rows != UNKNOWN)[:, None]
        left = np.pad(left, [(0, 0), (0, 1)], constant_values=1)
        leaders = TopK(len(rows), self.n, left.dtype)
        for patch in self._patches(rows):
            cols = patch.span[0] + np.flatnonzero(self.allowed[slice(*patch.span)]).astype(np.int32)
            if len(cols):
                changes = self._changes(rows, patch, cols, barred)
                own, right = left[patch.members], self._right(cols)
                leaders.offer(
                    executor.local, executor.local_slots, patch.members, cols, own, right, changes
                )

        # The order and the scores are those of `predict`, whose sums are in double precision.
        filled = leaders.cols != EMPTY
        scores = np.full(filled.shape, -np.inf)
        pairs = np.repeat(rows, filled.sum(axis=1)), leaders.cols[filled]
        scores[filled] = model.scores(*pairs, diffuse=not self.request.exclude_rated)
        order = np.lexsort((leaders.cols, -scores))
        cols, scores = (np.take_along_axis(x, order, 1) for x in (leaders.cols, scores))
        filled = cols != EMPTY
        return Ranked(batch.start + filled.nonzero()[0], cols[filled], scores[filled])

    def _patches(self, rows: Positions) -> Iterator[Patch]:
        if not len(rows):
            return
        if self.model.observed and (self.request.exclude_rated or self.model.diffuse):
            yield from self.model.observed.patches(rows)
            return
        for start in range(0, len(self.allowed), SPAN):
            yield Patch(np.arange(len(rows)), (start, start + SPAN), rows[:0], rows[:0])

    def _right(self, cols: Positions) -> factors.Array:
        """Scores in units that single precision can hold, less what is constant along a row."""
        fitted, unit = self.model.cols, self.model.unit
        right = np.empty((len(cols), self.model.rank + 1), fitted.factor.dtype)
        scale = (self.model.spectrum / unit).astype(right.dtype)
        np.multiply(fitted.factor[cols], scale, out=right[:, :-1])
        right[:, -1] = fitted.offsets[cols] / unit
        return right

    def _changes(
        self, rows: Positions, patch: Patch, cols: Positions, barred: scipy.sparse.coo_array
    ) -> scipy.sparse.csr_array:
        """What to add to the patch's scores: -inf where a cell is ruled out, and else V."""
        amounts = np.full(len(patch.rows) + barred.nnz, -np.inf, np.float32)
        if not self.request.exclude_rated:
            whole, low_rank = (
                self.model.scores(rows[patch.rows], patch.cols, diffuse)
                for diffuse in (True, False)
            )
            amounts[: len(whole)] = (whole - low_rank) / self.model.unit
        i = places(patch.members, len(rows))[np.concatenate([patch.rows, barred.row])]
        j = places(cols, len(self.allowed))[np.concatenate([patch.cols, barred.col])]
        inside = (i != UNKNOWN) & (j != UNKNOWN)
        if not inside.all():
            amounts, i, j = amounts[inside], i[inside], j[inside]
        return scipy.sparse.csr_array((amounts, (i, j)), (len(patch.members), len(cols)))

    def _barred(self) -> scipy.sparse.csr_array:
        shape = len(self.rows), len(self.allowed)
        if self.request.exclude_pairs is None or not len(self.rows):
            return scipy.sparse.csr_array(shape, dtype=bool)
        rows, cols = self.request.exclude_pairs
        asked, order = IdMap.encode(self.ids)
        rows = np.append(np.argsort(order), UNKNOWN)[asked.positions(rows)]
        cols = self.model.cols.ids.positions(cols)
        if len(cols) and (cols == UNKNOWN).all():
            log.warning("the model knows none of the columns in the pairs to exclude")
        inside = (rows != UNKNOWN) & (cols != UNKNOWN)
        return scipy.sparse.csr_array((inside[inside], (rows[inside], cols[inside])), shape)


def similar(model: FactoredModel, ids: Any, request: Request, n_jobs: int | None) -> Recommender:
    """Ranks the other columns by the cosine between two columns of the low-rank part."""
    if not model.rank:
        raise InputError("the model holds offsets alone, so it cannot tell which columns are alike")
    fitted = model.cols
    shapes = fitted.factor * (model.spectrum / model.unit).astype(fitted.factor.dtype)
    lengths = np.linalg.norm(shapes, axis=1)
    shapes *= factors.reciprocal(lengths)[:, None]
    side = SideFactors(fitted.ids, np.zeros(len(shapes)), shapes)
    cosines = FactoredModel(0.0, side, side, np.ones(model.rank))
    asked = np.arange(len(shapes)) if ids is None else known(fitted.ids, ids, "columns to match")
    labels = fitted.ids.labels[asked[lengths[asked] > 0]]
    finder = Recommender(cosines, labels, replace(request, exclude_pairs=(labels, labels)), n_jobs)
    finder.allowed &= lengths > 0
    return finder


def distinct(ids: Any) -> pa.Array:
    """One id, or any collection of them, each once and in the order given."""
    if isinstance(ids, str | Real):
        ids = [ids]
    if not (hasattr(ids, "shape") or isinstance(ids, pa.Array | pa.ChunkedArray)):
        ids = np.array(list(ids), object)
    if len(shape := getattr(ids, "shape", [0])) != 1:
        raise InputError(f"ids must be one id or a list of them; got shape {shape}")
    return in_arrow(ids).unique()


def in_arrow(ids: Any) -> pa.Array:
    return pa.array(as_labels(ids))


def known(side: IdMap, ids: Any, what: str) -> Positions:
    """The positions of those ids that the model knows."""
    ids = distinct(ids)
    positions = side.positions(ids)
    if len(unknown := np.flatnonzero(positions == UNKNOWN)):
        log.warning(
            f"the model does not know {len(unknown):,} of the {len(ids):,} {what}, "
            f"such as {ids[unknown[0]].as_py()!r}"
        )
    return positions[positions != UNKNOWN]


def places(chosen: Any, size: int) -> Positions:
    """For each number below `size`, where it is among the chosen ones."""
    table = np.full(size, UNKNOWN, np.int32)
    table[chosen] = np.arange(len(chosen))
    return table
