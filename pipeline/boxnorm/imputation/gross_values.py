"""Values so far from the rest of their column that they are likely mistakes, as 1750 for 175.0."""

import logging

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from boxnorm.data.cells import Floats
from boxnorm.imputation.tables import Table

log = logging.getLogger("boxnorm")

MAX_NAMED = 5  # columns, in the warnings
LEAP = 4.0  # how many times further out a gross value lies than the furthest of the rest
SMALL = 200  # known values; with fewer, the leap must be larger
FEWEST_DISTINCT = 5  # values among the rest, to show how far they spread


def usual_range(values: Floats) -> tuple[float, float]:
    """Bounds that leave out the gross values: at most a hundredth of all, or two.

    Without any, they lie as far beyond the furthest value, for the rows that come later. They are
    infinite if the values are too few to show their spread.
    """
    known = values[~np.isnan(values)]
    if len(known) <= FEWEST_DISTINCT:
        return -np.inf, np.inf
    middle = float(np.median(known))
    distances, most = np.abs(known - middle), max(len(known) // 100, 2)
    furthest = np.sort(np.partition(distances, -most - 1)[-most - 1 :])
    leap = LEAP * max(SMALL / len(known), 1) ** 0.5
    for edge in [*furthest[:-1][furthest[1:] > leap * furthest[:-1]], furthest[-1]]:
        if len(pd.unique(known[distances <= edge])) >= FEWEST_DISTINCT:
            return middle - leap * edge, middle + leap * edge
    return -np.inf, np.inf


def name_gross(values: Floats, is_gross: NDArray[np.bool_], table: Table) -> None:
    counts = is_gross.sum(axis=0)
    for n in np.flatnonzero(counts)[:MAX_NAMED].tolist():
        row = is_gross[:, n].argmax()
        more = f", like {counts[n] - 1:,} more" if counts[n] > 1 else ""
        log.warning(
            f"{values[row, n]:g} in row {row + 1} lies far from the rest of column "
            f"{table.title(n)}{more}; it stays, and is not learned from"
        )
