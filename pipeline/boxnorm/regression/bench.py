"""The general problem on one set of training measurements."""

from typing import Any

import numpy as np
from scipy.sparse.linalg import aslinearoperator

from boxnorm.data.blocks import Dataset, weights_of
from boxnorm.errors import NothingToTrainOn
from boxnorm.linalg.factors import Array
from boxnorm.linalg.feature_map import FeatureMap
from boxnorm.metrics.pointwise import Errors
from boxnorm.metrics.weights import largest_weights, validation_cap, weight_unit
from boxnorm.norms import Penalty
from boxnorm.regression.optimizer import Dense, Design, Measurements
from boxnorm.search.choice import Choice
from boxnorm.search.space import Scales


class MeasurementBench:
    """The data are one task's examples, whose numbers pick rows of `source`.

    `source` is an array or a `LinearOperator` with a row for each measurement. The solver's W is
    the user's times `scale`.
    """

    def __init__(
        self, data: Dataset, source: Any, shape: tuple[int, ...], intercept: bool, standardize: bool
    ) -> None:
        self.training, self.data, self.source = self, data, aslinearoperator(source)
        cells = data.cells()
        if not len(cells):
            raise NothingToTrainOn("no measurements are left to train on")
        rows, y = cells.cols, cells.values
        c = weights_of(cells)
        self.measurements, self.low, self.high, self.mass = len(y), y.min(), y.max(), float(c.sum())
        root, share = np.sqrt(c), c / self.mass

        def spread_out(values: Array) -> Array:
            return np.bincount(rows, values, source.shape[0])

        mean, self.scale = self.source.rmatvec(spread_out(share)), np.ones(source.shape[1])
        if standardize:
            self.scale = FeatureMap.standardising(
                mean, share @ (source[rows] - mean) ** 2, True, True
            ).scale
        self.shift, self.level = mean * intercept, float(share @ y) * intercept

        def forward(w: Array) -> Array:
            return root * (self.predict(w)[rows] - self.level)

        def adjoint(residual: Array) -> Array:
            pull = self.source.rmatvec(spread_out(root * residual)) - self.shift * (root @ residual)
            return (pull / self.scale).reshape(shape)

        probes = np.random.default_rng(0).choice([-1.0, 1.0], (4, *shape))
        curvature = (
            float(np.mean([np.sum(forward(probe) ** 2) for probe in probes])) / probes[0].size
        )
        self.design = Design(shape, forward, adjoint, root * (y - self.level), curvature or 1.0)

    def coefficients(self, w: Array) -> tuple[Array, float]:
        """The user's flat W, and the intercept."""
        flat = w.ravel() / self.scale
        return flat, self.level - float(self.shift @ flat)

    def predict(self, w: Array) -> Array:
        flat, intercept = self.coefficients(w)
        return self.source.matvec(flat) + intercept

    def problem(self, choice: Choice, penalty: Penalty | None = None) -> Measurements:
        return Measurements(self.design, penalty or choice.penalty())

    def held_out(self, data: Dataset) -> "HeldOutMeasurements":
        return HeldOutMeasurements(self, data)

    def scales(self) -> Scales:
        design = self.design
        noise = float(design.y @ design.y / self.mass) ** 0.5 or 1.0
        reach = sum(side**0.5 for side in design.shape) if len(design.shape) == 2 else 3.0
        size = min(design.shape)
        typical = noise * (self.mass / (design.curvature * size)) ** 0.5
        edge = noise * (weight_unit(self.mass, self.measurements) * design.curvature) ** 0.5 * reach
        return Scales(size, design.curvature, edge, typical)


class HeldOutMeasurements:
    def __init__(self, bench: MeasurementBench, data: Dataset) -> None:
        self.bench, self.cells = bench, data.cells()
        self.count, weights = len(self.cells), weights_of(self.cells)
        self.weights = np.minimum(weights, validation_cap(largest_weights(weights)))

    def errors(self, point: Dense, ranks: list[int]) -> tuple[Errors, ...]:
        cells = self.cells
        predictions = (self.bench.predict(point.truncated(rank).w)[cells.cols] for rank in ranks)
        return tuple(Errors.of(cells.values, predicted, self.weights) for predicted in predictions)
