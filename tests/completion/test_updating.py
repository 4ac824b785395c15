from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from boxnorm import InputError, MatrixCompletion, load
from boxnorm.completion.migrations import lifted
from boxnorm.data.blocks import Dataset
from boxnorm.data.cells import Cells
from boxnorm.data.upsert import amended
from boxnorm.storage.store import ingest
from samples import FIXED, every_pair, planted, rmse, write_ratings

BOX = {"lam": 0.1, "k": 2, "a": 0.05, "rank": None, "pattern": 0}
PATTERN = {"pattern": 8, "row_pattern_strength": 0.3, "col_pattern_strength": 0.2}


def measurements(data):
    cells = data.cells()
    weights = np.ones(len(cells)) if cells.weights is None else cells.weights
    ids = cells.row_ids.labels[cells.rows], cells.col_ids.labels[cells.cols]
    return sorted(zip(*ids, cells.values, weights, strict=True))


@pytest.mark.parametrize("seed", range(12))
def test_new_values_replace_old_ones_in_any_blocks(seed):
    rng = np.random.default_rng(seed)

    def batch(count):
        rows, cols = (rng.integers(size, size=count) for size in rng.integers(2, 30, 2))
        weights = rng.uniform(1, 2, count) if rng.random() < 0.5 else None
        return Cells.from_ids(rows, cols, rng.random(count), weights)

    data = Dataset.from_cells(batch(40), 5)
    lines = measurements(data)
    for more in (batch(count) for count in (15, 1, 60)):
        data, new = amended(data, more), measurements(Dataset.from_cells(more))
        lines = [line for line in lines if line[:2] not in {own[:2] for own in new}] + new
        assert measurements(data) == sorted(lines)
        for block in (source.load() for source in data.blocks):
            assert np.all(np.diff(block.rows() * 100 + block.cols) >= 0)


@pytest.mark.parametrize(("rank", "reason"), [(None, "gap"), (1, "rank_cap")])
def test_a_cell_too_slight_to_show_in_the_gap_is_learned_all_the_same(rank, reason):
    pairs, values = planted(60, 40)
    settings = FIXED | {"rank": rank, "tol": 0.05}
    new, value = np.array([[60, 3]]), [values.mean() + 1]
    model = MatrixCompletion(**settings).fit(pairs, values)
    before = model.predict(new)
    refit = MatrixCompletion(**settings | {"tol": 1e-5}).fit([*pairs, *new], [*values, *value])
    model.partial_fit(new, value)
    assert (model.stop_reason_, model.n_iter_) == (reason, 1)
    assert model.predict(new) - before == pytest.approx(refit.predict(new) - before, rel=0.2)


@pytest.mark.parametrize(
    "settings", [FIXED, BOX, FIXED | {"center": "none", "threshold": 2}], ids=str
)
@pytest.mark.parametrize("shape", [(60, 40), (40, 60), (41, 42)], ids=["tall", "wide", "turning"])
@pytest.mark.parametrize("stored", [False, True])
def test_an_update_is_the_fit_to_all_the_cells(settings, shape, stored):
    pairs, values = planted(*shape)
    settings = settings | {"tol": 1e-7, "col_feature_strength": 0.2}
    features = pd.DataFrame(np.random.default_rng(0).standard_normal((shape[1] + 2, 2)))
    old = ~np.isin(pairs[:, 1], [0, 17, shape[1] - 1]) & (pairs[:, 0] != 9)
    revised = np.arange(len(pairs)) % 13 == 0
    first = pairs[old], (values + 5 * revised)[old]
    if stored:
        ingest(Cells.from_ids(*pairs[old].T, first[1]), "cells.zarr", 200)
    MatrixCompletion(**settings).fit(
        *(["cells.zarr"] if stored else first), col_features=features
    ).save("model")
    for part in np.array_split(np.flatnonzero(~old | revised), 2):
        load("model").partial_fit(pairs[part], values[part]).save("model")

    model, everything = load("model"), every_pair(shape[0] + 1, shape[1] + 3)
    refit = MatrixCompletion(**settings).fit(pairs, values, col_features=features)
    assert model.converged_ and model.gap_ <= 1e-7 and model.n_observed_ == len(values)
    assert model.objective_ == pytest.approx(refit.objective_, rel=2e-7)
    assert model.predict(everything) == pytest.approx(refit.predict(everything), abs=2e-3)
    assert model.recommend(n=1).col.equals(refit.recommend(n=1).col)
    if stored:  # the store's cells are named, and not copied
        assert len(model._fit.cells().added.cells()) == np.sum(~old | revised)


def test_with_a_pattern_the_gap_still_bounds_the_objective():
    pairs, values = planted(120, 50)
    old = (np.arange(len(pairs)) % 30 > 0) & (pairs[:, 1] != 7)
    MatrixCompletion(**BOX | PATTERN).fit(pairs[old], values[old]).save("model")
    model = load("model").partial_fit(pairs[~old], values[~old])
    exact = load("model").set_params(tol=1e-8).partial_fit(pairs[~old], values[~old])
    assert 0 <= 1 - exact.objective_ / model.objective_ <= model.gap_ <= 1e-3
    one, other = (
        MatrixCompletion(**BOX | PATTERN, random_state=seed).fit(pairs, values).predict(pairs[~old])
        for seed in (0, 1)
    )
    assert rmse(model.predict(pairs[~old]), one) < 2 * rmse(other, one)
    assert model._fit.model.priors().pattern.n_cells == old.sum()


def test_an_update_under_a_cap_is_as_stationary_as_a_refit():
    pairs, values = planted(120, 50, rank=6)
    old, settings = np.arange(len(pairs)) % 10 > 0, FIXED | {"rank": 3}
    model = MatrixCompletion(**settings).fit(pairs[old], values[old])
    model.partial_fit(pairs[~old], values[~old])
    refit = MatrixCompletion(**settings, tol=1e-7).fit(pairs, values)
    assert (model.stop_reason_, model.gap_, model.converged_) == ("rank_cap", None, True)
    assert model.objective_ == pytest.approx(refit.objective_, rel=1e-3)


def test_the_search_stands_until_the_data_outgrow_it():
    pairs, values = planted(100, 60)
    order = np.random.default_rng(0).permutation(len(values))
    model = MatrixCompletion(cv=0.2).partial_fit(pairs[order[:150]], values[order[:150]])
    lam, searched = model.lam_, []
    assert lam == MatrixCompletion(cv=0.2).fit(pairs[order[:150]], values[order[:150]]).lam_
    assert model.partial_fit(pairs[order[150:160]], values[order[150:160]]).lam_ == lam
    for part in np.array_split(order[160:2000], 10):
        searched.append(len(model.partial_fit(pairs[part], values[part]).search_results_) > 0)
    assert searched[0] and 3 <= sum(searched) <= 6
    assert rmse(model.predict(pairs[order[2000:]]), values[order[2000:]]) < 0.5
    assert model.get_params() == MatrixCompletion(cv=0.2).get_params()
    assert model.set_params(norm="trace", lam=2).partial_fit(pairs[:1], values[:1]).lam_ == 2


def test_ids_keep_their_spelling_and_columns_their_roles():
    pairs, values = planted()
    frame = pd.read_csv(write_ratings("ratings.csv", pairs, values))
    model = MatrixCompletion(**FIXED).fit(frame[["item", "user"]], values)
    Path("more.csv").write_text("user,item,rating\n70,3,4\n2.0,45.0,1\n")
    model.partial_fit("more.csv").partial_fit(pd.DataFrame({"user": [71], "item": [3]}), [2])
    assert model.row_ids_.tolist() == [*range(40), 45]
    assert model.col_ids_.tolist() == [*range(60), 70, 71]
    model.fit(frame[["user", "item"]].set_axis(["shop", "sku"], axis=1), values)
    Path("more.csv").write_text("sold,SKU,shop\n4,45,70\n")
    model.partial_fit("more.csv")
    assert (model.row_ids_[-1], model.col_ids_[-1]) == (70, 45)
    assert {"007", "7"} < set(model.partial_fit([["007", 1]], [3]).row_ids_)


def test_a_refused_update_changes_nothing():
    pairs, values = planted()
    features = pd.DataFrame({"x": np.arange(60.0)})
    model = MatrixCompletion(**FIXED, row_feature_strength=0.1)
    before = model.fit(pairs, values, row_features=features).predict(pairs)
    with pytest.raises(InputError, match="no observed cells"):
        model.partial_fit([[1, 2]], [np.nan])
    model._fit = lifted(replace(model._fit, model=replace(model._fit.model, priors=None)))
    with pytest.raises(InputError, match="give its row_features again"):
        model.partial_fit([[1, 2]], [3])
    assert np.array_equal(model.predict(pairs), before)
    assert model.partial_fit([[1, 2]], [3], row_features=features).converged_


@pytest.mark.slow
def test_a_store_is_updated_on_a_cluster(client):
    pairs, values = planted(40, 90)
    ingest(Cells.from_ids(*pairs[60:].T, values[60:]), "cells.zarr", 200)
    models = [MatrixCompletion(**BOX | PATTERN, client=where, tol=1e-6) for where in (client, None)]
    for model in models:
        model.fit("cells.zarr").partial_fit(pairs[:60], values[:60])
    there, here = (model.recommend_new({1: 3, 5: 0}) for model in models)
    pd.testing.assert_frame_equal(there, here, atol=1e-3)


def test_swapped_ids_are_refused_and_a_wild_value_is_pointed_out(caplog):
    pairs, values = planted()
    ids = np.char.add(["u", "item"], pairs.astype(str))
    model = MatrixCompletion(norm="trace", lam=3, rank=3, pattern=0).fit(ids, values)
    with pytest.raises(InputError, match="swapped"):
        model.partial_fit(ids[:3, ::-1], values[:3])
    model.partial_fit(ids[:1], [500])
    assert "500 lies far outside" in caplog.text
