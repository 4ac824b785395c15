"""Prediction intervals, on a matrix whose rows differ in their noise."""

import io

import numpy as np
import pandas as pd
import pytest

from boxnorm import InputError, MatrixCompletion, MultitaskRegressor, load, publish
from boxnorm.metrics.intervals import Calibration, interval_score
from boxnorm.tracking.tracker import import_mlflow

SETTINGS = {"norm": "trace", "lam": 4, "rank": 4, "pattern": 0}
rng = np.random.default_rng(0)
NOISE = np.where(np.arange(400) % 2, 1.0, 0.25)
MATRIX = rng.standard_normal((400, 2)) @ rng.standard_normal((2, 100))
MATRIX += NOISE[:, None] * rng.standard_normal(MATRIX.shape)
LOTS = rng.random(MATRIX.shape)
LOTS[350:] += 10  # rows that are never seen
TRAIN, TEST, UNSEEN = map(np.argwhere, (LOTS < 0.5, (LOTS >= 0.5) & (LOTS < 1), LOTS > 1))


def values(pairs):
    return MATRIX[tuple(pairs.T)]


def coverage(model, pairs, level):
    low, high = model.predict_interval(pairs, level)
    return np.mean((low <= values(pairs)) & (values(pairs) <= high))


@pytest.fixture(scope="module")
def model():
    return MatrixCompletion(**SETTINGS, intervals=True).fit(TRAIN, values(TRAIN))


def test_a_calibration_finds_the_normal_quantiles_of_each_group():
    groups = np.repeat([0, 1, 2], [20_000, 20_000, 5])
    residuals = np.random.default_rng(0).standard_normal(len(groups)) * (1 + groups) * 3
    found = Calibration.of(residuals, np.full(len(groups), 3.0), groups, 3)
    low, high = found.interval(np.zeros(3), np.ones(3), np.arange(3), 0.9)
    assert [*high[:2], *-low[:2]] == pytest.approx([1.645, 3.29] * 2, rel=0.03)
    assert high[0] < high[2] < high[1]


@pytest.mark.parametrize("level", [0.5, 0.9])
def test_quiet_noisy_and_unseen_rows_are_all_covered(model, level):
    assert coverage(model, TEST, level) == pytest.approx(level, abs=0.035)
    for part in (TEST[TEST[:, 0] % 2 == 0], TEST[TEST[:, 0] % 2 == 1], UNSEEN):
        assert coverage(model, part, level) == pytest.approx(level, abs=0.07)


def test_they_beat_the_best_single_width(model):
    predictions, truth = model.predict(TEST), values(TEST)
    width = np.quantile(np.abs(truth - predictions), 0.9)
    plain = interval_score(truth, predictions - width, predictions + width, 0.9)
    assert interval_score(truth, *model.predict_interval(TEST), 0.9) < 0.9 * plain


def test_a_saved_model_is_calibrated_when_needed_with_the_same_result(model, run):
    MatrixCompletion(**SETTINGS).fit(TRAIN, values(TRAIN), out="plain")
    expected = np.array(model.predict_interval(TEST[:50], 0.8))
    assert load("plain").predict_interval(TEST[:50], 0.8) == pytest.approx(expected)
    pd.DataFrame(TEST[:50], columns=["user", "item"]).to_csv("pairs.csv", index=False)
    table = pd.read_csv(io.StringIO(run("predict", "plain", "pairs.csv", "--interval", 0.8)[1]))
    assert pytest.approx(expected, abs=1e-3) == table[["low", "high"]].to_numpy().T


def test_a_percentage_and_too_few_values_are_refused(model):
    with pytest.raises(InputError, match="between 0 and 1"):
        model.predict_interval(TEST, 90)
    with pytest.raises(InputError, match="intervals need 200 training values"):
        MatrixCompletion(**SETTINGS).fit(TRAIN[:99], values(TRAIN[:99])).predict_interval(TEST)


@pytest.mark.slow
def test_workers_give_the_same_intervals(model, run, client):
    MatrixCompletion(**SETTINGS).fit(TRAIN, values(TRAIN), out="plain")
    pd.DataFrame(TEST, columns=["user", "item"]).to_parquet("pairs.parquet")
    where = "--out", "out.parquet", "--scheduler", client.scheduler.address
    assert run("predict", "plain", "pairs.parquet", "--interval", 0.9, *where)[0] == 0
    found = pd.read_parquet("out.parquet")[["low", "high"]].to_numpy().T
    assert found == pytest.approx(np.array(model.predict_interval(TEST)))


@pytest.mark.slow
def test_published_models_return_them_on_request(model):
    def served(estimator, folder):
        return import_mlflow().pyfunc.load_model(publish(estimator, out=folder))

    frame = pd.DataFrame(TEST[:9], columns=["row", "col"]).astype(str)
    server = served(model, "with")
    answer = server.predict(frame, params={"interval": 0.8})
    assert (
        pytest.approx(np.array(model.predict_interval(TEST[:9], 0.8)))
        == answer[["low", "high"]].to_numpy().T
    )
    assert server.predict(frame) == pytest.approx(answer.prediction.to_numpy())
    plain = served(MatrixCompletion(**SETTINGS).fit(TRAIN, values(TRAIN)), "without")
    with pytest.raises(InputError, match="published without intervals"):
        plain.predict(frame, params={"interval": 0.8})

    X, task = pd.DataFrame(MATRIX[:, :2], columns=["x", "z"]), np.arange(400) % 10
    tasks = MultitaskRegressor(norm="trace", lam=1).fit(X, MATRIX[:, 2], task=task)
    answer = served(tasks, "tasks").predict(X[:5].assign(task="3"), params={"interval": 0.9})
    assert (
        pytest.approx(np.array(tasks.predict_interval(X[:5], task=3)))
        == answer[["low", "high"]].to_numpy().T
    )
