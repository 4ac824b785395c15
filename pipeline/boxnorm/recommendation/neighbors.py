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
from boxnorm.linalg import sparse
from boxnorm.linalg.factors import Array
from boxnorm.linalg.links import Gram, Links
from boxnorm.linalg.roots import last_below_zero
from boxnorm.linalg.sparse import Sparse

ALL_UP_TO, USUAL = 5_000_000, 200  # cells, and the neighbours of each column beyond that
MOST_CELLS, MOST_PRODUCTS = 50e6, 10e9  # in the rows that neighbours are found from
CANDIDATES = 3  # for each neighbour kept: the largest entries of G, whose remainders are compared
CHUNK = 1024  # columns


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
        size, gains = len(factor), gains.astype(np.float32)
        count, overlaps = min(count, size), factor.T @ factor

        def of_chunk(start: int) -> tuple[Sparse, Array]:
            left = factor[start : start + CHUNK] * gains
            energies = np.einsum("ij,ij->i", left @ overlaps, left)
            found = largest(*by_col, *by_row, start, left, factor, energies, count)
            indptr, cols, values, shares = found
            return sparse.csr(indptr, cols, values, size), shares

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
def largest(
    col_indptr: Array,
    col_rows: Array,
    col_values: Array,
    indptr: Array,
    cols: Array,
    values: Array,
    start: int,
    left: Array,
    factor: Array,
    energies: Array,
    count: int,
) -> tuple[Array, Array, Array, Array]:
    """The links, as compressed rows, and the shares of the columns from `start` on.

    N comes by column and by row. For these columns L = left @ factor', whose rows have the squared
    lengths `energies`.
    """
    sums, reached = np.zeros(len(factor), np.float32), np.empty(len(factor) + 1, np.uint32)
    ends, shares = np.zeros(len(left) + 1, np.int64), np.ones(len(left), np.float32)
    kept_cols, kept = (
        np.empty(len(left) * count, np.uint32),
        np.empty(len(left) * count, np.float32),
    )
    for j in range(len(left)):
        n = np.uint64(0)
        for t in range(col_indptr[start + j], col_indptr[start + j + 1]):
            row, weight = col_rows[t], col_values[t]
            for at in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
                reached[n], before = cols[at], sums[cols[at]]
                n += np.uint64(before == 0)
                sums[cols[at]] = before + max(weight * values[at], np.float32(1e-30))
        own = reached[:n]
        gram = sums[own]
        sums[own] = 0
        if stride := len(own) // (CANDIDATES * count):  # a sample shows about where to cut
            stride *= max(CANDIDATES * count // 64, 1)
            sample = np.sort(gram[::stride])
            large = np.flatnonzero(gram >= sample[-max(CANDIDATES * count // stride, 1)])
            own, gram = own[large], gram[large]
        low_rank = np.zeros(len(own), np.float32)
        for t in range(len(own) if n > count else 0):
            product = np.float32(0)
            for k in range(left.shape[1]):
                product += left[j, k] * factor[own[t], k]
            low_rank[t] = product
        if len(own) > count:
            best = np.argpartition(-np.abs(gram - low_rank), count)[:count]
            own, gram, low_rank = own[best], gram[best], low_rank[best]
        if n > count:  # L and G - L are orthogonal, so sums over the others follow from these
            others = energies[j] - np.sum(low_rank * low_rank)
            share = np.sum((gram - low_rank) * low_rank) / others if others > 0 else 0.0
            shares[j] = min(max(share, 0.0), 1.0)
        order = np.argsort(own)
        ends[j + 1] = ends[j] + len(own)
        kept_cols[ends[j] : ends[j + 1]] = own[order]
        kept[ends[j] : ends[j + 1]] = (gram - (1 - shares[j]) * low_rank)[order]
    return ends, kept_cols[: ends[-1]], kept[: ends[-1]], shares
