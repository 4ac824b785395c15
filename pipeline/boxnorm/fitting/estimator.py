"""What all the scikit-learn estimators share."""

import os
import warnings
from abc import abstractmethod
from collections.abc import Callable
from copy import copy
from typing import Any, Generic, Self
from uuid import uuid4

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from boxnorm.data.cells import Floats
from boxnorm.errors import ConvergenceWarning, InputError
from boxnorm.execution import open_executor
from boxnorm.fitting.listeners import Listener
from boxnorm.fitting.outliers import far_out
from boxnorm.fitting.persistence import save_fit
from boxnorm.fitting.result import Fit, M

# Each is asked, with the estimator's name, for a listener to every fit. `autolog` puts one here.
observers: dict[str, Callable[[str], Listener]] = {}


class Estimator(BaseEstimator, Generic[M]):
    _fit: Fit[M]

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write the model to a folder. Only an earlier model is ever replaced.

        Without `overwrite`, it is refused if that would lose updates which this model lacks, or if
        this is an update of a model that another writer has replaced since.
        """
        check_is_fitted(self)
        save_fit(self._fit, path, overwrite)

    def _outliers(self, names: tuple[str, str]) -> pd.DataFrame:
        check_is_fitted(self)
        with open_executor() as executor:
            usual = self._fit.facts.get("usual_values", (-np.inf, np.inf))
            cells = far_out(executor, self._fit.cells(), usual)
        ids = cells.row_ids.labels[cells.rows], cells.col_ids.labels[cells.cols]
        return pd.DataFrame(dict(zip(names, ids, strict=True)) | {"value": cells.values})

    def __getstate__(self) -> dict[str, Any]:
        """A connection to a cluster cannot travel. As with `save`, the copy has no client."""
        state = dict(super().__getstate__())
        if not isinstance(state.get("client"), str | None):
            state["client"] = None
        return state

    def __dask_tokenize__(self) -> tuple[object, ...]:
        """What Dask names its tasks by. Left alone it looks only at a dataclass's fields, and would
        take two models with the same parameters for one."""
        parameters = self.get_params(deep=False) | {"client": None}
        return type(self).__name__, repr(parameters), getattr(self, "_fit_id", None)

    def __sklearn_clone__(self) -> Self:
        """A clone shares the client, which cannot be copied."""
        without_client = copy(self)  # by way of `__getstate__`
        cloned: Self = BaseEstimator.__sklearn_clone__(without_client)
        if hasattr(self, "client"):
            cloned.set_params(client=self.client)
        return cloned

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fit")

    @abstractmethod
    def _attributes(self) -> dict[str, Any]:
        """The model's own fitted attributes, without their final underscores."""

    def _run(self, work: Callable[[list[Listener]], Fit[M]], is_update: bool = False) -> Self:
        fit = work([observe(type(self).__name__) for observe in observers.values()])
        if is_update:
            fit = fit.as_update_of(self._fit)
        if shortfall := fit.shortfall():
            warnings.warn(shortfall, ConvergenceWarning, stacklevel=3)
        return self._adopt(fit)

    def _adopt(self, fit: Fit[M]) -> Self:
        for name in [
            name for name in vars(self) if name.endswith("_") and not name.endswith("_in_")
        ]:
            delattr(self, name)
        self._fit, self._fit_id = fit, uuid4().hex
        fitted = fit.summary() | {
            "n_iter": len(fit.rounds),
            "search_results": pd.DataFrame(fit.search_results()),
            "history": pd.DataFrame(map(vars, fit.rounds)).set_index("index"),
            "singular_values": fit.model.spectrum,
        }
        for name, value in (fitted | self._attributes()).items():
            setattr(self, f"{name}_", value)
        return self


def checked_weights(weights: Any, count: int) -> Floats | None:
    if weights is None:
        return None
    weights = np.asarray(weights, np.float64)
    if weights.shape not in ((), (count,)):
        raise InputError(f"sample_weight must hold {count} numbers; got shape {weights.shape}")
    if not weights.any():
        raise InputError("sample_weight must hold a weight that is not zero")
    return np.broadcast_to(weights, count)
