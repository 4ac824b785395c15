"""Predictions of held-out cells, worked out beside the rows that make them."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from boxnorm.completion.solving.point import OFFSETS, Point
from boxnorm.completion.solving.standardization import Standardization
from boxnorm.completion.solving.training import Bounds
from boxnorm.data.blocks import Block, BlockSource, Dataset, load, weights_of
from boxnorm.execution import Executor, Sharded
from boxnorm.linalg import factors
from boxnorm.linalg.factors import Array
from boxnorm.linalg.kernels import vector
from boxnorm.linalg.subspace import Matrix
from boxnorm.metrics.pointwise import Targets
from boxnorm.metrics.scorer import Scorer

CentersAndScales = tuple[Array, Array]  # of each cell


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


class HeldCells:
    """Cells of the same matrix as the training cells, cut into blocks at the same rows, and loaded
    beside those. Their errors take their scales from `balance`."""

    def __init__(
        self,
        executor: Executor,
        data: Dataset,
        balance: Standardization | None = None,
        robust: bool = False,
    ) -> None:
        self.executor, self.data = executor, data
        self.blocks = executor.derive(load, executor.scatter(data.blocks))
        self._standards: dict[Standardization, Sharded[CentersAndScales]] = {}
        self.targets = executor.derive(block_targets, self.blocks, self.standard(balance), robust)

    def standard(self, given: Standardization | None) -> Sharded[CentersAndScales] | None:
        if given is None:
            return None
        if given not in self._standards:
            pieces = self.executor.scatter(given.pieces(self.data))
            self._standards[given] = self.executor.derive(
                Standardization.of_cells, pieces, self.blocks
            )
        return self._standards[given]

    def by_block(self, of_long_side: Array) -> Sharded[Array]:
        """Hands each block its rows of an array."""
        return self.executor.scatter(self.data.by_block(of_long_side))


def point_scorer(held: HeldCells, bounds: Bounds) -> Scorer[Point]:
    """Predictions are clipped to the `bounds`."""

    def predict(point: Point, ranks: list[int]) -> Sharded[list[Array]]:
        units = point.units
        mean = units.origin + units.value * point.mean
        standard = held.standard(units.standardization)
        args = point.left, point.rotation, point.right, ranks, mean, units.value, bounds, standard
        return held.executor.derive(block_predictions, held.blocks, *args)

    return Scorer(held.executor, held.targets, predict)


def block_targets(block: Block, balance: CentersAndScales | None, robust: bool) -> Targets:
    return Targets(
        block.values, weights_of(block), scales=balance[1] if balance else None, robust=robust
    )


def block_predictions(
    block: Block,
    left: Array,
    rotation: Matrix,
    right: Array,
    ranks: list[int],
    mean: float,
    unit: float,
    bounds: Bounds,
    standard: CentersAndScales | None,
) -> list[Array]:
    left, rows = factors.product(left, rotation), block.rows()
    scores, products = np.full(len(rows), mean), np.empty(len(rows), right.dtype)
    predictions = []
    for start, stop in pairwise([0, *(OFFSETS + rank for rank in ranks)]):
        more = factors.laid_out(left[:, start:stop]), factors.laid_out(right[:, start:stop])
        vector.pair_products(*more, rows, block.cols, products)
        scores += np.float64(unit) * products
        values = standard[0] + standard[1] * scores if standard else scores
        predictions.append(np.clip(values, *bounds))
    return predictions
