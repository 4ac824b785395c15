"""Frames of every library give the fit that pandas gives."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from boxnorm import InputError, MatrixCompletion, MultitaskClassifier, MultitaskRegressor
from samples import planted

LIBRARIES = {
    "polars": pl.from_pandas,
    "lazy polars": lambda x: pl.from_pandas(x).lazy() if x.ndim == 2 else pl.from_pandas(x),
    "arrow": lambda x: pa.table(x) if x.ndim == 2 else pa.array(x),
    "dask": lambda x: dd.from_pandas(x, npartitions=3),
}
FIXED = {"norm": "trace", "lam": 1.0, "rank": 4, "pattern": 0, "bias_ridge": 1.0}


@pytest.fixture(params=LIBRARIES)
def theirs(request):
    return LIBRARIES[request.param]


def test_completion(theirs):
    pairs, values = planted(20, 15)
    users = pd.Categorical([f"{n:03}" for n in pairs[:, 0]])
    X = pd.DataFrame({"user": users, "item": pairs[:, 1] + 2**60})
    y, weights = pd.Series(values).mask(X.index == 3), pd.Series(1.0 + pairs[:, 1] % 3)
    items = pd.DataFrame({"item": np.arange(15) + 2**60, "size": np.arange(15.0) ** 2})
    items["kind"] = ["big", "small", "tiny"] * 5
    expected = MatrixCompletion(**FIXED).fit(X, y, weights, col_features=items)
    model = MatrixCompletion(**FIXED).fit(
        theirs(X), theirs(y), theirs(weights), col_features=theirs(items)
    )
    assert model.objective_ == expected.objective_
    assert np.array_equal(model.predict(theirs(X[["item", "user"]])), expected.predict(X))
    assert np.array_equal(model.predict(theirs(X.assign(more=1))), expected.predict(X))
    with pytest.raises(InputError, match="two columns"):
        model.predict(theirs(X.assign(more=1).set_axis(list("abc"), axis=1)))
    with pytest.raises(InputError, match="position 1 is missing"):
        missing = pd.DataFrame({"user": ["001", None, *["002"] * 4], "item": 1})
        np.asarray(model.predict(theirs(missing)))


def test_side_features_with_lists_of_tags_or_an_index():
    pairs, values = planted(20, 15)
    items = pd.DataFrame({"tags": [["a"], ["a", "b"], ["c"]] * 5}, pd.Index(range(15), name="n"))
    fits = [
        MatrixCompletion(**FIXED).fit(pairs, values, col_features=frame).objective_
        for frame in (items, pl.from_pandas(items.reset_index()), pa.table(items))
    ]
    assert len(set(fits)) == 1


@pytest.mark.parametrize("estimator", [MultitaskRegressor, MultitaskClassifier])
def test_tasks(theirs, estimator):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=60), "colour": rng.choice(["red", "blue"], 60)})
    y = X.x + rng.normal(size=60)
    y = y if estimator is MultitaskRegressor else (y > 0).map({True: "yes", False: "no"})
    task, weights = pd.Series(["a", "b", "007"] * 20), pd.Series(rng.uniform(1, 2, 60))
    settings = {"norm": "trace", "lam": 1.0, "bias_ridge": 1.0}
    expected = estimator(**settings).fit(X, y, task, weights)
    given = [theirs(part) for part in (X, y, task, weights)]
    model = estimator(**settings).fit(*given)
    assert np.array_equal(model.coef_, expected.coef_)
    assert model.score(*given) == expected.score(X, y, task, weights)
    by_name = estimator(**settings).fit(theirs(X.assign(t=task)), theirs(y), "t", theirs(weights))
    assert np.array_equal(by_name.coef_, expected.coef_)


def test_a_column_for_each_task(theirs):
    rng = np.random.default_rng(0)
    X, Y = (pd.DataFrame(rng.normal(size=(30, 3)), columns=list(names)) for names in ("abc", "xyz"))
    Y = Y.mask(rng.random(Y.shape) < 0.2)
    expected = MultitaskRegressor(norm="trace", lam=1.0, bias_ridge=1.0).fit(X, Y)
    model = MultitaskRegressor(**expected.get_params()).fit(theirs(X), theirs(Y))
    assert model.tasks_.tolist() == list("xyz")
    assert np.array_equal(model.predict(theirs(X)), expected.predict(X))
    assert model.score(theirs(X), theirs(Y[list("zyx")])) == expected.score(X, Y)
