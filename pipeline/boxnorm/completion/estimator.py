"""The scikit-learn estimator."""

import logging
import os
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_is_fitted

from boxnorm.completion.model.factored import FactoredModel
from boxnorm.completion.problem import with_intervals
from boxnorm.completion.update import CompletionUpdate
from boxnorm.data.cells import Floats, id_columns
from boxnorm.data.ids import UNKNOWN
from boxnorm.fitting.driver import fit_model
from boxnorm.fitting.estimator import is_dask_frame
from boxnorm.fitting.problem import Inputs
from boxnorm.io.side_features import tables_of
from boxnorm.linalg.factors import Array
from boxnorm.metrics.intervals import check_level
from boxnorm.recommendation.list_methods import ListEstimator
from boxnorm.settings import CompletionSettings
from boxnorm.settings.splits import BY_TIME
from boxnorm.storage.archive import check_replaceable

log = logging.getLogger("boxnorm")

FEW_UNKNOWN = 10  # pairs, which may be known the other way round by chance


@dataclass(eq=False, repr=False, kw_only=True)
class MatrixCompletion(CompletionSettings, RegressorMixin, ListEstimator[FactoredModel]):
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

    implicit = False

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        row_features: Any = None,
        col_features: Any = None,
        times: Any = None,
        out: str | os.PathLike[str] | None = None,
    ) -> Self:
        """Fit to pairs of ids `X` with values `y`, or to a matrix, a file or a store.

        A matrix is sparse, or a 2-D array of NumPy, Dask, Zarr or xarray. Coordinates are ids.
        NaN is missing, and a stored zero is observed. A cell given twice is two measurements.
        The features are DataFrames indexed by id, or files whose first column holds the ids.
        `times`, a number or date for each pair, are for a `split_by` of "time" or "latest". A file
        or a store brings its own. With `out` the model is saved there, and the rows of a large one
        are written by the workers that hold them.
        """
        settings = CompletionSettings.parse(self.values())
        data = self._data(X, y, sample_weight, times=times, timed=settings.split_by in BY_TIME)
        place = None if out is None else str(check_replaceable(out, "model"))
        inputs = Inputs(data, *tables_of(row_features, col_features), out=place)
        self._run(partial(fit_model, settings, inputs))
        if place:
            self.save(place)
        return self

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
        return self._run(
            CompletionUpdate(self._fit, self.values(), more, tables).run, is_update=True
        )

    def predict(self, X: Any) -> Any:
        """A prediction for each pair of ids: an array or, for a Dask frame, a lazy Series.

        An unknown id gets the mean plus the other id's offset. `count_unknown` counts those.
        """
        if is_dask_frame(X):
            return self._lazily(X, MatrixCompletion._predictions)
        return self._predict(X)[0]

    def predict_interval(self, X: Any, level: float = 0.9) -> tuple[Floats, Floats]:
        """The low and high ends, between which about this share of new values will lie.

        Unless the fit had `intervals`, the first call calibrates them, by one more solve.
        """
        check_is_fitted(self)
        check_level(level)
        model = self._fit.model = with_intervals(self._fit, self.client)
        return model.predict_interval(*id_columns(X, model.id_names), level)

    @property
    def row_factors_(self) -> Array:
        """Those of a large saved model are read from its folder now."""
        return np.asarray(self._model().rows.factor)

    def complete(self) -> Any:
        """Every cell, as a lazy Dask array: the known values, and predictions in the holes.

        It has the order, chunks and labels of the array that was fitted. With labels, or with ids
        that do not just count from 0, it is a DataArray. A repeated cell has its mean.
        """
        from boxnorm.completion.whole_matrix import WholeMatrix  # Dask is slow to import

        check_is_fitted(self)
        return WholeMatrix(self._fit).lazy()

    def count_unknown(self, X: Any) -> int:
        """How many of the pairs have an id that was neither in the cells nor in the features."""
        return self._predict(X)[1]

    def outliers(self) -> pd.DataFrame:
        """The far-out training cells of a fit under Huber's loss: row, col and value."""
        return self._outliers(("row", "col"))

    def _model(self) -> FactoredModel:
        check_is_fitted(self)
        return self._fit.model

    def _predict(self, X: Any) -> tuple[Floats, int]:
        model = self._model()
        rows, cols = id_columns(X, model.id_names)
        predictions, unknown = model.predict(rows, cols, self.n_jobs)
        if unknown > max(len(predictions) / 2, FEW_UNKNOWN):
            known = model.rows.ids.positions(cols), model.cols.ids.positions(rows)
            if np.count_nonzero(np.minimum(*known) == UNKNOWN) < unknown / 10:
                log.warning(
                    f"{unknown:,} of {len(predictions):,} pairs have an unknown id, and far fewer "
                    "would with their two columns swapped; the row id comes first"
                )
        return predictions, unknown

    def _predictions(self, X: pd.DataFrame) -> dict[str, Floats]:
        return {"prediction": self._predict(X)[0]}

    @property
    def _id_names(self) -> tuple[str | None, str | None]:
        return self._fit.model.id_names

    def _attributes(self) -> dict[str, Any]:
        model = self._fit.model
        attributes: dict[str, Any] = {"mean": model.mean, "col_factors": model.cols.factor}
        for side, fitted in (("row", model.rows), ("col", model.cols)):
            attributes |= {
                f"{side}_ids": fitted.ids.labels,
                f"{side}_offsets": fitted.offsets,
            }
        return attributes


MatrixCompletion.document()
