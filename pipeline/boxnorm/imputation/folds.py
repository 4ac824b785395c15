"""Dividing the known cells into folds, in the shapes of the real holes.

Each row borrows the holes of other rows in turn, and the cells under each borrowed pattern go to
one fold together. In time order, or where holes come in runs, the whole pattern is shifted, so that
an outage stays an outage. Cells that no pattern covers are spread at random, which validates the
columns that have no holes yet.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil

import numpy as np
from numpy.typing import NDArray

from boxnorm.imputation.columns import Mask
from boxnorm.imputation.timeline import Timeline
from boxnorm.settings import AUTO

Indices = NDArray[np.intp]

SEARCH_CELLS = 2_500  # that suffice to choose the settings
CELLS_PER_COLUMN = 1_500  # that suffice to measure a column's errors
FEW_CELLS, MANY_ROWS = 500, 8_000  # beyond either, a fold is a tenth and not a fifth
FEWEST_OUTAGES = 12  # lengths of a run in the table; longer runs come of its being sorted
MADE_UP_SHARE = 0.04  # of the cells, for each length and width of made-up outage


@dataclass(frozen=True)
class Folds:
    """`of_cell` is each cell's fold, or -1 if it is never held out. `borrowed` marks the cells that
    are held out in the shape of real holes. `stretches` numbers the groups of rows about an
    outage long. The first `n_searched` folds choose the settings, and all `count` measure errors.
    """

    of_cell: NDArray[np.int16]
    borrowed: Mask
    stretches: Indices
    count: int
    n_searched: int


def draw_folds(
    holes: Mask, timeline: Timeline | None, cv: int | float | str, rng: np.random.Generator
) -> Folds:
    (height, width), n_known = holes.shape, np.count_nonzero(~holes)
    if cv == AUTO:
        parts = 5 if n_known >= FEW_CELLS and height < MANY_ROWS else 10
        count = min(ceil(CELLS_PER_COLUMN * width * parts / n_known), parts)
        n_searched = min(ceil(SEARCH_CELLS * parts / n_known), count)
    elif isinstance(cv, int):
        parts = count = n_searched = cv
    else:
        parts, count, n_searched = max(round(1 / float(cv)), 2), 1, 1

    # A lot in [0, 1) says which fold a cell goes to. Each pattern moves its row's lot on by a fold.
    lots = np.full(holes.shape, np.nan)
    if timeline is None and has_outages(holes):
        timeline = Timeline(np.arange(float(height)), np.zeros(height, np.intp))
    own, stretches = np.asarray(rng.random(height)), np.arange(height)
    if timeline is None:
        patterns = patterns_of_rows(holes, parts, rng)
    else:
        length, patterns = (
            outage_length(holes[timeline.order]),
            shifted(holes, timeline, parts, rng),
        )
        stretches = numbered(timeline.steps // length)
        own = own[numbered(timeline.steps // (20 * length))]  # so that few outages are cut
    for turn, pattern in enumerate(patterns):
        np.copyto(lots, ((own + turn / parts) % 1)[:, None], where=pattern & np.isnan(lots))
    borrowed = ~np.isnan(lots)
    for outages in made_up_outages(timeline, width, rng) if timeline else ():
        np.copyto(lots, outages, where=np.isnan(lots))
    np.copyto(lots, rng.random(holes.shape), where=np.isnan(lots))

    of_cell = (lots / cv if isinstance(cv, float) else lots * parts).clip(0, count).astype(np.int16)
    of_cell[holes | (of_cell == count)] = -1
    for fold in range(count):  # a column must keep a cell to learn from
        held = of_cell == fold
        of_cell[held & (held | holes).all(axis=0)] = -1
    return Folds(of_cell, borrowed & (of_cell >= 0), stretches, count, n_searched)


def patterns_of_rows(holes: Mask, count: int, rng: np.random.Generator) -> Iterator[Mask]:
    donors = np.flatnonzero(holes.any(axis=1))
    for _ in range(count if len(donors) else 0):
        yield holes[rng.choice(donors, len(holes))]


def shifted(
    holes: Mask, timeline: Timeline, count: int, rng: np.random.Generator
) -> Iterator[Mask]:
    """By whole periods, so that a day's outage stays one."""
    unit = timeline.period or 1
    for share in rng.permutation((np.arange(count) + rng.uniform(0.3, 0.7, count)) / count):
        pattern = np.empty_like(holes)
        shift = max(round(share * len(holes) / unit), 1) * unit
        pattern[timeline.order] = np.roll(holes[timeline.order], shift, axis=0)
        yield pattern


def outage_length(holes: Mask) -> float:
    """The length of a run of holes down a column, as the average hole sees it."""
    ends = np.diff(holes.T, axis=1, prepend=False, append=False)
    lengths = np.diff(np.flatnonzero(ends))[::2]
    return max(float(lengths @ lengths / max(lengths.sum(), 1)), 1.0)


def has_outages(holes: Mask) -> bool:
    """Whether holes come in runs of rows that chance would not make, and yet many runs."""
    chance = outage_length(holes[np.random.default_rng(0).permutation(len(holes))])
    return 2 * chance < outage_length(holes) < len(holes) / FEWEST_OUTAGES


def numbered(keys: NDArray[np.float64]) -> Indices:
    return np.unique(keys, return_inverse=True)[1]


def made_up_outages(
    timeline: Timeline, width: int, rng: np.random.Generator
) -> Iterator[NDArray[np.float64]]:
    """Lots for outages of many lengths, in one column of a series and in all the table, and NaN
    elsewhere. A later table may have outages that this one lacks."""
    for length in 4 ** np.arange(np.log(timeline.length / 8 + 1) // np.log(4) + 1)[::-1]:
        window = (timeline.steps + rng.uniform(0, length)) // length
        for key, columns in ((window, 1), (window + timeline.series * (window.max() + 1), width)):
            stretches = numbered(key)
            lots = rng.random((stretches.max() + 1, columns)) / MADE_UP_SHARE
            yield np.where(lots < 1, lots, np.nan)[stretches]
