"""Estimates of a hole from the other rows of its table.

They are worked out anew from each table that is filled, so a model keeps nothing of its rows. Each
takes the main features, (rows, features), and gives NaN where it has nothing to say.
"""

import numpy as np
from scipy.ndimage import uniform_filter1d

from boxnorm.data.cells import Floats
from boxnorm.imputation.columns import Mask
from boxnorm.imputation.optimizer import (
    MAX_DENSE,
    TRIAL_TOL,
    CovarianceOptimizer,
    Regularizer,
    noise_edge,
    usual_shrinkage,
)
from boxnorm.imputation.timeline import SPARSEST, Indices, Timeline
from boxnorm.linalg.factors import reciprocal
from boxnorm.norms import Trace

WINDOW = 28  # periods side by side, which keeps the days of the week in line
LEVEL = 0.2  # of the trace norm, over the noise's edge
MAX_ROWS = 20_000  # that suffice to estimate a covariance
MAX_STEPS = 15
BACKFITS = 5


def interpolated(timeline: Timeline, values: Floats) -> tuple[Floats, Floats]:
    """Straight lines between the known values of each series, flat beyond its ends; and each cell's
    distance in steps from the two known ones around it, as their harmonic mean."""
    order, steps = timeline.order, timeline.steps[timeline.order]
    series, places = timeline.series[order], np.arange(len(order))
    lines, distances = np.empty_like(values), np.empty_like(values)
    for n, column in enumerate(values.T):
        column = column[order]
        known = ~np.isnan(column)
        before = np.maximum.accumulate(np.where(known, places, 0))
        after = np.minimum.accumulate(np.where(known, places, places[-1])[::-1])[::-1]
        ends = np.array([before, after])
        gaps = np.where(known[ends] & (series[ends] == series), np.abs(steps[ends] - steps), np.inf)
        weights = 1 / np.maximum(gaps, 1e-9)
        with np.errstate(invalid="ignore", divide="ignore"):
            lines[order, n] = np.sum(weights * np.nan_to_num(column[ends]), 0) / weights.sum(0)
            distances[order, n] = 2 / weights.sum(axis=0)
    return lines, distances


def seasonal(timeline: Timeline, values: Floats) -> Floats:
    """Each series' mean at each phase of the period, plus straight lines through what that leaves.

    The means are taken about a moving average over one period, which is in turn taken about them.
    """
    period, order = timeline.period, timeline.order
    assert period
    series = timeline.series[order]
    phases = np.unique(series * period + timeline.slots[order] % period, return_inverse=True)[1]
    profiles = np.empty_like(values)
    for n, column in enumerate(values.T):
        known, column = ~np.isnan(column[order]), np.nan_to_num(column[order])
        column, profile = column - group_means(column, known, series), np.zeros(len(column))
        shares = reciprocal(uniform_filter1d(1.0 * known, period) - 1e-9)
        for _ in range(BACKFITS):
            level = uniform_filter1d((column - profile) * known, period) * shares
            profile = group_means(column - level, known, phases)
        profiles[order, n] = profile
    return profiles + interpolated(timeline, values - profiles)[0]


def group_means(values: Floats, known: Mask, groups: Indices) -> Floats:
    """For each entry, the mean of its group's known ones, or 0."""
    means = np.bincount(groups, values * known) / np.maximum(np.bincount(groups, known), 1.0)
    return means[groups]


def folded(timeline: Timeline, values: Floats) -> Floats:
    """By the same phase of other periods, and the phases next to it.

    The matrix that is completed has a row for each feature, series, window and phase. Its columns
    are the window's periods at that phase, at the one before and at the one after.
    """
    period = timeline.period
    assert period
    n_periods = min(int(timeline.slots.max()) // period + 1, WINDOW)
    window, slot = np.divmod(timeline.slots, n_periods * period)
    _, group = np.unique(timeline.series * (window.max() + 1) + window, return_inverse=True)
    if n_periods < 2 or (group.max() + 1) * n_periods * period > SPARSEST * len(values):
        return np.full(values.shape, np.nan)
    grid = np.full((values.shape[1], group.max() + 1, n_periods * period + 2), np.nan)
    for layer, column in zip(grid, values.T, strict=True):
        known = ~np.isnan(column)
        layer[group[known], slot[known] + 1] = column[known]
    shape = (*grid.shape[:2], n_periods, period)
    lagged = [part.reshape(shape) for part in (grid[..., 1:-1], grid[..., :-2], grid[..., 2:])]
    matrix = np.empty((*grid.shape[:2], period, 3 * n_periods))
    np.concatenate(lagged, axis=2, out=matrix.swapaxes(2, 3))
    filled = completed(matrix.reshape(-1, 3 * n_periods)).reshape(matrix.shape)
    return filled[:, group, slot % period, slot // period].T


def across_series(timeline: Timeline, values: Floats) -> Floats:
    """By the other series at the same time: a row for each time, with the series side by side."""
    _, moment = np.unique(timeline.slots, return_inverse=True)
    _, series = np.unique(timeline.series, return_inverse=True)
    shape = moment.max() + 1, series.max() + 1, values.shape[1]
    if not 1 < shape[1] <= MAX_DENSE / shape[2] or shape[0] * shape[1] > 4 * len(values):
        return np.full(values.shape, np.nan)
    grid = np.full(shape, np.nan)
    grid[moment, series] = values
    return completed(grid.reshape(shape[0], -1)).reshape(shape)[moment, series]


def transposed(values: Floats) -> Floats:
    """By the same column in rows that are alike, with a covariance between the rows."""
    known = ~np.isnan(values)
    mean = values.sum(axis=0, where=known) * reciprocal(known.sum(axis=0))
    return completed((values - mean).T).T + mean


def completed(matrix: Floats) -> Floats:
    """In place, with a regulariser for its shape. An empty row or column stays empty."""
    known = ~np.isnan(matrix)
    rows, columns = np.flatnonzero(known.any(axis=1)), np.flatnonzero(known.any(axis=0))
    if not len(rows):
        return matrix
    mean = matrix.sum(axis=0, where=known)[columns] / known.sum(axis=0)[columns]
    sample = matrix[np.ix_(np.random.default_rng(0).permutation(rows)[:MAX_ROWS], columns)] - mean
    level = LEVEL * noise_edge(sample) * (float(np.nanstd(sample)) or 1.0)
    share = usual_shrinkage(sample.shape)
    share *= min(5 * share, 1)  # a tall matrix of such alike columns needs far less than is usual
    regularizer = Regularizer(Trace(level), None, share)
    normal = CovarianceOptimizer(sample, regularizer).settled(None, TRIAL_TOL, MAX_STEPS).normal
    for part in np.split(rows, range(MAX_ROWS, len(rows), MAX_ROWS)):
        cells = np.ix_(part, columns)
        matrix[cells] = normal.fill(matrix[cells] - mean) + mean
    return matrix
