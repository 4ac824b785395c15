import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock
from urllib.request import urlopen

import psutil
import pytest

import boxnorm
from boxnorm.fitting.listeners import Listener
from boxnorm.tracking.tracker import Tracker, import_mlflow
from samples import FIXED, FIXED_FLAGS, planted, write_ratings


@pytest.fixture(autouse=True)
def ratings(own_folder):
    write_ratings("ratings.csv", *planted())


def test_a_run_holds_the_chosen_settings_the_errors_and_the_curves(run, mlflow_client):
    flags = ["--k", "2", "--a", "0.01", "--lam", "0.05,0.5", "--rank", "none", "--pattern", "0"]
    result = json.loads(run("fit", "ratings.csv", "--holdout", 0.2, "--json", *flags)[1])
    tracked = mlflow_client.get_run(result["run_id"])
    params, metrics = tracked.data.params, tracked.data.metrics
    assert tracked.info.status == "FINISHED"
    for name in ("norm", "lam", "k", "a", "rank", "seed"):
        assert params[name] == str(result[name])
    assert (params["version"], len(params["fingerprint"])) == (boxnorm.__version__, 32)
    for name in ("test_rmse", "test_mae", "test_nmae", "validation_rmse", "objective", "gap"):
        assert metrics[name] == result[name]
    for name, length in {
        "gap": result["rounds"] + 1,
        "objective": result["rounds"] + 1,
        "trial/rmse": 2,
    }.items():
        assert [m.step for m in mlflow_client.get_metric_history(result["run_id"], name)] == list(
            range(length)
        )
    assert os.environ["MLFLOW_DISABLE_TELEMETRY"] == "true"


def test_estimators_track_only_after_autolog(mlflow_client):
    def runs():
        return mlflow_client.search_runs(
            [e.experiment_id for e in mlflow_client.search_experiments()]
        )

    boxnorm.MatrixCompletion(**FIXED).fit("ratings.csv")
    assert not runs()
    boxnorm.autolog()
    try:
        model = boxnorm.MatrixCompletion(**FIXED).fit("ratings.csv")
    finally:
        boxnorm.autolog(disable=True)
    boxnorm.MatrixCompletion(**FIXED).fit("ratings.csv")
    assert [run.data.metrics["objective"] for run in runs()] == [model.objective_]


def test_an_interrupted_fit_is_marked(run, mlflow_client, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Listener, "on_round", interrupt)
    assert run("fit", "ratings.csv", *FIXED_FLAGS)[0] == 130
    assert [tracked.info.status for tracked in mlflow_client.search_runs(["1"])] == ["KILLED"]


def test_a_store_that_fails_in_mid_fit_does_not_lose_the_model(run, mlflow_client, monkeypatch):
    def refuse(*_, **__):
        raise OSError("gone")

    with monkeypatch.context() as broken:
        broken.setattr(import_mlflow().MlflowClient, "log_batch", refuse)
        status, _, err = run("fit", "ratings.csv", "--out", "model", *FIXED_FLAGS)
    assert (status, err.count("gone")) == (0, 1)
    assert boxnorm.load("model").converged_

    assert run("jobs")[0] == 0  # the next command delivers
    (tracked,) = mlflow_client.search_runs(["1"])
    assert tracked.info.status == "FINISHED"
    assert tracked.data.metrics["objective"] == boxnorm.load("model").objective_
    assert not list(Path("boxnorm-jobs").rglob("*.json"))


@pytest.mark.parametrize("password", ["secret", "secret/secret", "x/secret@secret?secret #secret"])
def test_a_dead_server_is_named_without_its_password_and_the_fit_goes_on(
    run, monkeypatch, password
):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv(
            "MLFLOW_TRACKING_URI", f"http://ann:{password}@127.0.0.1:{closed.getsockname()[1]}"
        )
        status, out, err = run("fit", "ratings.csv", "--json", *FIXED_FLAGS)
    (waiting,) = Path("boxnorm-jobs").rglob("*.json")
    assert (status, json.loads(out)["run_id"]) == (0, None)
    assert "MLflow at http://127.0.0.1" in err
    assert "secret" not in err + waiting.read_text()


@pytest.mark.slow
def test_a_server_that_never_answers_does_not_hold_up_the_fit(run, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "3600")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{silent.getsockname()[1]}")
        status, _, err = run("fit", "ratings.csv", "--out", "model", *FIXED_FLAGS)
    assert (status, "is slow to answer" in err) == (0, True)
    assert boxnorm.load("model").converged_


@pytest.mark.slow
def test_the_ui_serves_the_run_on_loopback_and_stops(run, mlflow_client):
    run_id = json.loads(run("fit", "ratings.csv", "--json", *FIXED_FLAGS)[1])["run_id"]
    command = [sys.executable, "-m", "boxnorm", "ui", "--json", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as ui:
        try:
            server = json.loads(ui.stdout.readline())["url"].partition("/#")[0]
            with urlopen(f"{server}/api/2.0/mlflow/runs/get?run_id={run_id}", timeout=60) as reply:
                assert json.load(reply)["run"]["info"]["status"] == "FINISHED"
            children = psutil.Process(ui.pid).children(recursive=True)
            listening = [s for p in children for s in p.net_connections() if s.status == "LISTEN"]
            assert {s.laddr.ip for s in listening} == {"127.0.0.1"}
            # The store's URI may hold a password.
            assert not [p for p in children if "mlflow.db" in " ".join(p.cmdline())]
        finally:
            ui.send_signal(signal.SIGTERM)
    _, alive = psutil.wait_procs(children, timeout=10)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)


def test_tracking_and_publishing_leave_the_settings_of_the_process_alone(run, mlflow_client):
    def settings():
        return {name: os.environ[name] for name in os.environ if name.startswith("MLFLOW_")}

    for name in settings().keys() - {"MLFLOW_DISABLE_TELEMETRY"}:
        del os.environ[name]
    before = settings()
    boxnorm.autolog()
    try:
        model = boxnorm.MatrixCompletion(**FIXED).fit("ratings.csv")
    finally:
        boxnorm.autolog(disable=True)
    boxnorm.publish(model)
    assert run("jobs")[0] == 0
    assert settings() == before


def test_on_databricks_an_experiment_lies_in_the_users_own_folder(monkeypatch):
    store, answer = Mock(), Mock(ok=True, json=lambda: {"userName": "ann@example.org"})
    store.get_experiment_by_name.return_value = None
    monkeypatch.setattr(import_mlflow(), "MlflowClient", lambda uri: store)
    monkeypatch.setattr("mlflow.utils.databricks_utils.get_databricks_host_creds", Mock())
    monkeypatch.setattr("mlflow.utils.rest_utils.http_request", lambda *_: answer)
    for given, made in {None: "/Users/ann@example.org/boxnorm", "/Team/a": "/Team/a"}.items():
        Tracker("databricks://profile", given)
        assert store.create_experiment.call_args.args[0] == made
    answer.ok = False
    with pytest.raises(boxnorm.TrackingError, match="name the experiment by its path"):
        Tracker("databricks", None)
