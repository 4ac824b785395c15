import cvxpy as cp
import numpy as np
import pytest

import oracles
from boxnorm import Box, KSupport, MultitaskClassifier, MultitaskRegressor
from samples import related_tasks

NORMS = [
    {"norm": "frobenius", "lam": 1.5},
    {"norm": "trace", "lam": 2.5},
    {"norm": "elastic-net", "lam": 2.0, "gamma": 0.2},
    {"norm": "k-support", "lam": 1.0, "k": 1.6},
    {"norm": "box", "lam": 1.0, "k": 1.3, "a": 0.1, "b": 2.0},
]
X, Y, TASK, _ = related_tasks(examples=14)
WEIGHTS = np.random.default_rng(1).uniform(0.3, 3, len(Y))
LABELS = (Y - TASK % 3 + 3 * np.random.default_rng(2).standard_normal(len(Y)) > 2).astype(float)
LOSSES = {"squared": (MultitaskRegressor, Y), "logistic": (MultitaskClassifier, LABELS)}

every_norm = pytest.mark.parametrize("norm", NORMS, ids=lambda norm: norm["norm"])


def scores(model, *data):
    return getattr(model, "decision_function", model.predict)(*data)


@pytest.mark.parametrize("plain", [True, False], ids=["plain", "intercepts and weights"])
@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize("loss", LOSSES)
@every_norm
def test_every_norm_matches_cvxpy(norm, loss, center, plain):
    estimator, y = LOSSES[loss]
    c = np.ones(len(y)) if plain else WEIGHTS
    problem = {**norm, "center": center, "fit_intercept": not plain, "standardize": not plain}
    optimum, expected = oracles.multitask(X, y, TASK, c, loss, **problem)
    model = estimator(**problem, tol=1e-7).fit(X, y, TASK, c)
    assert model.stop_reason_ == "gap"
    assert model.objective_ == pytest.approx(optimum, rel=1e-6)
    assert scores(model, X, TASK) == pytest.approx(expected, abs=5e-3)
    assert np.sum(X * model.coef_[TASK], axis=1) + model.intercept_[TASK] == pytest.approx(
        expected, abs=5e-3
    )

    loose = estimator(**problem, tol=0.03).fit(X, y, TASK, c)
    assert 1 - optimum / loose.objective_ - 1e-6 <= loose.gap_ <= 0.03


@pytest.mark.parametrize("settings", [{"bias_ridge": 4.0}, {"refine": 0}], ids=str)
@pytest.mark.parametrize("loss", LOSSES)
@every_norm
def test_a_ridge_on_the_mean_and_plain_prox_steps(norm, loss, settings):
    estimator, y = LOSSES[loss]
    optimum, _ = oracles.multitask(
        X,
        y,
        TASK,
        WEIGHTS,
        loss,
        center=True,
        fit_intercept=True,
        standardize=True,
        bias_ridge=settings.get("bias_ridge", 0),
        **norm,
    )
    model = estimator(**norm, **settings, tol=1e-6).fit(X, y, TASK, WEIGHTS)
    assert model.converged_
    assert model.objective_ == pytest.approx(optimum, rel=2e-6)


def shrunk_optimum(features, y, loss, intercept_ridge, center, bias_ridge):
    """The optimum and the scores under the trace norm at lam = 2.5, with shrunk intercepts."""
    mean = np.average(features, axis=0, weights=WEIGHTS)
    z = (features - mean) / np.sqrt(np.average((features - mean) ** 2, axis=0, weights=WEIGHTS))
    own, shared = cp.Variable((6, z.shape[1])), cp.Variable(z.shape[1])
    offsets, common = cp.Variable(6), cp.Variable()
    f = cp.sum(cp.multiply(z, own[TASK]), axis=1) + center * z @ shared + offsets[TASK] + common
    losses = cp.square(y - f) / 2 if loss == "squared" else cp.logistic(cp.multiply(1 - 2 * y, f))
    ridges = intercept_ridge * cp.sum_squares(offsets) + bias_ridge * cp.sum_squares(shared)
    return oracles.minimum(WEIGHTS @ losses + 2.5 * cp.normNuc(own) + ridges / 2, []), f.value


@pytest.mark.parametrize(
    ("intercept_ridge", "center", "bias_ridge", "refine"),
    [(0.2, True, 0, 3), (3, False, 0, 3), (3, True, 4, 0), (1e4, True, 0, 3)],
)
@pytest.mark.parametrize("loss", LOSSES)
def test_shrunk_intercepts_match_cvxpy(loss, intercept_ridge, center, bias_ridge, refine):
    estimator, y = LOSSES[loss]
    features = np.column_stack([X + TASK[:, None] % 2, TASK**2])
    problem = {"intercept_ridge": intercept_ridge, "center": center, "bias_ridge": bias_ridge}
    optimum, expected = shrunk_optimum(features, y, loss, **problem)
    settings = {"norm": "trace", "lam": 2.5, "refine": refine, **problem}
    model = estimator(**settings, tol=1e-6).fit(features, y, TASK, WEIGHTS)
    assert model.stop_reason_ == "gap"
    assert model.objective_ == pytest.approx(optimum, rel=2e-6)
    assert scores(model, features, TASK) == pytest.approx(expected, abs=5e-3)

    loose = estimator(**settings, tol=0.03).fit(features, y, TASK, WEIGHTS)
    assert 1 - optimum / loose.objective_ - 1e-6 <= loose.gap_ <= 0.03


@pytest.mark.parametrize("intercept_ridge", [0, 1e-16])
def test_the_objective_of_a_close_fit_is_not_lost_to_cancellation(intercept_ridge):
    rng = np.random.default_rng(0)
    features, task = rng.normal(size=(300, 3)), np.arange(300) % 5
    y = 1e8 * (features @ [1, 2, 3] + task) + rng.normal(size=300)
    settings = {"norm": "frobenius", "lam": 1.0, "intercept_ridge": intercept_ridge}
    model = MultitaskRegressor(**settings, standardize=False).fit(features, y, task)
    at_the_mean = model.intercept_ + model.coef_ @ features.mean(axis=0)
    squares = [
        np.sum((y - model.predict(features, task)) ** 2),
        np.sum((model.coef_ - model.coef_.mean(axis=0)) ** 2),
        intercept_ridge * np.sum((at_the_mean - at_the_mean.mean()) ** 2),
    ]
    assert model.converged_
    assert model.objective_ == pytest.approx(sum(squares) / 2, rel=1e-5)


def test_sigma_attains_the_cluster_norm():
    k, a, b = 1.3, 0.1, 2.0
    model = MultitaskRegressor(lam=1.0, k=k, a=a, b=b, standardize=False, tol=1e-7).fit(X, Y, TASK)
    centred, sigma = model.coef_ - model.coef_.mean(axis=0), model.task_covariance(dense=True)
    least = oracles.minimum(*oracles.squared_spectral_box(centred.T, k, a, b))
    assert np.trace(centred.T @ np.linalg.solve(sigma, centred)) == pytest.approx(least, rel=1e-6)
    values = np.linalg.eigvalsh(sigma)
    assert a - 1e-9 <= values.min() <= values.max() <= b + 1e-9
    assert values.sum() == pytest.approx(6 * a + k * (b - a))
    assert model.task_covariance() @ np.arange(6.0) == pytest.approx(sigma @ np.arange(6.0))


def test_the_box_norm_is_the_moreau_envelope_of_the_k_support_norm():
    w, (k, a, b) = np.random.default_rng(0).standard_normal((4, 5)), (1.5, 0.2, 1.5)
    z = cp.Variable(w.shape)
    squared, constraints = oracles.squared_spectral_box(z, k, 0, 1)
    envelope = oracles.minimum(cp.sum_squares(w - z) / a + squared / (b - a), constraints)
    assert Box(k, a, b).norm(w) ** 2 == pytest.approx(envelope, rel=1e-6)
    assert KSupport(k).prox(w, a / (b - a)) == pytest.approx(z.value, abs=1e-3)


def awkward():
    wide = related_tasks(tasks=3, features=30, examples=4)
    lonely = np.where(np.arange(len(TASK)) == 0, 6, TASK)
    return {
        "badly scaled": (X * [1e-2, 1, 1e2, 1e4], Y, TASK),
        "collinear": (np.column_stack([X, X[:, 0], X[:, 1] + 1e-9 * X[:, 2]]), Y, TASK),
        "constant columns": (np.column_stack([X, np.full(len(X), 0.1), 0 * Y, TASK]), Y, TASK),
        "more features than rows": wide[:3],
        "a task with one row": (X, Y, lonely),
        "a task with one class": (X, np.where(TASK == 0, 99, Y), TASK),
    }


@pytest.mark.parametrize(
    "settings", [{}, {"norm": "trace", "lam": 1.0, "standardize": False}], ids=["auto", "raw"]
)
@pytest.mark.parametrize("case", awkward())
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.slow
def test_awkward_data_give_sensible_fits(loss, case, settings):
    features, y, task = awkward()[case]
    y = y > np.median(y) if loss == "logistic" else y
    model = LOSSES[loss][0](**settings).fit(features, y, task)
    assert model.converged_
    assert np.abs(model.coef_ * features.std(axis=0)).max() < 1e3
    assert model.score(features, y, task) > 0.7


@pytest.mark.parametrize(
    ("loss", "intercept_ridge"), [("squared", None), ("squared", 2), ("logistic", None)]
)
@pytest.mark.slow
def test_workers_give_what_threads_give(loss, intercept_ridge, client):
    features, y, task, _ = related_tasks(tasks=3000, features=5, examples=20, noise=1)
    y = y > np.median(y) if loss == "logistic" else y
    fits = [
        LOSSES[loss][0](lam=0.3, k=1.5, a=0.01, intercept_ridge=intercept_ridge, **where).fit(
            features, y, task
        )
        for where in ({"n_jobs": 1}, {"n_jobs": 2}, {"client": client})
    ]
    assert [fit.objective_ for fit in fits] == pytest.approx([fits[0].objective_] * 3, rel=1e-6)
