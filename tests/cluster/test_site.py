"""Jobs on a cluster of separate machines, some of which fail."""

import json
import os
import re
import shutil
import signal
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pytest

from array_samples import labelled, with_holes, write_group
from namespaces import ADDRESS, MACHINES, SCHEDULER, Site
from samples import FIXED_FLAGS, planted, wait_until, write_ratings

pytestmark = pytest.mark.slow

TOL = 1e-4
SHARDS = {"chunks": (50, 100), "shards": (200, 300)}
RECIPE = f"""
[data]
source = "s3://boxnorm/planted.zarr"
[fit]
holdout = 0.1
[settings]
norm = "k-support"
k = 2
lam = [0.3, 0.003]
rank = "none"
pattern = 0
cv = 0.1
tol = {TOL}
"""


@pytest.fixture(scope="module")
def site():
    tools = [tool for tool in ("ip", "weed", "postgres") if not shutil.which(tool)]
    if tools or os.geteuid():
        assert "BOXNORM_NEEDS_SITE" not in os.environ
        pytest.skip("needs root, iproute2, SeaweedFS and PostgreSQL")
    data = os.environ.get("BOXNORM_DATA")
    with TemporaryDirectory(prefix="site-") as root:
        site = Site(Path(root), data and Path(__file__).parents[2].joinpath(data).resolve())
        try:
            site.build()
            write_ratings(site.root / "laptop/planted.csv", *planted(600, 300, 8, density=0.2))
            (site.root / "laptop/fit.toml").write_text(RECIPE)
            site.boxnorm(
                "ingest", "planted.csv", "s3://boxnorm/planted.zarr", "--block-cells", 9000
            )
            yield site
        finally:
            site.tear_down()
            if kept := os.environ.get("BOXNORM_SITE_LOGS"):
                for log in site.root.glob("*.log"):
                    shutil.copy(log, kept)


@pytest.fixture(scope="module")
def undisturbed(site):
    job = site.boxnorm("submit", "fit.toml")["job"]
    result = site.boxnorm("logs", job, "--follow")["result"]
    return result | site.boxnorm("predict", result["model"], "planted.csv")


@pytest.fixture
def under_way(site, undisturbed):
    """A job in its final solve, the worker that drives it, and the other."""
    job = site.boxnorm("submit", "fit.toml", "--checkpoint-every", 0)["job"]
    with site.follow(job) as log:
        driver = re.search(r"attempt on (\w+)", log.stdout.readline())[1]
        next(line for line in log.stdout if "round 1:" in line)
        site.brake(True)
        log.kill()
    yield job, driver, "worker2" if driver == "worker1" else "worker1"
    site.brake(False)
    site.heal()


def ends_as(undisturbed, site, job):
    """Checks the result, the model and the one run. Returns the log."""
    site.brake(False)
    ended = site.boxnorm("logs", job, "--follow")
    result = ended["result"]
    assert (result["stop_reason"], result["lam"]) == ("gap", undisturbed["lam"])
    assert result["objective"] == pytest.approx(undisturbed["objective"], rel=TOL)
    assert result["test_rmse"] == pytest.approx(undisturbed["test_rmse"], rel=1e-3)
    loaded = f"import boxnorm; print(boxnorm.load({result['model']!r}).objective_)"
    assert float(site.user("python", "-c", loaded)) == result["objective"]
    found = site.boxnorm("predict", result["model"], "planted.csv")["prediction"]
    assert found == pytest.approx(undisturbed["prediction"], abs=0.05)
    (run,) = site.runs(job)
    assert (run["status"], run["objective"]) == ("FINISHED", result["objective"])
    return "\n".join(ended["log"])


def test_an_array_on_s3_is_read_and_written_by_the_workers(site):
    matrix = with_holes(600, 300)
    write_group(site.root / "laptop/rain.zarr", labelled(matrix).drop_vars("station"), SHARDS)
    upload = "import s3fs; s3fs.S3FileSystem().put('rain.zarr', 'boxnorm/', recursive=True)"
    site.user("python", "-c", upload)
    model, there = "s3://boxnorm/rain.model", ("--scheduler", SCHEDULER)
    fixed = *FIXED_FLAGS, "--lam", 30, "--no-tracking"
    site.boxnorm("fit", "s3://boxnorm/rain.zarr", *fixed, "--out", model, *there)
    site.boxnorm("ingest", "s3://boxnorm/rain.zarr", "s3://boxnorm/rain.store", *there)
    site.boxnorm("complete", model, "--out", "s3://boxnorm/full.zarr", *there)
    read = "import xarray; print(xarray.open_zarr('s3://boxnorm/full.zarr').rain.values.tolist())"
    full, seen = np.array(json.loads(site.user("python", "-c", read))), ~np.isnan(matrix)
    assert np.array_equal(full[seen], matrix[seen]) and np.isfinite(full).all()


def test_movielens_is_submitted_and_left(site, real_data):
    site.boxnorm("ingest", real_data / "ml-1m/ratings.csv.gz", "s3://boxnorm/ml-1m.zarr")
    recipe = Path(__file__).parents[2] / "conf/single-fit.toml"
    places = "--data", "s3://boxnorm/ml-1m.zarr", "--out", "s3://boxnorm/ml-1m.model"
    job = site.boxnorm("submit", recipe, *places)["job"]

    def listed():  # from another machine than the one that sent it
        return next(j for j in site.boxnorm("jobs", machine="s3")["jobs"] if j["job"] == job)

    assert listed()["status"] in ("queued", "running")
    result = site.boxnorm("logs", job, "--follow", machine="s3")["result"]
    (run,) = site.runs(job)
    assert (listed()["status"], run["status"], run["norm"]) == ("finished", "FINISHED", "box")
    assert run["test_rmse"] == result["test_rmse"] < 0.83
    (site.root / "laptop/pairs.csv").write_text("userId,movieId\n1,1193\n")
    assert 3.5 < site.boxnorm("predict", places[3], "pairs.csv")["prediction"][0] <= 5

    secret = re.search(r"SECRET_ACCESS_KEY=(\w+)", (site.root / "secrets/s3-keys.env").read_text())[
        1
    ]
    logs = [log.read_text() for log in site.root.glob("*.log")]
    assert secret not in json.dumps([logs, run, site.boxnorm("logs", job)])


def test_nothing_is_open_without_a_certificate(site):
    def refusal(*setup, address=SCHEDULER):
        command = "boxnorm", "submit", "fit.toml", "--data", "planted.csv", "--scheduler", address
        done = site.run("laptop", "env", "BOXNORM_JOBS=here", *setup, *command)
        assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
        return done.stderr

    assert "admits only clients with its cluster's certificate" in refusal()
    assert "does it use tls://?" in refusal(address="tcp://scheduler:8786")
    site.run("laptop", "boxnorm", "certificates", "other")
    tls = "DASK_DISTRIBUTED__COMM__TLS__"
    foreign = f"{tls}CLIENT__CERT=other/client.pem"
    assert "not from the same authority" in refusal(f"{tls}CA_FILE=other/ca.pem", foreign)
    assert "refused this client's certificate" in refusal(f"{tls}CA_FILE=tls/ca.pem", foreign)

    assert site.ask("https://s3:8333/boxnorm/") is None  # the certificate, without the keys
    greet = """
import socket, ssl, sys
context = ssl.create_default_context(cafile="tls/ca.pem")
context.check_hostname = False
context.set_alpn_protocols(["h2", "http/1.1"])
with context.wrap_socket(socket.create_connection(sys.argv[1:], timeout=10)) as secure:
    try:
        secure.send(b"GET / HTTP/1.0\\r\\n\\r\\n")
        print(secure.recv(100))
    except (ssl.SSLError, ConnectionError):
        print(b"")
"""
    for name in MACHINES[1:]:
        sockets = re.findall(
            r"LISTEN\s+\d+\s+\d+\s+(\S+):(\d+)", site.run(name, "ss", "-ltn").stdout
        )
        ports = [port for host, port in sockets if "127.0.0.1" not in host]
        assert ports
        for port in ports:
            answer = site.run("laptop", "python", "-c", greet, ADDRESS[name], port)
            assert answer.stdout == "b''\n", (name, port, answer.stderr)


@pytest.mark.parametrize("flag", ["--data", "--out", "--jobs"])
def test_a_path_on_the_laptop_is_refused_at_once(site, flag):
    path = "planted.csv" if flag == "--data" else "mine"
    done = site.run("laptop", *site.as_user("boxnorm", "submit", "fit.toml", flag, path))
    assert re.search(rf"on worker\d cannot see .*{path}", done.stderr)


def test_a_killed_worker(site, undisturbed, under_way):
    job, _, other = under_way
    site.kill(other)
    assert "now has 1 worker" in ends_as(undisturbed, site, job)


def test_a_killed_driver(site, undisturbed, under_way):
    job, driver, other = under_way
    site.kill(driver)
    assert re.search(f"attempt on {other}\n.*going on from", ends_as(undisturbed, site, job))


def test_a_killed_scheduler_and_a_resume(site, undisturbed, under_way):
    job, *workers = under_way
    site.kill("scheduler")
    for worker in workers:
        site.processes[worker].wait(timeout=120)  # Dask's workers end with their scheduler
    site.heal()
    site.boxnorm("resume", job)
    assert "going on from" in ends_as(undisturbed, site, job)


def test_a_partition_that_heals_at_once(site, undisturbed, under_way):
    job, driver, _ = under_way
    site.plug(driver, "down")
    time.sleep(3)
    site.plug(driver, "up")
    ends_as(undisturbed, site, job)


def test_a_driver_that_is_cut_off_until_another_has_taken_over(site, undisturbed, under_way):
    job, driver, other = under_way
    site.plug(driver, "down")
    with site.follow(job) as log:
        next(line for line in log.stdout if f"attempt on {other}" in line)
        log.kill()
    site.plug(driver, "up")
    ends_as(undisturbed, site, job)


def test_a_frozen_worker(site, undisturbed, under_way):
    job, _, other = under_way
    site.signal(other, signal.SIGSTOP)
    assert "now has 1 worker" in ends_as(undisturbed, site, job)


def test_every_task_run_twice(site, undisturbed, under_way):
    job = under_way[0]
    site.on_dask(f"""
def double():
    import functools
    from boxnorm.execution.dask import worker
    once = worker.run
    worker.run = functools.wraps(once)(lambda *args: (once(*args), once(*args))[1])
client.run(double)
from boxnorm.execution.dask.detached import detach
from boxnorm.experiments.jobs.control import drive
detach(client, drive, "s3://boxnorm/jobs/{job}", None, "laptop")
""")
    try:
        ends_as(undisturbed, site, job)
        assert "another attempt has taken over" in "".join(site.boxnorm("logs", job)["log"])
    finally:
        site.on_dask("""
def undo():
    from boxnorm.execution.dask import worker
    worker.run = worker.run.__wrapped__
client.run(undo)
""")


NIGHT = """
name = "films"
[ingest]
files = "{0}/today.csv"
store = "{0}/today.zarr"
[update]
model = "{0}/model"
[test]
file = "{0}/test.csv"
max_worsening = 0.05
[publish]
name = "films"
[predict]
pairs = "{0}/pairs"
out = "{0}/predictions.parquet"
[recommend]
out = "{0}/lists.parquet"
"""
# A worker's process is killed at three places in the code, and once at each, so no clock decides.
DYING = """
import functools, os, signal
from boxnorm.execution.dask import worker_pool
from boxnorm.experiments import single_fit
from boxnorm.io import table_parts
from boxnorm.storage.filesystem import is_there, located, remove
from boxnorm.tracking import publishing

def dies_after(module, name, applies=lambda *args: True):
    function = getattr(module, name)

    @functools.wraps(function)
    def dying(*args, **options):
        result = function(*args, **options)
        if applies(*args) and is_there(order := located(f"s3://boxnorm/night/die/{name}")):
            remove(order)
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    setattr(module, name, dying)

worker_pool.FIRST_WAIT, worker_pool.patience = 600, lambda: 600
dies_after(single_fit, "save_fit")
dies_after(publishing, "register")
dies_after(table_parts, "replace_file", lambda file, content: file.name == "1.arrow")
"""


def test_a_night_with_killed_workers_ends_as_on_one_machine(site):
    laptop, there = site.root / "laptop", "s3://boxnorm/night"
    pairs, values = planted(600, 100, density=0.2)
    share = np.arange(len(values)) % 10
    (laptop / "night/die").mkdir(parents=True)
    for name, lines in {"history": share > 1, "today": share == 1, "test": share == 0}.items():
        write_ratings(laptop / f"night/{name}.csv", pairs[lines], values[lines])
    asked = pd.DataFrame(pairs, columns=["user", "item"]).assign(day=share % 2)
    asked.to_parquet(laptop / "night/pairs", partition_cols=["day"])
    for name in ("save_fit", "register", "replace_file"):
        (laptop / "night/die" / name).write_text("once")
    (laptop / "there.toml").write_text(NIGHT.format(there))
    (laptop / "here.toml").write_text(
        NIGHT.format("night").replace('[publish]\nname = "films"', "")
    )
    site.boxnorm("fit", "night/history.csv", *FIXED_FLAGS, "--tol", TOL, "--out", "night/model")
    copy = "import s3fs, sys; getattr(s3fs.S3FileSystem(), sys.argv[1])(*sys.argv[2:], True)"
    site.user("python", "-c", copy, "put", "night", "boxnorm/")
    alone = site.boxnorm("submit", "here.toml", "--here", "--no-tracking")["steps"]

    site.on_dask(f"""
class Dying(distributed.WorkerPlugin):  # which the nanny's new processes get too
    def setup(self, worker):
        exec({DYING!r}, {{}})
client.register_plugin(Dying(), name="dying")
""")
    try:
        job = site.boxnorm("submit", "there.toml")["job"]
        ended = site.boxnorm("logs", job, "--follow")
    finally:
        site.on_dask("client.unregister_worker_plugin('dying')")
        for name in ("worker1", "worker2"):
            site.kill(name)
        site.heal()
    steps, log = ended["result"]["steps"], "\n".join(ended["log"])
    assert log.count("attempt on") >= 3 and "holds this update already" in log
    assert steps["ingest"]["fingerprint"] == alone["ingest"]["fingerprint"]
    for name in ("n_observed", "n_added", "n_replaced"):  # a second update would replace them all
        assert steps["update"][name] == alone["update"][name]
    assert steps["update"]["objective"] == pytest.approx(alone["update"]["objective"], rel=2 * TOL)
    assert steps["test"]["figures"] == pytest.approx(alone["test"]["figures"], rel=0.01)

    site.user("python", "-c", copy, "get", "boxnorm/night", "fetched")
    assert not [*laptop.glob("fetched/die/*"), *laptop.glob("fetched/.*/*")]
    found, expected = (
        pd.read_parquet(laptop / name / "predictions.parquet") for name in ("fetched", "night")
    )
    pd.testing.assert_frame_equal(found, expected, atol=0.1)
    site.boxnorm("recommend", f"{there}/model", "--out", "lists.parquet")
    found, expected = (pd.read_parquet(laptop / n / "lists.parquet") for n in ("fetched", "."))
    pd.testing.assert_frame_equal(found, expected)

    answer = site.ask("https://mlflow:5000/api/2.0/mlflow/model-versions/search")
    (version,) = json.loads(answer)["model_versions"]
    assert (version["run_id"], steps["publish"]["uri"]) == (
        steps["update"]["run_id"],
        "models:/films/1",
    )
    (run,) = site.runs(job)
    assert (run["status"], run["test/rmse"]) == ("FINISHED", steps["test"]["figures"]["test_rmse"])


def test_mlflow_down_for_the_whole_fit(site, undisturbed):
    site.kill("mlflow")
    job = site.boxnorm("submit", "fit.toml")["job"]
    assert site.boxnorm("logs", job, "--follow")["result"]["run_id"] is None
    for name in ("worker1", "worker2"):  # so that no driver is left to deliver
        site.kill(name)
    site.heal()
    assert site.runs(job) == []
    ends_as(undisturbed, site, job)


def test_cancel_stops_a_fit_and_resume_ends_it(site, undisturbed, under_way):
    job = under_way[0]
    assert site.boxnorm("cancel", job)["status"] == "cancelled"
    (run,) = site.runs(job)
    assert (run["status"], run["boxnorm.failure"]) == ("KILLED", "cancelled by `boxnorm cancel`")
    site.boxnorm("resume", job)
    ends_as(undisturbed, site, job)


def test_a_sweep_outlives_a_worker_and_its_driver(site):
    sweep = "repeats = 30\n" + RECIPE.replace("[fit]\nholdout = 0.1", "")
    (site.root / "laptop/sweep.toml").write_text(sweep)
    job = site.boxnorm("submit", "sweep.toml")["job"]
    with site.follow(job) as log:
        driver = re.search(r"attempt on (\w+)", log.stdout.readline())[1]
        for victim, done in (("worker2" if driver == "worker1" else "worker1", 2), (driver, 6)):
            next(line for line in log.stdout if f" {done} of 30" in line)
            site.kill(victim)
            site.start(victim)
        log.kill()
    result = site.boxnorm("logs", job, "--follow")["result"]
    assert result["lines"][0]["splits"] == 30
    wait_until(lambda: site.boxnorm("jobs") and site.runs(job)[0]["status"] == "FINISHED")
    query = {"experiment_ids": ["1"], "filter": "tags.`boxnorm.kind` = 'path'"}
    paths = site.ask("https://mlflow:5000/api/2.0/mlflow/runs/search", json.dumps(query))
    assert (len(site.runs(job)), len(json.loads(paths)["runs"])) == (1, 30)
