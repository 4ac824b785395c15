"""The mean and variance of all the blocks, from each one's own."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def pooled(moments: Sequence[tuple[float, Any, Any]]) -> tuple[float, Any, Any]:
    """Each is (summed weight, mean, variance). No squares of large means are subtracted."""
    masses, means, variances = map(np.array, zip(*moments, strict=True))
    mean = np.average(means, axis=0, weights=masses)
    variance = np.average(variances + (means - mean) ** 2, axis=0, weights=masses)
    return float(masses.sum()), mean, variance
