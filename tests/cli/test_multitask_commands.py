import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from boxnorm import MultitaskClassifier, MultitaskRegressor, load
from samples import related_tasks, rmse

X, Y, TASK, _ = related_tasks(tasks=12, features=2, examples=20)
TABLE = pd.DataFrame(
    {
        "price": X[:, 0],
        "shop": [f"s{t}" for t in TASK],
        "size": np.where(X[:, 1] > 0, "L", "S"),
        "sales": Y,
    }
)
FEATURES = TABLE[["price", "size"]]
COLUMNS = ["--task", "shop", "--target", "sales"]
FIXED = ["--lam", 0.5, "--k", 2, "--a", 0.01, "--no-tracking", "--json"]


def test_a_table_a_store_and_the_estimator_give_one_fit(run, client):
    TABLE[:200].to_csv("train.csv", index=False)
    TABLE[200:].iloc[:, ::-1].to_csv("test.csv", sep=";", decimal=",")
    expected = MultitaskRegressor(lam=0.5, k=2, a=0.01).fit(
        FEATURES[:200], Y[:200], TABLE.shop[:200]
    )
    predictions = expected.predict(FEATURES[200:], TABLE.shop[200:])
    run("ingest", "train.csv", "train.zarr", *COLUMNS, "--block-cells", 50)
    for data in (["train.csv", *COLUMNS], ["train.zarr", "--scheduler", client.scheduler.address]):
        result = json.loads(run("fit", *data, "--test", "test.csv", "--out", "model", *FIXED)[1])
        assert result["objective"] == pytest.approx(expected.objective_)
        assert result["test_rmse"] == pytest.approx(rmse(predictions, Y[200:]))
        answer = json.loads(run("predict", "model", "test.csv", "--json")[1])
        assert answer["prediction"] == pytest.approx(predictions)
        assert load("model").predict(FEATURES[200:], TABLE.shop[200:]) == pytest.approx(predictions)


def test_coefficients_and_new_profiles_for_every_task(run):
    TABLE.assign(size=TABLE["size"].map({"L": "$1,099", "S": "$499"})).to_csv(
        "table.csv", index=False
    )
    run("fit", "table.csv", *COLUMNS, "--out", "model", *FIXED)
    table = pd.read_csv(io.StringIO(run("coefficients", "model", "--clusters", 2)[1]), index_col=0)
    assert table.pop("(cluster)").tolist() == load("model").task_clusters(2).tolist()
    assert table.to_numpy() == pytest.approx(load("model").coefficients().to_numpy())

    Path("new.csv").write_text("size,price\n1099,0\n$499,2\n")
    assert "--every-task" in run("predict", "model", "new.csv")[2]
    answer = pd.read_csv(io.StringIO(run("predict", "model", "new.csv", "--every-task")[1]))
    found = answer.pivot(index="task", columns="example", values="prediction").loc[table.index]
    expected = table["size=$1,099"], table["size=$499"] + 2 * table.price
    assert pytest.approx(np.array(expected) + table["(intercept)"].to_numpy()) == found.to_numpy().T


@pytest.mark.parametrize(
    ("changes", "flags", "remark"),
    [
        ({"sales": np.where(TASK == 3, "-", Y)}, ["--missing", "-"], "mean task: s3"),
        ({"sales": np.where(np.arange(240) < 2, 999, Y)}, [], "the target 999 lies far"),
        ({"size": ["M", *TABLE["size"][1:]]}, [], "level 'M' on only 1 line"),
        (
            {"price": TASK % 4, "size": TASK % 2, "id": [f"p{t % 4}" for t in TASK]},
            [],
            "'id' settles",
        ),
    ],
)
def test_likely_slips_are_pointed_out(run, changes, flags, remark):
    TABLE.assign(**changes).to_csv("table.csv", index=False)
    status, _, err = run("fit", "table.csv", *COLUMNS, *FIXED, *flags)
    assert (status, remark in err) == (0, True)


def test_a_text_target_is_classified(run):
    TABLE.assign(sales=np.where(np.median(Y) < Y, "high", "low")).to_csv("table.csv", index=False)
    result = json.loads(
        run("fit", "table.csv", *COLUMNS, "--holdout", 0.25, "--out", "model", *FIXED)[1]
    )
    assert (result["loss"], result["n_test"]) == ("logistic", 12 * 5)
    assert result["test_error_rate"] < 0.35
    answer = pd.DataFrame(json.loads(run("predict", "model", "table.csv", "--json")[1]))
    assert answer.prediction.tolist() == load("model").predict(FEATURES, TABLE.shop).tolist()
    assert (answer.prediction == "low").equals(answer.probability > 0.5)


def test_a_none_among_numbers_is_named_with_its_line(run):
    price = TABLE.price.astype(object).mask(TABLE.index == 3, "none")
    TABLE.assign(price=price).to_csv("table.csv", index=False)
    assert "line 5: the feature 'price' is 'none'" in run("fit", "table.csv", *COLUMNS)[2]


@pytest.mark.slow
def test_a_missing_feature_is_filled(run):
    TABLE.assign(price=TABLE.price.mask(TABLE.index == 3)).to_csv("table.csv", index=False)
    status, _, err = run("fit", "table.csv", *COLUMNS, "--holdout", 0.9, "--out", "model", *FIXED)
    assert (status, "1 missing numbers, the most in 'price'" in err) == (0, True)
    assert np.isfinite(
        json.loads(run("predict", "model", "table.csv", "--json")[1])["prediction"][3]
    )


def test_a_sweep_of_tasks_has_a_heat_map(run, mlflow_client):
    TABLE.to_csv("table.csv", index=False)
    Path("tasks.toml").write_text(
        """error = "task_rmse"
        data = {source = "table.csv", task = "shop", target = "sales"}
        split = {by = "position", train = 15}
        models = {frobenius = {center = false}, box = {cv = 0.3}}"""
    )
    study = json.loads(run("sweep", "tasks.toml", "--json")[1])
    plots = [file.path for file in mlflow_client.list_artifacts(study["run_id"], "plots")]
    assert "plots/coefficients.png" in plots
    assert run("report")[0] == 0
    assert "Coefficients of" in Path("report.html").read_text()


def test_the_command_and_python_read_booleans_alike(run):
    table = TABLE.assign(size=X[:, 1] > 0, sales=np.median(Y) < Y)
    table.to_csv("table.csv", index=False)
    run("fit", "table.csv", *COLUMNS, "--out", "by_command", *FIXED)
    features = table.drop(columns="sales")
    model = MultitaskClassifier(lam=0.5, k=2, a=0.01).fit(features, table.sales, task="shop")
    model.save("by_python")
    assert np.array_equal(
        load("by_command").predict(features, "shop"), model.predict(features, "shop")
    )
    answers = (
        json.loads(run("predict", name, "table.csv", "--json")[1])
        for name in ("by_command", "by_python")
    )
    assert next(answers)["probability"] == pytest.approx(next(answers)["probability"])


def test_a_study_is_not_misread_through_its_none_lines_or_its_units(run):
    rng, line = np.random.default_rng(0), np.arange(300)
    table = pd.DataFrame({"who": line // 30, "set": line // 3, "alt": line % 3 + 1})
    table["chosen"] = 1 * (line % 3 == rng.integers(3, size=100).repeat(3))
    table[["zoom", "price"]] = np.where(line[:, None] % 3 < 2, rng.uniform(1, 3, (300, 2)), np.nan)
    table.to_csv("sets.csv", index=False)
    fit = "fit sets.csv --task who --target chosen --choice-set set --no-tracking --out m".split()  # noqa: SIM905
    assert 'from counting as "none"' in run(*fit)[2]
    assert run(*fit, "--drop-column", "alt")[0] == 0

    def shares(lines):
        Path("market.csv").write_text(f"zoom,price\n{lines}\n")
        return run("shares", "m", "market.csv")

    assert "has a line of empty fields" in shares("1,2\n2,3\n,")[2]
    assert len(pd.read_csv(io.StringIO(shares("1,2\n2,3\nnone,")[1]))) == 3
    assert "profile 2 has 'price' at 300, far outside" in shares("1,2\n2,300")[2]
