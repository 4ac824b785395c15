"""Waiting for a cluster. A call to a frozen or cut-off node never returns, and never fails."""

import asyncio
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from time import monotonic
from typing import Any

from distributed import Client, KilledWorker
from distributed.client import FutureCancelledError

from boxnorm.errors import ClusterError
from boxnorm.execution.stopping import check
from boxnorm.settings.fields import POSITIVE

POLL_EVERY = 0.5  # seconds
LOSING_WORKERS = "a task keeps losing its workers, which may be short of memory"

PendingCall = Future[Any]  # from `start_call`; not a Dask future


def patience() -> float:
    """For how many seconds a worker may be silent before its blocks go to the others."""
    return float(POSITIVE.check("BOXNORM_PATIENCE", os.environ.get("BOXNORM_PATIENCE", 30)))


def start_call(
    client: Client, method: Callable[..., Any], *args: Any, **options: Any
) -> PendingCall:
    """Calls a method of the client on its own event loop, where it does not block."""

    async def call() -> Any:
        return await method(*args, **options)

    loop: Any = client.loop
    return asyncio.run_coroutine_threadsafe(call(), loop.asyncio_loop)


def result_of(client: Client, call: PendingCall, meanwhile: Callable[[], None]) -> Any:
    """Wait for the call. `meanwhile` is run at every poll, and can end the wait by raising."""
    try:
        while not wait([call], POLL_EVERY).done:
            check()
            check_connection(client)
            meanwhile()
        return call.result()
    except Exception:
        check_connection(client)
        raise
    finally:
        call.cancel()


def ask(client: Client, method: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Call a method that should answer at once, and give up if it does not."""
    deadline = monotonic() + 10 * patience()

    def in_time() -> None:
        if monotonic() > deadline:
            raise ClusterError("the scheduler has stopped answering")

    check_connection(client)
    try:
        return result_of(client, start_call(client, method, *args, **options), in_time)
    except OSError as error:
        raise ClusterError("the connection to the scheduler is lost") from error


@contextmanager
def explaining_failures() -> Iterator[None]:
    """Turns what Dask raises for a task that it has given up into a `ClusterError`."""
    try:
        yield
    except KilledWorker:
        raise ClusterError(LOSING_WORKERS) from None
    except FutureCancelledError as error:
        raise ClusterError(f"the cluster cancelled the work: {error.reason}") from None


def check_connection(client: Client) -> None:
    if client.status != "running":
        raise ClusterError("the connection to the scheduler is lost") from None
