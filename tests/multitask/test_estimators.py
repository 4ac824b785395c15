from functools import partial

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks, get_tags
from sklearn.utils.estimator_checks import parametrize_with_checks

from boxnorm import (
    InputError,
    KSupportRegressor,
    MatrixRegressor,
    MultitaskClassifier,
    MultitaskRegressor,
    load,
)
from boxnorm.data.cell_splits import split_cells
from boxnorm.datasets.simulated import clusters
from boxnorm.settings.recipe import Split
from samples import related_tasks, rmse

X, Y, TASK, COEFFICIENTS = related_tasks(tasks=40, features=6, examples=8, groups=3)
FIXED = {"lam": 0.5, "k": 2, "a": 0.01, "tol": 1e-8}


@parametrize_with_checks([MultitaskRegressor(), KSupportRegressor(), MatrixRegressor()])
def test_scikit_learns_checks(estimator, check, monkeypatch):
    name = check.func.__name__
    if "weight_equivalence" in name and (type(estimator) is KSupportRegressor or "sparse" in name):
        # Two iterative fits differ by about the check's own 1e-9, more or less with the processor.
        close = partial(estimator_checks.assert_allclose_dense_sparse, atol=1e-7)
        monkeypatch.setattr(estimator_checks, "assert_allclose_dense_sparse", close)
    check(estimator)


@pytest.mark.slow
@parametrize_with_checks([MultitaskClassifier()])
def test_scikit_learns_checks_of_a_classifier(estimator, check, monkeypatch):
    if "weight_equivalence" in check.func.__name__:
        # Its three classes are separable, so the objective is nearly flat in their large scores.
        close = partial(estimator_checks.assert_allclose_dense_sparse, atol=1e-3)
        monkeypatch.setattr(estimator_checks, "assert_allclose_dense_sparse", close)
    check(estimator)


def test_task_is_routed_through_pipelines_and_grid_searches():
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(StandardScaler(), MultitaskRegressor(norm="trace", lam=1.0))
        grid = GridSearchCV(
            pipeline, {"multitaskregressor__lam": [2.0, 1e4]}, cv=KFold(4), error_score="raise"
        )
        best = grid.fit(X, Y, task=TASK).best_estimator_
        assert best[-1].lam == 2.0
        assert rmse(best.predict(X, task=TASK), Y) < 0.5


def test_a_column_of_tasks_is_named_once():
    frame = pd.DataFrame(X, columns=list("abcdef")).assign(g=TASK)
    model = MultitaskRegressor(**FIXED).fit(frame, Y, task="g")
    expected = MultitaskRegressor(**FIXED).fit(X, Y, TASK).predict(X, TASK)
    assert model.predict(frame) == pytest.approx(expected)
    assert cross_val_score(model, frame, Y, cv=3, params={"task": "g"}).mean() > 0.8
    assert 99 in model.add_tasks(frame[:3].assign(g=99), Y[:3]).tasks_

    also_a_feature = MultitaskRegressor(**FIXED).fit(frame, Y, task=frame.g)
    with pytest.raises(InputError, match="task is missing"):
        also_a_feature.predict(frame)


def test_the_tags_say_what_input_is_taken():
    assert get_tags(MultitaskRegressor()).input_tags.categorical
    assert get_tags(MultitaskClassifier()).input_tags.categorical
    assert get_tags(MatrixRegressor()).input_tags.three_d_array


def small_tasks(examples):
    """(X, scores, task). The last feature is constant within a task, and has a coefficient of 1."""
    rng = np.random.default_rng(0)
    task = np.tile(np.arange(100), examples)
    features = np.column_stack([rng.normal(size=len(task)), rng.normal(size=100)[task]])
    return features, features.sum(axis=1) + 0.3 * rng.normal(size=100)[task], task


def test_small_tasks_do_as_well_as_a_random_intercept():
    features, scores, task = small_tasks(3)
    y = scores + np.random.default_rng(1).normal(size=300)
    model = MultitaskRegressor().fit(features, y, task)
    covariance = np.eye(300) + 0.3**2 * (task[:, None] == task)  # the true one
    design = np.column_stack([features, np.ones(300)])
    weighted = np.linalg.solve(covariance, design)
    fixed = design @ np.linalg.solve(weighted.T @ design, weighted.T @ y)
    mixed = y - np.linalg.solve(covariance, y - fixed)
    ours, theirs = (np.hypot(rmse(f, scores), 1) for f in (model.predict(features, task), mixed))
    assert ours < 1.02 * theirs
    assert model.coef_[:, 1].mean() == pytest.approx(1, abs=0.2)
    assert rmse(model.predict(features, "new"), scores) < 0.4


def test_a_classifier_shrinks_its_intercepts():
    features, scores, task = small_tasks(4)
    y = scores + np.random.default_rng(1).logistic(size=400) > 0
    model = MultitaskClassifier().fit(features, y, task)
    assert rmse(model.decision_function(features, task), scores) < 0.6


def test_intercepts_are_free_under_a_given_lam_and_partial_fit_keeps_their_ridge():
    assert MultitaskRegressor(**FIXED).fit(X, Y, TASK).intercept_ridge_ == 0
    online = MultitaskRegressor(**FIXED, intercept_ridge="auto").fit(X[:200], Y[:200], TASK[:200])
    whole = MultitaskRegressor(**FIXED, intercept_ridge=online.intercept_ridge_).fit(X, Y, TASK)
    assert online.intercept_ridge_ > 0
    online.partial_fit(X[200:], Y[200:], TASK[200:])
    assert online.predict(X, TASK) == pytest.approx(whole.predict(X, TASK), abs=1e-5)


def test_an_intercept_ridge_needs_intercepts():
    settings = {"fit_intercept": False, "intercept_ridge": 1}
    with pytest.raises(InputError, match="needs intercepts"):
        MultitaskRegressor(**settings).fit(X, Y, TASK)


def test_defaults_find_the_coefficients_and_the_groups():
    model = MultitaskRegressor().fit(X, Y, TASK)
    assert rmse(model.coef_ * X.std(axis=0), COEFFICIENTS * X.std(axis=0)) < 0.3
    assert adjusted_rand_score(model.task_clusters(), np.arange(40) % 3) == 1
    scaled = MultitaskRegressor().fit(1e4 * X - 7, Y / 1e3 + 5, TASK)
    assert scaled.coef_ * 1e7 == pytest.approx(model.coef_, abs=1e-3)


def test_the_papers_planted_clusters_are_recovered():
    train, _ = split_cells(clusters(100, 100, 5, 1.0, seed=0), Split(by="row", train=0.4), 0, 0)
    model = MultitaskRegressor(fit_intercept=False, standardize=False, cv=0.2)
    labels = model.fit(train.features, train.values, train.rows).task_clusters(5)
    assert adjusted_rand_score(labels, np.arange(100) // 20) > 0.95


def test_a_column_per_task_is_the_long_form():
    rng = np.random.default_rng(0)
    features, targets = (
        X[:30],
        pd.DataFrame(rng.standard_normal((30, 3)), columns=["z", "long name", "a"]),
    )
    targets = targets.mask(rng.random((30, 3)) < 0.3)
    wide = MultitaskRegressor(**FIXED).fit(features, targets)
    rows, columns = np.nonzero(targets.notna().to_numpy())
    long = MultitaskRegressor(**FIXED).fit(
        features[rows], targets.to_numpy()[rows, columns], targets.columns[columns]
    )
    assert wide.tasks_.tolist() == ["z", "long name", "a"]
    assert wide.predict(features) == pytest.approx(features @ wide.coef_.T + wide.intercept_)
    assert wide.predict(features)[:, 1] == pytest.approx(
        long.predict(features, "long name"), abs=1e-5
    )
    assert wide.score(features, targets.iloc[:, ::-1]) == wide.score(features, targets)
    with pytest.raises(InputError, match="task is missing"):
        long.predict(features)


def test_an_unknown_task_gets_the_mean_task(caplog):
    model = MultitaskRegressor(**FIXED).fit(X, Y, TASK)
    assert model.predict(X, "new") == pytest.approx(
        X @ model.coef_.mean(axis=0) + model.intercept_.mean()
    )
    assert "320 of 320 examples have an unknown task" in caplog.text


def test_text_columns_are_categories_and_coefficients_have_names():
    frame = pd.DataFrame({"price": X[:, 0], "colour": np.where(X[:, 1] > 0, "red", "blue")})
    model = MultitaskRegressor(**FIXED).fit(frame, Y, [f"shop {t}" for t in TASK])
    table = model.coefficients()
    assert table.columns.tolist() == ["price", "colour=blue", "colour=red", "(intercept)"]
    question = pd.DataFrame({"colour": ["red"], "price": [2.0]})
    assert model.predict(question, "shop 3") == pytest.approx(
        table.loc["shop 3"] @ np.array([2, 0, 1, 1])
    )


def test_partial_fit_is_exact():
    first = (TASK < 30) & (np.arange(len(Y)) < 200)
    online = MultitaskRegressor(**FIXED).fit(X[first], Y[first], TASK[first])
    online.save("model")
    online = load("model").partial_fit(X[~first], Y[~first], TASK[~first])
    assert online.coef_ == pytest.approx(
        MultitaskRegressor(**FIXED).fit(X, Y, TASK).coef_, abs=1e-6
    )


@pytest.mark.parametrize("estimator", [MultitaskRegressor, MultitaskClassifier])
@pytest.mark.parametrize(
    "norm",
    [FIXED, {"norm": "trace", "lam": 2, "tol": 1e-8}, FIXED | {"intercept_ridge": 2}],
    ids=["box", "trace", "shrunk intercepts"],
)
def test_a_new_task_is_solved_as_the_fit_solves_its_own(estimator, norm):
    y = Y if estimator is MultitaskRegressor else np.where(np.median(Y) < Y, "yes", "no")
    model = estimator(**norm).fit(X, y, TASK)
    model.save("model")
    before, model = model.coefficients(), load("model")
    after = model.add_tasks(X[TASK == 7], y[TASK == 7], 99).coefficients()
    assert after.drop(99).equals(before)
    assert after.loc[99].to_numpy() == pytest.approx(before.loc[7].to_numpy(), abs=1e-3)
    with pytest.raises(InputError, match="not new"):
        model.add_tasks(X[:2], y[:2], 7)


def test_an_exact_kernel_is_kernel_ridge_and_nystroem_is_near_it():
    rng = np.random.default_rng(0)
    features, task = rng.uniform(-2, 2, (300, 2)), np.arange(300) % 2
    y = np.sin(2 * features[:, 0] + task) + 0.1 * rng.standard_normal(300)
    expected = (
        KernelRidge(alpha=0.3, kernel="rbf", gamma=0.7).fit(features[::2], y[::2]).predict(features)
    )
    plain = {
        "norm": "frobenius",
        "lam": 0.3,
        "center": False,
        "fit_intercept": False,
        "standardize": False,
    }
    for landmarks, within in ((300, 1e-4), (60, 0.05)):
        model = MultitaskRegressor(
            **plain, kernel="rbf", kernel_gamma=0.7, landmarks=landmarks, tol=1e-9
        )
        assert model.fit(features, y, task).predict(features, 0) == pytest.approx(
            expected, abs=within
        )
    searched = MultitaskRegressor(kernel="rbf", landmarks=60, cv=0.2).fit(
        features[:200], y[:200], task[:200]
    )
    assert rmse(searched.predict(features[200:], task[200:]), y[200:]) < 0.15


@pytest.mark.parametrize(
    "settings",
    [FIXED, FIXED | {"kernel": "rbf", "bias_ridge": 1, "landmarks": 20}],
    ids=["linear", "kernel"],
)
def test_a_classifier_comes_back_whole(settings):
    labels = np.where(np.median(Y) < Y, "yes", "no")
    model = MultitaskClassifier(**settings).fit(X, labels, TASK)
    model.save("model")
    loaded = load("model")
    assert loaded.get_params() == model.get_params()
    assert loaded.classes_.tolist() == ["no", "yes"]
    assert loaded.predict_proba(X, TASK) == pytest.approx(model.predict_proba(X, TASK), rel=1e-10)
    assert loaded.score(X, labels, TASK) > 0.8


def test_rough_fills_of_features_are_pointed_out_in_the_features_terms(caplog):
    rng = np.random.default_rng(0)
    age = rng.uniform(0, 20, 200)
    height = np.where(age > 10, age + rng.normal(size=200), np.nan)
    features = pd.DataFrame({"age": age, "height": height})
    MultitaskRegressor(norm="trace", lam=1).fit(features, age, np.arange(200) % 4)
    (warning,) = (record.message for record in caplog.records if record.levelname == "WARNING")
    assert warning.startswith("'height' is missing in examples unlike")
