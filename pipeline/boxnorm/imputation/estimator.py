"""The scikit-learn transformer."""

import logging
import os
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from boxnorm.errors import InputError
from boxnorm.fitting.array_inputs import estimators_matrix
from boxnorm.fitting.estimator import Estimator
from boxnorm.imputation.array_tables import MatrixTable
from boxnorm.imputation.fitting import fit_imputer
from boxnorm.imputation.model import TableModel
from boxnorm.imputation.tables import ArrayTable, Table, frame_table
from boxnorm.io.arrays.objects import library_of
from boxnorm.settings.imputation import ImputeSettings

log = logging.getLogger("boxnorm")


@dataclass(eq=False, repr=False, kw_only=True)
class Imputer(ImputeSettings, OneToOneFeatureMixin, TransformerMixin, Estimator[TableModel]):
    """Fills the holes in a table's columns of numbers from the other numbers in their rows.

    It completes the table in standard units, takes the columns' covariance from that fit and from
    the rows, and gives each hole its expected value. Settings that are "auto" or a list are chosen
    on held-out cells. The result does not depend on the columns' units or order.

    Parameters
    ----------
    {parameters}

    Attributes
    ----------
    report_ : DataFrame
        For each column: its `holes`, whether they can be `filled`, how many known cells were
        `held_out`, and on those the `rmse` beside the `mean_rmse` of filling in the column's mean.
    shrinkage_, lam_, k_, a_, rank_
        The values used.
    search_results_, history_, singular_values_, objective_, converged_, stop_reason_
        Of the completion, as for `MatrixCompletion`.
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        """`X` is a frame of pandas, Polars or Arrow, or an array of NumPy, Dask, Zarr or xarray.

        NaN, None and null are holes.
        """
        settings = ImputeSettings.parse(self.values())
        table = self._table(X, reset=True)
        if suspect := table.likely_mark():
            log.warning(f"{suspect}; if it is one, replace it with NaN")
        return self._run(partial(fit_imputer, settings, table))

    def transform(self, X: Any) -> Any:
        """A copy of `X`, of the same kind and types, in which nothing but the holes has changed.

        Columns of text stay as they are, and so do columns that had no value in `fit`. A Zarr array
        gives one of NumPy.
        """
        check_is_fitted(self)
        model, table = self._fit.model, self._table(X, reset=False)
        for n in np.flatnonzero(model.fillable & ~table.numeric)[:1]:
            name = model.names[n] if model.names else int(n)
            raise InputError(f"the column {name!r} held numbers in fit, and now holds other things")
        if isinstance(table, MatrixTable):
            return table.filled_like(X, model.estimates(table))
        return table.filled(model.estimates(table))

    def _table(self, X: Any, reset: bool) -> Table:
        if isinstance(X, str | os.PathLike):
            raise InputError(f"read {X} into a frame first, or use `boxnorm impute`")
        table = frame_table(X)
        if library_of(X) not in (None, "numpy"):
            table = MatrixTable(estimators_matrix(X))
            X = pd.DataFrame(table.array, columns=table.names, copy=False)
        elif table is None:
            X = np.ma.filled(X.astype(float), np.nan) if isinstance(X, np.ma.MaskedArray) else X
            is_mixed = isinstance(X, list | tuple) and np.asarray(X).dtype.kind == "U"
            X = check_array(X, dtype=object if is_mixed else None, ensure_all_finite=False)
            table = ArrayTable(X)
        validate_data(self, X, reset=reset, skip_check_array=True)
        return table

    def _attributes(self) -> dict[str, Any]:
        model = self._fit.model
        report = pd.DataFrame(vars(model.scores), pd.Index(model.names) if model.names else None)
        report.insert(1, "filled", model.fillable)
        named = {"feature_names_in": np.array(model.names, object)} if model.names else {}
        return named | {
            "report": report,
            "shrinkage": model.shrinkage,
            "n_features_in": len(report),
        }

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


Imputer.document()
