"""Stated problems under Huber's loss, against CVXPY."""

import numpy as np
import pytest

import oracles
from boxnorm import InputError, MatrixCompletion, MultitaskRegressor
from samples import every_pair, planted, related_tasks

NORMS = [
    {"norm": "frobenius", "lam": 0.5},
    {"norm": "trace", "lam": 1.0},
    {"norm": "elastic-net", "lam": 0.7, "gamma": 0.2},
    {"norm": "k-support", "lam": 0.15, "k": 1.7},
    {"norm": "box", "lam": 0.2, "k": 1.5, "a": 0.1, "b": 2.0},
]
every_norm = pytest.mark.parametrize("norm", NORMS, ids=lambda norm: norm["norm"])
DELTA = 0.6


def with_outliers(y):
    return y + np.bincount([2, 11, 23], [40, -7, 5], len(y))


def weights(y, weighted):
    return np.random.default_rng(1).uniform(0.3, 4, len(y)) if weighted else np.ones(len(y))


def check(fit, optimum):
    """Return the exact fit. A loose one must not claim to be closer than it is."""
    loose, exact = fit(0.02), fit(1e-6)
    assert 1 - optimum / loose.objective_ - 1e-6 <= loose.gap_ <= 0.02
    assert exact.stop_reason_ == "gap"
    assert exact.objective_ == pytest.approx(optimum, rel=2e-6)
    return exact


@pytest.mark.parametrize(("center", "weighted"), [("none", False), ("biases", True)])
@every_norm
def test_completion_matches_cvxpy(norm, center, weighted):
    pairs, y = planted(*((7, 9) if weighted else (9, 7)), rank=2, density=0.6)
    y, c = with_outliers(y), weights(y, weighted)
    problem = {"center": center, "weighting": 0.5 * weighted, "bias_ridge": 2.0, "delta": DELTA}
    optimum, matrix = oracles.completion(pairs, y, c, **problem, **norm)
    settings = problem | norm | {"loss": "huber", "rank": None, "pattern": 0, "clip": False}
    model = check(lambda tol: MatrixCompletion(**settings, tol=tol).fit(pairs, y, c), optimum)
    assert model.predict(every_pair(*matrix.shape)) == pytest.approx(matrix.ravel(), abs=0.03)


@pytest.mark.parametrize("plain", [True, False], ids=["plain", "intercepts and weights"])
@every_norm
def test_multitask_matches_cvxpy(norm, plain):
    X, y, task, _ = related_tasks(examples=14)
    y, c = with_outliers(y), weights(y, not plain)
    problem = dict.fromkeys(["center", "fit_intercept", "standardize"], not plain) | norm
    problem |= {"loss": "huber", "delta": DELTA}
    optimum, expected = oracles.multitask(X, y, task, c, **problem)
    model = check(lambda tol: MultitaskRegressor(**problem, tol=tol).fit(X, y, task, c), optimum)
    assert model.predict(X, task) == pytest.approx(expected, abs=0.03)


def test_a_stated_lam_keeps_the_squared_loss_and_warns(caplog):
    pairs, y = planted()
    y[0] = 1e4
    auto, squared = (
        MatrixCompletion(norm="trace", lam=3.0, loss=loss).fit(pairs, y)
        for loss in ("auto", "squared")
    )
    assert (auto.loss_, auto.objective_) == ("squared", squared.objective_)
    assert caplog.text.count("fitted in full (1 of them), since lam is given") == 1


def test_delta_needs_hubers_loss():
    with pytest.raises(InputError, match="delta belongs to Huber's loss"):
        MatrixCompletion(delta=1.0).fit(*planted())
