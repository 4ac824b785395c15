"""A Bloom filter of cells. Few of the pairs asked for are training cells, and it finds those."""

from collections.abc import Sequence

import numpy as np
from numba import njit

from boxnorm.data.blocks import Block
from boxnorm.linalg.factors import Array

CELLS_PER_WORD = 6  # each sets three of a word's 64 bits, and about 2% of other pairs then pass


def sieve_of(blocks: Sequence[Block]) -> Array:
    sieve = np.zeros(sum(len(block.cols) for block in blocks) // CELLS_PER_WORD + 1, np.uint64)
    for block in blocks:
        insert(sieve, block.first_row, block.indptr, block.cols)
    return sieve


@njit(inline="always")
def place(sieve: Array, row: int, col: int) -> tuple[np.uint64, np.uint64]:
    """The word that a pair hashes to, and its bits there."""
    half, one, low = np.uint64(32), np.uint64(1), np.uint64(63)
    mixed = (np.uint64(row) << half | np.uint64(np.uint32(col))) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> half) * np.uint64(0xBF58476D1CE4E5B9)
    bits = one << (mixed >> np.uint64(14) & low) | one << (mixed >> np.uint64(20) & low)
    return (mixed >> half) * np.uint64(len(sieve)) >> half, bits | one << (
        mixed >> np.uint64(26) & low
    )


@njit(cache=True, nogil=True)
def insert(sieve: Array, first_row: int, indptr: Array, cols: Array) -> None:
    for row in range(len(indptr) - 1):
        for cell in range(indptr[row], indptr[row + 1]):
            word, bits = place(sieve, first_row + row, cols[cell])
            sieve[word] |= bits


@njit(cache=True, nogil=True)
def passing(sieve: Array, rows: Array, cols: Array) -> Array:
    """Which pairs may be cells. Every cell is among them."""
    passed, count = np.empty(len(rows), np.int64), np.uint64(0)
    for t in range(len(rows)):
        word, bits = place(sieve, rows[t], cols[t])
        passed[count] = t
        count += np.uint64(sieve[word] & bits == bits)
    return passed[:count]
