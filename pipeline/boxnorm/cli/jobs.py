"""The commands for work on a shared cluster, from `submit` to `certificates`."""

from __future__ import annotations

import logging
import os
import shutil
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from boxnorm.cli.flags import (
    Command,
    Group,
    Handler,
    add_cluster,
    add_flags,
    add_jobs_folder,
    add_out,
    add_recipe,
    checked,
    job_arguments,
)
from boxnorm.cli.notes import Notes, status
from boxnorm.cli.output import aligned, show, summary
from boxnorm.errors import BoxnormError, ClusterError, InputError, StorageError
from boxnorm.settings.fields import whole
from boxnorm.settings.recipe import SingleFitSettings

if TYPE_CHECKING:
    from boxnorm.experiments.jobs.folder import Job

log = logging.getLogger("boxnorm")


SHOWN = ("job", "kind", "status", "name", "latest")
STOPPED = ("lost", "interrupted", "cancelled", "failed")
USES = {
    "ca.pem, bundle.pem": "for every machine: the cluster's authority, and it with the public ones",
    "node.pem, node.env": "for the scheduler, the workers and the servers: source node.env",
    "client.pem, client.env": "for the people who submit jobs: source client.env",
    "browser.p12": "to import into a browser for the MLflow UI; its password is in browser.txt",
}


def declare(command: Command) -> None:
    summary = "leave a recipe's fit, sweep or steps to a cluster, and print the job's id"
    submit = command(run_submit, summary)
    add_recipe(submit)
    add_here(add_cluster(submit, default="the cluster at DASK_SCHEDULER_ADDRESS"))
    submit.add_argument(
        "--out", metavar="MODEL", help="Make it a single fit, and save the model at this place."
    )
    add_flags(submit, SingleFitSettings, "overwrite")

    def about_jobs(run: Handler, summary: str) -> ArgumentParser:
        parser = command(run, summary)
        if run is not run_jobs:
            job: Any = parser.add_argument(
                "job", metavar="JOB", help="An id from `submit` or `jobs`."
            )
            job.completer = job_ids
        add_jobs_folder(parser)
        if run is not run_resume:
            parser.add_argument(
                "--scheduler", metavar="ADDRESS", help="Also ask this cluster where its jobs lie."
            )
        return parser

    add_out(about_jobs(run_jobs, "list the jobs, and deliver any runs that wait for MLflow"))
    about_jobs(run_logs, "show a job's log and result").add_argument(
        "--follow", "-f", action="store_true", help="Until the job ends. Fails unless it finishes."
    )
    about_jobs(run_cancel, "stop a job, and keep its checkpoint")
    resume = about_jobs(run_resume, "go on with a job from its last checkpoint")
    add_flags(resume, SingleFitSettings, "overwrite")
    add_here(add_cluster(resume, default="the cluster that it was submitted to, or else threads"))

    certificates = command(run_certificates, "make the keys for a cluster with mutual TLS")
    certificates.add_argument("folder", metavar="FOLDER", help="A new folder to put them in.")
    certificates.add_argument(
        "--host",
        action="append",
        default=[],
        metavar="NAME",
        help="A name or IP address of the MLflow or S3 server, besides localhost. Repeatable.",
    )
    certificates.add_argument(
        "--days", type=checked(whole(1)), default=365, metavar="N", help="How long they last. [365]"
    )


def add_here(group: Group) -> None:
    group.add_argument(
        "--here", action="store_true", help="Drive it from this process, in the foreground."
    )


def job_ids(parsed_args: Namespace, **_: Any) -> list[str]:
    """What the shell completes a job with."""
    from boxnorm.experiments.jobs.folder import job_folders
    from boxnorm.tracking.outbox import jobs_home

    return [folder.name for folder in job_folders(jobs_home(parsed_args.jobs))]


def run_submit(args: Namespace, notes: Notes) -> None:
    from boxnorm.cli.connections import deliver_waiting
    from boxnorm.cli.foreground import new_job, run_here
    from boxnorm.experiments.recipes import read_recipe

    is_here = args.here or args.workers
    scheduler = args.scheduler or os.environ.get("DASK_SCHEDULER_ADDRESS")
    if not (scheduler or is_here):
        raise InputError(
            "name the cluster with --scheduler or DASK_SCHEDULER_ADDRESS, or run it --here"
        )
    recipe = read_recipe(args.recipe, args.data, args.repeats, args.out)
    job = new_job(args, recipe, always_saves=True)
    if is_here:
        run_here(job, None, args, notes)
        return
    hand_over(job, str(scheduler), args, is_new=True)
    if job.tracking:
        deliver_waiting(args, patient=False)


def hand_over(job: Job, scheduler: str, args: Namespace, is_new: bool) -> None:
    from boxnorm.execution.dask.connect import connect
    from boxnorm.experiments.jobs.control import submit

    with connect(scheduler) as client:
        submit(job, client, is_new)
    model = job.recipe.fit and job.recipe.fit.out
    show(args, {"job": job.id, "folder": str(job.folder), "model": model}, job.id)
    if sys.stderr.isatty():
        follow = f"boxnorm logs {job_arguments(job.id, args)} --follow"
        print(f"It runs on the cluster. See `{follow}`.", file=sys.stderr)


def run_jobs(args: Namespace, notes: Notes) -> None:
    from concurrent.futures import ThreadPoolExecutor

    from boxnorm.cli.connections import homes_from
    from boxnorm.cli.tables import also_write, check_out
    from boxnorm.experiments.jobs.folder import job_folders
    from boxnorm.experiments.tables import as_columns
    from boxnorm.io.headers import shortened
    from boxnorm.tracking.outbox import backlog, deliver

    check_out(args)
    homes = homes_from(args)
    for home in homes:
        deliver(backlog(home), patient=True)
    folders = sorted((f for home in homes for f in job_folders(home)), key=lambda f: f.name)
    with ThreadPoolExecutor(16) as pool:
        jobs = [facts for facts in pool.map(described, folders) if facts]
    also_write(args, SHOWN, jobs)
    rows = [list(SHOWN), *([job[name] for name in SHOWN] for job in jobs)]
    lines = as_columns(rows, left=len(SHOWN)).splitlines()
    if sys.stdout.isatty():
        width = shutil.get_terminal_size().columns
        lines = [shortened(line, width) for line in lines]
    none = (
        f"There are no jobs in {', '.join(map(str, homes))}; --jobs or BOXNORM_JOBS names a folder."
    )
    show(args, {"jobs": jobs}, "\n".join(lines) if jobs else none)


def described(folder: Path) -> dict[str, Any] | None:
    from boxnorm.experiments.jobs.folder import Job

    try:
        job = Job.open(folder)
        state = job.state()
    except InputError:
        return None
    except StorageError as error:
        log.warning(error)
        return None
    result = state.result or {}
    if "steps" in result:
        result = result["steps"].get("test", {}).get("figures", {})
    errors = [
        f"{on} {metric.upper()} {result[key]:.4g}"
        for on in ("test", "validation")
        for metric in ("rmse", "ndcg")
        if result.get(key := f"{on}_{metric}")
    ]
    last_line = state.log[-1].split(" ", 2)[2].partition("\n")[0] if state.log else ""
    return {
        "job": job.id,
        "kind": job.recipe.kind,
        "problem": job.recipe.problem,
        "status": state.shown,
        "name": job.recipe.sweep.name,
        "latest": state.reason or [*errors, last_line][0],
        "reason": state.reason,
        "scheduler": state.scheduler,
        "folder": str(folder),
        "result": state.result,
    }


def run_logs(args: Namespace, notes: Notes) -> None:
    from boxnorm.tracking.outbox import backlog, deliver

    job, lines = job_from(args), []
    for line in job.log_lines(args.follow):
        lines.append(line)
        if not args.json:
            print(line, flush=True)
    deliver(backlog(job.folder.parent))
    state = job.state()
    is_stopped = state.shown in STOPPED and not args.follow
    advice = f" `boxnorm resume {job.id}` goes on." if is_stopped else ""
    last = f"\n{summary(state.result)}" if state.result else f"\nThe job is {state.shown}.{advice}"
    show(args, (described(job.folder) or {}) | {"log": lines}, last)
    if args.follow and state.status != "finished":
        raise BoxnormError(f"job {job.id} did not finish; `boxnorm resume {job.id}` goes on")


def run_cancel(args: Namespace, notes: Notes) -> None:
    from boxnorm.experiments.jobs.control import cancel
    from boxnorm.tracking.outbox import backlog, deliver

    job = job_from(args)
    earlier = backlog(job.folder.parent)
    with status("waiting for the job to stop"):
        now = cancel(job)
    text = (
        f"is cancelled; `boxnorm resume {job.id}` goes on" if now == "cancelled" else f"has {now}"
    )
    show(args, {"job": job.id, "status": now}, f"Job {job.id} {text}.")
    deliver(earlier)


def run_resume(args: Namespace, notes: Notes) -> None:
    from boxnorm.cli.foreground import run_here
    from boxnorm.experiments.jobs.control import prepare_resume

    job = job_from(args)
    with status("checking the job and its data"):
        prepare_resume(job, args.overwrite)
    last = job.state()
    scheduler = args.scheduler or last.scheduler
    if scheduler and not (args.here or args.workers):
        try:
            hand_over(job, scheduler, args, is_new=False)
        except ClusterError as error:
            error.add_note("--scheduler names another cluster, and --here needs none")
            raise
    else:
        run_here(job, last, args, notes)


def run_certificates(args: Namespace, notes: Notes) -> None:
    from boxnorm.execution.dask.tls_keys import write_certificates

    write_certificates(Path(args.folder), args.host, args.days)
    warning = "Whoever has one of these keys can run code on the cluster."
    show(args, {"folder": args.folder}, f"In {args.folder}:\n{aligned(USES)}\n{warning}")


def job_from(args: Namespace) -> Job:
    from boxnorm.cli.connections import job_folder
    from boxnorm.experiments.jobs.folder import Job

    return Job.open(job_folder(args))
