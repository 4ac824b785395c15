"""The methods that give top lists, which `Recommender` and `MatrixCompletion` share."""

import logging
import os
import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse
from sklearn.utils.validation import check_is_fitted

from boxnorm.data.blocks import Dataset
from boxnorm.data.cells import Cells, column_names, id_columns, numbers
from boxnorm.data.ids import UNKNOWN
from boxnorm.errors import InputError
from boxnorm.fitting.array_inputs import matrix_in, read_array
from boxnorm.fitting.estimator import Estimator
from boxnorm.fitting.result import M
from boxnorm.io.model_inputs import open_like, sides_like
from boxnorm.io.sources import in_memory, is_published, open_source
from boxnorm.recommendation.labels import labelled
from boxnorm.recommendation.list_model import ListModel, list_model_of, one_row
from boxnorm.recommendation.lists import Request, explanation
from boxnorm.recommendation.testing import ranking_scores
from boxnorm.settings import Layout
from boxnorm.settings.fields import refuse_unknown

log = logging.getLogger("boxnorm")


class ListEstimator(Estimator[M]):
    """An estimator of a matrix whose rows and columns have ids."""

    implicit: ClassVar[bool]  # whether the values are counts of events, and so may be left out

    def recommend(self, ids: Any = None, n: int = 10, **options: Any) -> pd.DataFrame:
        """The `n` best columns for one row id, for several, or for all: row, col and score.

        Scores are what the lists are sorted by, and no probabilities. A row with fewer columns
        left gets those. A model of ratings adds each cell's `prediction`.

        Other parameters
        ----------------
        exclude_rated : bool, default True
            Leave out each row's training cells.
        candidates, exclude : column ids
            Choose among these alone; never choose these.
        exclude_pairs : two columns of ids
            More cells to leave out.
        explain : bool, default False
            Add `because`: the column of the row's history that adds most to each score.
        labels : path, dict, Series or DataFrame
            Titles of the columns, by id. They are added as `label` and `because_label`.
        order : "chance" or "prediction", default "chance"
            For ratings: by the chance that the row will choose and like a column, or by the
            unclipped prediction.
        relevant : float, default the training mean
            For ratings: the least value that counts as liked.
        """
        return joined(self._top_lists(ids, n, options))

    def iter_recommend(
        self, ids: Any = None, n: int = 10, **options: Any
    ) -> Iterator[pd.DataFrame]:
        """As `recommend`, in frames of whole rows, for an answer too large to hold."""
        return map(as_frame, self._top_lists(ids, n, options))

    def recommend_new(
        self, X: Any, y: Any = None, n: int = 10, sample_weight: Any = None, **options: Any
    ) -> pd.DataFrame:
        """As `recommend`, for rows that are known by these cells alone. The model stays as it is.

        `X` and `y` are as for `fit`. For one row, `X` may be a dict from column id to value or,
        for clicks, a column id or a list of them.
        """
        new = self._one_row(X, y, sample_weight)
        if new is None:
            new = self._cells(X, y, sample_weight)
        return joined(self._top_lists(None, n, options, new))

    def similar(
        self,
        ids: Any = None,
        n: int = 10,
        candidates: Any = None,
        exclude: Any = None,
        labels: Any = None,
    ) -> pd.DataFrame:
        """The `n` columns most like each of these: col, similar, and their cosine as score."""
        lists, request = self._lists(), Request(n, candidates=candidates, exclude=exclude)
        tables = lists.similarity().lists(ids, request, self.n_jobs).tables()
        return joined(labelled(tables, labels, lists.ids[1]))

    def explain(self, row: Any, col: Any, labels: Any = None) -> pd.DataFrame:
        """Why a row is offered a column: each column that it has, as `because`, with its
        `contribution` to the score, largest first. For ratings, the score is their sum times the
        chance of liking."""
        lists = self._lists()
        terms = explanation(lists.ranker(Request()), row, col)
        return joined(labelled([terms], labels, lists.ids[1]))

    def ranking_scores(
        self, X: Any, y: Any = None, n: int = 10, relevant: float | None = None, **options: Any
    ) -> dict[str, Any]:
        """`ndcg`, `recall`, `hit_rate` and `coverage` of `recommend` on test cells.

        The first three are means over rows, with standard errors such as `ndcg_se`. Names such as
        `popularity_ndcg` give the same for lists of the most popular columns. A test rating counts
        if it is `relevant` or more: by default, the test values' mean.
        """
        request = self._request(n, options | {"relevant": relevant})
        return ranking_scores(self._lists(), self._cells(X, y, None), request)

    @property
    @abstractmethod
    def _id_names(self) -> tuple[str | None, str | None]: ...

    def _lists(self) -> ListModel[M]:
        check_is_fitted(self)
        return list_model_of(self._fit, self.n_jobs)

    def _top_lists(
        self, ids: Any, n: int, options: dict[str, Any], new: Cells | None = None
    ) -> Iterable[pa.Table]:
        lists, request = self._lists(), self._request(n, options, "labels")
        tables = lists.top_lists(ids, request, new).tables()
        return labelled(tables, options.get("labels"), lists.ids[1])

    def _request(self, n: int, options: dict[str, Any], *others: str) -> Request:
        """The caller attends to the `others` among the options."""
        refuse_unknown(options, [*(field.name for field in fields(Request)), *others])
        options = {name: value for name, value in options.items() if name not in others}
        if (pairs := options.get("exclude_pairs")) is not None:
            options["exclude_pairs"] = id_columns(pairs, self._id_names) if len(pairs) else None
        return Request(n, **options)

    def _one_row(self, X: Any, y: Any, weights: Any) -> Cells | None:
        """The cells of a row called "new", if X has the columns of one row alone."""
        if isinstance(X, str | Integral) and self._is_one_column(X):
            if not self.implicit:
                raise InputError(f"a new row needs its value in the column, as in {{{X!r}: 5}}")
            X, y = [X], None if y is None else np.ravel(y)
        is_plain = isinstance(X, list | tuple | set | np.ndarray | pd.Series | pd.Index)
        if self.implicit and is_plain and np.ndim(cols := list(X)) == 1:
            y = np.ones(len(cols)) if y is None else y
        elif hasattr(X, "keys") and getattr(X, "ndim", 1) == 1 and y is None:
            cols, y = list(X.keys()), [value for _, value in X.items()]
        else:
            return None
        return one_row(cols, y, weights)

    def _is_one_column(self, X: str | Integral) -> bool:
        """Text is a path only if no column has that id, and it names data or looks like a file."""
        if not isinstance(X, str) or self._lists().ids[1].positions([X])[0] != UNKNOWN:
            return True
        return not (is_published(X) or re.search(r"[/\\]|\.[A-Za-z]\w*$", X) or os.path.lexists(X))

    def _cells(self, X: Any, y: Any, weights: Any, times: Any = None) -> Cells:
        check_is_fitted(self)
        return in_memory(self._data(X, y, weights, self._id_names, times))

    def _data(
        self,
        X: Any,
        y: Any,
        weights: Any,
        names: Sequence[str | None] = (),
        times: Any = None,
        timed: bool = False,
    ) -> Cells | Dataset:
        """Columns with these `names` hold the ids, in whichever order they come.

        A file's times are read only if `timed`.
        """
        if y is None and (matrix := matrix_in(X, self.implicit)):
            if weights is not None or times is not None:
                raise InputError("sample_weight and times go with pairs of ids, and not an array")
            return sides_like(read_array(matrix, self.client, self.n_jobs), names)
        is_path, is_sparse = isinstance(X, str | os.PathLike), scipy.sparse.issparse(X)
        if not (is_path or is_sparse):
            if y is None and not self.implicit:
                raise InputError(
                    "y is missing: pass pairs of ids and their values, an array with NaN in its "
                    "holes, a sparse matrix or a path; for clicks, use Recommender"
                )
            rows, cols = id_columns(X, names)
            y = np.ones(len(rows)) if y is None else y
            if self.implicit and (holes := np.isnan(numbers(y, "y", len(rows))).sum()):
                log.warning(f"{holes:,} of the {len(rows):,} pairs have no count, and are left out")
            return Cells.from_ids(rows, cols, y, weights, names or column_names(X)).timed(times)
        if times is not None:
            raise InputError("times go with pairs of ids; a file or a store holds its own")
        if y is not None:
            raise InputError("a matrix, a file or a store holds its own values; leave y out")
        if is_sparse:
            return Cells.from_sparse(X, weights)
        layout = Layout(implicit=self.implicit)
        data = open_source(X, layout, timed=True) if timed else open_like(X, layout, names)
        if data.schema:
            raise InputError(f"{X} holds examples of tasks; fit it with `boxnorm fit`")
        if weights is None:
            return data
        if isinstance(data, Dataset):
            raise InputError("a store holds its own weights; ingest it with --weight-column")
        return data.weighted(weights)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.string = tags.input_tags.categorical = True
        tags.target_tags.required = False
        return tags


def joined(tables: Iterable[pa.Table]) -> pd.DataFrame:
    return as_frame(pa.concat_tables(tables))


def as_frame(table: pa.Table) -> pd.DataFrame:
    """Whole ids stay whole where `because` has a gap, which NumPy's integers cannot hold."""
    frame = table.to_pandas()
    if "because" in frame and frame["because"].dtype.kind == "f":
        frame["because"] = pd.array(table["because"].to_pylist())
    return frame
