"""Whether some values lie so far out that Huber's loss is worth a try.

Distances are from the median, and their `unit` is their own 90th percentile. A value is far
out beyond FAR such units, which is 8 standard deviations of a normal distribution.

- Values beyond a wide gap, or far past the end of a light tail, are *gross*, like a 99 among
  ratings from 1 to 5. They say nothing of their cells, and even a limited pull bends a fit with
  little noise, so they can be left out.
- Far values on both sides are *heavy tails*, as of Cauchy noise.
- A tail on one side with no gap in it, as of counts or prices, is neither.
"""

from dataclasses import dataclass, replace

import numpy as np

from boxnorm.data.blocks import Block, BlockSource, Dataset
from boxnorm.execution import Executor
from boxnorm.linalg.factors import Array

FAR = 5.0
GAP, GAP_IN_A_TAIL = 4.0, 10.0  # the ratio of one distance to the one before
TAIL = 5  # far values before a gap that make a tail
LIGHT = 1.6  # the most that a light tail's quantile grows as its share of the values falls tenfold
SAMPLE = 4096  # values of a block, for the median and the unit
MIN_VALUES = 30


@dataclass(frozen=True)
class Tails:
    """Values outside `inside` are far out: the gross ones or, with heavy tails, all far ones.

    `reach` is the largest distance of a value inside. The `n_left_out` gross values outside of
    `kept` are not fitted at all.
    """

    unit: float
    reach: float
    inside: tuple[float, float]
    has_gross: bool
    is_heavy: bool
    kept: tuple[float, float] = (-np.inf, np.inf)
    n_left_out: int = 0

    @classmethod
    def of(cls, executor: Executor, data: Dataset, leaves_out_gross: bool) -> "Tails":
        sources = executor.scatter(data.blocks)
        samples, extremes, count = executor.total(sample_values, sources)
        sample, ends = np.concatenate(samples), (min(extremes), max(extremes))
        median = float(np.median(sample))
        unit = float(np.quantile(np.abs(sample - median), 0.9))
        reach = max(median - ends[0], ends[1] - median)
        if len(sample) < MIN_VALUES or not unit or reach <= FAR * unit:
            return cls(unit or reach or 1.0, reach or 1.0, ends, False, False)
        fences = median - FAR * unit, median + FAR * unit
        values = np.sort(np.concatenate(executor.total(far_values, sources, fences)))
        below, above = values[values <= median][::-1], values[values >= median]
        counts = [
            int(np.count_nonzero(np.abs(side - median) > FAR * unit)) for side in (below, above)
        ]
        is_heavy = min(counts) >= max(2, sum(counts) / 5)
        limit = GAP * end_of_light_tail(np.abs(sample - median), count)
        low, high = (last_before_gap(side, median, unit, limit) for side in (below, above))
        has_gross, kept = (low, high) != ends, (-np.inf, np.inf)
        if has_gross and leaves_out_gross:
            kept = low - unit, high + unit
        if is_heavy:
            low, high = max(low, fences[0]), min(high, fences[1])
        reach = max(median - low, high - median)
        n_left_out = int(np.count_nonzero(np.clip(values, *kept) != values))
        return cls(unit, reach, (low, high), has_gross, is_heavy, kept, n_left_out)

    @property
    def only_leaves_out(self) -> bool:
        """Whether gross values are left out, and none of the others is far out."""
        return bool(self.n_left_out) and not self.is_heavy

    def fitted(self, data: Dataset) -> Dataset:
        """The data without the values that are left out. No block is read until it is needed."""
        return within(data, self.kept, clips=False) if self.n_left_out else data

    def clipped(self, data: Dataset) -> Dataset:
        """The `fitted` data, with their far-out values moved in."""
        return within(self.fitted(data), self.inside, clips=True)

    def trimmed(self, data: Dataset) -> Dataset:
        """The data without their far-out values."""
        return within(data, self.inside, clips=False)


def within(data: Dataset, bounds: tuple[float, float], clips: bool) -> Dataset:
    return replace(data, blocks=[Within(source, bounds, clips) for source in data.blocks])


@dataclass(frozen=True)
class Within:
    source: BlockSource
    bounds: tuple[float, float]
    clips: bool

    def load(self) -> Block:
        block = self.source.load()
        clipped = np.clip(block.values, *self.bounds)
        return replace(block, values=clipped) if self.clips else block.take(clipped == block.values)


def end_of_light_tail(distances: Array, count: int) -> float:
    """How far the farthest of `count` values would lie, if a sample's tail went on as a power law.

    It is infinite unless the tail is light, as that of a normal distribution or a bounded scale is.
    """
    ends = [np.inf]
    for share in (1e-2, 1e-3):
        inner, outer = np.quantile(distances, [1 - 10 * share, 1 - share])
        if share * len(distances) >= TAIL and outer <= LIGHT * inner:
            ends.append(outer * (outer / inner) ** np.log10(share * count))
    return float(min(ends))


def last_before_gap(side: Array, median: float, unit: float, limit: float) -> float:
    """`side` runs outwards from the last value that is not far. No distance may pass `limit`."""
    distances = np.maximum(np.abs(side - median), unit)
    is_in_tail = np.cumsum(distances > FAR * unit)[:-1] >= TAIL
    jumps = distances[1:] > np.where(is_in_tail, GAP_IN_A_TAIL, GAP) * distances[:-1]
    jumps = (jumps | (distances[1:] > limit)) & (distances[1:] > FAR * unit)
    return float(side[jumps.argmax() if jumps.any() else -1]) if len(side) else median


def sample_values(source: BlockSource) -> tuple[list[Array], list[float], int]:
    values = source.load().values
    if not len(values):
        return [], [], 0
    extremes = [float(values.min()), float(values.max())]
    return [values[:: 1 + len(values) // SAMPLE].copy()], extremes, len(values)


def far_values(source: BlockSource, fences: tuple[float, float]) -> list[Array]:
    """The values beyond the fences, and the least and the greatest of the others."""
    values = source.load().values
    is_far = (values < fences[0]) | (values > fences[1])
    near = values[~is_far]
    return [values[is_far], np.array([near.min(), near.max()]) if len(near) else near]
