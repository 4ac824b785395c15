"""The far-out values of a fit under Huber's loss."""

import logging

import numpy as np

from boxnorm.data.blocks import Block, BlockSource, Dataset
from boxnorm.data.cells import Cells
from boxnorm.execution import Executor

log = logging.getLogger("boxnorm")

SHOWN = 5


def far_out(executor: Executor, data: Dataset, inside: tuple[float, float]) -> Cells:
    """The measurements whose values lie outside a range, the farthest first."""
    blocks = executor.total(outside, executor.scatter(data.blocks), inside)
    cells = Dataset(data.row_ids, data.col_ids, data.transposed, data.edges, blocks, str).cells()
    return cells.take(np.argsort(-np.abs(cells.values - np.clip(cells.values, *inside))))


def outside(source: BlockSource, inside: tuple[float, float]) -> list[Block]:
    block = source.load()
    return [block.take(np.clip(block.values, *inside) != block.values)]


def warn_of(cells: Cells, n_left_out: int, are_examples: bool) -> None:
    first = cells.take(np.arange(min(len(cells), SHOWN)))
    ids = first.row_ids.labels[first.rows], first.col_ids.labels[first.cols]
    places = (
        f"{value:g} in task {row}, example {col + 1}"
        if are_examples
        else f"{value:g} at ({row}, {col})"
        for row, col, value in zip(*ids, first.values, strict=True)
    )
    more = ", ..." if len(cells) > SHOWN else ""
    log.warning(
        f"far-out values ({n_left_out:,} left out, {len(cells) - n_left_out:,} limited by Huber's "
        f"loss): {'; '.join(places)}{more}"
    )
