"""A table as a fit sees it: described, encoded, cut down to enough rows, and divided into folds."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from boxnorm.data.cells import Floats
from boxnorm.errors import InputError
from boxnorm.imputation.columns import Column, describe_column, read_columns
from boxnorm.imputation.encoding import Encoding, Scales
from boxnorm.imputation.extrapolation import Support
from boxnorm.imputation.folds import Folds, draw_folds
from boxnorm.imputation.gross_values import name_gross, usual_range
from boxnorm.imputation.model import Counts, Description, Timing
from boxnorm.imputation.tables import Table
from boxnorm.imputation.timeline import Timeline, find_period, find_series, is_row_order
from boxnorm.settings import AUTO
from boxnorm.settings.imputation import ImputeSettings
from boxnorm.settings.unused import ignored

ENOUGH_FEATURES = 3_000_000  # rows times features, from which more rows hardly improve a covariance
ROWS_PER_FEATURE = 100  # that a sample has in any case
RARE = 2_000  # known cells that a sample keeps of each column, if it has them
STRETCHES = 4  # of time, in a sample
MAX_SERIES_LEVELS = 20  # more series than these are not a category too


@dataclass(frozen=True)
class Sample:
    """`cells` has the sampled rows of the modelled columns. The last three are of the whole table,
    and count the cells of each of its columns."""

    table: Description
    encoding: Encoding
    cells: Floats
    timeline: Timeline | None
    folds: Folds
    support: Support
    holes: Counts
    gross: Counts
    extrapolated: Counts

    @classmethod
    def of(cls, table: Table, settings: ImputeSettings, rng: np.random.Generator) -> "Sample":
        timing = timing_of(table, settings)
        columns = describe_columns(table, settings, timing)
        values, holes = read_columns(table, columns, is_fit=True)
        if np.isnan(values).all():
            raise InputError("the table holds no numbers, and no categories")
        n_known = np.count_nonzero(~np.isnan(values), axis=0).tolist()
        usual, gross = take_out_gross(values, columns, table)
        scales = Scales.of(values)
        cells = values[:, scales.modelled]
        del values

        encoding = Encoding.of(cells, columns, scales)
        encoding = encoding if settings.nonlinear else encoding.linear()
        timeline = None
        if timing:
            timeline = Timeline.of(table, timing.time, timing.series)
            if settings.period == AUTO:
                timing = replace(timing, period=find_period(timeline, encoding.standard(cells)))
            timeline = replace(timeline, period=timing.period)
        rows = sampled_rows(cells, encoding.width, timeline, rng)
        support = Support.of(cells, encoding)
        extrapolated = np.zeros(len(columns), np.int64)
        is_far = (support.reach(cells, encoding) > 0) & holes[:, scales.modelled]
        extrapolated[scales.modelled] = is_far.sum(axis=0)

        cells, timeline = cells[rows], timeline and timeline.take(rows)
        folds = draw_folds(np.isnan(cells), timeline, settings.cv, rng)
        blanks = [
            holes[:, n].sum() if column.is_used else table.entries(n).isna().sum()
            for n, column in enumerate(columns)
        ]
        found = Description(table.names, columns, scales, usual, timing, n_known, len(rows))
        counts = np.array(blanks, np.int64), gross, extrapolated
        return cls(found, encoding, cells, timeline, folds, support, *counts)

    def without(self, fold: int) -> Floats:
        """The cells that a fold learns from."""
        return np.where(self.folds.of_cell == fold, np.nan, self.cells)


def timing_of(table: Table, settings: ImputeSettings) -> Timing | None:
    """An "auto" period is left to be found."""
    if (time := settings.time) is None:
        for name in ("series", "period"):
            if getattr(settings, name) not in (AUTO, None):
                raise ignored(f"`{name}`", "there is no column of times")
        return None
    if settings.series != AUTO:
        series = list(map(table.position, settings.series or ()))
    elif (found := find_series(table, time)) is None:
        raise InputError(
            f"the times in {time!r} repeat, and no column tells their series apart; "
            "name the columns that do in `series`, or set it to none"
        )
    else:
        series = found
    return Timing(time, series, settings.period if isinstance(settings.period, int) else None)


def describe_columns(table: Table, settings: ImputeSettings, timing: Timing | None) -> list[Column]:
    stated = set(map(table.position, settings.categories or ()))
    columns = [describe_column(table, n, n in stated) for n in range(len(table.numeric))]
    for n in timing.series if timing else ():
        is_few = 0 < len(columns[n].levels) <= MAX_SERIES_LEVELS
        columns[n] = columns[n] if is_few else Column("the series")
    if timing and not is_row_order(table, timing.time) and table.index_named(timing.time) is None:
        columns[table.position(timing.time)] = Column("the time")
    return columns


def take_out_gross(values: Floats, columns: list[Column], table: Table) -> tuple[Floats, Counts]:
    """Blank the gross values, in place, and name them. Returns the bounds of the usual ones, and
    each column's count."""
    usual = np.transpose(
        [
            usual_range(cells) if column.has_numbers else (-np.inf, np.inf)
            for cells, column in zip(values.T, columns, strict=True)
        ]
    )
    is_gross = (values < usual[0]) | (values > usual[1])
    name_gross(values, is_gross, table)
    values[is_gross] = np.nan
    return usual, is_gross.sum(axis=0)


def sampled_rows(
    cells: Floats, width: int, timeline: Timeline | None, rng: np.random.Generator
) -> NDArray[np.intp]:
    """All the rows, or enough of them: at random, or in a few stretches of time."""
    height, enough = len(cells), max(ENOUGH_FEATURES // width, ROWS_PER_FEATURE * width)
    if height <= enough:
        return np.arange(height)
    if timeline:
        order = timeline.order
        taken = np.arange(height) % (height // STRETCHES) < enough // STRETCHES
    else:
        order, taken = rng.permutation(height), np.arange(height) < enough
    for column in cells.T:
        known = np.flatnonzero(~np.isnan(column[order]))
        taken[known[:RARE]] |= taken[known].sum() < RARE
    return np.sort(order[taken])
