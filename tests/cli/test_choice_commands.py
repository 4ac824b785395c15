import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from boxnorm import ChoiceModel, load
from choice_samples import choices
from samples import related_tasks

TABLE, _ = choices(people=20, questions=10)
X = TABLE.drop(columns="chosen")
COLUMNS = ["--task", "person", "--target", "chosen", "--choice-set", "question"]
QUIET = ["--no-tracking", "--json"]


def printed(run, *arguments):
    status, out, err = run(*arguments)
    assert status == 0, err
    return pd.read_csv(io.StringIO(out))


def test_a_table_a_store_and_the_estimator_give_one_study(run):
    TABLE.assign(chosen=TABLE.chosen.map({1: "x", 0: ""})).to_csv("study.csv", index=False)
    model = ChoiceModel().fit(X, TABLE.chosen, "person", "question")
    run("ingest", "study.csv", "study.zarr", *COLUMNS, "--block-cells", 200)
    for data in (["study.zarr"], ["study.csv", *COLUMNS]):
        assert run("fit", *data, "--out", "model", *QUIET)[0] == 0
        answer = printed(run, "predict", "model", data[0])
        assert answer.probability.to_numpy() == pytest.approx(model.predict_proba(X))
        assert answer.prediction.tolist() == model.predict(X).tolist()

    X[:3].to_csv("market.csv", columns=list("cba"), index=False)
    shares = printed(run, "shares", "model", "market.csv", "--interval", 0.8)
    assert shares.iloc[:, 1:].to_numpy() == pytest.approx(model.shares(X[:3], 0.8).to_numpy())
    each = printed(run, "predict", "model", "market.csv", "--every-task")
    assert each.groupby("example").probability.mean().to_numpy() == pytest.approx(shares.share)
    for command, expected in [
        (["partworths", "--by-task"], model.part_worths(by_task=True)),
        (["importances", "--attribute", "ab=a,b"], model.importances({"ab": ["a", "b"]})),
        (["segments", "--clusters", 2], model.segments(2)),
    ]:
        found = printed(run, command[0], "model", *command[1:])
        assert found[expected.columns].to_numpy() == pytest.approx(expected.to_numpy())


@pytest.mark.parametrize("flags", [[], ["--norm", "trace", "--lam", 2]], ids=["learnt", "convex"])
def test_a_holdout_counts_sets(run, flags):
    TABLE.to_csv("study.csv", index=False)
    holdout = ["--holdout", 0.2, "--split-by", "position", "--keep-holdout", "--out", "model"]
    result = json.loads(run("fit", "study.csv", *COLUMNS, *holdout, *flags, *QUIET)[1])
    last = TABLE.question >= 8
    chances = load("model").predict_proba(X[last])[TABLE.chosen[last] == 1]
    assert result["n_test"] == 40
    assert result["test_log_loss"] == pytest.approx(-np.log(chances).mean())
    hit_rate = load("model").score(X[last], TABLE.chosen[last])
    assert result["test_error_rate"] == pytest.approx(1 - hit_rate)


@pytest.mark.parametrize(
    ("changes", "flags", "message"),
    [
        ({"chosen": 0}, [], "set '0' of task '0' has no chosen line"),
        ({"chosen": TABLE.chosen.map({1: "picked", 0: "rejected"})}, [], "mark the chosen line"),
        ({"b": np.nan}, [], "'b' has no values"),
        ({}, ["--no-fit-intercept"], "choices have no intercepts"),
        ({}, ["--cv", 3], "learnt with no search"),
    ],
)
def test_slips_are_refused(run, changes, flags, message):
    TABLE.assign(**changes).to_csv("study.csv", index=False)
    status, _, err = run("fit", "study.csv", *COLUMNS, *flags, *QUIET)
    assert status and message in err


def test_shares_keep_the_names_of_the_profiles(run):
    ChoiceModel(norm="trace", lam=2).fit(X, TABLE.chosen, "person", "question").save("model")
    for column, header in (("name", ["profile", "name"]), ("Profile", ["Profile"])):
        market = X[list("abc")][:2].assign(**{column: ["ours", "theirs"]})
        market.to_csv("market.csv", index=False)
        shares = printed(run, "shares", "model", "market.csv")
        assert list(shares) == [*header, "share", "low", "high"]
        assert shares[column].tolist() == ["ours", "theirs"]


def test_choices_that_are_read_without_their_sets_get_a_hint(run):
    shuffled = np.random.default_rng(0).permutation(TABLE.chosen)
    for chosen, hint in [
        (TABLE.chosen, "--choice-set question"),
        (TABLE.chosen.map({1: "x", 0: ""}), "with --choice-set"),
        (shuffled, None),
    ]:
        TABLE.assign(chosen=chosen).to_csv("study.csv", index=False)
        err = run("ingest", "study.csv", "study.zarr", *COLUMNS[:4])[2]
        assert hint in err if hint else "choice" not in err


def test_likely_slips_are_pointed_out(run):
    alt = TABLE.groupby(["person", "question"]).cumcount() + 1
    table = TABLE.assign(alt=alt, b=1 * (TABLE.b > 0.5), c=1 * (TABLE.b < -0.5))
    table.to_csv("study.csv", index=False)
    assert "'alt' only numbers" in run("fit", "study.csv", *COLUMNS, "--out", "model", *QUIET)[2]
    assert "--attribute NAME=b,c" in run("importances", "model")[2]
    assert not run("importances", "model", "--attribute", "brand=b,c")[2]


@pytest.mark.slow
def test_the_report_plots_a_study(run, mlflow_client):
    TABLE.to_csv("study.csv", index=False)
    fit = "fit", "study.csv", *COLUMNS, "--json"
    wanted = json.loads(run(*fit, "--holdout", 0.2)[1])["run_id"]
    run(*fit, "--norm", "trace", "--lam", 1)
    assert run("report", wanted)[0] == 0
    page = Path("report.html").read_text()
    assert "a holdout of 20% by choice set" in page and "trace" not in page
    assert "Part-worths of" in page and "Importances of" in page


def test_a_target_of_many_classes(run):
    features, y, task, _ = related_tasks(tasks=6, features=2, examples=20)
    table = pd.DataFrame(features, columns=["u", "v"]).assign(shop=task)
    table.assign(y=pd.qcut(y, 3, ["low", "mid", "top"])).to_csv("table.csv", index=False)
    flags = ["--task", "shop", "--target", "y", "--norm", "trace", "--lam", 1, "--out", "model"]
    result = json.loads(run("fit", "table.csv", *flags, "--test", "table.csv", *QUIET)[1])
    answer, model = printed(run, "predict", "model", "table.csv"), load("model")
    assert answer.columns[2:].tolist() == [f"probability_{one}" for one in model.classes_]
    assert answer.iloc[:, 2:].to_numpy() == pytest.approx(model.predict_proba(table))
    wrong = answer.prediction != pd.read_csv("table.csv").y
    assert result["test_error_rate"] == pytest.approx(wrong.mean())
    assert wrong.mean() < 0.4
    assert len(printed(run, "coefficients", "model", "--clusters", 2)) == 18
