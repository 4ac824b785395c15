"""Splitting cells that are all in memory, as a sweep does. `data.splits` explains the ways."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from boxnorm.data.cells import Cells, Floats
from boxnorm.data.ids import sorted_unique
from boxnorm.data.quantiles import Integers, kth_smallest_in_memory
from boxnorm.data.splits import TEST, Part, check_split, training_counts
from boxnorm.errors import InputError
from boxnorm.settings.recipe import Split
from boxnorm.settings.splits import BY_ID, BY_TIME


def split_cells(cells: Cells, split: Split, seed: int, fold: int) -> tuple[Cells, Cells]:
    """(training, test) for a sweep: those of `hold_out`, unless cells are drawn at random."""
    cells = cells.observed()
    check_split(split.by, cells)
    trains = training_mask(cells, split, seed, fold)
    if trains.all() or not trains.any():
        raise InputError(f"this split leaves no cells to {'test' if trains.any() else 'train'} on")
    return cells.take(trains), cells.take(~trains)


def training_mask(cells: Cells, split: Split, seed: int, fold: int) -> NDArray[np.bool_]:
    def come_first(groups: Integers, keys: Floats) -> NDArray[np.bool_]:
        quotas = partial(training_counts, split.by, split.train)
        return keys <= kth_smallest_in_memory(groups, keys, int(groups.max()) + 1, quotas)[groups]

    if split.by in BY_ID:
        ids = cells.rows if split.by == "new-rows" else cells.cols
        part = Part(seed, TEST, 0.0, 1 - split.train, True, split.by)
        return ~part.held_ids(sorted_unique(ids), int(ids.max()) + 1)[ids]
    if split.by in BY_TIME:
        assert cells.times is not None
        groups = np.zeros_like(cells.rows) if split.by == "time" else cells.rows
        return come_first(groups, cells.times)
    # With all the cells at hand, lots are a shuffle and not hashes, which makes the counts exact.
    distinct, cell = np.unique(cells.places(), return_inverse=True)
    shuffle = np.arange if split.by == "position" else np.random.default_rng(seed).permutation
    lots = shuffle(len(distinct))
    if split.by == "folds":
        return (lots % split.folds != fold)[cell]
    if split.by == "cell":
        return (lots < round(split.train * len(lots)))[cell]
    return come_first(distinct // len(cells.col_ids), lots.astype(np.float64))[cell]
