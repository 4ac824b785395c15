"""Each way to split, against a statement of it in pandas."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from boxnorm import InputError, MatrixCompletion, MultitaskRegressor, load, local_cluster
from boxnorm.cli import main
from boxnorm.data.blocks import Dataset
from boxnorm.data.cell_splits import split_cells
from boxnorm.data.cells import Cells
from boxnorm.data.quantiles import kth_smallest_in_memory
from boxnorm.data.splits import TEST, hold_out
from boxnorm.fitting.driver import fit_model
from boxnorm.fitting.problem import Inputs
from boxnorm.io.ingest import ingest_sources
from boxnorm.io.sources import open_source
from boxnorm.search.folds import split_for_validation
from boxnorm.settings import CompletionSettings, Layout
from boxnorm.settings.recipe import Split
from boxnorm.settings.splits import HELD_OUT
from boxnorm.storage.store import open_store
from samples import planted, related_tasks

FIXED = {"norm": "trace", "lam": 3.0, "rank": 3, "pattern": 0}
FLAGS = ["--no-tracking", *(f"--{name}={value}" for name, value in FIXED.items())]


def ratings(n_rows=40, n_cols=25):
    """With ties in time, and repeated cells. Each line has a value of its own."""
    rng = np.random.default_rng(0)
    pairs, values = planted(n_rows, n_cols, density=0.5)
    table = pd.DataFrame({"user": pairs[:, 0], "item": pairs[:, 1], "rating": values})
    table = pd.concat([table, table[::9].assign(rating=values[::9] + 0.01)], ignore_index=True)
    times = 1_700_000_001 + rng.integers(0, 60, len(table)) ** 3
    return table.assign(when=times).sample(frac=1, random_state=0)


def cells_of(table):
    return Cells.from_ids(table.user, table.item, table.rating).timed(table.when)


def lines(table, part):
    return table.rating.isin((part if isinstance(part, Cells) else part.cells()).values)


def last_share(table, by, share):
    if by == "time":
        return table.when > np.quantile(table.when, 1 - share, method="inverted_cdf")

    def last_that_trains(keys):
        keys = np.sort(keys) if by == "latest" else np.unique(keys)
        return keys[max(round((1 - share) * len(keys)), 1) - 1]

    keys = table.when if by == "latest" else table.item
    return keys > keys.groupby(table.user).transform(last_that_trains)


@pytest.fixture(params=[(40, 25), (25, 40)], ids=["tall", "wide"])
def table(request):
    return ratings(*request.param)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("BOXNORM_JOBS", raising=False)


def test_order_statistics_are_exact():
    rng = np.random.default_rng(0)
    groups = rng.integers(0, 30, 2000)
    keys = rng.choice([-1.0, 1.0], 2000) * 10.0 ** rng.integers(-90, 90, 2000)
    found = kth_smallest_in_memory(groups, keys, 31, lambda sizes: sizes // 3)
    own = [np.sort(keys[groups == group]) for group in range(30)]
    assert found.tolist() == [*(keys[len(keys) // 3 - 1] for keys in own), np.inf]


@pytest.mark.parametrize("by", HELD_OUT)
def test_each_split_holds_out_what_it_says(table, by):
    cells = cells_of(table)
    (rest, held), (_, again) = (
        hold_out(Dataset.from_cells(cells, n), 0.2, 0, TEST, by=by) for n in (1, 6)
    )
    tested = lines(table, held)
    assert tested.equals(lines(table, again))
    assert tested.equals(~lines(table, rest))
    if by in ("time", "latest", "position"):
        assert tested.equals(last_share(table, by, 0.2))
    if by not in ("time", "latest"):
        assert tested.groupby([table.user, table.item]).nunique().max() == 1
    if by == "row":
        trained, every = (part.groupby("user").item.nunique() for part in (table[~tested], table))
        assert trained.equals((0.8 * every).round().astype(int))
    if by.startswith("new"):
        ids = table.user if by == "new-rows" else table.item
        assert tested.equals(ids.isin(ids[tested]))
        assert ids[tested].nunique() == round(0.2 * ids.nunique())
    if by not in ("cell", "row"):
        assert tested.equals(lines(table, split_cells(cells, Split(by, 0.8), 0, 0)[1]))


@pytest.mark.parametrize("by", ["time", "latest"])
def test_folds_in_time_train_on_the_past(table, by):
    data = Dataset.from_cells(cells_of(table), 3)
    for n, (train, held) in enumerate(split_for_validation(3, data, len(table), 0, None, by)):
        later = last_share(table, by, (n + 1) / 4)
        assert lines(table, train).equals(~later)
        assert lines(table, held).equals(later & ~last_share(table, by, n / 4))


@pytest.mark.parametrize("by", ["row", "new-rows", "new-cols"])
def test_other_folds_train_on_all_the_rest(table, by):
    data = Dataset.from_cells(cells_of(table), 3)
    folds = split_for_validation(3, data, len(table), 0, None, by)
    assert sum(lines(table, held) for _, held in folds).max() == 1
    assert all(lines(table, train).equals(~lines(table, held)) for train, held in folds)


def test_a_store_keeps_times_and_dates_are_times(table, folder):
    table.assign(when=pd.to_datetime(table.when, unit="s")).to_csv("r.csv", index=False)
    layout = Layout(time_column="when")
    ingest_sources("r.csv", layout, "store", block_cells=200)
    stored, read = open_store("store"), open_source("r.csv", layout)
    assert stored.fingerprint() == Dataset.from_cells(read).fingerprint()
    assert sorted(stored.cells().times) == sorted(table.when)
    dated = cells_of(table.assign(when=pd.to_datetime(table.when, unit="s", utc=True)))
    assert np.array_equal(dated.times, table.when)


@pytest.mark.parametrize("time", ["5", "2024-05-31"])
def test_a_line_without_its_time_is_named(time, folder):
    Path("r.csv").write_text(f"user,item,rating,time\n1,1,3,\n1,2,3,{time}\n")
    with pytest.raises(InputError, match="column 'time', line 2"):
        open_source("r.csv", Layout(), timed=True)


@pytest.mark.parametrize("by", ["latest", "new-cols"])
def test_a_model_finds_its_part_of_a_store_and_was_tested_on_the_rest(by, folder, capsys):
    table = ratings(25, 40).drop_duplicates(["user", "item"]).round(6)
    table.to_csv("r.csv", index=False)
    main(["ingest", "r.csv", "store", "--time-column=when", "--block-cells=200"])
    main(["fit", "store", "--holdout=0.2", "--split-by", by, "--keep-holdout", "--out=m", *FLAGS])
    assert f"split by {by}" in capsys.readouterr().out
    model = load("m")
    test = table[~lines(table, model._fit.cells())]
    errors = model.predict(test[["user", "item"]]) - test.rating
    assert (model.split_by_, model.n_test_) == (by, len(test))
    assert model.test_rmse_ == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-6)
    assert model.n_test_unknown_ == (len(test) if by == "new-cols" else 0)


def test_a_time_column_with_a_holdout_means_time(folder):
    (table := ratings()).to_csv("r.csv", index=False)
    main(["fit", "r.csv", "--holdout=0.2", "--time-column=when", "--out=m", *FLAGS])
    assert (load("m").split_by_, load("m").n_test_) == (
        "time",
        last_share(table, "time", 0.2).sum(),
    )


@pytest.mark.parametrize("by", ["time", "new-rows"])
def test_validation_gives_the_error_of_the_model_that_would_be_tested(by):
    table = ratings().drop_duplicates(["user", "item"])
    features = table.groupby("user")[["rating"]].mean()
    settings = FIXED | {"lam": [3.0], "row_feature_strength": [0.1, 1], "split_by": by}
    X = table[["user", "item"]]
    model = MatrixCompletion(**settings, cv=0.3, refit=False, tol=1e-5)
    model.fit(X, table.rating, row_features=features, times=table.when)
    held = ~lines(table, model._fit.cells())
    if by == "time":
        assert held.equals(last_share(table, by, 0.3))
    else:
        assert held.equals(table.user.isin(table.user[held]))
    errors = model.predict(X[held]) - table.rating[held]
    assert model.validation_rmse_ == pytest.approx(np.sqrt(np.mean(errors**2)), rel=0.01)


def test_an_update_keeps_times_only_if_it_brings_them(caplog):
    table = ratings().drop_duplicates(["user", "item"])
    X, y, times = table[["user", "item"]], table.rating, table.when
    model = MatrixCompletion(**FIXED | {"lam": [2.0, 3.0]}, split_by="time")
    model.fit(X[:100], y[:100], times=times[:100])
    model.partial_fit(X[100:200], y[100:200], times=times[100:200])
    assert sorted(model._fit.cells().cells().times) == sorted(times[:200])
    assert "by cell" not in caplog.text
    model.partial_fit(X[200:], y[200:])
    assert "validates by cell, and not by time: some cells have no times" in caplog.text


def test_what_cannot_be_split_is_refused():
    table = ratings()
    X, y = table[["user", "item"]], table.rating
    model = MatrixCompletion(**FIXED, split_by="latest")
    for times, words in [
        (None, "needs times"),
        (table.when.shift(), "no time at position 0"),
        (["soon"] * len(y), "numbers, or dates"),
    ]:
        with pytest.raises(InputError, match=words):
            model.fit(X, y, times=times)
    at_once = replace(cells_of(table), times=np.ones(len(table)))
    with pytest.raises(InputError, match="holds none, since equal times"):
        fit_model(CompletionSettings.parse(FIXED | {"split_by": "time"}), Inputs(at_once, test=0.2))
    X, y, task, _ = related_tasks(examples=12)
    for by, words in [("time", "split by position"), ("new-cols", "whole tasks")]:
        with pytest.raises(InputError, match=words):
            MultitaskRegressor(split_by=by).fit(X, y, task)


@pytest.mark.slow
def test_workers_split_a_store_as_threads_split_its_cells(tmp_path):
    (table := ratings(25, 40)).to_csv(tmp_path / "r.csv", index=False)
    ingest_sources(tmp_path / "r.csv", Layout(time_column="when"), tmp_path / "s", block_cells=150)
    with local_cluster(2) as client:
        for by in HELD_OUT:
            given = FIXED | {"lam": [2.0, 4.0], "cv": 0.2, "split_by": by}
            here, there = (
                fit_model(CompletionSettings.parse(given | where), Inputs(data, test=0.2)).facts
                for data, where in [
                    (cells_of(table), {}),
                    (open_store(tmp_path / "s"), {"client": client}),
                ]
            )
            for name in ("n_test", "n_test_unknown", "test_rmse", "validation_rmse"):
                assert there[name] == pytest.approx(here[name], rel=5e-3), (by, name)


def test_a_test_on_new_rows_without_features_still_learns_the_factors(caplog):
    model = MatrixCompletion(split_by="new-rows", cv=0.2).fit(*planted())
    assert model.rank_ >= 3
    assert "not by new-rows: they have no side features" in caplog.text
