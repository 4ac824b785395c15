import logging

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from boxnorm import Imputer, InputError, load

QUICK = {"norm": "trace", "lam": 3.0, "shrinkage": 0.02}
SIZES = ["small", "medium", "large"]


def shop(height=300, seed=0):
    rng = np.random.default_rng(seed)
    kind, size = rng.integers(3, size=height), rng.normal(size=height)

    def noisy(values):
        return values + 0.15 * rng.normal(size=height)

    return pd.DataFrame(
        {
            "customer_id": rng.permutation(height) * 1.0,
            "name": [f"Person {n}" for n in range(height)],
            "colour": np.array(["red", "green", "blue"])[kind],
            "hue": noisy(kind),  # of which green is the middle, so no straight line finds it
            "size": pd.cut(noisy(size), [-9, -0.5, 0.5, 9], labels=SIZES),
            "length": noisy(size),
            "price": np.exp(noisy(size)),
            "visits": rng.poisson(np.exp(1 + size / 2)) * 1.0,
            "is_big": pd.array(size > 0, "boolean"),
        }
    )


TRUE = shop()
HOLES = TRUE.mask(np.random.default_rng(1).random(TRUE.shape) < 0.1)


@pytest.fixture(scope="module")
def imputer():
    return Imputer().fit(HOLES)


def test_every_kind_is_filled_and_names_and_ids_pass_through(imputer):
    filled = imputer.transform(HOLES)
    kinds = ["an id", "text", "category", "number", "ordered", "number", "number", "count", "flag"]
    assert imputer.report_.kind.tolist() == kinds
    assert filled.dtypes.equals(HOLES.dtypes)
    pd.testing.assert_frame_equal(filled.iloc[:, :2], HOLES.iloc[:, :2])
    assert filled.iloc[:, 2:].notna().all(axis=None)
    for name in ("colour", "size", "is_big"):
        assert (filled[name] == TRUE[name])[HOLES[name].isna()].mean() > 0.7
    assert (filled.visits == filled.visits.round()).all()
    assert filled.visits.min() >= 0 and filled.price.min() >= 0
    assert (filled.hue - TRUE.hue)[HOLES.hue.isna() & HOLES.colour.notna()].std() < 0.25
    assert imputer.report_.error_rate.colour < imputer.report_.mode_error_rate.colour / 2


def test_counts_may_keep_their_fractions():
    visits = Imputer(**QUICK, round_counts=False).fit_transform(HOLES).visits
    assert (visits != visits.round()).sum() == HOLES.visits.isna().sum()


def test_levels_are_matched_by_label(imputer):
    new = shop(60, seed=2).query("colour != 'blue'").reset_index(drop=True)
    new.loc[0, ["colour", "hue"]], new.loc[1, ["colour", "hue"]] = (None, 2.0), ("pink", np.nan)
    new.loc[2:9, "hue"] = np.nan
    expected = imputer.transform(new)
    assert expected.colour[:2].tolist() == ["blue", "pink"]
    recoded = new.assign(colour=pd.Categorical(new.colour, ["red", "pink", "green"]))
    assert imputer.transform(recoded).colour.tolist() == expected.colour.tolist()
    for other in (recoded, new.assign(colour=new.colour.str.upper() + " ")):
        assert imputer.transform(other).hue.tolist() == expected.hue.tolist()


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
def test_polars_and_arrow_keep_their_categories(convert, imputer):
    given = convert(HOLES)
    filled = imputer.transform(given)
    assert filled.schema == given.schema
    for name, column in imputer.transform(HOLES)[["colour", "size"]].items():
        assert filled.to_pandas()[name].tolist() == column.tolist()


def test_a_new_row_whose_label_has_no_type(imputer):
    row = TRUE[:1].assign(colour=np.nan, hue=0.0)
    assert imputer.transform(row).colour[0] == "red"
    assert imputer.transform(pl.from_pandas(row).with_columns(colour=None))["colour"][0] == "red"


def test_numbers_that_are_stated_to_be_categories():
    table = np.column_stack([HOLES.colour.map({"red": 10, "green": 99, "blue": 20}), HOLES.hue])
    filled = Imputer(categories=[0]).fit_transform(table)
    assert filled.dtype == float
    assert set(filled[:, 0]) == {10, 20, 99}
    with pytest.raises(InputError, match="no column 'shade'"):
        Imputer(categories=["shade"]).fit(HOLES)


def test_probabilities(imputer):
    chances, holes = imputer.probabilities(HOLES, "colour"), HOLES.colour.isna()
    assert chances.sum(axis=1).tolist() == pytest.approx([1] * len(HOLES))
    assert chances.idxmax(axis=1).tolist() == imputer.transform(HOLES).colour.tolist()
    assert chances[~holes].max(axis=1).eq(1).all() and chances[holes].max(axis=1).lt(1).all()
    with pytest.raises(InputError, match="'price' is no category"):
        imputer.probabilities(HOLES, "price")


def test_a_label_that_occurs_once_is_not_stored():
    rare = HOLES.assign(colour=HOLES.colour.mask(HOLES.index == 5, "Ann's own mauve"))
    Imputer(**QUICK).fit(rare).save("model")
    assert load("model").transform(rare).colour[5] == "Ann's own mauve"
    assert list(load("model").probabilities(rare, "colour")) == ["blue", "green", "red"]


def test_curves_and_interactions_are_learned():
    x = np.random.default_rng(0).uniform(-1, 1, (600, 3))
    table = np.column_stack([x, x[:, 0] ** 2, np.sign(x[:, 1] * x[:, 2])]) + 0.001 * x[::-1, :1]
    holes = table.copy()
    holes[:60, 3] = holes[60:120, 4] = np.nan

    def errors(**settings):
        misses = Imputer(**settings).fit_transform(holes) - table
        return np.array([misses[:60, 3].std(), misses[60:120, 4].std()])

    assert (errors() < [0.3, 0.85] * errors(nonlinear=False)).all()


def test_a_gross_value_is_named_and_spoils_nothing(caplog):
    clean = HOLES.assign(length=HOLES.length.mask(HOLES.index == 7))
    spoilt = clean.assign(length=clean.length.mask(HOLES.index == 7, 1750.0))
    with caplog.at_level(logging.WARNING):
        imputer = Imputer(**QUICK).fit(spoilt)
    assert "1750 in row 8 lies far from the rest of column 'length'" in caplog.text
    assert imputer.report_.gross.tolist() == [name == "length" for name in HOLES]
    filled, expected = imputer.transform(spoilt), Imputer(**QUICK).fit_transform(clean)
    assert filled.length[7] == 1750
    pd.testing.assert_frame_equal(filled.drop(7), expected.drop(7))


def test_a_gross_value_in_a_later_row_is_named_and_not_used(caplog):
    imputer, rows = Imputer(**QUICK).fit(HOLES), HOLES[:30]
    spoilt, blank = (rows.assign(length=rows.length.mask(rows.index < 20, x)) for x in (1e5, None))
    filled, expected = (
        imputer.transform(table).drop(columns="length") for table in (spoilt, blank)
    )
    assert "100000 in row 1 lies far from the rest of column 'length', like 19 more" in caplog.text
    pd.testing.assert_frame_equal(filled, expected)
