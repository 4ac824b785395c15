"""The part of G = N'N that lies beyond its leading components, L = factor @ diag(gains) @ factor'.

Row j of that remainder is kept as links[j] - shares[j] * L[j]. With all of the neighbours, `links`
is G itself and each share is 1. Otherwise `links` has a few entries in each row.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from boxnorm.compiling import compiled
from boxnorm.execution import Executor
from boxnorm.execution.stopping import check
from boxnorm.linalg import factors, sparse
from boxnorm.linalg.factors import Array
from boxnorm.linalg.kernels import vector
from boxnorm.linalg.links import Gram, Links
from boxnorm.linalg.roots import last_below_zero
from boxnorm.linalg.sparse import Sparse

ALL_UP_TO, USUAL = 5_000_000, 200  # cells, and the neighbours of each column beyond that
MOST_CELLS, MOST_PRODUCTS = 50e6, 10e9  # in the rows that neighbours are found from
CANDIDATES = 3  # for each neighbour kept: the largest entries of G, whose remainders are compared
# Entries that were picked for being large owe some of that to luck, and are shrunk. Chosen on
# validation cells of four logs, on each of which it brings the NDCG within 3% of that of all.
ONE, TRUST = np.float32(1), np.float32(0.7)
CHUNK = 512  # columns
BIN_SHIFT, BINS = 20, 2048  # the leading bits of a positive float put it in a bin 9% wide


@dataclass(frozen=True)
class Neighbors:
    links: Links
    shares: Array

    @classmethod
    def all_of(cls, normalized: Sparse) -> "Neighbors":
        """From N, which is (rows, columns)."""
        return cls(Gram.of(normalized), np.ones(normalized.shape[1], np.float32))

    @classmethod
    def largest_of(
        cls, normalized: Sparse, factor: Array, gains: Array, count: int, executor: Executor
    ) -> "Neighbors":
        """Each column keeps its `count` largest remainders, and takes the share that best fits
        the others. A column with no more entries in G than that stays exact."""
        by_row, by_col = map(sparse.arrays, (normalized, sparse.transposed(normalized)))
        size, overlaps = len(factor), factor.T @ factor
        count = min(count, size)

        def of_chunk(start: int) -> tuple[Sparse, Array]:
            left = factors.laid_out(factor[start : start + CHUNK] * gains)
            shape = len(left), CANDIDATES * count
            cols: Array = np.zeros(shape, np.int32)
            gram: Array = np.zeros(shape, np.float32)
            largest_entries(*by_col, *by_row, size, start, cols, gram)
            is_exact, rows = (
                gram[:, count] == 0,
                np.repeat(np.arange(len(left), dtype=np.int32), shape[1]),
            )
            low_rank: Array = np.empty(shape, np.float32)
            vector.pair_products(left, factor, rows, cols.ravel(), low_rank.ravel())
            low_rank *= gram > 0

            best = np.argpartition(np.where(gram > 0, -np.abs(gram - low_rank), 1), count)[
                :, :count
            ]
            best = np.take_along_axis(best, np.take_along_axis(cols, best, 1).argsort(), 1)
            cols, gram, low_rank = (np.take_along_axis(x, best, 1) for x in (cols, gram, low_rank))
            # L and G - L are orthogonal, so sums over the other entries follow from those kept.
            others = np.vecdot(left @ overlaps, left) - np.vecdot(low_rank, low_rank)
            shares = np.vecdot(gram - low_rank, low_rank) * factors.reciprocal(others)
            shares, trust = (
                np.where(is_exact, 1, np.clip(shares, 0, 1)),
                np.where(is_exact, ONE, TRUST),
            )
            links, kept = trust[:, None] * (gram - (1 - shares[:, None]) * low_rank), gram > 0
            indptr = np.append(0, kept.sum(axis=1).cumsum())
            return sparse.csr(indptr, cols[kept], links[kept], size), trust * shares

        chunks = in_turns(executor, of_chunk, range(0, size, CHUNK))
        links, shares = zip(*chunks, strict=True)
        return cls(Links(sparse.stacked(links)), np.concatenate(shares))


def in_turns(
    executor: Executor, work: Callable[[int], tuple[Sparse, Array]], starts: range
) -> list[tuple[Sparse, Array]]:
    """On the driver's threads, which stop between turns if they are told to."""
    done: list[tuple[Sparse, Array]] = []
    turn = 8 * executor.local_slots
    for first in range(0, len(starts), turn):
        check()
        done += executor.pool.map(work, starts[first : first + turn])
    return done


def sampling_chances(sizes: Array) -> Array:
    """min(1, limit / size) for rows with these numbers of cells, at the greatest limit for which
    the expected work is within bounds. A row costs its size squared, so the longest give way."""

    def excess(limit: float) -> float:
        cells = np.minimum(sizes, limit)
        return max(cells.sum() / MOST_CELLS, cells @ sizes / MOST_PRODUCTS) - 1

    limit = last_below_zero(excess, float(sizes.max()))
    return np.minimum(limit / np.maximum(sizes, 1), 1.0)


@compiled
def largest_entries(
    col_indptr: Array,
    col_rows: Array,
    col_values: Array,
    indptr: Array,
    cols: Array,
    values: Array,
    size: int,
    start: int,
    out_cols: Array,
    out: Array,
) -> None:
    """Fill each row of `out` with about the largest entries in row start, start + 1, ... of N'N.

    N has `size` columns, and comes by column and by row. The entries are positive and in no order.
    """
    sums, reached = np.zeros(size, np.float32), np.empty(size + 1, np.uint32)
    bits, sizes = sums.view(np.uint32), np.empty(BINS, np.int32)
    for j in range(len(out)):
        n = np.uint64(0)
        for t in range(col_indptr[start + j], col_indptr[start + j + 1]):
            row, weight = col_rows[t], col_values[t]
            for at in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
                reached[n], before = cols[at], sums[cols[at]]
                n += np.uint64(before == 0)
                sums[cols[at]] = before + max(weight * values[at], np.float32(1e-30))
        sizes[:] = 0
        for col in reached[:n]:
            sizes[bits[col] >> BIN_SHIFT] += 1
        lowest, room = BINS - 1, out.shape[1]  # all of the higher bins fit, and `room` more
        while lowest and sizes[lowest] < room:
            lowest, room = lowest - 1, room - sizes[lowest]
        filled = 0
        for col in reached[:n]:
            own = bits[col] >> BIN_SHIFT
            if own > lowest or (own == lowest and room):
                out_cols[j, filled], out[j, filled] = col, sums[col]
                filled, room = filled + 1, room - (own == lowest)
            sums[col] = 0
