"""Exact order statistics of many groups of numbers that lie in different blocks.

Each pass counts a group's remaining candidates in equal bins, and keeps the bin that holds the
wanted one. Only the bins travel, and a few passes leave one value.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from boxnorm.data.cells import Floats

Integers = NDArray[np.integer]

ALL_BINS = 1 << 20  # of one pass, over all the groups
MIN_BINS, MAX_BINS = 4, 4096  # of one group


@dataclass(frozen=True)
class Histogram:
    """Each bin's count, and its least and greatest key. All are (groups, bins)."""

    counts: NDArray[np.int64]
    least: Floats
    greatest: Floats

    def __add__(self, other: "Histogram") -> "Histogram":
        return Histogram(
            self.counts + other.counts,
            np.minimum(self.least, other.least),
            np.maximum(self.greatest, other.greatest),
        )


@dataclass(frozen=True)
class Bins:
    """For each group, `count` equal bins from its `low` to its `high`."""

    low: Floats
    high: Floats
    count: int

    def histogram(self, groups: Integers, keys: Floats) -> Histogram:
        within = (keys >= self.low[groups]) & (keys <= self.high[groups])
        groups, keys = groups[within], keys[within]
        places = groups.astype(np.int64) * self.count
        if self.count > 1:
            widths = np.where(self.high > self.low, self.high - self.low, 1.0)
            bins = (keys - self.low[groups]) / widths[groups] * self.count
            places += np.minimum(bins.astype(np.int64), self.count - 1)
        size = len(self.low) * self.count
        least, greatest = np.full(size, np.inf), np.full(size, -np.inf)
        np.minimum.at(least, places, keys)
        np.maximum.at(greatest, places, keys)
        counts, shape = np.bincount(places, minlength=size), (-1, self.count)
        return Histogram(counts.reshape(shape), least.reshape(shape), greatest.reshape(shape))


def kth_smallest(
    histogram: Callable[[Bins], Histogram], n_groups: int, k_of: Callable[[Integers], Integers]
) -> Floats:
    """Each group's k-th smallest key, counted from 1, where k is `k_of` the groups' sizes.

    A k beyond the size gives the greatest key, and an empty group gives infinity.
    """
    found = histogram(Bins(np.full(n_groups, -np.inf), np.full(n_groups, np.inf), 1))
    sizes, each = found.counts[:, 0], np.arange(n_groups)
    k = np.minimum(k_of(sizes), sizes)
    n_bins = int(np.clip(min(ALL_BINS, sizes.sum()) // n_groups, MIN_BINS, MAX_BINS))
    while True:
        running = found.counts.cumsum(axis=1)
        chosen = each, np.argmax(running >= k[:, None], axis=1)
        k = k - (running[chosen] - found.counts[chosen])
        low, high = found.least[chosen], found.greatest[chosen]
        if not np.any(low < high):
            return low
        found = histogram(Bins(low, high, n_bins))


def kth_smallest_in_memory(
    groups: Integers, keys: Floats, n_groups: int, k_of: Callable[[Integers], Integers]
) -> Floats:
    return kth_smallest(partial(Bins.histogram, groups=groups, keys=keys), n_groups, k_of)
