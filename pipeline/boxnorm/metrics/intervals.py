"""Prediction intervals, calibrated on validation residuals (split conformal prediction).

A model gives each prediction a standard deviation s, which need be right only up to a factor, and
a group, such as a range of its row's count. With Q(p) the group's quantiles of the validation
residuals over s, the interval of a level is

    prediction + s Q((1 - level) / 2)   to   prediction + s Q((1 + level) / 2)
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from boxnorm.data.cells import Floats
from boxnorm.errors import InputError

Groups = NDArray[np.integer]

PROBABILITIES = np.linspace(0, 1, 401)
FEWEST = 200  # residuals in a group with quantiles of its own


@dataclass(frozen=True)
class Calibration:
    quantiles: Floats  # (groups, PROBABILITIES)

    @classmethod
    def of(
        cls, residuals: Floats, deviations: Floats, groups: Groups, n_groups: int
    ) -> "Calibration":
        """From each validation value's residual (value - prediction), s and group.

        The i-th of n ratios is the quantile at i / (n + 1), which gives the level on average at any
        n. A small group takes the quantiles of all the ratios.
        """
        ratios = residuals / deviations
        own = [ratios[groups == group] for group in range(n_groups)]
        samples = [part if len(part) >= FEWEST else ratios for part in own]
        return cls(np.array([np.quantile(s, PROBABILITIES, method="weibull") for s in samples]))

    def interval(
        self, predictions: Floats, deviations: Floats, groups: Groups, level: float
    ) -> tuple[Floats, Floats]:
        """The low and the high ends."""
        check_level(level)
        tails = [(1 - level) / 2, (1 + level) / 2]
        low, high = np.array([np.interp(tails, PROBABILITIES, q) for q in self.quantiles]).T
        return predictions + deviations * low[groups], predictions + deviations * high[groups]


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise InputError(f"an interval's level lies between 0 and 1, such as 0.9, not {level:g}")


def interval_score(values: Floats, low: Floats, high: Floats, level: float) -> float:
    """The mean of the width plus 2 / (1 - level) times the miss (Gneiting and Raftery, 2007)."""
    misses = np.maximum(low - values, 0) + np.maximum(values - high, 0)
    return float(np.mean(high - low + 2 / (1 - level) * misses))
