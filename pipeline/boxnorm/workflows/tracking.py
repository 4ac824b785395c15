"""The MLflow store, and the experiment in it."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any

from filelock import FileLock

from boxnorm.errors import TrackingError, without_secrets

EXPERIMENT = "boxnorm"

# MLflow reads these when it is imported. Left alone it reports usage to its makers, fetches a
# catalogue, and retries a dead server for four minutes.
QUIET = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
PATIENCE = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1", "MLFLOW_HTTP_REQUEST_TIMEOUT": "10"}


def import_mlflow() -> ModuleType:
    os.environ.update(QUIET)
    for name, value in {
        **PATIENCE,
        "MLFLOW_LOGGING_LEVEL": "ERROR",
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


class Tracker:
    """One experiment in one MLflow store."""

    def __init__(self, uri: str | None, experiment: str | None, create: bool = True) -> None:
        self.mlflow, self.uri = import_mlflow(), uri or default_uri()
        self._file = sqlite_file(self.uri)
        name = experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME") or EXPERIMENT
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

    def start(self, name: str, tags: Mapping[str, Any], parent: str | None = None) -> str:
        """A new run's id."""
        tags = {f"boxnorm.{key}": str(value) for key, value in tags.items()}
        tags |= {"mlflow.source.name": "boxnorm"} | (
            {"mlflow.parentRunId": parent} if parent else {}
        )
        with self.errors():
            return str(self.client.create_run(self.experiment_id, None, tags, name).info.run_id)

    def runs(self, **tags: str) -> list[Any]:
        """The runs with these tags of ours, newest first."""
        terms = [f"tags.`boxnorm.{key}` = '{value}'" for key, value in tags.items()]
        search = partial(self.client.search_runs, [self.experiment_id], " and ".join(terms))
        with self.errors():
            pages = [search()]
            while pages[-1].token:
                pages.append(search(page_token=pages[-1].token))
        return [run for page in pages for run in page]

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
            raise TrackingError(without_secrets(f"MLflow at {self.uri} failed: {cause}")) from error
