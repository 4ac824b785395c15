"""The MLflow store, and the experiment in it."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from filelock import FileLock

from boxnorm.errors import LOGIN, TrackingError, without_login, without_secrets
from boxnorm.tracking.runs import SOURCE_KEY, SOURCE_RUN, Run, now

if TYPE_CHECKING:
    from mlflow import entities

EXPERIMENT = "boxnorm"
OURS, PARENT = "boxnorm.", "mlflow.parentRunId"  # tags
BY_ID = "mlflow:"  # before MLflow's id, this makes the key of a run that has none of ours
PROBE_TIMEOUT = 10  # seconds


def import_mlflow() -> ModuleType:
    """Unless it is told not to before it is imported, MLflow reports usage to its makers."""
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    import mlflow

    return mlflow


def default_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{Path('mlflow.db').resolve()}"


def chosen_uri() -> str | None:
    """The store that the user's own program has chosen through MLflow, if any."""
    mlflow = import_mlflow()
    return mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None


def sqlite_file(uri: str) -> Path | None:
    is_sqlite = uri.startswith("sqlite:///")
    return Path(uri.removeprefix("sqlite:///").partition("?")[0]).resolve() if is_sqlite else None


def with_escaped_login(uri: str) -> str:
    """requests and SQLAlchemy would take a part of an unescaped password for the host's name."""
    if found := LOGIN.match(uri):
        return f"{found['scheme']}{quote(found['login'], safe=':%')}@{uri[found.end() :]}"
    return uri


@dataclass(frozen=True)
class Tracking:
    """Where runs go. The `uri` is stored with jobs, so it holds no login."""

    uri: str
    experiment: str

    def __post_init__(self) -> None:
        if not sqlite_file(self.uri):
            object.__setattr__(self, "uri", without_login(self.uri))

    @classmethod
    def of(cls, experiment: str | None, uri: str | None = None) -> "Tracking":
        uri = uri or default_uri()
        file = sqlite_file(uri)
        name = experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME") or EXPERIMENT
        return cls(f"sqlite:///{file}" if file else uri, name)

    def is_at(self, uri: str) -> bool:
        return Tracking.of(self.experiment, uri) == self


def as_run(tracked: "entities.Run") -> Run:
    """With each metric's last value alone."""
    info, data = tracked.info, tracked.data
    tags = {name[len(OURS) :]: text for name, text in data.tags.items() if name.startswith(OURS)}
    key = tags.pop("key", BY_ID + info.run_id)
    run = Run(info.run_name, tags, key, id=info.run_id, status=info.status, params=data.params)
    run.measure(data.metrics)
    return run


class Tracker:
    """One experiment in one MLflow store. Sending a run twice, or from two machines, is safe."""

    def __init__(self, uri: str | None, experiment: str | None, create: bool = True) -> None:
        self.mlflow, self.uri = import_mlflow(), with_escaped_login(uri or default_uri())
        self._file = sqlite_file(self.uri)
        self._created: set[str] = set()  # keys of runs that no earlier attempt has written to
        name = Tracking.of(experiment).experiment
        # Processes that create one SQLite store together crash in its migrations.
        with self.errors(), FileLock(f"{self._file}.lock") if self._file else nullcontext():
            if self.uri.startswith(("http://", "https://")):
                self._probe()
            elif self.uri.partition(":")[0] == "databricks" and not name.startswith("/"):
                name = f"{self._databricks_home()}/{name}"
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

    def mirror(self, run: Run) -> Run:
        """MLflow's copy of a run, with the metrics' histories. It is made if there is none."""
        self._created.discard(run.key)
        if not (there := self.find(run.key)):
            there = self._create(run)
            self._created.add(run.key)
        for name in there.metrics:
            there.metrics[name] = [(*at, 0) for at in self.history(str(there.id), name).items()]
        return there

    def update(self, there: Run, run: Run) -> None:
        """Send what `run` has and `there`, which mirrors MLflow's copy, lacks."""
        entities, run_id = self.mlflow.entities, str(there.id)
        if there.status == "FINISHED" and run.status in ("FAILED", "KILLED"):
            return  # late news of an attempt that another has made good
        sent = {name: {point[0] for point in own} for name, own in there.metrics.items()}
        points = [
            entities.Metric(name, value, time, step)
            for name, own in run.metrics.items()
            for step, value, time in own
            if step not in sent.get(name, ())
        ]
        params = [entities.Param(n, v) for n, v in run.params.items() if n not in there.params]
        tags = [entities.RunTag(OURS + n, v) for n, v in run.tags.items() if there.tags.get(n) != v]
        with self.errors():
            if points or params or tags:
                self.client.log_batch(run_id, points, params, tags)
            for point in points:
                there.measure({point.key: point.value}, point.step)
            for name in run.files.keys() - there.files.keys():
                self.client.log_text(run_id, run.files[name], name)
            if "failure" in there.tags.keys() - run.tags.keys():
                self.client.delete_tag(run_id, f"{OURS}failure")
            if run.status == "FINISHED" and there.key not in self._created:
                self._show_final_values(there, run)
            if run.status != there.status:
                self.client.set_terminated(run_id, run.status, run.ended)
        there.tags, there.files, there.status = run.tags, run.files, run.status
        there.params |= run.params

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
            address = without_login(self.uri)
            failure = TrackingError(f"MLflow at {address} failed: {cause_of(error)}")
            # A traceback would show the library's own message, which has the whole URI.
            raise failure from (error if address == self.uri else None)

    def _create(self, run: Run) -> Run:
        """An empty run, as MLflow then has it."""
        tags = {OURS + name: text for name, text in (run.tags | {"key": run.key}).items()}
        tags["mlflow.source.name"] = "boxnorm"
        if run.parent:
            if not (parent := self.find(run.parent)):
                raise TrackingError(f"the run {run.name!r} has no parent in MLflow")
            tags[PARENT] = str(parent.id)
        if SOURCE_KEY in run.tags and (source := self._anywhere(run.tags[SOURCE_KEY])):
            link = f"#/experiments/{source.experiment_id}/runs/{source.run_id}"
            tags[OURS + SOURCE_RUN] = source.run_id
            tags["mlflow.note.content"] = f"From the model of run [{source.run_id}]({link})."
        with self.errors():
            self.client.create_run(self.experiment_id, run.began, tags, run.name)
        if not (made := self.find(run.key)):
            raise TrackingError(f"MLflow has lost the run {run.name!r}")
        return made

    def _anywhere(self, key: str) -> "entities.RunInfo | None":
        """The run with our key, in this experiment or else in any that this user may search."""
        search = partial(self.client.search_runs, filter_string=f"tags.`{OURS}key` = '{key}'")
        with self.errors():
            found = search([self.experiment_id])
        if not found:
            with suppress(TrackingError), self.errors():
                found = search([one.experiment_id for one in self.client.search_experiments()])
        return found[0].info if found else None

    def _show_final_values(self, there: Run, run: Run) -> None:
        """MLflow shows a metric's highest step, which a lost attempt may have written."""
        shown = self.client.get_run(there.id).data.metrics
        for name, value in run.latest.items():
            if shown.get(name) != value:
                last_step = max(point[0] for point in there.metrics[name])
                self.client.log_metric(there.id, name, value, now(), last_step)

    def _probe(self) -> None:
        """Fail at once if the server is down, where MLflow would retry for four minutes.

        MLflow's limits on retries and time are the whole process's, so they are not ours to set.
        """
        from mlflow.utils.credentials import get_default_host_creds
        from mlflow.utils.rest_utils import http_request

        retries = int(os.environ.get("MLFLOW_HTTP_REQUEST_MAX_RETRIES", 1))
        timeout = int(os.environ.get("MLFLOW_HTTP_REQUEST_TIMEOUT", PROBE_TIMEOUT))
        credentials = get_default_host_creds(self.uri)
        http_request(credentials, "/health", "GET", max_retries=retries, timeout=timeout)

    def _databricks_home(self) -> str:
        """Experiments there are paths in the workspace, and /Shared is open to all its users."""
        from mlflow.utils.databricks_utils import get_databricks_host_creds
        from mlflow.utils.rest_utils import http_request

        credentials = get_databricks_host_creds(self.uri)
        answer = http_request(credentials, "/api/2.0/preview/scim/v2/Me", "GET")
        if not (answer.ok and (user := answer.json().get("userName"))):
            raise TrackingError(
                "Databricks does not say which user this is; name the experiment by its path in "
                "the workspace, such as /Users/you@example.org/boxnorm"
            )
        return f"/Users/{user}"


def cause_of(error: Exception) -> str:
    """One short line. A network's failure comes last in MLflow's long message, so it is sought."""
    text = without_secrets(str(error)).strip() or type(error).__name__
    if tls := re.search(r"""(?:SSL\w*Error\((?:\d+, )?)+["']?(.+?)(?: \(_ssl|["']?\)+$)""", text):
        return f"TLS: {tls[1][:200]}"
    if network := re.search("Connection refused|timed out|Name or service not known", text):
        return network[0]
    return text.splitlines()[0].rpartition("failed with exception ")[2][:200]
