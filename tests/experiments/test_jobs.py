"""Jobs in the foreground, and on a cluster that behaves. tests/cluster has one that does not."""

import json
import re
import shutil
import tomllib
from pathlib import Path

import pandas as pd
import pytest

from boxnorm import InputError, load
from boxnorm.experiments import sweep_fit
from boxnorm.experiments.recipes import Recipe, read_recipe
from boxnorm.experiments.single_fit import Checkpointer
from choice_samples import choices
from samples import planted, related_tasks, wait_until, write_ratings

FLAGS = ["--norm", "trace", "--lam", "30,10,3", "--rank", "none", "--pattern", "0", "--cv", "0.2"]
RECIPE = """
[data]
source = "ratings.csv"  # was s3://ann:hunter2hunter2@bucket/ratings.csv
# the password is hunter2
[fit]
holdout = 0.1
[settings]
norm = "trace"
lam = [30, 10, 3]
rank = "none"
pattern = 0
cv = 0.2
"""


@pytest.fixture(autouse=True)
def files(own_folder):
    write_ratings("ratings.csv", *planted())
    Path("fit.toml").write_text(RECIPE)


def interrupted(run, monkeypatch, event, *arguments):
    """The id of a job that met Ctrl-C at its second trial or round."""

    def interrupt(_, record):
        if record.index == 1:
            raise KeyboardInterrupt

    with monkeypatch.context() as patched:
        patched.setattr(Checkpointer, event, interrupt)
        status, _, err = run("fit", *arguments)
    assert status == 130
    return re.search(r"`boxnorm resume (\S+)`", err)[1]


@pytest.mark.parametrize("event", ["on_trial", "on_round"])
def test_ctrl_c_leaves_a_checkpoint_and_the_run_goes_on(run, mlflow_client, monkeypatch, event):
    whole = json.loads(run("fit", "ratings.csv", *FLAGS, "--json", "--no-tracking")[1])
    assert not Path("boxnorm-jobs").exists()
    job = interrupted(run, monkeypatch, event, "ratings.csv", *FLAGS, "--out", "model")
    assert json.loads(run("jobs", "--json")[1])["jobs"][0]["status"] == "interrupted"

    home = Path("boxnorm-jobs").resolve()
    monkeypatch.chdir(home)  # the job's paths do not depend on the folder
    result = json.loads(run("resume", job, "--jobs", home, "--json")[1])
    assert result["objective"] == pytest.approx(whole["objective"], rel=1e-3)
    assert load("../model").objective_ == result["objective"]
    (tracked,) = mlflow_client.search_runs(["1"])
    assert (tracked.info.status, tracked.info.run_id) == ("FINISHED", result["run_id"])
    assert "boxnorm.failure" not in tracked.data.tags
    assert tracked.data.metrics["objective"] == result["objective"]
    assert len(mlflow_client.get_metric_history(result["run_id"], "trial/rmse")) == 3
    assert "going on from" in run("logs", job, "--jobs", home)[1]
    assert "has finished" in run("resume", job, "--jobs", home)[2]


def test_a_job_does_not_replace_a_model_that_was_updated_meanwhile(run, monkeypatch):
    command = "ratings.csv", *FLAGS, "--no-tracking", "--out", "model"
    run("fit", *command)
    job = interrupted(run, monkeypatch, "on_round", *command)
    Path("more.csv").write_text("user,item,rating\nnew,1,4\n")
    run("update", "model", "more.csv", "--no-tracking")
    assert "has been updated" in run("resume", job)[2]
    assert "new" in load("model").row_ids_
    assert run("resume", job, "--overwrite")[0] == 0
    assert "new" not in load("model").row_ids_
    assert run("logs", job)[1].count("trial 1:") == 1


def test_overwrite_spares_an_update_that_comes_during_the_fit(run, monkeypatch):
    command = "fit", "ratings.csv", *FLAGS, "--no-tracking", "--out", "model"
    run(*command)

    def update(_, trial):
        if trial.index == 0:
            load("model").partial_fit([["new", 1]], [4]).save("model")

    monkeypatch.setattr(Checkpointer, "on_trial", update)
    assert "has been updated" in run(*command, "--overwrite")[2]
    assert "new" in load("model").row_ids_


def test_a_job_keeps_its_permissions(run, monkeypatch):
    job = interrupted(
        run, monkeypatch, "on_round", "ratings.csv", *FLAGS, "--no-tracking", "--out", "m"
    )
    modes = {Path("boxnorm-jobs", job): 0o700, Path("boxnorm-jobs", job, "job.json"): 0o600}
    for path, mode in modes.items():
        path.chmod(mode)
    assert run("resume", job, "--overwrite")[0] == 0
    assert {path: path.stat().st_mode & 0o777 for path in modes} == modes


def test_a_multitask_fit_goes_on_too(run, monkeypatch):
    X, y, task, _ = related_tasks()
    pd.DataFrame(X, columns=list("abcd")).assign(shop=task, y=y).to_csv("tasks.csv", index=False)
    command = "tasks.csv", "--task", "shop", "--target", "y", "--no-tracking", "--lam", "9,3,1"
    whole = json.loads(run("fit", *command, "--json")[1])
    job = interrupted(run, monkeypatch, "on_trial", *command)
    assert json.loads(run("resume", job, "--json")[1])["objective"] == pytest.approx(
        whole["objective"], rel=1e-3
    )


def test_a_study_of_choices_goes_on_from_its_checkpoint(run, monkeypatch):
    choices(people=12, questions=8)[0].to_csv("study.csv", index=False)
    command = ["study.csv", "--task", "person", "--target", "chosen", "--choice-set", "question"]
    assert run("fit", *command, "--no-tracking", "--out", "whole")[0] == 0
    job = interrupted(run, monkeypatch, "on_round", *command, "--no-tracking", "--out", "resumed")
    assert run("resume", job)[0] == 0
    assert "going on from" in run("logs", job)[1]
    whole, resumed = (load(name).part_worths(by_task=True) for name in ("whole", "resumed"))
    assert resumed.to_numpy() == pytest.approx(whole.to_numpy(), abs=0.02)


def test_intervals_need_a_model_to_be_saved_in(run):
    status, _, err = run("fit", "ratings.csv", *FLAGS, "--intervals", "--no-tracking")
    assert status == 1 and "no model is saved" in err


def test_a_resume_refuses_other_data_and_a_damaged_checkpoint(run, monkeypatch):
    job = interrupted(run, monkeypatch, "on_round", "ratings.csv", *FLAGS, "--no-tracking")
    shutil.move("ratings.csv", "kept.csv")
    write_ratings("ratings.csv", *planted(seed=1))
    assert re.search(r"data have changed .*ratings\.csv", run("resume", job)[2])
    shutil.move("kept.csv", "ratings.csv")
    (chunk,) = Path("boxnorm-jobs").glob("*/checkpoints/*/starts/0/directions/c/0/0")
    chunk.unlink()
    assert f"{chunk} is missing" in run("resume", job)[2]


def test_a_stopped_sweep_goes_on_without_mlflow(run, monkeypatch):
    Path("sweep.toml").write_text("repeats = 4\n" + RECIPE.replace("[fit]\nholdout = 0.1", ""))
    whole = json.loads(run("sweep", "sweep.toml", "--no-tracking", "--json")[1])

    def interrupt(_, done, total):
        if done == 3:
            raise KeyboardInterrupt

    with monkeypatch.context() as patched:
        patched.setattr("boxnorm.cli.progress.Status.on_sweep_fit", interrupt)
        job = re.search(r"resume (\S+)`", run("sweep", "sweep.toml", "--no-tracking")[2])[1]
    walk, walked = sweep_fit.run_fit, []
    monkeypatch.setattr(sweep_fit, "run_fit", lambda path: walked.append(path) or walk(path))
    study = json.loads(run("resume", job, "--json")[1])
    assert len(walked) == 1
    assert study["lines"][0]["error"] == whole["lines"][0]["error"]


def test_a_checkpoint_that_cannot_be_written_does_not_cost_the_fit(run):
    Path("taken").write_text("a file")
    flags = "--no-tracking", "--jobs", "taken/jobs", "--checkpoint-every", 0
    status, _, err = run("fit", "ratings.csv", *FLAGS, *flags)
    assert (status, "no checkpoint was written: cannot write" in err) == (0, True)


@pytest.mark.slow
def test_submitted_jobs_share_single_threads(run, client, mlflow_client):
    """More drivers than threads: each would starve the others if it kept its own."""
    address = client.scheduler.address
    Path("sweep.toml").write_text("repeats = 2\n" + RECIPE.replace("[fit]\nholdout = 0.1", ""))
    jobs = [
        run("submit", f"{name}.toml", "--scheduler", address)[1].strip()
        for name in ("fit", "fit", "sweep")
    ]
    fit, again, sweep = (json.loads(run("logs", job, "-f", "--json")[1])["result"] for job in jobs)
    assert load(fit["model"]).objective_ == fit["objective"] == again["objective"]
    assert sweep["lines"][0]["splits"] == 2
    assert [r.info.status for r in mlflow_client.search_runs(["1"])] == ["FINISHED"] * 5
    kept = [file for name in ("mlruns", "boxnorm-jobs") for file in Path(name).rglob("*.*")]
    assert "recipe.toml" in {file.name for file in kept}
    assert not [file for file in kept if b"hunter2" in file.read_bytes()]

    Path("elsewhere").mkdir()
    with pytest.MonkeyPatch.context() as patched:
        patched.chdir("elsewhere")
        listed = json.loads(run("jobs", "--scheduler", address, "--json")[1])["jobs"]
        assert set(jobs) <= {job["job"] for job in listed}
        assert run("cancel", jobs[0], "--scheduler", address)[1].endswith("has finished.\n")
    wait_until(
        lambda: not client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))
    )


def test_a_job_that_fails_is_marked_with_its_reason(run, client, mlflow_client):
    Path("ratings.csv").write_text(Path("ratings.csv").read_text() + "1,2,three\n")
    job = run("submit", "fit.toml", "--scheduler", client.scheduler.address)[1].strip()
    status, out, _ = run("logs", job, "--follow")
    (tracked,) = mlflow_client.search_runs(["1"])
    assert (status, tracked.info.status) == (1, "FAILED")
    assert "'three' is not a number" in tracked.data.tags["boxnorm.failure"]
    assert "failed: " in out


@pytest.mark.slow
def test_a_fit_over_updates_is_refused_before_it_is_submitted(run, client):
    run("fit", "ratings.csv", *FLAGS, "--no-tracking", "--out", "model")
    load("model").partial_fit([["new", 1]], [4]).save("model")
    command = "submit", "fit.toml", "--out", "model", "--no-tracking"
    command += "--scheduler", client.scheduler.address
    assert "has been updated" in run(*command)[2]
    assert "no jobs" in run("jobs")[1]
    assert run("logs", run(*command, "--overwrite")[1].strip(), "--follow")[0] == 0
    assert "new" not in load("model").row_ids_


def test_what_the_workers_cannot_see_fails_at_once(run, client):
    flags = "--scheduler", client.scheduler.address, "--data", "absent.csv"
    status, _, err = run("submit", "fit.toml", *flags)
    assert status == 1
    assert re.search(r"the worker tcp://\S+ on \S+ cannot see \S+absent.csv", err)
    assert "no jobs" in run("jobs")[1]


@pytest.mark.parametrize("job", ["270101-000000-abcd", "../fit.toml"])
def test_an_unknown_job_is_named(run, job):
    assert "there is no job" in run("logs", job)[2]


def test_a_recipe_is_stored_whole():
    recipe = read_recipe(Path("fit.toml"))
    stored = json.loads(json.dumps(recipe.stored()))
    assert json.loads(json.dumps(Recipe.restored(stored).stored())) == stored
    assert stored["data"]["source"] == str(Path("ratings.csv").resolve())
    assert "hunter2" not in json.dumps(stored)


def test_a_recipe_s_text_is_rebuilt_from_its_values():
    text = RECIPE.replace("[fit]\nholdout = 0.1", "") + (
        '[models]\n"a.b \\"é\\" #1" = {norm = "trace", tol = 1e-5, clip = false}  # hunter2\n'
    )
    Path("sweep.toml").write_text(text, encoding="utf-8")
    recorded = read_recipe(Path("sweep.toml")).text
    assert (tomllib.loads(recorded), "hunter2" in recorded) == (tomllib.loads(text), False)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[fit]", "[split]\n[fit]", "a single fit has one model"),
        ("holdout = 0.1", "holdout = 0.1\ntest = 't.csv'", "not on both"),
        ("holdout = 0.1", "keep_holdout = true", "goes with a holdout"),
        (
            "[fit]\nholdout = 0.1",
            "time_column = 'when'\nimplicit = false\n[fit]",
            "time_column goes with",
        ),
        ('"ratings.csv"', '"s3://ann:pass@bucket/r.zarr"', "s3://bucket/r.zarr is given with a"),
    ],
)
def test_a_mistake_in_a_single_fit_is_named(old, new, message):
    Path("fit.toml").write_text(RECIPE.replace(old, new))
    with pytest.raises(InputError, match=message):
        read_recipe(Path("fit.toml"))
