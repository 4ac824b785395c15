"""Testing a model: its errors on held-out blocks, and cells that are trained on or unknown."""

import logging

import numpy as np

from boxnorm.completion.solving.scoring import HeldCells
from boxnorm.completion.solving.training import Training
from boxnorm.data.blocks import Block, BlockSource, Dataset
from boxnorm.data.cells import Cells
from boxnorm.data.ids import UNKNOWN
from boxnorm.errors import InputError
from boxnorm.execution import Executor
from boxnorm.io.side_features import Tables
from boxnorm.linalg.factors import Array

log = logging.getLogger("boxnorm")


def refuse_training_cells(training: Dataset, test: Cells, executor: Executor) -> None:
    """A few test measurements may repeat training ones by chance. Most of them may not."""
    test = test.observed()
    known = training.holding(test.known_to(training.row_ids, training.col_ids))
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
    test = test.observed()
    rows, cols = are_known(test, training, tables)
    return int(np.count_nonzero(~(rows[test.rows] & cols[test.cols])))


def count_held_unknown(held: HeldCells, training: Training, tables: Tables) -> int:
    """The same for a holdout."""
    long, short = held.data.oriented(*are_known(held.data, training, tables))
    return held.executor.total(count_unmarked, held.blocks, held.by_block(long), short)


def count_unmarked(block: Block, rows: Array, cols: Array) -> int:
    return int(np.count_nonzero(~(rows[block.rows()] & cols[block.cols])))


def are_known(test: Cells | Dataset, training: Training, tables: Tables) -> list[Array]:
    """Marks the test's row ids, and its column ids, that have training cells or side features."""
    data, marks = training.data, []
    sides = (test.row_ids, data.row_ids), (test.col_ids, data.col_ids)
    for (ids, trained), counts, table in zip(sides, training.counts, tables, strict=True):
        own = counts if ids is trained else np.append(counts, 0)[trained.positions(ids.text)]
        known = own > 0
        if table:
            known |= table.ids.positions(ids.text) != UNKNOWN
        marks.append(known)
    return marks
