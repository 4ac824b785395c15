"""One matrix or vector on one set of linear measurements, as the driver sees it."""

from typing import Any, Self

import numpy as np
from scipy.sparse.linalg import aslinearoperator

from boxnorm.data.blocks import Dataset, weights_of
from boxnorm.errors import NothingToTrainOn
from boxnorm.execution import Sharded
from boxnorm.fitting.problem import Context, Problem
from boxnorm.fitting.registry import Entry
from boxnorm.fitting.result import Summary
from boxnorm.linalg.factors import Array
from boxnorm.linalg.feature_map import FeatureMap
from boxnorm.metrics.pointwise import Targets
from boxnorm.metrics.scorer import Scorer
from boxnorm.metrics.weights import weight_cap, weight_histogram, weight_unit
from boxnorm.norms import Penalty
from boxnorm.regression.model import LinearModel
from boxnorm.regression.optimizer import DensePoint, Design, RegressionOptimizer
from boxnorm.search.choice import Choice
from boxnorm.search.space import ProblemScales, Space
from boxnorm.settings.supervised import FeatureSettings, MatrixSettings
from boxnorm.solver.optimizer import Optimizer


class RegressionProblem(Problem[DensePoint, Choice, LinearModel]):
    """The data are one task's examples, whose numbers pick rows of `source`.

    `source` is an array or a `LinearOperator` with a row for each measurement, and `shape` is W's.
    The solver's W is the user's times `scale`.
    """

    def __init__(
        self, source: Any, shape: tuple[int, ...], context: Context[MatrixSettings], data: Dataset
    ) -> None:
        self.context, self.data, self.given = context, data, source
        self.source, intercept = aslinearoperator(source), context.settings.fit_intercept
        cells = data.cells()
        if not len(cells):
            raise NothingToTrainOn("no measurements are left to train on")
        rows, y = cells.cols, cells.values
        c = weights_of(cells)
        self.n_observed, self.value_range, self.mass = len(y), float(np.ptp(y)), float(c.sum())
        self.weight_cap = weight_cap(weight_histogram(c, len(c)))
        root, share = np.sqrt(c), c / self.mass

        def spread_out(values: Array) -> Array:
            return np.bincount(rows, values, source.shape[0])

        mean, self.scale = self.source.rmatvec(spread_out(share)), np.ones(source.shape[1])
        if isinstance(context.settings, FeatureSettings) and context.settings.standardize:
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

    def on(self, data: Dataset) -> Self:
        return type(self)(self.given, self.design.shape, self.context, data)

    def describe(self) -> Summary:
        return Summary(n_rows=self.design.shape[0], n_cols=(*self.design.shape, 1)[1])

    def optimizer(self, choice: Choice, penalty: Penalty | None = None) -> RegressionOptimizer:
        return RegressionOptimizer(self.design, penalty or choice.penalty())

    def scorer(self, held_out: Dataset, validates: bool = False) -> Scorer[DensePoint]:
        cells, scatter = held_out.cells(), self.context.executor.scatter
        weights = np.minimum(weights_of(cells), self.weight_cap if validates else np.inf)

        def predict(point: DensePoint, ranks: list[int]) -> Sharded[list[Array]]:
            return scatter([[self.predict(point.truncated(rank).w)[cells.cols] for rank in ranks]])

        return Scorer(self.context.executor, scatter([Targets(cells.values, weights)]), predict)

    def model(
        self, optimizer: Optimizer[DensePoint], point: DensePoint, choice: Choice
    ) -> LinearModel:
        flat, intercept = self.coefficients(point.w)
        return LinearModel(flat.reshape(self.design.shape), intercept, point.spectrum)

    def space(self) -> Space[Choice]:
        design = self.design
        noise = float(design.y @ design.y / self.mass) ** 0.5 or 1.0
        reach = sum(side**0.5 for side in design.shape) if len(design.shape) == 2 else 3.0
        size = min(design.shape)
        typical = noise * (self.mass / (design.curvature * size)) ** 0.5
        edge = noise * (weight_unit(self.mass, self.n_observed) * design.curvature) ** 0.5 * reach
        scales = ProblemScales(size, design.curvature, edge, typical)
        return Space(self.context.settings, Choice, scales, {})


ENTRY = Entry(None, Choice, LinearModel)
