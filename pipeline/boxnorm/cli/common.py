"""What several commands share: where to run, and how to print."""

import json
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from boxnorm.errors import TrackingError
from boxnorm.tracking.outbox import FitTracker, backlog, deliver, jobs_home
from boxnorm.tracking.tracker import Tracker, Tracking, default_uri, sqlite_file


@contextmanager
def client_for(
    workers: int | None, scheduler: str | None = None, memory: str | None = None
) -> Iterator[Any]:
    """A Dask client, or None for threads."""
    if workers is None and scheduler is None:
        yield None
        return
    from boxnorm.execution.dask.connect import connect, local_cluster  # Dask is slow to import

    with local_cluster(workers, memory) if workers else connect(str(scheduler)) as client:
        yield client


def tracking_from(args: Namespace) -> Tracking | None:
    return None if args.no_tracking else Tracking.of(args.experiment)


def standalone(args: Namespace, name: str) -> FitTracker | None:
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


def show(args: Namespace, result: Mapping[str, Any], text: str) -> None:
    print(json.dumps(result, allow_nan=False) if args.json else text, flush=True)


def sizes(facts: Mapping[str, Any], n_features: int | None) -> str:
    if n_features:
        return (
            "{n_observed:,} examples of {n_rows:,} tasks".format(**facts)
            + f", with {n_features:,} features"
        )
    return "{n_observed:,} values of a {n_rows:,} x {n_cols:,} matrix".format(**facts)


def aligned(lines: Mapping[str, str | None]) -> str:
    shown = {name: text for name, text in lines.items() if text}
    width = max(map(len, shown)) + 2
    return "\n".join(f"{name:{width}}{text}" for name, text in shown.items())
