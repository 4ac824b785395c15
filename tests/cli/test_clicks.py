"""Clicks, from a file to a model, a job, a sweep and a report."""

import json
import re
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

from boxnorm import InputError
from boxnorm.experiments.recipes import read_recipe
from boxnorm.experiments.results import Estimate, ModelResult, Study
from samples import FIXED_FLAGS, planted, write_ratings

FIXED = {"lam": 0.1, "rank": 4, "row_weighting": 0.2, "col_weighting": 0.2, "popularity": 0}
FLAGS = [f"--{name.replace('_', '-')}={value}" for name, value in FIXED.items()]
FLAGS += ["--norm=frobenius", "--top=5", "--no-tracking"]
SETTINGS = "".join(f"{name} = {value}\n" for name, value in FIXED.items())
RECIPE = f"""
repeats = 2
[data]
source = "pairs.csv"
[settings]
top = 5
{SETTINGS}
[models.frobenius]
lam = [0.1, 3]
[models.trace]
"""


@pytest.fixture(autouse=True)
def log(own_folder):
    """Each of four groups of users keeps to ten items."""
    rng = np.random.default_rng(0)
    users = rng.integers(80, size=600)
    items = users % 4 * 10 + rng.integers(10, size=600)
    log = pd.DataFrame({"user": users, "item": items, "timestamp": 1_700_000_000 + np.arange(600)})
    log[["user", "item"]].to_csv("pairs.csv", index=False)
    log.to_csv("timed.csv", index=False)
    log[["user", "item"]].assign(rating=1).to_csv("ones.csv", index=False)
    write_ratings("ratings.csv", *planted())
    Path("clicks.toml").write_text(RECIPE)
    return log


@pytest.fixture
def fit(run):
    def result(*arguments):
        status, out, err = run("fit", *arguments, "--json")
        assert status == 0, err
        return json.loads(out)

    return result


def test_files_and_a_store_give_one_fit(run, fit):
    status, out, err = run("fit", "pairs.csv", *FLAGS, "--holdout", 0.2)
    assert (status, err.count("taken for clicks")) == (0, 1)
    assert "events of 80 rows and 40 columns" in run("ingest", "pairs.csv", "store")[1]
    own, *others = (
        fit(data, *FLAGS, "--holdout", 0.2)
        for data in ("pairs.csv", "timed.csv", "ones.csv", "store")
    )
    assert [other["test_ndcg"] for other in others] == pytest.approx([own["test_ndcg"]] * 3)
    assert own["test_ndcg"] > 2 * own["test_popularity_ndcg"]
    assert "NDCG@5 {test_ndcg:.4f} ± {test_ndcg_se:.4f}, recall".format(**own) in out
    assert re.search(f"most popular +NDCG@5 {own['test_popularity_ndcg']:.4f}", out)


def test_a_test_file_is_read_as_clicks_too(fit, log):
    log[:400].to_csv("train.csv", index=False)
    log[400:].iloc[:, :2].to_csv("test.csv", index=False)
    seen, tested = ({*zip(part.user, part.item, strict=True)} for part in (log[:400], log[400:]))
    result = fit("train.csv", *FLAGS, "--test", "test.csv", "--time-column", "timestamp")
    assert result["n_test"] == len(tested - seen)


def test_times_split_clicks_and_are_read_for_a_half_life(run, fit):
    run("ingest", "timed.csv", "store", "--time-column", "timestamp")
    for data in (["store"], ["timed.csv", "--time-column", "timestamp"]):
        assert fit(*data, *FLAGS, "--holdout", 0.2, "--half-life", "none")["split_by"] == "time"
    assert fit("timed.csv", *FLAGS, "--half-life", 50)["half_life"] == 50


def test_ones_can_still_be_completed(fit):
    flags = *FIXED_FLAGS, "--center", "none", "--no-tracking"
    assert "implicit" not in fit("ones.csv", *flags, "--no-implicit")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("ones.csv --center none", "--center is for completion .*are taken for clicks"),
        ("pairs.csv --row-features ones.csv", "for completion alone"),
        ("ratings.csv --popularity 0", "for clicks alone; if the values count events, set --impl"),
        ("ratings.csv --test pairs.csv", "pairs.csv has 2 columns, and a completion needs values"),
        ("ratings.csv --top 5", "--top would be ignored"),
    ],
)
def test_what_belongs_to_another_problem_is_refused(run, command, message):
    status, _, err = run("fit", *command.split(), "--no-tracking")
    assert (status, err.count("\n")) == (1, 1)
    assert re.search(message, err)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("repeats = 2", 'error = "rmse"', "clicks have no rmse"),
        ("top = 5", "pattern = 0", "pattern is for completion alone"),
        ("[models.trace]", "[models.trace]\ntop = 9", "lists of different lengths"),
        ('"pairs.csv"', '"timed.csv"\ntime_column = 3', "a split by time is the same in every"),
    ],
)
def test_a_mistake_in_a_recipe_is_named(old, new, message):
    Path("clicks.toml").write_text(RECIPE.replace(old, new))
    with pytest.raises(InputError, match=message):
        read_recipe(Path("clicks.toml"))


def test_a_stopped_job_goes_on_as_clicks(run, fit):
    with patch("boxnorm.experiments.single_fit.Saver.on_finish", side_effect=KeyboardInterrupt):
        run("fit", "ones.csv", *FLAGS, "--lam", "0.1,1", "--checkpoint-every", 0)
    (job,) = json.loads(run("jobs", "--json")[1])["jobs"]
    assert job["problem"] == "recommendation"
    resumed = json.loads(run("resume", job["job"], "--json")[1])
    assert (
        resumed["validation_ndcg"] == fit("ones.csv", *FLAGS, "--lam", "0.1,1")["validation_ndcg"]
    )
    assert f"validation NDCG {resumed['validation_ndcg']:.4g}" in run("jobs")[1]


def test_clicks_that_the_sender_could_not_see_are_not_completed(run):
    Path("far.toml").write_text('[data]\nsource = "ones.csv"\n[settings]\nlam = 1')
    with patch("boxnorm.experiments.recipes.is_there", return_value=False):
        status, _, err = run("sweep", "far.toml", "--no-tracking")
    assert status == 1 and "set implicit = true" in err


def test_a_sweep_of_ratings_compares_lists_of_ten(run):
    model = 'norm = "trace"\nlam = 3\nrank = 3\npattern = 0'
    Path("r.toml").write_text(f'error = "recall"\ndata.source = "ratings.csv"\n[settings]\n{model}')
    out = run("sweep", "r.toml", "--no-tracking")[1]
    assert "test recall@10" in out
    assert re.search(r"most popular +10( +0\.\d{4} ± 0\.\d{4}){3} +0\.\d{4}\n", out)


@pytest.mark.parametrize(("error", "best"), [("rmse", "low"), ("ndcg", "high")])
def test_higher_is_better_for_lists(error, best):
    lines = [
        ModelResult(name, 1, Estimate(value, None), *[None] * 7, 0, None)
        for name, value in (("low", 0.1), ("high", 0.2))
    ]
    assert Study("", error, lines, None).best_of(lines).model == best


@pytest.mark.slow
def test_a_sweep_of_clicks_is_tracked_and_reported(run, fit, mlflow_client):
    study = json.loads(run("sweep", "clicks.toml", "--json")[1])
    parent = f"tags.mlflow.parentRunId = '{study['run_id']}' and params.norm = 'frobenius'"
    runs = mlflow_client.search_runs(["1"], parent)
    curve = mlflow_client.get_metric_history(runs[0].info.run_id, "trial/ndcg")
    assert len(curve) == int(runs[0].data.params["trials"])
    assert max(point.value for point in curve) == runs[0].data.metrics["validation_ndcg"]
    line = study["lines"][0]
    for found, metric in (
        (line["error"], "test_ndcg"),
        (line["ranking"]["hit_rate"], "test_hit_rate"),
        (line["popular"]["coverage"], "test_popularity_coverage"),
    ):
        values = [run.data.metrics[metric] for run in runs]
        assert list(found.values()) == pytest.approx([np.mean(values), np.ptp(values) / 2])
    single = fit("pairs.csv", *FLAGS[:-1], "--holdout", 0.2)
    out = run("report")[1]
    for text in (out, Path("report.html").read_text(encoding="utf-8")):
        assert "test NDCG@5" in text and "single fits to clicks" in text
        assert "{test_popularity_ndcg:.4f} ± {test_popularity_ndcg_se:.4f}".format(**single) in text


@pytest.mark.slow
def test_a_shops_raw_log_needs_only_its_ids_named(fit, real_data):
    file = real_data / "online-retail/online_retail.csv.gz"
    result = fit(file, "--row-column", "CustomerID", "--col-column", "StockCode", *FLAGS)
    lines = pd.read_csv(file).dropna(subset="CustomerID")
    bought = lines.groupby(["CustomerID", "StockCode"]).Quantity.sum() > 0
    assert (result["n_observed"], result["n_cells"]) == (len(lines), bought.sum())
    assert result["n_returns"] == (lines.Quantity < 0).sum()
