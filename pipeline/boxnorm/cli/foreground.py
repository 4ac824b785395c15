"""Running a job in this process, as `fit`, `sweep` and `resume` do."""

from argparse import Namespace
from functools import partial
from typing import Any

from boxnorm.cli.connections import client_for, tracking_from
from boxnorm.cli.flags import job_arguments
from boxnorm.cli.notes import Notes, status
from boxnorm.cli.output import show, summary
from boxnorm.errors import FinalFailure, InputError
from boxnorm.experiments.jobs.attempt import Attempt
from boxnorm.experiments.jobs.control import run_attempt
from boxnorm.experiments.jobs.folder import Job, State
from boxnorm.experiments.recipes import Recipe
from boxnorm.fitting.persistence import seal_at
from boxnorm.settings.unused import ignored
from boxnorm.tracking.outbox import backlog, deliver, jobs_home, new_id


def new_job(args: Namespace, recipe: Recipe, always_saves: bool = False) -> Job:
    """With `always_saves`, a model that is given no place goes into the job's folder."""
    folder, fresh = jobs_home(args.jobs) / new_id(), getattr(args, "fresh", False)
    fit, replaces = recipe.fit, None
    if fresh and recipe.kind != "sweep":
        raise ignored("--fresh", "only a sweep goes on from an earlier one")
    if getattr(args, "overwrite", False) or (fit and fit.overwrite):
        if not (fit and fit.out):
            raise InputError("--overwrite (`overwrite`) goes with --out (`out`)")
        replaces = seal_at(fit.out)
    if fit and not fit.out and always_saves:
        fit.out = str(folder / "model")
    if fit and not fit.out and fit.keep_holdout:
        raise InputError("--keep-holdout (`keep_holdout`) goes with --out (`out`)")
    return Job(folder, recipe, tracking_from(args), fresh, args.checkpoint_every, replaces)


def run_here(job: Job, last: State | None, args: Namespace, notes: Notes) -> dict[str, Any]:
    """Prints the result, and returns it."""
    attempt = Attempt(job, last)
    attempt.state.scheduler = None
    earlier = backlog(job.folder.parent) if job.tracking else []
    if job.recipe.kind != "fit":  # a sweep goes on from what MLflow has, and an update links to it
        deliver(earlier)
    where = partial(client_for, args.workers, args.scheduler, args.worker_memory)
    try:
        with status("reading", notes) as progress:
            result = run_attempt(attempt, where, [progress])
    except BaseException as error:
        if attempt.has_folder and not isinstance(error, FinalFailure):
            error.add_note(f"`boxnorm resume {job_arguments(job.id, args)}` goes on from here")
        raise
    finally:
        if attempt.outbox:
            attempt.outbox.close()
    show(args, result, summary(result))
    if attempt.outbox and not attempt.outbox.waiting:
        deliver(earlier)
    return result
