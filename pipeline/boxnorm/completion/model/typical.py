"""The typical row and the typical column, which stand in for an id that a model does not know.

The typical column is the one [offset, factor] that best predicts all the training cells, as if
they lay in one column. It gives each row about its own mean value. Likewise the typical row.
"""

import numpy as np

from boxnorm.completion.model.adjustment import OffsetsAndFactor
from boxnorm.completion.solving.rows import Rows
from boxnorm.completion.solving.training import Training
from boxnorm.data.cells import Floats
from boxnorm.linalg import factors
from boxnorm.linalg.factors import Array

# A cell counts by its id's number of cells to this power. 0 suits a new id that will be as popular
# as the others, and -1 a rare one; this did well on validation cells of both kinds.
RARITY = -0.25
BATCH = 1 << 16  # ids whose factor is copied at a time


def typical_ids(
    training: Training,
    sides: tuple[OffsetsAndFactor, OffsetsAndFactor],
    mean: float,
    spectrum: Floats,
) -> tuple[Floats, Floats]:
    """`sides`, over the ids of the cells, and the result are of the user's rows and columns."""
    units, data = training.units, training.data
    of_long, of_short = training.executor.total(pooled_sums, training.rows, training.col_counts)
    found = []
    for (offsets, factor), sums in zip(
        sides, data.oriented(np.concatenate(of_long), of_short), strict=True
    ):
        mass, total = sums.T
        errors = units.value * total + mass * (units.origin - mean - offsets)
        solved = least_squares(factor, mass, errors)
        found.append(solved / np.append(1.0, spectrum))
    return found[1], found[0]


def least_squares(factor: Array, mass: Array, totals: Array) -> Floats:
    """The x that minimises sum_i mass_i * (totals_i / mass_i - [1, factor_i] @ x)^2."""
    size = 1 + factor.shape[1]
    gram, pull = np.zeros((size, size)), np.zeros(size)
    for start in range(0, len(factor), BATCH):
        span = slice(start, start + BATCH)
        design = np.column_stack([np.ones(len(factor[span])), factor[span]])
        gram += design.T * mass[span] @ design
        pull += totals[span] @ design
    # The ridge keeps x short where the ids are too few to settle it.
    ridge = 1e-4 * np.diag(np.append(0.0, gram.diagonal()[1:]))
    return np.linalg.solve(gram + ridge, pull).astype(np.float64)


def pooled_sums(rows: Rows, col_counts: Array) -> tuple[list[Array], Array]:
    """For each row and each column: its cells' summed weight, and weighted sum of values."""
    of_rows, of_cols = (
        factors.join(np.maximum(counts, 1)[:, None] ** RARITY, dtype=rows.values.dtype)
        for counts in (np.diff(rows.indptr), col_counts)
    )
    entries = rows.ones, rows.values
    long = np.column_stack([rows.times(own, of_cols)[:, 0] for own in entries])
    short = np.column_stack([rows.transposed_times(own, of_rows)[:, 0] for own in entries])
    return [long.astype(np.float64)], short.astype(np.float64)
