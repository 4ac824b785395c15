"""The cluster, the MLflow store and the folders of jobs that a command's flags name."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from boxnorm.errors import TrackingError
from boxnorm.storage.filesystem import is_there, located
from boxnorm.tracking.outbox import FitTracker, backlog, deliver, jobs_home
from boxnorm.tracking.tracker import Tracker, Tracking, default_uri, sqlite_file

if TYPE_CHECKING:
    from boxnorm.execution.dask.connect import Client


@contextmanager
def client_for(
    workers: int | None, scheduler: str | None = None, memory: str | None = None
) -> Iterator["Client | None"]:
    """A Dask client, or None for threads."""
    if workers is None and scheduler is None:
        yield None
        return
    from boxnorm.execution.dask.connect import connect, local_cluster  # Dask is slow to import

    with local_cluster(workers, memory) if workers else connect(str(scheduler)) as client:
        yield client


def tracking_from(args: Namespace) -> Tracking | None:
    return None if args.no_tracking else Tracking.of(args.experiment)


def fit_tracker(args: Namespace, name: str) -> FitTracker | None:
    """A listener that tracks a fit, unless the flags say not to."""
    tracking = tracking_from(args)
    return FitTracker(name, tracking, home=jobs_home(args.jobs)) if tracking else None


def deliver_waiting(args: Namespace, patient: bool = True) -> None:
    """What earlier commands could not take to MLflow."""
    deliver(backlog(jobs_home(args.jobs)), patient)


def existing_tracker(args: Namespace) -> Tracker:
    """A tracker to read from. A mistyped folder must not gain an empty database."""
    deliver_waiting(args)
    uri = default_uri()
    if (file := sqlite_file(uri)) and not file.exists():
        raise TrackingError(
            f"there are no runs at {uri}; run `boxnorm fit` or `boxnorm demo` here first"
        )
    return Tracker(uri, args.experiment, create=False)


def homes_from(args: Namespace) -> list[Path]:
    """This machine's folder of jobs and, if a scheduler is named, those that it knows of."""
    homes = [jobs_home(args.jobs)]
    if args.scheduler:
        from boxnorm.execution.dask.connect import connect  # Dask is slow to import
        from boxnorm.execution.dask.detached import jobs_folders

        with connect(args.scheduler) as client:
            homes += map(located, jobs_folders(client))
    return list({str(home): home for home in homes}.values())


def job_folder(args: Namespace) -> Path:
    here = jobs_home(args.jobs) / args.job
    folders = [here] if is_there(here) else [home / args.job for home in homes_from(args)]
    return next(filter(is_there, folders), here)
