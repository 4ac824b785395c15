"""What an MLflow run is to hold, as plain data. docs/tracking.md lists it."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from time import time
from typing import Any
from uuid import uuid4

from boxnorm.errors import Stopped, without_secrets
from boxnorm.fitting.listeners import Listener
from boxnorm.fitting.result import Fit, Model
from boxnorm.search.trials import Trial
from boxnorm.solver import Round
from boxnorm.version import __version__

PORTRAIT = "coefficients.json"
# Beside a norm's shape, what a trial's choice may have for a curve.
SEARCHED = ("pattern", "row_weighting", "col_weighting", "popularity", "count_power", "half_life")
SOURCE_KEY, SOURCE_RUN = "source_key", "source_run"  # tags
METRICS = re.compile(r"(test|validation)_.*|objective|gap|rank|seconds")


def now() -> int:
    return int(time() * 1000)


@dataclass
class Run:
    """A run has a `key` of ours from the start, and an `id` only once MLflow has heard of it.

    `tags` go under "boxnorm.". Each of a metric's points is (step, value, milliseconds).
    """

    name: str
    tags: dict[str, str]
    key: str = field(default_factory=lambda: uuid4().hex)
    parent: str | None = None  # its key
    id: str | None = None
    status: str = "RUNNING"
    began: int = field(default_factory=now)
    ended: int | None = None
    params: dict[str, str] = field(default_factory=dict)
    metrics: dict[str, list[Any]] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)

    @property
    def latest(self) -> dict[str, float]:
        return {name: points[-1][1] for name, points in self.metrics.items()}

    def measure(self, values: Mapping[str, Any], step: int = 0) -> None:
        for name, value in values.items():
            if value is not None:
                self.metrics.setdefault(name, []).append((step, float(value), now()))

    def describe(self, values: Mapping[str, Any]) -> None:
        self.params |= {name: str(value) for name, value in values.items()}

    def describe_fit(self, fit: Fit[Model]) -> None:
        """Its settings and final figures. A metric that has a curve already is left as it is."""
        summary = fit.summary()
        self.measure({n: v for n, v in figures_of(fit).items() if n not in self.metrics})
        facts = {n: v for n, v in summary.items() if n == "rank" or not METRICS.fullmatch(n)}
        self.describe(fit.settings | facts | {"version": __version__})

    def link_to(self, earlier: Fit[Model]) -> None:
        """For an update: name the run of the model that it starts from, and keep its figures."""
        self.name_source(earlier)
        self.measure({f"source/{name}": value for name, value in figures_of(earlier).items()})

    def name_source(self, fit: Fit[Model]) -> None:
        """The latest run that went into the fit, if any. A `Tracker` adds MLflow's id for it."""
        if keys := list(filter(None, fit.lineage)):
            self.tags[SOURCE_KEY] = keys[-1]

    def end(self, error: BaseException | None = None) -> None:
        self.ended, self.status = now(), "FINISHED"
        if error is not None:
            self.status = "KILLED" if isinstance(error, KeyboardInterrupt | Stopped) else "FAILED"
            self.tags["failure"] = reason(error)

    def copy(self) -> "Run":
        metrics = {name: list(points) for name, points in self.metrics.items()}
        return replace(
            self, tags={**self.tags}, params={**self.params}, metrics=metrics, files={**self.files}
        )


def figures_of(fit: Fit[Model]) -> dict[str, float]:
    summary = fit.summary().items()
    return {name: x for name, x in summary if METRICS.fullmatch(name) and x is not None}


def reason(error: BaseException) -> str:
    unexplained = "interrupted" if isinstance(error, KeyboardInterrupt) else type(error).__name__
    return without_secrets(str(error) or unexplained)[:1000]


class Recorder(Listener):
    """Fills in a fit's run, with no data, ids or factors, and `post`s it after each change.

    Nothing is posted until the input has proved good.
    """

    def __init__(
        self, run: Run, post: Callable[[Run], None] = lambda _: None, portrait: bool = True
    ) -> None:
        self.run, self.post, self.portrait, self.started = run, post, portrait, False

    def on_start(self) -> None:
        self.started = True
        self.post(self.run)

    def on_trial(self, trial: Trial) -> None:
        choice = trial.choice
        shape = choice.shape() if trial.rank else {}  # which means nothing without components
        values = {
            trial.metric: trial.validation,
            "rank": trial.rank,
            **{name: getattr(choice, name, None) for name in SEARCHED},
            **shape,
        }
        self.run.measure({f"trial/{name}": value for name, value in values.items()}, trial.index)
        self.post(self.run)

    def on_round(self, record: Round) -> None:
        own = {f"round/{name}": getattr(record, name) for name in ("rank", "capped", "seconds")}
        self.run.measure({"objective": record.objective, "gap": record.gap, **own}, record.index)
        self.post(self.run)

    def on_finish(self, fit: Fit) -> None:
        run = self.run
        fit.facts.setdefault("lineage", [run.key])
        for index, value in enumerate(fit.model.spectrum):
            run.measure({"singular_value": value}, index + 1)
        run.describe_fit(fit)
        certified = fit.facts.get("gap") is not None
        run.describe({"fingerprint": fit.cells().fingerprint(), "certified": certified})
        if self.portrait and (portrait := fit.model.portrait()):
            run.files[PORTRAIT] = json.dumps(portrait)
        run.end()
        self.post(run)

    def replay(self, fit: Fit[Model]) -> None:
        """Fill in the run of a fit that has ended already."""
        for trial in fit.trials:
            self.on_trial(trial)
        for record in fit.rounds:
            self.on_round(record)
        self.on_finish(fit)

    def on_failure(self, error: BaseException) -> None:
        if self.started:
            self.run.end(error)
            self.post(self.run)
