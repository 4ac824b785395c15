import numpy as np
import pandas as pd
import pytest
from scipy import stats

from boxnorm import Imputer, InputError
from boxnorm.imputation.pooling import pool


def regression(height, seed):
    rng = np.random.default_rng(seed)
    x = (rng.normal(size=(height, 3)) + rng.normal(size=(height, 1))) / 2**0.5
    table = np.column_stack([x, x @ [0.5, 0.5, 0] + rng.normal(size=height)])
    holes = table.copy()
    holes[rng.random(height) < 0.8 * stats.norm.cdf(table[:, 3]), 0] = np.nan
    return table, holes


def slope(table):
    x = np.column_stack([table[:, :3], np.ones(len(table))])
    slopes, squares = np.linalg.lstsq(x, table[:, 3])[:2]
    return slopes[0], squares[0] / (len(x) - 4) * np.linalg.inv(x.T @ x)[0, 0]


def test_intervals_cover_and_follow_the_size_of_the_errors():
    rng = np.random.default_rng(0)
    table = np.exp(0.6 * rng.normal(size=(2500, 1)) + 0.2 * rng.normal(size=(2500, 3)))
    holes = rng.random(table.shape) < 0.25
    imputer = Imputer().fit(given := np.where(holes, np.nan, table))
    filled = imputer.transform(given)
    for level in (0.5, 0.9):
        low, high = imputer.intervals(given, level)
        inside = (low <= table) & (table <= high)
        assert inside[~holes].all() and (low <= filled).all() and (filled <= high).all()
        assert inside[holes].mean() == pytest.approx(level, abs=0.04)
    small, large = holes & (filled < 0.7), holes & (filled > 1.6)
    assert [inside[small].mean(), inside[large].mean()] == pytest.approx([0.9, 0.9], abs=0.06)
    assert (high - low)[large].mean() > 2 * (high - low)[small].mean()
    with pytest.raises(InputError, match="between 0 and 1"):
        imputer.intervals(given, 90)


def test_draws_keep_a_slope_that_single_fills_bend():
    table, holes = regression(4000, 0)
    imputer = Imputer().fit(holes)
    tables = imputer.sample(holes, 5)
    assert slope(imputer.transform(holes))[0] > slope(table)[0] + 0.15
    assert np.mean([slope(drawn)[0] for drawn in tables]) == pytest.approx(
        slope(table)[0], abs=0.05
    )
    assert tables[0][:, 0].std() == pytest.approx(table[:, 0].std(), rel=0.04)
    assert np.array_equal(tables[0] != tables[1], np.isnan(holes))
    assert np.array_equal(imputer.sample(holes, 1)[0], tables[0])
    assert np.isfinite(imputer.sample(holes[:1] * [np.nan, 1, 1, 1], 2)).all()


def test_cells_that_are_missing_together_are_drawn_together():
    rng = np.random.default_rng(0)
    shared = rng.normal(size=600)
    table = pd.DataFrame(shared[:, None] + 0.3 * rng.normal(size=(600, 2)), columns=["a", "b"])
    table = table.assign(side=np.where(shared > 0, "up", "down"), other=rng.normal(size=600))
    table.loc[(lost := rng.random(600) < 0.4), ["a", "b", "side"]] = np.nan
    drawn = Imputer().fit(table).sample(table, 1)[0][lost]
    assert drawn.a.corr(drawn.b) > 0.7
    assert ((drawn.a > 0) == (drawn.side == "up")).mean() > 0.75
    assert (drawn.side == "up").mean() == pytest.approx(0.5, abs=0.15)


@pytest.mark.slow
def test_pooled_intervals_cover_the_slope():
    results = []
    for seed in range(120):
        holes = regression(300, seed)[1]
        tables = Imputer(random_state=seed).fit(holes).sample(holes, 10)
        results.append(pool(*zip(*map(slope, tables), strict=True), df=296))
    pooled = pd.concat(results)
    assert pooled.estimate.mean() == pytest.approx(0.5, abs=0.04)
    assert ((pooled.low < 0.5) & (pooled.high > 0.5)).mean() > 0.87


def test_pool_gives_what_mice_does():
    """From `pool.scalar(c(1, 2, 4), c(0.5, 0.4, 0.6), n = 21, k = 1)` in R."""
    estimates = [pd.Series({"slope": x, "other": 1.0}) for x in (1, 2, 4)]
    variances = [pd.Series({"other": 4.0, "slope": x}) for x in (0.5, 0.4, 0.6)]
    pooled = pool(estimates, variances, df=20)
    figures = pooled.loc["slope", ["estimate", "std_error", "df", "missing_information"]]
    assert figures.tolist() == pytest.approx([7 / 3, 1.900292, 1.304415, 0.9258731], rel=1e-5)
    assert pool(estimates, variances).high["other"] == pytest.approx(1 + 2 * 1.959964)
    for bad in ([[1.0], [1.0]], [[1, 2], [1, 2, 3]], [[1, 2], [1, -1]], [["a", "b"], [1, 1]]):
        with pytest.raises(InputError):
            pool(*bad)


def test_the_report_is_honest_about_columns_that_go_missing_together():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(900, 2)).repeat(4, axis=1) + 0.1 * rng.normal(size=(900, 8))
    holes = table.copy()
    holes[(lost := rng.random(900) < 0.2), :4] = np.nan
    imputer = Imputer().fit(holes)
    truth = np.sqrt(np.mean((imputer.transform(holes) - table)[lost, :4] ** 2, axis=0))
    assert imputer.report_.rmse[:4].tolist() == pytest.approx(truth, rel=0.2)


def test_an_extrapolated_fill_is_pointed_out_and_has_a_wide_interval(caplog):
    rng = np.random.default_rng(0)
    age = rng.uniform(0, 20, 400)
    table = pd.DataFrame({"age": age, "size": (age - 15) ** 2 / 8 + age + rng.normal(size=400)})
    table.loc[(age < 10) | (rng.random(400) < 0.2), "size"] = np.nan
    imputer, holes = Imputer().fit(table), table["size"].isna()
    marked, (low, high) = imputer.extrapolated(table), imputer.intervals(table)
    assert marked["size"][age < 6].all() and not marked["size"][age > 9].any()
    assert imputer.report_.extrapolated.tolist() == marked.sum().tolist()
    assert "holes of 'size' lie in rows unlike" in caplog.text
    widths = (high - low)["size"]
    assert widths[age < 2].min() > 2 * widths[holes & (age > 10)].median()


def test_a_table_too_small_to_validate_has_no_intervals():
    with pytest.raises(InputError, match="too few cells"):
        Imputer().fit([[1.0, np.nan]]).intervals([[np.nan, 2.0]])
