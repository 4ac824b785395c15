import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from boxnorm import InputError
from boxnorm.experiments import sweep_fit
from boxnorm.experiments.recipes import read_recipe
from boxnorm.experiments.results import model_result
from boxnorm.tracking.runs import Run
from samples import planted, related_tasks, write_ratings

CONF = Path(__file__).parents[2] / "conf"
RECIPE = """
repeats = 3
[data]
source = "ratings.csv"
[split]
by = "row"
train = 0.7
[settings]
pattern = 0
rank = "none"
cv = 0.2
k = [1, 2]
[models.trace]
lam = [1, 4]
published = 0.5
[models."<b>$k$ & 'co'"]
norm = "k-support"
lam = 0.05
"""


@pytest.fixture(autouse=True)
def recipe(own_folder):
    write_ratings("ratings.csv", *planted())
    Path("study.toml").write_text(RECIPE)


def children(client, parent):
    return client.search_runs(["1"], f"tags.mlflow.parentRunId = '{parent}'")


def test_a_sweep_is_tracked_and_reported(run, mlflow_client):
    study = json.loads(run("sweep", "study.toml", "--json")[1])
    runs = children(mlflow_client, study["run_id"])
    assert len(runs) == 6
    assert all(
        len(mlflow_client.get_metric_history(r.info.run_id, "trial/rmse")) == 2 for r in runs
    )
    assert len(mlflow_client.list_artifacts(study["run_id"], "plots")) == 5

    runs.sort(key=lambda r: (r.data.params["norm"] != "trace", r.data.params["seed"]))
    trace, other = np.reshape([r.data.metrics["test_rmse"] for r in runs], (2, 3))
    for estimate, values in (
        (study["lines"][0]["error"], trace),
        (study["lines"][1]["difference"], other - trace),
    ):
        assert list(estimate.values()) == pytest.approx(
            [values.mean(), values.std(ddof=1) / np.sqrt(3)]
        )

    status, out, _ = run("report")
    page = Path("report.html").read_text()
    assert status == 0
    assert f"{trace.mean():.4f} ± " in out
    assert "&lt;b&gt;$k$" in page
    assert "<b>" not in page
    assert re.findall(r'(?:src|href)="(.{10})', page) == ["data:image"] * 5
    assert "not a boxnorm report" in run("report", "--out", "ratings.csv")[2]
    assert [run("report", "--out", "table.csv")[0] for _ in range(2)] == [0, 0]


def test_a_stopped_sweep_goes_on_where_it_stopped(run, mlflow_client, monkeypatch):
    walk, walked = sweep_fit.run_fit, []

    def stop_at_the_third(path):
        if len(walked) == 2:
            raise KeyboardInterrupt
        walked.append(path.key)
        return walk(path)

    monkeypatch.setattr(sweep_fit, "run_fit", stop_at_the_third)
    assert run("sweep", "study.toml", "--n-jobs", 1)[0] == 130
    logged = len(mlflow_client.search_runs(["1"])) - 1
    monkeypatch.setattr(sweep_fit, "run_fit", lambda path: walked.append(path.key) or walk(path))
    study = json.loads(run("sweep", "study.toml", "--json")[1])
    assert logged > 0
    assert len(walked) == 2 + 6 - logged
    assert len(children(mlflow_client, study["run_id"])) == 6

    write_ratings("ratings.csv", *planted(seed=1))
    assert (
        json.loads(run("sweep", "study.toml", "--repeats", 1, "--json")[1])["run_id"]
        != study["run_id"]
    )


def test_workers_give_what_threads_give(run, mlflow_client, client):
    run("ingest", "ratings.csv", "cells.zarr")
    on_threads, on_workers = (
        json.loads(run("sweep", "study.toml", "--json", "--fresh", "--repeats", 2, *where)[1])
        for where in ([], ["--scheduler", client.scheduler.address, "--data", "cells.zarr"])
    )
    assert on_threads["run_id"] != on_workers["run_id"]
    assert [line["error"] for line in on_threads["lines"]] == [
        line["error"] for line in on_workers["lines"]
    ]


@pytest.mark.parametrize("path", sorted(CONF.glob("*.toml")), ids=lambda path: path.stem)
def test_the_shipped_recipes_are_valid(path):
    Path(path.name).write_text(path.read_text().replace("s3://bucket/", ""))  # which is no one's
    recipe = read_recipe(Path(path.name))
    assert len(recipe.models) >= (1 if recipe.fit else 3)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("repeats", "repeat", "'repeat'; did you mean 'repeats'"),
        ("[split]", "[spilt]", "did you mean 'split'"),
        ("pattern", "patern", r"\[settings\]: unknown key 'patern'; did you mean 'pattern'"),
        ("lam = 0.05", "lamb = 0.05", "did you mean 'lam'"),
        ("source", "sorce", "did you mean 'source'"),
        ("models.trace", "models.tarce", "'tarce' is not a norm"),
        ("lam = [1, 4]", "k = 2", "has no setting k"),
        ("k = [1, 2]", "k = [0, 2]", "k must be"),
        ("k = [1, 2]", "gamma = 1", "none of the models"),
        ("train = 0.7", "train = 2.5", "whole number"),
        ("cv = 0.2", "random_state = 1", "set `seed`"),
        ("= 3", "= three", "line 2"),
    ],
)
def test_a_mistake_in_a_recipe_is_named(old, new, message):
    Path("study.toml").write_text(RECIPE.replace(old, new))
    with pytest.raises(InputError, match=message):
        read_recipe(Path("study.toml"))


def test_a_table_shows_the_settings_of_one_fit():
    fits = [{"rank": 3, "k": 4, "a": 0.1, "lam": 1}, {"rank": 6, "k": 2, "a": 0.3, "lam": 5}]
    runs = {str(n): Run("box", {}) for n in range(2)}
    for tracked, fit in zip(runs.values(), fits, strict=True):
        tracked.describe(fit)
    line = model_result("box", runs, {}, "rmse", None)
    assert {name: getattr(line, name) for name in fits[0]} == fits[0]


def test_test_values_with_unknown_ids_are_counted(run, mlflow_client):
    log = pd.read_csv("ratings.csv")
    log.assign(timestamp=log.index).to_csv("ratings.csv", index=False)
    Path("study.toml").write_text(RECIPE.replace('"row"', '"time"').replace("repeats = 3", ""))
    first = round(0.7 * len(log))
    counted = f"{(log.user[first:] > log.user[first - 1]).sum()} of {len(log) - first}"
    assert counted in run("sweep", "study.toml")[1]
    assert counted in run("report")[1]
    assert counted in Path("report.html").read_text()


def test_test_examples_of_untrained_tasks_are_counted(run):
    X, y, task, _ = related_tasks()
    table = pd.DataFrame(X).add_prefix("x").assign(y=y, shop=task)
    pd.concat([table, table[:1].assign(shop=99)]).to_csv("tasks.csv", index=False)
    Path("study.toml").write_text(
        'data = {source = "tasks.csv", task = "shop", target = "y"}\n'
        'split.by = "folds"\nmodels.trace.lam = 1'
    )
    assert "1 of 49" in run("sweep", "study.toml", "--no-tracking")[1]
