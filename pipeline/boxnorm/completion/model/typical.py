"""The typical row and the typical column, which stand in for an id that a model does not know.

The typical column is the one [offset, factor] that best predicts all the training cells, as if
they lay in one column. It gives each row about its own mean value. Likewise the typical row.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from boxnorm.completion.model.adjustment import OffsetsAndFactor
from boxnorm.completion.solving.rows import Rows
from boxnorm.completion.solving.training import Training, Units
from boxnorm.data.cells import Floats
from boxnorm.execution import Sharded
from boxnorm.linalg import factors
from boxnorm.linalg.factors import Array

# A cell counts by its id's number of cells to this power. 0 suits a new id that will be as popular
# as the others, and -1 a rare one; this did well on validation cells of both kinds.
RARITY = -0.25
BATCH = 1 << 16  # ids whose factor is copied at a time


def typical_ids(
    training: Training,
    left: Sharded[Array],
    solved: Callable[[Array], OffsetsAndFactor],
    short: OffsetsAndFactor,
    mean: float,
    spectrum: Floats,
) -> tuple[Floats, Floats]:
    """The typical row and column, in the user's order. `solved` gives a block's part of the long
    side from its part of `left`, and `short` is the short side."""
    units = replace(training.units, standardization=None)  # which is as long as the rows
    args = training.rows, left, solved, training.col_counts, units, mean
    of_long, sums = training.executor.total(block_equations, *args)
    of_short = normal_equations(short, sums, units, mean)
    long, other = (solution(*system) / np.append(1.0, spectrum) for system in (of_short, of_long))
    return training.data.oriented(long, other)


def block_equations(
    rows: Rows,
    left: Array,
    solved: Callable[[Array], OffsetsAndFactor],
    col_counts: Array,
    units: Units,
    mean: float,
) -> tuple[tuple[Floats, Floats], Floats]:
    """The normal equations of the block's rows, and its part of the columns' pooled sums."""
    of_rows, of_cols = pooled_sums(rows, col_counts)
    return normal_equations(solved(left), of_rows, units, mean), of_cols


def normal_equations(
    side: OffsetsAndFactor, sums: Floats, units: Units, mean: float
) -> tuple[Floats, Floats]:
    """Of sum_i mass_i * (error_i - [1, factor_i] @ x)^2, for the mean error of each id's cells."""
    (offsets, factor), (mass, total) = side, sums.T
    totals = units.value * total + mass * (units.origin - mean - offsets)
    size = 1 + factor.shape[1]
    gram, pull = np.zeros((size, size)), np.zeros(size)
    for start in range(0, len(factor), BATCH):
        span = slice(start, start + BATCH)
        design = np.column_stack([np.ones(len(factor[span])), factor[span]])
        gram += design.T * mass[span] @ design
        pull += totals[span] @ design
    return gram, pull


def solution(gram: Floats, pull: Floats) -> Floats:
    """A ridge keeps it short where the ids are too few to settle it."""
    ridge = 1e-4 * np.diag(np.append(0.0, gram.diagonal()[1:]))
    return np.linalg.solve(gram + ridge, pull).astype(np.float64)


def pooled_sums(rows: Rows, col_counts: Array) -> tuple[Floats, Floats]:
    """For each row and each column: its cells' summed weight, and weighted sum of values."""
    of_rows, of_cols = (
        factors.join(np.maximum(counts, 1)[:, None] ** RARITY, dtype=rows.values.dtype)
        for counts in (np.diff(rows.indptr), col_counts)
    )
    entries = rows.ones, rows.values
    long = np.column_stack([rows.times(own, of_cols)[:, 0] for own in entries])
    short = np.column_stack([rows.transposed_times(own, of_rows)[:, 0] for own in entries])
    return long.astype(np.float64), short.astype(np.float64)
