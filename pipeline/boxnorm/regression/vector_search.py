"""The search for a vector's lam and k together.

Half the squared k-support norm is the maximum over t of sum h(w) - k t^2 / 2, where h(w) is t |w|
up to t and (w^2 + t^2) / 2 beyond. So a w that minimises the loss plus lam * sum h(w) solves the
k-support problem for this lam and k = sum min(|w| / t, 1). That penalty is separable, so coordinate
descent applies. The search moves in the level lam * t and in lam, and reads k off the solutions.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import cast

import numpy as np

from boxnorm.linalg.factors import Array
from boxnorm.metrics.weights import weight_unit
from boxnorm.norms import Penalty
from boxnorm.regression.kernels import coordinate_descent
from boxnorm.regression.measurements import StandardizedColumns
from boxnorm.regression.optimizer import DensePoint, RegressionOptimizer
from boxnorm.regression.problem import HeldOut, RegressionProblem
from boxnorm.search.choice import Choice
from boxnorm.search.fixed_level import FixedLevel
from boxnorm.search.folds import FEW, MANY
from boxnorm.search.line_search import Axis
from boxnorm.search.space import Position, Space
from boxnorm.search.strategy import Strategy
from boxnorm.search.trials import Trial
from boxnorm.settings import AUTO
from boxnorm.settings.supervised import MatrixSettings, VectorSettings
from boxnorm.solver.optimizer import Start

TOL, MAX_SWEEPS = 1e-5, 300  # of coordinate descent in a trial
MAX_DOUBLINGS = 12  # of lam, from where the fit stops being the lasso's
NEAR_TIE = 3.0  # standard errors of the validation error
STABILITY, MAX_WEIGHT = 0.06, 1.5  # of the coefficients' variance; chosen on simulations


def is_searched_by_level(settings: MatrixSettings) -> bool:
    """Whether lam and any k of a vector's k-support norm or lasso are left open."""
    return (
        isinstance(settings, VectorSettings)
        and settings.norm in ("k-support", "trace")
        and settings.lam == settings.k == AUTO
    )


def with_five_folds(settings: MatrixSettings, count: int) -> MatrixSettings:
    """These trials cost little, and the choice of k needs every example to validate."""
    is_open = settings.cv == AUTO and settings.refit and settings.split_by is None
    return replace(settings, cv=5) if is_open and FEW <= count < MANY else settings


class VectorSpace(Space[Choice]):
    """The coordinate lam is the level, over the least one that leaves no coefficient.

    The coordinate k is the penalty's lam over the loss's curvature. At 0 the fit is the lasso's.
    """

    starts = Space.starts | {"lam": 0.25, "k": 0.0}

    def __init__(self, problem: "VectorProblem") -> None:
        scales, design = problem.scales(), problem.design
        edge = float(np.abs(design.adjoint(design.y)).max()) or scales.edge
        super().__init__(problem.context.settings, Choice, replace(scales, edge=edge), {})
        self.variances = problem.standardized.curvatures / problem.mass  # of the features
        self.count = problem.mass / weight_unit(problem.mass, problem.n_observed)

    def choice(self, position: Position) -> tuple[Choice, Penalty]:
        """With a k, the choice has the penalty's lam, and its k is known once it is `solved`."""
        if position["k"] is None:
            return super().choice(position)
        choice, level = super().choice(position | {"k": 1.0})
        return replace(choice, lam=position["k"] * self.scales.curvature), level

    def solved(self, choice: Choice, penalty: FixedLevel, points: Sequence[Start]) -> Choice:
        thetas = [point.spectrum * (choice.lam / penalty.lam) for point in points]
        k = sum(np.minimum(theta, 1.0).sum() for theta in thetas) / max(len(points), 1)
        return replace(choice, k=float(k)) if k > 1 else super().solved(choice, penalty, points)


class VectorStrategy(Strategy):
    """From the lasso towards larger k, with the best level for each, until the error has risen.

    Among correlated features, very different coefficients predict about equally well. So of the
    trials that nearly tie, it takes the one with the least

        squared validation error + weight * variance of the coefficients

    where the jackknife estimates the variance from the folds. That favours a larger k where it
    makes the coefficients more certain. The weight grows with the features' `redundancy`. It is
    about 0 for independent ones, where the validation error measures the coefficients' error too.
    """

    space: VectorSpace
    level = Axis("lam", step=1.4, low=1e-5, high=2.0)
    limit: float | None = None  # the highest error of a near-tie, once the lowest is known
    weight = 0.0  # of the coefficients' variance

    def tune(self) -> None:
        # The relative standard error of an RMSE on n normal errors is 1 / sqrt(2 n).
        luck = (2 * self.space.count) ** -0.5
        self.worthwhile, tie = luck / 10, 1 + NEAR_TIE * luck
        if self.space.scales.size > self.space.count:  # low levels interpolate, and gain by luck
            self.level = replace(self.level, slow_below=0.05)
        self.along(self.level)
        if "k" not in self.auto or not self.best.spectrum:
            return
        try:
            self.raise_k(bests := [self.best], tie)
        finally:  # even if time is up
            self.limit = tie * min(trial.error for trial in bests)
            redundancy = max(self.redundancy(trial, bests[0]) for trial in bests)
            self.weight = min(STABILITY * max(redundancy - 1, 0.0), MAX_WEIGHT)
            self.best = min(bests, key=self.cost)
        if self.best is not bests[0]:
            self.along(self.level, shrink=0.6)

    def raise_k(self, bests: list[Trial], tie: float) -> None:
        """Doubles lam, and adds the best trial at each value to `bests`."""
        scales, lasso = self.space.scales, self.best
        lam = lasso.position["lam"] * scales.edge / lasso.spectrum[0] / scales.curvature
        for _ in range(MAX_DOUBLINGS):
            self.best = self.attempt({"k": (lam := 2 * lam)})
            self.along(self.level)
            bests.append(self.best)
            if self.best.error > tie * min(trial.error for trial in bests):
                return

    def redundancy(self, one: Trial, other: Trial) -> float:
        """The squared distance between two fits' coefficients, over that between their predictions.

        It is about 1 for independent features. It is 1 / (1 - r) if one fit only moves weight
        between two features with correlation r.
        """
        moves = coefficients(one) - coefficients(other)
        scorers = (cast(HeldOut, fold.scorer) for fold in self.trials.folds)
        seen = sum(map(HeldOut.signal, scorers, moves))
        return float(np.sum(moves**2 @ self.space.variances)) / seen if seen else 1.0

    def cost(self, trial: Trial) -> float:
        if self.limit is None:
            return trial.error
        ws = coefficients(trial)
        variance = (len(ws) - 1) * float(ws.var(axis=0) @ self.space.variances)
        cost = (trial.error**2 + self.weight * variance) ** 0.5
        return cost if trial.error <= self.limit else 1e6 * cost


def coefficients(trial: Trial) -> Array:
    """The solver's w on each fold, (folds, features)."""
    return np.array([cast(DensePoint, point).w for point in trial.points])


class TrialOptimizer(RegressionOptimizer):
    """Starts at the solution, by coordinate descent, and so leaves nothing for further steps."""

    def __init__(self, problem: "VectorProblem", level: Penalty, lam: float) -> None:
        super().__init__(problem.design, level)
        self.problem, self.lam = problem, lam

    def start(self, warm: DensePoint | None) -> DensePoint:
        (z, y), point = self.problem.compressed, super().start(warm)
        data = *z.X.arrays, z.shift, z.scale, z.curvatures, z.c, y
        start = np.where(z.curvatures, point.w, 0.0)
        w = coordinate_descent(*data, start, self.penalty.lam, self.lam, TOL, MAX_SWEEPS)
        return DensePoint.of(w, point.step)

    def needs_prox_step(self, point: DensePoint, grew: bool) -> bool:
        return False

    def refine(self, point: DensePoint) -> DensePoint:
        return point


class VectorProblem(RegressionProblem):
    """For settings that are searched by level. The final fit is solved and certified as usual."""

    strategy = VectorStrategy
    trial_rounds = 1
    standardized: StandardizedColumns

    @cached_property
    def compressed(self) -> tuple[StandardizedColumns, Array]:
        return self.standardized.compressed(self.y)

    def space(self) -> VectorSpace:
        return VectorSpace(self)

    def optimizer(self, choice: Choice, penalty: Penalty | None = None) -> RegressionOptimizer:
        if penalty is None:
            return super().optimizer(choice)
        return TrialOptimizer(self, penalty, 0.0 if choice.k is None else choice.lam)
