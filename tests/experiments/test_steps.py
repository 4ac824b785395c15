"""Recipes of steps, on this machine. tests/cluster has a night whose workers are killed."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from boxnorm import InputError, MatrixCompletion, Recommender, autolog, load, publish
from boxnorm.experiments import single_fit
from boxnorm.experiments.recipes import Recipe, read_recipe
from boxnorm.experiments.steps import sequence, updating
from boxnorm.tracking import publishing
from samples import FIXED, FIXED_CLICKS, FIXED_FLAGS, planted, planted_clicks, rmse, write_ratings

PAIRS, VALUES = planted(density=0.6)
SHARE = np.arange(len(VALUES)) % 10
TESTED = SHARE == 0
NIGHT = """
[ingest]
files = "today.csv"
store = "today.zarr"
[update]
model = "model"
[test]
file = "test.csv"
max_worsening = 0.1
[recommend]
top = 3
out = "lists.parquet"
"""
FIRST = '[fit]\n[settings]\nnorm = "trace"\nlam = 3\nrank = "none"\npattern = 0\n'
PUBLISH = '[publish]\nname = "films"\n'
HERE = "submit", "night.toml", "--here"
UNTRACKED = *HERE, "--no-tracking"


@pytest.fixture(autouse=True)
def files(own_folder):
    for name, lines in {"history": SHARE > 1, "today": SHARE == 1, "test": TESTED}.items():
        write_ratings(f"{name}.csv", PAIRS[lines], VALUES[lines])
    Path("night.toml").write_text(NIGHT)


@pytest.fixture
def model():
    MatrixCompletion(**FIXED).fit("history.csv").save("model")
    return load("model")


def result_of(run, *arguments):
    status, out, err = run(*arguments, "--json")
    assert status == 0, err
    return json.loads(out)


def interrupted(run, monkeypatch, module, name, *arguments):
    """The id of a job that is stopped just after a function has done its work."""
    function = getattr(module, name)

    def stopping(*args, **options):
        function(*args, **options)
        raise KeyboardInterrupt

    with monkeypatch.context() as patched:
        patched.setattr(module, name, stopping)
        status, _, err = run(*arguments)
    assert status == 130, err
    return re.search(r"`boxnorm resume (\S+)`", err)[1]


def test_a_night_does_what_its_commands_do(run, model):
    before = rmse(model.predict(PAIRS[TESTED]), VALUES[TESTED])
    steps = result_of(run, *UNTRACKED)["steps"]
    model.partial_fit("today.csv")
    assert steps["update"]["objective"] == load("model").objective_ == model.objective_
    after = rmse(model.predict(PAIRS[TESTED]), VALUES[TESTED])
    figures = [steps["test"][name]["test_rmse"] for name in ("baseline", "figures")]
    assert figures == pytest.approx([before, after])
    assert result_of(run, "test", "model", "test.csv")["figures"] == steps["test"]["figures"]
    pd.testing.assert_frame_equal(pd.read_parquet("lists.parquet"), model.recommend(n=3))
    assert not Path("boxnorm-jobs").exists()


@pytest.mark.parametrize(
    ("rule", "words"),
    [("max_worsening = 0.1", "10% above the baseline's"), ("threshold = 0.9", "threshold of 0.9")],
)
def test_a_model_that_fails_is_neither_saved_nor_used(run, model, rule, words):
    write_ratings("today.csv", PAIRS[SHARE > 5], 6 - VALUES[SHARE > 5])
    Path("night.toml").write_text(
        NIGHT.replace("max_worsening = 0.1", rule) + '[publish]\nout = "served"'
    )
    status, _, err = run(*UNTRACKED)
    assert (status, "failed its test" in err, words in err) == (1, True, True), err
    assert load("model").objective_ == model.objective_
    assert not Path("served").exists() and not Path("lists.parquet").exists()


@pytest.mark.parametrize("file", ["today.csv", "test.csv"])
def test_a_night_refuses_dates_in_place_of_a_column_of_ids(run, model, file):
    table = pd.read_csv(file).drop(columns="item")
    table.assign(date="2027-01-02").to_csv(file, index=False)
    status, _, err = run(*UNTRACKED)
    assert (status, "from 'date', are dates" in err) == (1, True)
    assert load("model").objective_ == model.objective_


def test_new_ids_that_are_spelled_almost_as_the_model_s_are_pointed_out(run):
    table = pd.read_csv("history.csv")
    table.user = "Zo\u00eb" + table.user.astype(str)
    MatrixCompletion(**FIXED).fit(table[["user", "item"]][1:], table.rating[1:]).save("model")
    table.assign(user=table.user.str.normalize("NFD"))[:1].to_csv("test.csv", index=False)
    assert "1 of its row ids differ from the model's" in run("test", "model", "test.csv")[2]


def test_a_folder_s_empty_parts_are_skipped_and_odd_ones_pointed_out(run):
    Path("parts").mkdir()
    texts = ["", "user,item,rating\n", "user,item,rating\n1,a,3\n2,b,4\n"]
    for n, text in enumerate([*texts, "user,rating,date\n1,5,2027-01-02\n"]):
        Path(f"parts/part-{n}.csv").write_text(text)
    status, out, err = run("ingest", "parts", "parts.zarr", "--json")
    assert (status, json.loads(out)["n_observed"], err.count("is skipped")) == (0, 3, 2)
    assert "some column ids are dates" in err


@pytest.mark.slow
def test_the_first_night_fits_and_the_next_updates(run):
    status, _, err = run(*UNTRACKED)
    assert (status, "no model at" in err, "[fit]" in err) == (1, True, True)
    assert not Path("today.zarr").exists()
    Path("night.toml").write_text(NIGHT + FIRST)
    first = result_of(run, *UNTRACKED, "--data", "history.csv")["steps"]
    assert (first["fit"]["n_observed"], "skipped" in first["update"]) == ((SHARE > 1).sum(), True)
    assert first["test"]["baseline"] is None
    out = run(*UNTRACKED)[1]
    assert re.findall(r"^\[(\w+)\]", out, re.M) == ["ingest", "update", "test", "recommend"]
    assert load("model").n_observed_ == (SHARE > 0).sum()

    Path("night.toml").write_text(
        NIGHT.replace('"model"', '"other"') + FIRST + '[data]\nsource = "history.csv"'
    )
    assert result_of(run, *UNTRACKED)["steps"]["update"]["n_observed"] == (SHARE > 0).sum()
    Path("history.csv").unlink()  # which only the first night reads
    assert "skipped" in result_of(run, *UNTRACKED)["steps"]["fit"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "name"),
    [
        (sequence, "ingest_data"),
        (sequence, "judge"),
        (single_fit, "save_fit"),
        (publishing, "log_model"),
        (publishing, "register"),
    ],
)
def test_a_resumed_night_counts_clicks_once_and_publishes_once(
    run, mlflow_client, monkeypatch, module, name
):
    clicks = pd.DataFrame(planted_clicks(), columns=["user", "item"])
    share = clicks.index % 10
    clicks[share == 1].to_csv("today.csv", index=False)
    clicks[share == 0].to_csv("test.csv", index=False)
    Recommender(**FIXED_CLICKS).fit(clicks[share > 1]).save("model")
    night = NIGHT.replace("0.1", "0.5").replace("[ingest]", "[ingest]\nimplicit = true")
    Path("night.toml").write_text(night + PUBLISH)
    job = interrupted(run, monkeypatch, module, name, *HERE)
    result = result_of(run, "resume", job)
    assert load("model").n_observed_ == (share > 0).sum()
    (version,), (logged,) = (
        mlflow_client.search_model_versions(),
        mlflow_client.search_logged_models(["1"]),
    )
    assert version.run_id == logged.source_run_id == result["steps"]["update"]["run_id"]
    assert [one.info.status for one in mlflow_client.search_runs(["1"])] == ["FINISHED"] * 2
    metrics = mlflow_client.get_run(result["run_id"]).data.metrics
    assert metrics["test/ndcg"] == {one.key: one.value for one in logged.metrics}["test_ndcg"]
    assert "test NDCG" in run("jobs")[1]


@pytest.mark.slow
def test_a_driver_that_is_overtaken_by_its_twin_does_not_update_again(run, model, monkeypatch):
    update = updating.update_once

    def twice(*arguments):
        update(*arguments)
        return update(*arguments)

    monkeypatch.setattr(updating, "update_once", twice)
    assert result_of(run, *UNTRACKED)["steps"]["update"]["n_replaced"] == 0


@pytest.mark.slow
def test_a_resumed_night_refuses_what_a_later_one_has_replaced(run, model, monkeypatch):
    job = interrupted(run, monkeypatch, sequence, "judge", *UNTRACKED)
    run("ingest", "history.csv", "today.zarr")
    assert "has changed since job" in run("resume", job)[2]
    job = interrupted(run, monkeypatch, sequence, "Lists", *UNTRACKED)
    load("model").partial_fit([[1, 1]], [4]).save("model")
    assert "has been replaced since job" in run("resume", job)[2]
    assert not Path("lists.parquet").exists()


@pytest.mark.slow
def test_a_submitted_night_runs_on_the_workers(run, model, client):
    Path("night.toml").write_text(NIGHT + '[publish]\nout = "served"')
    where = "--scheduler", client.scheduler.address, "--no-tracking"
    job = result_of(run, "submit", "night.toml", *where)["job"]
    assert result_of(run, "logs", job, "--follow")["kind"] == "steps"
    assert load("model").n_observed_ == (SHARE > 0).sum() and Path("served/MLmodel").exists()
    pd.testing.assert_frame_equal(pd.read_parquet("lists.parquet"), load("model").recommend(n=3))
    assert "not a new or empty folder" in run("submit", "night.toml", *where)[2]
    Path("night.toml").write_text(NIGHT)
    assert "cannot see" in run("submit", "night.toml", *where, "--data", "absent.csv")[2]


@pytest.mark.slow
def test_updates_and_published_models_name_their_runs(run, mlflow_client, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_client.tracking_uri)
    fit = result_of(run, "fit", "history.csv", *FIXED_FLAGS, "--test", "test.csv", "--out", "model")
    update = result_of(run, "update", "model", "today.csv", "--test", "test.csv")
    tracked = mlflow_client.get_run(update["run_id"]).data
    assert tracked.tags["boxnorm.source_run"] == fit["run_id"]
    assert tracked.metrics["source/test_rmse"] == fit["test_rmse"] != tracked.metrics["test_rmse"]
    logged = mlflow_client.get_logged_model(publish("model").removeprefix("models:/"))
    assert (logged.source_run_id, logged.params["lam"]) == (update["run_id"], "3.0")
    assert {one.key: one.value for one in logged.metrics}["test_rmse"] == update["test_rmse"]

    def own_run(uri):
        logged = mlflow_client.get_logged_model(uri.removeprefix("models:/"))
        return mlflow_client.get_run(logged.source_run_id).data

    elsewhere = own_run(publish("model", experiment="other"))
    assert elsewhere.tags["boxnorm.source_run"] == update["run_id"]
    assert (elsewhere.params["lam"], elsewhere.metrics["test_rmse"]) == ("3.0", update["test_rmse"])
    untracked = own_run(publish(load("model").partial_fit([[1, 1]], [4])))
    assert untracked.tags["boxnorm.kind"] == "publish" and "test_rmse" not in untracked.metrics
    autolog()
    try:
        tracked = own_run(publish(load("model").partial_fit([[1, 1]], [4])))
    finally:
        autolog(disable=True)
    assert (tracked.tags["boxnorm.kind"], tracked.params["n_added"]) == ("fit", "1")
    assert tracked.tags["boxnorm.source_run"] == update["run_id"]


def test_the_command_test_fails_by_either_rule(run, model):
    MatrixCompletion(**FIXED | {"lam": 300}).fit("history.csv").save("poor")
    error = rmse(model.predict(PAIRS[TESTED]), VALUES[TESTED])
    for name, flags, status in [
        ("model", f"--threshold {error * 1.01}", 0),
        ("model", f"--threshold {error * 0.99}", 1),
        ("model", "--baseline poor --max-worsening 0", 0),
        ("poor", "--baseline model --max-worsening 0.1", 1),
        ("poor", "--baseline model", 0),
        ("model", "--error ndcg --threshold 0.001", 0),
        ("model", "--error ndcg --threshold 0.999", 1),
    ]:
        assert run("test", name, "test.csv", *flags.split())[0] == status, flags
    assert "are training cells" in run("test", "model", "history.csv")[2]


def test_a_recipe_of_steps_is_stored_whole_and_the_example_is_one():
    example = (Path(__file__).parents[2] / "conf/nightly.toml").read_text()
    Path("night.toml").write_text(example.replace("s3://bucket/", ""))
    recipe = read_recipe(Path("night.toml"), "today.csv")
    assert recipe.step_names == ["ingest", "fit", "update", "test", "publish", "recommend"]
    assert recipe.inputs_of("ingest") == [str(Path("today.csv").resolve())]
    stored = json.loads(json.dumps(recipe.stored()))
    assert json.loads(json.dumps(Recipe.restored(stored).stored())) == stored


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("top = 3", "tpo = 3", r"\[recommend\]: unknown key 'tpo'; did you mean 'top'"),
        ("top = 3", "top = 0", "top must be"),
        ("top = 3", "task = 'x'", "unknown key 'task'"),
        ("top = 3", "row = 1\nsimilar = []", "not allowed with"),
        ("top = 3", "n_jobs = 1", "would be ignored"),
        ("top = 3", "test = 'test.csv'", "writes no lists"),
        ('out = "lists.parquet"', "", "`out` is missing"),
        ('out = "lists.parquet"', "out = 3", "out must be text"),
        ('model = "model"', "", r"\[update\]: `model` is missing"),
        ("[update]", "[update]\ntest = 'test.csv'", "tests the update"),
        ("[test]", "[test]\nmodel = 'other'", "that of the step before"),
        ('[update]\nmodel = "model"\n[test]', "[test]\nmodel = 'm'", "no `baseline`"),
        ("[ingest]", "[settings]\nlam = 1\n[ingest]", r"\[settings\] would be ignored"),
        ("[ingest]", "[fit]\nholdout = 0.1\n[ingest]", "tests the fit"),
    ],
)
def test_a_mistake_in_a_step_is_named(old, new, message):
    Path("night.toml").write_text(NIGHT.replace(old, new))
    with pytest.raises(InputError, match=message):
        read_recipe(Path("night.toml"))
