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
    from boxnorm.data.planted import simulate, true_factors
    from boxnorm.execution.connect import local_cluster
    from boxnorm.models.completion.estimator import MatrixCompletion
    from boxnorm.models.imputing.estimator import Imputer
    from boxnorm.models.loading import load
    from boxnorm.models.multitask.estimators import MultitaskClassifier, MultitaskRegressor
    from boxnorm.models.regressors import KSupportRegressor, MatrixRegressor
    from boxnorm.norms import Box, KSupport, Ordered
    from boxnorm.workflows.autologging import autolog
    from boxnorm.workflows.publishing import publish

# Each is imported when first used, so that the command line and Dask's workers start quickly.
_HOMES = {
    "MatrixCompletion": "models.completion.estimator",
    "Imputer": "models.imputing.estimator",
    "MultitaskRegressor": "models.multitask.estimators",
    "MultitaskClassifier": "models.multitask.estimators",
    "KSupportRegressor": "models.regressors",
    "MatrixRegressor": "models.regressors",
    "Box": "norms",
    "KSupport": "norms",
    "Ordered": "norms",
    "load": "models.loading",
    "autolog": "workflows.autologging",
    "publish": "workflows.publishing",
    "local_cluster": "execution.connect",
    "simulate": "data.planted",
    "true_factors": "data.planted",
}

__all__ = [
    "Box",
    "BoxnormError",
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
    "StorageError",
    "TrackingError",
    "__version__",
    "autolog",
    "load",
    "local_cluster",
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
