"""Sparse X, and more features than tasks or examples."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import boxnorm
from boxnorm import MultitaskClassifier, MultitaskRegressor
from boxnorm.errors import InputError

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
