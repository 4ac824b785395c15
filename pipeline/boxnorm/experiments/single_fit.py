"""A recipe's single fit, as the work of a job."""

import hashlib
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from boxnorm.data.blocks import Dataset
from boxnorm.data.cells import Cells
from boxnorm.experiments.descriptions import source_name
from boxnorm.experiments.jobs.attempt import Attempt
from boxnorm.experiments.jobs.checkpoints import read_progress, write_progress
from boxnorm.experiments.reading import Connect, open_data
from boxnorm.experiments.recipes import Recipe
from boxnorm.fitting.driver import fit_model
from boxnorm.fitting.listeners import Listener, Progress
from boxnorm.fitting.persistence import check_updates_held, save_fit
from boxnorm.fitting.problem import Inputs
from boxnorm.fitting.registry import entry_for
from boxnorm.fitting.result import Fit, Model
from boxnorm.io.options import check_options
from boxnorm.io.side_features import Features, Tables, tables_of
from boxnorm.io.sources import listed, read_sources
from boxnorm.search.trials import Trial
from boxnorm.settings.recipe import Data
from boxnorm.settings.unused import ignored
from boxnorm.solver import Round
from boxnorm.storage.archive import check_replaceable
from boxnorm.storage.filesystem import located
from boxnorm.tracking.runs import Recorder, Run

log = logging.getLogger("boxnorm")

Check = Callable[[Fit[Model]], None]


class SingleFit:
    def __init__(self, recipe: Recipe, replaces: str | None, connect: Connect) -> None:
        """`replaces` is the seal of a model that may be replaced even if it holds updates."""
        assert recipe.fit
        self.recipe, self.out, layout = recipe, recipe.fit.out, recipe.data
        if self.out:
            check_replaceable(self.out, "model")
        elif recipe.models[0].settings.values().get("intervals"):
            raise ignored("--intervals (`intervals`)", "without --out (`out`) no model is saved")
        sides = layout.row_features, layout.col_features
        files, timed = [*listed(layout.source), recipe.fit.test], recipe.needs_times
        check_options(layout, files, ids=sides, timed=timed)
        data = open_data(layout, timed, connect, recipe.models[0].settings.n_jobs)
        test = None
        if recipe.fit.test:
            test = read_sources([recipe.fit.test], replace(layout, time_column=None), data.schema)
        refit = bool(self.out and recipe.fit.holdout and not recipe.fit.keep_holdout)
        test_on = test or recipe.fit.holdout
        self.inputs = Inputs(data, *side_features(layout), test_on, refit, self.out)
        self.replaces = check_updates_held(self.out, data, [replaces]) if self.out else None

    def fingerprint(self) -> str:
        inputs = self.inputs
        tested = fingerprint_of(inputs.test) if isinstance(inputs.test, Cells) else ""
        return fingerprint_of(inputs.data, inputs.row_features, inputs.col_features) + tested

    def run(
        self,
        attempt: Attempt,
        connect: Connect,
        listeners: Sequence[Listener],
        run: Run | None = None,
        check: Check | None = None,
    ) -> dict[str, Any]:
        """As one of several steps, it has a `run` of its own. `check` is as for a `Saver`."""
        checkpoint, run = attempt.resume(self.fingerprint), run or attempt.run
        model = self.recipe.models[0]
        split_by = self.recipe.split_by(model, self.inputs.data.has_times)
        settings = replace(model.settings, client=connect(), split_by=split_by)
        choice_type = entry_for(settings.problem).choice
        if self.recipe.text:
            run.files["recipe.toml"] = self.recipe.text
        run.tags["data"] = source_name(self.recipe.data.source)
        if (fit_settings := self.recipe.fit) and fit_settings.test:
            run.tags["test"] = source_name(fit_settings.test)
        elif isinstance(self.inputs.test, float):
            run.tags["test"] = f"a holdout of {100 * self.inputs.test:g}%"
        if self.out:
            run.tags["saved"] = str(located(self.out))
        progress = read_progress(checkpoint, choice_type) if checkpoint else None
        own = (
            Checkpointer(attempt, progress),
            Saver(self.out, self.replaces, run, check=check),
            Recorder(run, attempt.post),
        )
        fit = fit_model(settings, self.inputs, [*listeners, *own], progress)
        return fit.summary() | {"run_id": None, "model": self.out}


@dataclass
class Saver(Listener):
    """Put it before a `Recorder`, so that a run counts as finished only once its model is saved.

    `replaces` is as for `save_fit`. The model keeps the key of its `run`. An update names the
    `earlier` fit. `check` raises if the model is not to be saved.
    """

    out: str | None
    replaces: str | None
    run: Run | None = None
    earlier: Fit[Model] | None = None
    check: Check | None = None

    def on_finish(self, fit: Fit[Model]) -> None:
        if self.check:
            self.check(fit)
        if self.run:
            fit.facts["lineage"] = [self.run.key]
        if self.earlier:
            fit = fit.as_update_of(self.earlier)
        if self.out:
            save_fit(fit, self.out, replaces=self.replaces)
        if shortfall := fit.shortfall():
            log.warning(shortfall)


class JobLog(Listener):
    """Puts a fit's records in the job's log. Those of an `earlier` attempt are there already."""

    def __init__(self, attempt: Attempt, earlier: Progress | None = None) -> None:
        self.attempt, self.earlier = attempt, earlier or Progress(0)

    def on_trial(self, trial: Trial) -> None:
        if trial not in self.earlier.trials:
            self.attempt.say(str(trial))

    def on_round(self, record: Round) -> None:
        if record not in self.earlier.rounds:
            self.attempt.say(str(record))


class Checkpointer(JobLog):
    """Keeps a fit's log and checkpoints."""

    def on_progress(self, progress: Progress) -> None:
        self.attempt.offer(partial(write_progress, progress))


def side_features(data: Data) -> Tables:
    return tables_of(data.row_features, data.col_features, data.encoding)


def fingerprint_of(
    data: Cells | Dataset, rows: Features | None = None, cols: Features | None = None
) -> str:
    """Of the cells, their times, and what the side features say of their ids."""
    extras: list[Any] = [data.times] if isinstance(data, Cells) and data.times is not None else []
    sides = (rows, data.row_ids, "row_features"), (cols, data.col_ids, "col_features")
    extras += [table.for_ids(ids, name) for table, ids, name in sides if table]
    cells = data if isinstance(data, Dataset) else Dataset.from_cells(replace(data, times=None))
    return cells.fingerprint() + "".join(
        hashlib.sha256(extra.tobytes()).hexdigest()[:16] for extra in extras
    )
