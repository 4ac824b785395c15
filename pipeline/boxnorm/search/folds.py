"""Drawing validation cells from the training cells."""

from math import inf

import numpy as np

from boxnorm.data.blocks import Dataset
from boxnorm.data.cells import Cells
from boxnorm.data.splits import VALIDATION, SumOverBlocks, hold_out, sum_here
from boxnorm.settings import AUTO
from boxnorm.settings.shared import CrossValidation
from boxnorm.settings.splits import IN_ORDER

FEW, MANY = 100, 100_000  # cells
# Up to so many cells, `cv="auto"` holds out this fraction, so many times in turn. A fold costs a
# fit whatever its size, so few data validate on fifths.
AUTO_FOLDS = ((FEW, 0.1, 10), (500, 0.2, 3), (25_000, 0.2, 2), (MANY, 0.2, 1), (inf, 0.1, 1))


def split_for_validation(
    cv: CrossValidation,
    data: Dataset,
    n_cells: int,
    seed: int,
    cells: Cells | None,
    by: str = "cell",
    total: SumOverBlocks = sum_here,
) -> list[tuple[Dataset, Dataset]]:
    """(training, validation) pairs. A splitter gets `cells` in the order that the user gave.

    In a split that has an order, each fold trains only on what comes before it. So `cv` folds take
    one more part, which never validates, and few data get one larger fold in place of several.
    """
    if not isinstance(cv, int | float | str):
        cells = cells or data.cells()
        pairs = np.column_stack([cells.rows, cells.cols])
        return [
            (data.holding(cells.take(train)), data.holding(cells.take(validation)))
            for train, validation in (cv if isinstance(cv, list) else cv.split(pairs, cells.values))
        ]
    if cv == AUTO:
        fraction, count = next(folds[1:] for folds in AUTO_FOLDS if n_cells < folds[0])
        if by in IN_ORDER and count > 1:
            fraction, count = 0.2, 1
    elif isinstance(cv, int):
        fraction, count = 1 / (cv + 1 if by in IN_ORDER else cv), cv
    else:
        fraction, count = float(cv), 1
    return [
        hold_out(data, fraction, seed, VALIDATION, n * fraction, by, total) for n in range(count)
    ]
