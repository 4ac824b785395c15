"""Multitask problems on one set of training examples."""

from dataclasses import dataclass

from boxnorm.data.blocks import Dataset
from boxnorm.norms import Penalty
from boxnorm.problems.multitask.directions import Directions
from boxnorm.problems.multitask.problem import Multitask
from boxnorm.problems.multitask.scoring import HeldOutExamples
from boxnorm.problems.multitask.training import TaskTraining
from boxnorm.search.choice import Choice
from boxnorm.search.space import Scales


@dataclass(frozen=True, kw_only=True)
class TaskChoice(Choice):
    """The settings of a multitask fit."""


class TaskBench:
    def __init__(self, training: TaskTraining, center: bool) -> None:
        self.training, self.directions = training, Directions(training, has_mean=center)

    def problem(self, choice: Choice, penalty: Penalty | None = None) -> Multitask:
        return Multitask(self.directions, penalty or choice.penalty(), choice.bias_ridge or 0.0)

    def held_out(self, data: Dataset) -> HeldOutExamples:
        return HeldOutExamples(self.training, data)

    def scales(self) -> Scales:
        training = self.training
        tasks, size, stiffness = training.n_tasks, training.size, training.loss.most_curvature
        noise = (training.spread or 1.0) if training.loss.is_quadratic else 0.5
        variance = float(training.gram.trace()) / (size * training.mass) or 1.0
        per_task = variance * training.mass / tasks
        return Scales(
            size=min(size, tasks),
            curvature=stiffness * per_task,
            edge=noise * per_task**0.5 * (tasks**0.5 + size**0.5),
            singular_value=noise / stiffness * (tasks / (variance * size)) ** 0.5,
            bias_ridge=stiffness * variance,
        )
