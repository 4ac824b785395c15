"""What a search makes of weights, so that neither their unit nor an outlier misleads it."""

from collections.abc import Sequence
from math import floor, log10

import numpy as np

from boxnorm.linalg.factors import Array

HEAVIEST = 3  # validation examples whose weights may be cut
MOST_EXCESS = 10.0  # times the next weight


def weight_unit(mass: float, count: int) -> float:
    """The mean weight, to a power of ten. So small whole weights search as repeated examples do."""
    return 10.0 ** floor(log10(mass / count) + 0.3)


def largest_weights(weights: Array) -> list[float]:
    """All that `validation_cap` needs of one block."""
    return np.sort(weights[weights > 0])[-HEAVIEST - 1 :].tolist()


def validation_cap(largest: Sequence[float]) -> float:
    """The most that a validation example may weigh. One example's error is mostly noise, so a
    search must not be decided by a few, however much they weigh."""
    return MOST_EXCESS * min(sorted(largest)[-HEAVIEST - 1 :], default=np.inf)
