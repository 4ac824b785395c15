"""Errors of predicted values, as sums that add up over blocks and folds."""

from dataclasses import dataclass, replace
from typing import ClassVar, TypedDict

import numpy as np

from boxnorm.data.blocks import owners
from boxnorm.execution import Summed
from boxnorm.linalg.factors import Array, reciprocal

LEAST_CHANCE = 1e-15  # in a log loss


class TestErrors(TypedDict, total=False):
    test_rmse: float
    test_mae: float
    test_nmae: float | None  # the MAE over the range of the training values
    test_relative_error: float | None  # the squared errors over the squared values
    test_task_rmse: float  # the mean of the tasks' RMSEs
    test_error_rate: float
    test_log_loss: float
    n_test: int


def under_prefix(errors: TestErrors, prefix: str) -> dict[str, float]:
    """Another predictor's errors, with `prefix` in place of "test_"."""
    return {
        prefix + name.removeprefix("test_"): value
        for name, value in errors.items()
        if name.startswith("test_") and isinstance(value, float)
    }


@dataclass
class Errors(Summed):
    """The number of measurements, and sums over them of their weight c times a term.

    A sum is None where the `Targets` lack what it needs.
    """

    metric: ClassVar[str] = "rmse"

    count: int
    weight: float
    squared: float  # of error^2
    absolute: float  # of |error|
    energy: float  # of value^2
    robust: float | None  # of sqrt(pi / 2) |error|, which for normal errors has their RMSE as mean
    relative: float | None  # of (error / scale)^2
    wrong: float | None  # of 1, for an example in the wrong class
    tasks: int | None  # their number, with no weights
    task_rmse: float | None  # likewise, the sum of each task's RMSE
    log_loss: float | None = None  # of minus the log of the chance given to the right class

    @property
    def rmse(self) -> float:
        return (self.squared / self.weight) ** 0.5

    @property
    def criterion(self) -> float:
        """What a search minimises: the RMSE or, for `robust` targets, its estimate from the MAE.

        With scales it is the geometric mean of that and the relative RMSE, since the plain error is
        blind to all but the largest values.
        """
        plain = self.rmse if self.robust is None else self.robust / self.weight
        if self.relative is None:
            return plain
        return (plain * (self.relative / self.weight) ** 0.5) ** 0.5

    def reported(self, value_range: float) -> TestErrors:
        mae = self.absolute / self.weight
        report = TestErrors(
            test_rmse=self.rmse,
            test_mae=mae,
            test_nmae=mae / value_range if value_range else None,
            test_relative_error=self.squared / self.energy if self.energy else None,
            n_test=self.count,
        )
        if self.tasks and self.task_rmse is not None:
            report["test_task_rmse"] = self.task_rmse / self.tasks
        if self.wrong is not None:
            report["test_error_rate"] = self.wrong / self.weight
        if self.log_loss is not None:
            report["test_log_loss"] = self.log_loss / self.weight
        return report


@dataclass(frozen=True)
class Targets:
    """Held-out values and their weights, and optionally each one's task and scale.

    If they `are_classes`, 0 or 1, predictions are probabilities, and the RMSE is the root of the
    Brier score. With `sets`, the lines from sets[s] to sets[s + 1] are one example, a choice of the
    line whose value is 1.
    """

    values: Array
    weights: Array
    tasks: Array | None = None
    scales: Array | None = None
    are_classes: bool = False
    robust: bool = False
    sets: Array | None = None

    def errors(self, predictions: Array) -> Errors:
        if self.sets is not None:
            return self._choice_errors(predictions, self.sets)
        c, misses = self.weights, self.values - predictions
        absolute = float(c @ np.abs(misses))
        relative = wrong = tasks = task_rmse = log_loss = None
        if self.scales is not None:
            relative = float(c @ (misses / self.scales) ** 2)
        if self.are_classes:
            wrong = float(c @ ((predictions > 0.5) != self.values))
            log_loss = -float(c @ np.log(np.maximum(1 - np.abs(misses), LEAST_CHANCE)))
        if self.tasks is not None:
            mass, squares = np.bincount(self.tasks, c), np.bincount(self.tasks, c * misses**2)
            tasks = int(np.count_nonzero(mass))
            task_rmse = float(np.sqrt(squares * reciprocal(mass)).sum())
        return Errors(
            count=len(c),
            weight=float(c.sum()),
            squared=float(c @ misses**2),
            absolute=absolute,
            energy=float(c @ self.values**2),
            robust=(np.pi / 2) ** 0.5 * absolute if self.robust else None,
            relative=relative,
            wrong=wrong,
            tasks=tasks,
            task_rmse=task_rmse,
            log_loss=log_loss,
        )

    def _choice_errors(self, chances: Array, sets: Array) -> Errors:
        """A set's squared error is half the sum of its lines', as for two classes. Lines that tie
        for the highest chance share the hit."""
        chosen, owner = self.values == 1, owners(sets)
        c, tasks = self.weights[chosen], None if self.tasks is None else self.tasks[chosen]
        sizes = np.sqrt(np.bincount(owner, (self.values - chances) ** 2, len(c)) / 2)
        lead = np.sign(chances - chances[chosen][owner])
        ahead, level = (np.bincount(owner, lead == sign, len(c)) for sign in (1, 0))
        return replace(
            Targets(np.ones(len(c)), c, tasks).errors(1 - sizes),
            wrong=float(c @ (1 - (ahead == 0) / level)),
            log_loss=-float(c @ np.log(np.maximum(chances[chosen], LEAST_CHANCE))),
        )
