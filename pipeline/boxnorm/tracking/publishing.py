"""Models in MLflow's own form, for its registry and its server. See docs/serving.md."""

import os
import re
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import pandas as pd

from boxnorm.errors import InputError, StorageError
from boxnorm.fitting.persistence import load_fit
from boxnorm.fitting.registry import predictor_for
from boxnorm.fitting.serving import Predictor
from boxnorm.storage.archive import writing
from boxnorm.storage.filesystem import is_url
from boxnorm.tracking.tracker import OURS, Tracker, chosen_uri, import_mlflow
from boxnorm.version import __version__

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.models import ModelSignature

    from boxnorm.fitting.estimator import Estimator

PACKAGE = Path(__file__).parents[1]
LOADER = "boxnorm.tracking.serving"


def publish(
    model: "Estimator | str | os.PathLike[str]",
    name: str | None = None,
    out: str | os.PathLike[str] | None = None,
    *,
    experiment: str | None = None,
    run_id: str | None = None,
    landmarks: bool = False,
    with_history: bool = False,
    labels: Any = None,
) -> str:
    """Log a fitted estimator, or a saved one's folder, as an MLflow model, and return its URI.

    It joins the run `run_id`, or a new one, and is registered if it has a `name`. With `out`, it is
    written to that new folder instead. It holds ids and factors. The training cells go along only
    `with_history`, and a request for a top list may then name a row and not send its history.
    `labels` are titles for the lists, as in `recommend`. A kernel's `landmarks` are features of
    training examples, so such a model needs that consent.
    """
    fit = load_fit(model) if isinstance(model, str | os.PathLike) else getattr(model, "_fit", None)
    if fit is None:
        raise InputError("only a fitted estimator, or a saved model's folder, can be published")
    if not (predictor := predictor_for(fit.model.problem)):
        raise InputError(
            f"models of clicks, ratings and tasks can be published, and no {fit.model.problem}"
        )
    server = predictor.of(fit, with_history, labels)
    if server.has_landmarks and not landmarks:
        raise InputError(
            "a kernel model holds the features of training examples as its landmarks; "
            "to publish those too, pass --landmarks, or landmarks=True"
        )
    if name and re.search("[/:]", name):  # they separate the parts of a model's URI
        raise InputError(f"a model's name cannot hold '/' or ':'; got {name!r}")
    if out is not None:
        if name or experiment or run_id:
            raise InputError("a model that is written to a folder has no name, experiment or run")
        write_model(server, out)
        return str(out)
    tracker = Tracker(chosen_uri(), experiment)
    client, status = tracker.client, "FAILED"
    params = {key: str(value) for key, value in fit.choice.described(fit.model.rank).items()}
    with tracker.errors():
        if run_id:
            return log_model(server, params, client, run_id, name)
        tags, title = {f"{OURS}kind": "publish"}, f"publish {name or fit.model.problem}"
        run = client.create_run(tracker.experiment_id, tags=tags, run_name=title).info.run_id
        try:
            uri, status = log_model(server, params, client, run, name), "FINISHED"
        finally:
            client.set_terminated(run, status)
    return uri


def log_model(
    server: Predictor, params: dict[str, str], client: "MlflowClient", run_id: str, name: str | None
) -> str:
    """Log the model as an output of a run, and register it if it has a `name`. Returns its URI."""
    mlflow = import_mlflow()
    experiment = client.get_run(run_id).info.experiment_id
    try:
        if name:
            client.create_registered_model(name)
    except mlflow.MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    logged = client.create_logged_model(experiment, "model", run_id, params=params)
    model_id, is_written = logged.model_id, False
    try:
        with TemporaryDirectory(prefix="boxnorm-") as scratch:
            folder = Path(scratch, "model")
            write_model(server, folder, run_id=run_id, model_id=model_id)
            client.log_model_artifacts(model_id, str(folder))
        is_written = True
    finally:
        client.finalize_logged_model(model_id, "READY" if is_written else "FAILED")
    client.log_outputs(run_id, [mlflow.entities.LoggedModelOutput(model_id, step=0)])
    uri = f"models:/{model_id}"
    if name:
        version = client.create_model_version(name, uri, run_id, model_id=model_id).version
        uri = f"models:/{name}/{version}"
    return uri


def write_model(server: Predictor, path: str | os.PathLike[str], **origin: str) -> None:
    """Write the MLflow model, which appears whole or not at all, to a new or empty local folder.

    It carries this package's source, so that a server needs only the libraries that it lists.
    """
    target = Path(path)
    if is_url(path) or (target.exists() and (not target.is_dir() or any(target.iterdir()))):
        raise StorageError(f"{path} is not a new or empty folder on this machine; choose another")
    mlflow = import_mlflow()
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=f".{target.name}.", dir=target.parent) as scratch:
        arrays, draft = Path(scratch, "arrays"), Path(scratch, "model")
        with writing(arrays, "model") as writer:
            server.write(writer)
        mlflow.pyfunc.save_model(
            draft,
            loader_module=LOADER,
            data_path=str(arrays),
            code_paths=[str(PACKAGE)],
            mlflow_model=mlflow.models.Model(**origin),
            signature=signature(server),
            input_example=pd.DataFrame([server.inputs]),
            pip_requirements=requirements(),
            metadata={"boxnorm": __version__},
        )
        draft.rename(target)


def signature(server: Predictor) -> "ModelSignature":
    """A column that is not text may be of any type, and the model converts it.

    MLflow would refuse integers or booleans for a double.
    """
    mlflow = import_mlflow()
    types = mlflow.types
    untyped = types.schema.AnyType()
    kinds = {name: "string" if name in server.text else None for name in server.inputs}
    inputs, outputs = (
        types.Schema([types.ColSpec(kind or untyped, name) for name, kind in columns.items()])
        for columns in (kinds, server.outputs)
    )
    return mlflow.models.ModelSignature(inputs, outputs)


def requirements() -> list[str]:
    """This package's libraries, at the versions in use."""
    needed = (line for line in metadata.requires("boxnorm") or () if "extra ==" not in line)
    names = (re.split(r"[^\w.-]", line)[0] for line in needed)
    return [f"{name}=={metadata.version(name)}" for name in names]
