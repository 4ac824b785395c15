"""The cluster from infra/local.py, and the other files there."""

import json
import os
import re
import shutil
import signal
import ssl
import subprocess
import sys
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.metadata import version
from pathlib import Path
from threading import Thread

import numpy as np
import psutil
import pytest
import requests
import yaml
from packaging.version import Version

from boxnorm import TrackingError
from boxnorm.execution.dask.connect import connect
from boxnorm.tracking.tracker import Tracker
from boxnorm.tracking.ui import claim, is_listening
from samples import FIXED_FLAGS, planted, wait_until, write_ratings

INFRA = Path(__file__).parents[2] / "infra"
PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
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
    said = subprocess.run([*command, "up"], check=True, stdout=subprocess.PIPE, text=True).stdout
    leaders = map(psutil.Process, map(int, json.loads((folder / "processes.json").read_text())))
    processes = [one for leader in leaders for one in (leader, *leader.children(recursive=True))]
    try:
        assert "bokeh" in requests.get(re.search(r"dashboard is at (\S+)", said)[1]).text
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

        from boxnorm.execution.dask.allocator import trim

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
    environment = os.environ | {"PATH": PATH}
    subprocess.run([INFRA / "prepare.sh", "secrets"], env=environment, check=True)
    command = ["docker-compose", "-f", INFRA / "compose.yaml"]
    assert subprocess.run([*command, "config"], capture_output=True).returncode
    full = [*command, "--env-file", "secrets/compose.env", "config", "--format", "json"]
    services = json.loads(subprocess.check_output(full))["services"]
    assert {port["host_ip"] for s in services.values() for port in s.get("ports", ())} == {
        "127.0.0.1"
    }
    assert len(services["postgres"]["environment"]["POSTGRES_PASSWORD"]) == 40
    assert services["scheduler"]["build"]["args"]["PYTHON"] == "{}.{}".format(*sys.version_info)


def sourced(file):
    """The environment after `source file`."""
    printed = subprocess.check_output(["bash", "-euc", f"source {file}; env -0"], text=True)
    return dict(line.split("=", 1) for line in printed.split("\0") if line)


@contextmanager
def node(*arguments, port, **settings):
    environment = os.environ | {"PATH": PATH} | settings
    process = subprocess.Popen([INFRA / "node.sh", *arguments], env=environment, process_group=0)
    try:
        wait_until(lambda: process.poll() is not None or is_listening(port))
        yield
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def https_mlflow(folder):
    """The address of a stand-in for MLflow, with the certificate in that folder."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"experiment": {"experiment_id": "7", "lifecycle_stage": "active"}}')

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(f"{folder}/node.pem")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"https://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.mark.parametrize("own", ["REQUESTS_CA_BUNDLE", "MLFLOW_TRACKING_SERVER_CERT_PATH", None])
def test_a_clusters_certificates_add_to_those_that_were_trusted(run, monkeypatch, tmp_path, own):
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    for folder in ("cluster", "own", "stranger"):
        run("certificates", folder)
    if own:
        monkeypatch.setenv(own, str(tmp_path / "own/ca.pem"))
    else:  # it stands for a public authority
        monkeypatch.setattr("certifi.where", lambda: "own/ca.pem")
        shutil.rmtree("cluster")
        run("certificates", "cluster")
    for name, value in sourced("cluster/client.env").items():
        if name.startswith(("MLFLOW_", "REQUESTS_")):
            monkeypatch.setenv(name, value)
    for folder in ("cluster", "own"):
        with https_mlflow(folder) as uri:
            assert Tracker(uri, None).experiment_id == "7"
    cause = "TLS: .*certificate verify failed: unable to get local issuer certificate$"
    with https_mlflow("stranger") as uri, pytest.raises(TrackingError, match=cause):
        Tracker(uri, None)


@pytest.mark.slow
def test_local_workers_start_beside_a_clusters_certificates(run):
    run("certificates", "tls")
    write_ratings("ratings.csv", *planted())
    fit = [sys.executable, "-m", "boxnorm", "fit", "ratings.csv", "--no-tracking", *FIXED_FLAGS]
    options = {"env": sourced("tls/client.env"), "capture_output": True, "text": True}
    done = subprocess.run([*fit, "--workers", "2", "--json"], **options)
    assert json.loads(done.stdout)["converged"], done.stderr
    done = subprocess.run([*fit, "--scheduler", f"tcp://127.0.0.1:{claim(0)}"], **options)
    assert (done.stderr.count("\n"), "require encryption" in done.stderr) == (1, True)


@pytest.mark.slow
@pytest.mark.skipif(Version(version("mlflow")) < Version("3.19"), reason="needs the server extra")
def test_the_ui_lists_runs_under_each_host_and_for_no_other_site(run, mlflow_client, tmp_path):
    run(
        "certificates", "tls", "--host", "MLflow.example", "--host", "10.0.0.1", "--host", "fd00::1"
    )
    port = claim(0)
    flags = "--port", str(port), "--backend-store-uri", mlflow_client.tracking_uri

    def status(host):
        return requests.post(
            f"https://127.0.0.1:{port}/ajax-api/2.0/mlflow/runs/search",
            json={"experiment_ids": ["0"]},
            headers={"Origin": f"https://{host}"},
            cert="tls/client.pem",
            verify="tls/ca.pem",
        ).status_code

    with node("mlflow", *flags, port=port, BOXNORM_TLS=str(tmp_path / "tls")):
        for host in ("mlflow.example", "10.0.0.1", "[fd00::1]"):
            assert (status(host), status(f"{host}:5000")) == (200, 200)
        assert status("mlflow.example.org") == 403


@pytest.mark.parametrize("flag", ["--backend-store-uri {}", "--backend-store-uri={}"])
def test_a_database_password_is_on_no_servers_command_line(tmp_path, flag):
    Path("mlflow").write_text('#!/bin/sh\necho "$*"\necho "$MLFLOW_BACKEND_STORE_URI"')
    Path("mlflow").chmod(0o755)
    uri = "postgresql://ann:secret@db/runs?a=b"
    command = [INFRA / "node.sh", "mlflow", *flag.format(uri).split(), "--port", "1"]
    printed = subprocess.check_output(command, env={"PATH": f"{tmp_path}:{PATH}"}, text=True)
    assert printed.splitlines() == ["server --host 127.0.0.1 --workers 1 --port 1", uri]


@pytest.mark.slow
def test_the_kubernetes_operator_gets_an_answer_and_nothing_else_is_served():
    """Only a refusal over HTTP makes the operator go on to choose workers itself."""
    scheduler = yaml.safe_load((INFRA / "kubernetes.yaml").read_text())["spec"]["scheduler"]
    (container,) = scheduler["spec"]["containers"]
    (served,) = (p for p in scheduler["service"]["ports"] if p["name"] == "http-dashboard")
    (target,) = (
        p["containerPort"] for p in container["ports"] if p["name"] == served["targetPort"]
    )
    *arguments, address = container["args"]
    assert address == f"0.0.0.0:{target}"
    port, settings = claim(0), {entry["name"]: entry["value"] for entry in container["env"]}
    with node(*arguments, f"127.0.0.1:{port}", "--port", "0", port=port, **settings):
        url = f"http://127.0.0.1:{port}"
        assert requests.get(f"{url}/health").ok
        assert not requests.post(f"{url}/api/v1/retire_workers", json={"n": 1}).ok
        for page in ("json/identity.json", "info/main/workers.html", "metrics"):
            assert requests.get(f"{url}/{page}").status_code == 404


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGHUP], ids=lambda stop: stop.name)
def test_stopping_the_slurm_script_closes_its_cluster(tmp_path, stop):
    """dask-jobqueue cancels the batch jobs when its cluster closes."""
    Path("dask_jobqueue.py").write_text("""
from contextlib import contextmanager
from unittest.mock import Mock

@contextmanager
def SLURMCluster(**options):
    try:
        yield Mock()
    finally:
        print("closed")
""")
    with subprocess.Popen(
        [sys.executable, "-u", INFRA / "slurm.py", "tls"],
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(stop, signal.SIG_DFL),
    ) as script:
        script.stdout.readline()
        script.send_signal(stop)
        assert script.stdout.read().endswith(b"closed\n")
