import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.base import clone
from sklearn.metrics import ndcg_score

from boxnorm import InputError, Recommender, load
from boxnorm.data.cells import Cells
from boxnorm.fitting.driver import fit_model
from boxnorm.fitting.problem import Inputs
from boxnorm.io.side_features import tables_of
from boxnorm.linalg import top_k
from boxnorm.recommendation import histories, lists
from boxnorm.settings import ClickSettings
from boxnorm.storage.store import ingest
from samples import planted_clicks

FIXED = {"lam": 3, "k": 2, "a": 0.5, "rank": 16}
FIXED |= {"row_weighting": 0.3, "col_weighting": 0.2, "popularity": 0}
SHAPES = pytest.mark.parametrize("shape", [(300, 200), (160, 400)], ids=["tall", "wide"])


def split(pairs):
    tested = np.random.default_rng(1).random(len(pairs)) < 0.2
    return pairs[~tested], pairs[tested]


def as_set(frame):
    return set(map(tuple, np.asarray(frame)[:, :2].astype(int).tolist()))


@pytest.mark.parametrize("norm", ["box", "k-support", "trace", "elastic-net", "frobenius"])
def test_defaults_find_the_topics(norm):
    train, test = split(planted_clicks())
    model = Recommender(norm=norm).fit(train)
    scores = model.ranking_scores(test, n=20)
    assert scores["ndcg"] > 0.3 > 3 * scores["popularity_ndcg"]
    assert model.score(test) == scores["ndcg"]
    assert model.validation_ndcg_ == pytest.approx(
        model.search_results_.validation_ndcg.max(), rel=0.011
    )


@SHAPES
@pytest.mark.parametrize("neighbors", [None, 10])
def test_a_list_is_the_same_however_it_is_asked_for(shape, neighbors, monkeypatch):
    pairs = planted_clicks(*shape)
    ingest(Cells.from_ids(*pairs.T, np.ones(len(pairs))), "store", 500)
    model = Recommender(**FIXED, neighbors=neighbors).fit("store")
    every = model.recommend(n=shape[1])
    assert not as_set(every) & as_set(pairs)
    model.save("model")
    monkeypatch.setattr(lists, "BATCH_LINES", 300)
    monkeypatch.setattr(histories, "KEPT_BLOCKS", 0)
    monkeypatch.setattr(top_k, "TILE", 1024)

    def agrees(found, wanted):
        wanted = wanted.groupby("row").head(5)
        assert found.col.tolist() == wanted.col.tolist()
        assert found.score.to_numpy() == pytest.approx(wanted.score.to_numpy(), abs=1e-5)

    saved, own = load("model"), every[every.row == 7]
    agrees(saved.recommend(n=5), every)
    agrees(saved.recommend([7, 8], 5), every[every.row.isin([7, 8])])
    agrees(pickle.loads(pickle.dumps(saved)).recommend("7", 5), own)
    agrees(saved.recommend_new(pairs[pairs[:, 0] == 7, 1].tolist(), n=5), own)
    agrees(saved.recommend_new(pairs, n=5), every)
    for few in (range(0, 200, 9), range(150)):
        agrees(saved.recommend(n=5, candidates=few), every[every.col.isin(few)])
    agrees(saved.recommend(7, 5, exclude=own.col[:2]), own[2:])


@pytest.mark.parametrize("neighbors", [None, 10, 0])
def test_an_explanation_adds_up_to_the_score(neighbors):
    pairs = planted_clicks()
    model = Recommender(**FIXED, neighbors=neighbors).fit(pairs)
    for line in model.recommend([3, 250], 3, explain=True).itertuples():
        terms = model.explain(line.row, line.col)
        assert set(terms.because) == set(pairs[pairs[:, 0] == line.row, 1])
        assert terms.contribution.sum() == pytest.approx(line.score, abs=1e-5)
        assert terms.because[0] == line.because and line.because % 8 == line.col % 8
    assert model.recommend("nobody", 2, explain=True).because.isna().all()
    with pytest.raises(InputError, match="does not know the column 999"):
        model.explain(3, 999)


def test_similar_columns_have_the_largest_cosines_under_the_weights():
    model = Recommender(**FIXED | {"rank": None}).fit(pairs := planted_clicks(100, 48))
    w = (model.col_factors_ * model.singular_values_) @ model.col_factors_.T
    squares = w.diagonal() + w.diagonal()[pairs[:, 1]].mean() / 4
    cosines = w / np.sqrt(np.outer(squares, squares)) - 9 * np.eye(48)
    found = model.similar(n=2)
    assert found.similar.tolist() == np.argsort(-cosines)[:, :2].ravel().tolist()
    assert found.score.to_numpy() == pytest.approx(cosines[found.col, found.similar], abs=1e-4)


def test_no_history_gives_popular_columns_and_five_events_beat_them():
    pairs = planted_clicks(400)
    known, new = pairs[pairs[:, 0] < 300], pairs[pairs[:, 0] >= 300]
    model, counts = Recommender(**FIXED).fit(known), np.bincount(known[:, 1])
    for cold in (model.recommend("nobody", 5), model.recommend_new([], n=5)):
        assert counts[cold.col].tolist() == sorted(counts)[:-6:-1]
    assert model.recommend_new(["unheard of"], n=5).col.equals(cold.col)
    told = pd.DataFrame(new).groupby(0).sample(5, random_state=0).to_numpy()
    rest = as_set(new) - as_set(told)
    hits = len(as_set(model.recommend_new(told)) & rest)
    assert hits > 3 * len(as_set(model.recommend(range(300, 400))) & rest)


def test_columns_known_by_their_features_alone_are_recommended():
    pairs = planted_clicks()
    features = pd.DataFrame({"topic": [f"t{col % 8}" for col in range(216)]})
    inputs = Inputs(Cells.from_ids(*pairs.T, np.ones(len(pairs))), *tables_of(None, features), 0.3)
    facts = fit_model(ClickSettings.parse({"split_by": "new-cols", "top": 5}), inputs).facts
    assert facts["test_ndcg"] > 3 * facts["test_popularity_ndcg"]
    Recommender(**FIXED).fit(pairs, col_features=features).save("model")
    best = load("model").recommend(n=2, candidates=range(200, 216))
    assert np.mean(best.row % 8 == best.col % 8) > 0.95
    low_rank = Recommender(**FIXED | {"a": 0, "lam": 0.1}).fit(pairs, col_features=features)
    assert set(low_rank.similar(203, 3).similar % 8) == {3}


def test_recent_events_count_for_more_where_tastes_change():
    early, late = planted_clicks(), planted_clicks(seed=1)
    late[:, 1] = (late[:, 1] + late[:, 0] // 8 % 7 + 1) % 200
    rng = np.random.default_rng(0)
    times = np.concatenate([rng.uniform(0, 1, len(early)), rng.uniform(1, 2, len(late))])
    model = Recommender().fit(np.vstack([early, late]), times=times)
    assert model.half_life_ < 1
    assert model.validation_ndcg_ > 1.2 * model.search_results_.validation_ndcg[0]


def test_times_that_are_mistyped_missing_or_in_other_units_do_not_spoil_a_model():
    pairs = planted_clicks()
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(len(pairs)) * 7 % 300, "D")
    model = Recommender(**FIXED, count_power=0, half_life="60d").fit(pairs, times=days)
    typo = [*days, pd.Timestamp("2204-01-01")]
    other = clone(model).fit(np.vstack([pairs, [[0, 0]]]), times=typo)
    assert model.half_life_ == 60 * 86_400
    assert len(as_set(model.recommend()) & as_set(other.recommend())) > 0.95 * 3000
    with pytest.raises(InputError, match="need them too"):
        model.partial_fit([[1, 2]])
    with pytest.raises(InputError, match="same units"):
        model.partial_fit([[1, 2]], times=[1.7e12])
    with pytest.raises(InputError, match="as in 30d"):
        Recommender(half_life=30).fit(pairs, times=days)
    with pytest.raises(InputError, match="go in `times`"):
        Recommender().fit(pairs, days)
    assert model.partial_fit([[1, 2]], times=["2024-11-01"]).n_added_ == 1


def test_new_rows_are_tested_on_one_half_of_their_cells_given_the_other():
    pairs = planted_clicks()
    inputs = Inputs(Cells.from_ids(*pairs.T, np.ones(len(pairs))), test=0.3)
    facts = fit_model(ClickSettings.parse(FIXED | {"split_by": "new-rows"}), inputs).facts
    assert facts["test_ndcg"] > 3 * facts["test_popularity_ndcg"] and facts["n_test_rows"] == 90
    assert facts["n_test"] == pytest.approx((len(pairs) - facts["n_observed"]) / 2, rel=0.05)


def test_ranking_scores_agree_with_scikit_learn():
    train, test = split(planted_clicks())
    model = Recommender(**FIXED).fit(train)
    lines = model.recommend(n=200)
    scores = scipy.sparse.coo_array((lines.score + 9, (lines.row, lines.col)), (300, 200)).toarray()
    wanted = scipy.sparse.coo_array((np.ones(len(test)), test.T), (300, 200)).toarray()
    scores, wanted = scores[wanted.any(axis=1)], wanted[wanted.any(axis=1)]
    best = np.argsort(-scores)[:, :3]
    hits = np.take_along_axis(wanted, best, 1).sum(axis=1)
    recalls = pd.Series(hits / wanted.sum(axis=1))
    found = model.ranking_scores(np.vstack([test, test[:9], train[:50]]), n=3)
    assert [found[name] for name in ("ndcg", "recall", "recall_se", "hit_rate", "coverage")] == (
        pytest.approx(
            [
                ndcg_score(wanted, scores, k=3),
                recalls.mean(),
                recalls.sem(),
                np.mean(hits > 0),
                len(np.unique(best)) / 200,
            ]
        )
    )
    with pytest.raises(InputError, match="was not fitted to"):
        model.ranking_scores(train)


@pytest.mark.parametrize("source", ["memory", "store"])
def test_an_update_adds_its_events_to_the_known_ones(source):
    pairs = planted_clicks()
    first, more = pairs[:-200], np.vstack([pairs[-230:], [[5, 777]]])
    ingest(Cells.from_ids(*first.T, np.ones(len(first))), "store", 500)
    model = Recommender(**FIXED, count_power=1)
    model.fit(first if source == "memory" else "store").save("model")
    load("model").partial_fit(more[::2]).partial_fit(more[1::2]).partial_fit(more[:3]).save("model")
    whole = clone(model).fit(np.vstack([first, more, more[:3]]))
    assert (load("model").n_repeats_, load("model").n_replaced_) == (33, 0)
    pd.testing.assert_frame_equal(load("model").recommend(n=3), whole.recommend(n=3), atol=1e-4)


@SHAPES
def test_workers_give_what_threads_give(shape, client):
    pairs = planted_clicks(*shape)
    ingest(Cells.from_ids(*pairs.T, np.ones(len(pairs))), "store", 800)
    settings = FIXED | {"lam": [1, 3], "neighbors": 20}
    here, there = (Recommender(**settings, client=c).fit("store") for c in (None, client))
    assert there.validation_ndcg_ == pytest.approx(here.validation_ndcg_, rel=1e-3)
    pd.testing.assert_frame_equal(there.recommend(n=3), here.recommend(n=3), atol=1e-4)


@pytest.mark.parametrize(
    "pairs", [[[1, 1]], [[1, 1], [1, 2]], [[1, 1], [2, 1]], [[n, n] for n in range(300)]]
)
def test_the_smallest_logs_fit(pairs):
    best = Recommender().fit(pairs).recommend("new", 1)
    assert best.col.tolist() == [pairs[0][1]]


@pytest.mark.parametrize(
    ("settings", "y", "message"),
    [
        ({}, -1, "more than 0"),
        ({"half_life": 3}, 1, "different times"),
        ({"split_by": "new-cols"}, 1, "col_features"),
        ({"threshold": 3}, 1, "no threshold"),
        ({"split_by": "time"}, 1, "needs times"),
    ],
)
def test_bad_input_is_named(settings, y, message):
    with pytest.raises(InputError, match=message):
        Recommender(**settings).fit([[1, 2], [2, 3]], [y, y])
