"""Learning matrices with the spectral k-support and box norms."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from boxnorm.errors import (
    BoxnormError,
    ClusterError,
    ConvergenceWarning,
    InputError,
    StorageError,
    TrackingError,
)
from boxnorm.version import __version__

if TYPE_CHECKING:
    from boxnorm.completion.estimator import MatrixCompletion
    from boxnorm.datasets.simulated import simulate, true_factors
    from boxnorm.execution.dask.connect import local_cluster
    from boxnorm.fitting.ingesting import ingest
    from boxnorm.fitting.loading import load
    from boxnorm.imputation.estimator import Imputer
    from boxnorm.imputation.pooling import pool
    from boxnorm.multitask.choice_model import ChoiceModel
    from boxnorm.multitask.estimators import MultitaskClassifier, MultitaskRegressor
    from boxnorm.norms import Box, KSupport, Ordered
    from boxnorm.recommendation.estimator import Recommender
    from boxnorm.regression.estimators import KSupportRegressor, MatrixRegressor
    from boxnorm.tracking.autologging import autolog
    from boxnorm.tracking.publishing import publish

# Each is imported when first used, so that the command line and Dask's workers start quickly.
_HOMES = {
    "MatrixCompletion": "completion.estimator",
    "Recommender": "recommendation.estimator",
    "Imputer": "imputation.estimator",
    "pool": "imputation.pooling",
    "MultitaskRegressor": "multitask.estimators",
    "MultitaskClassifier": "multitask.estimators",
    "ChoiceModel": "multitask.choice_model",
    "KSupportRegressor": "regression.estimators",
    "MatrixRegressor": "regression.estimators",
    "Box": "norms",
    "KSupport": "norms",
    "Ordered": "norms",
    "ingest": "fitting.ingesting",
    "load": "fitting.loading",
    "autolog": "tracking.autologging",
    "publish": "tracking.publishing",
    "local_cluster": "execution.dask.connect",
    "simulate": "datasets.simulated",
    "true_factors": "datasets.simulated",
}

__all__ = [
    "Box",
    "BoxnormError",
    "ChoiceModel",
    "ClusterError",
    "ConvergenceWarning",
    "Imputer",
    "InputError",
    "KSupport",
    "KSupportRegressor",
    "MatrixCompletion",
    "MatrixRegressor",
    "MultitaskClassifier",
    "MultitaskRegressor",
    "Ordered",
    "Recommender",
    "StorageError",
    "TrackingError",
    "__version__",
    "autolog",
    "ingest",
    "load",
    "local_cluster",
    "pool",
    "publish",
    "simulate",
    "true_factors",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'boxnorm' has no attribute {name!r}")
    return getattr(import_module(f"boxnorm.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
