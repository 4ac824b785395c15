"""How far a fill may be off, as the held-out cells show.

The normal distribution gives each hole a standard deviation, from which cells of its row are known.
That is rescaled by the hole's situation in time, and by the size of the estimate, since large
amounts err more. The shared `Calibration` then supplies the quantiles of the errors over it.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from boxnorm.data.cells import Floats
from boxnorm.imputation.blend import N_SITUATIONS, Situations
from boxnorm.imputation.columns import Column, Mask
from boxnorm.linalg.factors import reciprocal
from boxnorm.metrics.intervals import FEWEST, PROBABILITIES, Calibration

BORROWED = 10  # cells' worth of a wider group's errors
MAX_BINS, CELLS_PER_BIN = 8, 60
TREND = 2.5  # standard errors, from which the size of the errors is taken to follow the estimate
LEAST_RATIO = 0.02  # of a level's share to its usual one
POWERS = np.array([0.7, 1.0, 1.25, 1.5, 2.0, 3.0])


@dataclass(frozen=True)
class Prediction:
    """For some rows: the expected main `features`, and for each column the `deviations` of the
    normal distribution, in standard units, and the `situations`."""

    features: Floats
    deviations: Floats
    situations: Situations


@dataclass(frozen=True)
class Uncertainty:
    """`factors` is (situations, columns). `trends` is (columns, 2, bins): estimates in standard
    units, and the factor at each. `groups` has each column's line of `quantiles`. A category's
    chances are sharpened by its entry of `powers`."""

    factors: Floats
    trends: Floats
    groups: NDArray[np.int64]
    quantiles: Floats
    powers: Floats

    @classmethod
    def of(
        cls, residuals: Floats, estimates: Floats, held: Prediction, is_amount: Mask, powers: Floats
    ) -> "Uncertainty":
        """`residuals` and `estimates` are (rows, columns) in standard units, with NaN for cells
        that were not held out. Only the columns that hold amounts are calibrated."""
        tested = ~np.isnan(residuals)
        factors = situation_factors(residuals, held)
        deviations = scaled(held, factors)
        trends = np.array(
            [
                trend_of(x[rows], r[rows] / s[rows])
                for x, r, s, rows in zip(
                    estimates.T, residuals.T, deviations.T, tested.T, strict=True
                )
            ]
        )
        deviations *= along(trends, estimates)
        tested &= is_amount
        if not tested.any():
            normal = ndtri(np.clip([PROBABILITIES], 1e-3, 1 - 1e-3))
            return cls(factors, trends, np.zeros(len(trends), np.int64), normal, powers)
        has_own = tested.sum(axis=0) >= FEWEST
        groups = np.where(has_own, has_own.cumsum(), 0)
        of_cells = np.broadcast_to(groups, tested.shape)[tested]
        calibration = Calibration.of(
            residuals[tested], deviations[tested], of_cells, groups.max() + 1
        )
        return cls(factors, trends, groups, calibration.quantiles, powers)

    @cached_property
    def calibration(self) -> Calibration:
        return Calibration(self.quantiles)

    def deviations(self, prediction: Prediction, estimates: Floats) -> Floats:
        return scaled(prediction, self.factors) * along(self.trends, estimates)

    def errors_at(self, chances: Floats) -> Floats:
        """Each column's quantiles of the error over the deviation, at (rows, columns) chances."""
        pairs = zip(chances.T, self.quantiles[self.groups], strict=True)
        return np.transpose([np.interp(at, PROBABILITIES, line) for at, line in pairs])


def scaled(prediction: Prediction, factors: Floats) -> Floats:
    columns = np.arange(factors.shape[1])
    return np.maximum(prediction.deviations * factors[prediction.situations, columns], 1e-12)


def along(trends: Floats, estimates: Floats) -> Floats:
    return np.transpose([np.interp(x, *line) for x, line in zip(estimates.T, trends, strict=True)])


def situation_factors(residuals: Floats, held: Prediction) -> Floats:
    """The root of the squared residuals over the variances. With few cells, a column leans on the
    others in the same situation. A situation that has none is left as it is."""
    factors = np.ones((N_SITUATIONS, residuals.shape[1]))
    for situation in np.unique(held.situations):
        inside = (held.situations == situation) & ~np.isnan(residuals)
        if (counts := inside.sum(axis=0)).any():
            squares, variances = (
                np.sum(x**2, 0, where=inside) for x in (residuals, held.deviations)
            )
            own = squares * reciprocal(variances)
            common = np.exp(counts @ np.log(own + 1e-12) / counts.sum())
            common = own @ counts / counts.sum() if counts.mean() < BORROWED else common
            factors[situation] = np.sqrt((counts * own + BORROWED * common) / (counts + BORROWED))
    return factors


def trend_of(estimates: Floats, ratios: Floats) -> Floats:
    """The mean estimate in each of some bins, and the ratios' mean size there over that in all.
    It is flat unless the bins clearly differ."""
    count, sizes = min(len(ratios) // CELLS_PER_BIN, MAX_BINS), np.abs(ratios)
    flat = np.array([np.arange(MAX_BINS), np.ones(MAX_BINS)], float)
    if count < 2 or not sizes.any():
        return flat
    bins = np.array_split(np.argsort(estimates), count)
    means = np.array([[x[rows].mean() for rows in bins] for x in (estimates, sizes / sizes.mean())])
    noise = (sizes.std() / sizes.mean()) ** 2 * count / len(sizes)
    if means[1].var(ddof=1) <= noise * (1 + TREND * (2 / (count - 1)) ** 0.5):
        return flat
    means[1] = np.maximum(means[1], 0.02)
    return np.pad(means, ((0, 0), (0, MAX_BINS - count)), mode="edge")


def chances_of(shares: Floats, usual: Floats, power: float) -> Floats:
    """Probabilities, from a mix of levels whose shares may be negative. The power sharpens only how
    the mix differs from the `usual` one."""
    chances = usual * np.maximum(shares * reciprocal(usual), LEAST_RATIO) ** power
    return chances / chances.sum(axis=1, keepdims=True)


def level_at(chances: Floats, share: float | Floats) -> NDArray[np.intp]:
    """Each row's quantile."""
    return np.sum(chances.cumsum(axis=1)[:, :-1] < share, axis=1)


def chosen_levels(chances: Floats, column: Column) -> NDArray[np.intp]:
    """The likeliest level, or the median of ordered ones."""
    chances = chances[:, : len(column.levels)]
    return level_at(chances, 0.5) if column.kind == "ordered" else chances.argmax(axis=1)


def best_power(shares: Floats, usual: Floats, codes: NDArray[np.intp]) -> float:
    """The one that gives the true levels the highest likelihood."""
    fits = [
        np.log(chances_of(shares, usual, x)[np.arange(len(codes)), codes]).sum() for x in POWERS
    ]
    return float(POWERS[np.argmax(fits)]) if len(codes) else 1.0
