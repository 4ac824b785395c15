"""A model's training cells, looked up by the model's own rows and columns, a block at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from boxnorm.completion.model.pairs import passing, sieve_of
from boxnorm.data.blocks import Block, Dataset
from boxnorm.data.ids import UNKNOWN, IdMap, positions_of

Positions = NDArray[np.int32]

KEPT_BLOCKS = 8  # in memory between calls
SIEVE_FROM = 50_000  # pairs


@dataclass
class Observed:
    """`ids` are the model's. Side features can give it ids that the cells lack."""

    open_cells: Callable[[], Dataset]
    ids: tuple[IdMap, IdMap]
    _kept: dict[int, Block] = field(default_factory=dict, repr=False)

    @cached_property
    def data(self) -> Dataset:
        return self.open_cells()

    @cached_property
    def in_model(self) -> tuple[Positions, Positions]:
        """Where the model has each row, and each column, of the cells. Both rise."""
        rows, cols = map(positions_of, (self.data.row_ids, self.data.col_ids), self.ids)
        return rows, cols

    @cached_property
    def in_cells(self) -> tuple[Positions, Positions]:
        """The reverse. Each table has one more entry, so that `UNKNOWN` leads to itself."""
        rows, cols = (np.full(len(ids) + 1, UNKNOWN, np.int32) for ids in self.ids)
        for table, positions in zip((rows, cols), self.in_model, strict=True):
            table[positions] = np.arange(len(positions))
        return rows, cols

    @property
    def is_kept(self) -> bool:
        return len(self.data.blocks) <= KEPT_BLOCKS

    def positions(self, rows: Positions, cols: Positions) -> tuple[Positions, Positions]:
        """The model's pairs as those of the cells."""
        if self.data.oriented(*self.data.shape) == tuple(map(len, self.ids)):
            return rows, cols
        return self.in_cells[0][rows], self.in_cells[1][cols]

    def block(self, number: int) -> Block:
        """With each cell once."""
        if number in self._kept:
            return self._kept[number]
        block = self.data.blocks[number].load().merged()[0]
        if len(self._kept) < KEPT_BLOCKS:
            self._kept[number] = block
        return block

    def by_block(self, rows: Positions) -> Iterator[tuple[Block, NDArray[np.int64]]]:
        """Each block that holds any of these rows of the blocks, and which."""
        edges = self.data.edges
        numbers = np.searchsorted(edges, rows, "right").astype(np.min_scalar_type(len(edges)))
        ends = np.bincount(numbers, minlength=len(edges)).cumsum()
        for number, members in enumerate(np.split(np.argsort(numbers, kind="stable"), ends)[1:]):
            if len(members):
                yield self.block(number), members

    def suspects(self, rows: Positions, cols: Positions) -> NDArray[np.int64]:
        """Those pairs of the blocks that may be cells."""
        if len(rows) < SIEVE_FROM or not self.is_kept:
            return np.arange(len(rows))
        return passing(self._sieve, rows, cols)

    @cached_property
    def _sieve(self) -> NDArray[np.uint64]:
        return sieve_of([self.block(number) for number in range(len(self.data.blocks))])
