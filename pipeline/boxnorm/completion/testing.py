"""Checks on test cells: those that were trained on, and those of unknown ids."""

import logging

import numpy as np

from boxnorm.completion.model.priors import Tables
from boxnorm.completion.solving.training import Training
from boxnorm.data.blocks import Block, BlockSource, Dataset
from boxnorm.data.cells import Cells
from boxnorm.data.ids import UNKNOWN
from boxnorm.errors import InputError
from boxnorm.execution import Executor

log = logging.getLogger("boxnorm")


def refuse_training_cells(training: Dataset, test: Cells, executor: Executor) -> None:
    """A few test measurements may repeat training ones by chance. Most of them may not."""
    test = test.observed().under(training.row_ids, training.col_ids)
    known = training.holding(test.take((test.rows != UNKNOWN) & (test.cols != UNKNOWN)))
    pieces = executor.scatter(training.blocks), executor.scatter(known.blocks)
    shared = executor.total(count_shared, *pieces, training.shape[1])
    text = f"{shared:,} of the {len(test):,} test values are training cells with the same value"
    if shared > len(test) / 2:
        raise InputError(f"{text}; test on cells that the model was not fitted to")
    if shared:
        log.warning(text)


def count_shared(source: BlockSource, test: Block, n_cols: int) -> int:
    block = source.load()
    places, tested = (own.rows() * n_cols + own.cols for own in (block, test))
    both = np.isin(places, tested)
    measured = set(zip(places[both].tolist(), block.values[both].tolist(), strict=True))
    both = np.isin(tested, places[both])
    return sum(
        one in measured
        for one in zip(tested[both].tolist(), test.values[both].tolist(), strict=True)
    )


def count_unknown(test: Cells, training: Training, tables: Tables) -> int:
    """How many test values have an id with neither training cells nor side features."""
    test, data = test.observed(), training.data
    is_known = np.ones(len(test), bool)
    sides = (test.row_ids, test.rows, data.row_ids), (test.col_ids, test.cols, data.col_ids)
    for (ids, at, trained), counts, table in zip(sides, training.counts, tables, strict=True):
        known = np.append(counts, 0)[trained.positions(ids.text)] > 0
        if table:
            known |= table.ids.positions(ids.text) != UNKNOWN
        is_known &= known[at]
    return int(np.count_nonzero(~is_known))
