"""Sparse X, and the search for a vector's lam and k."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from sklearn.linear_model import ElasticNetCV, LassoCV

from boxnorm import KSupport, KSupportRegressor, load
from boxnorm.regression.kernels import coordinate_descent
from boxnorm.regression.measurements import Columns

RNG = np.random.default_rng(0)
X = RNG.uniform(1, 3, (60, 40)) * (RNG.random((60, 40)) < 0.3)
X[:, 5], X[:, 6], X[:, 7] = 0, 4, 1e7 + RNG.standard_normal(60)  # empty, constant, far from 0
Y = X[:, :5].sum(axis=1) + X[:, 7] - 1e7 + 0.3 * RNG.standard_normal(60)
WEIGHTS = RNG.integers(0, 4, 60).astype(float)


def drawn(seed, n, grouped):
    """Of 200 features 15 matter, perhaps in three groups. The last 1,000 examples are a test."""
    rng = np.random.default_rng(seed)
    x, w = rng.standard_normal((n + 1000, 200)), 3.0 * (np.arange(200) < 15)
    if grouped:
        x[:, :15] = 0.1 * x[:, :15] + np.repeat(rng.standard_normal((len(x), 3)), 5, axis=1)
    return x, x @ w + 5 * rng.standard_normal(len(x)), w


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"standardize": False},
        {"fit_intercept": False},
        {"norm": "trace", "threshold": "auto"},
        {"norm": "box", "lam": 1.0, "k": 3, "a": 0.01, "tol": 1e-10},
        {"norm": "ordered", "lam": 1.0, "tol": 1e-10},
    ],
    ids=str,
)
def test_sparse_gives_what_dense_gives(settings):
    dense = KSupportRegressor(**settings).fit(X, Y, WEIGHTS)
    sparse = KSupportRegressor(**settings).fit(scipy.sparse.csr_array(X), Y, WEIGHTS)
    assert sparse.converged_
    assert sparse.lam_ == pytest.approx(dense.lam_, rel=1e-3)
    assert sparse.coef_ == pytest.approx(dense.coef_, abs=5e-3)
    assert sparse.predict(scipy.sparse.coo_matrix(X)) == pytest.approx(sparse.predict(X), abs=1e-6)


def test_repeated_and_unsorted_entries_add_up_and_are_left_as_they_were():
    rows = np.tile(np.arange(30)[::-1], 2)  # as many entries as a full column has
    matrix = scipy.sparse.csc_array((X[:, :2].ravel("F"), np.tile(rows, 2), [0, 60, 120]), (60, 2))
    model = KSupportRegressor(lam=1.0, k=1, tol=1e-9)
    expected = model.fit(matrix.toarray(), Y).coef_
    assert model.fit(matrix, Y).coef_ == pytest.approx(expected, abs=1e-4)
    assert matrix.nnz == 120


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csc_array])
@pytest.mark.parametrize("width", [12, 40])  # the narrow one is compressed, if it is dense
def test_coordinate_descent_solves_a_k_support_problem(form, width):
    x, level, lam = X[:, :width], 3.0, 10.0
    y = Y - np.average(Y, weights=WEIGHTS)
    z, target = Columns(form(x)).standardized(WEIGHTS, True, False).compressed(y)
    data = *z.X.arrays, z.shift, z.scale, z.curvatures, z.c, target
    w = coordinate_descent(*data, np.zeros(width), level, lam, 1e-20, 10_000)
    k = np.minimum(np.abs(w) * lam / level, 1).sum()
    centred = x - np.average(x, axis=0, weights=WEIGHTS)
    pull = centred.T @ (WEIGHTS * (y - centred @ w))
    assert 1 < k <= np.count_nonzero(w)
    assert KSupport(k).prox(w + pull, lam) == pytest.approx(w, abs=1e-6)


def test_a_hundred_thousand_features_stay_sparse():
    rng = np.random.default_rng(0)
    cells = rng.integers(1000, size=25_000), rng.integers(100_000, size=25_000)
    cells[1][:5000] %= 20
    x = scipy.sparse.csr_array((np.ones(25_000), cells), (1000, 100_000))
    w = 3.0 * (np.arange(100_000) < 10)
    y = x @ w + 7 + 0.3 * rng.standard_normal(1000)
    KSupportRegressor().fit(X, Y)  # compiling takes memory too
    tracemalloc.start()
    try:
        model = KSupportRegressor().fit(x, y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 300e6  # a dense X has 800 MB
    assert model.converged_
    assert model.coef_[:20] == pytest.approx(w[:20], abs=0.3)
    model.save("model")
    assert np.array_equal(load("model").predict(x), model.predict(x))
    assert load("model").cv == "auto"


def test_near_ties_go_to_a_k_that_keeps_correlated_groups_together():
    ours, rival = [], []
    for x, y, w in (drawn(seed, 50, grouped=True) for seed in range(6)):
        model = KSupportRegressor().fit(x[:50], y[:50])
        assert 8 < model.k_ < 40
        ours.append(np.sum((model.coef_ - w) ** 2))
        rival.append(np.sum((ElasticNetCV(max_iter=10_000).fit(x[:50], y[:50]).coef_ - w) ** 2))
    assert np.mean(ours) < 0.5 * np.mean(rival)


def test_independent_features_are_predicted_as_well_as_by_the_lasso():
    errors = [
        [
            np.mean((model.fit(x[:120], y[:120]).predict(x[120:]) - y[120:]) ** 2) ** 0.5
            for model in (KSupportRegressor(), LassoCV(max_iter=10_000))
        ]
        for x, y, _ in (drawn(seed, 120, grouped=False) for seed in range(6))
    ]
    ours, rival = np.mean(errors, axis=0)
    assert ours < 1.05 * rival


@pytest.mark.parametrize("settings", [{"cv": 0.3}, {"refit": False}, {"split_by": "position"}])
def test_a_single_fold_can_choose(settings):
    x, y, _ = drawn(0, 200, grouped=True)
    assert KSupportRegressor(**settings).fit(x[:200], y[:200]).score(x[200:], y[200:]) > 0.9
