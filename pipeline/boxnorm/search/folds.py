"""Drawing validation cells from the training cells."""

from typing import Any

import numpy as np

from boxnorm.data.blocks import Dataset
from boxnorm.data.cells import Cells
from boxnorm.data.splits import VALIDATION, hold_out
from boxnorm.settings import AUTO

ENOUGH = 20_000  # validation cells; with fewer, the choice of settings is noticeably luck
MAX_TENTHS = 5
FEW = 100  # cells, below which every tenth validates in turn


def split_for_validation(
    cv: Any, data: Dataset, n_cells: int, seed: int, cells: Cells | None
) -> list[tuple[Dataset, Dataset]]:
    """(training, validation) pairs. A splitter gets `cells` in the order that the user gave."""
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
    else:
        fraction, count = (1 / cv, cv) if isinstance(cv, int) else (float(cv), 1)
    return [hold_out(data, fraction, seed, VALIDATION, start=n * fraction) for n in range(count)]
