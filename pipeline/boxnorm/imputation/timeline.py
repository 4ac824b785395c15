"""When each row of a table was measured, which series it belongs to, and the period."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import fft

from boxnorm.data.cells import Floats, as_seconds
from boxnorm.errors import InputError
from boxnorm.imputation.columns import ID_NAME
from boxnorm.imputation.tables import Table
from boxnorm.io.headers import DATE
from boxnorm.settings.imputation import INDEX

log = logging.getLogger("boxnorm")

Indices = NDArray[np.intp]

TIME_NAME = re.compile(r"(?i)t|time(_?stamp)?|date(_?time)?|year|month|week|day|hour|minute|step")
LEAST_ROWS = 3  # of a series, on average
SPARSEST = 20  # steps for each row; times that are further spread have no grid
DIP, SECOND_DIP = 0.85, 0.9  # of the variogram at one period and at two, over its height before
MAX_FEATURES, MAX_CANDIDATES = 32, 12  # to look through for the period, and for the series


@dataclass(frozen=True)
class Timeline:
    """For each row: its time in usual `steps` from the earliest, and the number of its `series`."""

    steps: Floats
    series: Indices
    period: int | None = None

    @classmethod
    def of(cls, table: Table, time: str | int, series: Sequence[int]) -> "Timeline":
        numbers = series_numbers(table, series)
        if is_row_order(table, time):
            return cls(pd.Series(numbers).groupby(numbers).cumcount().to_numpy(float), numbers)
        times = read_times(table.times(time), time)
        line = cls(times - times.min(), numbers)
        gaps = np.diff(times[line.order])[np.diff(numbers[line.order]) == 0]
        if not len(gaps := gaps[gaps > 0]):
            return line
        step = np.median(gaps)
        counts = np.rint(gaps / step)
        # Months differ in length. The mean step keeps them on the grid, where the median drifts.
        if np.mean(np.abs(gaps / step - counts) < 0.15) > 0.9:
            step = gaps[counts > 0].sum() / counts.sum()
        return replace(line, steps=line.steps / step)

    @cached_property
    def order(self) -> Indices:
        """The rows by series, and within each by time."""
        return np.lexsort((self.steps, self.series))

    @cached_property
    def slots(self) -> Indices:
        return np.rint(self.steps).astype(np.intp)

    @property
    def length(self) -> float:
        """The rows of the average series."""
        return len(self.steps) / len(np.unique(self.series))

    def take(self, rows: Indices) -> "Timeline":
        return replace(self, steps=self.steps[rows], series=self.series[rows])


def is_row_order(table: Table, time: str | int) -> bool:
    return time == INDEX and INDEX not in table.keys


def read_times(entries: pd.Series, name: str | int) -> Floats:
    """Numbers as they are, and dates as seconds."""
    if entries.isna().any():
        raise InputError(f"the column {name!r} has no time in row {entries.isna().argmax() + 1}")
    if isinstance(entries.dtype, pd.PeriodDtype):
        entries = entries.dt.to_timestamp()
    elif entries.dtype.kind == "m":
        entries = entries.dt.total_seconds()
    elif pd.api.types.infer_dtype(entries) == "string" and not DATE.match(entries.iloc[0]):
        with suppress(ValueError):
            entries = pd.to_numeric(entries)
    with suppress(InputError):
        if np.isfinite(times := as_seconds(entries).to_numpy(float)).all():
            return times
    # Such as 31/05/2024. The day or the month comes first, and only one order may fit them all.
    texts, readings = entries.astype(str).str.replace(r"[-.](?=[\d.-]*\d{4})", "/", regex=True), []
    for day in ("%d/%m/%Y", "%m/%d/%Y"):
        for clock in ("", " %H:%M", " %H:%M:%S"):
            with suppress(ValueError):
                readings.append(as_seconds(pd.to_datetime(texts, format=day + clock)).to_numpy())
    if len(readings) != 1:
        problem = "may have the day or the month first" if readings else "holds other things"
        raise InputError(
            f"the column {name!r} {problem}, such as {str(entries.iloc[0])[:40]!r}; "
            "times must be numbers, or dates such as 2024-05-31"
        )
    return readings[0]


def series_numbers(table: Table, columns: Sequence[int]) -> Indices:
    numbers = np.zeros(len(table.values), np.intp)
    for n in columns:
        codes, distinct = table.entries(n).factorize(use_na_sentinel=False)
        numbers = pd.factorize(numbers * len(distinct) + codes)[0]
    return numbers


def find_series(table: Table, time: str | int) -> list[int] | None:
    """The one or two columns of labels that leave no series with a time twice, or none if no time
    repeats and no id does. None if there are no such columns."""
    height = len(table.values)
    if is_row_order(table, time):
        return []
    moments = pd.factorize(read_times(table.times(time), time))[0]
    is_whole = (table.values == np.rint(table.values)).all(axis=0)
    sizes = {}
    for n in np.flatnonzero(~table.numeric | is_whole)[:MAX_CANDIDATES].tolist():
        with suppress(TypeError):  # entries such as lists
            sizes[n] = table.entries(n).nunique(dropna=False)
    labels = sorted(
        (n for n in sizes if 1 < sizes[n] <= height / LEAST_ROWS), key=sizes.__getitem__
    )
    if moments.max() + 1 == height:
        return [n for n in labels if table.names and ID_NAME.fullmatch(table.names[n])][:1]
    for columns in (*combinations(labels, 1), *combinations(labels, 2)):
        numbers = series_numbers(table, columns)
        is_long = numbers.max() < height / LEAST_ROWS
        if is_long and len(pd.unique(numbers * height + moments)) >= 0.99 * height:
            return list(columns)
    return [] if moments.max() + 1 >= 0.99 * height else None


def find_time_column(table: Table) -> str | int | None:
    """The first column of dates, or of numbers with a time's name, that runs in order within its
    series, or that has the same steps throughout once it is sorted."""
    for n in range(len(table.numeric)):
        name = table.names[n] if table.names else ""
        if table.left_out.get(n) == "dropped" or len(table.values) < 2 * LEAST_ROWS:
            continue
        first = table.entries(n).iloc[0] if not table.numeric[n] else None
        if not (TIME_NAME.fullmatch(name) or (first is not None and DATE.match(str(first)))):
            continue
        key = name if name and table.position(name) == n else n
        try:
            if (series := find_series(table, key)) is None:
                continue
            line = Timeline.of(table, key, series)
        except InputError as error:
            log.warning(f"time order is not used: {error}")
            continue
        moves = pd.Series(line.steps).groupby(line.series).diff().dropna()
        is_even = np.mean(np.abs(np.diff(line.steps[line.order]) - 1) < 0.15) > 0.6
        if max((moves > 0).mean(), (moves < 0).mean()) > 0.95 or is_even:
            return key
    return None


def find_period(timeline: Timeline, standard: Floats) -> int | None:
    """The shortest lag at which the values come back about as closely as at any, and do so again
    after twice that lag. `standard` is (rows, columns), in standard units."""
    heights = variogram(timeline, standard[:, :: 1 + standard.shape[1] // MAX_FEATURES])
    lags = np.arange(2, (len(heights) - 1) // 2 + 1)
    dips = heights[lags] / np.maximum(np.fmax.accumulate(heights)[lags], 1e-12)
    lags, dips = lags[dips < DIP], dips[dips < DIP]
    found = {}
    for lag, dip in zip(lags.tolist(), dips.tolist(), strict=True):
        if heights[lag] > heights[lag - 1] or heights[lag] > heights[lag + 1]:
            continue
        is_lowest = heights[lag] <= np.nanmin(heights[lag - lag // 4 : lag + lag // 4 + 1])
        # The variogram wanders by chance, the more the longer that values stay alike.
        memory = np.argmax(heights[:lag] >= 0.63 * heights[lag] / max(dip, 1e-9)) if dip else 0
        is_clear = 1 - dip > min(3 * (memory / len(standard)) ** 0.5, 0.8)
        if (
            is_lowest
            and is_clear
            and heights[2 * lag] < SECOND_DIP * np.nanmax(heights[lag : 2 * lag])
        ):
            found[lag] = dip
    best = min(found.values(), default=0.0)
    return next((lag for lag, dip in found.items() if 1 - dip >= 0.7 * (1 - best)), None)


def variogram(timeline: Timeline, standard: Floats) -> Floats:
    """The mean squared difference of two values of a series, at each lag up to two thirds of the
    longest series. NaN where few pairs have that lag."""
    slots = pd.Series(timeline.slots).groupby(timeline.series)
    firsts, lengths = slots.min().to_numpy(), (slots.max() - slots.min() + 1).to_numpy()
    if lengths.sum() > SPARSEST * len(standard):
        return np.zeros(1)
    longest = min(int(2 * np.median(lengths) / 3), 20_000)
    starts = np.cumsum(lengths + longest) - lengths - longest  # no pair spans two series
    places = timeline.slots + (starts - firsts)[timeline.series]
    size = fft.next_fast_len(int(places.max()) + longest + 1, real=True)
    squares, pairs = np.zeros((2, size // 2 + 1))
    for column in standard.T:
        known, grid = ~np.isnan(column), np.zeros((3, size))
        grid[:, places[known]] = column[known] ** np.arange(3)[:, None]
        ones, values, powers = fft.rfft(grid)
        squares += 2 * ((powers * ones.conj()).real - np.abs(values) ** 2)
        pairs += np.abs(ones) ** 2
    squares, pairs = fft.irfft([squares, pairs], size)[:, : longest + 1]
    enough = pairs > max(0.05 * pairs[0], 10)
    return np.where(enough, np.maximum(squares, 0) / np.maximum(pairs, 1), np.nan).round(9)
