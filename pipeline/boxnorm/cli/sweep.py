"""`boxnorm sweep`."""

import logging
import sys
from argparse import Namespace
from contextlib import ExitStack
from dataclasses import asdict
from tempfile import TemporaryDirectory

from boxnorm.cli.common import client_for, show
from boxnorm.cli.grammar.flags import settings_from
from boxnorm.cli.notes import Notes
from boxnorm.cli.progress import status
from boxnorm.execution import open_executor
from boxnorm.settings import CompletionSettings
from boxnorm.workflows.plots import draw_plots
from boxnorm.workflows.recipes import read_recipe
from boxnorm.workflows.results import find_studies
from boxnorm.workflows.sweeps import SweepRun
from boxnorm.workflows.tables import as_text
from boxnorm.workflows.tracking import Tracker

log = logging.getLogger("boxnorm")


def run(args: Namespace, notes: Notes) -> None:
    recipe = read_recipe(args.recipe, args.data, args.repeats)
    n_jobs = settings_from(args, CompletionSettings).n_jobs
    with ExitStack() as stack:
        progress = stack.enter_context(status("reading"))
        sweep = SweepRun(recipe)
        client = stack.enter_context(client_for(args.workers, args.scheduler))
        executor = stack.enter_context(open_executor(client, n_jobs))
        scratch = stack.enter_context(TemporaryDirectory()) if args.no_tracking else None
        tracker = Tracker(scratch and f"sqlite:///{scratch}/mlflow.db", args.experiment)
        notes.show()

        def on_progress(done: int, total: int) -> None:
            text = f"{recipe.sweep.name}: {done} of {total} fits done"
            progress.say(text) if sys.stderr.isatty() else log.info(text)

        (study,) = find_studies(tracker, [sweep.run(executor, tracker, args.fresh, on_progress)])
        if not scratch:
            draw_plots(tracker, study)
    result = asdict(study) | ({"run_id": None} if scratch else {})
    show(
        args, result, as_text(study) + "\n\nNext: `boxnorm report` or `boxnorm ui`" * (not scratch)
    )
