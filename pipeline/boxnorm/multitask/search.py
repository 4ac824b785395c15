"""The settings that a multitask search may choose, their coordinates, and their order."""

from dataclasses import dataclass
from typing import ClassVar

from boxnorm.multitask.solving.training import TaskTraining
from boxnorm.norms import Penalty
from boxnorm.search.choice import Choice
from boxnorm.search.line_search import WORTHWHILE, Axis
from boxnorm.search.space import Position, ProblemScales, Space, precision_for
from boxnorm.search.strategy import MEAN_RIDGE, Strategy
from boxnorm.search.trials import Trial

INTERCEPT_RIDGE = Axis("intercept_ridge", step=4.0, low=1e-15, high=1e15, starts_flat=True)
MOSTLY_EXPLAINED = 0.1  # the share of the variance that is left
ROUGH_PRECISION = 1e-3  # with few examples for the features, far below a validation's own error
LEAST_CHANCE_ERROR = 1e-3  # an RMSE of probabilities


@dataclass(frozen=True, kw_only=True)
class TaskChoice(Choice):
    """The settings of a multitask fit."""

    intercept_ridge: float = 0.0


@dataclass(frozen=True)
class TaskScales(ProblemScales):
    noise: float = 1.0  # the spread that the intercepts leave of the targets
    intercept_ridge: float = (
        1.0  # a mixed model's, if that were all noise: its variance over theirs
    )
    has_few_examples: bool = False
    least_error: float = 0.0


class TaskSpace(Space[TaskChoice]):
    """With few examples for the features, the mean task or the others alone could fit them all.

    What counts is then how they share the fit. So the coordinate of `bias_ridge` is its ratio to
    the level, and a move in lam or a changes only how much is left as noise.
    """

    starts: ClassVar[Position] = Space.starts | {"intercept_ridge": 1.0}
    scales: TaskScales

    def choice(self, position: Position) -> tuple[TaskChoice, Penalty]:
        if "intercept_ridge" in self.auto:
            ridge = position["intercept_ridge"] * self.scales.intercept_ridge
            position = position | {"intercept_ridge": ridge}
        if "bias_ridge" in self.auto and self.scales.has_few_examples:
            level = position["lam"] if "lam" in self.auto else self.starts["lam"]
            level = min(level / (1 + position["a"]) if "a" in self.auto else level, 1.0)
            position = position | {"bias_ridge": position["bias_ridge"] * level}
        return super().choice(position)


class TaskStrategy(Strategy):
    axes = (*Strategy.axes, INTERCEPT_RIDGE)

    def cost(self, trial: Trial) -> float:
        """Where classes are separable, the error falls for as long as the coefficients grow."""
        assert isinstance(self.space, TaskSpace)
        return max(trial.error, self.space.scales.least_error)

    def along(self, axis: Axis, shrink: float = 1.0) -> float:
        """With few examples, the mean task goes from fitting them all to none within a step."""
        assert isinstance(self.space, TaskSpace)
        is_narrow = axis is MEAN_RIDGE and self.space.scales.has_few_examples
        return super().along(axis, shrink / 3 if is_narrow else shrink)

    def over_axes(self, level_is_stale: bool) -> None:
        """If the features explain most of the targets, the intercepts' ridge first falls with the
        noise. Far too high, it may cost no error, yet dwarf the rest of the objective and so
        loosen `tol`."""
        assert isinstance(self.space, TaskSpace)
        unexplained = (self.best.error / self.space.scales.noise) ** 2
        if "intercept_ridge" in self.auto and unexplained < MOSTLY_EXPLAINED:
            ridge = max(float(f"{unexplained:.1g}"), INTERCEPT_RIDGE.low)
            self.attempt({"intercept_ridge": ridge}, margin=-10 * WORTHWHILE)
        super().over_axes(level_is_stale)


def scales_of(training: TaskTraining) -> TaskScales:
    tasks, size, stiffness = training.n_tasks, training.n_coefficients, training.loss.most_curvature
    unit = training.weight_unit
    noise, ridge = 0.5, 1.0
    if training.loss.is_quadratic:
        noise = training.spread or 1.0
        free = 1 - training.n_seen_tasks / training.n_observed
        if training.has_intercept and free and training.target_energy:
            within = training.target_energy / (training.mass * free)
            between = max(training.spread**2 - within, 0.1 * within)
            noise, ridge = within**0.5, within / between
    elif training.has_outlying_weights:  # the other examples then weigh far less than `unit`
        ridge = min(training.weight_cap / 8 / unit, 1.0)
        noise *= ridge**0.5
    variance = training.feature_energy / (size * training.mass)
    variance = variance if variance > 1e-24 else 1.0
    per_task = variance * training.mass / tasks
    # Fewer examples than features bear on few directions, each with an example's squared length.
    has_few = training.has_few_examples
    per_example = variance * unit * (size if has_few else 1)
    return TaskScales(
        size=min(size, tasks),
        curvature=stiffness * (max(per_task, per_example) if has_few else per_task),
        edge=noise * (unit * per_task) ** 0.5 * (tasks**0.5 + size**0.5),
        singular_value=noise / stiffness * (tasks / (variance * size)) ** 0.5,
        bias_ridge=stiffness * per_example,
        precision=max(precision_for(training.mass / unit), ROUGH_PRECISION if has_few else 0.0),
        has_few_examples=has_few,
        least_error=0.0 if training.loss.is_quadratic else LEAST_CHANCE_ERROR,
        noise=noise,
        intercept_ridge=ridge * unit,
    )
