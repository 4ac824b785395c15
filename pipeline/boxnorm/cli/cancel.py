"""`boxnorm cancel`."""

from argparse import Namespace

from boxnorm.cli.common import show
from boxnorm.cli.jobs import job_from
from boxnorm.cli.notes import Notes
from boxnorm.cli.progress import status
from boxnorm.experiments.jobs.control import cancel
from boxnorm.tracking.outbox import backlog, deliver


def run(args: Namespace, notes: Notes) -> None:
    job = job_from(args)
    earlier = backlog(job.folder.parent)
    with status("waiting for the job to stop"):
        now = cancel(job)
    text = (
        f"is cancelled; `boxnorm resume {job.id}` goes on" if now == "cancelled" else f"has {now}"
    )
    show(args, {"job": job.id, "status": now}, f"Job {job.id} {text}.")
    deliver(earlier)
