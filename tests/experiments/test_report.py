"""What the report says of the data, its baselines, and its plots."""

import json
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LinearRegression
from sklearn.metrics import log_loss

from boxnorm.data.cells import Cells
from boxnorm.experiments import plots
from boxnorm.experiments.axes import are_outlying
from boxnorm.experiments.baselines import simple_model_errors
from boxnorm.experiments.descriptions import source_name
from boxnorm.experiments.results import model_result, sweep_study
from boxnorm.experiments.tables import as_text
from boxnorm.settings import CompletionSettings
from boxnorm.tracking.runs import Run
from choice_samples import choices
from samples import every_pair, related_tasks, rmse

X, Y, TASK, _ = related_tasks(tasks=6, features=2, examples=20)
TABLE = pd.DataFrame(X, columns=["u", "v"]).assign(shop=TASK)
TRAINS = TABLE.groupby("shop").cumcount() < 15
FIXED = ["--norm", "trace", "--lam", 1, "--no-tracking", "--json"]


def test_a_sweep_names_its_data_and_split_and_has_baselines(run):
    TABLE.assign(y=Y).to_csv("sales.csv", index=False)
    Path("s.toml").write_text(
        'data = {source = "sales.csv", task = "shop", target = "y"}\n'
        'split = {by = "position", train = 15}\nmodels.trace.lam = 1'
    )
    study = json.loads(run("sweep", "s.toml", "--no-tracking", "--json")[1])
    assert study["data"] == "sales.csv; 6 tasks with 2 features"
    assert study["split"].startswith("the first 15 of each task's examples train; 1 split")
    mean, pooled = (line["error"]["mean"] for line in study["baselines"])
    assert mean == pytest.approx(rmse(Y[TRAINS].mean(), Y[~TRAINS]))
    least_squares = LinearRegression().fit(X[TRAINS], Y[TRAINS]).predict(X[~TRAINS])
    assert pooled == pytest.approx(rmse(least_squares, Y[~TRAINS]), rel=0.03)


@pytest.mark.parametrize("cuts", [[0.7], [0.2, 0.7]], ids=["two classes", "three"])
def test_a_classifier_is_tested_beside_the_shares_of_its_classes(run, cuts):
    table = TABLE.assign(y=np.array(["a", "b", "c"])[np.digitize(Y, np.quantile(Y, cuts))])
    train, test = table[TRAINS], table[~TRAINS]
    train.to_csv("train.csv", index=False)
    test.to_csv("test.csv", index=False)
    flags = ["--task", "shop", "--target", "y", "--test", "test.csv", *FIXED]
    result, dummy = json.loads(run("fit", "train.csv", *flags)[1]), DummyClassifier()
    chances = dummy.fit(train, train.y).predict_proba(test)
    assert result["test_baseline_log_loss"] == pytest.approx(log_loss(test.y, chances))
    assert result["test_baseline_error_rate"] == pytest.approx(1 - dummy.score(test, test.y))


def test_choices_go_by_the_log_loss_beside_chance(run):
    table = choices(8, 6)[0]
    table.to_csv("study.csv", index=False)
    Path("s.toml").write_text(
        'data = {source = "study.csv", task = "person", target = "chosen", '
        'choice_set = "question"}\nsplit = {by = "position", train = 4}'
    )
    study = json.loads(run("sweep", "s.toml", "--no-tracking", "--json")[1])
    sizes = table[table.question >= 4].groupby(["person", "question"]).size()
    chance, pooled = study["baselines"]
    assert (study["error"], study["lines"][0]["has_gap"]) == ("log_loss", False)
    assert chance["error"]["mean"] == pytest.approx(np.log(sizes).mean())
    assert chance["error_rate"] == pytest.approx(1 - (1 / sizes).mean())
    assert pooled["model"] == "one pooled model"


def test_offsets_alone_find_additive_values_and_make_no_remark(caplog):
    pairs, rng = np.array(every_pair(20, 15)), np.random.default_rng(0)
    values = rng.normal(size=20)[pairs[:, 0]] + rng.normal(size=15)[pairs[:, 1]]
    cells = Cells.from_ids(*pairs.T, values + 0.1 * rng.normal(size=300))
    trains = rng.random(300) < 0.7
    found = simple_model_errors(
        CompletionSettings(), False, cells.take(trains), cells.take(~trains)
    )
    assert 0.08 < found["test_offsets_rmse"] < 0.13
    assert not caplog.records


def test_a_name_has_no_folder_login_or_query():
    assert source_name(["https://me:hunter2@host/in/a.csv?key=1", "b.csv"]) == "a.csv and 1 other"


def test_runs_of_the_last_release_are_reported():
    """They have no tag for the data, and no baseline."""
    parent = Run("old", {"models": '{"box": null}', "error": "rmse"}, status="FINISHED")
    parent.describe({"split.by": "row", "split.train": 0.8, "split.folds": 5, "seed": 0})
    fit = Run("box 0", {"model": "box", "split": "0.0"})
    fit.describe({"n_rows": 9, "n_cols": 7, "n_observed": 40, "n_test": 10, "pattern": 0})
    fit.measure({"test_rmse": 0.5})
    text = as_text(sweep_study(parent, [fit]))
    assert "9 rows by 7 columns" in text and "80% of each row's values train" in text
    assert "no baseline" in text


def curve(params=None, **metrics):
    run = Run("", {}, params=params or {})
    histories = {name.replace("_", "/"): dict(enumerate(own)) for name, own in metrics.items()}
    line = model_result("$a$ model " * 9, {"": run}, {}, "rmse", None)
    return plots.Curve(line, lambda name: histories.get(name, {}), 0)


@pytest.mark.parametrize(
    ("a", "errors"),
    [
        ([0, 1e-9, 1e-4, 0.9], [0.9, 0.89, 0.91, 3e7]),
        ([1.0001e-5, 1.0002e-5, 1.0003e-5], [1234.5001, 1234.5002, 1234.5]),
        ([0.2, 0.35, 0.5, 1e30], [0.9, 0.89, 0.91, np.nan]),
    ],
    ids=["an outlier", "narrow", "diverged"],
)
def test_axes_show_the_usual_trials_under_distinct_labels(a, errors):
    figure = plots.validation([curve(trial_a=a, trial_rmse=errors)], "a").figure
    figure.draw_without_rendering()
    axes = figure.axes[0]
    low, high = axes.get_ylim()
    assert low < min(errors[:3]) <= max(errors[:3]) < high < 1.01 * max(errors[:3])
    places = axes.lines[0].get_xdata()
    assert axes.get_xlim()[0] < places.min() <= places.max() < axes.get_xlim()[1] < 1
    for labels in (axes.get_xticklabels(), axes.get_yticklabels()):
        assert len({label.get_text() for label in labels}) == len(labels) > 1
        boxes = [label.get_window_extent() for label in labels]
        assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))


def test_a_poor_model_s_best_trial_is_no_outlier():
    good, poor = are_outlying([np.linspace(1, 1.01, 20), np.array([5.0, 900.0])])
    assert not good.any() and poor.tolist() == [False, True]


def test_a_fit_with_no_certificate_has_no_plot_of_a_gap():
    rounds = {"gap": [1, 0.1], "objective": [9, 8]}
    learnt, convex = (
        [curve({"loss": "choice", "certified": word}, **rounds)] for word in ("False", "True")
    )
    assert plots.evidence(learnt) and not plots.convergence(learnt)
    assert plots.convergence(convex) and not plots.evidence(convex)
