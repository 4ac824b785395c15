"""Tables in files, from this machine and from workers; and lazy predictions."""

import io
import json
import os
import pickle
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from boxnorm import (
    InputError,
    MatrixCompletion,
    MultitaskRegressor,
    Recommender,
    StorageError,
    load,
)
from boxnorm.data.parallel import Workers
from boxnorm.execution import open_workers
from boxnorm.execution.dask.connect import local_cluster
from boxnorm.fitting import estimator
from boxnorm.io.pair_parts import SentPairs, StoredPairs, pair_parts
from boxnorm.io.table_parts import draft_of
from boxnorm.io.writers import table_of
from boxnorm.settings import Layout
from samples import FIXED, FIXED_CLICKS, planted, related_tasks

PAIRS, VALUES = planted(500, 30)
FRAME = pd.DataFrame(PAIRS, columns=["user", "item"])
READERS = {
    "csv": pd.read_csv,
    "parquet": pd.read_parquet,
    "xlsx": partial(pd.read_excel, engine="openpyxl"),
}


def files():
    return sorted(path.name for path in Path().iterdir())


@pytest.fixture(scope="module")
def fitted():
    return MatrixCompletion(**FIXED | {"norm": "box", "lam": 0.1}, k=2, a=0.01).fit(FRAME, VALUES)


@pytest.fixture
def model(fitted, own_folder):
    fitted.save("model")
    FRAME.to_csv("pairs.csv", index=False)
    return load("model")


@pytest.mark.parametrize("kind", READERS)
def test_out_holds_what_is_printed(run, model, kind):
    for command in ("recommend model --row 3 nobody --explain", "recommend model --row 3 4"):
        printed = pd.read_csv(io.StringIO(run(*command.split())[1]))
        assert run(*command.split(), "--out", f"t.{kind}")[1] == f"t.{kind}: 20 lines\n"
        pd.testing.assert_frame_equal(READERS[kind](f"t.{kind}"), printed, check_dtype=False)
    assert files() == ["model", "pairs.csv", f"t.{kind}"]


@pytest.mark.slow
def test_every_command_with_a_table_writes_it(run, model, mlflow_client):
    X, y, task, _ = related_tasks()
    MultitaskRegressor(lam=1, k=1, a=0.1).fit(X, y, task).save("tasks")
    FRAME.assign(y=VALUES).to_csv("ratings.csv", index=False)
    Path("test.csv").write_text("user,item,y\n" + "".join(f"1,{j},{j}\n" for j in range(30)))
    settings = 'settings = {norm = "trace", lam = 3, rank = 2, pattern = 0}'
    Path("sweep.toml").write_text(f'repeats = 2\ndata.source = "ratings.csv"\n{settings}')
    for command, column, expected in [
        ("predict model pairs.csv", "row", lambda answer: PAIRS[:, 0].tolist()),
        ("coefficients tasks", "task", lambda answer: list(range(6))),
        ("explain model 1 2", "because", lambda a: [line["because"] for line in a["reasons"]]),
        ("recommend model --test test.csv", "ndcg", lambda a: [a["ndcg"], a["popularity_ndcg"]]),
        ("test model test.csv", "test_rmse", lambda answer: [answer["figures"]["test_rmse"]]),
        ("sweep sweep.toml", "test", lambda answer: [answer["lines"][0]["error"]["mean"]]),
        ("report", "model", lambda answer: ["trace"]),
        ("jobs", "job", lambda answer: []),
    ]:
        status, out, err = run(*command.split(), "--out", "t.parquet", "--json")
        assert status == 0, err
        assert pd.read_parquet("t.parquet")[column].tolist() == expected(json.loads(out))
    assert run("jobs", "--out", "t.csv")[0] == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--out pairs.csv", "is being read"),
        ("--out model/t.csv", "is being read"),
        ("--out t.json", "cannot tell the format"),
        ("--out nowhere/t.csv", "no folder nowhere"),
        ("--workers 2", "name it with --out"),
    ],
)
def test_a_bad_place_is_refused_at_once(run, model, flags, message):
    status, _, err = run("predict", "model", "pairs.csv", *flags.split())
    assert (status, message in err, err.count("\n")) == (1, True, 1)


@pytest.mark.slow
def test_workers_write_the_lines_of_one_machine(run, model, client):
    Recommender(**FIXED_CLICKS).fit(FRAME).save("clicks")
    X, y, task, _ = related_tasks()
    examples = pd.DataFrame(X, columns=list("abcd")).assign(shop=task)
    MultitaskRegressor(lam=1, k=1, a=0.1).fit(examples, y, "shop").save("tasks")
    examples.to_csv("examples.csv", index=False)
    swapped = FRAME[["item", "user"]].assign(day=FRAME.index % 3)
    swapped.to_parquet("days", partition_cols=["day"])
    swapped.to_parquet("items", partition_cols=["item"])
    FRAME.astype(str).replace({"user": {"499": "007"}}).to_parquet("text.pq", row_group_size=500)
    FRAME.mask(FRAME.index.to_series() == 9, axis=0).to_parquet("gap.pq", row_group_size=500)
    FRAME[:500].rename_axis("user").drop(columns="user").to_parquet("index.pq")
    Path("titles.csv").write_text("item,title\n" + "".join(f"{j},Film {j}\n" for j in range(20)))
    FRAME[::2].to_csv("barred.csv", index=False)
    Path("rows.txt").write_text("".join(f"{n}\n" for n in [*range(499, 0, -1), "nobody"]))
    for command in [
        *(f"predict model {f}" for f in ("pairs.csv", "days", "items", "text.pq", "gap.pq")),
        "predict model index.pq",
        "predict tasks examples.csv",
        "recommend model --explain --labels titles.csv",
        "recommend model --order prediction --include-rated --exclude-pairs barred.csv",
        "recommend model --similar",
        "recommend clicks --rows rows.txt --candidates titles.csv --top 3",
    ]:
        here = run(*command.split(), "--json", "--out", "t.parquet")
        expected = pd.read_parquet("t.parquet")
        Path("t.parquet").unlink()
        there = "--scheduler", client.scheduler.address
        assert run(*command.split(), "--json", "--out", "t.parquet", *there) == here, command
        pd.testing.assert_frame_equal(pd.read_parquet("t.parquet"), expected, check_exact=True)
    assert not list(Path().glob(".*"))
    for source, kind in {"days": StoredPairs, "items": StoredPairs, "pairs.csv": SentPairs}.items():
        parts = pair_parts(source, Layout(), ["user", "item"], 2)
        assert len(parts) > 1 and {type(part) for part in parts} == {kind}


def test_a_part_that_fails_leaves_the_earlier_file():
    def fail():
        raise InputError("bad")

    Path("t.csv").write_text("earlier")
    with pytest.raises(InputError):
        draft_of("t.csv", "mark").write([lambda: (table_of("a", [{}]), 0), fail], Workers.here())
    assert (files(), Path("t.csv").read_text()) == (["t.csv"], "earlier")


@pytest.mark.slow
def test_a_killed_worker_changes_no_line():
    @dataclass
    class Fatal:
        """Its worker dies when it first works out part 3, and again while it joins the parts."""

        folder: Path

        def die_once(self, name):
            if not (mark := self.folder / name).exists():
                mark.touch()
                os.kill(os.getpid(), 9)

        def part(self, number):
            if number == 3:
                self.die_once("scoring")
            return table_of("n", [{"n": number}]), 1

        def finish(self, table):
            if table["n"][0].as_py() == 5:
                assert not (self.folder / "t.parquet").exists()
                self.die_once("joining")
            return table

    fatal = Fatal(Path.cwd())
    parts = [lambda n=n: fatal.part(n) for n in range(8)]
    with local_cluster(1) as client, open_workers(client) as workers:
        assert draft_of("t.parquet", "mark").write(parts, workers, fatal.finish) == (8, 8)
    assert pd.read_parquet("t.parquet").n.tolist() == list(range(8))
    assert files() == ["joining", "scoring", "t.parquet"]


def test_predictions_of_a_dask_frame_are_lazy(model):
    seen, frame = [], FRAME[["item", "user"]].set_axis(FRAME.index + 7)
    lazy = dd.from_pandas(frame, npartitions=3)
    lazy = lazy.map_partitions(lambda part: seen.append(1) or part, meta=frame[:0])
    expected = pd.Series(model.predict(frame), frame.index, name="prediction")
    assert model.score(lazy, VALUES) == model.score(frame, VALUES)
    seen.clear()
    predictions = model.predict(lazy)
    assert (seen, predictions.npartitions) == ([], 3)
    model.partial_fit([[1, 1]], [9])  # which comes too late for them
    pd.testing.assert_series_equal(predictions.compute(), expected)
    assert len(model.predict(lazy[lazy.user == 1]).compute()) == (FRAME.user == 1).sum()


@pytest.mark.slow
def test_workers_open_a_large_saved_model_and_are_sent_any_other(model, client, monkeypatch):
    monkeypatch.setattr(estimator, "SENT_UP_TO", 0)
    lazy = dd.from_pandas(FRAME, npartitions=20)

    def sent():
        """The size of the graph, if the workers' predictions are right."""
        predictions = model.predict(lazy)
        assert np.array_equal(client.compute(predictions).result(), model.predict(FRAME))
        return len(pickle.dumps(dict(predictions.optimize().dask)))

    by_path, outdated = sent(), load("model")
    model.partial_fit([[1, 1]], [9])  # which the folder lacks
    assert 0.5 < (sent() - by_path) / len(pickle.dumps(model)) < 1.5
    model.save("model")
    assert sent() < 1.1 * by_path
    assert np.array_equal(client.compute(outdated.predict(lazy)).result(), outdated.predict(FRAME))
    model.partial_fit([[1, 1]], [1]).save("model")
    predictions = model.predict(lazy)
    load("model").partial_fit([[1, 1]], [2]).save("model")
    with pytest.raises(StorageError, match="has been replaced"):
        client.compute(predictions).result()


def test_one_id_is_a_new_row_s_history_and_no_path(model):
    pairs = FRAME.assign(item="film " + FRAME.item.astype(str))
    clicks = Recommender(**FIXED_CLICKS).fit(pairs)
    for one in ("film 3", "unknown", 7):
        assert clicks.recommend_new(one).equals(clicks.recommend_new([one]))
    with pytest.raises(InputError, match="no file"):
        clicks.recommend_new("absent.csv")
    with pytest.raises(InputError, match=r"as in \{'3': 5\}"):
        model.recommend_new("3")


@pytest.mark.parametrize(("step", "second"), [("D", "2024-01-02"), ("h", "2024-01-01 01:00:00")])
def test_ids_that_are_dates_come_out_short_and_go_in_again(run, step, second):
    times = pd.date_range("2024-01-01", periods=6, freq=step)
    pairs = pd.DataFrame({"when": times.repeat(3), "site": list("abc") * 6})
    MatrixCompletion(**FIXED).fit(pairs, range(18)).save("dated")
    pairs.to_parquet("dated.parquet")
    assert run("predict", "dated", "dated.parquet", "--out", "once.csv")[0] == 0
    once = pd.read_csv("once.csv")
    assert once.row[3] == second
    again = load("dated").predict(once[["row", "col"]])
    assert again == pytest.approx(once.prediction.to_numpy())
