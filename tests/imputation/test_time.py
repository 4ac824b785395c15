import numpy as np
import pandas as pd
import pytest

from boxnorm import Imputer, InputError, load
from boxnorm.imputation import sample

QUICK = {"norm": "trace", "lam": 3.0, "shrinkage": 0.02, "nonlinear": False}
HOURS = pd.date_range("2024-03-01", periods=720, freq="h")


def sensors(daily=2.0):
    rng = np.random.default_rng(0)
    cycle = np.sin(2 * np.pi * np.arange(720)[:, None] / 24 + rng.uniform(0, 6, 3))
    return pd.DataFrame(daily * cycle + 0.1 * rng.normal(size=(720, 3)).cumsum(0), columns=[*"abc"])


def outages(length, columns):
    lost = np.random.default_rng(1).random((720 // length, columns)) < 0.2
    return np.broadcast_to(lost.repeat(length, axis=0), (720, 3))


def error(filled, truth, holes):
    return np.sqrt(np.mean((filled[truth.columns] - truth).to_numpy()[holes] ** 2))


TRUE, LOST = sensors(), outages(12, 1)
HOLES = TRUE.mask(LOST)
BY_LINES = error(HOLES.interpolate(limit_direction="both"), TRUE, LOST)


def test_blackouts_are_filled_from_other_periods_and_the_report_knows_how_well():
    table = HOLES.assign(when=HOURS)
    imputer = Imputer(time="when").fit(table)
    found = error(filled := imputer.transform(table), TRUE, LOST)
    assert (imputer.period_, imputer.series_) == (24, [])
    assert found < 0.5 * BY_LINES
    # A walk with steps of 0.1, between known ends 13 steps apart, strays by 0.15.
    assert np.sqrt(np.mean(imputer.report_.rmse[:3] ** 2)) == pytest.approx(0.17, abs=0.06)
    imputer.save("model")
    pd.testing.assert_frame_equal(load("model").transform(table), filled)
    shuffled = table.sample(frac=1, random_state=0)
    pd.testing.assert_frame_equal(imputer.transform(shuffled).sort_index(), filled)
    for few in (table[LOST[:, 0]][:1], table[:30]):
        assert imputer.transform(few).notna().all(axis=None)
        assert imputer.sample(few, 1)[0].notna().all(axis=None)


def test_without_times_the_report_knows_of_blackouts_too():
    imputer = Imputer(**QUICK).fit(HOLES)
    found = error(imputer.transform(HOLES), TRUE, LOST)
    assert np.sqrt(np.mean(imputer.report_.rmse**2)) == pytest.approx(found, rel=0.25)


@pytest.mark.parametrize(("length", "columns"), [(1, 3), (8, 1)])
def test_a_random_walk_has_no_period_and_is_filled_as_well_as_by_lines(length, columns):
    truth, lost = sensors(daily=0), outages(length, columns)
    imputer = Imputer(time="index", **QUICK).fit(holes := truth.mask(lost))
    by_lines = error(holes.interpolate(limit_direction="both"), truth, lost)
    assert imputer.period_ is None
    assert error(imputer.transform(holes), truth, lost) < 1.06 * by_lines


def test_missing_lines_and_uneven_steps():
    rng = np.random.default_rng(0)
    kept = rng.random(720) < 0.8
    times = HOURS + pd.to_timedelta(rng.uniform(-3, 3, 720), "min")
    table = HOLES.set_axis(times.rename("when"))[kept]
    imputer = Imputer(time="when", **QUICK).fit(table)
    filled = imputer.transform(table).set_axis(TRUE.index[kept])
    assert imputer.period_ == 24
    assert error(filled, TRUE[kept], LOST[kept]) < 0.6 * BY_LINES


def test_a_line_is_drawn_by_the_times_and_not_by_the_rows():
    times = np.random.default_rng(0).exponential(size=200).cumsum()
    table = pd.DataFrame({"t": times, "x": np.where(np.arange(200) % 5 == 2, np.nan, times - 99)})
    assert Imputer(time="t").fit_transform(table).x.tolist() == pytest.approx(times - 99, abs=0.05)


def test_several_series_in_one_long_table():
    long = HOLES.assign(when=HOURS.astype(str)).melt("when", var_name="site")
    imputer = Imputer(time="when", **QUICK).fit(long := long.sample(frac=1, random_state=0))
    filled = imputer.transform(long).pivot(index="when", columns="site", values="value")
    assert (imputer.series_, imputer.period_) == (["site"], 24)
    assert error(filled.reset_index(), TRUE, LOST) < 0.5 * BY_LINES
    with pytest.raises(InputError, match="repeat, and no column tells their series apart"):
        Imputer(time="when").fit(long.drop(columns="site"))


def test_a_state_lasts():
    state = pd.Series(np.random.default_rng(0).choice(["on", "off", "idle"], 24).repeat(30))
    lost = outages(2, 1)[:, 0]
    filled = Imputer(time="index").fit_transform(state.mask(lost).to_frame("state"))
    assert (filled.state == state)[lost].mean() > 0.85


@pytest.mark.parametrize("time", [None, "index"])
def test_a_long_table_is_learned_from_a_sample(time, monkeypatch):
    table = HOLES.assign(d=TRUE.a.where(TRUE.index % 20 == 3))
    monkeypatch.setattr(sample, "ENOUGH_FEATURES", 0)
    imputer = Imputer(time=time, **QUICK).fit(table)
    assert imputer.n_rows_ < 720
    assert imputer.report_.holes.tolist() == table.isna().sum().tolist()
    assert imputer.transform(table).notna().all(axis=None)


@pytest.mark.parametrize(
    ("settings", "times", "message"),
    [
        ({"time": "day"}, HOURS, "no column 'day'"),
        ({"period": 24}, HOURS, "there is no column of times"),
        ({"time": "when"}, HOURS.where(HOURS.hour != 2), "no time in row 3"),
        ({"time": "when"}, [f"week {n}" for n in range(720)], "such as 'week 0'"),
        (
            {"time": "when"},
            [f"01/02/{1700 + n // 2}" for n in range(720)],
            "the day or the month first",
        ),
    ],
)
def test_refusals(settings, times, message):
    with pytest.raises(InputError, match=message):
        Imputer(**settings).fit(HOLES.assign(when=times))
