"""Default completions under the problem's symmetries, and on data that once defeated them."""

import numpy as np
import pandas as pd
import pytest

from boxnorm import InputError, MatrixCompletion, load
from boxnorm.data.cells import Cells
from boxnorm.storage.store import ingest
from samples import every_pair, rmse

SHAPE, NOISE = (70, 50), 0.1
RNG = np.random.default_rng(0)
SIGNAL = RNG.standard_normal((SHAPE[0], 2)) @ RNG.standard_normal((2, SHAPE[1])) / 2**0.5
MATRIX = SIGNAL + NOISE * RNG.standard_normal(SHAPE)
SEEN = RNG.random(SHAPE) < 0.65  # 20 cells or more for every id
TRAIN, TEST = np.argwhere(SEEN), np.argwhere(~SEEN)
OFFSETS = RNG.standard_normal((SHAPE[0], 1)), RNG.standard_normal(SHAPE[1])
SCALES = np.geomspace(1, 1e4, SHAPE[1])


def fitted(matrix, pairs=TRAIN, weights=None, **settings):
    return MatrixCompletion(**{"cv": 0.2} | settings).fit(pairs, matrix[*pairs.T], weights)


def error(model, matrix, pairs=TEST):
    return rmse(model.predict(pairs), matrix[*pairs.T])


@pytest.fixture(scope="module")
def plain():
    found = error(MatrixCompletion().fit(TRAIN, MATRIX[SEEN]), MATRIX)
    assert found < 1.15 * NOISE
    return found


def test_other_ids_in_another_order_change_nothing(plain):
    names = [RNG.permutation(size) for size in SHAPE]
    train, test = (np.column_stack([names[0][p[:, 0]], names[1][p[:, 1]]]) for p in (TRAIN, TEST))
    model = MatrixCompletion().fit(train[::-1], MATRIX[SEEN][::-1])
    assert rmse(model.predict(test), MATRIX[~SEEN]) == pytest.approx(plain, rel=0.1)


def test_transposing_changes_nothing(plain):
    model = MatrixCompletion().fit(TRAIN[:, ::-1], MATRIX[SEEN])
    assert error(model, MATRIX.T, TEST[:, ::-1]) == pytest.approx(plain, rel=0.1)


@pytest.mark.parametrize("unit", [1e-9, -1e9])
def test_units_change_nothing(plain, unit):
    matrix = unit * (MATRIX + 1e4)
    assert error(fitted(matrix), matrix) / abs(unit) == pytest.approx(plain, rel=0.1)


@pytest.mark.parametrize("sizes", [(30, 0), (1e3, 0), (0, 100), (1e6, 0), (1e6, 1e6)], ids=str)
def test_offsets_change_nothing(plain, sizes):
    matrix = MATRIX + NOISE * (sizes[0] * OFFSETS[0] + sizes[1] * OFFSETS[1])
    model = fitted(matrix)
    assert model.converged_
    assert error(model, matrix) == pytest.approx(plain, rel=0.1)


def test_the_units_of_side_features_change_nothing():
    traits = np.linalg.svd(SIGNAL)[2][:2].T
    train, new = TRAIN[TRAIN[:, 1] >= 8], every_pair(SHAPE[0], 8)
    for features in (traits, traits * [1e-6, 1e6] + [5, 0]):
        model = MatrixCompletion(cv=0.2).fit(
            train, MATRIX[*train.T], None, None, pd.DataFrame(features)
        )
        assert error(model, MATRIX, new) < 1.2 * NOISE
        assert model.validation_rmse_new_cols_ == pytest.approx(NOISE, rel=0.2)


def test_one_huge_weight_is_near_the_plain_fit(plain):
    weights = np.where(np.arange(len(TRAIN)) == 7, 1e6, 1.0)
    model = fitted(MATRIX, weights=weights)
    assert model.converged_
    assert error(model, MATRIX) == pytest.approx(plain, rel=0.1)
    assert model.predict(TRAIN[7:8]) == pytest.approx(MATRIX[*TRAIN[7]], abs=1e-3)


@pytest.mark.parametrize("side", ["rows", "cols"])
def test_small_ids_are_served_beside_large_ones(plain, side):
    flip = np.s_[:, ::-1] if side == "rows" else np.s_[:]
    model = MatrixCompletion(cv=0.2).fit(TRAIN[flip], (MATRIX * SCALES)[SEEN])
    assert model.scale_ == side
    assert rmse(model.predict(TEST[flip]) / SCALES[TEST[:, 1]], MATRIX[~SEEN]) < 1.3 * plain


def test_a_clean_signal_is_not_clipped_to_the_range_that_happened_to_train():
    train = TRAIN[np.abs(SIGNAL[SEEN]) < 0.8 * np.abs(SIGNAL).max()]
    assert error(fitted(SIGNAL, train), SIGNAL, every_pair(*SHAPE)) < 0.01
    stars = np.rint(MATRIX + 3).clip(1, 5)
    assert np.ptp(fitted(stars).predict(TEST)) == 4


STANDARDIZED = [
    {"precenter": "rows"},
    {"precenter": "both", "pattern": 4, "row_pattern_strength": 0.1, "col_pattern_strength": 0.1},
    {"scale": "cols"},
    {"scale": "rows", "precenter": "cols"},
]


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    "given", STANDARDIZED, ids=lambda given: "-".join(map(str, given.values()))
)
def test_a_standardized_model_is_kept_updated_and_serves_new_rows(given, transposed):
    matrix = MATRIX * np.geomspace(1, 5, SHAPE[1]) + 3 * OFFSETS[0]
    pairs, values = TRAIN[:, ::-1] if transposed else TRAIN, matrix[SEEN]
    settings = {"lam": 0.02, "k": 2, "a": 0.001, "rank": None, "pattern": 0, "tol": 1e-7} | given
    model = MatrixCompletion(**settings).fit(pairs, values)
    everything = every_pair(*(pairs.max(axis=0) + 2))
    model.save("model")
    assert np.array_equal(load("model").predict(everything), model.predict(everything))

    known = model.recommend(n=100, exclude_rated=False)
    new = load("model").recommend_new(pairs, values, 100, exclude_rated=False)
    both = known.merge(new, on=["row", "col"])
    assert both.score_y.to_numpy() == pytest.approx(both.score_x.to_numpy(), abs=0.05)

    if "pattern" not in given:  # an update keeps the pattern that it had
        updated = MatrixCompletion(**settings).fit(pairs[20:], values[20:])
        updated.partial_fit(pairs[:20], values[:20])
        assert updated.predict(everything) == pytest.approx(model.predict(everything), abs=5e-3)


def test_an_unknown_column_gets_about_the_rows_mean():
    """Popular columns are liked more, so the count matters, and a count of 0 is far out."""
    rng = np.random.default_rng(0)
    popularity = np.geomspace(0.02, 0.7, 120)
    matrix = 3 + np.log(popularity) + rng.normal(0, 0.5, (200, 1)) + rng.normal(0, 0.3, (200, 120))
    pairs = np.argwhere(rng.random(matrix.shape) < popularity)
    features = pd.DataFrame({"noise": rng.standard_normal(121)})
    means = pd.Series(matrix[*pairs.T]).groupby(pairs[:, 0]).mean()
    for given in (None, features):
        model = MatrixCompletion(cv=0.2, pattern=16).fit(
            pairs, matrix[*pairs.T], col_features=given
        )
        misses = model.predict([[row, 120] for row in means.index]) - means
        assert abs(misses.mean()) < 0.25 and misses.std() < 0.25


def test_new_ids_features_are_added_alone_and_merge_with_the_old():
    traits = pd.DataFrame(np.linalg.svd(SIGNAL)[2][:2].T, columns=["x", "y"])
    traits["kind"] = np.where(traits.x > 0, "film", "series")
    train, new = TRAIN[TRAIN[:, 1] >= 3], every_pair(SHAPE[0], 3)
    MatrixCompletion(cv=0.2).fit(train, MATRIX[*train.T], col_features=traits[2:]).save("model")
    for one in (0, 1):
        load("model").partial_fit(col_features=traits.loc[[one], ::-1]).save("model")
    model = load("model")
    assert model.count_unknown(new) == 0
    assert error(model, MATRIX, new) < 1.2 * NOISE
    with pytest.raises(InputError, match="give the columns x, y, kind"):
        model.partial_fit(col_features=traits.loc[[0], ["x"]])


def test_a_fit_too_small_to_search_has_no_validation_error():
    assert MatrixCompletion().fit([[1, 1], [2, 2]], [1, 2]).validation_rmse_ is None


def test_ranking_is_not_scored_on_training_cells():
    model = fitted(MATRIX, norm="trace", lam=1, rank=2, pattern=0)
    with pytest.raises(InputError, match="not fitted to"):
        model.ranking_scores(TRAIN, MATRIX[SEEN])


@pytest.mark.slow
def test_a_standardized_search_on_a_cluster_agrees_with_threads(client):
    matrix = MATRIX * SCALES + 1e6 * OFFSETS[1]
    ingest(Cells.from_ids(*TRAIN.T, matrix[SEEN]), "cells.zarr", 700)
    settings = {"cv": 0.2, "rank": 2, "pattern": 0, "norm": "trace", "bias_ridge": 1}
    there, here = (MatrixCompletion(**settings, client=c).fit("cells.zarr") for c in (client, None))
    assert (there.precenter_, there.scale_) == (here.precenter_, here.scale_) == ("cols", "cols")
    assert (there.predict(TEST) - here.predict(TEST)) / SCALES[TEST[:, 1]] == pytest.approx(
        0, abs=0.02
    )


@pytest.mark.slow
def test_new_movies_beat_each_users_mean(real_data):
    table = pd.read_csv(real_data / "ml-100k/u.data", sep="\t", header=None).to_numpy()
    movies = pd.read_csv(real_data / "ml-100k/u.item", sep="|", header=None, encoding="latin-1")
    features = movies.set_index(0).iloc[:, 4:].assign(year=movies[2].str[-4:].astype(float).values)
    train, test = table[table[:, 1] % 5 > 0], table[table[:, 1] % 5 == 0]
    model = MatrixCompletion().fit(train[:, :2], train[:, 2], col_features=features)
    means = pd.Series(train[:, 2]).groupby(train[:, 0]).mean()[test[:, 0]]
    assert rmse(model.predict(test[:, :2]), test[:, 2]) < 0.99 * rmse(means, test[:, 2])


def test_one_column_in_other_units_does_not_hide_the_rest(plain):
    units = np.where(np.arange(SHAPE[1]) == 3, 300, 1)
    model = fitted(MATRIX * units)
    assert rmse(model.predict(TEST) / units[TEST[:, 1]], MATRIX[~SEEN]) < 1.5 * plain
