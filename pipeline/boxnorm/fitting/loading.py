"""A saved model as the estimator that it came from."""

import os
from importlib import import_module
from typing import Any

from boxnorm.fitting.persistence import load_fit


def load(path: str | os.PathLike[str]) -> Any:
    """A model that an estimator's `save` or `boxnorm fit --out` wrote."""
    fit = load_fit(path, lasting=True)
    estimator = getattr(import_module("boxnorm"), fit.model.estimator)()
    parameters = estimator.get_params().keys() & fit.settings.keys()
    return estimator.set_params(**{name: fit.settings[name] for name in parameters})._adopt(fit)
