"""What a block of tasks does in each round. These change no argument.

Task t's coefficients are directions @ loadings[t]. `directions` is (features + 1, width), with the
mean task first, and `loadings` is (tasks, width). A residual is minus the loss's slope in a score.
"""

from dataclasses import dataclass, replace

import numpy as np

from boxnorm.execution import Summed
from boxnorm.linalg.factors import Array, reciprocal
from boxnorm.linalg.kernels.groups import newton_steps, row_products
from boxnorm.losses.huber import Excess, working_values
from boxnorm.losses.pointwise import Squared
from boxnorm.multitask.solving.examples import Examples

MAX_HALVINGS = 30


@dataclass(frozen=True)
class Tasks:
    """A block's share of a point. The first column of `loadings` is ones, for the mean task."""

    loadings: Array
    intercepts: Array


@dataclass(frozen=True)
class Scored(Tasks):
    """The same, with each example's score, and its weighted residual and curvature."""

    scores: Array
    residual: Array
    curvature: Array


@dataclass
class Slope(Summed):
    """The loss, its gradient in the directions once the intercepts follow, and its stiffness."""

    loss: float
    pull: Array
    masses: Array  # the curvatures, summed with each loading's square
    intercept_gain: float  # twice what a Newton step on the intercepts alone would save


def blank(examples: Examples, width: int) -> tuple[Tasks, None]:
    return Tasks(np.eye(1, width).repeat(len(examples), axis=0), np.zeros(len(examples))), None


def mix(mixes: list[Array], shares: list[float], *parts: Tasks) -> tuple[Tasks, Array]:
    """The sum of some points' tasks on new directions, and the Gram matrix of their loadings."""
    loadings = np.sum(
        [part.loadings @ rotation for part, rotation in zip(parts, mixes, strict=True)], axis=0
    )
    return Tasks(
        loadings, shares @ np.array([part.intercepts for part in parts])
    ), loadings.T @ loadings


def solve_tasks(
    examples: Examples, tasks: Tasks, rotation: Array, directions: Array, ridge: Array
) -> tuple[Tasks, Array]:
    """A Newton step for each task's intercept and loadings, which is exact for the squared loss.

    Also returns the Gram matrix of the new loadings.
    """
    loss, y, c, task = examples.loss, examples.y, examples.c, examples.task
    at, x = tasks.loadings @ rotation, examples.x @ directions
    shared = x[:, 0].copy()
    at[:, 0], x[:, 0] = tasks.intercepts, examples.has_intercept
    ridge = np.append(examples.intercept_ridge, ridge)
    scores = shared + row_products(examples.indptr, x, at)
    residual, curvature = loss.derivatives(scores, y)
    centred = loss.centred(x, curvature)
    steps = newton_steps(examples.indptr, centred, c * residual, c * curvature, ridge, at)
    if not loss.is_quadratic:
        change, length = row_products(examples.indptr, x, steps), np.zeros(len(at))

        def costs() -> Array:
            losses = examples.sums(c * loss.value(scores + length[task] * change, y))
            return losses + (at + length[:, None] * steps) ** 2 @ ridge / 2

        before, length[:] = costs() * (1 + 1e-13), 1
        for _ in range(MAX_HALVINGS):
            if not (worse := costs() > before).any():
                break
            length[worse] /= 2
        steps *= length[:, None]
    at += steps
    intercepts, at[:, 0] = at[:, 0].copy(), 1
    return Tasks(at, intercepts), at.T @ at


def score(
    examples: Examples, tasks: Tasks, rotation: Array, directions: Array, width: int
) -> tuple[Scored, Slope]:
    """The slope is in the first `width` directions."""
    loadings = tasks.loadings @ rotation
    scores = examples.scores(loadings @ directions.T) + tasks.intercepts[examples.task]
    return scored(examples, loadings, tasks.intercepts, scores, width)


def scored(
    examples: Examples, loadings: Array, intercepts: Array, scores: Array, width: int
) -> tuple[Scored, Slope]:
    """The state at these scores, and the slope in the first `width` directions."""
    loss, c, ridge = examples.loss, examples.c, examples.intercept_ridge
    residual, curvature = loss.derivatives(scores, examples.y)
    state = Scored(loadings, intercepts, scores, c * residual, c * curvature)
    follow = intercept_steps(examples, state, state.residual, -ridge * intercepts)
    pull = (
        examples.per_task(state.residual - state.curvature * follow[examples.task]).T
        @ loadings[:, :width]
    )
    value = c @ loss.value(scores, examples.y) + ridge / 2 * intercepts @ intercepts
    stiffness = examples.masses if loss.is_quadratic else examples.sums(state.curvature)
    gain = follow**2 @ (stiffness + ridge)
    return state, Slope(float(value), pull, stiffness @ loadings[:, :width] ** 2, float(gain))


def intercept_steps(
    examples: Examples, state: Scored, residual: Array, pull: Array | float
) -> Array:
    """Each intercept's Newton step: (sum residual + pull) / (sum curvature + ridge)."""
    if not examples.has_intercept:
        return np.zeros(len(examples))
    stiffness = examples.sums(state.curvature) + examples.intercept_ridge
    return (examples.sums(residual) + pull) * reciprocal(stiffness)


def hessian_times(examples: Examples, state: Scored, delta: Array) -> Array:
    """The loss's Hessian in the directions, with the intercepts following, times `delta`."""
    loadings = state.loadings[:, : delta.shape[1]]
    change = examples.loss.centred(examples.scores(loadings @ delta.T), state.curvature)
    if not examples.loss.is_quadratic:
        change -= intercept_steps(examples, state, state.curvature * change, 0.0)[examples.task]
    return examples.per_task(state.curvature * change).T @ loadings


def advance(examples: Examples, state: Scored, delta: Array, length: float) -> tuple[Scored, Slope]:
    """Move the directions by length * delta, and the intercepts with them."""
    change = examples.scores(state.loadings[:, : delta.shape[1]] @ delta.T)
    pull = -examples.intercept_ridge * state.intercepts
    follow = intercept_steps(examples, state, state.residual - state.curvature * change, pull)
    scores = state.scores + length * (change + follow[examples.task])
    return scored(examples, state.loadings, state.intercepts + length * follow, scores, width=1)


@dataclass
class DualSums(Summed):
    """For M, the matrix whose row t is X_t' times task t's weighted residuals.

    Its last column, that of the common intercept, is summed as `common` and then set to 0.
    """

    gram: Array  # M' M, unless W is wide
    rows: list[tuple[Array, Array]]  # if it is, each block's loadings and its rows of M
    cross: Array  # loadings' M
    common: float
    squares: float  # residual . residual / c
    totals: (
        float  # the sum of the squares of each task's summed residuals, over the intercepts' ridge
    )


def gradient(examples: Examples, state: Scored, is_wide: bool) -> tuple[Array, DualSums]:
    """M, (tasks, features + 1), whose row t is X_t' times its residuals; and the dual's sums."""
    residual = state.residual
    m, totals = examples.per_task(residual), 0.0
    common, m[:, -1] = float(m[:, -1].sum()), 0
    squares = float(residual @ (residual * reciprocal(examples.c)))
    if examples.has_intercept:
        totals = float(np.sum(examples.sums(residual) ** 2)) / examples.intercept_ridge
    gram, rows = (np.zeros(0), [(state.loadings, m)]) if is_wide else (m.T @ m, [])
    return m, DualSums(gram, rows, state.loadings.T @ m, common, squares, totals)


def predictions(
    exact: Examples, fitted: Examples, tasks: Tasks, rotation: Array, directions: Array
) -> Array:
    """Of the `exact` examples, by tasks that were fitted to other targets of theirs."""
    coefficients = tasks.loadings @ rotation @ directions.T
    intercepts = fitted.intercepts(tasks.intercepts, coefficients)
    coefficients[:, -1] = 0
    return exact.scores(coefficients) + intercepts[exact.task]


def with_working_values(
    exact: Examples, scores: Array, delta: float, intercept_ridge: float | None
) -> tuple[Examples, None]:
    """The examples for the solver under Huber's loss. With no ridge, the intercepts are free."""
    working = replace(exact, y=working_values(scores, exact.y, delta))
    working = working.prepared(shrinks=intercept_ridge is not None, condenses=False)
    return working if intercept_ridge is None else working.shrunk(intercept_ridge), None


def excess(exact: Examples, before: Array, now: Array, delta: float) -> Excess:
    """For the working values at the scores `before`, and the residuals of those `now`."""
    working = working_values(before, exact.y, delta)
    return Excess.of(exact.y - working, exact.c * (working - now), exact.c * delta)


def entropy(examples: Examples, state: Scored, scale: float) -> float:
    """A logistic loss's part of the dual value, sum c H(y - scale * residual / c)."""
    loss, c = examples.loss, examples.c
    assert not isinstance(loss, Squared)
    return float(c @ loss.entropy(scale * state.residual / c, examples.y))


def try_step(
    examples: Examples,
    state: Scored,
    m: Array,
    right: Array,
    step: float,
    shrink: Array,
    axes: Array,
) -> tuple[Tasks, tuple[float, float]]:
    """The loadings on `axes` after a prox step; the loss's curvature and the squared length."""
    old = state.loadings[:, 1:] @ right.T
    loadings = (old + step * m) @ (axes * shrink)
    move = loadings @ axes.T - old
    change = examples.scores(move)
    curvature = examples.loss.most_curvature * float(examples.c @ change**2)
    tasks = Tasks(np.column_stack([np.ones(len(old)), loadings]), state.intercepts)
    return tasks, (curvature, float(np.sum(move**2)))
