"""Numbering the ids of a file while it streams by, so that no text need be kept but each id's own.

Arrow can only number a whole column at once, so this is a hash table on the bytes of its batches.
"""

import numpy as np
import pyarrow as pa
from numba import njit
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Offsets = NDArray[np.int32]
Words = NDArray[np.uint64]

SHORT = 7  # bytes, up to which a text's key is the text itself


class Vocabulary:
    """Gives each text a code: the number of distinct texts that came before it.

    Each row of `table` is empty, or a key and its code + 1. Text c is `data[ends[c]:ends[c + 1]]`.
    """

    def __init__(self) -> None:
        self.count = 0
        self.table = np.zeros((1 << 14, 2), np.uint64)
        self.ends = np.zeros(len(self.table) // 2 + 1, np.int64)
        self.data = np.empty(0, np.uint8)

    def __len__(self) -> int:
        return self.count

    def codes(self, texts: pa.Array) -> NDArray[np.int32]:
        """For an Arrow array of strings with no nulls."""
        _, offsets, data = texts.buffers()
        offsets = np.frombuffer(offsets, np.int32)[texts.offset : texts.offset + len(texts) + 1]
        data = np.frombuffer(data, np.uint8)
        keys, codes = np.empty(len(texts), np.uint64), np.empty(len(texts), np.int32)
        fill_keys(offsets, data, keys)
        if (needed := self.ends[self.count] + len(data)) > len(self.data):
            self.data = enlarged(self.data, needed * 3 // 2)
        done = 0
        while True:
            known = self.table, self.ends, self.data, self.count
            done, self.count = number(offsets, data, keys, codes, done, *known)
            if done == len(texts):
                return codes
            self.table, old = np.zeros((2 * len(self.table), 2), np.uint64), self.table
            self.ends = enlarged(self.ends, len(self.table) // 2 + 1)
            move(old, self.table)

    def texts(self) -> pa.Array:
        """In the order of their codes."""
        buffers = [None, pa.py_buffer(self.ends), pa.py_buffer(self.data)]
        return pa.Array.from_buffers(pa.large_string(), self.count, buffers).cast(pa.string())


def enlarged(array: np.ndarray, size: int) -> np.ndarray:
    larger = np.empty(size, array.dtype)
    larger[: len(array)] = array
    return larger


@njit(cache=True, nogil=True)
def fill_keys(offsets: Offsets, data: Bytes, keys: Words) -> None:
    """A loop of its own, so that the misses of the cache in `number` can overlap."""
    for t in range(len(keys)):
        key = np.uint64(0)
        for at in range(np.uint64(offsets[t]), np.uint64(offsets[t + 1])):
            key = key * np.uint64(257) + np.uint64(data[at] + 1)
        keys[t] = key | np.uint64(offsets[t + 1] - offsets[t] > SHORT) << np.uint64(63)


@njit(cache=True, nogil=True, inline="always")
def home(key: np.uint64, size: int) -> np.uint64:
    mixed = (key ^ key >> np.uint64(29)) * np.uint64(0x9E3779B97F4A7C15)
    return (mixed >> np.uint64(32)) * np.uint64(size) >> np.uint64(32)


@njit(cache=True, nogil=True)
def number(
    offsets: Offsets,
    data: Bytes,
    keys: Words,
    codes: NDArray[np.int32],
    start: int,
    table: Words,
    ends: NDArray[np.int64],
    known: Bytes,
    count: int,
) -> tuple[int, int]:
    """Fills `codes` from `start` on, until the table is half full: how far, and the new count."""
    last = np.uint64(len(table) - 1)
    for t in range(start, len(keys)):
        slot = home(keys[t], len(table))
        while table[slot, 1]:
            if table[slot, 0] == keys[t]:
                if not keys[t] >> np.uint64(63):
                    break
                code, length = np.int64(table[slot, 1]) - 1, offsets[t + 1] - offsets[t]
                same = ends[code + 1] - ends[code] == length
                for n in range(length if same else 0):
                    same &= known[np.uint64(ends[code] + n)] == data[np.uint64(offsets[t] + n)]
                if same:
                    break
            slot = (slot + np.uint64(1)) & last
        if not table[slot, 1]:
            if count + 1 == len(ends):
                return t, count
            ends[count + 1] = ends[count] + offsets[t + 1] - offsets[t]
            for n in range(offsets[t + 1] - offsets[t]):
                known[ends[count] + n] = data[offsets[t] + n]
            count += 1
            table[slot, 0], table[slot, 1] = keys[t], count
        codes[t] = np.int64(table[slot, 1]) - 1
    return len(keys), count


@njit(cache=True, nogil=True)
def move(old: Words, table: Words) -> None:
    for n in range(len(old)):
        if old[n, 1]:
            slot = home(old[n, 0], len(table))
            while table[slot, 1]:
                slot = (slot + np.uint64(1)) & np.uint64(len(table) - 1)
            table[slot, 0], table[slot, 1] = old[n, 0], old[n, 1]
