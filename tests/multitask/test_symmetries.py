"""With defaults, the test error hardly depends on the data's order, units or offsets."""

from functools import cache

import numpy as np
import pytest

from boxnorm import Imputer, MultitaskClassifier, MultitaskRegressor
from samples import related_tasks, rmse

NOISE = 0.1
X, Y, TASK, _ = related_tasks(tasks=20, features=5, examples=60, groups=3, noise=NOISE)
TRAINING = np.concatenate([np.flatnonzero(task == TASK)[:20] for task in range(20)])
TESTED = np.setdiff1d(np.arange(len(Y)), TRAINING)
OFFSETS = np.random.default_rng(1).normal(size=20)


def task_error(x=X, y=Y, task=TASK, rows=TRAINING, weights=None):
    model = MultitaskRegressor().fit(x[rows], y[rows], task[rows], weights)
    assert model.converged_
    return rmse(model.predict(x[TESTED], task[TESTED]), y[TESTED])


plain_task_error = cache(task_error)


def near(error):
    return pytest.approx(error, rel=0.1)


def test_the_order_of_examples_features_and_tasks():
    rng = np.random.default_rng(0)
    reordered = task_error(X[:, ::-1], Y, rng.permutation(20)[TASK], rng.permutation(TRAINING))
    assert reordered == near(plain_task_error())
    assert plain_task_error() < 1.3 * NOISE


@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_the_units_of_features_target_and_weights(unit):
    x = X * [1e-6, 1e6, -1, 1e3, 1] + [0, 0, 1e5, -1e6, 3]
    assert task_error(x, (Y + 50) * unit, weights=1 / unit) / unit == near(plain_task_error())


@pytest.mark.parametrize("size", [1e2, 1e4, 1e6])
def test_the_offsets_of_tasks(size):
    assert task_error(y=Y + size * NOISE * OFFSETS[TASK]) == near(plain_task_error())


def test_tasks_of_one_example_with_huge_offsets():
    """Some of them fall wholly into the validation examples."""
    task = TASK.copy()
    task[TRAINING[::20]] = 20 + np.arange(20)
    y = Y + 1e6 * NOISE * np.append(OFFSETS, OFFSETS[::-1])[task]
    assert task_error(y=y, task=task) == near(plain_task_error())


def test_one_huge_weight():
    weights = np.where(np.arange(len(TRAINING)) == 7, 1e6, 1.0)
    assert task_error(weights=weights) < 1.2 * plain_task_error()


def test_a_huge_weight_does_not_decide_the_fold_that_it_validates():
    weights = np.where(np.arange(len(TRAINING)) == 7, 1e6, 1.0)
    fold = [(np.arange(100, len(TRAINING)), np.arange(100))]
    model = MultitaskRegressor(cv=fold).fit(X[TRAINING], Y[TRAINING], TASK[TRAINING], weights)
    assert model.validation_rmse_ > NOISE / 2


def test_the_order_and_units_of_a_classifier():
    labels = Y + np.random.default_rng(0).logistic(size=len(Y)) > np.median(Y)

    def error(x, task, rows):
        model = MultitaskClassifier().fit(x[rows], labels[rows], task[rows])
        return rmse(model.predict_proba(x[TESTED], task[TESTED])[:, 1], labels[TESTED])

    changed = X[:, ::-1] * [1e-6, 1e6, -1, 1e3, 1] + 10
    assert error(changed, 19 - TASK, TRAINING[::-1]) == near(error(X, TASK, TRAINING))


def planted_table():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(150, 2)) @ rng.normal(size=(2, 8)) + NOISE * rng.normal(size=(150, 8))
    return table, rng.random(table.shape) < 0.2


TABLE, HOLES = planted_table()


def table_error(table=TABLE, holes=HOLES):
    filled = Imputer().fit_transform(np.where(holes, np.nan, table))
    return rmse(((filled - table) / table.std(axis=0))[holes], 0)


plain_table_error = cache(table_error)


def test_the_order_of_a_tables_rows_and_columns():
    rng = np.random.default_rng(0)
    order = np.ix_(rng.permutation(150), rng.permutation(8))
    assert table_error(TABLE[order], HOLES[order]) == near(plain_table_error())


def test_the_units_of_a_tables_columns():
    units = np.geomspace(1e-8, 1e8, 8) * np.tile([1, -1], 4)
    assert table_error(TABLE * units) == near(plain_table_error())


@pytest.mark.parametrize("size", [1e2, 1e6])
def test_the_offsets_of_a_tables_columns(size):
    assert table_error(TABLE + size * NOISE * OFFSETS[:8]) == near(plain_table_error())
