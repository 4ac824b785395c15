"""The MLflow UI, served on loopback."""

import os
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from tempfile import TemporaryFile
from time import sleep

from boxnorm.errors import TrackingError, without_login, without_secrets
from boxnorm.tracking.tracker import Tracker

HOST = "127.0.0.1"


@contextmanager
def serving(tracker: Tracker, port: int | None) -> Iterator[tuple[str, subprocess.Popen[bytes]]]:
    """The experiment's address, and the server's process. Without a `port`, 5000 or a free one."""
    port = claim(port) if port is not None else claim(5000, or_any=True)
    command = [sys.executable, "-m", "mlflow", "server"]
    # One process and no job runners: a fifth of the start-up time and the memory.
    command += ["--host", HOST, "--port", str(port), "--workers", "1"]
    environment = os.environ | {
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_MODEL_CATALOG_URI": "",  # or it fetches a catalogue of language models
        "MLFLOW_BACKEND_STORE_URI": tracker.uri,  # every user can read a command line
    }
    with TemporaryFile() as output:
        server = subprocess.Popen(
            command, env=environment, stdout=output, stderr=output, start_new_session=True
        )
        try:
            while not is_listening(port):
                if server.poll() is not None:
                    output.seek(0)
                    last = output.read().decode(errors="replace").strip().rpartition("\n")[2]
                    raise TrackingError(f"the MLflow server stopped: {without_secrets(last)}")
                sleep(0.2)
            yield page(f"http://{HOST}:{port}", tracker), server
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGTERM)
            server.wait()


def page(server: str, tracker: Tracker) -> str:
    """The experiment's runs. Unless told, the UI opens in its view for language models."""
    runs = f"experiments/{tracker.experiment_id}/runs?workflowType=machine_learning"
    return f"{without_login(server).rstrip('/')}/#/{runs}"


def claim(port: int, or_any: bool = False) -> int:
    try:
        with socket.create_server((HOST, port)) as probe:
            return int(probe.getsockname()[1])
    except (OSError, OverflowError) as error:
        if or_any:
            return claim(0)
        raise TrackingError(f"cannot listen on port {port}: {error}") from None


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
