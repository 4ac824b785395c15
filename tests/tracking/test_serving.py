import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from importlib.metadata import version
from io import StringIO
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import numpy as np
import pandas as pd
import pytest
from packaging.version import Version

from boxnorm import (
    InputError,
    MatrixCompletion,
    MultitaskClassifier,
    MultitaskRegressor,
    Recommender,
    StorageError,
    load,
)
from boxnorm.storage.archive import Archive
from boxnorm.tracking.publishing import publish
from boxnorm.tracking.tracker import import_mlflow
from samples import FIXED, FIXED_CLICKS, every_pair, planted, related_tasks, write_ratings

PAIRS, VALUES = planted()
BOX = {"lam": 0.1, "k": 2, "a": 0.05, "rank": None, "pattern": 4}
BOX |= {"row_pattern_strength": 0.1, "col_pattern_strength": 0.1}
TASKS = {"lam": 1, "k": 1, "a": 0.1}


@pytest.fixture(autouse=True)
def no_pickle(own_folder, monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_PICKLE_DESERIALIZATION", "false")
    monkeypatch.setattr(sys, "path", [*sys.path])  # loading a model puts its code there


def opened(uri):
    return import_mlflow().pyfunc.load_model(uri)


def arrays_by_row(folder):
    """The published arrays that have an entry for each row or cell, or hold blocks or features."""
    archive = Archive.open(f"{folder}/data/arrays", "model")
    manifest = json.loads((archive.folder / "zarr.json").read_text())["attributes"]["boxnorm"]
    return {
        name
        for name in manifest["arrays"]
        if name.startswith(("blocks/", "pattern/"))
        or {60, 61, len(PAIRS)} & set(archive.read(name).shape)
    }


@contextmanager
def http_server(uri):
    """Yields a function that posts a request, and returns the predictions or raises HTTPError."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def ask(body, kind="application/json"):
        body = (body if isinstance(body, str) else json.dumps(body)).encode()
        request = Request(f"http://127.0.0.1:{port}/invocations", body, {"Content-Type": kind})
        with build_opener(ProxyHandler({})).open(request, timeout=120) as answer:
            return json.load(answer)["predictions"]

    flags = f"models serve -m {uri} --env-manager local --host 127.0.0.1 --port {port}"
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path}
    server = subprocess.Popen(
        [sys.executable, "-m", "mlflow", *flags.split()], env=environment, start_new_session=True
    )
    try:
        for _ in range(600):
            assert server.poll() is None
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.2)
        yield ask
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def refusal(ask, body):
    with pytest.raises(HTTPError) as caught:
        ask(body)
    with caught.value as answer:
        assert answer.code == 400
        return json.load(answer)["message"]


def test_a_published_box_model_holds_no_cells_and_agrees_off_them():
    model = MatrixCompletion(**BOX).fit(PAIRS, VALUES)
    asked = every_pair(61, 41)
    found = opened(publish(model, out="served")).predict(
        pd.DataFrame(asked.astype(str), columns=["row", "col"])
    )
    trained = np.isin(asked @ [100, 1], PAIRS @ [100, 1])
    assert np.array_equal(found[~trained], model.predict(asked)[~trained])
    low_rank = (model.row_factors_ * model.singular_values_) @ model.col_factors_.T
    low_rank += model.mean_ + model.row_offsets_[:, None] + model.col_offsets_
    assert found[trained] == pytest.approx(low_rank[*PAIRS.T].clip(min(VALUES), max(VALUES)), 1e-4)

    assert arrays_by_row("served") == {"rows/ids", "rows/offsets", "rows/factor"}
    assert {file.suffix for file in Path("served").rglob("*")}.isdisjoint({".pkl", ".nbi", ".pyc"})
    assert "boxnorm" not in Path("served/requirements.txt").read_text()
    with pytest.raises(StorageError, match="not a new or empty folder"):
        publish(model, out="served")
    with pytest.raises(StorageError, match="part of a published model"):
        load("served/data/arrays")


@pytest.mark.parametrize("classes", [None, ["no", "yes"], [False, True], [3, 8]], ids=str)
def test_tasks_are_served_as_they_are_predicted(classes):
    X, y, task, _ = related_tasks()
    frame = pd.DataFrame(X, columns=list("abcd")).assign(land=np.resize(["NA", "EU", "AS"], len(y)))
    frame["shop"] = task.astype(str)
    estimator = MultitaskClassifier if classes else MultitaskRegressor
    y = np.take(classes, y > np.median(y)) if classes else y
    model = estimator(**TASKS).fit(frame, y, task="shop")
    frame.loc[0, "shop"] = "unknown"
    served = opened(publish(model, out="served"))
    found = served.predict(frame.replace("NA", None))
    if classes:
        assert np.array_equal(found.probability, model.predict_proba(frame, "shop")[:, 1])
        declared = served.metadata.get_output_schema().numpy_types()[0]
        assert declared.kind == model.classes_.dtype.kind
    assert np.array_equal(found.prediction if classes else found, model.predict(frame, "shop"))


def test_landmarks_leave_only_with_consent():
    X, y, task, _ = related_tasks()
    model = MultitaskRegressor(**TASKS, kernel="rbf").fit(X, y, task)
    with pytest.raises(InputError, match="features of training examples"):
        publish(model)
    assert not any(Path().iterdir())
    frame = pd.DataFrame(X).add_prefix("x").assign(task=task.astype(str))
    found = opened(publish(model, out="served", landmarks=True)).predict(frame)
    assert found == pytest.approx(model.predict(X, task))


def test_an_id_that_csv_has_lost_is_never_guessed_among_several():
    model = MatrixCompletion(**FIXED).fit([["NA", 1], ["null", 1], ["x", 2]], [1, 2, 3])
    with pytest.raises(InputError, match="could be any of"):
        opened(publish(model, out="served")).predict(pd.DataFrame({"row": [None, "x"], "col": "1"}))


def test_the_command_logs_and_registers(run, mlflow_client, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_client.tracking_uri)
    MatrixCompletion(**FIXED).fit(PAIRS, VALUES).save("model")
    assert json.loads(run("publish", "model", "--name", "films", "--json")[1]) == {
        "uri": "models:/films/1"
    }
    first = mlflow_client.get_model_version("films", "1")
    assert (
        "-m models:/films/2" in run("publish", "model", "--name", "films", "--run", first.run_id)[1]
    )
    logged = mlflow_client.get_run(first.run_id)
    assert (logged.info.status, len(logged.outputs.model_outputs)) == ("FINISHED", 2)
    assert (
        mlflow_client.get_logged_model(first.source.removeprefix("models:/")).params["lam"] == "3.0"
    )
    for flags in (["--run", "nothing"], ["--name", "a/b"], ["--name", "x", "--out", "y"]):
        status, _, err = run("publish", "model", *flags)
        assert (status, err.count("\n")) == (1, 1)


@pytest.mark.slow
def test_a_registered_model_answers_over_http_as_predict_does(mlflow_client, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_client.tracking_uri)
    users = np.array(["007", "7", "NA", "é, b", "1e3", *(f"u{n}" for n in range(55))], object)
    cells = pd.DataFrame({"user": users[PAIRS[:, 0]], "item": PAIRS[:, 1] + 2**53})
    model = MatrixCompletion(**FIXED).fit(cells, VALUES)
    uri = publish(model, "films")
    asked = [(i, j) for i in [*users[:6], 7, "nobody", 70] for j in (2**53 + 1, str(2**53 + 2), 5)]
    frame = pd.DataFrame(asked, columns=["user", "item"])
    expected = model.predict(asked).tolist()
    assert len(set(expected)) == 7 * 3

    with http_server(uri) as ask:
        assert ask({"dataframe_split": {"columns": ["user", "item"], "data": asked}}) == expected
        assert ask({"dataframe_records": frame.to_dict("records")}) == expected
        assert ask(frame[["item", "user"]].to_csv(index=False), "text/csv") == expected
        for at in (0, 6, 18, 26):  # alone, so that a column holds only numbers, or only NA
            assert ask({"dataframe_records": frame[at:][:1].to_dict("records")}) == [expected[at]]
            assert ask(frame[at:][:1].to_csv(index=False), "text/csv") == [expected[at]]
        (best,) = ask({"inputs": {"history": {2**53 + 1: 5}, "n": 1}})
        assert best["col"] == model.recommend_new({2**53 + 1: 5}).col[0]
        assert "takes no params" in refusal(
            ask, {"dataframe_records": frame[:1].to_dict("records"), "params": {"n": 1}}
        )


def shops(labels):
    """A training frame with a column of each type, and a model of it."""
    X, y, task, _ = related_tasks()
    frame = pd.DataFrame(
        {"price": X[:, 0], "count": (5 * X[:, 1]).astype(int), "sale": X[:, 2] > 0}
    )
    frame["stock"] = frame["count"].abs().astype("Int64")
    frame["land"] = pd.Categorical(np.resize(["US", "EU", "AS"], len(y)))
    frame["size"] = pd.Categorical(np.resize([36, 38], len(y)))
    frame["shop"] = np.resize(labels, 6)[task]
    return frame, MultitaskRegressor(**TASKS).fit(frame, y, task="shop")


@pytest.mark.parametrize("labels", [range(6), [True, False], ["007", "7", "1.50"]], ids=str)
def test_the_training_frame_is_served_whatever_its_types(labels):
    frame, model = shops(labels)
    served, expected = opened(publish(model, out="served")), model.predict(frame, "shop")
    assert np.array_equal(served.predict(frame), expected)
    as_text = frame.astype(str).replace({"True": "true", "False": "false"})
    assert np.array_equal(served.predict(as_text), expected)
    with pytest.raises(InputError, match="'count' must hold numbers"):
        served.predict(frame.assign(count="many"))


@pytest.mark.skipif(Version(version("mlflow")) < Version("3.19"), reason="no untyped CSV columns")
def test_a_csv_request_keeps_the_labels_of_tasks_apart():
    from mlflow.pyfunc.scoring_server import parse_csv_input

    frame, model = shops(["007", "7", "1.50", "1.5"])
    served = opened(publish(model, out="served"))
    request = parse_csv_input(StringIO(frame.to_csv()), served.metadata.get_input_schema())
    assert served.predict(request) == pytest.approx(model.predict(frame, "shop"))


@pytest.mark.slow
def test_a_model_is_served_where_no_compile_cache_can_be_written():
    model = MatrixCompletion(**FIXED).fit(PAIRS, VALUES)
    publish(model, out="served")
    # A file in the place of each cache's folder stops root too, as permissions would not.
    for module in list(Path("served/code").rglob("__init__.py")):
        module.with_name("__pycache__").touch()
    Path("home").touch()
    script = """
import mlflow, pandas
served = mlflow.pyfunc.load_model("served")
print(served.predict(pandas.DataFrame({"row": ["1"], "col": ["2"]}))[0])
import boxnorm
assert "served" in boxnorm.__file__
"""
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("NUMBA_", "XDG_"))}
    environment["HOME"] = str(Path("home").resolve())
    answer = subprocess.check_output([sys.executable, "-c", script], env=environment)
    assert float(answer) == pytest.approx(model.predict([[1, 2]])[0])
    assert not list(Path().rglob("*.nbi"))


TITLES = {j: f"Film {j}" for j in range(39)}
HISTORY = {1: 5.0, 2: 1.0, 7: 3.0}
SIDES = {
    "row_features": pd.DataFrame({"id": range(60), "x": np.arange(60) % 5}),
    "col_features": pd.DataFrame({"id": range(42), "x": np.arange(42) % 3}),
}
STRENGTHS = {"row_feature_strength": 1, "col_feature_strength": 1}
FRAME = pd.DataFrame(PAIRS, columns=["user", "item"])
LIST_MODELS = {
    "clicks": lambda: Recommender(**FIXED_CLICKS).fit(FRAME),
    "box": lambda: MatrixCompletion(**BOX, **STRENGTHS).fit(FRAME, VALUES, **SIDES),
    "scaled": lambda: MatrixCompletion(**FIXED, precenter="rows", scale="rows").fit(FRAME, VALUES),
}


def same(lines, frame):
    """A served list, and a local one without whom it is for."""
    frame = frame.iloc[:, 1:].rename(columns={"similar": "col"})
    found = pd.DataFrame(lines).astype(frame.dtypes)
    pd.testing.assert_frame_equal(found, frame, check_like=True, rtol=1e-3)


@pytest.mark.parametrize("with_history", [False, True])
@pytest.mark.parametrize(
    "kind", ["clicks", *(pytest.param(k, marks=pytest.mark.slow) for k in ("box", "scaled"))]
)
def test_published_lists_are_the_local_ones(kind, with_history):
    model = LIST_MODELS[kind]()
    ask = opened(publish(model, out="served", with_history=with_history, labels=TITLES)).predict
    ways = [{}, {"n": 3, "explain": True, "candidates": list(range(20)), "exclude": [4]}]
    ways += [] if kind == "clicks" else [{"order": "prediction", "exclude_rated": False}]
    for options in ways:
        local = options | {"labels": TITLES}
        same(ask({"history": HISTORY} | options), model.recommend_new(HISTORY, **local))
        for cold in ask([{"history": []}, {"history": {"gone": 3}}], params=options):
            same(cold, model.recommend("nobody", **local))
        if with_history:
            for row, lines in zip(
                [5, "nobody"], ask({"user": [5, "nobody"]}, options), strict=True
            ):
                same(lines, model.recommend(row, **local))
    alike = model.similar(7, 3)
    same(ask({"similar": 7, "n": 3}), alike.assign(label=alike.similar.map(TITLES)))
    if with_history:
        assert kind == "clicks" or ask(FRAME.astype(str)) == pytest.approx(model.predict(FRAME))
        return
    with pytest.raises(InputError, match=r"send the row's own as 'history'.*--with-history"):
        ask({"user": 5})
    of_rows = {"rows/ids"} if kind == "clicks" else {"rows/ids", "rows/offsets", "rows/factor"}
    assert arrays_by_row("served") == of_rows


def test_bad_requests_for_lists_are_refused_with_their_cause():
    model = Recommender(**FIXED_CLICKS).fit(FRAME.assign(user=FRAME.user + 500))
    ask = opened(publish(model, out="served")).predict
    assert Archive.open("served/data/arrays", "model").read("rows/ids").max() < 500
    for data, params, message in [
        ({"history": [1], "exlude": [2]}, None, "did you mean 'exclude'"),
        ({"history": [1]}, {"top": 3}, "unknown key 'top'"),
        ({"history": [1]}, [3], "params must be an object"),
        ({"history": [1], "user": 3}, None, "just one of 'user', 'history' and 'similar'"),
        ({"n": 3}, None, "got none"),
        ({"history": [1], "n": 0}, None, "n must be a whole number from 1"),
        ({"history": [1, None]}, None, "history must be a list of column ids"),
        ({"history": {"1": "many"}}, None, "history must be"),
        ({"history": [1], "order": "prediction"}, None, "for a model of ratings"),
        ({"similar": 1, "explain": True}, None, "would be ignored"),
        ([1, 2], None, "each query must be an object"),
        ("1", None, "must be an object"),
    ]:
        with pytest.raises(InputError, match=message):
            ask(data, params)


def test_no_published_link_shows_what_the_row_of_a_rare_column_has():
    pairs = np.vstack([PAIRS, [[3, 40]]])
    publish(Recommender(**FIXED_CLICKS).fit(pairs), out="served")
    read = Archive.open("served/data/arrays", "model").read
    sizes = np.diff(read("neighbors/indptr"))
    assert sizes[:40].all() and not sizes[40] and 40 not in read("neighbors/indices")


@pytest.mark.slow
def test_a_completion_whose_store_is_gone_is_published_to_predict(run):
    write_ratings("r.csv", PAIRS, VALUES)
    run("ingest", "r.csv", "store")
    model = MatrixCompletion(**BOX).fit("store")
    model.save("model")
    expected = model.predict([[99, 2]])
    shutil.rmtree("store")
    assert "give no top lists" in run("publish", "model", "--out", "served")[2]
    ask = opened("served").predict
    assert ask({"user": "99", "item": "2"}) == pytest.approx(expected)
    with pytest.raises(InputError, match="publish it again"):
        ask({"history": HISTORY})


@pytest.mark.slow
def test_a_model_of_clicks_answers_over_http():
    users = np.array(["007", "7", *(f"u{n}" for n in range(58))], object)
    model = Recommender(**FIXED_CLICKS).fit(FRAME.assign(user=users[FRAME.user]))
    with http_server(publish(model, out="served", with_history=True)) as ask:
        same(ask({"inputs": {"user": 7, "explain": True}}), model.recommend("7", explain=True))
        queries = [{"user": "007"}, {"history": [1, "2"], "n": 2}, {"similar": 3}]
        frames = model.recommend("007", 4), model.recommend_new([1, 2], n=2), model.similar(3, 4)
        for form in ("inputs", "dataframe_records"):
            for lines, frame in zip(ask({form: queries, "params": {"n": 4}}), frames, strict=True):
                same(lines, frame)
        same(ask("user\n007\n", "text/csv")[0], model.recommend("007"))
        for body, message in [
            ({"inputs": {"user": 7, "top": 3}}, "unknown key 'top'"),
            ({"inputs": {"user": 7}, "params": {"top": 3}}, "unknown key 'top'"),
            ({"inputs": {"user": 7}, "n": 3}, "unknown key 'n' at the top"),
            ({"inputs": {"user": 7, "n": "some"}}, "n must be"),
            ({"inputs": {"user": {"id": 7}}}, "user must be an id"),
            ("{", "Invalid input"),
        ]:
            assert refusal(ask, body).startswith(message)
