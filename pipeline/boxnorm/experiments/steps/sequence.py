"""A recipe's steps, as the work of a job. Each takes effect once, however often the job starts.

A step that is done is in the attempt's state, and is passed over by the next attempt. A driver may
also be lost just before it can say so. Then an ingest, a test or a table is simply made again,
while a model and a published version are known by the step's key, which they carry.
"""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from time import monotonic
from typing import Any, TypeVar

from boxnorm.errors import FinalFailure, InputError
from boxnorm.experiments.jobs.attempt import Attempt
from boxnorm.experiments.jobs.folder import Job
from boxnorm.experiments.reading import Connect
from boxnorm.experiments.single_fit import JobLog, SingleFit
from boxnorm.experiments.steps.scoring import Lists, Predictions
from boxnorm.experiments.steps.testing import judge
from boxnorm.experiments.steps.updating import AlreadyApplied, update_model
from boxnorm.fitting.ingesting import ingest_data
from boxnorm.fitting.listeners import Listener
from boxnorm.fitting.persistence import load_fit, seal_at
from boxnorm.fitting.result import Fit, Model
from boxnorm.io.sources import listed, outermost
from boxnorm.io.table_parts import draft_of
from boxnorm.io.writers import check_target
from boxnorm.settings.steps import (
    STEPS,
    IngestSettings,
    ModelTestSettings,
    PredictSettings,
    PublishSettings,
    RecommendSettings,
    StepSettings,
    UpdateSettings,
)
from boxnorm.storage.archive import Archive, check_replaceable
from boxnorm.storage.filesystem import is_there
from boxnorm.tracking.publishing import check_destination, publish_saved
from boxnorm.tracking.runs import Recorder, Run

log = logging.getLogger("boxnorm")

S = TypeVar("S", bound=StepSettings)
Result = dict[str, Any]

SAY_EVERY = 30.0  # seconds, within a step
NAMES = {kind: name for name, kind in STEPS.items()}


def check_steps(job: Job) -> None:
    """Refuse, before any step is taken, what would stop a later one."""
    for name in job.steps_left():
        step = job.recipe.steps.get(name)
        if isinstance(step, IngestSettings):
            check_replaceable(step.store, "store")
        elif isinstance(step, UpdateSettings):
            check_replaceable(step.out or step.model, "model")
            if not (job.recipe.fit or seal_at(step.model)):
                raise InputError(
                    f"there is no model at {step.model} to update; fit one first, or give the "
                    "recipe a [fit], which runs only while there is none"
                )
        elif isinstance(step, PublishSettings):
            if not (step.out or job.tracking):
                raise InputError("[publish] needs MLflow; leave out --no-tracking, or set `out`")
            check_destination(step, None, job.key(name))
        elif step:
            for out in step.places(step.outputs):
                check_target(out, *step.places(step.inputs))


class Steps:
    """One attempt at them. The job's run has the result of each, and a child for each model."""

    def __init__(self, attempt: Attempt, connect: Connect, listeners: Sequence[Listener]) -> None:
        self.attempt, self.connect, self.listeners = attempt, connect, listeners
        self.job, self.recipe, self.said = attempt.job, attempt.job.recipe, monotonic()
        check_steps(self.job)
        for place in self.job.inputs():
            if not is_there(outermost(place)):
                raise InputError(f"there is no {place}")

    @property
    def done(self) -> dict[str, Result]:
        return self.attempt.state.steps

    def run(self) -> Result:
        attempt = self.attempt
        attempt.keep_folder()
        attempt.run.files["recipe.toml"] = str(self.recipe.text)
        for name, result in self.done.items():
            self._describe(name, result)
        attempt.post(attempt.run)
        for listener in self.listeners:
            listener.on_start()
        for name in self.recipe.step_names:
            if name not in self.done:
                log.info(f"step {name}")
                self._check_store(name)
                self._finish(name, getattr(self, f"_{name}")())
        attempt.run.end()
        attempt.post(attempt.run)
        return {"steps": {name: self.done[name] for name in self.recipe.step_names}, "run_id": None}

    def _ingest(self) -> Result:
        step = self._settings(IngestSettings)
        where = step.store, step.block_cells, self.connect()
        counts = ingest_data(step.files, step.layout, *where, self._say)
        return {"store": step.store, **counts}

    def _fit(self) -> Result:
        out = self.recipe.fit and self.recipe.fit.out
        assert out
        run = self._run_of("fit", out)
        if run.key in lineage_at(out):
            return self._recovered(run, out)
        if "fit" not in self.job.steps_left():
            return {"skipped": "there is a model to update"}
        is_last = not self._update_after_fit()
        work = SingleFit(self.recipe, self.job.replaces, self.connect)
        result = work.run(
            self.attempt, self.connect, self.listeners, run, self._gate if is_last else None
        )
        return result | self._made(run, out)

    def _update(self) -> Result:
        step: UpdateSettings | None = self._settings(UpdateSettings)
        if "seal" in self.done.get("fit", {}):
            step = self._update_after_fit()
        if not step:
            return {"skipped": "the model has just been fitted to these cells"}
        out = step.out or step.model
        run = self._run_of("update", out)

        def record() -> Recorder:
            return Recorder(run.copy(), self.attempt.post)

        if run.key not in lineage_at(out):
            with suppress(AlreadyApplied):
                listeners = [*self.listeners, JobLog(self.attempt)]
                result = update_model(step, self.connect, record, listeners, self._gate)
                return result | self._made(run, out)
        return self._recovered(run, out)

    def _update_after_fit(self) -> UpdateSettings | None:
        """What is left of the update when the model is new: never cells that it was fitted to."""
        if "update" not in self.recipe.steps:
            return None
        step = self._settings(UpdateSettings)
        if step.file not in listed(self.recipe.data.source):
            return step
        return replace(step, file=None) if step.row_features or step.col_features else None

    def _gate(self, fit: Fit[Model]) -> None:
        """Test a new model before it is saved. The one that it would replace is the baseline."""
        if "test" not in self.recipe.steps:
            self.attempt.confirm()
            return
        step, update = self._settings(ModelTestSettings), self.recipe.steps.get("update")
        before = update.model if isinstance(update, UpdateSettings) else step.model
        log.info("step test")
        if not (baseline := step.baseline or (seal_at(before) and before)):
            log.info("there is no earlier model to compare with")
        result = self._judged(fit, replace(step, baseline=baseline), "is not saved or published")
        fit.facts |= result["figures"]
        self._finish("test", result)

    def _test(self) -> Result:
        step = self._settings(ModelTestSettings)
        fit = load_fit(step.model, lasting=True)
        (seal,) = fit.seals.values()
        return self._judged(fit, step, "is not used") | {"model": step.model, "seal": seal}

    def _judged(self, fit: Fit[Model], step: ModelTestSettings, consequence: str) -> Result:
        result = judge(fit, step)
        if result["failure"]:
            self._describe("test", result)
            raise FinalFailure(
                f"the model has failed its test, and {consequence}: {result['failure']}"
            )
        return result

    def _publish(self) -> Result:
        step, outbox = self._settings(PublishSettings), self.attempt.outbox
        fit = self._unchanged(load_fit(step.model))
        if outbox and not step.out:
            outbox.flush(patient=True)  # the run that the model joins
            where = {"experiment": outbox.tracking.experiment, "uri": outbox.uri}
            return {"uri": publish_saved(fit, step, key=self.job.key("publish"), **where)}
        return {"uri": publish_saved(fit, step, key=self.job.key("publish"))}

    def _predict(self) -> Result:
        return self._write(Predictions(self._settings(PredictSettings)))

    def _recommend(self) -> Result:
        return self._write(Lists(self._settings(RecommendSettings)))

    def _write(self, scoring: Predictions | Lists) -> Result:
        self._unchanged(scoring.fit)
        assert scoring.out
        own = self.attempt.state.attempt
        try:
            return scoring.write(self.connect(), self._say, self.job.key(own))
        finally:
            for earlier in (attempt for attempt in self.job.attempts() if attempt < own):
                draft_of(scoring.out, self.job.key(earlier)).remove()

    def _settings(self, kind: type[S]) -> S:
        step = self.recipe.steps[NAMES[kind]]
        assert isinstance(step, kind)
        return step

    def _run_of(self, name: str, out: str) -> Run:
        parent = self.attempt.run
        tags = {"kind": "fit", "step": name, "saved": out}
        return Run(f"{name} of {parent.name}", tags, self.job.key(name), parent.key)

    def _made(self, run: Run, out: str) -> Result:
        """The seal of the model that this run has saved, by which later steps know it."""
        archive = Archive.open(out, "model")
        if archive.facts["summary"].get("lineage", [])[-1:] != [run.key]:
            raise self._replaced(out)
        if outbox := self.attempt.outbox:
            outbox.flush()
        return {"model": out, "seal": archive.seal, "run_id": outbox and outbox.ids.get(run.key)}

    def _recovered(self, run: Run, out: str) -> Result:
        """The result of a step whose driver was lost once it had saved the model."""
        log.info(f"{out} holds this {run.tags['step']} already")
        fit = load_fit(out)
        if fit.lineage[-1] == run.key:
            Recorder(run, self.attempt.post).replay(fit)
        return fit.summary() | self._made(run, out)

    def _unchanged(self, fit: Fit[Model]) -> Fit[Model]:
        """Only the model that this job has made or tested is published, or gives its answers."""
        results = (self.done.get(name, {}) for name in self.recipe.step_names)
        own = {result["model"]: result["seal"] for result in results if "seal" in result}
        for place, seal in fit.seals.items():
            if own.get(place, seal) != seal:
                raise self._replaced(place)
        return fit

    def _replaced(self, model: str) -> InputError:
        return FinalFailure(
            f"{model} has been replaced since job {self.job.id} made or tested it; "
            "start a new job with the steps that are left"
        )

    def _check_store(self, name: str) -> None:
        """A later job may have ingested its own cells into the store."""
        ingested = self.done.get("ingest")
        if ingested and ingested["store"] in self.recipe.inputs_of(name):
            found = Archive.open(ingested["store"], "store").facts["cells"]["fingerprint"]
            if found != ingested["fingerprint"]:
                raise FinalFailure(
                    f"{ingested['store']} has changed since job {self.job.id} ingested it; "
                    "start a new job"
                )

    def _finish(self, name: str, result: Result) -> None:
        if "skipped" in result:
            log.info(f"the {name} is skipped, since {result['skipped']}")
        self._describe(name, result)
        self.attempt.post(self.attempt.run)
        self.attempt.finish_step(name, result)

    def _describe(self, name: str, result: Result) -> None:
        """Put a step's counts, test figures and output on the job's run."""
        run = self.attempt.run
        figures = {key: x for key, x in result.items() if key.startswith("n_")}
        figures |= {key.removeprefix("test_"): x for key, x in result.get("figures", {}).items()}
        baseline = result.get("baseline") or {}
        run.measure({f"{name}/{key}": x for key, x in figures.items()})
        run.measure({f"baseline/{key.removeprefix('test_')}": x for key, x in baseline.items()})
        for key in ("store", "model", "uri", "out"):
            run.tags |= {name: result[key]} if result.get(key) else {}

    def _say(self, line: str) -> None:
        if monotonic() - self.said > SAY_EVERY:
            self.said = monotonic()
            log.info(line)


def lineage_at(place: str) -> list[str]:
    """That of the model there, if any. No array is read."""
    summary = Archive.open(place, "model").facts["summary"] if seal_at(place) else {}
    return list(summary.get("lineage", []))
