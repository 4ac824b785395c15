"""The cluster from infra/local.py, and the other files there."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

from boxnorm.execution.connect import connect
from samples import planted, wait_until, write_ratings

INFRA = Path(__file__).parents[2] / "infra"
FIT = """
[data]
source = "cells.zarr"
[settings]
norm = "trace"
lam = 10
rank = 8
pattern = 0
"""
ENDLESS = FIT.replace("rank = 8", 'rank = "none"') + "tol = 1e-300\nmax_iter = 1000000\n"


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    command = [sys.executable, INFRA / "local.py", "--folder", folder, "--workers", "2"]
    subprocess.run([*command, "up"], check=True)
    leaders = map(psutil.Process, map(int, json.loads((folder / "processes.json").read_text())))
    processes = [one for leader in leaders for one in (leader, *leader.children(recursive=True))]
    try:
        yield (
            dict(line[7:].split("=") for line in (folder / "env").read_text().splitlines()),
            processes,
        )
    finally:
        subprocess.run([*command, "down"], check=True)
    assert not [p for p in processes if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]


@pytest.fixture
def cluster(started, own_folder, monkeypatch, run):
    for name, value in started[0].items():
        monkeypatch.setenv(name, value)
    run("ingest", write_ratings("ratings.csv", *planted(2000, 200)), "cells.zarr")
    with connect(os.environ["DASK_SCHEDULER_ADDRESS"]) as client:
        yield client


def is_idle(client):
    def running(dask_worker):
        return len(dask_worker.state.executing) + len(dask_worker.state.tasks)

    tasks = client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))
    return not tasks and not any(client.run(running).values())


@pytest.mark.slow
def test_it_listens_on_loopback_alone(started):
    sockets = [s for p in started[1] for s in p.net_connections() if s.status == "LISTEN"]
    assert {s.laddr.ip for s in sockets} == {"127.0.0.1"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "recipe", [ENDLESS + "[fit]", "repeats = 9" + ENDLESS], ids=["fit", "sweep"]
)
def test_cancel_stops_work_that_would_never_end(cluster, run, recipe):
    Path("endless.toml").write_text(recipe)
    job = run("submit", "endless.toml")[1].strip()
    wait_until(lambda: any(sign in run("logs", job)[1] for sign in ("round 2", "0 of 9")))
    assert "is still running" in run("resume", job)[2]
    assert json.loads(run("cancel", job, "--json")[1])["status"] == "cancelled"
    wait_until(lambda: is_idle(cluster), seconds=5)


@pytest.mark.slow
def test_twenty_jobs_leave_memory_flat(cluster, run):
    def used():
        import gc

        import psutil

        from boxnorm.execution.allocator import trim

        gc.collect()
        trim()
        return psutil.Process().memory_info().rss / 1e6

    Path("fit.toml").write_text(FIT + "[fit]")
    history = []
    for _ in range(20):
        assert run("logs", run("submit", "fit.toml")[1].strip(), "--follow")[0] == 0
        wait_until(lambda: is_idle(cluster))
        history.append([cluster.run_on_scheduler(used), *cluster.run(used).values()])
    # A worker's first turn as a driver imports MLflow: one step up. A leak is a step every time.
    for series in zip(*history, strict=True):
        assert np.sort(np.diff(series[2:]))[:-2].sum() < 10, series


def test_a_node_refuses_to_leave_loopback_in_the_clear():
    environment = os.environ | {"BOXNORM_HOST": "0.0.0.0"}
    done = subprocess.run([INFRA / "node.sh", "scheduler"], env=environment, capture_output=True)
    assert (done.returncode, b"set BOXNORM_TLS" in done.stderr) == (1, True)


def test_keys_are_private_and_never_replaced(run):
    assert run("certificates", "tls", "--host", "10.0.0.1", "--host", "mlflow.example")[0] == 0
    assert {file.stat().st_mode & 0o777 for file in Path("tls").iterdir()} == {0o600}
    assert "name a new folder" in run("certificates", "tls")[2]
    assert "host's name" in run("certificates", "other", "--host", "https://mlflow:5000")[2]


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="needs docker-compose")
def test_compose_takes_its_file_and_has_no_password_of_its_own():
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    subprocess.run([INFRA / "prepare.sh", "secrets"], env=environment, check=True)
    command = ["docker-compose", "-f", INFRA / "compose.yaml"]
    assert subprocess.run([*command, "config"], capture_output=True).returncode
    full = [*command, "--env-file", "secrets/compose.env", "config", "--format", "json"]
    services = json.loads(subprocess.check_output(full))["services"]
    assert {port["host_ip"] for s in services.values() for port in s.get("ports", ())} == {
        "127.0.0.1"
    }
    assert len(services["postgres"]["environment"]["POSTGRES_PASSWORD"]) == 40
