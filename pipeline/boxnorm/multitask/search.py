"""The settings that a multitask search may choose, their coordinates, and their order."""

from dataclasses import dataclass
from typing import ClassVar

from boxnorm.multitask.solving.training import TaskTraining
from boxnorm.norms import Penalty
from boxnorm.search.choice import Choice
from boxnorm.search.line_search import WORTHWHILE, Axis
from boxnorm.search.space import Position, ProblemScales, Space
from boxnorm.search.strategy import Strategy

INTERCEPT_RIDGE = Axis("intercept_ridge", step=4.0, low=1e-15, high=1e15, starts_flat=True)
MOSTLY_EXPLAINED = 0.1  # the share of the variance that is left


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


class TaskSpace(Space[TaskChoice]):
    starts: ClassVar[Position] = Space.starts | {"intercept_ridge": 1.0}
    scales: TaskScales

    def choice(self, position: Position) -> tuple[TaskChoice, Penalty]:
        if "intercept_ridge" in self.auto:
            ridge = position["intercept_ridge"] * self.scales.intercept_ridge
            position = position | {"intercept_ridge": ridge}
        return super().choice(position)


class TaskStrategy(Strategy):
    axes = (*Strategy.axes, INTERCEPT_RIDGE)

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
    tasks, size, stiffness = training.n_tasks, training.size, training.loss.most_curvature
    unit = training.weight_unit
    noise, ridge = 0.5, 1.0
    if training.loss.is_quadratic:
        noise = training.spread or 1.0
        free = 1 - training.n_seen_tasks / training.n_observed
        if training.has_intercept and free and training.target_energy:
            within = training.target_energy / (training.mass * free)
            between = max(training.spread**2 - within, 0.1 * within)
            noise, ridge = within**0.5, within / between
    variance = training.feature_energy / (size * training.mass)
    variance = variance if variance > 1e-24 else 1.0
    per_task = variance * training.mass / tasks
    return TaskScales(
        size=min(size, tasks),
        curvature=stiffness * per_task,
        edge=noise * (unit * per_task) ** 0.5 * (tasks**0.5 + size**0.5),
        singular_value=noise / stiffness * (tasks / (variance * size)) ** 0.5,
        bias_ridge=stiffness * variance * unit,
        noise=noise,
        intercept_ridge=ridge * unit,
    )
