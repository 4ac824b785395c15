import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, KFold

from boxnorm import InputError, MatrixCompletion
from boxnorm.data.cells import Cells
from boxnorm.storage.store import ingest
from samples import FIXED, every_pair, planted, rmse, write_ratings

PAIRS, VALUES = planted()
ALL = every_pair(60, 40)


def fitted(*data, **settings):
    return MatrixCompletion(**FIXED | settings).fit(*data or (PAIRS, VALUES))


def test_one_matrix_in_every_form_gives_one_fit():
    expected = fitted().predict(ALL)
    order = np.random.default_rng(0).permutation(len(VALUES))
    ingest(Cells.from_ids(*PAIRS.T, VALUES), "cells.zarr", None)
    forms = [
        (pd.DataFrame(PAIRS[order]).astype(str), pd.Series(VALUES[order])),
        (PAIRS.astype(float), VALUES),
        (PAIRS.tolist(), list(VALUES)),
        (np.vstack([PAIRS, [[0, 0]]]), np.append(VALUES, np.nan)),
        (scipy.sparse.csc_array((VALUES, PAIRS.T)),),
        (write_ratings("ratings.csv", PAIRS, VALUES),),
        ("cells.zarr",),
    ]
    for form in forms:
        assert np.array_equal(fitted(*form).predict(ALL), expected)


def test_ids_are_labels():
    pairs = [[7, "a"], ["7", "b"], ["007", "a"], [2**70, "NA"], [2**70 + 1, "a"]]
    model = fitted(pairs, [1, 2, 3, 4, 5])
    assert model.row_ids_.tolist() == ["7", "007", str(2**70), str(2**70 + 1)]
    assert model.count_unknown([[7.0, "NA"], ["7.0", "a"], ["07", "a"]]) == 1
    assert fitted(np.array([[2**53 + 1, 1], [2**53, 1]]), [1, 2]).row_ids_.tolist() == [
        2**53,
        2**53 + 1,
    ]


def test_a_stored_zero_is_observed():
    assert fitted(scipy.sparse.coo_array(([0.0, 2.0], ([0, 1], [0, 1])))).n_observed_ == 2


def test_a_repeat_counts_as_a_second_measurement(caplog):
    twice = fitted(np.vstack([PAIRS, PAIRS[:5]]), np.append(VALUES, VALUES[:5]))
    doubled = fitted(PAIRS, VALUES, 1 + (np.arange(len(VALUES)) < 5))
    assert twice.objective_ == pytest.approx(doubled.objective_, rel=1e-6)
    assert twice.n_repeats_ == 5
    assert "5 of the training measurements repeat" in caplog.text


def test_the_exposed_factors_give_the_predictions():
    m = fitted(clip=False)
    matrix = (
        m.mean_
        + m.row_offsets_[:, None]
        + m.col_offsets_
        + (m.row_factors_ * m.singular_values_) @ m.col_factors_.T
    )
    assert m.predict(ALL) == pytest.approx(matrix.ravel(), abs=1e-5)
    unknown = m.predict([["new", 3], [3, "new"], ["new", "new"]])
    assert unknown == pytest.approx(m.mean_ + np.array([m.col_offsets_[3], m.row_offsets_[3], 0]))
    assert m.predict(np.empty((0, 2))).shape == (0,)


def test_clip_keeps_to_the_range_seen():
    stars = VALUES.clip(1, 5)
    assert fitted(PAIRS, stars, clip=False, lam=0.5).predict(ALL).max() > 5
    assert np.ptp(fitted(PAIRS, stars, lam=0.5).predict(ALL)) == 4


def test_features_give_real_predictions_to_a_column_without_ratings():
    rng = np.random.default_rng(0)
    tastes, traits = rng.standard_normal((80, 3)), rng.standard_normal((60, 3))
    matrix = tastes @ traits.T
    pairs = np.argwhere(rng.random((80, 50)) < 0.4)
    model = MatrixCompletion(pattern=0, cv=0.2, clip=False)
    model.fit(pairs, matrix[*pairs.T], col_features=pd.DataFrame(traits))
    cold = every_pair(80, 10) + np.array([0, 50])
    assert model.count_unknown(cold) == 0
    assert rmse(model.predict(cold), matrix[*cold.T]) < 0.1 * matrix.std()


def test_it_is_a_scikit_learn_estimator():
    folds = KFold(2, shuffle=True, random_state=0)
    grid = GridSearchCV(MatrixCompletion(**FIXED), {"lam": [1.0, 100.0]}, cv=folds).fit(
        PAIRS, VALUES
    )
    assert grid.best_params_ == {"lam": 1.0}
    box = MatrixCompletion(lam=0.1, k=2, a=0.1, rank=5, pattern=0).fit(PAIRS, VALUES)
    assert np.array_equal(pickle.loads(pickle.dumps(box)).predict(ALL), box.predict(ALL))
    with pytest.raises(NotFittedError):
        MatrixCompletion().predict(PAIRS)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((PAIRS,), "y is missing"),
        ((PAIRS, VALUES[1:]), "one per cell"),
        ((np.ones((3, 3)), [1, 2, 3]), "two columns"),
        (([[1, 1]], [np.inf]), "finite"),
        (([[1, 1]], ["good"]), "must hold numbers"),
        (([[1, 1]], [np.nan]), "no observed cells"),
        (([[1, None]], [1]), "is missing"),
        ((np.array([[1e17, 1]]), [1]), "lose digits"),
        ((PAIRS, VALUES, -VALUES), "at least 0"),
        ((np.empty((0, 2)), []), "no observed cells"),
    ],
)
def test_bad_input_is_named(data, message):
    with pytest.raises(InputError, match=message):
        fitted(*data)


@pytest.mark.parametrize("center", ["none", "mean", "biases"])
@pytest.mark.parametrize(
    ("pairs", "values"),
    [
        ([[1, 1]], [2.0]),
        (PAIRS, 0 * VALUES),
        (PAIRS, 0 * VALUES + 3),
        (every_pair(1, 30), np.arange(30.0)),
    ],
    ids=["one cell", "zeros", "constant", "one row"],
)
def test_degenerate_data_converge(pairs, values, center):
    model = MatrixCompletion(center=center).fit(pairs, values)
    assert model.converged_
    assert min(values) <= model.predict(pairs).min() <= model.predict(pairs).max() <= max(values)


def test_columns_are_matched_by_name():
    frame = pd.DataFrame(PAIRS, columns=["shop", "day"])
    model = fitted(frame, VALUES)
    assert np.array_equal(model.predict(frame[["day", "shop"]]), model.predict(PAIRS))
