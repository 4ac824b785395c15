"""Default fits where some values lie far out."""

import numpy as np
import pytest

from boxnorm import MatrixCompletion, MultitaskRegressor, load
from boxnorm.data.blocks import Dataset
from boxnorm.data.cells import Cells
from boxnorm.execution import open_executor
from boxnorm.losses.tails import Tails
from samples import related_tasks, rmse, write_ratings

RNG = np.random.default_rng(0)
SIGNAL = RNG.standard_normal((70, 2)) @ RNG.standard_normal((2, 50)) / 2**0.5
RATINGS = np.clip(np.rint(3 + SIGNAL + 0.3 * RNG.standard_normal(SIGNAL.shape)), 1, 5)
SEEN = RNG.random(SIGNAL.shape) < 0.6
TRAIN, TEST = np.argwhere(SEEN), np.argwhere(~SEEN)


def spoiled(values, wrong, at=17):
    return np.where(np.arange(len(values)) == at, wrong, values)


def fitted(values, **settings):
    return MatrixCompletion(cv=0.2, **settings).fit(TRAIN, values)


def error(model, matrix=RATINGS):
    return rmse(model.predict(TEST), matrix[~SEEN])


@pytest.fixture(scope="module")
def clean():
    return fitted(RATINGS[SEEN])


@pytest.fixture(scope="module")
def robust():
    return fitted(spoiled(RATINGS[SEEN], 99))


@pytest.mark.parametrize(
    ("draw", "has_gross", "is_heavy"),
    [
        (lambda rng: rng.standard_normal(5000), False, False),
        (lambda rng: rng.lognormal(0, 1.5, 5000), False, False),
        (lambda rng: rng.negative_binomial(0.3, 0.02, 5000), False, False),
        (lambda rng: spoiled(rng.integers(1, 6, 5000), -99), True, False),
        (lambda rng: spoiled(rng.lognormal(0, 1, 5000), 1e6), True, False),
        (lambda rng: rng.standard_t(1.5, 5000).clip(-40, 40), False, True),
    ],
    ids=["normal", "prices", "counts", "a code", "a wrong price", "heavy tails"],
)
def test_what_lies_far_out(draw, has_gross, is_heavy):
    cells = Cells.from_ids(*np.divmod(np.arange(5000), 50), draw(np.random.default_rng(0)) * 1.0)
    with open_executor() as executor:
        tails = Tails.of(executor, Dataset.from_cells(cells, 3), leaves_out_gross=True)
    assert (tails.has_gross, tails.is_heavy) == (has_gross, is_heavy)


def test_clean_data_keep_the_squared_loss(clean):
    assert (clean.loss_, clean.delta_, len(clean.outliers())) == ("squared", None, 0)


def test_a_wrong_rating_is_named_and_does_no_harm(clean, robust):
    assert robust.loss_ == "huber"
    assert robust.converged_
    assert error(robust) < 1.04 * error(clean)
    assert robust.outliers().to_numpy().tolist() == [[*TRAIN[17], 99]]
    assert 1 <= robust.predict(TRAIN).min() <= robust.predict(TRAIN).max() <= 5


def test_only_the_search_that_is_taken_warns(clean, caplog):
    assert error(fitted(spoiled(RATINGS[SEEN], -1e9))) < 1.04 * error(clean)
    assert f"-1e+09 at ({TRAIN[17, 0]}, {TRAIN[17, 1]})" in caplog.text
    assert "no low-rank structure" not in caplog.text


def test_the_signal_is_found_under_cauchy_noise():
    noise = 0.2 * np.random.default_rng(1).standard_cauchy(len(TRAIN))
    assert error(fitted(SIGNAL[SEEN] + noise), SIGNAL) < 0.25 * SIGNAL.std()


def test_large_counts_are_not_errors():
    counts = np.random.default_rng(1).poisson(np.exp(1.3 * SIGNAL))
    assert counts.max() > 100 * np.median(counts)
    assert fitted(counts[SEEN]).loss_ == "squared"


def test_a_saved_model_keeps_its_loss_through_an_update(robust, clean):
    robust.save("model")
    model = load("model")
    assert model.predict(TEST) == pytest.approx(robust.predict(TEST))
    model.partial_fit(TEST[:50], RATINGS[~SEEN][:50])
    assert (model.loss_, len(model.outliers())) == ("huber", 1)
    assert error(model) < 1.04 * error(clean)


def test_a_wrong_rating_in_an_update_does_no_harm(clean):
    clean.save("model")
    model = load("model").partial_fit(TEST[:50], spoiled(RATINGS[~SEEN][:50], 1e6))
    assert model.loss_ == "huber"
    assert error(model) < 1.04 * error(clean)


def test_a_new_rows_wrong_rating_is_left_out(clean, caplog):
    ratings = dict(enumerate(RATINGS[0, :30]))
    expected = clean.recommend_new(ratings, exclude=[30])
    assert clean.recommend_new(ratings | {30: 99}, exclude=[30]).equals(expected)
    assert "99 at (new, 30)" in caplog.text


def test_wrong_ratings_of_many_sizes_do_not_hide_each_other(clean):
    values = RATINGS[SEEN]
    values[::300] = [22, 33, 44, 55, 99, 333, 1000]
    model = fitted(values)
    assert model.n_outliers_ == 7
    assert error(model) < 1.04 * error(clean)


@pytest.mark.parametrize("at", range(0, 40, 10))
def test_a_wrong_rating_does_no_harm_on_either_side_of_a_holdout(at, clean, run):
    write_ratings("ratings.csv", TRAIN, spoiled(RATINGS[SEEN], 1e6, at))
    run("fit", "ratings.csv", "--holdout", 0.4, "--cv", 0.2, "--no-tracking", "--out", "model")
    assert error(load("model")) < 1.1 * error(clean)


def test_a_wrong_target_of_a_task_is_named_and_does_no_harm():
    X, y, task, _ = related_tasks(tasks=12, examples=25)
    clean, robust = (MultitaskRegressor().fit(X, v, task) for v in (y, spoiled(y, 1e6)))
    assert (clean.loss_, robust.loss_) == ("squared", "huber")
    assert robust.outliers()["value"].tolist() == [1e6]
    assert rmse(robust.predict(X, task), y) < 1.25 * rmse(clean.predict(X, task), y)


def test_a_new_tasks_wrong_target_is_left_out_but_its_offset_is_not():
    X, y, task, _ = related_tasks(tasks=12, examples=25)
    new = task == 0
    model = MultitaskRegressor(intercept_ridge=0).fit(X[~new], y[~new], task[~new])
    model.add_tasks(X[new], spoiled(y[new] + 1e4, 1e6), task[new])
    assert rmse(model.predict(X[new], task[new]), y[new] + 1e4) < 0.4


def test_a_wrong_target_in_an_update_of_tasks_does_no_harm():
    X, y, task, _ = related_tasks(tasks=12, examples=25)
    model = MultitaskRegressor().fit(X[50:], y[50:], task[50:])
    for part in (slice(0, 25), slice(25, 50)):
        model.partial_fit(X[part], spoiled(y, 1e6)[part], task[part])
        assert model.n_outliers_ == 1
        assert rmse(model.predict(X, task), y) < 0.4


@pytest.mark.slow
def test_workers_find_the_same(robust, client):
    model = fitted(spoiled(RATINGS[SEEN], 99), client=client)
    assert model.n_outliers_ == 1
    assert error(model) == pytest.approx(error(robust), rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("wrong", [99, 1e6])
def test_one_wrong_rating_among_movielens(wrong, real_data):
    train, test = (np.loadtxt(real_data / f"ml-100k/u1.{part}") for part in ("base", "test"))
    errors = [
        rmse(MatrixCompletion().fit(train[:, :2], values).predict(test[:, :2]), test[:, 2])
        for values in (train[:, 2], spoiled(train[:, 2], wrong))
    ]
    assert errors[1] < 1.01 * errors[0]
