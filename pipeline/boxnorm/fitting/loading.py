"""A saved model as the estimator that it came from."""

import os
from typing import Any

from boxnorm.completion.estimator import MatrixCompletion
from boxnorm.fitting.persistence import load_fit
from boxnorm.imputation.estimator import Imputer
from boxnorm.multitask.estimators import MultitaskClassifier, MultitaskRegressor
from boxnorm.regression.estimators import KSupportRegressor, MatrixRegressor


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
