"""A driver that runs as a task on the cluster, and so outlives the client that sent it."""

import os
from collections.abc import Callable, Sequence
from typing import Any
from uuid import uuid4

from distributed import Client, fire_and_forget, get_worker, secede

from boxnorm.execution.dask.executor import URGENT
from boxnorm.execution.dask.waiting import ask
from boxnorm.execution.dask.worker import Opaque
from boxnorm.execution.dask.worker_pool import WorkerPool

JOBS_KEY = "boxnorm-jobs"  # the scheduler's metadata key for the folders that hold its jobs


def check_cluster(client: Client, places: Sequence[str]) -> None:
    """Raises, naming the node, unless every worker has this version and sees these places."""
    WorkerPool(client, places)


def workers_variable(client: Client, name: str) -> str | None:
    """An environment variable, as one of the workers has it."""
    first = next(iter(WorkerPool(client, ()).threads))
    return ask(client, client.run, os.getenv, name, workers=[first])[first]


def detach(client: Client, driver: Callable[..., None], *args: Any) -> None:
    """Start driver(client, *args). Close this client in good order, or the task may be lost.

    If its worker dies, Dask runs the task again on another, from its first line.
    """
    key = ("boxnorm-job", uuid4().hex)
    fire_and_forget(client.submit(drive, driver, Opaque(args), key=key, priority=2 * URGENT))


def drive(driver: Callable[..., None], args: Opaque) -> None:
    secede()  # a driver that kept its thread would starve its own tasks
    worker = get_worker()
    # Under the name "worker", a client shows the worker's certificate.
    options = {"name": "worker", "set_as_default": False, "direct_to_workers": True}
    with Client(worker.scheduler.address, security=worker.security, **options) as client:
        driver(client, *args.value)


def record_jobs_folder(client: Client, folder: str) -> None:
    """Tell the scheduler of a folder that holds its jobs, so that any client can list them."""
    client.set_metadata([JOBS_KEY, folder], True)


def jobs_folders(client: Client) -> list[str]:
    return list(client.get_metadata([JOBS_KEY], {}))
