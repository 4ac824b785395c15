"""The box norm's diffuse part, found again from the training cells when it is asked for."""

from dataclasses import dataclass, field

import numpy as np
from numba import njit

from boxnorm.data.cells import Floats
from boxnorm.linalg.factors import Array
from boxnorm.models.completion.observed import KEPT_BLOCKS, Observed, Positions

SIEVE_BITS = 16  # for each cell
BATCH = 1024  # pairs that are sieved before any of them is searched for
PASS_ALL = np.full(1, 255, np.uint8)


@dataclass(frozen=True)
class Diffuse:
    """On a training cell of weight c, V = error * spread * c / (spread * c + w_row * w_col).

    Everywhere else it is 0. `weights` holds w for the long and the short side of the cells.
    """

    spread: float
    weights: tuple[Floats, Floats]
    _sieves: dict[int, Array] = field(default_factory=dict, repr=False)

    def add(self, observed: Observed, rows: Positions, cols: Positions, scores: Floats) -> None:
        """Add V to what the rest of the model predicts for these pairs."""
        data = observed.data
        rows, cols = data.oriented(*observed.positions(rows, cols))
        for number in np.flatnonzero(blocks_with(data.edges, rows)).tolist():
            block, sieve = observed.block(number), self._sieves.get(number, PASS_ALL)
            if sieve is PASS_ALL and len(data.blocks) <= KEPT_BLOCKS and len(rows) > BATCH:
                sieve = self._sieves[number] = sieve_of(block.indptr, block.cols)
            weights = np.empty(0) if block.weights is None else block.weights
            cells = block.first_row, block.indptr, block.cols, block.values, weights, sieve
            add_shares(*cells, self.spread, *self.weights, rows, cols, scores)


@njit(cache=True, nogil=True)
def blocks_with(edges: Array, rows: Array) -> Array:
    """Marks the blocks that hold any of the rows."""
    marks, missing, low, high = np.zeros(len(edges) - 1, np.bool_), len(edges) - 1, 0, 0
    for row in rows:
        if row >= 0 and not low <= row < high:
            number = np.searchsorted(edges, row, "right") - 1
            low, high = edges[number], edges[number + 1]
            missing -= not marks[number]
            marks[number] = True
            if not missing:
                break
    return marks


@njit(inline="always")
def bit_for(row: int, col: int, sieve: Array) -> tuple[np.uint64, np.uint64]:
    """The byte that a pair hashes to, and the bit in it."""
    half = np.uint64(32)
    mixed = (np.uint64(row) << half | np.uint64(np.uint32(col))) * np.uint64(0x9E3779B97F4A7C15)
    return (mixed >> half) * np.uint64(len(sieve)) >> half, mixed >> np.uint64(29) & np.uint64(7)


@njit(cache=True, nogil=True)
def sieve_of(indptr: Array, cols: Array) -> Array:
    """A Bloom filter of a block's cells. It spares most other pairs a binary search."""
    sieve = np.zeros(len(cols) * SIEVE_BITS // 8 + 1, np.uint8)
    for row in range(len(indptr) - 1):
        for cell in range(indptr[row], indptr[row + 1]):
            byte, bit = bit_for(row, cols[cell], sieve)
            sieve[byte] |= np.uint64(1) << bit
    return sieve


@njit(cache=True, nogil=True)
def add_shares(
    first_row: int,
    indptr: Array,
    known: Array,
    values: Array,
    weights: Array,
    sieve: Array,
    spread: float,
    row_weights: Array,
    col_weights: Array,
    rows: Array,
    cols: Array,
    scores: Array,
) -> None:
    """Add V to the scores of those pairs that are cells of one block."""
    suspects, height = np.empty(BATCH, np.uint64), np.uint64(len(indptr) - 1)
    for start in range(0, len(rows), BATCH):
        count = np.uint64(0)
        for t in range(np.uint64(start), np.uint64(min(start + BATCH, len(rows)))):
            row = rows[t] - first_row
            inside = np.uint64(np.uint64(row) < height)
            byte, bit = bit_for(row, cols[t], sieve)
            suspects[count] = t
            count += inside & sieve[byte * inside] >> bit
        for t in suspects[:count]:
            row, col = rows[t], cols[t]
            cell = np.uint64(indptr[row - first_row])
            size = np.uint64(indptr[row - first_row + 1]) - cell
            while size > 1:  # with no branch that the processor could guess wrong
                step = size >> np.uint64(1)
                cell += step * np.uint64(np.int64(known[cell + step]) <= col)
                size -= step
            if size and np.int64(known[cell]) == col:
                pull = spread * (weights[cell] if len(weights) else 1.0)
                share = pull / (pull + row_weights[row] * col_weights[col])
                scores[t] += share * (values[cell] - scores[t])
