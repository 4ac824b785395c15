"""Each row's history, which is its row of B, looked up in the training cells."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from boxnorm.data.blocks import Dataset
from boxnorm.data.ids import UNKNOWN, IdMap, positions_of, sorted_unique
from boxnorm.linalg import sparse
from boxnorm.linalg.factors import Array
from boxnorm.linalg.sparse import Sparse
from boxnorm.recommendation.events import Counts, Weighing, joined, some_rows

KEPT_BLOCKS = 8  # in memory between calls


@dataclass
class Histories:
    """`row_ids` and `col_ids` are the model's. Side features can add to those of the cells."""

    open_cells: Callable[[], Dataset]
    row_ids: IdMap
    col_ids: IdMap
    weighing: Weighing = Weighing()
    _kept: dict[int, Sparse] = field(default_factory=dict, repr=False)

    @cached_property
    def data(self) -> Dataset:
        return self.open_cells()

    @cached_property
    def whole(self) -> Sparse:
        """B, which is (rows, columns)."""
        whole = self.of(np.arange(len(self.row_ids)))
        self._kept.clear()
        return whole

    def of(self, rows: Array) -> Sparse:
        """These rows of B. An `UNKNOWN` one is empty. Only blocks with such rows are read."""
        if "whole" in vars(self):
            return sparse.take_rows(self.whole, rows)
        data, own = self.data, self._own_rows[rows]
        rising = sorted_unique(own[own != UNKNOWN])
        if not len(rising):
            return Sparse((len(rows), len(self.col_ids)), dtype=np.float32)
        numbers = np.arange(len(data.blocks))
        if not data.transposed:
            numbers = np.unique(np.searchsorted(data.edges, rising, "right") - 1)
        pieces = [
            some_rows(self._block(number), data.edges[number], rising, data.transposed)[0]
            for number in numbers.tolist()
        ]
        found = joined(pieces, data.transposed, self._places, len(self.col_ids))
        if np.array_equal(own, rising):
            return found
        return sparse.take_rows(found, np.where(own == UNKNOWN, -1, np.searchsorted(rising, own)))

    def column_counts(self) -> Array:
        """How many cells each column has."""
        data, counts = self.data, np.zeros(len(self.col_ids))
        blocks = map(self._block, range(len(data.blocks)))
        if data.transposed:
            counts[self._places] = np.concatenate([np.diff(block.indptr) for block in blocks])
        else:
            width = data.shape[1]
            counts[self._places] = sum(np.bincount(b.indices, minlength=width) for b in blocks)
        return counts

    @cached_property
    def _own_rows(self) -> Array:
        """Where the cells have each of the model's rows. A last entry serves `UNKNOWN`."""
        return np.append(positions_of(self.row_ids, self.data.row_ids), UNKNOWN)

    @cached_property
    def _places(self) -> Array:
        return positions_of(self.data.col_ids, self.col_ids)

    def _block(self, number: int) -> Sparse:
        if number in self._kept:
            return self._kept[number]
        block = self.weighing.matrix(Counts.of(self.data.blocks[number], self.data.shape[1]))
        if len(self._kept) < KEPT_BLOCKS:
            self._kept[number] = block
        return block
