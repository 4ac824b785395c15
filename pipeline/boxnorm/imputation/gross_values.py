"""Values so far from the rest of their column that they are likely mistakes, as 1750 for 175.0."""

import numpy as np

from boxnorm.data.cells import Floats

LEAP = 4.0  # how many times further out a gross value lies than the furthest of the rest
SMALL = 200  # known values; with fewer, the leap must be larger
FEWEST_DISTINCT = 5  # values among the rest, to show how far they spread


def usual_range(values: Floats) -> tuple[float, float]:
    """Bounds that leave out the gross values: at most a hundredth of all, or two.

    Without any, the bounds are infinite.
    """
    known = values[~np.isnan(values)]
    if len(known) <= FEWEST_DISTINCT:
        return -np.inf, np.inf
    middle = float(np.median(known))
    distances, most = np.abs(known - middle), max(len(known) // 100, 2)
    furthest = np.sort(np.partition(distances, -most - 1)[-most - 1 :])
    leap = LEAP * max(SMALL / len(known), 1) ** 0.5
    for edge in furthest[:-1][furthest[1:] > leap * furthest[:-1]]:
        if len(np.unique(known[distances <= edge])) >= FEWEST_DISTINCT:
            return middle - leap * edge, middle + leap * edge
    return -np.inf, np.inf
