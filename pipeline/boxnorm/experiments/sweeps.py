"""A recipe's sweep, as the work of a job: every model on every split, under one parent run.

A fit that is done is in the job's checkpoint and in MLflow. A later sweep of the same recipe and
data leaves out the fits that it finds there.
"""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from itertools import product
from typing import Any

from boxnorm.data.blocks import Dataset
from boxnorm.data.cell_splits import split_cells
from boxnorm.data.cells import Cells
from boxnorm.data.splits import check_split
from boxnorm.datasets.simulated import SIMULATIONS
from boxnorm.errors import InputError
from boxnorm.execution import open_executor
from boxnorm.experiments import sweep_fit
from boxnorm.experiments.descriptions import simulation_name, source_name
from boxnorm.experiments.jobs.attempt import Attempt
from boxnorm.experiments.reading import Connect, open_data
from boxnorm.experiments.recipes import Recipe
from boxnorm.experiments.results import finished, fit_key, sweep_study
from boxnorm.experiments.single_fit import fingerprint_of, side_features
from boxnorm.experiments.sweep_fit import SweepFit
from boxnorm.fitting.driver import stores_of
from boxnorm.fitting.listeners import Listener
from boxnorm.io.options import check_options
from boxnorm.io.sources import in_memory, listed
from boxnorm.settings import AUTO
from boxnorm.storage.archive import ArchiveWriter
from boxnorm.tracking.runs import Run
from boxnorm.tracking.tracker import Tracker

LOOKING_BACK = 20  # seconds that a server is given to find an earlier sweep
DRAWING = 60  # and to take the plots


class Sweep:
    def __init__(self, recipe: Recipe, connect: Connect) -> None:
        self.recipe = recipe
        sweep, split, tables = recipe.sweep, recipe.split, side_features(recipe.data)
        data = recipe.data
        sources = listed(data.source) if data.source else []
        sides = data.row_features, data.col_features
        check_options(data, sources, ids=sides, timed=recipe.needs_times)
        self.places: list[str] = []
        cells: Callable[[int], Cells]
        if recipe.simulation:
            kind, *sizes = (shape := recipe.simulation.values()).values()
            cells, self._fingerprint = partial(SIMULATIONS[kind], *sizes), json.dumps(shape)
        else:
            opened = open_data(data, recipe.needs_times, connect, recipe.models[0].settings.n_jobs)
            cells, self._fingerprint = partial(cells_of, opened), fingerprint_of(opened, *tables)
            self.places = stores_of(opened)
        sample = cells(sweep.seed)
        split_cells(sample, split, sweep.seed, 0)
        for model in recipe.models:
            check_split(recipe.split_by(model), sample)
        losses = {model.settings.values().get("loss") for model in recipe.models}
        has_classes = sample.schema and (sample.schema.classes or sample.schema.choice_set)
        classifying = {"logistic", AUTO} if has_classes else {"logistic"}
        self.error = sweep.error or ("rmse" if losses - classifying else "log_loss")
        if self.error in ("error_rate", "log_loss") and losses - classifying:
            name = self.error.replace("_", " ")
            raise InputError(f'the {name} is a classifier\'s; set loss = "logistic"')
        folds = range(split.folds if split.by == "folds" else 1)
        models = [
            replace(model, settings=replace(model.settings, split_by=recipe.split_by(model)))
            for model in recipe.models
        ]
        self.fits = [
            SweepFit(
                cells, tables, split, model, repeat, fold, sweep.seed + repeat, model is models[0]
            )
            for repeat, fold, model in product(range(sweep.repeats), folds, models)
        ]

    def fingerprint(self) -> str:
        return self._fingerprint

    def run(
        self, attempt: Attempt, connect: Connect, listeners: Sequence[Listener]
    ) -> dict[str, Any]:
        checkpoint, client = attempt.resume(self.fingerprint), connect()
        parent, outbox = self._described(attempt.run), attempt.outbox
        own = [Run(**stored) for stored in checkpoint.facts["paths"]] if checkpoint else []
        looking = partial(self._earlier, parent, is_settled=attempt.job.fresh or bool(own))
        parent.key, found = (outbox and outbox.ask(looking, LOOKING_BACK)) or (parent.key, [])
        done = {fit_key(run): run for run in (*own, *found)}
        for run in (parent, *(run for run in done.values() if not run.id)):
            attempt.post(run)

        def report() -> None:
            count = sum(fit.key in done for fit in self.fits)
            attempt.say(f"{count} of {len(self.fits)} fits done")
            for listener in listeners:
                listener.on_sweep_fit(count, len(self.fits))

        report()
        todo = [fit for fit in self.fits if fit.key not in done]
        with open_executor(client, self.recipe.models[0].settings.n_jobs, self.places) as executor:
            for run in executor.each(sweep_fit.run_fit, todo):
                key = key_of(parent.key, fit_key(run))
                done[fit_key(run)] = run = replace(run, key=key, parent=parent.key)
                own.append(run)
                attempt.post(run)
                attempt.offer(partial(write_fits, tuple(own)))
                report()
        parent.end()
        attempt.post(parent)
        if outbox:
            outbox.flush()
            for run in (parent, *done.values()):
                run.id = outbox.ids.get(run.key, run.id)
        study = sweep_study(parent, list(done.values()))
        if outbox and not outbox.waiting:
            from boxnorm.experiments.plots import draw_plots  # Matplotlib is slow to import

            outbox.ask(partial(draw_plots, study=study), DRAWING)
        return asdict(study)

    def _described(self, parent: Run) -> Run:
        recipe, shape = self.recipe, self.recipe.simulation
        published = {model.label: model.published for model in recipe.models}
        parent.tags |= {
            "identity": self._identity(),
            "models": json.dumps(published),
            "error": self.error,
            "data": simulation_name(shape) if shape else source_name(recipe.data.source),
        }
        parent.describe({f"split.{name}": value for name, value in recipe.split.values().items()})
        parent.describe({"seed": recipe.sweep.seed, "fingerprint": self._fingerprint})
        parent.files["recipe.toml"] = str(recipe.text)
        return parent

    def _earlier(self, parent: Run, tracker: Tracker, is_settled: bool) -> tuple[str, list[Run]]:
        """The key of the sweep to go on with, and the fits that it has."""
        same = [] if is_settled else tracker.runs(kind="sweep", identity=parent.tags["identity"])
        found = tracker.find(parent.key) or next(iter(same), None)
        return (found.key, finished(tracker.runs(found.id))) if found else (parent.key, [])

    def _identity(self) -> str:
        """A hash of all that decides a fit's result. More repeats extend a sweep."""
        recipe = self.recipe
        models = {m.label: m.settings.recorded() | {"n_jobs": -1} for m in recipe.models}
        parts = recipe.sweep.name, recipe.sweep.seed, self._fingerprint, recipe.split.values()
        return key_of(*parts, models)


def key_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def write_fits(runs: Sequence[Run], writer: ArchiveWriter) -> None:
    writer.facts["paths"] = [vars(run) for run in runs]


def cells_of(data: Cells | Dataset, seed: int) -> Cells:
    """A store is read where the fit runs."""
    return in_memory(data)
