import csv
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from boxnorm import MatrixCompletion, MultitaskRegressor, Recommender, load
from boxnorm.experiments import single_fit
from samples import FIXED, FIXED_CLICKS, FIXED_FLAGS, planted, related_tasks, write_ratings

PAIRS, VALUES = planted()
UNTRACKED = ["--no-tracking"]


@pytest.fixture(autouse=True)
def model(own_folder):
    write_ratings("test.csv", PAIRS[::10], VALUES[::10])
    frame = pd.DataFrame(PAIRS, columns=["user", "item"]).assign(y=VALUES)
    frame = frame[frame.index % 10 > 0]
    MatrixCompletion(**FIXED).fit(frame[["user", "item"]], frame.y).save("model")
    return load("model")


def table(run, *arguments):
    status, out, err = run(*arguments)
    assert status == 0, err
    return pd.read_csv(io.StringIO(out))


def test_recommend_prints_what_python_gives(run, model):
    Path("rows.txt").write_text("9\n4\n")
    Path("films.csv").write_text("title,Item\n" + "".join(f'"a, b",{j}\n' for j in range(20)))
    Path("gone.txt").write_text("item\n3\n5\n")
    Path("new.csv").write_text("rating,item,user\n5,1,100\n1,2,100\n")
    lists = "--candidates", "films.csv", "--exclude", "gone.txt", "--exclude-pairs", "test.csv"
    options = {"candidates": range(20), "exclude": [3, 5], "exclude_pairs": PAIRS[::10]}
    for flags, frame in [
        ((), model.recommend()),
        (("--row", 9, 4, "--include-rated"), model.recommend([9, 4], exclude_rated=False)),
        (("--rows", "rows.txt", "--top", 30, *lists), model.recommend([9, 4], 30, **options)),
        (("--new", "new.csv"), model.recommend_new([[100, 1], [100, 2]], [5, 1])),
        (("--similar", 7, "--top", 3), model.similar(7, 3)),
        (("--similar",), model.similar()),
        (("--order", "prediction"), model.recommend(order="prediction")),
        (("--relevant", 5, "--explain"), model.recommend(relevant=5, explain=True)),
    ]:
        pd.testing.assert_frame_equal(table(run, "recommend", "model", *flags), frame)
    answer = json.loads(run("recommend", "model", "--row", "nobody", "--json")[1])
    assert (answer["n_unknown"], answer["col"]) == (1, model.recommend("nobody").col.tolist())


def test_a_test_file_gives_scores_beside_popularity(run, model):
    flags = "recommend", "model", "--test", "test.csv", "--relevant", 4
    scores = json.loads(run(*flags, "--json")[1])
    assert scores == model.ranking_scores(PAIRS[::10], VALUES[::10], relevant=4)
    figures = "NDCG@10 {popularity_ndcg:.4f} ± {popularity_ndcg_se:.4f}".format(**scores)
    out = run(*flags)[1]
    assert f"most popular  {figures}" in out and out.count("hit rate") == out.count("coverage") == 2


def test_ids_leave_in_csv_as_they_came_but_for_formulas(run):
    ids = ["007", "7", "NA", "a,b", 'say "x"', "=1+1", "é", "two\nlines", "cr\rx", " x", "1e5"]
    pairs = [(i, j) for i in ids for j in ids]
    MatrixCompletion(**FIXED).fit(pairs, np.arange(len(pairs))).save("text")
    out = run("recommend", "text", "--top", 20, "--include-rated")[1]
    header, *lines = csv.reader(io.StringIO(out, newline=""), skipinitialspace=True)
    assert header == ["row", "col", "score", "prediction"]
    written = [{"=1+1": "'=1+1"}.get(one, one) for one in ids]  # which no spreadsheet runs
    assert sorted((i, j) for i, j, *_ in lines) == sorted((i, j) for i in written for j in written)


@pytest.fixture
def clicks():
    Path("titles.csv").write_text("item,title\n" + "".join(f"{j},Film {j}\n" for j in range(40)))
    frame = pd.DataFrame(PAIRS, columns=["user", "item"])
    Recommender(**FIXED_CLICKS).fit(frame[frame.index % 10 > 0]).save("clicks")
    frame[::10].to_csv("held.csv", index=False)
    return load("clicks")


def test_a_model_of_clicks_takes_files_with_no_values(run, clicks):
    Path("new.csv").write_text("item,user\n1,100\n2,100\n")
    more = {"explain": True, "labels": "titles.csv"}
    for flags, frame in [
        (("--new", "new.csv", "--explain"), clicks.recommend_new([[100, 1], [100, 2]], **more)),
        (("--similar", 7), clicks.similar(7, labels="titles.csv")),
    ]:
        found = table(run, "recommend", "clicks", "--labels", "titles.csv", *flags)
        pd.testing.assert_frame_equal(found, frame)
    assert found.similar_label.tolist() == [f"Film {j}" for j in found.similar]
    out = run("recommend", "clicks", "--row", "nobody", "--top", 1, "--explain")[1]
    assert out.endswith(",\n")  # nothing is the cause of a popular column
    scores = json.loads(run("recommend", "clicks", "--test", "held.csv", "--json")[1])
    assert scores == clicks.ranking_scores(PAIRS[::10])
    assert "hit rate" in run("recommend", "clicks", "--test", "held.csv")[1]

    out = run("update", "clicks", "new.csv", *UNTRACKED)[1]
    assert out.startswith("added 2 events, with 1 new row and") and "replace" not in out
    assert load("clicks").recommend(100).equals(clicks.partial_fit("new.csv").recommend(100))
    for command in (["predict", "clicks", "held.csv"], ["coefficients", "clicks"]):
        status, _, err = run(*command)
        assert (status, err.count("\n"), "`boxnorm recommend`" in err) == (1, 1, True)
    assert "model of clicks" in run("recommend", "clicks", "--order", "chance")[2]
    assert "ignored" in run("update", "clicks", "--row-features", "titles.csv", *UNTRACKED)[2]


@pytest.mark.parametrize("name", ["model", "clicks"])
def test_explain_names_the_largest_terms_of_the_score(run, clicks, name):
    best = load(name).recommend(3, 1, explain=True).to_dict("records")[0]
    command = "explain", name, 3, best["col"], "--labels", "titles.csv"
    first, second, *_ = run(*command)[1].splitlines()
    assert first == "For row 3: Film {col} [{col}], because you had".format(**best)
    assert second.startswith("  Film {because} [{because}]".format(**best))
    answer = json.loads(run(*command, "--top", 2, "--json")[1])
    terms = load(name).explain(3, best["col"], labels="titles.csv")
    assert answer["reasons"] == terms[:2].to_dict("records")
    assert answer["score"] == pytest.approx(best["score"], rel=1e-4)
    assert "had it already" in run("explain", name, 3, best["because"])[1]


@pytest.mark.slow
def test_an_update_counts_the_ids_that_side_features_bring(run):
    pd.DataFrame({"item": range(43), "year": np.arange(43) % 7}).to_csv("years.csv", index=False)
    MatrixCompletion(**FIXED, col_feature_strength=1).fit(
        PAIRS, VALUES, col_features=pd.read_csv("years.csv")[:41]
    ).save("sided")
    out = run("update", "sided", "--col-features", "years.csv", *UNTRACKED)[1]
    assert out.startswith("added side features alone, which bring 0 new rows and 2 new columns")


def test_update_replaces_the_model_or_writes_another(run, model):
    Path("more.csv").write_text(f"user,item,rating\n{PAIRS[1, 0]},{PAIRS[1, 1]},0\n77,new,4\n")
    status, out, _ = run("update", "model", "more.csv", "--out", "other", "--json", *UNTRACKED)
    counts = [
        json.loads(out)[f"n_{name}"] for name in ("added", "replaced", "new_rows", "new_cols")
    ]
    assert (status, counts) == (0, [2, 1, 1, 1])
    assert load("model").objective_ == model.objective_
    assert "test " in run("update", "model", "more.csv", "--test", "test.csv", *UNTRACKED)[1]
    assert load("model").objective_ == load("other").objective_
    assert load("model").objective_ == model.partial_fit("more.csv").objective_


def test_an_update_that_is_overtaken_is_made_again_on_the_newer_model(run, monkeypatch):
    Path("more.csv").write_text("user,item,rating\n100,1,4\n")
    save = single_fit.save_fit

    def overtaken(*arguments, **options):
        monkeypatch.setattr(single_fit, "save_fit", save)
        load("model").partial_fit([[101, 1]], [2]).save("model")
        save(*arguments, **options)

    monkeypatch.setattr(single_fit, "save_fit", overtaken)
    assert run("update", "model", *UNTRACKED, "more.csv")[0] == 0
    assert load("model").row_ids_[-2:].tolist() == [100, 101]


@pytest.mark.parametrize(
    "command", [["fit", *FIXED_FLAGS], ["update", "plain"]], ids=lambda c: c[0]
)
def test_updates_are_replaced_only_by_data_that_hold_them_or_on_request(run, model, command):
    Path("more.csv").write_text("user,item,rating\n100,1,4\n")
    Path("both.csv").write_text(Path("test.csv").read_text() + "100,1,4\n")
    model.save("plain")
    model.partial_fit("more.csv").save("model")
    status, _, err = run(*command, "test.csv", "--out", "model")
    assert (status, "lack 1 of" in err, "--overwrite" in err) == (1, True, True)
    assert not Path("mlflow.db").exists()  # it was refused before any work
    assert run(*command, "both.csv", "--out", "model", *UNTRACKED)[0] == 0
    model.save("model", overwrite=True)
    assert run(*command, "test.csv", "--out", "model", "--overwrite", *UNTRACKED)[0] == 0
    assert 100 not in load("model").row_ids_


def test_prune_says_what_it_freed_and_keeps_what_named_models_need(run):
    write_ratings("other.csv", PAIRS, VALUES)
    run("ingest", "other.csv", "store")
    assert "no earlier versions" in run("prune", "store")[1]
    flags = "--holdout", 0.1, "--keep-holdout", "--out", "fitted", *FIXED_FLAGS, *UNTRACKED
    run("fit", "store", *flags)
    expected = table(run, "recommend", "fitted")
    for _ in range(2):
        assert "boxnorm prune" in run("ingest", "test.csv", "store")[2]
    assert (
        "removed 1 of 2 earlier versions, and freed" in run("prune", "store", "--keep", "fitted")[1]
    )
    assert table(run, "recommend", "fitted").equals(expected)
    assert "fitted to a removed version needs it" in run("prune", "store")[1]
    assert "has not kept that version" in run("recommend", "fitted")[2]


@pytest.mark.parametrize(
    ("flags", "refit"), [("", False), ("--out m", True), ("--out m --keep-holdout", False)]
)
def test_a_holdout_rejoins_the_data_of_a_model_that_is_saved(run, monkeypatch, flags, refit):
    fit_model, asked = single_fit.fit_model, []
    monkeypatch.setattr(
        single_fit, "fit_model", lambda *args: asked.append(args[1]) or fit_model(*args)
    )
    assert (
        run("fit", "test.csv", "--holdout", 0.2, *flags.split(), *FIXED_FLAGS, *UNTRACKED)[0] == 0
    )
    assert asked[0].refit_holdout == refit


def test_predict_takes_the_task_column_of_a_model_made_in_python(run):
    X, y, task, _ = related_tasks()
    frame = pd.DataFrame(X, columns=list("abcd"))
    tasks = MultitaskRegressor(lam=1, k=1, a=0.1).fit(frame, y, task=task)
    tasks.save("tasks")
    frame.assign(shop=task).to_csv("table.csv", index=False)
    found = table(run, "predict", "tasks", "table.csv", "--task", "shop")
    assert found.prediction.to_numpy() == pytest.approx(tasks.predict(frame, task))
    assert "need one of clicks or ratings" in run("recommend", "tasks")[2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["recommend", "model", "--top", "0"], "whole number from 1"),
        (["recommend", "model", "--relevant", "0", "--order", "prediction"], "would be ignored"),
        (["recommend", "model", "--labels", "bad.csv", "--test", "test.csv"], "would be ignored"),
        (["explain", "model", "nobody", "1"], "does not know the row 'nobody'"),
        (["coefficients", "model"], "boxnorm recommend"),
        (["recommend", "model", "--test", "test.csv", "--relevant", "99"], "none is relevant"),
        (["recommend", "model", "--candidates", "bad.csv"], "one id on each line"),
        (["predict", "model", "test.csv", "--task", "user"], "has no tasks"),
        (["update", "model", "bad.csv"], "line 2"),
        (["update", "model", "test.csv", "--out", "test.csv"], "not a boxnorm model"),
        (["update", "model"], "nothing to add"),
        (["update", "model", "test.csv", "--overwrite"], "goes with --out"),
        (["fit", "test.csv", "--overwrite"], "goes with --out"),
        (["fit", "test.csv", "--keep-holdout", "--out", "model"], "goes with a holdout"),
        (["fit", "test.csv", "--keep-holdout", "--holdout", "0.1"], "goes with --out"),
        (["prune", "model", "--keep", "model"], "is a model"),
    ],
)
def test_bad_input_gets_one_line_and_loses_nothing(run, model, arguments, message):
    Path("bad.csv").write_text("1,2,3\n1,3,x\n1,4,3\n")
    status, out, err = run(*arguments)
    assert (status > 0, out, err.count("\n")) == (True, "", 1) and message in err
    assert load("model").objective_ == model.objective_
