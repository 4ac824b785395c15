"""Errors on held-out data, worked out beside the rows that predict them."""

from collections.abc import Callable
from typing import Generic, TypeVar

from boxnorm.execution import Executor, Sharded
from boxnorm.linalg.factors import Array
from boxnorm.metrics.pointwise import Errors, Targets

P = TypeVar("P")


class Scorer(Generic[P]):
    """`predict(point, ranks)` gives each block's predictions of its `targets`: one array for the
    point cut down to each of the rising ranks."""

    def __init__(
        self,
        executor: Executor,
        targets: Sharded[Targets],
        predict: Callable[[P, list[int]], Sharded[list[Array]]],
    ) -> None:
        self.executor, self.targets, self.predict = executor, targets, predict
        self.count: int = executor.total(count_targets, targets)

    def errors(self, point: P, ranks: list[int]) -> tuple[Errors, ...]:
        return self.executor.total(block_errors, self.targets, self.predict(point, ranks))


def count_targets(targets: Targets) -> int:
    return len(targets.values)


def block_errors(targets: Targets, predictions: list[Array]) -> tuple[Errors, ...]:
    return tuple(map(targets.errors, predictions))
