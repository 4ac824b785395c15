"""A random share of a matrix's rows, with all their cells, as a matrix of its own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from boxnorm.data.blocks import (
    Block,
    BlockSource,
    Dataset,
    balanced_edges,
    blocks_for,
    cut,
    stacked,
)
from boxnorm.data.ids import IdMap


@dataclass(frozen=True)
class SomeRows:
    source: BlockSource
    rows: NDArray[np.bool_]

    def load(self) -> Block:
        block = self.source.load()
        kept = block.take(np.repeat(self.rows, np.diff(block.indptr)))
        return replace(kept, indptr=np.append(kept.indptr[:-1][self.rows], kept.indptr[-1]))


def sample_rows(
    data: Dataset,
    share: float,
    seed: int,
    load_all: Callable[[Sequence[BlockSource]], list[Block]],
    slots: int,
) -> Dataset:
    """About this share of the longer side's ids, in memory, in new blocks for `slots` threads."""
    chosen = np.random.default_rng(seed).random(data.shape[0]) < share
    marked = zip(data.blocks, data.by_block(chosen), strict=True)
    whole = stacked(load_all([SomeRows(source, own) for source, own in marked]))
    edges = balanced_edges(whole.indptr, blocks_for(len(whole.cols), 1, slots))
    long, short = data.oriented(data.row_ids, data.col_ids)
    ids = data.oriented(IdMap(long.labels[chosen], long.name), short)
    blocks = cut(whole, edges)
    return Dataset(*ids, data.transposed, edges, blocks, data.fingerprint, has_times=data.has_times)
