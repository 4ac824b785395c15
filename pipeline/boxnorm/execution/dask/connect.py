"""Getting a Dask client: to a running scheduler, or to a cluster started here."""

import logging
import re
import signal
import socket
import ssl
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import current_thread, main_thread
from typing import Any

import dask
from dask.utils import parse_bytes
from distributed import Client, LocalCluster, Security
from distributed.system import MEMORY_LIMIT
from distributed.versions import VersionMismatchWarning

from boxnorm.errors import ClusterError, InputError

log = logging.getLogger("boxnorm")

LEAST_MEMORY = 400e6  # bytes; its libraries alone take over half of that
CONNECT_WAIT = 4  # seconds

# Dask's watch on itself wakes each process hundreds of times a second, on the cores that the
# workers need.
LOW_OVERHEAD = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system-monitor.interval": "2s",
    "distributed.admin.system-monitor.disk": False,
    "distributed.admin.system-monitor.gil.enabled": False,
}
# By default any web site that is open in the user's browser may read the dashboard's live data.
ORIGINS = "distributed.scheduler.dashboard.bokeh-application.allow_websocket_origin"


def connect(address: str) -> Client:
    """Certificates for a tls:// address come from Dask's configuration."""
    secure = address.startswith("tls://")
    try:
        security: Any = Security()
        if secure and not (security.tls_ca_file and security.tls_client_cert):
            raise ClusterError(
                f"the scheduler at {address} admits only clients with its cluster's certificate, "
                "and this one has none; source the file client.env from `boxnorm certificates`"
            )
        if security.require_encryption and address.rpartition("://")[0] == "tcp":
            raise ClusterError(
                f"{address} is not a tls:// address, and Dask is set to require encryption, as "
                "client.env sets it; unset DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION to use it"
            )
        # `node_checks` says in one line which differences matter.
        with warnings.catch_warnings(action="ignore", category=VersionMismatchWarning):
            return Client(address, timeout=CONNECT_WAIT, security=security, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ClusterError(
            f"cannot reach a Dask scheduler at {address}: {failure_reason(error, secure)}"
        ) from None


def failure_reason(error: BaseException, secure: bool) -> str:
    while error.__cause__:
        error = error.__cause__
    if isinstance(error, ssl.SSLCertVerificationError) or "CERTIFICATE_VERIFY" in str(error):
        return "its certificate and this client's are not from the same authority"
    was_closed = re.search("Stream is closed|ConnectionReset|SSL", repr(error))
    if was_closed and "Refused" not in repr(error):
        return (
            "it refused this client's certificate" if secure else "it hung up; does it use tls://?"
        )
    return str(error).partition("\n")[0].rpartition(": ")[2] or "it does not answer"


@contextmanager
def local_cluster(workers: int, memory: str | None = None) -> Iterator[Client]:
    """A client to `workers` processes of one thread each. Nothing listens beyond loopback.

    `memory` is each one's limit, such as "4GB". By default they share the machine's. Dask's
    dashboard is at the client's `dashboard_link`.
    """
    with ExitStack() as stack:
        try:
            limit = parse_bytes(memory) if memory else MEMORY_LIMIT // workers
        except ValueError:
            limit = 0
        if limit < LEAST_MEMORY:
            raise InputError(f"a worker needs a memory limit from 400MB up; got {memory or limit}")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        origins = {ORIGINS: [f"127.0.0.1:{port}", f"localhost:{port}"]}
        with ignoring_ctrl_c(), dask.config.set(LOW_OVERHEAD | origins):
            cluster = LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                memory_limit=limit,
                host="127.0.0.1",
                dashboard_address=f"127.0.0.1:{port}",  # or else HTTP listens on every interface
                silence_logs=logging.CRITICAL,
                # Where Dask is set to require TLS, the configured keys are another cluster's.
                security=Security.temporary() if Security().require_encryption else None,
            )
            stack.enter_context(cluster)
        log.info(f"Dask's dashboard is at {cluster.dashboard_link}")
        yield stack.enter_context(Client(cluster, set_as_default=False, direct_to_workers=True))


@contextmanager
def ignoring_ctrl_c() -> Iterator[None]:
    """Processes started meanwhile go on ignoring it, so that this one can close them in order."""
    if current_thread() is not main_thread():  # only that one may handle signals
        yield
        return
    before = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
