"""A scheduler, workers and an MLflow server on this machine, on loopback alone.

python infra/local.py up      start them, and print how to use them
python infra/local.py down    stop them; runs and jobs stay in the folder
"""

import argparse
import json
import os
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from time import monotonic, sleep

import dask
import psutil
from distributed.system import MEMORY_LIMIT

from boxnorm.data.parallel import usable_cores
from boxnorm.execution.dask.connect import connect
from boxnorm.tracking.ui import claim, is_listening

NODE = Path(__file__).resolve().with_name("node.sh")
WAIT = 120  # seconds


def up(folder: Path, workers: int) -> None:
    if running(folder):
        sys.exit(f"The cluster in {folder} is up already.")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    ports = {"scheduler": claim(8786, or_any=True), "mlflow": claim(5000, or_any=True)}
    settings = {
        "DASK_SCHEDULER_ADDRESS": f"tcp://127.0.0.1:{ports['scheduler']}",
        "MLFLOW_TRACKING_URI": f"http://127.0.0.1:{ports['mlflow']}",
        "BOXNORM_JOBS": str(folder / "jobs"),
        "DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION": "False",  # another cluster may have set it
    }
    memory = MEMORY_LIMIT // workers
    commands = {
        "scheduler": ["--port", ports["scheduler"]],
        "worker": ["--nworkers", workers, "--nthreads", 1, "--memory-limit", memory],
        "mlflow": ["--port", ports["mlflow"], "--backend-store-uri", "sqlite:///mlflow.db"],
    }
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    local = {"PATH": path, "BOXNORM_HOST": "127.0.0.1", "BOXNORM_TLS": ""}
    local["BOXNORM_DASHBOARD"] = dashboard = str(claim(8787, or_any=True))
    started = {}
    try:
        for role, flags in commands.items():
            with (folder / f"{role}.log").open("ab") as log:
                started[role] = psutil.Popen(
                    [NODE, role, *map(str, flags)],
                    cwd=folder,
                    env=os.environ | settings | local,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            births = {process.pid: process.create_time() for process in started.values()}
            (folder / "processes.json").write_text(json.dumps(births))
        deadline = monotonic() + WAIT
        for role, port in ports.items():
            while not is_listening(port):
                if started[role].poll() is not None or monotonic() > deadline:
                    sys.exit(f"The {role} did not start; see {folder / role}.log")
                sleep(0.2)
        dask.config.set(distributed__comm__require_encryption=False)
        with connect(settings["DASK_SCHEDULER_ADDRESS"]) as client:
            client.wait_for_workers(workers, timeout=WAIT)
    except BaseException:
        down(folder)
        raise
    lines = (f"export {name}={shlex.quote(value)}\n" for name, value in settings.items())
    (folder / "env").write_text("".join(lines))
    print(f"{workers} workers are up. Dask's dashboard is at http://127.0.0.1:{dashboard}/status")
    print(f"and MLflow at {settings['MLFLOW_TRACKING_URI']}. Now:")
    print(f"    source {shlex.quote(str(folder / 'env'))}\n    boxnorm submit RECIPE")


def down(folder: Path) -> None:
    leaders = running(folder)
    everyone = [*leaders, *(child for p in leaders for child in p.children(recursive=True))]
    for stop in (signal.SIGTERM, signal.SIGKILL):
        for process in everyone:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(stop)
        _, everyone = psutil.wait_procs(everyone, timeout=10)
    (folder / "processes.json").unlink(missing_ok=True)
    print("Stopped." if leaders else f"Nothing is running from {folder}.")


def running(folder: Path) -> list[psutil.Process]:
    """Those that `up` started. The time of birth tells them from later holders of their ids."""
    found, record = [], folder / "processes.json"
    for pid, birth in json.loads(record.read_text()).items() if record.exists() else ():
        with suppress(psutil.NoSuchProcess):
            if abs((process := psutil.Process(int(pid))).create_time() - birth) < 2:
                found.append(process)
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("action", choices=["up", "down"])
    parser.add_argument("--folder", type=Path, default="boxnorm-cluster", help="[boxnorm-cluster]")
    parser.add_argument("--workers", type=int, default=usable_cores(), help="[one for each core]")
    args = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that `up` stops what it started
    up(args.folder.resolve(), args.workers) if args.action == "up" else down(args.folder.resolve())
