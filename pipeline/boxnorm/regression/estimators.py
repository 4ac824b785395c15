"""The estimators for one matrix or one vector, seen through linear measurements."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy.sparse.linalg import LinearOperator
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from boxnorm.data.cells import Cells, Floats
from boxnorm.data.schema import Schema
from boxnorm.errors import InputError
from boxnorm.fitting.driver import fit_model
from boxnorm.fitting.estimator import Estimator, checked_weights
from boxnorm.fitting.listeners import Listener
from boxnorm.fitting.problem import Inputs
from boxnorm.fitting.result import Fit
from boxnorm.regression.measurements import Columns, Measurements, OperatorRows
from boxnorm.regression.model import LinearModel
from boxnorm.regression.problem import RegressionProblem
from boxnorm.regression.vector_search import VectorProblem, is_searched_by_level, with_five_folds
from boxnorm.settings.supervised import MatrixSettings, VectorSettings


class LinearEstimator(RegressorMixin, Estimator[LinearModel]):
    def _solve(self, settings: MatrixSettings, X: Measurements, y: Any, weights: Any) -> Self:
        if settings.client is not None:
            raise InputError(f"{type(self).__name__} runs in this process; leave client out")
        count = X.count  # the targets are one task's examples, with no features
        task, features = np.zeros(count, int), np.zeros((count, 0))
        cells = Cells.from_examples(task, features, y, checked_weights(weights, count), Schema([]))
        problem, used = RegressionProblem, settings
        if is_searched_by_level(settings):
            problem, used = VectorProblem, with_five_folds(settings, len(cells.observed()))

        def work(listeners: list[Listener]) -> Fit[LinearModel]:
            fit = fit_model(used, Inputs(cells), listeners, problem=partial(problem, X))
            return replace(fit, settings=settings.recorded())

        return self._run(work)

    def _attributes(self) -> dict[str, Any]:
        model = self._fit.model
        return {
            "coef": model.coefficients,
            "intercept": model.intercept,
            "n_features_in": model.coefficients.size,
        }


@dataclass(eq=False, repr=False, kw_only=True)
class KSupportRegressor(VectorSettings, LinearEstimator):
    """Linear regression with a penalty on the sizes of the coefficients w. It minimises

        1/2 * sum_i c_i * (y_i - x_i @ w - intercept)^2 + lam * Omega(w)

    The k-support norm is the tightest convex relaxation of "k coefficients of bounded length". Like
    the elastic net, it keeps correlated features together. The ordered norm favours early ones.

    Parameters
    ----------
    {parameters}

    Attributes
    ----------
    coef_, intercept_
        In the features' own units.
    objective_, gap_, converged_, stop_reason_, lam_, k_, a_, search_results_, history_
        As for `MatrixCompletion`. `rank_` counts the coefficients that are not zero.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to a row of features in `X` for each target in `y`.

        `X` may be a SciPy sparse matrix. It stays sparse, even when it is centred and scaled.
        """
        settings = VectorSettings.parse(self.values())
        X, y = validate_data(self, X, y, accept_sparse="csc", dtype=np.float64, y_numeric=True)
        return self._solve(settings, Columns(X), y, sample_weight)

    def predict(self, X: Any) -> Floats:
        """X @ coef_ + intercept_."""
        check_is_fitted(self)
        X = validate_data(self, X, accept_sparse=("csr", "csc"), dtype=np.float64, reset=False)
        return X @ self.coef_ + self.intercept_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


@dataclass(eq=False, repr=False, kw_only=True)
class MatrixRegressor(MatrixSettings, LinearEstimator):
    """Learns a matrix W from measurements y_i = <W, X_i> + noise. It minimises

        1/2 * sum_i c_i * (y_i - <W, X_i> - intercept)^2 + lam * Omega(W)

    where Omega is a norm of W's singular values. W is held dense.

    Parameters
    ----------
    {parameters}

    Attributes
    ----------
    coef_, intercept_
        W, and the intercept.
    objective_, gap_, converged_, stop_reason_, rank_, lam_, k_, a_, search_results_, history_
        As for `MatrixCompletion`.
    """

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, shape: tuple[int, int] | None = None
    ) -> Self:
        """`X` is a stack of matrices, or has them as its rows, flattened in C order.

        It may then be a SciPy `LinearOperator`. `shape` is that of W, by default one column.
        """
        settings = MatrixSettings.parse(self.values())
        source, given = flattened(X)
        shape = tuple(shape or given)  # type: ignore[assignment]
        if len(shape) != 2 or shape[0] * shape[1] != source.shape[1]:  # type: ignore[arg-type, index]
            raise InputError(
                f"shape must be two numbers whose product is {source.shape[1]}; got {shape}"
            )
        if y is None:
            raise InputError("MatrixRegressor requires y to be passed, but the target y is None")
        y = column_or_1d(check_array(y, ensure_2d=False, input_name="y"), warn=True)
        return self._solve(settings, OperatorRows(source, shape), y, sample_weight)  # type: ignore[arg-type]

    def predict(self, X: Any) -> Floats:
        """<W, X_i> + intercept, for measurements given as in `fit`."""
        check_is_fitted(self)
        source, _ = flattened(X)
        if source.shape[1] != self.coef_.size:
            raise InputError(
                f"X has {source.shape[1]} features, but MatrixRegressor is expecting "
                f"{self.coef_.size} features as input"
            )
        return source @ self.coef_.ravel() + self.intercept_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags


def flattened(X: Any) -> tuple[Any, tuple[int, ...]]:
    """A row for each measurement, and the shape that each had."""
    if not isinstance(X, LinearOperator):
        X = check_array(X, dtype=np.float64, allow_nd=True)
    return (X, (X.shape[1], 1)) if X.ndim == 2 else (X.reshape(len(X), -1), X.shape[1:])


KSupportRegressor.document()
MatrixRegressor.document()
