import json
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn import datasets
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from boxnorm import Imputer, InputError, MatrixCompletion, load
from boxnorm.storage.archive import Archive

QUICK = {"norm": "trace", "lam": 2.0, "rank": 5}


def planted(height=150, width=6, rank=2, noise=0.1, seed=0):
    rng = np.random.default_rng(seed)
    signal = rng.normal(size=(height, rank)) @ rng.normal(size=(rank, width))
    return signal + noise * rng.normal(size=(height, width))


def holed(table, seed=1):
    return np.where(np.random.default_rng(seed).random(table.shape) < 0.2, np.nan, table)


def error(filled, table, holes):
    spread = np.where(table.std(axis=0) > 0, table.std(axis=0), 1)
    return np.sqrt(np.mean(((filled - table) / spread)[np.isnan(holes)] ** 2))


TABLE = planted()
HOLES = holed(TABLE)
KNOWN = ~np.isnan(HOLES)


@parametrize_with_checks([Imputer(cv=0.2)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "names",
    [
        ("iris", "wine", "diabetes"),
        pytest.param(("linnerud", "breast_cancer", "digits"), marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_it_is_as_accurate_as_iterative_imputer(names):
    errors = []
    for name in names:
        table = getattr(datasets, f"load_{name}")().data
        masks = [holed(table, seed) for seed in range(3)]
        errors.append(
            [
                np.mean([error(imputer.fit_transform(holes), table, holes) for holes in masks])
                for imputer in (Imputer(), IterativeImputer())
            ]
        )
    ours, theirs = np.transpose(errors)
    assert ours.mean() <= theirs.mean()
    assert (ours <= 1.05 * theirs).all()


@pytest.mark.parametrize(
    "settings", [{"norm": "trace", "lam": 5}, {"norm": "box", "lam": 0.2, "k": 1.5, "a": 0.05}]
)
def test_at_full_shrinkage_it_fills_as_a_completion_does(settings):
    """Each row is there with both signs, so that the columns' offsets are 0."""
    holes = np.vstack([HOLES, -HOLES]) / np.sqrt(np.nanmean(HOLES**2, axis=0))
    known = ~np.isnan(holes)
    plain = {"center": "none", "weighting": 0, "pattern": 0, "rank": None, "clip": False}
    completion = MatrixCompletion(**settings, **plain, tol=1e-8)
    completion.fit(np.argwhere(known), holes[known])
    imputer = Imputer(**settings, rank=None, shrinkage=1, nonlinear=False, clip=False)
    expected = completion.predict(np.argwhere(~known))
    assert imputer.fit_transform(holes)[~known] == pytest.approx(expected, abs=0.02)
    assert imputer.singular_values_ == pytest.approx(completion.singular_values_[:2], rel=0.01)


def test_units_do_not_matter_and_known_cells_come_back():
    scale, origin = np.array([1e-200, 1e-6, -1, 1e3, 1e12, 1e90]), np.array([0, 1, 5, -1e6, 0, 0])
    given = HOLES * scale + origin
    filled = Imputer().fit_transform(given)
    assert np.array_equal(filled[KNOWN], given[KNOWN])
    assert np.isnan(given).any()
    assert (filled - origin) / scale == pytest.approx(Imputer().fit_transform(HOLES), abs=2e-3)


def test_the_order_of_columns_does_not_matter():
    plain, turned = Imputer().fit(HOLES), Imputer().fit(HOLES[:, ::-1])
    assert turned.transform(HOLES[:, ::-1])[:, ::-1] == pytest.approx(plain.transform(HOLES))
    assert turned.report_.rmse.tolist()[::-1] == pytest.approx(plain.report_.rmse.tolist())


def test_a_column_that_is_the_sum_of_others_is_recovered():
    parts = np.random.default_rng(0).normal(size=(400, 4))
    table = np.column_stack([parts, parts[:, :3].sum(axis=1)])
    imputer = Imputer(clip=False).fit(holed(table))
    assert imputer.transform([[1, -1, 0.5, 0, np.nan]])[0, 4] == pytest.approx(0.5, abs=0.02)


def test_a_strong_factor_is_not_clipped():
    table = planted(400, 12) + 100 * np.random.default_rng(2).normal(size=(400, 1))
    holes = holed(table)
    auto, never = Imputer().fit_transform(holes), Imputer(clip=False).fit_transform(holes)
    assert error(auto, table, holes) < 1.05 * error(never, table, holes)


@pytest.mark.parametrize(
    ("dtype", "clip", "end"),
    [
        ("float64", "auto", 199),
        ("Int64", "auto", 199),
        ("Int8", "auto", 127),
        ("float64", True, 99),
    ],
)
def test_a_straight_line_goes_on_as_far_as_its_type_allows(dtype, clip, end):
    frame = pd.DataFrame({"x": np.arange(200.0), "y": np.arange(200.0)})
    frame["y"] = frame.y.mask(frame.y > 99).astype(dtype)
    assert Imputer(clip=clip).fit_transform(frame).y[199] == pytest.approx(end, rel=0.05)


def test_signs_flags_and_the_ends_of_a_scale_are_bounds():
    factor = np.random.default_rng(0).normal(size=(300, 1))
    noisy = factor + 0.2 * np.random.default_rng(1).normal(size=(300, 5))
    columns = noisy[:, :2], noisy[:, 2] + 9, 5 + (noisy[:, 3] > 0), np.clip(noisy[:, 4], -1, 1)
    Imputer().fit(holed(np.column_stack(columns))).save("model")
    filled = load("model").transform([[x, x, np.nan, np.nan, np.nan] for x in (-10, 10)])
    assert filled[0, 2:].tolist() == [0, 5, -1]
    assert filled[1, 3:].tolist() == [6, 1]
    assert filled[1, 2] > 17


def test_the_report_rounds_the_mean_where_it_rounds_the_estimates():
    flags = pd.Series(np.random.default_rng(3).random(150) < 0.2, dtype="boolean")
    report = (
        Imputer(**QUICK).fit(pd.DataFrame(HOLES).assign(flag=flags).rename(columns=str)).report_
    )
    assert report.rmse["flag"] == pytest.approx(report.mean_rmse["flag"], rel=0.03)


def test_the_report_foretells_the_error_of_each_column():
    table = np.column_stack([planted(2000), np.random.default_rng(5).normal(size=2000)])
    table *= np.arange(1, 8) ** 3
    holes = holed(table)
    imputer = Imputer().fit(holes)
    misses = np.where(np.isnan(holes), imputer.transform(holes) - table, np.nan)
    report = imputer.report_
    assert report.holes.tolist() == np.isnan(holes).sum(axis=0).tolist()
    assert report.mean_rmse.tolist() == pytest.approx(table.std(axis=0), rel=0.1)
    assert report.rmse.tolist() == pytest.approx(np.sqrt(np.nanmean(misses**2, axis=0)), rel=0.4)
    assert (report.rmse > 0.95 * report.mean_rmse).tolist() == [False] * 6 + [True]


@pytest.mark.parametrize("width", [80, 600])
def test_more_columns_than_rows(width):
    table = planted(40, width)
    holes = holed(table)
    imputer = Imputer().fit(holes[:30])
    for rows in (slice(30), slice(30, None)):
        truth = table[rows], holes[rows]
        of_mean = error(np.nanmean(holes[:30], axis=0), *truth)
        assert error(imputer.transform(holes[rows]), *truth) < 0.4 * of_mean
    imputer.save("model")
    assert np.array_equal(load("model").transform(holes), imputer.transform(holes))


def test_a_wide_table_of_noise_is_not_reported_as_predictable():
    report = Imputer().fit(holed(np.random.default_rng(0).normal(size=(8, 600)))).report_
    assert (report.rmse**2).mean() > 0.98 * (report.mean_rmse**2).mean()


def test_all_values_equal():
    assert (Imputer().fit_transform(holed(np.full((20, 4), 0.1))) == 0.1).all()


def test_empty_and_constant_rows_and_columns():
    holes = np.column_stack([HOLES, np.full(150, np.nan), holed(np.full(150, 7.7))])
    holes[3] = np.nan
    imputer = Imputer().fit(holes)
    filled = imputer.transform(holes)
    assert np.isnan(filled).any(axis=0).tolist() == (~imputer.report_.filled).tolist()
    assert np.isnan(filled[:, 6]).all()
    assert (filled[:, 7] == 7.7).all()
    assert filled[3, :6] == pytest.approx(TABLE.mean(axis=0), abs=0.1)


@pytest.mark.parametrize(
    ("table", "filled"),
    [
        ([[1.0, np.nan]], [[1.0, np.nan]]),
        ([[1.0], [np.nan], [3.0]], [[1.0], [2.0], [3.0]]),
        ([[1.0, np.nan], [np.nan, 5.0]], [[1.0, 5.0], [1.0, 5.0]]),
    ],
)
def test_tiny_tables(table, filled):
    np.testing.assert_allclose(Imputer().fit_transform(table), filled)


def test_a_table_with_no_holes_comes_back_and_serves_new_rows():
    imputer = Imputer().fit(TABLE[:100])
    assert np.array_equal(imputer.transform(TABLE), TABLE)
    assert error(imputer.transform(HOLES[100:]), TABLE[100:], HOLES[100:]) < 0.4


def mixed_frame():
    holes = pd.DataFrame(HOLES, pd.Index([f"p{n % 140}" for n in range(150)], name="patient"))
    return pd.DataFrame(
        {
            "double": holes[0],
            "note": pd.Series(["=1+1", None, "007"] * 50, holes.index, "str"),
            "single": holes[1].astype("float32"),
            "count": (holes[2] * 10).round().astype("Int16"),
            "flag": (holes[3] > 0).astype("boolean").mask(holes[3].isna()),
            "nullable": holes[4].astype("Float64"),
            "huge": (holes[5] * 1e3).round().astype("Int64") + (2**53 + 1),
            "day": pd.date_range("2020-01-01", periods=150),
            "group": pd.Categorical([1, 2, None] * 50),
        }
    )


def test_a_pandas_frame_keeps_all_but_its_holes():
    frame = mixed_frame()
    frame["objects"] = frame.nullable.astype(object)
    frame["words"] = frame.flag.astype(object)
    frame["arrow"] = frame["count"].astype("int32[pyarrow]")
    before, imputer = frame.copy(), Imputer(**QUICK)
    filled = imputer.fit_transform(frame)
    pd.testing.assert_frame_equal(frame, before)
    assert filled.dtypes.equals(frame.dtypes)
    assert filled.index.identical(frame.index)
    for name, known in frame.notna().items():
        assert filled[name][known].tolist() == frame[name][known].tolist()
    assert filled.columns[filled.isna().any()].tolist() == ["note"]
    assert set(map(type, filled.words)) == {bool}
    assert (filled.flag == (TABLE[:, 3] > 0)).mean() > 0.95
    assert imputer.get_feature_names_out().tolist() == imputer.report_.index.tolist() == [*frame]


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
def test_polars_and_arrow_give_what_pandas_does(convert):
    frame = mixed_frame().reset_index(drop=True).astype({"group": "str"})
    given = convert(frame)
    filled = Imputer(**QUICK).fit_transform(given)
    assert type(filled) is type(given)
    assert filled.schema == given.schema
    assert filled.equals(convert(Imputer(**QUICK).fit_transform(frame)))


def test_decimals_and_nan_in_polars():
    money = [None if np.isnan(x) else Decimal(f"{x:.2f}") for x in HOLES[:, 0]]
    frame = pl.DataFrame({"money": money, "x": HOLES[:, 1], "y": HOLES[:, 2]})
    filled = Imputer(**QUICK).fit_transform(frame)
    assert filled.schema == frame.schema
    assert np.isfinite(filled.cast(pl.Float64).to_numpy()).all()


@pytest.mark.parametrize("library", [pd, pl])
def test_one_new_row_whose_hole_has_no_type(library):
    imputer = Imputer(**QUICK).fit(library.DataFrame(dict(zip("abc", HOLES.T, strict=False))))
    filled = imputer.transform(library.DataFrame([{"a": 0.5, "b": None, "c": 1}]))
    assert np.isfinite(filled["b"][0])
    with pytest.raises(InputError, match="'b' held numbers"):
        imputer.transform(library.DataFrame([{"a": 0.5, "b": "high", "c": 1}]))


def test_arrays_of_other_kinds():
    expected = Imputer(**QUICK).fit_transform(HOLES)
    masked = np.ma.masked_array(TABLE, ~KNOWN)
    assert np.array_equal(Imputer(**QUICK).fit_transform(masked), expected)
    rows = [["name", *(None if np.isnan(x) else x for x in row)] for row in HOLES.tolist()]
    assert Imputer(**QUICK).fit_transform(rows).tolist() == [
        ["name", *r] for r in expected.tolist()
    ]


def test_pipelines_and_set_output():
    pipeline = make_pipeline(Imputer(**QUICK), Ridge())
    grid = GridSearchCV(pipeline, {"imputer__shrinkage": [1, 0.01]}, cv=2, error_score="raise")
    assert grid.fit(HOLES[:, 1:], TABLE[:, 0]).best_score_ > 0.8
    frame = Imputer(**QUICK).set_output(transform="polars").fit_transform(HOLES)
    assert frame.columns == [f"x{n}" for n in range(6)]


def test_shrinkage_is_the_one_asked_for_or_the_best_of_a_list():
    assert Imputer(**QUICK, shrinkage=0.6).fit(HOLES).shrinkage_ == 0.6
    assert Imputer(norm="frobenius", shrinkage=[1, 0.02]).fit(HOLES).shrinkage_ == 0.02


def test_a_saved_imputer_is_the_same_and_holds_no_cells():
    frame = mixed_frame()
    imputer = Imputer(**QUICK).fit(frame)
    imputer.save("model")
    load("model").save("again")
    loaded = load("again")
    pd.testing.assert_frame_equal(loaded.transform(frame), imputer.transform(frame))
    pd.testing.assert_frame_equal(loaded.report_, imputer.report_)
    assert loaded.get_params() == imputer.get_params()
    for ours, theirs in zip(loaded.intervals(frame), imputer.intervals(frame), strict=True):
        pd.testing.assert_frame_equal(ours, theirs)
    pd.testing.assert_frame_equal(loaded.sample(frame, 1)[0], imputer.sample(frame, 1)[0])
    shapes = [
        json.loads(path.read_text()).get("shape") for path in Path("model").rglob("zarr.json")
    ]
    assert all(len(frame) not in shape for shape in shapes if shape and len(shape) > 1)
    assert not {"cells", "store"} & Archive.open("model", "model").facts.keys()
    with pytest.raises(ValueError, match="feature names"):
        loaded.transform(frame.iloc[:, ::-1])


@pytest.mark.parametrize(
    ("settings", "table", "message"),
    [
        ({}, pd.DataFrame({"x": [1, np.inf]}), "'x' holds inf at position 1"),
        ({}, pd.DataFrame({"x": ["a", "b"]}), "no numbers"),
        ({}, np.full((3, 3), np.nan), "no numbers"),
        ({"shrinkage": 0}, HOLES, "shrinkage must be"),
        ({"shrinkage": 0.5}, planted(5, 501), "over 500 columns"),
        ({"norm": "trace", "k": 2}, HOLES, "no setting k"),
    ],
)
def test_refusals(settings, table, message):
    with pytest.raises(InputError, match=message):
        Imputer(**settings).fit(table)
