"""The MLflow store, and the experiment in it."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any

from filelock import FileLock

from boxnorm.errors import TrackingError, without_secrets
from boxnorm.workflows.runs import Run

EXPERIMENT = "boxnorm"
OURS, PARENT = "boxnorm.", "mlflow.parentRunId"  # tags
BY_ID = "mlflow:"  # before MLflow's id, this makes the key of a run that has none of ours

# MLflow reads these when it is imported. Left alone it reports usage to its makers, fetches a
# catalogue, and retries a dead server for four minutes.
QUIET = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
PATIENCE = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1", "MLFLOW_HTTP_REQUEST_TIMEOUT": "10"}


def import_mlflow() -> ModuleType:
    os.environ.update(QUIET)
    for name, value in {
        **PATIENCE,
        "MLFLOW_LOGGING_LEVEL": "ERROR",
        "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
        "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    }.items():
        os.environ.setdefault(name, value)
    import mlflow

    return mlflow


def default_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{Path('mlflow.db').resolve()}"


def sqlite_file(uri: str) -> Path | None:
    is_sqlite = uri.startswith("sqlite:///")
    return Path(uri.removeprefix("sqlite:///").partition("?")[0]).resolve() if is_sqlite else None


@dataclass(frozen=True)
class Tracking:
    """Where runs go. The `uri` is stored with jobs, so it holds no login."""

    uri: str
    experiment: str

    @classmethod
    def of(cls, experiment: str | None, uri: str | None = None) -> "Tracking":
        uri = uri or default_uri()
        file = sqlite_file(uri)
        name = experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME") or EXPERIMENT
        return cls(f"sqlite:///{file}" if file else without_secrets(uri, known=False), name)

    def is_at(self, uri: str) -> bool:
        return Tracking.of(self.experiment, uri) == self


def as_run(tracked: Any) -> Run:
    """With each metric's last value alone."""
    info, data = tracked.info, tracked.data
    tags = {name[len(OURS) :]: text for name, text in data.tags.items() if name.startswith(OURS)}
    key = tags.pop("key", BY_ID + info.run_id)
    run = Run(info.run_name, tags, key, id=info.run_id, status=info.status, params=data.params)
    run.measure(data.metrics)
    return run


class Tracker:
    """One experiment in one MLflow store."""

    def __init__(self, uri: str | None, experiment: str | None, create: bool = True) -> None:
        self.mlflow, self.uri = import_mlflow(), uri or default_uri()
        self._file = sqlite_file(self.uri)
        name = Tracking.of(experiment).experiment
        # Processes that create one SQLite store together crash in its migrations.
        with self.errors(), FileLock(f"{self._file}.lock") if self._file else nullcontext():
            self.client = self.mlflow.MlflowClient(self.uri)
            found = self.client.get_experiment_by_name(name)
            if found and found.lifecycle_stage != "active":
                raise TrackingError(f"the MLflow experiment {name!r} is deleted; name another")
            if not (found or create):
                raise TrackingError(f"there is no MLflow experiment {name!r}")
            # Without this tag the UI asks what kind of experiment it is.
            tags = {"mlflow.experimentKind": "custom_model_development"}
            # Artifacts go beside a SQLite file, and not into whichever folder is current.
            beside = self._file and self._file.with_name("mlruns").as_uri()
            self.experiment_id = (
                found.experiment_id if found else self.client.create_experiment(name, beside, tags)
            )

    def find(self, key: str) -> Run | None:
        """The run with our key. Two machines may have made it at once; then one copy stays."""
        if key.startswith(BY_ID):
            with self.errors():
                return as_run(self.client.get_run(key.removeprefix(BY_ID)))
        copies = sorted(self.runs(key=key), key=lambda run: str(run.id))
        with self.errors():
            for spare in copies[1:]:
                self.client.delete_run(spare.id)
        return copies[0] if copies else None

    def runs(self, parent: str | None = None, **tags: str) -> list[Run]:
        """The runs with this parent's id and these tags of ours, newest first."""
        wanted = {f"{OURS}{key}": value for key, value in tags.items()}
        wanted |= {PARENT: parent} if parent else {}
        terms = " and ".join(f"tags.`{key}` = '{value}'" for key, value in wanted.items())
        search = partial(self.client.search_runs, [self.experiment_id], terms)
        with self.errors():
            pages = [search()]
            while pages[-1].token:
                pages.append(search(page_token=pages[-1].token))
        return [as_run(run) for page in pages for run in page]

    def history(self, run_id: str, key: str) -> dict[int, float]:
        with self.errors():
            return dict(
                sorted((m.step, m.value) for m in self.client.get_metric_history(run_id, key))
            )

    def artifact(self, run_id: str, name: str) -> Any:
        """A run's JSON artifact, or None."""
        with self.errors(), TemporaryDirectory() as folder:
            if name not in (file.path for file in self.client.list_artifacts(run_id)):
                return None
            return json.loads(
                Path(self.client.download_artifacts(run_id, name, folder)).read_bytes()
            )

    @contextmanager
    def errors(self) -> Iterator[None]:
        try:
            yield
        except TrackingError:
            raise
        except Exception as error:  # each of MLflow's back ends raises its own kinds
            cause = str(error).strip().splitlines()[0][:200] if str(error).strip() else repr(error)
            refusal = re.search(
                r"Connection refused|timed out|Name or service not known", str(error)
            )
            cause = refusal[0] if refusal else cause
            raise TrackingError(without_secrets(f"MLflow at {self.uri} failed: {cause}")) from error
