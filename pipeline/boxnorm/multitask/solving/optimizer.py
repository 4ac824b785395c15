"""Multitask learning as the solver's loop sees it."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from boxnorm.execution import Sharded
from boxnorm.linalg.factors import Array, block_diagonal
from boxnorm.linalg.subspace import orthonormal, principal_axes, singular_values
from boxnorm.losses.huber import Excess
from boxnorm.multitask.solving import passes
from boxnorm.multitask.solving.directions import Directions
from boxnorm.multitask.solving.examples import Examples
from boxnorm.multitask.solving.passes import DualSums, Scored
from boxnorm.multitask.solving.point import TaskPoint
from boxnorm.norms import Penalty
from boxnorm.solver.duality import relative_gap
from boxnorm.solver.optimizer import Inspection, Outline, backtrack

RESOLUTION = 1e-7  # of a singular value that comes from a Gram matrix, beside the largest
MAX_NEWTON_STEPS = 60
CG_STEPS, WIDE_CG_STEPS = 10, 3  # in a refinement
ONE = np.ones((1, 1))


@dataclass(frozen=True)
class Gradient:
    state: Sharded[Scored]
    rows: Sharded[Array]
    sums: DualSums


class MultitaskOptimizer:
    """Minimises the loss + penalty(the tasks' differences from a mean task) + a ridge on that,
    + a ridge on the intercepts' differences from a common one, which `directions` holds.

    The tasks or the features are few enough for a Gram matrix, so every SVD here is exact.
    """

    def __init__(
        self, directions: Directions, penalty: Penalty, mean_ridge: float, delta: float | None
    ) -> None:
        self.directions, self.penalty, self.delta = directions, penalty, delta
        self.training = training = directions.training
        self.executor, self.examples, self.loss = (
            training.executor,
            directions.examples,
            training.loss,
        )
        self.mean_ridge = max(mean_ridge, self.loss.least_ridge)
        energy, nonzero = self.executor.total(target_sizes, self.examples)
        self.energy = energy if nonzero else None
        # With many features a product costs about as much as solving the tasks again.
        self.cg_steps = WIDE_CG_STEPS if directions.is_diagonal else CG_STEPS

    def in_double_precision(self) -> None:
        """It is in double precision already."""

    def start(self, warm: TaskPoint | None) -> TaskPoint:
        training = self.training
        if warm is not None and warm.owner is training:
            # Under Huber's loss its own examples still say what it predicts.
            return replace(warm, trail=(), examples=warm.examples if self.delta else self.examples)
        return self._blank(Outline(np.zeros(0), np.zeros((training.size + 1, 1))))

    def inspect(self, point: TaskPoint, careful: bool = False) -> Inspection[TaskPoint]:
        """The residuals are a dual point only once the mean task and intercepts are solved for."""
        point, before = self._with_working_values(point)
        state, slope = self.executor.update(
            passes.score, point.examples, point.tasks, point.rotation, point.directions, 1
        )
        at, ridge = (state, slope, point.directions), np.array([self.mean_ridge])
        # A step on a quadratic leaves about accuracy^2 of what it gains.
        accuracy, enough = (1e-7, 1.0) if self.loss.is_quadratic else (1e-3, 1e-12)
        step, most = partial(self.directions.step, point.examples), 2 * self.training.size + 2
        # Under a ridge the dual allows for any mean task, so a costly one is only improved.
        is_rough = self.directions.is_diagonal and self.mean_ridge > self.loss.least_ridge
        if is_rough:
            at, _ = step(at, ridge, *((1e-3, 100) if careful else (0.1, self.cg_steps)))
        elif self.directions.is_diagonal:
            most *= 5
        for _ in range(MAX_NEWTON_STEPS):
            at, gain = step(at, ridge, accuracy, most, moves_mean=not is_rough)
            if not gain > enough * at[1].loss + 1e-30 * (self.energy or 0.0):
                break
        state, slope, directions = at
        point = replace(point, tasks=state, rotation=np.eye(1 + point.rank), directions=directions)
        value = self._value(point, slope.loss)
        args = point.examples, state, self.training.is_wide
        gradient = Gradient(state, *self.executor.update(passes.gradient, *args))
        excess = None
        if self.delta:
            scores = before, self._predictions(point)
            excess = self.executor.total(passes.excess, self.training.exact, *scores, self.delta)
        gap = relative_gap(value, self._dual_value(point, gradient, value, excess), self.energy)
        value += excess.loss if excess else 0.0
        return Inspection(point, value, gap, point.rank, False, gradient)

    def certify(self, inspection: Inspection[TaskPoint], tol: float) -> float:
        return inspection.gap

    def needs_prox_step(self, point: TaskPoint, grew: bool) -> bool:
        return grew and point.rank < min(self.training.size, self.training.n_tasks)

    def prox_step(self, inspection: Inspection[TaskPoint], alone: bool) -> TaskPoint:
        point, gradient = inspection.point, inspection.gradient
        assert isinstance(gradient, Gradient)

        def attempt(step: float) -> tuple[TaskPoint, float]:
            values, axes = axes_after_step(point, gradient.sums, step)
            spectrum = self.penalty.prox(values, step)
            kept = spectrum > 0
            shrink, axes = spectrum[kept] / values[kept], axes[:, kept]
            args = gradient.state, gradient.rows, point.right, step, shrink, axes
            tasks, sums = self.executor.update(passes.try_step, point.examples, *args)
            directions = np.column_stack([point.mean, axes])
            moved = replace(
                point,
                tasks=tasks,
                rotation=np.eye(1 + len(shrink)),
                directions=directions,
                spectrum=spectrum[kept],
            )
            return moved, sums[0] / sums[1] if sums[1] else 0.0

        moved, step = backtrack(attempt, point.step)
        return replace(moved or point, step=step, value=np.inf)

    def refine(self, point: TaskPoint) -> TaskPoint:
        """Solve the tasks, and then the directions. This is an EM algorithm, which is slow while a
        component fades. So every third step starts from where the last two were heading, if that
        ends lower: Varadhan and Roland's SQUAREM (2008), on the small side alone.
        """
        # Objectives of different working values cannot be compared, so then none is extrapolated.
        if len(point.trail) < 4 or point.value == np.inf or self.delta:
            point = self._with_working_values(point)[0]
            new = self._alternate(point)
            return replace(new, trail=(*point.trail[-2:], point.root, new.root))
        roots, basis = [*point.trail, point.root], None
        if self.training.is_wide:  # the same, in coordinates of the few directions that occur
            basis = orthonormal(np.hstack(roots), np.zeros((len(point.right), 0)))
            roots = [basis.T @ root for root in roots]
        moduli = [root @ root.T for root in roots]
        first = moduli[1] - moduli[0]
        bend = moduli[3] - moduli[2] - first
        reach = float(np.linalg.norm(first) / (np.linalg.norm(bend) or np.inf))
        while reach > 1.5:
            ahead = moduli[4] + 2 * (reach - 1) * first + (reach**2 - 1) * bend
            values, axes = np.linalg.eigh(ahead)
            kept = np.flatnonzero(values > RESOLUTION * values[-1])[::-1][: point.rank]
            axes = axes[:, kept] if basis is None else basis @ axes[:, kept]
            rotation = point.rotation @ block_diagonal(ONE, point.right.T @ axes)
            directions = np.column_stack([point.mean, axes])
            new = self._alternate(
                replace(point, rotation=rotation, directions=directions, spectrum=values[kept])
            )
            if len(kept) and new.value <= point.value:
                return replace(new, trail=())
            reach /= 4
        return replace(self._alternate(point), trail=())

    def _alternate(self, point: TaskPoint) -> TaskPoint:
        """Solve every task on the current directions, and then the directions for those tasks."""
        if not point.rank:
            return point
        ridge = self.penalty.ridge(point.spectrum)
        args = point.tasks, point.rotation, point.directions, ridge
        tasks, gram = self.executor.update(passes.solve_tasks, point.examples, *args)

        # What the tasks have in common moves to the mean task, as far as that lowers the penalty.
        gauge = np.eye(len(gram))
        if self.directions.has_mean:
            pull = ridge * gram[0, 1:] - self.mean_ridge * point.mean @ point.right
            gauge[0, 1:] = -pull / (ridge * gram[0, 0] + self.mean_ridge)
        spectrum, axes = principal_axes((gauge.T @ gram @ gauge)[1:, 1:], RESOLUTION)
        rotation = gauge @ block_diagonal(ONE, axes / spectrum)
        mean = point.mean - point.right @ gauge[0, 1:]
        directions = np.column_stack([mean, point.right @ (axes * spectrum)])

        state, slope = self.executor.update(
            passes.score, point.examples, tasks, rotation, directions, 1 + len(spectrum)
        )
        ridge = np.append(self.mean_ridge, self.penalty.ridge(spectrum))
        (state, slope, directions), _ = self.directions.step(
            point.examples, (state, slope, directions), ridge, 0.1, most=self.cg_steps
        )
        new = self._orthogonalized(point, state, directions)
        return replace(new, value=self._value(new, slope.loss))

    def extrapolate(self, point: TaskPoint, previous: TaskPoint, momentum: float) -> TaskPoint:
        shares, points = [1 + momentum, -momentum], (point, previous)
        rights, basis = [p.right for p in points], None
        if self.training.is_wide:
            basis = orthonormal(np.hstack(rights), np.zeros((len(point.right), 0)))
            rights = [basis.T @ right for right in rights]
        mixes = [
            share * p.rotation @ block_diagonal(ONE, right.T)
            for share, p, right in zip(shares, points, rights, strict=True)
        ]
        tasks, gram = self.executor.update(passes.mix, mixes, shares, point.tasks, previous.tasks)
        spectrum, axes = principal_axes(gram[1:, 1:], RESOLUTION)
        mean = shares[0] * point.mean + shares[1] * previous.mean
        directions = np.column_stack([mean, axes if basis is None else basis @ axes])
        return replace(
            point,
            tasks=tasks,
            rotation=block_diagonal(ONE, axes),
            directions=directions,
            spectrum=spectrum,
        )

    def threshold(self, point: TaskPoint, rank: int) -> TaskPoint:
        return point.truncated(rank)

    def recover(self, outline: Outline) -> TaskPoint:
        if len(outline.directions) != self.training.size + 1:  # as of a fold with other landmarks
            return self.start(None)
        return self._alternate(self._blank(outline))

    def _predictions(self, point: TaskPoint) -> Sharded[Array]:
        args = point.examples, point.tasks, point.rotation, point.directions
        return self.executor.derive(passes.predictions, self.training.exact, *args)

    def _with_working_values(self, point: TaskPoint) -> tuple[TaskPoint, Sharded[Array] | None]:
        """Under Huber's loss, the point with fresh working values, and the scores behind them."""
        if not self.delta:
            return point, None
        training, scores = self.training, self._predictions(point)
        ridge = self.directions.intercept_ridge if training.shrinks else None
        args = training.exact, scores, self.delta, ridge
        examples, _ = self.executor.update(passes.with_working_values, *args)
        return replace(point, examples=examples), scores

    def _blank(self, outline: Outline) -> TaskPoint:
        """The point with these directions, on which no task has a loading yet."""
        training, width = self.training, 1 + len(outline.spectrum)
        step = training.n_tasks * training.size / (self.directions.trace or 1.0)
        tasks, _ = self.executor.update(passes.blank, self.examples, width)
        return TaskPoint(
            tasks,
            np.eye(width),
            outline.directions,
            outline.spectrum,
            step,
            training,
            self.examples,
        )

    def _value(self, point: TaskPoint, loss: float) -> float:
        mean, common = point.mean[:-1], point.mean[-1]
        ridges = self.mean_ridge * (mean @ mean) + self.loss.least_ridge * common**2
        return loss + self.penalty.value(point.spectrum) + float(ridges) / 2

    def _orthogonalized(
        self, point: TaskPoint, tasks: Sharded[Scored], directions: Array
    ) -> TaskPoint:
        """The SVD, when the loadings are orthonormal and the directions carry the spectrum."""
        right, spectrum, mixing = np.linalg.svd(directions[:, 1:], full_matrices=False)
        kept = spectrum > max(RESOLUTION * spectrum.max(initial=0.0), 1e-100)
        rotation = block_diagonal(ONE, mixing[kept].T * spectrum[kept])
        directions = np.column_stack([directions[:, 0], right[:, kept]])
        return replace(
            point, tasks=tasks, rotation=rotation, directions=directions, spectrum=spectrum[kept]
        )

    def _dual_value(
        self, point: TaskPoint, gradient: Gradient, value: float, excess: Excess | None
    ) -> float:
        sums = gradient.sums
        if sums.rows:
            m = np.vstack([rows for _, rows in sums.rows])
            gram = m @ m.T
        else:
            gram = sums.gram[:-1, :-1]
        if not np.isfinite(gram).all():
            return np.nan
        s = singular_values(gram)[: self.training.n_tasks]
        total, ridges, slope = sums.cross[0], 0.0, sums.squares
        if self.directions.has_mean and self.mean_ridge:
            ridges, slope = float(total @ total) / self.mean_ridge, slope + total @ point.mean
        if self.loss.is_quadratic:
            # The slope is residual . y, with y = residual + scores. The unpenalised terms are
            # orthogonal to the residual, and would only add rounding as large as they are.
            slope += np.sum(sums.cross[1:] * point.right.T)
            if excess:
                return excess.dual_value(
                    self.penalty, s, float(slope), sums.squares + ridges, value
                )
            return self.penalty.dual_value(s, float(slope), sums.squares + ridges)
        # The entropy has no closed form along the ray, so scale back only if the penalty needs it.
        scale = self.penalty.dual_scale(s, 1e200, 1e200)
        ridges += sums.totals + sums.common**2 / self.loss.least_ridge
        entropy = self.executor.total(passes.entropy, point.examples, gradient.state, scale)
        return entropy - self.penalty.conjugate(scale * s) - scale**2 * ridges / 2


def axes_after_step(point: TaskPoint, sums: DualSums, step: float) -> tuple[Array, Array]:
    """The singular values and right vectors of W + step * M, from the short side's Gram matrix."""
    if sums.rows:
        moved = np.vstack([own[:, 1:] @ point.right.T + step * m for own, m in sums.rows])
        values, left = principal_axes(moved @ moved.T, RESOLUTION)
        return values, moved.T @ (left / values)
    own, cross = (point.right * point.spectrum**2) @ point.right.T, point.right @ sums.cross[1:]
    return principal_axes(own + step * (cross + cross.T) + step**2 * sums.gram, RESOLUTION)


def target_sizes(examples: Examples) -> tuple[float, int]:
    """The targets' weighted sum of squares, and how many of them count and are not 0."""
    if not examples.loss.is_quadratic:
        return float(examples.c.sum()), len(examples.y)
    return float(examples.c @ examples.y**2), int(np.count_nonzero(examples.y[examples.c > 0]))
