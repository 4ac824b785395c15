"""Ids with side features and no cells, predicted by a regression that is validated on whole ids.

The fit's kernel cannot serve them: it shares the credit between side features and pattern
features, and an id with no cells has no pattern. So the fitted offsets and factors X are regressed
on the side features F alone, with the counts n of the ids' cells as weights:

    minimise  sum_j n_j |X_j - constant - H' F_j|^2 + ridge |H|^2

Each id is left out in turn, and the ridge is the one that then predicts its cells best.
"""

from dataclasses import replace

import numpy as np

from boxnorm.completion.model.adjustment import ROWS
from boxnorm.completion.model.factored import FactoredModel, SideFactors
from boxnorm.completion.solving.training import Training
from boxnorm.data.blocks import weights_of
from boxnorm.data.cells import Cells, Floats
from boxnorm.data.ids import UNKNOWN
from boxnorm.data.splits import COLD_START, hold_out
from boxnorm.fitting.result import Summary
from boxnorm.io.side_features import Features, Tables
from boxnorm.linalg.factors import Array
from boxnorm.linalg.subspace import principal_axes

RIDGES = np.geomspace(1e-7, 100, 19)  # as shares of the summed weights
MIN_IDS = 3
ENOUGH_CELLS = 200_000  # to validate on


class RidgePath:
    """Weighted ridge regressions of `targets` (n, t) on `features` (n, d), with a free constant."""

    def __init__(self, features: Array, targets: Floats, weights: Floats) -> None:
        self.shares = weights / weights.sum()
        self.center, self.level = self.shares @ features, self.shares @ targets
        centered = features - self.center
        sizes, self.axes = principal_axes(centered.T * self.shares @ centered, floor=1e-6)
        self.variances, self.scores, self.targets = sizes**2, centered @ self.axes, targets
        self.cross = self.scores.T * self.shares @ (targets - self.level)

    def predict(self, features: Array, ridge: float) -> Floats:
        scores = (features - self.center) @ self.axes
        return self.level + scores / (self.variances + ridge) @ self.cross

    def left_out(self, ridge: float) -> Floats:
        """Each row's prediction by the regression on all the other rows."""
        shrunk = self.scores / (self.variances + ridge)
        leverage = self.shares * (1 + np.sum(shrunk * self.scores, axis=1))
        misses = self.targets - self.level - shrunk @ self.cross
        return self.targets - misses / np.maximum(1 - leverage, 1e-12)[:, None]


def with_cold_start(
    model: FactoredModel, tables: Tables, training: Training, seed: int
) -> FactoredModel:
    """Fill in the ids that have features and no cells. The model's arrays are changed."""
    if not any(tables):
        return model
    assert model.observed
    data, share = training.data, ENOUGH_CELLS / training.n_cells
    some = hold_out(data, share, seed, COLD_START)[1] if share < 1 else data
    cells = training.executor.fetch(some).under(model.rows.ids, model.cols.ids)
    cells = cells.weighted(np.minimum(weights_of(cells), training.weight_cap))
    errors = Summary()
    for side, table in enumerate(tables):
        counts = np.append(training.counts[side], 0)[model.observed.in_cells[side][:-1]]
        if table and (rmse := fill_in(model, side, table, counts, cells)) is not None:
            errors["validation_rmse_new_rows" if side == ROWS else "validation_rmse_new_cols"] = (
                rmse
            )
    return replace(model, cold_start_errors=errors)


def fill_in(
    model: FactoredModel, side: int, table: Features, counts: Array, cells: Cells
) -> float | None:
    """Returns the RMSE of the left-out ids' cells, or None if there are too few to learn from.

    `counts` and `cells`, which are some of the training cells, go by the model's positions.
    """
    fitted = (model.rows, model.cols)[side]
    factor = np.asarray(fitted.factor)  # a side that has features is in memory
    described = fitted.ids.positions(table.ids.text)
    is_warm = counts[described] > 0
    warm = described[is_warm]
    places = np.full(len(counts), UNKNOWN, np.int32)
    places[warm] = np.arange(len(warm))
    own, other = (cells.rows, cells.cols) if side == ROWS else (cells.cols, cells.rows)
    tested = places[own] != UNKNOWN
    if len(warm) < MIN_IDS or not tested.any():
        return None
    targets = np.column_stack([fitted.offsets[warm], factor[warm]])
    path = RidgePath(table.matrix[is_warm], targets, counts[warm].astype(np.float64))
    pairs, values, weights = (places[own[tested]], other[tested]), cells.values, weights_of(cells)

    def left_out_errors(ridge: float) -> tuple[float, float]:
        """Their variance and mean. People choose what they like, so the mean is not 0."""
        x = path.left_out(ridge)
        trial = SideFactors(fitted.ids, x[:, 0].copy(), x[:, 1:].astype(factor.dtype, order="C"))
        if side == ROWS:
            scores = replace(model, rows=trial).scores(*pairs, diffuse=False)
        else:
            scores = replace(model, cols=trial).scores(pairs[1], pairs[0], diffuse=False)
        errors = values[tested] - scores
        mean = np.average(errors, weights=weights[tested])
        return np.average((errors - mean) ** 2, weights=weights[tested]), mean

    (variance, mean), ridge = min((left_out_errors(ridge), ridge) for ridge in RIDGES)
    predicted = path.predict(table.matrix[~is_warm], ridge)
    cold = described[~is_warm]
    fitted.offsets[cold], factor[cold] = predicted[:, 0] + mean, predicted[:, 1:]
    return float(variance**0.5)
