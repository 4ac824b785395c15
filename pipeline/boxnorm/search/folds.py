"""Drawing validation cells from the training cells."""

from typing import Any

import numpy as np

from boxnorm.data.blocks import Dataset
from boxnorm.data.cells import Cells
from boxnorm.data.splits import VALIDATION, SumOverBlocks, hold_out, sum_here
from boxnorm.settings import AUTO
from boxnorm.settings.splits import IN_ORDER

ENOUGH = 20_000  # validation cells; with fewer, the choice of settings is noticeably luck
MAX_TENTHS = 5
FEW = 100  # cells, below which every tenth validates in turn


def split_for_validation(
    cv: Any,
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
        most = 10 if n_cells < FEW else MAX_TENTHS
        fraction, count = 0.1, min(max(round(ENOUGH / (0.1 * n_cells)), 1), most)
        if by in IN_ORDER and count > 1:
            fraction, count = 0.2, 1
    elif isinstance(cv, int):
        fraction, count = 1 / (cv + 1 if by in IN_ORDER else cv), cv
    else:
        fraction, count = float(cv), 1
    return [
        hold_out(data, fraction, seed, VALIDATION, n * fraction, by, total) for n in range(count)
    ]
