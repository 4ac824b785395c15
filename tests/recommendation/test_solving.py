"""The fit to clicks, against CVXPY and dense NumPy."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import oracles
from boxnorm import Recommender
from boxnorm.recommendation import neighbors
from samples import planted_clicks

EXPONENTS = {"row_weighting": 0.3, "col_weighting": 0.2, "popularity": -0.1}
RIDGE = {"norm": "frobenius", "lam": 6.0, **EXPONENTS}
SHAPES = pytest.mark.parametrize("shape", [(300, 200), (160, 400)], ids=["tall", "wide"])


def dense(pairs, shape):
    return scipy.sparse.coo_array((np.ones(len(pairs)), pairs.T), shape).toarray()


def all_scores(model, shape):
    lines = model.recommend(range(shape[0]), shape[1], exclude_rated=False)
    return scipy.sparse.coo_array((lines.score, (lines.row, lines.col)), shape).toarray()


def scores_under(w, counts):
    cols = oracles.normalised_clicks(counts, 0.3, 0.2)[1]
    return (counts / cols**0.2) @ w * cols**0.1


def fitted(counts, **settings):
    return Recommender(**settings).fit(scipy.sparse.csr_array(counts))


@pytest.mark.parametrize(
    ("shape", "norm"),
    [
        ((9, 6), {"norm": "box", "k": 1.5, "a": 0.1, "b": 0.8}),
        ((4, 6), {"norm": "box", "k": 2, "a": 0.3}),
        ((9, 6), {"norm": "k-support", "k": 2.5}),
        ((4, 6), {"norm": "trace"}),
        ((9, 6), {"norm": "elastic-net", "gamma": 0.7}),
        ((9, 6), {"norm": "frobenius"}),
    ],
)
def test_the_optimum_is_that_of_cvxpy(shape, norm):
    counts = (np.random.default_rng(3).random(shape) < 0.5) * 1.0
    n = oracles.normalised_clicks(counts, 0.3, 0.2)[0]
    optimum, w = oracles.self_regression(n, 0.4, **norm)
    model = fitted(counts, lam=0.4, **norm, **EXPONENTS)
    assert model.objective_ == pytest.approx(optimum, rel=1e-5) and model.gap_ < 1e-6
    has_history = counts.any(axis=1)
    assert all_scores(model, shape)[has_history] == pytest.approx(
        scores_under(w, counts)[has_history], abs=2e-3
    )


@SHAPES
def test_under_a_cap_the_rest_of_the_spectrum_follows_the_chord(shape):
    counts = dense(planted_clicks(*shape), shape)
    n = oracles.normalised_clicks(counts, 0.3, 0.2)[0]
    x, v = np.linalg.eigh(n.T @ n)
    capped = np.where(x >= x[-8], x / (x + 6), x / (x[-8] + 6))
    model = fitted(counts, rank=8, tol=1e-9, **RIDGE)
    assert (model.gap_, model.stop_reason_, model.rank_) == (None, "rank_cap", 8)
    assert all_scores(model, shape) == pytest.approx(
        scores_under(v * capped @ v.T, counts), abs=1e-3
    )

    exact = scores_under(v * (x / (x + 6)) @ v.T, counts)
    errors = [
        np.linalg.norm(all_scores(fitted(counts, rank=rank, **RIDGE), shape) - exact)
        for rank in (8, 64, None)
    ]
    assert errors[0] > 2 * errors[1] and errors[2] < 1e-5 * np.linalg.norm(exact)


@SHAPES
def test_more_neighbours_come_closer_to_all_of_them(shape):
    counts = dense(planted_clicks(*shape), shape)
    *some, every = (
        all_scores(fitted(counts, rank=8, neighbors=count, **RIDGE), shape)
        for count in (0, 5, 30, shape[1], None)
    )
    errors = [np.linalg.norm(scores - every) / np.linalg.norm(every) for scores in some]
    assert errors[0] > errors[1] > errors[2] > 0.01 and errors[3] < 1e-5


def test_the_longest_rows_give_way_when_neighbours_would_cost_too_much(monkeypatch):
    sizes = np.array([1, 10, 10, 1000])
    assert neighbors.sampling_chances(sizes).tolist() == [1, 1, 1, 1]
    monkeypatch.setattr(neighbors, "MOST_PRODUCTS", 100_201)
    assert neighbors.sampling_chances(sizes) == pytest.approx([1, 1, 1, 0.1], rel=2e-3)


def test_side_features_are_further_rows_of_the_matrix():
    shape, rng = (60, 40), np.random.default_rng(0)
    counts = dense(planted_clicks(*shape, topics=4, per_row=8), shape)
    f = rng.standard_normal(40)
    n, cols = oracles.normalised_clicks(counts, 0.3, 0.2)
    row = (f - f.mean()) / cols**0.2
    gram = n.T @ n + 0.2 * np.sum(n**2) / (row @ row) * np.outer(row, row)
    x, v = np.linalg.eigh(gram)
    for rank, last in ((None, 0), (5, x[-5])):
        model = Recommender(rank=rank, col_feature_strength=0.2, tol=1e-10, **RIDGE)
        model.fit(scipy.sparse.csr_array(counts), col_features=pd.DataFrame({"f": f}))
        w = v * (x / (np.maximum(x, last) + 6)) @ v.T
        assert all_scores(model, shape) == pytest.approx(scores_under(w, counts), abs=2e-3)


def test_repeats_add_up_returns_come_off_and_age_lowers_a_weight():
    pairs = planted_clicks(30, 20, topics=2, per_row=6)
    rng = np.random.default_rng(0)
    counts, times = rng.integers(1, 9, len(pairs)), rng.uniform(0, 10, len(pairs))
    times[:5] = 10
    weights = counts**0.5 * 0.5 ** ((times.max() - times) / 4)
    matrix = scipy.sparse.coo_array((weights / weights.mean(), pairs.T), (30, 20)).toarray()
    n = oracles.normalised_clicks(matrix, 0.3, 0.2)[0]
    w = np.linalg.solve(n.T @ n + 6 * np.eye(20), n.T @ n)

    undone = np.argwhere(matrix == 0)[:5]
    log = [
        (pairs, counts, times),
        (pairs[:9], np.full(9, 2), times[:9] - 1),
        (pairs[:9], np.full(9, -2), np.full(9, 10)),
        (undone, np.full(5, 3), np.zeros(5)),
        (undone, np.full(5, -3), np.ones(5)),
    ]
    X, y, when = map(np.concatenate, zip(*log, strict=True))
    model = Recommender(count_power=0.5, half_life=4, **RIDGE).fit(X, y, times=when)
    assert (model.n_cells_, model.n_repeats_, model.n_returns_) == (len(pairs), 23, 14)
    assert all_scores(model, (30, 20)) == pytest.approx(scores_under(w, matrix), abs=1e-4)
