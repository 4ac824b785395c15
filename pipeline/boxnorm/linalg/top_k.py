"""The largest entries in each row of a product, which is only ever formed a tile at a time."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.sparse
from numba import njit
from numpy.typing import DTypeLike, NDArray

from boxnorm.compiling import jit
from boxnorm.linalg.factors import Array

TILE_ROWS, TILE = 192, 192 * 1024  # a tile's scores stay in the second-level cache
STRIDE = 128  # scores that vector comparisons dismiss together
EMPTY = -1


class TopK:
    """Each row's `n` best columns so far, in a heap with the worst on top.

    Columns must be offered in rising order. The first of two with the same score then wins.
    """

    def __init__(self, height: int, n: int, dtype: DTypeLike) -> None:
        self.scores = np.full((height, n), -np.inf, dtype)
        self.cols = np.full((height, n), EMPTY, np.int32)

    def offer(
        self,
        map_on_threads: Callable[[Callable[[range], None], Sequence[range]], object],
        n_threads: int,
        rows: NDArray[Any],
        cols: NDArray[np.int32],
        left: Array,
        right: Array,
        changes: scipy.sparse.csr_array,
    ) -> None:
        """Offer left @ right' + changes as these rows' scores. A change of -inf bars a cell.

        `left` is (rows, width), `right` is (cols, width), and `changes` is (rows, cols).
        """
        rows, cursors = rows.astype(np.int64), changes.indptr[:-1].astype(np.int64)
        sparse = changes.indptr[1:].astype(np.int64), changes.indices.astype(np.int32, copy=False)
        amounts = changes.data.astype(left.dtype, copy=False)
        width = TILE // min(len(rows), TILE_ROWS)

        def offer_strips(tops: range) -> None:
            memory = np.empty(TILE, left.dtype)
            for top in tops:
                strip = slice(top, top + TILE_ROWS)
                own = left[strip]
                edits = cursors[strip], sparse[0][strip], sparse[1], amounts
                heaps = rows[strip], cols, self.scores, self.cols
                for first in range(0, len(cols), width):
                    other = right[first : first + width]
                    tile = memory[: len(own) * len(other)].reshape(len(own), -1)
                    keep_best(np.matmul(own, other.T, out=tile), first, *edits, *heaps)

        tops = range(0, len(rows), TILE_ROWS)
        slots = min(n_threads, len(tops))
        map_on_threads(offer_strips, [tops[slot::slots] for slot in range(slots)])


@jit()
def keep_best(
    tile: Array,
    first: int,
    cursors: Array,
    stops: Array,
    places: Array,
    amounts: Array,
    rows: Array,
    cols: Array,
    best: Array,
    best_cols: Array,
) -> None:
    """Apply the changes that lie in a tile, whose columns start at `first`, and keep the best."""
    width = tile.shape[1]
    for i in range(len(tile)):
        at, row = cursors[i], rows[i]
        while at < stops[i] and places[at] < first + width:
            tile[i, places[at] - first] += amounts[at]
            at += 1
        cursors[i], worst = at, best[row, 0]
        for start in range(0, width, STRIDE):
            stop, n_better = min(start + STRIDE, width), np.int32(0)
            for k in range(np.uintp(start), np.uintp(stop)):
                n_better = np.int32(n_better + (tile[i, k] > worst))
            for j in range(start, stop if n_better else start):
                if tile[i, np.uintp(j)] > worst:
                    replace_worst(best, best_cols, row, tile[i, j], cols[first + j])
                    worst = best[row, 0]


@njit(inline="always")
def replace_worst(best: Array, cols: Array, row: int, score: float, col: int) -> None:
    at, n = 0, best.shape[1]
    while 2 * at + 1 < n:
        child = 2 * at + 1
        if child + 1 < n:
            one, other = best[row, child], best[row, child + 1]
            child += other < one or (other == one and cols[row, child + 1] > cols[row, child])
        if best[row, child] >= score:
            break
        best[row, at], cols[row, at] = best[row, child], cols[row, child]
        at = child
    best[row, at], cols[row, at] = score, col
