"""`boxnorm resume`."""

from argparse import Namespace

from boxnorm.cli.foreground import run_here
from boxnorm.cli.jobs import job_from
from boxnorm.cli.notes import Notes
from boxnorm.cli.progress import status
from boxnorm.errors import ClusterError
from boxnorm.experiments.jobs.control import prepare_resume


def run(args: Namespace, notes: Notes) -> None:
    job = job_from(args)
    with status("checking the job and its data"):
        prepare_resume(job, args.overwrite)
    last = job.state()
    scheduler = args.scheduler or last.scheduler
    if scheduler and not (args.here or args.workers):
        from boxnorm.cli.submit import hand_over  # Dask is slow to import

        try:
            hand_over(job, scheduler, args, is_new=False)
        except ClusterError as error:
            error.add_note("--scheduler names another cluster, and --here needs none")
            raise
    else:
        run_here(job, last, args, notes)
