"""Models in MLflow's own form, for its registry and its server. See docs/serving.md."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any
from uuid import uuid4

import pandas as pd

from boxnorm.errors import InputError, StorageError, TrackingError
from boxnorm.fitting.persistence import load_fit
from boxnorm.fitting.registry import predictor_for
from boxnorm.fitting.result import Fit, Model
from boxnorm.fitting.serving import Predictor
from boxnorm.io.options import check_options
from boxnorm.recommendation.labels import LabelFile
from boxnorm.settings.steps import PublishSettings
from boxnorm.storage.archive import writing
from boxnorm.storage.filesystem import is_url, read_whole
from boxnorm.tracking.runs import Run, now
from boxnorm.tracking.tracker import OURS, Tracker, chosen_uri, import_mlflow
from boxnorm.version import __version__

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.models import ModelSignature

    from boxnorm.fitting.estimator import Estimator

PACKAGE = Path(__file__).parents[1]
KEY = f"{OURS}key"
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

    It joins the run `run_id`, or the one that made it, or else a new one, with its parameters and
    metrics. It is registered if it has a `name`. With `out`, it is written to that new folder
    instead. It holds ids and factors. The training cells go along only `with_history`, and a
    request for a top list may then name a row and not send its history.
    `labels` are titles for the lists, as in `recommend`. A kernel's `landmarks` are features of
    training examples, so such a model needs that consent.
    """
    fit = load_fit(model) if isinstance(model, str | os.PathLike) else getattr(model, "_fit", None)
    if fit is None:
        raise InputError("only a fitted estimator, or a saved model's folder, can be published")
    settings = PublishSettings(
        name=name,
        run=run_id,
        out=None if out is None else str(out),
        landmarks=landmarks,
        with_history=with_history,
    )
    return publish_fit(fit, settings, labels, experiment)


def publish_saved(
    fit: Fit[Model],
    settings: PublishSettings,
    experiment: str | None = None,
    uri: str | None = None,
    key: str | None = None,
) -> str:
    """The command `publish`, once it has loaded the model. The rest is as for `publish_fit`."""
    if not fit.settings.get("kernel"):
        settings.refuse(["landmarks"], f"{settings.model} has no kernel")
    check_options(settings.layout, ids=[settings.labels])
    labels = LabelFile(settings.labels, settings.encoding) if settings.labels else None
    return publish_fit(fit, settings, labels, experiment, uri, key)


def publish_fit(
    fit: Fit[Model],
    settings: PublishSettings,
    labels: Any,
    experiment: str | None,
    uri: str | None = None,
    key: str | None = None,
) -> str:
    """`uri` is the tracking store's. Calls with the same `key` publish one model between them."""
    if not (predictor := predictor_for(fit.model.problem)):
        raise InputError(
            f"models of clicks, ratings and tasks can be published, and no {fit.model.problem}"
        )
    server = predictor.of(fit, settings.with_history, labels)
    if server.has_landmarks and not settings.landmarks:
        raise InputError(
            "a kernel model holds the features of training examples as its landmarks; "
            "to publish those too, pass --landmarks, or landmarks=True"
        )
    is_repeatable, key = key is not None, key or uuid4().hex
    check_destination(settings, experiment, key)
    if settings.out is not None:
        if not is_written_by(key, settings.out):
            write_model(server, settings.out, key)
        return settings.out
    tracker = Tracker(uri or chosen_uri(), experiment)
    own = Run(f"publish {settings.name or fit.model.problem}", {"kind": "publish"}, key)
    own.describe_fit(fit)
    own.name_source(fit)
    with run_to_join(tracker, fit, settings.run, own) as run_id, tracker.errors():
        if settings.name:
            create_name(tracker.client, settings.name)
        logged = is_repeatable and logged_already(tracker.client, run_id, key)
        model_id = logged or log_model(server, own, tracker.client, run_id)
        if not settings.name:
            return f"models:/{model_id}"
        return register(tracker.client, settings.name, model_id, run_id, key, is_repeatable)


def check_destination(settings: PublishSettings, experiment: str | None, key: str) -> None:
    name, out = settings.name, settings.out
    if name and re.search("[/:]", name):  # they separate the parts of a model's URI
        raise InputError(f"a model's name cannot hold '/' or ':'; got {name!r}")
    if out is None:
        return
    if name or experiment or settings.run:
        raise InputError("a model that is written to a folder has no name, experiment or run")
    target = Path(out)
    is_taken = target.exists() and (not target.is_dir() or any(target.iterdir()))
    if is_url(out) or (is_taken and not is_written_by(key, out)):
        raise StorageError(f"{out} is not a new or empty folder on this machine; choose another")


def is_written_by(key: str, folder: str) -> bool:
    return f"{KEY}: {key}\n".encode() in (read_whole(Path(folder, "MLmodel")) or b"")


@contextmanager
def run_to_join(tracker: Tracker, fit: Fit[Model], given: str | None, own: Run) -> Iterator[str]:
    """The id of the `given` run; or of the one that made the model, if this experiment has it; or
    else of the model's `own`, which is made for it."""
    source = None if given or not any(fit.lineage[-1:]) else tracker.find(fit.lineage[-1])
    if run_id := given or (source and source.id):
        yield run_id
        return
    there = tracker.mirror(own)
    try:
        yield str(there.id)
    except BaseException as error:
        own.end(error)
        with suppress(TrackingError):
            tracker.update(there, own)
        raise
    own.end()
    tracker.update(there, own)


def create_name(client: "MlflowClient", name: str) -> None:
    try:
        client.create_registered_model(name)
    except import_mlflow().MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise


def logged_already(client: "MlflowClient", run_id: str, key: str) -> str | None:
    """The id of a whole model with this key."""
    experiment = client.get_run(run_id).info.experiment_id
    found = client.search_logged_models([experiment], f"tags.`{KEY}` = '{key}'")
    return next((logged.model_id for logged in found if logged.status == "READY"), None)


def log_model(server: Predictor, own: Run, client: "MlflowClient", run_id: str) -> str:
    """Log the model as an output of a run, with the key, parameters and metrics of `own`. Returns
    its id."""
    entities, experiment = import_mlflow().entities, client.get_run(run_id).info.experiment_id
    tags = {KEY: own.key}
    model_id = client.create_logged_model(experiment, "model", run_id, tags, own.params).model_id
    is_written = False
    try:
        with TemporaryDirectory(prefix="boxnorm-") as scratch:
            folder = Path(scratch, "model")
            write_model(server, folder, own.key, run_id=run_id, model_id=model_id)
            client.log_model_artifacts(model_id, str(folder))
        # A model's metrics are points of its run too, so those with a curve there are left out.
        figures = {n: x for n, x in own.latest.items() if n not in ("objective", "gap")}
        points = [entities.Metric(n, x, now(), 0, model_id=model_id) for n, x in figures.items()]
        client.log_batch(run_id, points)
        client.log_outputs(run_id, [entities.LoggedModelOutput(model_id, step=0)])
        is_written = True
    finally:
        client.finalize_logged_model(model_id, "READY" if is_written else "FAILED")
    return str(model_id)


def register(
    client: "MlflowClient", name: str, model_id: str, run_id: str, key: str, is_repeatable: bool
) -> str:
    """The URI of the version with this key. Two drivers may make it at once; then one stays."""

    def versions() -> list[int]:
        found = client.search_model_versions(f"tags.`{KEY}` = '{key}'") if is_repeatable else []
        return sorted(int(one.version) for one in found if one.name == name)

    if not (found := versions()):
        source, tags = f"models:/{model_id}", {KEY: key}
        made = client.create_model_version(name, source, run_id, tags, model_id=model_id)
        found = versions() or [int(made.version)]
    for spare in found[1:]:
        client.delete_model_version(name, str(spare))
    return f"models:/{name}/{found[0]}"


def write_model(server: Predictor, path: str | os.PathLike[str], key: str, **origin: str) -> None:
    """Write the MLflow model, which appears whole or not at all, to a new or empty local folder.

    It carries this package's source, so that a server needs only the libraries that it lists.
    """
    target = Path(path)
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
            metadata={"boxnorm": __version__, KEY: key},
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
    params = types.ParamSchema([types.ParamSpec("interval", "double", 0.0)])
    return mlflow.models.ModelSignature(inputs, outputs, params if server.gives_intervals else None)


def requirements() -> list[str]:
    """This package's libraries, at the versions in use."""
    needed = (line for line in metadata.requires("boxnorm") or () if "extra ==" not in line)
    names = (re.split(r"[^\w.-]", line)[0] for line in needed)
    return [f"{name}=={metadata.version(name)}" for name in names]
