"""Errors on held-out data, worked out beside the rows that predict them."""

from collections.abc import Callable
from typing import ClassVar, Generic, Protocol, Self, TypeVar

from boxnorm.execution import Executor, Sharded
from boxnorm.linalg.factors import Array
from boxnorm.metrics.pointwise import Errors, Targets

P = TypeVar("P")
P_contra = TypeVar("P_contra", contravariant=True)

LEAST_NDCG = 1e-6


class Sums(Protocol):
    """What has been measured on held-out data, in a form that adds up over folds."""

    metric: ClassVar[str]  # "rmse" or "ndcg"

    @property
    def criterion(self) -> float:
        """The value of that metric."""

    def __add__(self, other: Self) -> Self: ...


class Validator(Protocol[P_contra]):
    """Judges points on `count` held-out cells, with a point cut down to each of some ranks."""

    count: int

    def errors(self, point: P_contra, ranks: list[int]) -> tuple[Sums, ...]: ...


def as_error(metric: str, value: float) -> float:
    """A positive number that is lower for a better value, and changes by the same share."""
    return 1 / (value + LEAST_NDCG) if metric == "ndcg" else value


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
