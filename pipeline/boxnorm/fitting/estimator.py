"""What all the scikit-learn estimators share."""

import os
import warnings
from abc import abstractmethod
from collections.abc import Callable, Mapping
from copy import copy
from functools import partial
from typing import Any, Generic, Self
from uuid import uuid4

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from boxnorm.data.cells import Floats
from boxnorm.errors import ConvergenceWarning, InputError
from boxnorm.execution import open_executor
from boxnorm.execution.dask.kept import kept
from boxnorm.fitting.listeners import Listener
from boxnorm.fitting.outliers import far_out
from boxnorm.fitting.persistence import save_fit
from boxnorm.fitting.result import Fit, M, Model
from boxnorm.fitting.saved import SavedModel

# Each is asked for a listener to every fit, with the estimator's name and the fit that is updated,
# if any. `autolog` puts one here.
observers: dict[str, Callable[[str, Fit[Model] | None], Listener]] = {}

SENT_UP_TO = 2_000_000  # numbers in a model and its cells. Workers open a larger one by its path.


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
        return pd.DataFrame(dict(zip(names, cells.labels(), strict=True)) | {"value": cells.values})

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
        earlier = self._fit if is_update else None
        fit = work([observe(type(self).__name__, earlier) for observe in observers.values()])
        if earlier:
            fit = fit.as_update_of(earlier)
        if shortfall := fit.shortfall():
            warnings.warn(shortfall, ConvergenceWarning, stacklevel=3)
        return self._adopt(fit)

    def _lazily(self, X: Any, method: Callable[[Self, pd.DataFrame], Mapping[str, Any]]) -> Any:
        """For a Dask frame: the columns that `method` gives for each partition, as a lazy frame
        with the index of X, or as a lazy Series if there is just one."""
        from boxnorm.execution.dask.frames import map_partitions  # Dask is slow to import

        check_is_fitted(self)
        return map_partitions("predict", partial(answer, method), X, ForWorkers(self))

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


class ForWorkers:
    """An estimator as it is now. A large one that is saved travels as its path."""

    def __init__(self, estimator: Estimator[Any]) -> None:
        fit, facts = estimator._fit, estimator._fit.facts
        size = (facts["n_rows"] + facts["n_cols"]) * fit.model.rank + facts["n_observed"]
        saved = SavedModel.of(fit) if size > SENT_UP_TO else None
        self.saved = saved if saved and saved.is_there else None
        self.own: Estimator[Any] | None = copy(estimator).set_params(n_jobs=1)
        self.kind = type(estimator)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | ({"own": None} if self.saved else {})

    def open(self) -> Estimator[Any]:
        if self.own is not None:
            return self.own
        assert self.saved
        fit = self.saved.open()
        return kept((self.saved, "estimator"), lambda: self.kind().set_params(n_jobs=1)._adopt(fit))


def answer(
    method: Callable[[Any, pd.DataFrame], Mapping[str, Any]], X: pd.DataFrame, model: ForWorkers
) -> pd.Series | pd.DataFrame:
    return pd.DataFrame(method(model.open(), X), X.index).squeeze("columns")


def is_dask_frame(X: object) -> bool:
    return hasattr(X, "__dask_graph__") and hasattr(X, "map_partitions")


def checked_weights(weights: Any, count: int) -> Floats | None:
    if weights is None:
        return None
    weights = np.asarray(weights, np.float64)
    if weights.shape not in ((), (count,)):
        raise InputError(f"sample_weight must hold {count} numbers; got shape {weights.shape}")
    if not weights.any():
        raise InputError("sample_weight must hold a weight that is not zero")
    return np.broadcast_to(weights, count)
