"""The scikit-learn estimator."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_is_fitted

from boxnorm.completion.model.factored import FactoredModel
from boxnorm.completion.model.fold_in import with_new_rows
from boxnorm.completion.model.priors import tables_of
from boxnorm.completion.model.ranking_metrics import ranking_scores
from boxnorm.completion.model.recommending import Recommender, Request, similar
from boxnorm.completion.update import Update
from boxnorm.data.blocks import Dataset
from boxnorm.data.cells import Cells, Floats, column_names, id_columns
from boxnorm.errors import InputError
from boxnorm.fitting.driver import fit_model
from boxnorm.fitting.estimator import Estimator
from boxnorm.fitting.outliers import without_gross
from boxnorm.fitting.problem import Inputs
from boxnorm.io.model_inputs import open_like
from boxnorm.io.sources import in_memory, open_source
from boxnorm.settings import CompletionSettings, Layout
from boxnorm.settings.fields import refuse_unknown
from boxnorm.settings.splits import BY_TIME


@dataclass(eq=False, repr=False, kw_only=True)
class MatrixCompletion(CompletionSettings, RegressorMixin, Estimator[FactoredModel]):
    """Fills in a partly observed matrix by minimising

        1/2 * sum_i c_i * (y_i - W[row_i, col_i])^2 + lam * Omega(W)

    where Omega is a norm of W's singular values, weighted by a kernel on each side.

    A setting that is "auto" or a list is chosen on validation cells drawn from the training cells.
    The papers' model is `center="none", weighting=0, pattern=0, rank=None, clip=False`.

    Parameters
    ----------
    {parameters}

    Attributes
    ----------
    objective_ : float
        The value minimised, in the data's units, with every penalty, before threshold and clip.
    gap_ : float or None
        The certified relative duality gap. None under a rank cap that binds.
    stop_reason_ : "gap", "rank_cap", "max_iter", "max_time" or "stalled"
        The first two set `converged_`.
    lam_, k_, a_, gamma_, pattern_, threshold_, rank_cap_, ...
        The value used for each setting that can be searched. None for one that the norm lacks.
    rank_ : int
        The rank of the low-rank part.
    search_results_, history_ : DataFrame
        A row for each trial of the search, and for each round of the final solve.
    row_ids_, row_offsets_, row_factors_, the same for col, mean_, singular_values_
        Off the training cells and before clipping, the prediction for row i and column j is the
        mean, plus both offsets, plus `(row_factors_[i] * singular_values_) @ col_factors_[j]`.
    """

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        row_features: Any = None,
        col_features: Any = None,
        times: Any = None,
    ) -> Self:
        """Fit to pairs of ids `X` with values `y`, or to a sparse matrix, a file or a store.

        NaN is missing, and a stored zero is observed. A cell given twice is two measurements.
        The features are DataFrames indexed by id, or files whose first column holds the ids.
        `times`, a number or date for each pair, are for a `split_by` of "time" or "latest". A file
        or a store brings its own.
        """
        settings = CompletionSettings.parse(self.values())
        data = training_data(X, y, sample_weight, times=times, timed=settings.split_by in BY_TIME)
        inputs = Inputs(data, *tables_of(row_features, col_features))
        if inputs.data.schema:
            raise InputError(f"{X} holds examples of tasks; fit it with `boxnorm fit`")
        return self._run(partial(fit_model, settings, inputs))

    def partial_fit(
        self,
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
        row_features: Any = None,
        col_features: Any = None,
        times: Any = None,
    ) -> Self:
        """Add cells, in known or new rows and columns, and solve again from the present model.

        A new value for a known cell replaces the old. What the search chose is kept until the data
        have grown by half. A table of side features adds to the earlier ones, and may come alone.
        """
        if not hasattr(self, "_fit"):
            return self.fit(X, y, sample_weight, row_features, col_features, times)
        more = None if X is None else self._cells(X, y, sample_weight, times)
        tables = tables_of(row_features, col_features)
        return self._run(Update(self._fit, self.values(), more, tables).run, is_update=True)

    def predict(self, X: Any) -> Floats:
        """A prediction for each pair of ids.

        An unknown id gets the mean plus the other id's offset. `count_unknown` counts those.
        """
        return self._predict(X)[0]

    def count_unknown(self, X: Any) -> int:
        """How many of the pairs have an id that was neither in the cells nor in the features."""
        return self._predict(X)[1]

    def outliers(self) -> pd.DataFrame:
        """The far-out training cells of a fit under Huber's loss: row, col and value."""
        return self._outliers(("row", "col"))

    def recommend(self, ids: Any = None, n: int = 10, **options: Any) -> pd.DataFrame:
        """The `n` best columns for one row id, for several, or for all: row, col and score.

        Scores are unclipped predictions, best first. A row with fewer columns left gets those.

        Other parameters
        ----------------
        exclude_rated : bool, default True
            Leave out each row's training cells.
        candidates, exclude : column ids
            Choose among these alone; never choose these.
        exclude_pairs : two columns of ids
            More cells to leave out.
        """
        return joined(self._recommender(ids, n, options).tables())

    def iter_recommend(
        self, ids: Any = None, n: int = 10, **options: Any
    ) -> Iterator[pd.DataFrame]:
        """As `recommend`, in frames of whole rows, for an answer too large to hold."""
        return (table.to_pandas() for table in self._recommender(ids, n, options).tables())

    def recommend_new(
        self, X: Any, y: Any = None, n: int = 10, sample_weight: Any = None, **options: Any
    ) -> pd.DataFrame:
        """As `recommend`, for rows that are known by these ratings alone. The model stays as it is.

        `X` and `y` are as for `fit`. For one row, `X` may be a dict from column id to value.
        """
        if isinstance(X, Mapping | pd.Series) and y is None:
            ratings = dict(X.items())
            X, y = (
                np.array([("new", col) for col in ratings], object).reshape(-1, 2),
                [*ratings.values()],
            )
        model = self._model()
        model = with_new_rows(model, without_gross(self._cells(X, y, sample_weight), self._fit))
        return joined(Recommender(model, None, self._request(n, options), self.n_jobs).tables())

    def similar(
        self, ids: Any = None, n: int = 10, candidates: Any = None, exclude: Any = None
    ) -> pd.DataFrame:
        """The `n` columns most like each of these: col, similar, and their cosine as score."""
        request = Request(n, candidates=candidates, exclude=exclude)
        finder = similar(self._model(), ids, request, self.n_jobs)
        return joined(finder.tables(("col", "similar")))

    def ranking_scores(
        self, X: Any, y: Any = None, n: int = 10, relevant: float | None = None, **options: Any
    ) -> dict[str, Any]:
        """`ndcg` and `recall` of `recommend` on test cells, beside the most rated columns'.

        A test cell counts if its value is `relevant` or more: by default, the test values' mean.
        """
        model, test = self._model(), self._cells(X, y, None)
        return ranking_scores(model, test, self._request(n, options), relevant, self.n_jobs)

    def _model(self) -> FactoredModel:
        check_is_fitted(self)
        return self._fit.model

    def _predict(self, X: Any) -> tuple[Floats, int]:
        model = self._model()
        return model.predict(*id_columns(X, model.id_names), self.n_jobs)

    def _cells(self, X: Any, y: Any, weights: Any, times: Any = None) -> Cells:
        return in_memory(training_data(X, y, weights, self._model().id_names, times))

    def _request(self, n: int, options: dict[str, Any]) -> Request:
        refuse_unknown(options, (field.name for field in fields(Request)))
        if (pairs := options.get("exclude_pairs")) is not None:
            options["exclude_pairs"] = (
                id_columns(pairs, self._fit.model.id_names) if len(pairs) else None
            )
        return Request(n, **options)

    def _recommender(self, ids: Any, n: int, options: dict[str, Any]) -> Recommender:
        return Recommender(self._model(), ids, self._request(n, options), self.n_jobs)

    def _attributes(self) -> dict[str, Any]:
        model = self._fit.model
        attributes: dict[str, Any] = {"mean": model.mean}
        for side, fitted in (("row", model.rows), ("col", model.cols)):
            attributes |= {
                f"{side}_ids": fitted.ids.labels,
                f"{side}_offsets": fitted.offsets,
                f"{side}_factors": fitted.factor,
            }
        return attributes

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.string = tags.input_tags.categorical = True
        tags.target_tags.required = False
        return tags


MatrixCompletion.document()


def joined(tables: Iterable[pa.Table]) -> pd.DataFrame:
    return pa.concat_tables(tables).to_pandas()


def training_data(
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
    is_path, is_sparse = isinstance(X, str | os.PathLike), scipy.sparse.issparse(X)
    if not (is_path or is_sparse):
        if y is None:
            raise InputError(
                "y is missing: pass pairs of ids and their values, a sparse matrix or a path; "
                "for a table T with holes, np.argwhere(~np.isnan(T)) and T[~np.isnan(T)]"
            )
        return Cells.from_ids(*id_columns(X, names), y, weights, names or column_names(X)).timed(
            times
        )
    if times is not None:
        raise InputError("times go with pairs of ids; a file or a store holds its own")
    if y is not None:
        raise InputError("a sparse matrix, a file or a store holds its own values; leave y out")
    if is_sparse:
        return Cells.from_sparse(X, weights)
    data = open_source(X, Layout(), timed=True) if timed else open_like(X, Layout(), names)
    if weights is None:
        return data
    if isinstance(data, Dataset):
        raise InputError("a store holds its own weights; ingest it with --weight-column")
    return data.weighted(weights)
