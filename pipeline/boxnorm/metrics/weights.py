"""What a search makes of weights, so that neither their unit nor an outlier misleads it."""

from math import floor, log2, log10

import numpy as np

from boxnorm.linalg.factors import Array

EXPONENTS = np.arange(-1100, 1100)  # of two; every positive float lies between two such powers


def weight_unit(mass: float, count: int) -> float:
    """The mean weight, to a power of ten. So small whole weights search as repeated examples do."""
    return 10.0 ** floor(log10(mass / count) + 0.3)


def weight_histogram(weights: Array | None, count: int) -> Array:
    """How many of `count` weights lie just below each power of two. These add up over blocks."""
    if weights is None:
        return count * (EXPONENTS == 1)
    return np.bincount(np.frexp(weights)[1] - EXPONENTS[0], minlength=len(EXPONENTS))


def weight_cap(histogram: Array) -> float:
    """The most that a validation weight counts for: 8 to 16 times the 95th percentile, leaving
    out at least the largest.

    One value's error is mostly noise, so a few must not decide a search, whatever they weigh.
    """
    lighter = histogram.cumsum()
    percentile = EXPONENTS[np.searchsorted(lighter, max(floor(0.95 * lighter[-1]), 1))]
    return float(8 * 2.0**percentile)


def has_weight_above(histogram: Array, cap: float) -> bool:
    """`cap` is a power of two."""
    return bool(histogram[log2(cap) < EXPONENTS].any())
