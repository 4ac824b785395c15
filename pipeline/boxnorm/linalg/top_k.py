"""The largest entries in each row of a matrix of scores, which is formed a tile at a time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numba import njit

from boxnorm.compiling import jit
from boxnorm.linalg import factors, sparse
from boxnorm.linalg.factors import Array
from boxnorm.linalg.links import DENSE_FROM, Links, identity
from boxnorm.linalg.sparse import Arrays, Sparse

TILE_ROWS, TILE = 192, 128 * 1024  # a tile's scores stay in the second-level cache
PRODUCT_ROWS = 64  # in a strip, where a product of two sparse matrices needs room in between
STRIDE = 32  # columns that one comparison dismisses for a row
EMPTY = -1

MapOnThreads = Callable[[Callable[[range], None], Sequence[range]], object]


@dataclass(frozen=True)
class Scores:
    """S = (left @ right' + the sum of weights @ links over the `terms`) @ diag(scale).

    `left` is (rows, width), `right` is (columns, width), and `scale` is positive. With a `probit`
    (P, Q), each positive score is multiplied by Phi(P[i] . Q[j]), the normal distribution function.
    """

    left: Array
    right: Array
    scale: Array | None = None
    terms: tuple[tuple[Arrays, Links], ...] = ()
    probit: tuple[Array, Array] | None = None

    def plus(self, changes: Sparse) -> "Scores":
        """With a (rows, columns) matrix added before the scale."""
        changes = sparse.with_values(changes, changes.data.astype(self.left.dtype, copy=False))
        return replace(self, terms=(*self.terms, (identity(changes), Links(changes))))

    def without(self, cells: Sparse) -> "Scores":
        """With these cells never among the best."""
        return self.plus(sparse.with_values(cells, np.full(cells.nnz, -np.inf, self.left.dtype)))

    def among(self, cols: Array) -> "Scores":
        """Those of these rising columns."""
        return Scores(
            self.left,
            self.right[cols],
            None if self.scale is None else self.scale[cols],
            tuple((weights, links.among(cols)) for weights, links in self.terms),
            self.probit and (self.probit[0], self.probit[1][cols]),
        )

    @property
    def strip_height(self) -> int:
        """How many rows are worked on together."""
        has_product = any(links.first is not None for _, links in self.terms)
        return min(TILE_ROWS, PRODUCT_ROWS) if has_product else TILE_ROWS


def top_k(
    scores: Scores,
    n: int,
    allowed: Array,
    map_on_threads: MapOnThreads | None = None,
    n_threads: int = 1,
) -> tuple[Array, Array]:
    """Each row's `n` best `allowed` columns, and their scores: two (rows, n) arrays, best first.

    Ties go to the first column. A row that has too few is filled up with `EMPTY` and -inf.
    """
    if 0 < np.count_nonzero(allowed) < len(allowed) / 4:
        few = np.flatnonzero(allowed)
        cols, best = top_k(scores.among(few), n, allowed[few], map_on_threads, n_threads)
        return np.append(few, EMPTY).astype(np.int32)[cols], best

    height = len(scores.left)
    best = np.full((height, n), -np.inf, scores.left.dtype)
    cols = np.full((height, n), EMPTY, np.int32)

    def rank_strips(tops: range) -> None:
        for top in tops:
            strip = slice(top, top + scores.strip_height)
            rank_strip(scores, strip, allowed, best[strip], cols[strip])

    tops = range(0, height, scores.strip_height)
    if map_on_threads and len(tops) > 1:
        slots = min(n_threads, len(tops))
        map_on_threads(rank_strips, [tops[slot::slots] for slot in range(slots)])
    else:
        rank_strips(tops)
    return best_first(cols, best)


def best_first(cols: Array, scores: Array) -> tuple[Array, Array]:
    """Both, with each row sorted by falling score and then by column."""
    order = np.arange(len(cols))[:, None], np.lexsort((cols, -scores))
    return cols[order], scores[order]


def rank_strip(scores: Scores, strip: slice, allowed: Array, best: Array, cols: Array) -> None:
    """Fill the heaps `best` and `cols` of these rows."""
    left, right, dtype = scores.left[strip].T, scores.right, scores.left.dtype
    left = factors.join(left) if len(best) >= DENSE_FROM else left
    height = left.shape[1]
    adders = [
        links.adder((indptr[strip.start : strip.stop + 1], sources, values), height)
        for (indptr, sources, values), links in scores.terms
    ]
    scale = np.empty(0, dtype) if scores.scale is None else scores.scale
    own, other = scores.probit or [np.empty((0, 0), np.float32)] * 2
    width = min(TILE // height, len(right))
    memory = factors.empty(1, width * height, dtype)[0]
    for start in range(0, len(right), width):
        part = right[start : start + width]
        tile = np.matmul(part, left, out=memory[: len(part) * height].reshape(-1, height))
        for add in adders:
            add(tile, start)
        keep_best(tile, start, allowed, scale, own[strip], other, best, cols)


@jit(fastmath={"contract", "reassoc"})
def keep_best(
    tile: Array,
    start: int,
    allowed: Array,
    scale: Array,
    probit_rows: Array,
    probit_cols: Array,
    best: Array,
    cols: Array,
) -> None:
    """Offer a tile, (columns, rows), to each row's heap, which has its worst score on top.

    An empty `scale` stands for ones. The probit only lowers a score, so it is worked out for just
    those that would otherwise be kept.
    """
    peaks, one = np.empty(tile.shape[1], tile.dtype), tile.dtype.type(1)
    for first in range(0, len(tile), STRIDE):
        stride = range(np.uint64(first), np.uint64(min(first + STRIDE, len(tile))))
        peaks[:] = -np.inf
        for j in stride:
            col = j + np.uint64(start)
            factor = scale[col] if len(scale) else one
            for i in range(len(peaks) if allowed[col] else 0):
                score = tile[j, i] * factor
                peaks[i] = score if score > peaks[i] else peaks[i]
        for i in range(len(best)):
            if not peaks[i] > best[i, 0]:
                continue
            for j in stride:
                col = j + np.uint64(start)
                score = tile[j, i] * (scale[col] if len(scale) else one)
                if score > best[i, 0] and allowed[col]:
                    if len(probit_cols) and score > 0:
                        z = np.float32(0)
                        for k in range(probit_cols.shape[1]):
                            z += probit_rows[i, k] * probit_cols[col, k]
                        score = tile.dtype.type(score * math.erfc(-z / math.sqrt(2)) / 2)
                    if score > best[i, 0]:
                        replace_worst(best, cols, i, score, col)


@njit(inline="always")
def replace_worst(best: Array, cols: Array, row: int, score: float, col: int | np.uint64) -> None:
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
