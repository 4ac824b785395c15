"""The compiled loops that sort cells into rows, and pick among a block's cells.

An index read from an array is made unsigned, which spares numba's test for a negative one.
"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from boxnorm.compiling import jit

Keys = NDArray[np.int32]
Starts = NDArray[np.int64]
Words = NDArray[np.uint64]
Floats = NDArray[np.float64]


def csr_order(
    rows: Keys, n_rows: int, cols: Keys, n_cols: int
) -> tuple[Starts, NDArray[np.uint32], NDArray[np.int64]]:
    """A stable sort by row and then column: where each row starts, the columns, and the order.

    Row, column and position share one word, since NumPy sorts words with vector instructions:
    at millions of cells that is over twice as fast as two counting sorts.
    """
    index_bits, col_bits = len(rows).bit_length(), n_cols.bit_length()
    if n_rows.bit_length() + col_bits + index_bits > 64:  # then by one side after the other
        zeros = np.zeros_like(rows)
        by_column = csr_order(zeros, 0, cols, n_cols)[2]
        order = by_column[csr_order(zeros, 0, rows[by_column], n_rows)[2]]
        counts = np.bincount(rows, minlength=n_rows)
        return np.append(0, counts.cumsum()), cols[order].view(np.uint32), order
    words, counts = np.empty(len(rows), np.uint64), np.zeros(max(n_rows, 1) + 1, np.int64)
    if not pack(rows, cols, np.uint64(col_bits), np.uint64(index_bits), words, counts[1:]):
        words.sort()
    rising = np.empty(len(rows), np.uint32)
    unpack(words, np.uint64(col_bits), np.uint64(index_bits), rising)
    return counts[: n_rows + 1].cumsum(), rising, words.view(np.int64)


@jit()
def pack(
    rows: Keys, cols: Keys, col_bits: Any, index_bits: Any, words: Words, counts: Starts
) -> bool:
    """Fills the words and counts each row's cells. Says whether they are in order already."""
    in_order, last = True, np.uint64(0)
    for t in range(len(rows)):
        word = (np.uint64(rows[t]) << col_bits | np.uint64(cols[t])) << index_bits | np.uint64(t)
        counts[np.uint32(rows[t])] += 1
        in_order &= word >= last
        words[t] = last = word
    return in_order


@jit()
def unpack(words: Words, col_bits: Any, index_bits: Any, cols: NDArray[np.uint32]) -> None:
    """Takes the columns out, and leaves just the positions in the words."""
    one = np.uint64(1)
    for t in range(len(words)):
        cols[t] = (words[t] >> index_bits) & ((one << col_bits) - one)
        words[t] &= (one << index_bits) - one


def select(
    indptr: Starts, cols: NDArray[np.uint32], values: Floats, mask: NDArray[np.bool_]
) -> tuple[Starts, NDArray[np.uint32], Floats]:
    """The CSR arrays of the marked cells."""
    room = np.count_nonzero(mask) + 1
    kept = np.empty_like(indptr), np.empty(room, cols.dtype), np.empty(room, values.dtype)
    copy_marked(indptr, cols, values, mask, *kept)
    return kept[0], kept[1][:-1], kept[2][:-1]


@jit()
def copy_marked(
    indptr: Starts,
    cols: NDArray[np.uint32],
    values: Floats,
    mask: NDArray[np.bool_],
    new_indptr: Starts,
    new_cols: NDArray[np.uint32],
    new_values: Floats,
) -> None:
    """Copies every cell, and moves on only after a marked one: a random mask defeats a branch."""
    count = np.uint64(0)
    new_indptr[0] = 0
    for row in range(len(indptr) - 1):
        for t in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            new_cols[count], new_values[count] = cols[t], values[t]
            count += np.uint64(mask[t])
        new_indptr[row + 1] = count


@jit()
def merge_repeats(
    first: NDArray[np.bool_], values: Floats, weights: Floats
) -> tuple[Floats, Floats, float]:
    """Each run's mean and weight, and half the squares about the means. No `weights` means ones."""
    means, masses = np.empty(first.sum()), np.empty(first.sum())
    cell, squares = -1, 0.0
    for t in range(len(values)):
        weight = weights[t] if len(weights) else 1.0
        if first[t]:
            cell += 1
            means[cell], masses[cell] = values[t], weight
        else:  # Welford's update
            step, mass = values[t] - means[cell], masses[cell] + weight
            squares += step * step * (weight * (masses[cell] / mass))
            means[cell], masses[cell] = means[cell] + step * (weight / mass), mass
    return means, masses, squares / 2


@jit()
def tally(keys: Keys, counts: Starts) -> None:
    for key in keys:
        counts[np.uint32(key)] += 1


@jit()
def grouped(keys: Keys, n_keys: int) -> tuple[Starts, Keys]:
    """A stable counting sort, for few keys: where each starts, and the order."""
    counts = np.zeros(n_keys + 1, np.int64)
    tally(keys, counts[1:])
    starts, order = counts.cumsum(), np.empty(len(keys), np.int32)
    next_place = starts.copy()
    for t in range(len(keys)):
        order[np.uint64(next_place[np.uint32(keys[t])])] = t
        next_place[np.uint32(keys[t])] += 1
    return starts, order


def gathered(
    array: NDArray[Any], index: NDArray[Any], dtype: DTypeLike | None = None
) -> NDArray[Any]:
    """`array[index].astype(dtype)`, with no test of the indices and no copy in between."""
    out = np.empty(len(index), dtype or array.dtype)
    gather(array, index, out)
    return out


@jit()
def gather(array: NDArray[Any], index: NDArray[Any], out: NDArray[Any]) -> None:
    for t in range(len(index)):
        out[t] = array[np.uint64(index[t])]
