"""Running, submitting, cancelling and resuming jobs."""

import ipaddress
import logging
import os
import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import cache
from tempfile import NamedTemporaryFile
from time import monotonic, sleep
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from boxnorm.errors import ClusterError, InputError, Stopped
from boxnorm.experiments.jobs.attempt import CANCELLED, Attempt, refuse_changed
from boxnorm.experiments.jobs.folder import BEAT, QUIET, Job
from boxnorm.experiments.reading import Connect
from boxnorm.experiments.single_fit import SingleFit
from boxnorm.experiments.steps.sequence import Steps, check_steps
from boxnorm.experiments.sweeps import Sweep
from boxnorm.fitting.listeners import Listener
from boxnorm.fitting.persistence import holds_updates, seal_at
from boxnorm.io.sources import outermost
from boxnorm.storage.archive import check_replaceable
from boxnorm.storage.filesystem import is_there, is_url, located, reaching, remove
from boxnorm.tracking.tracker import Tracking, default_uri, sqlite_file

if TYPE_CHECKING:
    from boxnorm.execution.dask.connect import Client

log = logging.getLogger("boxnorm")

ENDED = ("finished", "failed", "cancelled")
LINGER = 600  # seconds for which a finished driver keeps trying a dead MLflow


def load_work(job: Job, connect: Connect = lambda: None) -> SingleFit | Sweep:
    """Reads and checks the data of a sweep or a single fit."""
    recipe = job.recipe
    return SingleFit(recipe, job.replaces, connect) if recipe.fit else Sweep(recipe, connect)


def run_attempt(
    attempt: Attempt,
    where: Callable[[], AbstractContextManager["Client | None"]],
    listeners: Sequence[Listener] = (),
) -> dict[str, Any]:
    """`where` gives a Dask client, or None for threads. It is called once the data have proved
    good, or when an array needs workers to read it."""
    with attempt.running(), ExitStack() as stack:
        connect = cache(lambda: stack.enter_context(where()))
        if attempt.job.recipe.steps:
            attempt.state.result = Steps(attempt, connect, listeners).run()
        else:
            attempt.state.result = load_work(attempt.job, connect).run(attempt, connect, listeners)
    return attempt.state.result


def submit(job: Job, client: "Client", is_new: bool) -> None:
    """Check the cluster, and leave the job to it."""
    from boxnorm.execution.dask import detached  # Dask is slow to import

    uri = default_uri()
    if job.tracking and is_new and not os.environ.get("MLFLOW_TRACKING_URI"):
        uri = detached.workers_variable(client, "MLFLOW_TRACKING_URI") or uri
        job.tracking = Tracking.of(job.tracking.experiment, uri)
    written, inputs = job.outputs(), job.inputs()
    if job.recipe.steps:
        check_steps(job)
    for out in [] if job.recipe.steps else written:
        check_replaceable(out, "model")
        if is_new and holds_updates(out) and sees_data(job):
            load_work(job)  # which refuses to lose them
    if job.tracking and (database := sqlite_file(job.tracking.uri)):
        written.append(str(database))
    if is_new:
        job.write()
    try:
        with ExitStack() as stack:
            probes = {stack.enter_context(probe(place)): place for place in written}
            places = [*(str(outermost(p)) for p in inputs), *probes]
            detached.check_cluster(client, [*places, str(job.folder / "job.json")])
    except ClusterError as error:
        if is_new:
            remove(job.folder)
        raise ClusterError(explained(str(error), probes, job)) from None
    job.mark_cancelled(False)
    job.record(job.state().next("queued", scheduler=client.scheduler.address))
    detached.record_jobs_folder(client, str(job.folder.parent))
    login = uri if job.tracking and job.tracking.is_at(uri) else None
    detached.detach(client, drive, str(job.folder), login, platform.node())


def drive(client: "Client", folder: str, uri: str | None, sender: str) -> None:
    """A job's driver, on a worker. Dask may start it again, also when it has ended."""
    job = Job.open(located(folder))
    if (last := job.state()).status in ENDED:
        return
    if job.tracking and is_loopback(job.tracking.uri) and sender != platform.node():
        uri = os.environ.get("MLFLOW_TRACKING_URI") or uri  # "localhost" was another machine
    log.setLevel(logging.INFO)
    attempt = Attempt(job, last, uri)
    with suppress(Exception):  # the attempt has recorded it
        run_attempt(attempt, lambda: nullcontext(client))
    if outbox := attempt.outbox:
        deadline = monotonic() + LINGER
        while outbox.waiting and client.status == "running" and monotonic() < deadline:
            sleep(BEAT / 4)
        outbox.close()


def prepare_resume(job: Job, overwrite: bool = False) -> None:
    """Refuses a job that has finished or is running, or whose data have changed.

    With `overwrite`, the job may replace the model that is in its place now.
    """
    alive, last = job.is_alive(), job.state()
    if alive or last.status == "finished":
        raise InputError(f"job {job.id} {'is still running' if alive else 'has finished'}")
    if overwrite:
        if not (job.recipe.fit and job.recipe.fit.out):
            raise InputError(f"job {job.id} saves no fitted model, so --overwrite has no meaning")
        job.replaces = seal_at(job.recipe.fit.out)
        job.write()
    if last.fingerprint and not job.recipe.steps and sees_data(job):
        refuse_changed(job, last, load_work(job).fingerprint())
    job.mark_cancelled(False)


def sees_data(job: Job) -> bool:
    """Where this machine does not see the data, the driver is the first to check them."""
    return all(is_there(outermost(place)) for place in job.recipe.places())


def cancel(job: Job) -> str:
    """Returns the job's status once it has stopped."""
    if (last := job.state()).status in ENDED:
        return last.status
    job.mark_cancelled(True)
    deadline = monotonic() + 4 * QUIET
    while job.is_alive() and monotonic() < deadline:
        pass
    if (last := job.state()).status not in ENDED:
        job.record(last.next("cancelled", reason=CANCELLED))  # no driver is there to say so
        attempt = Attempt(job, last)
        if outbox := attempt.outbox:
            attempt.run.end(Stopped(CANCELLED))
            outbox.post(attempt.run)
            outbox.flush(job.outbox_folder)
            outbox.close()
    return job.state().status


@contextmanager
def probe(place: str) -> Iterator[str]:
    """A passing file near a place. Another machine may have that folder, but not this file."""
    if is_url(place):
        yield "/".join(place.split("/")[:3])
        return
    folder = next(parent for parent in located(place).parents if parent.is_dir())
    with reaching(place, "write"), NamedTemporaryFile(dir=folder, prefix=".boxnorm-") as file:
        yield file.name


def explained(fault: str, probes: dict[str, str], job: Job) -> str:
    for name, place in probes.items():
        fault = fault.replace(f"see {name}", f"see the folder of {place}")
    if "cannot see" not in fault:
        return fault
    if any(fault.endswith(place) and not is_there(place) for place in job.inputs()):
        return f"{fault}, and nor can this machine; is it misspelt?"
    if job.id in fault:
        return f"{fault}; set BOXNORM_JOBS to a folder or URL that all machines share"
    is_database = job.tracking and fault.endswith(str(sqlite_file(job.tracking.uri)))
    advice = "set MLFLOW_TRACKING_URI to a server" if is_database else "use a shared path or a URL"
    return f"{fault}; {advice}"


def is_loopback(uri: str) -> bool:
    host = urlsplit(uri).hostname or ""
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"
