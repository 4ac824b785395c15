"""`boxnorm logs`."""

import logging
from argparse import Namespace
from collections.abc import Iterator
from time import sleep

from boxnorm.cli.common import show
from boxnorm.cli.jobs import described, job_from
from boxnorm.cli.notes import Notes
from boxnorm.cli.summaries import summary
from boxnorm.errors import BoxnormError
from boxnorm.experiments.jobs.folder import BEAT, Job
from boxnorm.tracking.outbox import backlog, deliver

log = logging.getLogger("boxnorm")

STOPPED = ("lost", "interrupted", "cancelled", "failed")


def run(args: Namespace, notes: Notes) -> None:
    job, lines = job_from(args), []
    for line in log_lines(job, args.follow):
        lines.append(line)
        if not args.json:
            print(line, flush=True)
    deliver(backlog(job.folder.parent))
    state = job.state()
    advice = f" `boxnorm resume {job.id}` goes on." * (state.shown in STOPPED and not args.follow)
    last = f"\n{summary(state.result)}" if state.result else f"\nThe job is {state.shown}.{advice}"
    show(args, (described(job.folder) or {}) | {"log": lines}, last)
    if args.follow and state.status != "finished":
        raise BoxnormError(f"job {job.id} did not finish; `boxnorm resume {job.id}` goes on")


def log_lines(job: Job, follow: bool) -> Iterator[str]:
    """Every attempt's lines in turn and, to `follow`, those to come until the job ends."""
    seen: dict[str, int] = {}
    while True:
        attempts, state = job.attempts(), None
        for attempt in attempts[max(len(seen) - 1, 0) :]:
            state = job.state(attempt)
            yield from state.log[seen.get(attempt, 0) :]
            seen[attempt] = len(state.log)
        if not (follow and state and state.may_go_on):
            return
        sleep(BEAT / 2)
