import cvxpy as cp
import numpy as np
import pytest
from scipy.sparse.linalg import aslinearoperator
from sklearn.linear_model import ElasticNetCV, Lasso

import oracles
from boxnorm import KSupportRegressor, MatrixRegressor, load

RNG = np.random.default_rng(0)
STACK = RNG.standard_normal((30, 4, 3)) + 0.3
FLAT = STACK.reshape(30, -1)
Y = FLAT @ np.outer([2, 1, 0, -1], [1, 0.5, 0]).ravel() + 2 + 0.5 * RNG.standard_normal(30)
WEIGHTS = RNG.uniform(0.5, 2, 30)
NORMS = [
    {"norm": "frobenius"},
    {"norm": "trace"},
    {"norm": "elastic-net", "gamma": 0.3},
    {"norm": "k-support", "k": 1.5},
    {"norm": "box", "k": 1.5, "a": 0.05},
]


def loss(flat_w):
    return WEIGHTS @ cp.square(Y - FLAT @ flat_w - cp.Variable()) / 2


@pytest.mark.parametrize("refine", [3, 0])
@pytest.mark.parametrize("norm", NORMS, ids=lambda norm: norm["norm"])
def test_a_matrix_matches_cvxpy(norm, refine):
    w = cp.Variable((4, 3))
    penalty, constraints = oracles.omega(w, **norm)
    optimum = oracles.minimum(loss(cp.vec(w, "C")) + 4 * penalty, constraints)
    model = MatrixRegressor(**norm, lam=4, tol=1e-7, refine=refine)
    for X, shape in ((STACK, None), (aslinearoperator(FLAT), (4, 3))):
        model.fit(X, Y, WEIGHTS, shape)
        assert model.objective_ == pytest.approx(optimum, rel=1e-6)
        assert model.coef_ == pytest.approx(w.value, abs=1e-3)
        assert np.average(Y - model.predict(X), weights=WEIGHTS) == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("norm", [*NORMS[3:], {"norm": "ordered"}], ids=lambda norm: norm["norm"])
def test_a_vector_matches_cvxpy(norm):
    w, theta = cp.Variable(12), cp.Variable(12)
    within = (
        oracles.box_set(theta, 1.5, norm.get("a", 0), 1)
        if "k" in norm
        else oracles.ordered_set(theta)
    )
    optimum = oracles.minimum(loss(w) + oracles.weighted_squares(w, theta), within)
    model = KSupportRegressor(**norm, lam=2, standardize=False, tol=1e-7).fit(FLAT, Y, WEIGHTS)
    assert model.objective_ == pytest.approx(optimum, rel=1e-6)
    assert model.coef_ == pytest.approx(w.value, abs=1e-3)


def test_the_trace_norm_of_a_vector_is_the_lasso():
    lasso = Lasso(alpha=10 / 30, tol=1e-10).fit(FLAT / FLAT.std(axis=0), Y)
    model = KSupportRegressor(norm="trace", lam=10, tol=1e-8).fit(FLAT, Y)
    assert model.coef_ * FLAT.std(axis=0) == pytest.approx(lasso.coef_, abs=1e-5)


def test_defaults_rival_the_elastic_net_on_correlated_groups():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((2100, 60))
    X[:, :15] = 0.3 * X[:, :15] + np.repeat(rng.standard_normal((2100, 3)), 5, axis=1)
    y = X[:, :15].sum(axis=1) + 4 * rng.standard_normal(2100)
    ours, rival = (
        m.fit(X[:100], y[:100]) for m in (KSupportRegressor(), ElasticNetCV(l1_ratio=[0.3, 0.7, 1]))
    )
    assert ours.score(X[100:], y[100:]) > rival.score(X[100:], y[100:]) - 0.02


def test_defaults_recover_a_low_rank_matrix_and_it_is_saved():
    rng = np.random.default_rng(0)
    truth, X = (
        np.outer(rng.standard_normal(20), rng.standard_normal(15)),
        rng.standard_normal((200, 20, 15)),
    )
    model = MatrixRegressor().fit(X, np.tensordot(X, truth) + 0.1 * rng.standard_normal(200))
    assert np.linalg.norm(model.coef_ - truth) < 0.05 * np.linalg.norm(truth)
    model.save("model")
    assert np.array_equal(load("model").predict(X), model.predict(X))
