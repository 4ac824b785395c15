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
from boxnorm.imputation.draws import draws
from boxnorm.imputation.filling import Filling
from boxnorm.imputation.fitting import fit_imputer
from boxnorm.imputation.model import TableModel
from boxnorm.imputation.report import extrapolation_warning, report_of
from boxnorm.imputation.tables import ArrayTable, Fills, Table, frame_table
from boxnorm.io.arrays.objects import library_of
from boxnorm.settings.fields import whole
from boxnorm.settings.imputation import ImputeSettings

log = logging.getLogger("boxnorm")


@dataclass(eq=False, repr=False, kw_only=True)
class Imputer(ImputeSettings, OneToOneFeatureMixin, TransformerMixin, Estimator[TableModel]):
    """Fills the holes in a table's numbers and categories, and says how sure it is.

    It learns the columns' covariance, regularised by the norm, with curves and interactions where
    they help. A hole gets its expected value, or its likeliest level. Given `time`, other rows
    count too. Settings that are "auto" or a list are chosen on cells held out in the shapes of the
    real holes. The result does not depend on the columns' units or order.

    Parameters
    ----------
    {parameters}

    Attributes
    ----------
    report_ : DataFrame
        For each column: its `kind`, its `holes`, whether they can be `filled`, and how many known
        cells were `held_out`. Then the error to expect in its holes: the `rmse` beside the
        `mean_rmse` of filling in the mean, or the `error_rate` beside the `mode_error_rate` of
        filling in the commonest level. Last, how many fills are `extrapolated`, and how many
        `gross` values were not learned from.
    shrinkage_, lam_, k_, a_, rank_, nonlinear_, period_, series_
        The values used.
    search_results_, singular_values_, converged_
        As for `MatrixCompletion`.
    history_, objective_
        How far each step of the final fit moved the fills, and the last of those moves. The
        likelihood is not convex, so `gap_` is None.
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        """`X` is a frame of pandas, Polars or Arrow, or an array of NumPy, Dask, Zarr or xarray.

        NaN, None and null are holes.
        """
        settings = ImputeSettings.parse(self.values())
        table = self._table(X, reset=True)
        if suspect := table.likely_mark():
            log.warning(f"{suspect}; if it is one, replace it with NaN")
        self._run(partial(fit_imputer, settings, table))
        if warning := extrapolation_warning(self.report_):
            log.warning(f"{warning}; `extrapolated` marks them")
        return self

    def transform(self, X: Any) -> Any:
        """A copy of `X`, of the same kind and types, in which nothing but the holes has changed.

        Names, ids, dates and free text stay as they are, and so do columns that had no value in
        `fit`. Levels are matched by their labels. A Zarr array gives one of NumPy.
        """
        filling = self._filling(X)
        return with_fills(X, filling.table, filling.fills())

    def intervals(self, X: Any, level: float = 0.9) -> tuple[Any, Any]:
        """Two copies of `X`, with the low and the high end of an interval in each hole.

        An interval holds the missing value with the chance `level`. The holes of a category with
        no order stay empty; see `probabilities`.
        """
        filling = self._filling(X)
        low, high = (with_fills(X, filling.table, end) for end in filling.intervals(level))
        return low, high

    def probabilities(self, X: Any, column: str | int) -> pd.DataFrame:
        """For each row, the chance of each level of a category, or of each of two values."""
        filling = self._filling(X)
        chances = filling.probabilities(filling.table.position(column))
        return chances.set_axis(X.index) if isinstance(X, pd.DataFrame) else chances

    def sample(self, X: Any, n: int = 20) -> list[Any]:
        """`n` copies of `X` with random draws in the holes, for multiple imputation.

        Analyse each, and join the results with `boxnorm.pool`. The same `random_state` gives the
        same draws.
        """
        filling, count = self._filling(X), whole(1).check("n", n)
        drawn = draws(filling, self._fit, count, self.random_state)
        return [with_fills(X, filling.table, fills) for fills in drawn]

    def extrapolated(self, X: Any) -> pd.DataFrame:
        """True for each hole whose row is unlike any in which its column was known."""
        filling = self._filling(X)
        axes = X.axes if isinstance(X, pd.DataFrame) else (None, filling.table.names)
        return pd.DataFrame(filling.extrapolated(), *axes)

    def _filling(self, X: Any) -> Filling:
        check_is_fitted(self)
        return Filling(self._fit.model, self._table(X, reset=False))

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
        names, timing = model.table.names, model.table.timing
        named = {"feature_names_in": np.array(names, object)} if names else {}
        return named | {
            "report": report_of(model),
            "shrinkage": model.shrinkage,
            "period": timing and timing.period,
            "series": timing and [names[n] if names else n for n in timing.series],
            "n_features_in": len(model.table.columns),
        }

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def with_fills(X: Any, table: Table, fills: Fills) -> Any:
    return table.filled_like(X, fills) if isinstance(table, MatrixTable) else table.filled(fills)


Imputer.document()
