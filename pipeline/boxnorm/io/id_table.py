"""Numbering the ids of a file while it streams by, so that no text need be kept but each id's own.

Arrow can only number a whole column at once, so this is a hash table on the bytes of its batches.
"""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from boxnorm.compiling import jit

Words = NDArray[np.uint64]
Offsets = NDArray[np.int32]
Codes = NDArray[np.int32]
Ends = NDArray[np.int64]

WORD = 8  # bytes
MASKS = np.array([(1 << 8 * n) - 1 for n in range(WORD + 1)], np.uint64)  # of the first n bytes
HASHED = np.uint64(1 << 63)  # marks the key of a text that is too long to be its own
BYTES = np.uint64(0x0101010101010101)
POWERS = 10 ** np.arange(WORD)
ODD = np.uint64(0x9E3779B97F4A7C15)


class Vocabulary:
    """Gives each text a code: the number of distinct texts that came before it.

    Each row of `table` is empty, or a key and its code + 1. Text c is `data[ends[c]:ends[c + 1]]`.
    Most ids are short runs of digits. `by_digits` has their code + 1 again, in an eighth of the
    space, which keeps half a million of them in the processor's cache.
    """

    def __init__(self) -> None:
        self.count = 0
        self.table = np.zeros((1 << 14, 2), np.uint64)
        self.by_digits = np.zeros(2 * POWERS[-1], np.int32)  # only the pages in use take memory
        self.ends = np.zeros(len(self.table) // 2 + 1, np.int64)
        self.data = np.empty(0, np.uint8)

    def __len__(self) -> int:
        return self.count

    def codes(self, texts: pa.Array) -> NDArray[np.int32]:
        """For an Arrow array of strings with no nulls."""
        if not len(texts):  # which may have no buffers
            return np.empty(0, np.int32)
        _, offsets, data = texts.buffers()
        offsets = np.frombuffer(offsets, np.int32)[texts.offset : texts.offset + len(texts) + 1]
        words = words_of(enlarged(np.frombuffer(data, np.uint8), len(data) + WORD))
        if (needed := self.ends[self.count] + len(data) + WORD) > len(self.data):
            self.data = enlarged(self.data, needed * 3 // 2)
        keys, codes = np.empty(len(texts), np.uint64), np.empty(len(texts), np.int32)
        fill_keys(offsets, words, keys)
        look_up(keys, self.table, self.by_digits, codes)
        done = 0
        while True:
            known = self.table, self.by_digits, self.ends, words_of(self.data), self.count
            done, self.count = insert_missing(offsets, words, keys, codes, done, *known)
            if done == len(texts):
                return codes
            self.table, old = np.zeros((2 * len(self.table), 2), np.uint64), self.table
            self.ends = enlarged(self.ends, len(self.table) // 2 + 1)
            rehash(old, self.table)

    def texts(self) -> pa.Array:
        """In the order of their codes."""
        buffers = [None, pa.py_buffer(self.ends), pa.py_buffer(self.data)]
        return pa.Array.from_buffers(pa.large_string(), self.count, buffers).cast(pa.string())


def enlarged(array: NDArray[Any], size: int) -> NDArray[Any]:
    larger = np.empty(size, array.dtype)
    larger[: len(array)] = array
    return larger


def words_of(data: NDArray[np.uint8]) -> Words:
    """Entry n is the eight bytes from byte n on, so that most ids take one load and no loop."""
    return np.ndarray(len(data) - WORD + 1, "<u8", data, strides=(1,))


@jit()
def word_at(words: Words, start: int, end: int) -> np.uint64:
    return words[np.uint64(start)] & MASKS[np.uint64(min(end - start, WORD))]


@jit()
def mixed(word: np.uint64) -> np.uint64:
    return (word ^ word >> np.uint64(29)) * ODD


@jit()
def first_slot(key: np.uint64, size: int) -> np.uint64:
    return (mixed(key) >> np.uint64(32)) * np.uint64(size) >> np.uint64(32)


@jit()
def fill_keys(offsets: Offsets, words: Words, keys: Words) -> None:
    """Up to seven bytes and their count are a key that no other text has."""
    for t in range(len(keys)):
        start, end = offsets[t], offsets[t + 1]
        key = word_at(words, start, end)
        if end - start < WORD:
            keys[t] = key | np.uint64(end - start) << np.uint64(56)
        else:
            for at in range(start + WORD, end, WORD):
                key = mixed(key) + word_at(words, at, end)
            keys[t] = mixed(key) >> np.uint64(1) | HASHED


@jit()
def digits_place(key: np.uint64) -> np.uint64:
    """For up to seven digits, the number that they make behind a 1. For any other text, 0."""
    u = np.uint64
    length = (key >> u(56)) & u(7)
    word = ((key ^ (BYTES * u(ord("0")))) << u(8)) << (u(56) - u(8) * length)  # a digit a byte
    are_digits = not (word | (word + BYTES * u(128 - 10))) & (BYTES * u(128))
    word = (word * u(10) + (word >> u(8))) & u(0x00FF00FF00FF00FF)
    word = (word * u(100) + (word >> u(16))) & u(0x0000FFFF0000FFFF)
    word = (word * u(10_000) + (word >> u(32))) & u(0xFFFFFFFF)
    return (word + u(POWERS[length])) * u(are_digits & (key < HASHED))


@jit()
def look_up(keys: Words, table: Words, by_digits: Codes, codes: Codes) -> None:
    """The code of most known keys, or else -1. No branch waits on memory, so its delays overlap."""
    for t in range(len(keys)):
        place = digits_place(keys[t])
        if place:
            codes[t] = by_digits[place] - 1
        else:
            slot = first_slot(keys[t], len(table))
            slot = (slot + np.uint64(table[slot, 0] != keys[t])) & np.uint64(len(table) - 1)
            codes[t] = np.int64(table[slot, 1]) * (table[slot, 0] == keys[t]) - 1


@jit()
def is_same(words: Words, start: int, end: int, known: Words, ends: Ends, code: Any) -> bool:
    low, high = ends[code], ends[code + 1]
    same = high - low == end - start
    for n in range(0, end - start if same else 0, WORD):
        same &= word_at(known, low + n, high) == word_at(words, start + n, end)
    return same


@jit()
def insert_missing(
    offsets: Offsets,
    words: Words,
    keys: Words,
    codes: Codes,
    first: int,
    table: Words,
    by_digits: Codes,
    ends: Ends,
    known: Words,
    count: int,
) -> tuple[int, int]:
    """Check the codes of `look_up` from `first` on and add new ids, until the table is half full.

    Returns how far it came, and the new count.
    """
    for t in range(first, len(keys)):
        key, start, end, code = keys[t], offsets[t], offsets[t + 1], np.int64(codes[t])
        if code >= 0 and (key < HASHED or is_same(words, start, end, known, ends, code)):
            continue
        slot = first_slot(key, len(table))
        while table[slot, 1]:
            code = np.int64(table[slot, 1]) - 1
            if table[slot, 0] == key and is_same(words, start, end, known, ends, code):
                break
            slot = (slot + np.uint64(1)) & np.uint64(len(table) - 1)
        if not table[slot, 1]:
            if count + 1 == len(ends):
                return t, count
            for n in range(0, end - start, WORD):
                known[ends[count] + n] = words[start + n]
            ends[count + 1] = ends[count] + end - start
            count += 1
            table[slot, 0], table[slot, 1] = key, count
            by_digits[digits_place(key)] = count  # place 0 is never read
        codes[t] = np.int64(table[slot, 1]) - 1
    return len(keys), count


@jit()
def rehash(old: Words, table: Words) -> None:
    for n in range(len(old)):
        if old[n, 1]:
            slot = first_slot(old[n, 0], len(table))
            while table[slot, 1]:
                slot = (slot + np.uint64(1)) & np.uint64(len(table) - 1)
            table[slot, 0], table[slot, 1] = old[n, 0], old[n, 1]
