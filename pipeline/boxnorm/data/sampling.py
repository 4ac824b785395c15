"""A random share of a matrix's rows, with all their cells, as a matrix of its own."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from boxnorm.data.blocks import Block, BlockSource, Dataset
from boxnorm.data.ids import IdMap


@dataclass(frozen=True)
class SampledBlock:
    source: BlockSource
    first_row: int
    rows: NDArray[np.bool_]

    def load(self) -> Block:
        block = self.source.load()
        kept = block.take(np.repeat(self.rows, np.diff(block.indptr)))
        indptr = np.append(kept.indptr[:-1][self.rows], kept.indptr[-1])
        return replace(kept, first_row=self.first_row, indptr=indptr)


def sample_rows(data: Dataset, share: float, seed: int) -> Dataset:
    """Of the blocks' rows, which are the longer side. No block is read until it is needed."""
    chosen = np.random.default_rng(seed).random(data.shape[0]) < share
    edges = np.append(0, chosen.cumsum())[data.edges]
    blocks = [
        SampledBlock(source, int(first), chosen[start:stop])
        for source, first, (start, stop) in zip(
            data.blocks, edges, pairwise(data.edges), strict=False
        )
    ]
    long, short = data.oriented(data.row_ids, data.col_ids)
    row_ids, col_ids = data.oriented(IdMap(long.labels[chosen], long.name), short)
    return replace(data, row_ids=row_ids, col_ids=col_ids, edges=edges, blocks=blocks, origin=None)
