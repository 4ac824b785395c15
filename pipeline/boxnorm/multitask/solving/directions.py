"""Newton steps for the directions, which all tasks share, while the tasks' loadings stay fixed.

This is one coupled system over all tasks. Conjugate gradients solve it, preconditioned by what it
would be if every task's features had the same covariance. That takes out the features' scales and
correlations, which plain gradient steps crawl over. For sparse features, and for those that are
too many for a covariance or for the examples to estimate it, only its diagonal is used.
"""

from functools import cached_property

import numpy as np

from boxnorm.execution import Sharded
from boxnorm.linalg.conjugate_gradients import conjugate_gradients
from boxnorm.linalg.factors import Array, reciprocal
from boxnorm.linalg.sparse_rows import column_squares
from boxnorm.multitask.solving import passes
from boxnorm.multitask.solving.examples import Examples
from boxnorm.multitask.solving.passes import Scored, Slope
from boxnorm.multitask.solving.training import FEW_FEATURES, MAX_SHORT_SIDE, TaskTraining

Position = tuple[Sharded[Scored], Slope, Array]  # the blocks' state, its slope, and the directions


class Directions:
    def __init__(self, training: TaskTraining, has_mean: bool, intercept_ridge: float) -> None:
        self.training, self.has_mean, self.intercept_ridge = training, has_mean, intercept_ridge
        self.examples = training.examples
        if training.shrinks:
            self.examples = training.executor.derive(
                Examples.shrunk, training.examples, intercept_ridge
            )
        most = max(min(training.n_observed // 2, MAX_SHORT_SIDE), 3 * FEW_FEATURES)
        self.is_diagonal = training.is_sparse or training.size > most
        if self.is_diagonal:
            diagonal, squares = training.executor.total(diagonal_moments, self.examples)
            diagonal = diagonal * (diagonal > 1e-13 * squares)  # the rest is rounding
            self.variances, self.trace = diagonal[:-1] / training.mass, float(diagonal[:-1].sum())
            self.common_variance = float(diagonal[-1]) / training.mass
            return
        gram, squares = training.executor.total(second_moments, self.examples)
        self.gram, self.squares = gram[:-1, :-1], squares[:-1]
        self.trace = float(self.gram.trace())
        self.common_variance = float(gram[-1, -1]) / training.mass
        variances, self.axes = np.linalg.eigh(self.gram / training.mass)
        self.variances = np.maximum(variances, 0.0)

    @cached_property
    def _pseudo_inverse(self) -> Array:
        """Of the covariance, blind to what collinear features leave open, whatever their units."""
        # What centring leaves of a feature that is constant in each task is rounding.
        scale = np.sqrt(reciprocal(self.gram.diagonal() + 1e-14 * self.squares))
        variances, axes = np.linalg.eigh(self.gram * np.outer(scale, scale))
        kept = variances > 1e-12
        half = axes[:, kept] / np.sqrt(variances[kept]) * scale[:, None]
        return self.training.mass * half @ half.T

    def step(
        self,
        examples: Sharded[Examples],
        at: Position,
        ridge: Array,
        accuracy: float,
        most: int,
        moves_mean: bool = True,
    ) -> tuple[Position, float]:
        """One damped step on the first len(ridge) directions, and about twice what it saved."""
        training, (state, slope, directions), width = self.training, at, len(ridge)
        executor = training.executor
        ridges = np.tile(ridge, (len(directions), 1))
        ridges[-1] = training.loss.least_ridge
        inverse = reciprocal(self.variances[:, None] * slope.masses + ridge)
        common_inverse = reciprocal(self.common_variance * slope.masses[0] + ridges[-1, 0])

        def precondition(x: Array) -> Array:
            """It is 0 on the entries that have to stay 0."""
            out = np.zeros_like(x)
            if self.is_diagonal:
                out[:-1] = x[:-1] * inverse
            else:
                out[:-1] = self.axes @ (self.axes.T @ x[:-1] * inverse)
            out[-1, 0] = common_inverse * x[-1, 0]
            if not (self.has_mean and moves_mean):
                out[:-1, 0] = 0
            elif not (ridge[0] or self.is_diagonal):
                out[:-1, 0] = self._pseudo_inverse @ x[:-1, 0] / slope.masses[0]
            return out

        def times(delta: Array) -> Array:
            return executor.total(passes.hessian_times, examples, state, delta) + ridges * delta

        def cost(loss: float, moved: Array) -> float:
            return loss + float(np.sum(moved[:, :width] ** 2 * ridges)) / 2

        pull = slope.pull - ridges * directions[:, :width]
        delta = conjugate_gradients(times, pull, precondition, accuracy, most)
        for halvings in range(passes.MAX_HALVINGS):
            moved, length = directions.copy(), 0.5**halvings
            moved[:, :width] += length * delta
            new, new_slope = executor.update(passes.advance, examples, state, delta, length)
            if training.loss.is_quadratic or cost(new_slope.loss, moved) <= cost(
                slope.loss, directions
            ) * (1 + 1e-13):
                return (new, new_slope, moved), float(np.sum(pull * delta)) + slope.intercept_gain
        return at, 0.0


def second_moments(examples: Examples) -> tuple[Array, Array]:
    """X' diag(c) X once the tasks' intercepts follow, and its diagonal before any centring."""
    x = examples.dense
    if examples.has_intercept:
        taken = 1 - np.sqrt(1 - examples.own_shares(examples.intercept_ridge))
        x = x - (taken[:, None] * examples.feature_means())[examples.task]
    half = x * np.sqrt(examples.c)[:, None]
    gram = half.T @ half
    return gram, gram.diagonal() + examples.masses @ examples.centres**2


def diagonal_moments(examples: Examples) -> tuple[Array, Array]:
    """The diagonal of that matrix, and the same before any centring."""
    squares = diagonal = column_squares(examples.x, examples.c)
    if examples.has_intercept:
        taken = examples.masses * examples.own_shares(examples.intercept_ridge)
        diagonal = squares - taken @ examples.feature_means() ** 2
    return diagonal, squares + examples.masses @ examples.centres**2
