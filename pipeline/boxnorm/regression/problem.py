"""One matrix or vector on one set of linear measurements, as the driver sees it."""

from typing import Self

import numpy as np

from boxnorm.data.blocks import Dataset, weights_of
from boxnorm.errors import NothingToTrainOn
from boxnorm.fitting.problem import Context, Problem
from boxnorm.fitting.registry import Entry
from boxnorm.fitting.result import Summary
from boxnorm.linalg.conjugate_gradients import Operator
from boxnorm.linalg.factors import Array
from boxnorm.metrics.pointwise import Errors, Targets
from boxnorm.metrics.weights import weight_cap, weight_histogram, weight_unit
from boxnorm.norms import Penalty
from boxnorm.regression.measurements import Measurements
from boxnorm.regression.model import LinearModel
from boxnorm.regression.optimizer import DensePoint, RegressionOptimizer
from boxnorm.search.choice import Choice
from boxnorm.search.space import ProblemScales, Space
from boxnorm.settings.supervised import FeatureSettings, MatrixSettings
from boxnorm.solver.optimizer import Optimizer


class RegressionProblem(Problem[DensePoint, Choice, LinearModel]):
    """The data are one task's examples, whose numbers pick the rows of X.

    The solver sees (X - shift) / scale and y - level, so its W is the user's times `scale`.
    """

    def __init__(self, X: Measurements, context: Context[MatrixSettings], data: Dataset) -> None:
        self.X, self.context, self.data = X, context, data
        settings, cells = context.settings, data.cells()
        if not len(cells):
            raise NothingToTrainOn("no measurements are left to train on")
        weights = weights_of(cells)
        self.n_observed, self.value_range = len(cells), float(np.ptp(cells.values))
        self.mass = float(weights.sum())
        self.weight_cap = weight_cap(weight_histogram(weights, len(weights)))
        self.level = float((weights / self.mass) @ cells.values) * settings.fit_intercept
        # Rows that do not train have a weight of 0, so that no fold needs a copy of X.
        self.c, self.y = np.bincount(cells.cols, weights, X.count), np.zeros(X.count)
        self.y[cells.cols] = cells.values - self.level
        scales = isinstance(settings, FeatureSettings) and settings.standardize
        self.standardized = X.standardized(self.c, settings.fit_intercept, scales)
        self.design = self.standardized.design(self.y)

    def coefficients(self, w: Array) -> tuple[Array, float]:
        """The user's flat W, and the intercept."""
        flat = w.ravel() / self.standardized.scale
        return flat, self.level - float(self.standardized.shift @ flat)

    def on(self, data: Dataset) -> Self:
        return type(self)(self.X, self.context, data)

    def describe(self) -> Summary:
        return Summary(n_rows=self.design.shape[0], n_cols=(*self.design.shape, 1)[1])

    def optimizer(self, choice: Choice, penalty: Penalty | None = None) -> RegressionOptimizer:
        return RegressionOptimizer(self.design, penalty or choice.penalty())

    def scorer(self, held_out: Dataset, validates: bool = False) -> "HeldOut":
        cells = held_out.cells()
        weights = np.minimum(weights_of(cells), self.weight_cap if validates else np.inf)
        return HeldOut(self, self.X.on_rows(cells.cols), Targets(cells.values, weights))

    def model(
        self, optimizer: Optimizer[DensePoint], point: DensePoint, choice: Choice
    ) -> LinearModel:
        flat, intercept = self.coefficients(point.w)
        return LinearModel(flat.reshape(self.design.shape), intercept, point.spectrum)

    def space(self) -> Space[Choice]:
        return Space(self.context.settings, Choice, self.scales(), {})

    def scales(self) -> ProblemScales:
        design = self.design
        noise = float(design.y @ design.y / self.mass) ** 0.5 or 1.0
        reach = sum(side**0.5 for side in design.shape) if len(design.shape) == 2 else 3.0
        size = min(design.shape)
        typical = noise * (self.mass / (design.curvature * size)) ** 0.5
        edge = noise * (weight_unit(self.mass, self.n_observed) * design.curvature) ** 0.5 * reach
        return ProblemScales(size, design.curvature, edge, typical)


class HeldOut:
    """Judges a problem's points on other examples. `measure` is w -> their X @ w."""

    def __init__(self, problem: RegressionProblem, measure: Operator, targets: Targets) -> None:
        self.problem, self.measure, self.targets = problem, measure, targets
        self.count = len(targets.values)

    def predict(self, w: Array) -> Array:
        flat, intercept = self.problem.coefficients(w)
        return self.measure(flat) + intercept

    def errors(self, point: DensePoint, ranks: list[int]) -> tuple[Errors, ...]:
        return tuple(self.targets.errors(self.predict(point.truncated(rank).w)) for rank in ranks)

    def signal(self, w: Array) -> float:
        """The mean square of what w adds to the predictions."""
        added = self.predict(w) - self.problem.level
        return float(np.average(added**2, weights=self.targets.weights))


ENTRY = Entry(None, Choice, LinearModel)
