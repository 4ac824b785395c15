"""Sparse X, and more features than tasks or examples."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import boxnorm
from boxnorm import MultitaskClassifier, MultitaskRegressor
from boxnorm.data import blocks
from boxnorm.errors import InputError, StorageError
from boxnorm.multitask.solving import training

FIXED = {"lam": 2.0, "k": 2, "a": 0.1, "bias_ridge": 3.0, "tol": 1e-9}


def examples(size, count=90, density=0.2):
    rng = np.random.default_rng(0)
    x = sparse.random_array((count, size), density=density, format="csr", rng=rng)
    task, w = rng.integers(5, size=count), rng.normal(size=(size, 2))
    return x, np.sum(x @ w * rng.normal(1, 1, (5, 2))[task], axis=1) + task, task


@pytest.mark.parametrize(("size", "ridge"), [(12, 0.0), (150, 2.0)])
@pytest.mark.parametrize("classes", [0, 2, 3])
def test_sparse_and_dense_features_give_one_model(size, ridge, classes):
    x, y, task = examples(size)
    y = y.argsort().argsort() * classes // len(y) if classes else y
    kind = MultitaskClassifier if classes else MultitaskRegressor
    settings = FIXED | {"tol": 1e-7} | ({} if classes == 3 else {"intercept_ridge": ridge})
    weights = 1 + np.arange(len(y)) % 3
    ours, dense = (kind(**settings).fit(X, y, task, weights) for X in (x, x.toarray()))
    assert ours.objective_ == pytest.approx(dense.objective_, rel=1e-6)
    assert_allclose(ours.coef_, dense.coef_, atol=0.01 * np.abs(dense.coef_).max())
    scores = ours.decision_function if classes else ours.predict
    assert_allclose(scores(x, task + 1), scores(x.toarray(), task + 1), atol=1e-9)


def test_a_wide_fit_is_the_fit_to_coordinates_in_the_span_of_the_examples():
    x, y, task = examples(500)
    x, settings = x.toarray(), FIXED | {"standardize": False}
    basis = np.linalg.qr(x.T)[0]
    wide, narrow = (MultitaskRegressor(**settings).fit(X, y, task) for X in (x, x @ basis))
    assert wide.objective_ == pytest.approx(narrow.objective_, rel=1e-7)
    wide.add_tasks(x[:7], y[7:14], "new")
    narrow.add_tasks(x[:7] @ basis, y[7:14], "new")
    assert_allclose(wide.coef_, narrow.coef_ @ basis.T, atol=2e-3)


def test_a_model_of_sparse_features_is_saved_and_updated(tmp_path):
    x, y, task = examples(150)
    MultitaskRegressor(**FIXED).fit(x[:60], y[:60], task[:60]).save(tmp_path / "model")
    model = boxnorm.load(tmp_path / "model").partial_fit(x[60:], y[60:], task[60:])
    whole = MultitaskRegressor(**FIXED).fit(x, y, task)
    assert_allclose(model.coef_, whole.coef_, atol=1e-6)
    intervals = (model.predict_interval(X, task) for X in (x, x.toarray()))
    assert_allclose(*intervals, atol=1e-6)


@pytest.mark.parametrize("classes", [0, 3])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_folds_validate_alike_in_the_span_of_their_examples(is_sparse, classes, monkeypatch):
    x, y, task = examples(200, count=60)
    y = y.argsort().argsort() * classes // len(y) if classes else y
    kind, spans = MultitaskClassifier if classes else MultitaskRegressor, []

    def errors():
        model = kind(**FIXED | {"lam": [100.0, 30.0], "bias_ridge": 30.0, "tol": 0.1}, cv=0.3)
        model.fit(x if is_sparse else x.toarray(), y, task)
        return pd.DataFrame(model.search_results_).validation_rmse

    find = training.RowSpan.of
    monkeypatch.setattr(training.RowSpan, "of", lambda rows: spans.append(rows) or find(rows))
    rotated = errors()
    monkeypatch.setattr(training, "MAX_SPANNING", 0)
    assert_allclose(rotated, errors(), rtol=0.01)
    assert len(spans) == 1


def correlated(count, seed):
    """Eight tasks, and 500 features that 20 factors mostly explain."""
    fixed, normal = (np.random.default_rng(n).standard_normal for n in (0, seed))
    w = (fixed(500) + fixed((8, 1)) * fixed(500)) / 500**0.5
    x, task = (
        normal((count, 20)) @ fixed((20, 500)) / 3 + normal((count, 500)) / 3,
        np.arange(count) % 8,
    )
    return x, np.sum(x * w[task], axis=1) + 0.3 * normal(count), task


@pytest.mark.parametrize("refit", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_the_search_does_not_leave_the_mean_task_to_interpolate(refit):
    model, (x, y, task) = MultitaskRegressor(refit=refit, cv=0.2), correlated(800, 2)
    assert model.fit(*correlated(200, 1)).converged_ and model.score(x, y, task) > 0.75


@pytest.mark.slow
def test_sparse_features_in_several_blocks_give_the_same_model(monkeypatch):
    x, y, task = examples(150)
    whole = MultitaskRegressor(**FIXED, n_jobs=1).fit(x, y, task)
    monkeypatch.setattr(blocks, "MAX_BLOCK_CELLS", 900)
    cut = MultitaskRegressor(**FIXED, n_jobs=2).fit(x, y, task)
    assert len(cut._fit.cells().blocks) > 2
    assert_allclose(cut.coef_, whole.coef_, atol=1e-3)
    tables = cut.importances(), MultitaskRegressor(**FIXED).fit(x.toarray(), y, task).importances()
    pd.testing.assert_frame_equal(*tables, atol=1e-3)


@pytest.mark.slow
def test_sparse_features_are_searched_on_a_cluster(client, monkeypatch):
    x, y, task = examples(150)
    monkeypatch.setattr(blocks, "MAX_BLOCK_CELLS", 2000)
    monkeypatch.setattr("boxnorm.fitting.driver.suits_one_task", lambda *_: False)
    settings = FIXED | {"lam": [3000.0, 1000.0], "bias_ridge": 300.0, "cv": 0.2, "tol": 1e-3}
    here, there = (MultitaskRegressor(**settings, client=c).fit(x, y, task) for c in (None, client))
    assert there.objective_ == pytest.approx(here.objective_, rel=2e-3)
    assert_allclose(there.predict(x, task), here.predict(x, task), atol=0.05 * y.std())


@pytest.mark.slow
def test_tasks_added_to_a_sparse_model_are_kept_from_a_fit_that_lacks_them(tmp_path):
    (x, y, task), path = examples(150), tmp_path / "model"
    old, settings = task < 4, FIXED | {"tol": 1e-3}
    MultitaskRegressor(**settings).fit(x[old], y[old], task[old]).save(path)
    model, dense = (boxnorm.load(path).add_tasks(X[~old], y[~old], 4) for X in (x, x.toarray()))
    pd.testing.assert_frame_equal(model.coefficients(), dense.coefficients(), atol=1e-8)
    model.save(path)
    with pytest.raises(StorageError, match=f"lack {len(y)} of"):
        MultitaskRegressor(**settings).fit(x[:, ::-1], y, task).save(path)
    for X in (x, x.toarray()):
        model.save(own := tmp_path / type(X).__name__)
        MultitaskRegressor(**settings).fit(X, y, task).save(own)


@pytest.mark.slow
def test_a_model_of_sparse_features_is_published(tmp_path):
    import mlflow.pyfunc

    x, y, task = examples(150)
    model = MultitaskRegressor(**FIXED).fit(x, y, task)
    served = mlflow.pyfunc.load_model(boxnorm.publish(model, out=tmp_path / "served"))
    frame = pd.DataFrame(x.toarray()).add_prefix("x").assign(task=task.astype(str))
    answer = served.predict(frame, params={"interval": 0.9})
    expected = model.predict(x, task), *model.predict_interval(x, task)
    assert_allclose(answer[["prediction", "low", "high"]].T, expected, atol=1e-8)


@pytest.mark.slow
def test_100_000_features_need_no_dense_copy():
    x, y, task = examples(100_000, count=2000, density=2e-4)  # 1.6 GB if dense
    tracemalloc.start()
    model = MultitaskRegressor(**FIXED | {"tol": 1e-2, "standardize": False}).fit(x, y, task)
    score, peak = model.score(x, y, task), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert score > 0.5 and peak < 5e8


@pytest.mark.parametrize(
    ("size", "value", "settings", "cause"),
    [
        (100_001, 1.0, {}, "100,001 features"),
        (70_000, 1.0, {}, "300 tasks, and the limit is 285"),
        (5, np.nan, {}, "sparse X holds NaN"),
        (5, 1.0, {"kernel": "rbf"}, "kernel needs dense X"),
    ],
)
def test_what_cannot_be_fitted_is_refused(size, value, settings, cause):
    x = value * sparse.eye_array(300, size)
    with pytest.raises(InputError, match=cause):
        MultitaskRegressor(**settings).fit(x, np.arange(300.0), np.arange(300))
