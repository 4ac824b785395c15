"""`boxnorm jobs`, and finding a job for the commands that name one."""

import logging
import shutil
import sys
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from boxnorm.cli.common import show
from boxnorm.cli.notes import Notes
from boxnorm.errors import InputError, StorageError
from boxnorm.experiments.jobs.folder import Job, job_folders
from boxnorm.experiments.tables import as_columns
from boxnorm.io.headers import shortened
from boxnorm.storage.filesystem import is_there, located
from boxnorm.tracking.outbox import backlog, deliver, jobs_home

log = logging.getLogger("boxnorm")

SHOWN = ("job", "kind", "status", "name", "latest")


def run(args: Namespace, notes: Notes) -> None:
    homes = homes_from(args)
    for home in homes:
        deliver(backlog(home), patient=True)
    folders = sorted((f for home in homes for f in job_folders(home)), key=lambda f: f.name)
    with ThreadPoolExecutor(16) as pool:
        jobs = [facts for facts in pool.map(described, folders) if facts]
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
    try:
        job = Job.open(folder)
        state = job.state()
    except InputError:
        return None
    except StorageError as error:
        log.warning(error)
        return None
    result = state.result or {}
    errors = [
        f"{on} RMSE {result[key]:.4g}"
        for on in ("test", "validation")
        if result.get(key := f"{on}_rmse")
    ]
    last_line = state.log[-1].split(" ", 2)[2].partition("\n")[0] if state.log else ""
    return {
        "job": job.id,
        "kind": "fit" if job.recipe.fit else "sweep",
        "status": state.shown,
        "name": job.recipe.sweep.name,
        "latest": state.reason or [*errors, last_line][0],
        "reason": state.reason,
        "scheduler": state.scheduler,
        "folder": str(folder),
        "result": state.result,
    }


def homes_from(args: Namespace) -> list[Path]:
    """This machine's folder of jobs and, if a scheduler is named, those that it knows of."""
    homes = [jobs_home(args.jobs)]
    if args.scheduler:
        from boxnorm.execution.dask.connect import connect  # Dask is slow to import
        from boxnorm.execution.dask.detached import jobs_folders

        with connect(args.scheduler) as client:
            homes += map(located, jobs_folders(client))
    return list({str(home): home for home in homes}.values())


def job_from(args: Namespace) -> Job:
    here = jobs_home(args.jobs) / args.job
    folders = [here] if is_there(here) else [home / args.job for home in homes_from(args)]
    return Job.open(next(filter(is_there, folders), here))
