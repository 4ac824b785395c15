"""What a fit is tested on, and what the model that it saves has seen."""

import json

import numpy as np
import pytest

from boxnorm import MatrixCompletion, load
from samples import FIXED, FIXED_FLAGS, planted, write_ratings

PAIRS, VALUES = planted()


@pytest.fixture
def fit(run):
    write_ratings("ratings.csv", PAIRS, VALUES)

    def summary(*flags):
        status, out, err = run("fit", *flags, *FIXED_FLAGS, "--no-tracking", "--json")
        assert status == 0, err
        return json.loads(out)

    return summary


@pytest.mark.parametrize("data", ["ratings.csv", "ratings.zarr"])
def test_a_saved_model_is_solved_on_the_holdout_too(fit, run, data):
    run("ingest", "ratings.csv", "ratings.zarr")
    kept = fit(data, "--holdout", 0.2, "--out", "kept", "--keep-holdout")
    whole = fit(data, "--holdout", 0.2, "--out", "whole")
    assert whole["test_rmse"] == kept["test_rmse"]
    assert kept["n_observed"] + kept["n_test"] == whole["n_observed"] == len(VALUES)
    direct = MatrixCompletion(**FIXED).fit(PAIRS, VALUES)
    assert whole["objective"] == pytest.approx(direct.objective_, rel=1e-3)
    offered = load("whole").recommend(n=40)[["row", "col"]].astype(int).to_numpy()
    assert len(offered) == 60 * 40 - len(VALUES)
    assert "has not seen its --holdout" in run("recommend", "kept")[2]


def test_a_holdouts_unknown_ids_are_counted_and_scored_as_the_model_predicts(fit):
    rare = np.column_stack([np.arange(60), 100 + np.arange(60)])
    pairs, values = np.vstack([PAIRS, rare]), np.append(VALUES, np.full(60, 9.0))
    write_ratings("rare.csv", pairs, values)
    result = fit("rare.csv", "--holdout", 0.3, "--out", "kept", "--keep-holdout")
    model = load("kept")
    unrated = {*map(tuple, model.recommend(n=100)[["row", "col"]].astype(int).to_numpy())}
    held = np.array([tuple(pair) in unrated for pair in pairs])
    assert result["n_test_unknown"] == held[-60:].sum() > 0
    errors = model.predict(pairs[held]) - values[held]
    assert result["test_rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-5)


def test_a_model_is_not_tested_on_its_training_cells(fit, run):
    fit("ratings.csv", "--out", "model")
    for command in (
        ["fit", "ratings.csv", "--no-tracking"],
        ["update", "model", "ratings.csv", "--no-tracking"],
        ["recommend", "model"],
    ):
        status, _, err = run(*command, "--test", "ratings.csv")
        assert status == 1 and "not fitted to" in err
