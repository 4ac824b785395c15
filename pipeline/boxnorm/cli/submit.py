"""`boxnorm submit`."""

import sys
from argparse import Namespace

from boxnorm.cli.common import deliver_waiting, show
from boxnorm.cli.foreground import new_job
from boxnorm.cli.notes import Notes
from boxnorm.errors import InputError
from boxnorm.execution.dask.connect import connect
from boxnorm.experiments.jobs.control import submit
from boxnorm.experiments.jobs.folder import Job
from boxnorm.experiments.recipes import read_recipe


def run(args: Namespace, notes: Notes) -> None:
    if not args.scheduler:
        raise InputError("name the cluster with --scheduler or DASK_SCHEDULER_ADDRESS")
    recipe = read_recipe(args.recipe, args.data, args.repeats, args.out)
    job = new_job(args, recipe, always_saves=True)
    hand_over(job, args.scheduler, args, is_new=True)
    if job.tracking:
        deliver_waiting(args, patient=False)


def hand_over(job: Job, scheduler: str, args: Namespace, is_new: bool) -> None:
    with connect(scheduler) as client:
        submit(job, client, is_new)
    model = job.recipe.fit and job.recipe.fit.out
    show(args, {"job": job.id, "folder": str(job.folder), "model": model}, job.id)
    if sys.stderr.isatty():
        home = f" --jobs {args.jobs}" * bool(args.jobs)
        print(
            f"It runs on the cluster. See `boxnorm logs {job.id}{home} --follow`.", file=sys.stderr
        )
