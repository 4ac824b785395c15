"""A fit as an MLflow run. docs/tracking.md lists what one holds."""

import logging
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from time import monotonic, time
from typing import Any

from boxnorm.errors import TrackingError, without_secrets
from boxnorm.models.fit import Fit, Listener
from boxnorm.search.trials import Trial
from boxnorm.solver import Round
from boxnorm.version import __version__
from boxnorm.workflows.tracking import Tracker

log = logging.getLogger("boxnorm")

PORTRAIT = "coefficients.json"
FLUSH_EVERY = 2.0  # seconds
METRICS = re.compile(r"(test|validation)_.*|objective|gap|rank|seconds")


@dataclass(frozen=True)
class Record:
    """All that a run keeps of a fit: no data, no ids and no factors."""

    summary: dict[str, Any]
    settings: dict[str, Any]
    spectrum: list[float]
    trials: list[Trial]
    rounds: list[Round]
    portrait: dict[str, Any] | None  # some tasks' coefficients, for the report's heat map

    @classmethod
    def of(cls, fit: Fit) -> "Record":
        summary = fit.summary() | {"fingerprint": fit.cells().fingerprint()}
        portrait = fit.model.portrait() if fit.model.kind == "multitask" else None
        return cls(
            summary, fit.settings, fit.model.spectrum.tolist(), fit.trials, fit.rounds, portrait
        )


class Run(Listener):
    """Logs one fit. Once it has begun, a failure of MLflow is reported and does not stop the fit.

    `open_run` gives the tracker and the run's id. It is called only when the input has proved good.
    """

    def __init__(self, open_run: Callable[[], tuple[Tracker, str]]) -> None:
        self.open_run = open_run
        self.id: Any = None
        self.pending: list[Any] = []
        self.flushed = monotonic()
        self.intact = True

    @classmethod
    def of_fit(
        cls, name: str, experiment: str | None, uri: str | None = None, parent: str | None = None
    ) -> "Run":
        def open_run() -> tuple[Tracker, str]:
            tracker = Tracker(uri, experiment)
            return tracker, tracker.start(name, {"kind": "fit"}, parent)

        return cls(open_run)

    @classmethod
    def opened(cls, tracker: Tracker, run_id: str) -> "Run":
        run = cls(lambda: (tracker, run_id))
        run.on_start()
        return run

    def on_start(self) -> None:
        self.tracker, self.id = self.open_run()

    def on_trial(self, trial: Trial) -> None:
        choice = trial.choice
        shape = choice.shape() if trial.rank else {}  # which means nothing without components
        values = {
            "rmse": trial.validation_rmse,
            "rank": trial.rank,
            "pattern": getattr(choice, "pattern", None),
            **shape,
        }
        self.metrics({f"trial/{name}": value for name, value in values.items()}, trial.index)

    def on_round(self, record: Round) -> None:
        values = {"objective": record.objective, "gap": record.gap, "round/rank": record.rank}
        self.metrics(
            values | {"round/capped": record.capped, "round/seconds": record.seconds}, record.index
        )

    def on_finish(self, fit: Fit) -> None:
        self.finish(Record.of(fit))

    def finish(self, record: Record) -> None:
        for index, value in enumerate(record.spectrum):
            self.metrics({"singular_value": value}, index + 1)
        summary, by_round = record.summary, ("objective", "gap")
        self.metrics(
            {n: v for n, v in summary.items() if METRICS.fullmatch(n) and n not in by_round}
        )
        facts = {n: v for n, v in summary.items() if n == "rank" or not METRICS.fullmatch(n)}
        self.parameters(record.settings | facts | {"version": __version__})
        if record.portrait:
            with self._sheltered():
                self.tracker.client.log_dict(self.id, record.portrait, PORTRAIT)
        self.end("FINISHED")

    def on_failure(self, error: BaseException) -> None:
        if self.id is None:
            return
        with self._sheltered():
            reason = without_secrets(str(error) or type(error).__name__)[:1000]
            self.tracker.client.set_tag(self.id, "boxnorm.failure", reason)
        self.end("KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED")

    def metrics(self, values: Mapping[str, Any], step: int = 0) -> None:
        metric, now = self.tracker.mlflow.entities.Metric, int(time() * 1000)
        self.pending += [metric(n, float(v), now, step) for n, v in values.items() if v is not None]
        if self.intact and monotonic() - self.flushed > FLUSH_EVERY:
            self._flush()

    def parameters(self, values: Mapping[str, Any]) -> None:
        param = self.tracker.mlflow.entities.Param
        with self._sheltered():
            self.tracker.client.log_batch(
                self.id, params=[param(n, str(v)) for n, v in values.items()]
            )

    def end(self, status: str) -> None:
        self._flush()
        with self._sheltered():
            self.tracker.client.set_terminated(self.id, status)

    def _flush(self) -> None:
        with self._sheltered():
            self.tracker.client.log_batch(self.id, metrics=self.pending)
            self.pending = []
        self.flushed = monotonic()

    @contextmanager
    def _sheltered(self) -> Iterator[None]:
        try:
            with self.tracker.errors():
                yield
        except TrackingError as error:
            if self.intact:
                log.warning(f"{error}; the fit goes on, and its run may be incomplete")
            self.intact = False
