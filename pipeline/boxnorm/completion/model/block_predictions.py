"""A finished model's predictions of cells that lie in blocks, worked out beside those."""

from typing import TYPE_CHECKING

import numpy as np

from boxnorm.completion.model.pairs import score_pairs
from boxnorm.completion.solving.scoring import HeldCells
from boxnorm.completion.solving.training import Bounds
from boxnorm.data.blocks import Block
from boxnorm.data.cells import Floats
from boxnorm.data.ids import positions_of
from boxnorm.execution import Sharded
from boxnorm.linalg.factors import Array
from boxnorm.metrics.scorer import Scorer

if TYPE_CHECKING:
    from boxnorm.completion.model.factored import FactoredModel, SomeIds


def model_scorer(held: HeldCells) -> "Scorer[FactoredModel]":
    """Each block gets its own rows of the model. The diffuse part, which lies on the training
    cells, is left out."""
    data = held.data

    def predict(model: "FactoredModel", ranks: list[int]) -> Sharded[list[Array]]:
        long, short = data.oriented(model.rows, model.cols)
        long_ids, short_ids = data.oriented(data.row_ids, data.col_ids)
        pieces = [long.at(own) for own in data.by_block(positions_of(long_ids, long.ids))]
        others = short.at(positions_of(short_ids, short.ids))
        shared = others, model.mean, model.spectrum, model.unit, model.bounds
        executor = held.executor
        return executor.derive(block_predictions, held.blocks, executor.scatter(pieces), *shared)

    return Scorer(held.executor, held.targets, predict)


def block_predictions(
    block: Block,
    long: "SomeIds",
    short: "SomeIds",
    mean: float,
    spectrum: Floats,
    unit: float,
    bounds: Bounds,
) -> list[Array]:
    rows, cols = block.rows().astype(np.int32), block.cols.astype(np.int32)
    left, right = np.asarray(long.factor), np.asarray(short.factor)
    scores, scale = np.empty(len(rows)), (spectrum / unit).astype(left.dtype)
    score_pairs(rows, cols, mean, long.offsets, short.offsets, unit, left, scale, right, scores)
    return [np.clip(scores, *bounds)]
