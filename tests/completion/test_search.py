import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import PredefinedSplit

from boxnorm import MatrixCompletion
from boxnorm.data.blocks import Dataset
from boxnorm.data.splits import TEST, hold_out
from boxnorm.datasets.simulated import star_ratings
from boxnorm.fitting.driver import fit_model
from boxnorm.fitting.problem import Inputs
from boxnorm.settings import CompletionSettings
from samples import FIXED, every_pair, every_tenth, planted, rmse


def split(pairs, values):
    train, test = every_tenth(np.column_stack([pairs, values]))
    return (train[:, :2], train[:, 2]), (test[:, :2], test[:, 2])


TRAIN, HELD = split(*planted(150, 100, rank=4, density=0.3))


def error(model, held=HELD):
    return rmse(model.predict(held[0]), held[1])


@pytest.mark.parametrize("norm", ["box", "k-support", "trace", "elastic-net"])
def test_defaults_find_a_planted_matrix(norm):
    model = MatrixCompletion(norm=norm, cv=0.2).fit(*TRAIN)
    assert error(model) < 0.4  # the noise alone gives 0.3
    assert 4 <= model.rank_ <= 6


def test_the_choice_does_not_depend_on_units():
    plain = MatrixCompletion(cv=0.2).fit(*TRAIN)
    other = MatrixCompletion(cv=0.2).fit(
        TRAIN[0], 1e6 * TRAIN[1] - 7e8, np.full(len(TRAIN[1]), 50.0)
    )
    # Later, rounding may decide between settings that tie, so the two searches can part.
    first = [[trial.validation for trial in model._fit.trials[:3]] for model in (plain, other)]
    assert np.divide(first[1], 1e6) == pytest.approx(first[0], rel=1e-4)
    own, rescaled = plain.predict(HELD[0]), (other.predict(HELD[0]) + 7e8) / 1e6
    assert rmse(rescaled, HELD[1]) == pytest.approx(rmse(own, HELD[1]), rel=0.01)
    assert rmse(rescaled, own) < 0.1 * rmse(own, HELD[1])


@pytest.mark.parametrize(
    "given", [{}, {"k": 2.5, "a": 0.001, "b": 2}, {"k": [1, 3], "a": 0}], ids=str
)
def test_a_trial_reports_the_settings_that_it_solved(given):
    fixed = {"pattern": 0, "rank": None, "bias_ridge": 2.0, "clip": False}
    validates = np.arange(len(TRAIN[1])) % 5 == 0
    searched = MatrixCompletion(
        **fixed, **given, cv=PredefinedSplit(validates - 1), refit=False
    ).fit(*TRAIN)
    chosen = {"lam": searched.lam_, "k": searched.k_, "a": searched.a_, "b": searched.b_}
    direct = MatrixCompletion(**fixed, **chosen).fit(TRAIN[0][~validates], TRAIN[1][~validates])
    assert searched.objective_ == pytest.approx(direct.objective_, rel=1e-3)
    held = TRAIN[0][validates], TRAIN[1][validates]
    assert searched.validation_rmse_ == pytest.approx(error(direct, held), rel=0.01)


def test_lists_are_tried_in_every_mix_and_the_best_is_refitted():
    model = MatrixCompletion(**FIXED | {"lam": [30, 2, 8], "rank": [2, None], "cv": 3}).fit(*TRAIN)
    results = model.search_results_
    assert len(results) == len(results.drop_duplicates(["lam", "rank_cap"])) == 6
    assert model.validation_rmse_ == results.validation_rmse.min()
    refitted = MatrixCompletion(**FIXED | {"lam": 2}).fit(*TRAIN)
    assert model.objective_ == pytest.approx(refitted.objective_, rel=1e-3)


def test_the_range_extends_itself():
    train, held = split(*planted(150, 100, rank=2, density=0.4, noise=0))
    model = MatrixCompletion(norm="trace", cv=0.2).fit(*train)
    assert model.lam_ < model.search_results_.lam[0] / 100
    assert error(model, held) < 0.01


def test_a_rank_above_the_first_cap_is_found():
    assert (
        MatrixCompletion(cv=0.1).fit(*planted(500, 400, rank=36, density=0.5, noise=1)).rank_ == 36
    )


def test_the_threshold_is_searched_on_request():
    model = MatrixCompletion(**FIXED | {"lam": 1.0, "threshold": "auto", "cv": 0.2}).fit(*TRAIN)
    assert model.rank_ == model.threshold_
    assert error(model) < error(MatrixCompletion(**FIXED | {"lam": 1.0}).fit(*TRAIN))


def test_the_pattern_is_used_where_people_pick_what_they_like():
    cells = star_ratings(800, 300, per_user=40, seed=1)
    train, held = split(np.column_stack([cells.rows, cells.cols]), cells.values)
    with_pattern, without = (MatrixCompletion(pattern=p, cv=0.1).fit(*train) for p in ("auto", 0))
    assert error(with_pattern, held) < 0.98 * error(without, held)


@pytest.mark.parametrize("rank", ["auto", None])
def test_noise_gets_the_offsets_and_a_warning(rank, caplog):
    noise = np.random.default_rng(0).standard_normal(len(TRAIN[1]))
    model = MatrixCompletion(rank=rank).fit(TRAIN[0], noise)
    assert "no low-rank structure" in caplog.text
    assert model.predict(every_pair(150, 100)).std() < 0.05


def test_held_out_cells_stay_out_of_everything():
    """With the test cells deleted, pattern and all, the fit is the same."""
    cells = star_ratings(300, 200, per_user=30, seed=0)
    settings = CompletionSettings.parse({"pattern": 16, "cv": 0.2})
    rest = hold_out(Dataset.from_cells(cells), 0.3, 0, TEST)[0].cells()
    held, deleted = (
        fit_model(settings, inputs) for inputs in (Inputs(cells, test=0.3), Inputs(rest))
    )
    assert held.choice == deleted.choice
    assert np.array_equal(held.model.rows.factor, deleted.model.rows.factor)


def test_max_time_cuts_the_search_short():
    with pytest.warns(UserWarning, match="max_time"):
        assert len(MatrixCompletion(max_time=1e-3).fit(*TRAIN).search_results_) == 1


@pytest.mark.slow
@pytest.mark.parametrize(("name", "target"), [("ml-100k", 0.886), ("ml-1m", 0.826)])
def test_accuracy_with_defaults(name, target, real_data):
    if name == "ml-1m":
        train, test = every_tenth(pd.read_csv(real_data / "ml-1m/ratings.csv.gz").to_numpy())
    else:
        train, test = (np.loadtxt(real_data / f"ml-100k/u1.{part}") for part in ("base", "test"))
    assert (
        error(MatrixCompletion().fit(train[:, :2], train[:, 2]), (test[:, :2], test[:, 2]))
        <= target
    )


def test_a_first_component_does_not_cap_the_rank_before_the_pattern_is_tried(real_data):
    """On half of ML-100k a cap of 1 narrowly wins at first, and would end at an RMSE of 0.92."""
    table = np.loadtxt(real_data / "ml-100k/u.data", int)
    train, test = np.split(table[np.random.default_rng(0).permutation(len(table))], 2)
    model = MatrixCompletion().fit(train[:, :2], train[:, 2])
    assert model.rank_ > 5
    assert rmse(model.predict(test[:, :2]), test[:, 2]) < 0.905
