"""Finding and naming far-out values, among the training data or those of new rows."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from boxnorm.data.blocks import Block, BlockSource, Dataset
from boxnorm.data.cells import Cells
from boxnorm.execution import Executor
from boxnorm.fitting.result import Summary, usual_range
from boxnorm.losses.tails import GAP
from boxnorm.settings import AUTO

log = logging.getLogger("boxnorm")

SHOWN = 5
FEW = 20  # gross values


def far_out(executor: Executor, data: Dataset, inside: tuple[float, float]) -> Cells:
    """The measurements whose values lie outside a range, the farthest first."""
    blocks = executor.total(outside, executor.scatter(data.blocks), inside)
    cells = replace(data, blocks=blocks).cells()
    return cells.take(np.argsort(-np.abs(cells.values - np.clip(cells.values, *inside))))


def outside(source: BlockSource, inside: tuple[float, float]) -> list[Block]:
    block = source.load()
    return [block.take(np.clip(block.values, *inside) != block.values)]


def are_isolated(cells: Cells) -> bool:
    """Whether they are few and no three share an id, so that they could not predict each other."""
    return len(cells) <= FEW and all(np.bincount(ids).max() < 3 for ids in (cells.rows, cells.cols))


def without_gross(cells: Cells, given: dict[str, Any], facts: Summary) -> Cells:
    """New rows' measurements, less the gross ones if a fit's `given` settings leave such out.

    A gross one lies far from the training values and from its own row's median, which may have an
    offset of any size.
    """
    is_open = given.get("loss") == given["lam"] == AUTO or given.get("loss") == "huber"
    low, high = usual_range(facts) or (0.0, 0.0)
    if not (is_open and given.get("delta") == AUTO and low < high):
        return cells
    import pandas as pd

    values = cells.values
    medians = pd.Series(values).groupby(cells.rows).transform("median").to_numpy()
    beyond = np.minimum(np.abs(values - np.clip(values, low, high)), np.abs(values - medians))
    is_gross = beyond > GAP * (high - low)
    if is_gross.any():
        warn_of(cells.take(is_gross), int(is_gross.sum()))
    return cells.take(~is_gross)


def warn_of(cells: Cells, n_left_out: int) -> None:
    first = cells.take(np.arange(min(len(cells), SHOWN)))
    places = (
        f"{value:g} in task {row}, example {col + 1}"
        if cells.schema
        else f"{value:g} at ({row}, {col})"
        for row, col, value in zip(*first.labels(), first.values, strict=True)
    )
    more = ", ..." if len(cells) > SHOWN else ""
    log.warning(
        f"far-out values ({n_left_out:,} left out, {len(cells) - n_left_out:,} limited by Huber's "
        f"loss): {'; '.join(places)}{more}"
    )
