import numpy as np
import pandas as pd
import pytest

import oracles
from boxnorm import ConvergenceWarning, MatrixCompletion
from samples import every_pair, planted

NORMS = [
    {"norm": "frobenius", "lam": 0.5},
    {"norm": "trace", "lam": 1.5},
    {"norm": "elastic-net", "lam": 1.0, "gamma": 0.2},
    {"norm": "k-support", "lam": 0.15, "k": 1.7},
    {"norm": "k-support", "lam": 0.5, "k": 20},
    {"norm": "box", "lam": 0.2, "k": 1.5, "a": 0.1, "b": 2.0},
]
EXACT = {"rank": None, "pattern": 0, "clip": False, "tol": 1e-7}
SHAPE = (9, 7)


def name(norm):
    return f"{norm['norm']}-{norm.get('k', '')}"


def small(shape=SHAPE, weighted=False):
    pairs, y = planted(*shape, rank=2, density=0.6)
    if not weighted:
        return pairs, y, np.ones(len(y))
    pairs, y = np.vstack([pairs, pairs[:3]]), np.append(y, y[:3] + 1)  # with repeats
    return pairs, y, np.random.default_rng(1).uniform(0.3, 4, len(y))


def check(model, optimum, matrix):
    assert model.stop_reason_ == "gap"
    assert model.objective_ == pytest.approx(optimum, rel=2e-6)
    assert model.predict(every_pair(*matrix.shape)) == pytest.approx(matrix.ravel(), abs=5e-3)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("center", ["none", "mean", "biases"])
@pytest.mark.parametrize("norm", NORMS, ids=name)
def test_every_norm_matches_cvxpy(norm, center, weighted):
    pairs, y, c = small(SHAPE[::-1] if weighted else SHAPE, weighted)
    problem = {**norm, "center": center, "weighting": 0.5 * weighted, "bias_ridge": 2.0}
    optimum, matrix = oracles.completion(pairs, y, c, **problem)
    check(MatrixCompletion(**problem, **EXACT).fit(pairs, y, c), optimum, matrix)

    loose = MatrixCompletion(**problem, **EXACT | {"tol": 1e-2}).fit(pairs, y, c)
    assert 1 - optimum / loose.objective_ - 1e-7 <= loose.gap_ <= 1e-2


@pytest.mark.parametrize("center", ["none", "biases"])
@pytest.mark.parametrize("norm", NORMS, ids=name)
def test_plain_prox_steps_match_cvxpy(norm, center):
    pairs, y, c = small()
    problem = {**norm, "center": center, "weighting": 0.5, "bias_ridge": 2.0}
    model = MatrixCompletion(**problem, **EXACT, refine=0).fit(pairs, y)
    check(model, *oracles.completion(pairs, y, c, **problem))


def pattern_features(pairs, shape, size):
    """As docs/method.md defines them."""
    seen = np.zeros(shape)
    seen[pairs[:, 0], pairs[:, 1]] = 1
    counts = seen.sum(axis=1), seen.sum(axis=0)
    left, s, right = np.linalg.svd(seen / np.outer(counts[0] + 5, counts[1] + 5) ** 0.25)
    for vectors, count in zip((left, right.T), counts, strict=True):
        scaled = vectors[:, :size] * s[:size] / (count[:, None] + 5) ** 0.35
        scaled *= np.sqrt(len(count) / np.sum(scaled**2))
        yield np.column_stack([scaled, 0.15 * (np.log1p(count) - np.log1p(count).mean())])


@pytest.mark.parametrize("shape", [SHAPE, SHAPE[::-1]], ids=["tall", "wide"])
@pytest.mark.parametrize("norm", NORMS, ids=name)
def test_kernels_match_cvxpy(norm, shape):
    pairs, y, c = small(shape, weighted=True)
    tables = [np.random.default_rng(side).standard_normal((shape[side], 2)) for side in (0, 1)]
    strengths = {
        "row_pattern_strength": 0.3,
        "col_pattern_strength": 0.1,
        "row_feature_strength": 0.5,
        "col_feature_strength": 5.0,
    }
    roots = np.sqrt(list(strengths.values()))
    features = []
    for side, pattern in enumerate(pattern_features(pairs, shape, 4)):
        standard = (tables[side] - tables[side].mean(0)) / tables[side].std(0) / np.sqrt(2)
        described = np.column_stack([standard, np.full(shape[side], 0.5)])
        features.append(np.hstack([roots[side] * pattern, roots[2 + side] * described]))
    problem = {**norm, "center": "biases", "weighting": 0.5, "bias_ridge": 2.0}
    model = MatrixCompletion(**problem, **strengths, **EXACT | {"pattern": 4})
    model.fit(pairs, y, c, *map(pd.DataFrame, tables))
    check(model, *oracles.completion(pairs, y, c, features=features, **problem))


@pytest.mark.filterwarnings("ignore::boxnorm.ConvergenceWarning")
@pytest.mark.parametrize("max_iter", [1, 2, 4, 100])
@pytest.mark.parametrize("shape", [(60, 40), (600, 500)], ids=["exact", "lanczos"])
@pytest.mark.parametrize("k", [None, 2.5])
def test_gap_is_never_below_the_dense_one(k, shape, max_iter):
    pairs, y = planted(*shape, rank=5, density=0.15, noise=1.0)
    norm = (
        {"norm": "k-support", "k": k, "lam": 0.02}
        if k
        else {"norm": "trace", "lam": shape[0] ** 0.5 / 2}
    )
    settings = {**norm, "center": "none", "weighting": 0, "max_iter": max_iter}
    model = MatrixCompletion(**settings, **EXACT | {"tol": 1e-3}).fit(pairs, y)
    dense = oracles.dense_gap(pairs, y, model.predict(pairs), model.objective_, norm["lam"], k)
    assert dense <= model.gap_
    assert model.converged_ or max_iter < 100


@pytest.mark.parametrize("norm", [NORMS[0], NORMS[1], NORMS[5]], ids=name)
@pytest.mark.parametrize("rank", [1, 2, 6])
def test_threshold_keeps_the_leading_components_of_the_solution(norm, rank):
    pairs, y, c = small()
    problem = {**norm, "center": "none", "weighting": 0.5, "bias_ridge": 1.0}
    optimum, matrix = oracles.completion(pairs, y, c, **problem)
    scale = np.sqrt(np.outer(*oracles.count_weights(pairs, SHAPE, 0.5)))
    left, s, right = np.linalg.svd(scale * matrix)
    expected = (left[:, :rank] * s[:rank]) @ right[:rank] / scale
    check(MatrixCompletion(**problem, **EXACT, threshold=rank).fit(pairs, y), optimum, expected)


def test_a_cap_that_binds_gives_a_stationary_point_and_no_certificate():
    pairs, y = planted(rank=6)
    settings = {"norm": "trace", "lam": 2.0, "center": "none", "weighting": 0, **EXACT}
    capped = MatrixCompletion(**settings | {"rank": 2}).fit(pairs, y)
    assert (capped.stop_reason_, capped.converged_, capped.gap_, capped.rank_) == (
        "rank_cap",
        True,
        None,
        2,
    )
    residual = np.zeros((60, 40))
    residual[pairs[:, 0], pairs[:, 1]] = y - capped.predict(pairs)
    assert residual @ capped.col_factors_ == pytest.approx(2.0 * capped.row_factors_, abs=1e-2)

    roomy = MatrixCompletion(**settings | {"rank": 39}).fit(pairs, y)
    assert roomy.stop_reason_ == "gap"
    assert roomy.objective_ < capped.objective_


@pytest.mark.parametrize("limit", [{"max_iter": 1}, {"max_time": 1e-6}], ids=str)
def test_running_out_warns(limit):
    with pytest.warns(ConvergenceWarning, match=next(iter(limit))):
        model = MatrixCompletion(norm="trace", lam=1.0, **EXACT, **limit).fit(*planted())
    assert (model.stop_reason_, model.converged_) == (next(iter(limit)), False)
    assert model.gap_ > 1e-7
