"""Errors on held-out cells, worked out beside the rows that predict them."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from boxnorm.completion.solving.point import OFFSETS, Point
from boxnorm.completion.solving.standardization import Standardization
from boxnorm.data.blocks import Block, BlockSource, Dataset, weights_of
from boxnorm.execution import Executor, Sharded
from boxnorm.linalg import factors
from boxnorm.linalg.factors import Array
from boxnorm.linalg.kernels import vector
from boxnorm.linalg.subspace import Matrix
from boxnorm.metrics.pointwise import Errors

Bounds = tuple[float, float]


@dataclass
class BalancedErrors(Errors):
    """For ids of very different scales, where the plain RMSE is blind to all but the largest."""

    relative: float  # the sum of weight * (error / the cell's scale)^2

    @property
    def rmse(self) -> float:
        """The geometric mean of the plain RMSE and the relative one."""
        return (self.squared * self.relative) ** 0.25 / self.weight**0.5


class HeldOut:
    """Cells of the same matrix as the training cells, cut into blocks at the same rows.

    With the scales of a `balance`, the errors are `BalancedErrors`.
    """

    def __init__(
        self,
        executor: Executor,
        data: Dataset,
        bounds: Bounds,
        balance: Standardization | None = None,
    ) -> None:
        self.executor, self.data, self.bounds, self.balance = executor, data, bounds, balance
        self.blocks = executor.derive(load, executor.scatter(data.blocks))
        self.count = executor.total(count_cells, self.blocks)
        self._standards: dict[int, tuple[Standardization, Sharded[tuple[Array, Array]]]] = {}

    def errors(self, point: Point, ranks: list[int]) -> tuple[Errors, ...]:
        """The errors of the point cut down to each of some rising ranks, clipped to the bounds."""
        units = point.units
        scaling = units.origin + units.value * point.mean, units.value, self.bounds
        standards = map(self._of_cells, (units.standardization, self.balance))
        args = self.blocks, point.left, point.turn, point.right, ranks, *scaling, *standards
        return self.executor.total(block_errors, *args)

    def _of_cells(self, given: Standardization | None) -> Sharded[tuple[Array, Array]] | None:
        if given is None:
            return None
        if id(given) not in self._standards:
            pieces = self.executor.scatter(given.pieces(self.data))
            cells = self.executor.derive(Standardization.of_cells, pieces, self.blocks)
            self._standards[id(given)] = given, cells
        return self._standards[id(given)][1]


@dataclass(frozen=True)
class ValidationBlock:
    """Validation cells, such that no few of them decide the search.

    Weights are capped. With a `standardization`, cells beyond `reach` of their centre are left out:
    they lie in an id whose centre is unknown, and no setting changes their huge error.
    """

    source: BlockSource
    weight_cap: float
    standardization: Standardization | None
    reach: float

    def load(self) -> Block:
        block = self.source.load()
        if block.weights is not None:
            block = replace(block, weights=np.minimum(block.weights, self.weight_cap))
        if self.standardization is None:
            return block
        center, scale = self.standardization.of_cells(block)
        return block.take(np.abs(block.values - center) <= self.reach * scale)


def load(source: BlockSource) -> Block:
    return source.load()


def count_cells(block: Block) -> int:
    return len(block.values)


def block_errors(
    block: Block,
    left: Array,
    turn: Matrix,
    right: Array,
    ranks: list[int],
    mean: float,
    unit: float,
    bounds: Bounds,
    standard: tuple[Array, Array] | None,
    balance: tuple[Array, Array] | None,
) -> tuple[Errors, ...]:
    """`standard` and `balance` each hold the cells' centres and scales."""
    left, rows = factors.product(left, turn), block.rows()
    scores, products = np.full(len(rows), mean), np.empty(len(rows), right.dtype)
    results = []
    for start, stop in pairwise([0, *(OFFSETS + rank for rank in ranks)]):
        more = factors.laid_out(left[:, start:stop]), factors.laid_out(right[:, start:stop])
        vector.pair_products(*more, rows, block.cols, products)
        scores += np.float64(unit) * products
        predictions = np.clip(standard[0] + standard[1] * scores if standard else scores, *bounds)
        errors = Errors.of(block.values, predictions, block.weights)
        if balance:
            relative = weights_of(block) @ ((block.values - predictions) / balance[1]) ** 2
            errors = BalancedErrors(**vars(errors), relative=float(relative))
        results.append(errors)
    return tuple(results)
