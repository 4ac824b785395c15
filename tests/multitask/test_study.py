"""What is asked of a fit to ratings: standard errors, importances, shares, segments, intervals."""

import numpy as np
import pandas as pd
import pytest

from boxnorm import Imputer, InputError, MultitaskClassifier, MultitaskRegressor, load
from boxnorm.metrics.intervals import interval_score
from boxnorm.multitask.serving import MultitaskPredictor
from boxnorm.storage.archive import Archive, writing

FIXED = {"norm": "frobenius", "lam": 2, "intercept_ridge": 1}
MEAN, SPREAD = np.array([1.0, -2.0, 0.5]), np.array([0.7, 0.7, 0.7])


def ratings(people, counts, seed=0, noise=1.0):
    """(X, y, task), and the true slopes."""
    rng = np.random.default_rng(seed)
    truth, task = rng.normal(MEAN, SPREAD, (people, 3)), np.arange(people).repeat(counts)
    X = pd.DataFrame(rng.normal(size=(len(task), 3)), columns=list("abc"))
    y = np.sum(X * truth[task], axis=1) + 5 + rng.normal(size=people)[task]
    return (X, y + noise * rng.normal(size=len(task)), task), truth


@pytest.fixture(scope="module")
def study():
    data, truth = ratings(200, 8)
    return MultitaskRegressor(**FIXED).fit(*data), truth


def test_standard_errors_are_those_of_the_mixed_model(study):
    model, truth = study
    worths = model.part_worths().loc[list("abc")]
    assert worths.part_worth.to_numpy() == pytest.approx(model.coef_.mean(axis=0))
    assert worths["std"].to_numpy() == pytest.approx(SPREAD, rel=0.2)
    # A person's own least-squares slope has a variance of about 1 / 6.
    assert worths.std_error.to_numpy() == pytest.approx(np.sqrt((SPREAD**2 + 1 / 6) / 200), rel=0.2)
    own = model.part_worths(by_task=True).drop("(intercept)", level="feature")
    assert np.std((own.part_worth - truth.ravel()) / own.std_error) == pytest.approx(1, abs=0.12)


def test_errors_follow_the_units_and_levels_are_centred():
    (X, y, task), _ = ratings(40, 8)
    X = X.assign(c=np.where(X.c > 0, "on", "off"))
    plain = MultitaskRegressor(**FIXED).fit(X, y, task).part_worths()
    scaled = MultitaskRegressor(**FIXED).fit(X.assign(a=X.a * 1e3), y * 1e-4, task).part_worths()
    assert scaled.loc["a"].to_numpy() * 1e7 == pytest.approx(plain.loc["a"], rel=1e-3)
    assert plain.part_worth["c=on"] == pytest.approx(-plain.part_worth["c=off"])
    assert plain.std_error.max() < 0.3


def test_importances_are_shares_of_the_ranges():
    brand, price = np.tile([0, 1, 2], 8), np.tile([1.0, 3.0], 12)
    X = pd.DataFrame({"p": 1 * (brand == 1), "q": 1 * (brand == 2), "price": price})
    task = np.arange(24) // 12
    y = np.where(task, 3 * X.p - 3 * X.q - price, X.p + 2 * X.q - 3 * price)
    model = MultitaskRegressor(norm="frobenius", lam=1e-6).fit(X, y, task)
    own = model.importances({"brand": ["p", "q"]}, by_task=True)
    assert own.to_numpy() == pytest.approx(np.array([[2, 6], [6, 2]]) / 8, abs=1e-4)
    assert model.importances().importance.sum() == pytest.approx(1)
    with pytest.raises(InputError, match="'r' is not one of the model's"):
        model.importances({"brand": ["p", "r"]})


def test_shares_from_ratings_are_first_choices(study):
    market = pd.DataFrame(np.diag([1, -0.3, 1]), ["x", "y", "z"], list("abc"))
    people = np.random.default_rng(0).normal(MEAN, SPREAD, (20_000, 3))
    expected = np.bincount((people @ market.T.to_numpy()).argmax(axis=1)) / len(people)
    shares = study[0].shares(market, level=0.999)
    assert shares.index.tolist() == ["x", "y", "z"]
    assert ((shares.low < expected) & (expected < shares.high)).all()
    assert (shares.high - shares.low).max() < 0.35
    assert study[0].shares(market.iloc[[0, 0]]).share.tolist() == pytest.approx([0.5, 0.5])
    assert study[0].shares(market.iloc[[0, 1]] * [1, 9, 0]).high.min() > 0.01


def test_segments_are_one_unless_they_stand_out(study):
    assert study[0].segments()["(tasks)"].tolist() == [200]
    (X, y, task), _ = ratings(60, 8)
    two = MultitaskRegressor(**FIXED).fit(X, y + 6 * X.a * (task >= 40), task).segments()
    assert two["(tasks)"].tolist() == [40, 20]
    assert two.a[1] - two.a[0] > 4


def test_intervals_cover_for_few_and_many_examples_and_new_tasks():
    counts = np.tile([2, 4, 12, 40, 0], 80)
    (X, y, task), _ = ratings(400, counts + 20)
    trains = pd.Series(task).groupby(task).cumcount().to_numpy() < counts[task]
    model = MultitaskRegressor(**FIXED).fit(X[trains], y[trains], task[trains])
    X, y, task = X[~trains], y[~trains], task[~trains]
    low, high = model.predict_interval(X, task=task, level=0.9)
    by_count = y.between(low, high).groupby(counts[task]).mean()
    assert by_count.to_numpy() == pytest.approx(0.9, abs=0.05)
    half = np.quantile(abs(y - (predictions := model.predict(X, task))), 0.9)
    flat = interval_score(y, predictions - half, predictions + half, 0.9)
    assert interval_score(y, low, high, 0.9) < 0.97 * flat

    with writing("published", "model") as writer:
        MultitaskPredictor.of(model._fit, False, None).write(writer)
    published = MultitaskPredictor.read(Archive.open("published", "model")).model
    assert published.interval(task, X.to_numpy(), 0.9)[0] == pytest.approx(low)
    with pytest.raises(InputError, match="between 0 and 1"):
        model.predict_interval(X, task, level=90)


def test_intervals_have_a_column_for_each_of_y():
    (X, y, _), _ = ratings(1, 60)
    model = MultitaskRegressor(**FIXED).fit(X, pd.DataFrame({"u": y, "t": -y}))
    low, high = model.predict_interval(X)
    assert ((low < model.predict(X)) & (model.predict(X) < high)).all()
    assert low[:, 1] == pytest.approx(model.predict_interval(X, "t")[0])


@pytest.mark.slow
@pytest.mark.parametrize("estimator", [MultitaskRegressor, MultitaskClassifier])
def test_a_missing_number_is_filled_by_the_imputer(estimator):
    (X, y, task), _ = ratings(30, 10)
    X, y = X.assign(d=X.a + 0.1 * X.b**2), y if estimator is MultitaskRegressor else y > 5
    holes = X.assign(a=X.a.mask(np.arange(300) % 4 == 0))
    filled = pd.DataFrame(Imputer().fit_transform(holes.to_numpy()), columns=X.columns)
    expected = estimator(**FIXED).fit(filled, y, task)
    estimator(**FIXED).fit(holes, y, task).save("model")
    model = load("model")
    assert model.coef_ == pytest.approx(expected.coef_)
    assert 1.0 * model.predict(holes, task) == pytest.approx(1.0 * expected.predict(filled, task))

    whole = estimator(**FIXED).fit(X, y, task)
    assert whole.score(holes, y, task) == pytest.approx(whole.score(X, y, task), abs=0.03)
    with pytest.raises(InputError, match="'b' has no values"):
        estimator(**FIXED).fit(X.assign(b=np.nan), y, task)
