"""The commands for work on a shared cluster."""

import os
from argparse import ArgumentParser, Namespace
from typing import Any

from boxnorm.cli.grammar.flags import (
    Command,
    add_cluster,
    add_jobs_folder,
    add_overwrite,
    add_recipe,
    checked,
)
from boxnorm.settings.fields import whole


def declare(command: Command) -> None:
    submit = command("submit", "leave a recipe's fit or sweep to a cluster, and print the job's id")
    add_recipe(submit)
    submit.add_argument(
        "--scheduler",
        metavar="ADDRESS",
        default=os.environ.get("DASK_SCHEDULER_ADDRESS"),
        help="The cluster (default: DASK_SCHEDULER_ADDRESS).",
    )
    submit.add_argument(
        "--out", metavar="MODEL", help="Make it a single fit, and save the model at this place."
    )
    add_overwrite(submit)

    def about_jobs(name: str, summary: str) -> ArgumentParser:
        parser = command(name, summary)
        if name != "jobs":
            job: Any = parser.add_argument(
                "job", metavar="JOB", help="An id from `submit` or `jobs`."
            )
            job.completer = job_ids
        add_jobs_folder(parser)
        if name != "resume":
            parser.add_argument(
                "--scheduler", metavar="ADDRESS", help="Also ask this cluster where its jobs lie."
            )
        return parser

    about_jobs("jobs", "list the jobs, and deliver any runs that wait for MLflow")
    about_jobs("logs", "show a job's log and result").add_argument(
        "--follow", "-f", action="store_true", help="Until the job ends. Fails unless it finishes."
    )
    about_jobs("cancel", "stop a job, and keep its checkpoint")
    resume = about_jobs("resume", "go on with a job from its last checkpoint")
    add_overwrite(resume)
    add_cluster(
        resume, default="the cluster that it was submitted to, or else threads"
    ).add_argument(
        "--here", action="store_true", help="Drive it from this process, in the foreground."
    )

    certificates = command("certificates", "make the keys for a cluster with mutual TLS")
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


def job_ids(parsed_args: Namespace, **_: Any) -> list[str]:
    """What the shell completes a job with."""
    from boxnorm.experiments.jobs.folder import job_folders
    from boxnorm.tracking.outbox import jobs_home

    return [folder.name for folder in job_folders(jobs_home(parsed_args.jobs))]
