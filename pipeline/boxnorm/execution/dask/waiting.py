"""Waiting for a cluster. A call to a frozen or cut-off node never returns, and never fails."""

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import Future, wait
from time import monotonic
from typing import Any

from distributed import Client

from boxnorm.errors import ClusterError
from boxnorm.execution.stopping import check
from boxnorm.settings.fields import POSITIVE

LOOK_EVERY = 0.5  # seconds


def patience() -> float:
    """For how many seconds a worker may be silent before its blocks go to the others."""
    return float(POSITIVE.check("BOXNORM_PATIENCE", os.environ.get("BOXNORM_PATIENCE", 30)))


def started(client: Client, method: Callable[..., Any], *args: Any, **options: Any) -> Future[Any]:
    """Calls a method of the client on its own event loop, where it does not block."""

    async def call() -> Any:
        return await method(*args, **options)

    loop: Any = client.loop
    return asyncio.run_coroutine_threadsafe(call(), loop.asyncio_loop)


def finished(client: Client, call: Future[Any], meanwhile: Callable[[], None]) -> Any:
    """The result. `meanwhile` ends the wait by raising."""
    try:
        while not wait([call], LOOK_EVERY).done:
            check()
            check_connection(client)
            meanwhile()
        return call.result()
    except Exception:
        check_connection(client)
        raise
    finally:
        call.cancel()


def waited(client: Client, method: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """The answer to a question that takes no time."""
    deadline = monotonic() + 10 * patience()

    def in_time() -> None:
        if monotonic() > deadline:
            raise ClusterError("the scheduler has stopped answering")

    check_connection(client)
    try:
        return finished(client, started(client, method, *args, **options), in_time)
    except OSError as error:
        raise ClusterError("the connection to the scheduler is lost") from error


def check_connection(client: Client) -> None:
    if client.status != "running":
        raise ClusterError("the connection to the scheduler is lost") from None
