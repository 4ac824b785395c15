"""Axes whose labels stay apart whatever the range, and that an outlying trial does not stretch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axis import Axis
from matplotlib.ticker import MaxNLocator

from boxnorm.linalg.factors import Array

MOST_TICKS = 6
LEAST_SPAN = 1e-3  # of an axis, as a share of its values
ROUNDING = 1e-9  # values that differ by less than this share are one
MARGIN = 0.06  # on each side, as a share of the span
ALWAYS_SHOWN = 0.02  # a trial within this share of the best is no outlier


@dataclass(frozen=True)
class Scale:
    """Where values lie along a plain Matplotlib axis. On a logarithmic scale, 0 has a place of its
    own, before the others. The `ticks` are values, and the `limits` are places."""

    limits: tuple[float, float]
    ticks: list[float]
    is_log: bool = False
    zero: float = 0.0  # its place

    @classmethod
    def linear(cls, values: Sequence[float] | Array) -> "Scale":
        low, high = min(values), max(values)
        size = max(abs(low), abs(high))
        least = (LEAST_SPAN if high - low > ROUNDING * size else 0.2) * size or 1.0
        reach = max(high - low, least) * (0.5 + MARGIN)
        first, last = (low + high) / 2 - reach, (low + high) / 2 + reach
        locator = MaxNLocator(MOST_TICKS - 1, steps=[1, 2, 5, 10], min_n_ticks=2)
        ticks = [x for x in locator.tick_values(first, last) if first <= x <= last]
        return cls((first, last), [x for x in ticks if x >= 0 or low < 0])

    @classmethod
    def of(cls, values: Sequence[float] | Array) -> "Scale":
        """For values of at least 0: logarithmic if the positive ones span a factor of ten."""
        logs = np.log10([value for value in values if value > 0])
        if not len(logs) or np.ptp(logs) < 1:
            return cls.linear(values)
        low, high, span = logs.min(), logs.max(), np.ptp(logs)
        first, last = low - MARGIN * span, high + MARGIN * span
        decades = range(int(np.floor(first)), int(np.ceil(last)) + 1)
        options = [[m * 10.0**n for n in decades for m in ms] for ms in ((1, 2, 5), (1, 3), (1,))]
        inside = [[x for x in ticks if first <= np.log10(x) <= last] for ticks in options]
        ticks = next((ticks for ticks in inside if len(ticks) <= MOST_TICKS), inside[-1])
        ticks = ticks[:: -(-len(ticks) // MOST_TICKS)]
        if min(values) > 0:
            return cls((first, last), ticks, is_log=True)
        zero = low - span / 4
        return cls((zero - MARGIN * span, last), [0.0, *ticks], True, zero)

    def places(self, values: Sequence[float] | Array) -> Array:
        array = np.asarray(values, float)
        if not self.is_log:
            return array
        return np.log10(array, out=np.full_like(array, self.zero), where=array > 0)

    def apply(self, axis: Axis) -> None:
        axis.set_ticks(self.places(self.ticks), [label(tick) for tick in self.ticks])
        axis.axes.set(**{f"{axis.axis_name}lim": self.limits})  # type: ignore[attr-defined]


def label(value: float) -> str:
    digits, _, power = f"{value + 0.0:.5g}".partition("e")
    return f"{digits}e{int(power)}" if power else digits


def are_outlying(errors: Sequence[Array]) -> list[Array]:
    """For each model's trials, marks those that lie too far above the rest to share an axis with
    them. Lower is better. No model's best finite trial is marked."""
    finite = [own[np.isfinite(own)] for own in errors]
    if not len(pooled := np.concatenate(finite)):
        return [np.ones(len(own), bool) for own in errors]
    best = pooled.min()
    median, quartile = np.quantile(pooled - best, [0.5, 0.75], method="lower")
    usual = min(5 * quartile, max(10 * median, abs(best) / 2)) if len(pooled) > 2 else np.inf
    bests = max(own.min() for own in finite if len(own)) - best
    fence = best + max(usual, 1.5 * bests, ALWAYS_SHOWN * abs(best))
    return [~(np.isfinite(own) & (own <= fence)) for own in errors]
