"""MLflow imports this module by name to load a published model, and calls `_load_pyfunc`.

MLflow drops whatever a signature does not declare before a model sees it, so a misspelt option
would be ignored. It has no setting for that. So two of its functions are wrapped here, for this
package's models alone: `PyFuncModel.predict`, and the server's `invocations`.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from typing import Any

from mlflow import MlflowException
from mlflow.protos.databricks_pb2 import BAD_REQUEST
from mlflow.pyfunc import PyFuncModel, scoring_server

from boxnorm.errors import InputError
from boxnorm.fitting.registry import predictor_for
from boxnorm.fitting.serving import Predictor
from boxnorm.settings.fields import FRACTION
from boxnorm.storage.archive import Archive

BODY_KEYS = {"inputs", "instances", "dataframe_records", "dataframe_split", "params"}


class BadRequest(MlflowException, InputError):
    """The server answers with status 400 and the message, which it hides for other errors."""

    def __init__(self, message: str) -> None:
        super().__init__(message, BAD_REQUEST)


def _load_pyfunc(path: str) -> Predictor[Any]:
    archive = Archive.open(path, "model")
    predictor = predictor_for(archive.facts["problem"])
    assert predictor
    wrap_mlflow()
    return predictor.read(archive)


@cache
def wrap_mlflow() -> None:
    PyFuncModel.predict = checking_params(PyFuncModel.predict)  # type: ignore[method-assign]
    scoring_server.invocations = checking_body(scoring_server.invocations)


def checking_params(predict: Callable[..., Any]) -> Callable[..., Any]:
    """Requests for lists go to the model as they came. Others still pass its signature."""

    @wraps(predict)
    def checked(self: PyFuncModel, data: Any, params: Any = None) -> Any:
        if not (server := server_of(self)):
            return predict(self, data, params)
        try:
            if server.asks_for_lists(data):
                return server.top_lists(data, params)
            if not params:
                return predict(self, data)
            if not isinstance(params, dict) or params.keys() != {"interval"}:
                raise InputError(
                    f"a request for predictions takes no params but 'interval'; got {params!r}"
                )
            if not server.gives_intervals:
                raise InputError(
                    "this model was published without intervals; a regression of tasks has them, "
                    "and so has a completion that was fitted with --intervals (`intervals`)"
                )
            return predict(self, data, {"interval": FRACTION.check("interval", params["interval"])})
        except InputError as error:
            raise BadRequest(str(error)) from None

    return checked


def checking_body(invocations: Callable[..., Any]) -> Callable[..., Any]:
    """Refuses the keys of a JSON body that MLflow would pass over."""

    @wraps(invocations)
    def checked(data: Any, content_type: str | None, model: Any, input_schema: Any) -> Any:
        if (server := server_of(model)) and (body := as_object(data, content_type)):
            data = body  # which MLflow need not parse again
            if "inputs" in body and server.asks_for_lists(body["inputs"]):
                input_schema = None  # by which MLflow would turn anything into an id
            if stray := body.keys() - BODY_KEYS:
                raise BadRequest(
                    f"unknown key {min(stray)!r} at the top of the request; a query and its "
                    'options go within "inputs", as in {"inputs": {...}}'
                )
        try:
            return invocations(data, content_type, model, input_schema)
        except BadRequest as error:
            raise BadRequest(str(error)) from None  # without the whole request, which MLflow adds

    return checked


def as_object(data: Any, content_type: str | None) -> dict[str, Any] | None:
    """None for any body but a JSON object. MLflow says what is wrong with one that is broken."""
    if "json" in (content_type or ""):
        with suppress(ValueError, TypeError, RecursionError):
            return body if isinstance(body := json.loads(data), dict) else None
    return None


def server_of(model: Any) -> Predictor[Any] | None:
    own = getattr(model, "_model_impl", None)
    return own if isinstance(own, Predictor) else None
