"""The relative duality gap of a problem that is solved in double precision."""

from math import inf, isfinite, sqrt

ROUNDING = 1e-12  # of the sums behind an objective, as a share of it
EPSILON = 2.3e-16  # of a residual, as a share of its target
EXACT_FIT = 1e-26  # of the targets' energy
LEAST_ENERGY = 1e-270  # with less, the squares of residuals underflow


def relative_gap(objective: float, dual: float, energy: float | None) -> float:
    """1 - dual / objective plus a margin for rounding, or infinity if they cannot be trusted.

    `energy` is the weighted sum of the squared targets, or None if every target is 0. An objective
    is a sum of terms that are never negative, so one that fits the targets to their last digits is
    optimal as far as they can tell.
    """
    if not (isfinite(objective) and isfinite(dual) and objective >= 0):
        return inf
    if energy is None:
        return ROUNDING if objective == 0 else 1.0
    if not LEAST_ENERGY < energy < inf:
        return inf
    if objective <= EXACT_FIT * energy:
        return ROUNDING
    # A dual value is never above the objective, so any excess is an error of that size.
    return abs(1 - dual / objective) + ROUNDING + EPSILON * sqrt(energy / objective)
