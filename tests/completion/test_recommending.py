import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.stats
from sklearn.metrics import ndcg_score

from boxnorm import InputError, MatrixCompletion, load
from boxnorm.completion.migrations import lifted
from boxnorm.completion.model import observed
from boxnorm.data.cells import Cells
from boxnorm.linalg import top_k
from boxnorm.recommendation import histories, lists
from boxnorm.storage.store import StoredBlock, ingest
from samples import FIXED, every_pair, every_tenth, planted, planted_clicks, rmse

BOX = {"lam": 0.1, "k": 2, "a": 0.05, "rank": None, "pattern": 0, "clip": False}
PATTERN = {"pattern": 8, "row_pattern_strength": 0.3, "col_pattern_strength": 0.2}
BY_PREDICTION = {"order": "prediction"}
TALL, WIDE = (90, 70), (30, 150)


@pytest.fixture(params=[TALL, WIDE], ids=["tall", "wide"])
def shape(request):
    return request.param


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(lists, "BATCH_LINES", 100)
    monkeypatch.setattr(histories, "KEPT_BLOCKS", 0)
    monkeypatch.setattr(top_k, "TILE_ROWS", 5)
    monkeypatch.setattr(top_k, "TILE", 16 * 40)
    monkeypatch.setattr(observed, "KEPT_BLOCKS", 0)


def from_store(pairs, values, features=None, **settings):
    ingest(Cells.from_ids(*pairs.T, values), "cells.zarr", 300)
    MatrixCompletion(**settings).fit("cells.zarr", col_features=features).save("model")
    return load("model")


def expected(model, rows, cols, barred, n):
    """By sorting every prediction."""
    lines = pd.DataFrame([(i, j) for i in rows for j in cols if (i, j) not in barred])
    lines = lines.set_axis(["row", "col"], axis=1).assign(score=model.predict(lines))
    ranked = (lines[lines.row == i].sort_values(["score", "col"], ascending=[0, 1]) for i in rows)
    best = pd.concat([own.head(n) for own in ranked], ignore_index=True)
    return best.assign(prediction=best.score)


def as_set(pairs):
    return set(map(tuple, np.asarray(pairs).tolist()))


@pytest.mark.parametrize("exclude_rated", [True, False])
@pytest.mark.parametrize("settings", [BOX, FIXED | {"clip": False}], ids=["box", "trace"])
def test_it_agrees_with_a_sort_of_all_predictions(shape, small_pieces, settings, exclude_rated):
    pairs, values = planted(*shape)
    pairs *= 2  # the odd columns have features, and no cells
    features = pd.DataFrame(np.random.default_rng(0).standard_normal((2 * shape[1] + 3, 2)))
    model = from_store(pairs, values, features, **settings, col_feature_strength=0.2)
    rated, cols = as_set(pairs) if exclude_rated else set(), range(len(features))
    whole = model.recommend(n=7, exclude_rated=exclude_rated, **BY_PREDICTION)
    pd.testing.assert_frame_equal(whole, expected(model, model.row_ids_, cols, rated, 7))
    parts = list(model.iter_recommend(n=7, exclude_rated=exclude_rated, **BY_PREDICTION))
    assert len(parts) > 1 and pd.concat(parts, ignore_index=True).equals(whole)

    rows, more = [40, 999, 2, 58, 1001], np.array([*as_set(whole.iloc[::2, :2]), (999, 4)])
    options = {"candidates": [*range(3, 120), 5000], "exclude": {8, 9}, "exclude_pairs": more}
    some = model.recommend([*rows, 2], 60, exclude_rated=exclude_rated, **BY_PREDICTION, **options)
    allowed = set(range(3, 120)) - {8, 9}
    pd.testing.assert_frame_equal(some, expected(model, rows, allowed, rated | as_set(more), 60))


def test_a_store_is_read_once_and_only_where_needed(shape, monkeypatch):
    model, loads = from_store(*planted(*shape), **FIXED), []
    read = StoredBlock.load
    monkeypatch.setattr(histories, "KEPT_BLOCKS", 0)
    monkeypatch.setattr(StoredBlock, "load", lambda s: loads.append(s.first_row) or read(s))
    model.recommend(exclude_rated=False, **BY_PREDICTION)
    assert loads == []
    model.recommend(**BY_PREDICTION)
    assert len(loads) == len(set(loads)) > 4
    loads.clear()
    model.recommend(3, **BY_PREDICTION)
    assert len(loads) == (1 if shape == TALL else len(set(loads)))


@pytest.mark.parametrize("size", [(9, 6), (4, 6)], ids=["tall", "wide"])
def test_a_row_with_two_unrated_columns_asked_for_five_gets_two(size):
    pairs = every_pair(*size)
    pairs = pairs[(pairs[:, 0] != 2) | ~np.isin(pairs[:, 1], [1, 4])]
    model = MatrixCompletion(**FIXED).fit(pairs, pairs[:, 1] + 0.1 * pairs[:, 0])
    assert model.recommend(n=5, **BY_PREDICTION)[["row", "col"]].to_numpy().tolist() == [
        [2, 4],
        [2, 1],
    ]
    for nothing in (model.recommend(0), model.recommend([]), model.recommend(2, candidates=[])):
        assert (len(nothing), list(nothing)) == (0, ["row", "col", "score", "prediction"])


def test_ties_go_to_the_first_column_and_ranks_ignore_the_clip():
    pairs, values = planted()
    with pytest.raises(InputError, match="clicks"):
        MatrixCompletion().fit(pairs, np.ones(len(pairs))).recommend(5, **BY_PREDICTION)
    flat = MatrixCompletion(**FIXED, clip=False).fit(pairs, np.ones(len(pairs)))
    assert flat.recommend(5, 4, exclude_rated=False, **BY_PREDICTION).col.tolist() == [0, 1, 2, 3]
    model = MatrixCompletion(**FIXED).fit(pairs, np.clip(values, 2, 4))
    best = model.recommend(n=3, exclude_rated=False, **BY_PREDICTION)
    assert best.score.max() > 4 and best.score.is_unique
    assert np.array_equal(model.predict(best[["row", "col"]]), best.score.clip(2, 4))


def test_ids_come_back_as_they_went_in():
    pairs, values = planted(8, 5)
    users = np.array(["007", "7", "NA", "a,b", "=1", "é", str(2**63 + 1), " x"], object)
    frame = pd.DataFrame({"user": users[pairs[:, 0]], "item": pairs[:, 1] + 2**60})
    model = MatrixCompletion(**FIXED).fit(frame, values)
    best = model.recommend(users, 5, exclude_rated=False, **BY_PREDICTION)
    assert best.row.unique().tolist() == users.tolist()
    assert set(best.col) == {2**60 + j for j in range(5)}
    assert model.recommend("007").equals(model.recommend(pd.Series(["007"])))
    assert model.recommend(7).score.equals(model.recommend("7").score)


@pytest.mark.parametrize(
    "settings",
    [
        BOX | PATTERN,
        FIXED | {"center": "none", "clip": False, "lam": 400},
        BOX | {"center": "mean"},
    ],
    ids=["pattern", "papers", "box"],
)
@pytest.mark.parametrize("format_1", [False, True])
def test_a_fitted_row_served_as_new_gets_its_own_scores(shape, settings, format_1):
    """At the optimum, each row already solves the problem that a new row is given."""
    pairs, values = planted(*shape)
    weights = np.random.default_rng(1).uniform(0.5, 4, len(values))
    features = None if format_1 else pd.DataFrame({"x": np.arange(shape[0] - 1.0) % 5})
    MatrixCompletion(**settings, row_feature_strength=0.3, tol=1e-8).fit(
        pairs, 50 * values, weights, row_features=features
    ).save("model")
    model = load("model")
    if format_1:
        model._fit = lifted(replace(model._fit, model=replace(model._fit.model, priors=None)))
    before = model.recommend(n=shape[1], exclude_rated=False, **BY_PREDICTION)
    new = model.recommend_new(
        pairs, 50 * values, shape[1], weights, exclude_rated=False, **BY_PREDICTION
    )
    both = before.merge(new, on=["row", "col"])
    assert len(both) == np.prod(shape)
    assert both.score_y.to_numpy() == pytest.approx(both.score_x.to_numpy(), abs=0.01)
    assert model.recommend(n=shape[1], exclude_rated=False, **BY_PREDICTION).equals(before)


def test_a_new_row_gets_what_its_few_ratings_suggest(caplog):
    taste = np.outer(np.arange(60) % 2 * 2 - 1, np.arange(40) % 2 * 2 - 1)
    pairs = planted()[0]
    model = MatrixCompletion(**FIXED).fit(pairs, 3 + taste[*pairs.T])
    best = model.recommend_new({1: 4, 3: 4, 2: 2, "unheard of": 5})
    assert set(best.row) == {"new"} and (best.col % 2 == 1).all() and not {1, 3} & set(best.col)
    assert "1 of the 4 new ratings" in caplog.text
    with pytest.raises(InputError, match="none of the new ratings"):
        model.recommend_new({"unheard of": 5})


def test_similar_columns_have_the_largest_cosines(shape):
    model = MatrixCompletion(**FIXED, weighting=0).fit(*planted(*shape))
    low_rank = (model.row_factors_ * model.singular_values_) @ model.col_factors_.T
    low_rank /= np.linalg.norm(low_rank, axis=0)
    cosines = low_rank.T @ low_rank - 9 * np.eye(shape[1])
    found = model.similar(n=3)
    assert found.similar.tolist() == np.argsort(-cosines)[:, :3].ravel().tolist()
    assert found.score.to_numpy() == pytest.approx(cosines[found.col, found.similar], abs=1e-4)
    assert set(model.similar([5, "no"], candidates=[4, 5, 6, 7], exclude=[6]).similar) == {4, 7}
    with pytest.raises(InputError, match="offsets alone"):
        MatrixCompletion(**FIXED | {"rank": 0}).fit(*planted()).similar(1)


def test_ranking_scores_agree_with_scikit_learn(shape, small_pieces):
    pairs, values = planted(*shape)
    tested = np.random.default_rng(0).random(len(pairs)) < 0.3
    model = from_store(pairs[~tested], values[~tested], **FIXED, clip=False)
    rated, liked = (
        scipy.sparse.coo_array((np.ones(mask.sum()), pairs[mask].T), shape).toarray()
        for mask in (~tested, tested & (values >= 4))
    )
    rows, found = (
        liked.any(axis=1),
        model.ranking_scores(pairs[tested], values[tested], 5, 4, **BY_PREDICTION),
    )
    for prefix, scores in {
        "": model.predict(every_pair(*shape)).reshape(shape),
        "popularity_": rated.sum(axis=0) - 1e-6 * np.arange(shape[1]),
    }.items():
        scores = (scores - 1e3 * rated)[rows]
        hits = np.take_along_axis(liked[rows], np.argsort(-scores)[:, :5], 1).sum(axis=1)
        assert found[f"{prefix}ndcg"] == pytest.approx(ndcg_score(liked[rows], scores, k=5))
        assert found[f"{prefix}recall"] == pytest.approx(np.mean(hits / liked[rows].sum(axis=1)))
    assert found["ndcg"] > 2 * found["popularity_ndcg"] and found["n_rows"] == rows.sum()


def test_a_model_of_format_1_recommends_and_updates():
    shutil.unpack_archive(Path(__file__).parents[1] / "formats/store-1-model-1.zip")
    model = load("model")
    cells = model._fit.cells().cells()
    rated = set(
        zip(cells.row_ids.labels[cells.rows], cells.col_ids.labels[cells.cols], strict=True)
    )
    best = model.recommend(n=2)
    assert len(best) and not rated & as_set(best[["row", "col"]])
    assert len(model.recommend_new({model.col_ids_[0]: 3}, n=2)) == 2
    assert len(model.similar(model.col_ids_[0], 2)) == 2
    model.partial_fit([["someone", model.col_ids_[0]]], [3]).save("model")
    assert load("model").converged_ and "someone" in load("model").row_ids_


@pytest.mark.parametrize(
    ("options", "message"),
    [({"n": 0}, "whole number from 1"), ({"ids": [[1, 2]]}, "one id"), ({"top": 3}, "unknown key")],
)
def test_bad_requests_are_named(options, message):
    with pytest.raises(InputError, match=message):
        MatrixCompletion(**FIXED).fit(*planted()).recommend(**options)


@pytest.mark.parametrize("relevant", [None, 4.5])
def test_the_default_score_is_that_of_choosing_times_the_chance_of_liking(shape, relevant):
    pairs, values = planted(*shape)
    model = MatrixCompletion(**FIXED, clip=False).fit(pairs, values)
    every = model.recommend(n=shape[1], relevant=relevant)
    best = model.recommend(n=3, relevant=relevant)
    assert best.equals(every.groupby("row").head(3).reset_index(drop=True))
    noise = rmse(model.predict(pairs), values)
    for line in best[:6].itertuples():
        liking = scipy.stats.norm.cdf(line.prediction, relevant or values.mean(), noise)
        choosing = model.explain(line.row, line.col).contribution.sum()
        assert line.score == pytest.approx(choosing * (liking if choosing > 0 else 1), abs=1e-5)


def test_the_default_order_finds_what_rows_go_on_to_rate_and_like():
    pairs = planted_clicks()
    values = 3 + np.sin(pairs[:, 1]) + np.random.default_rng(0).normal(0, 0.3, len(pairs))
    (train, test), (known, held) = every_tenth(pairs), every_tenth(values)
    model = MatrixCompletion(**FIXED).fit(train, known)
    scores = model.ranking_scores(test, held)
    assert scores["ndcg"] > 3 * model.ranking_scores(test, held, order="prediction")["ndcg"]
    assert scores["ndcg"] > 3 * scores["popularity_ndcg"]
    assert np.mean(model.recommend(n=3).prediction > 3) > 0.9
