"""A saved model as the estimator that it came from."""

import os
from typing import Any

from boxnorm.models.completion.estimator import MatrixCompletion
from boxnorm.models.imputing.estimator import Imputer
from boxnorm.models.multitask.estimators import MultitaskClassifier, MultitaskRegressor
from boxnorm.models.regressors import KSupportRegressor, MatrixRegressor
from boxnorm.models.storage import load_fit


def load(path: str | os.PathLike[str]) -> Any:
    """A model that an estimator's `save` or `boxnorm fit --out` wrote."""
    fit = load_fit(path, lasting=True)
    model, settings = fit.model, dict(fit.settings)
    estimator: Any = MatrixCompletion
    if model.kind == "linear":
        estimator = KSupportRegressor if model.coefficients.ndim == 1 else MatrixRegressor
    elif model.kind == "imputer":
        estimator = Imputer
    elif model.kind == "multitask":
        estimator = MultitaskClassifier if model.loss == "logistic" else MultitaskRegressor
        del settings["loss"]
    return estimator(**settings)._adopt(fit)
