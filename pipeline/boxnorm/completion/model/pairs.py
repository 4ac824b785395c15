"""Compiled loops over pairs in any order: their scores, and which may be training cells."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

from boxnorm.compiling import jit
from boxnorm.data.blocks import Block
from boxnorm.linalg.factors import LINE, Array

AHEAD = 12  # pairs whose rows are on their way from memory
FETCHED_LINES = 3
CELLS_PER_WORD = 4  # of a sieve: each sets three of 64 bits, and under 1% of other pairs then pass
BATCH = 256  # pairs whose words are fetched together


def typed_product(_: Any, left: Any, i: Any, scale: Any, right: Any, j: Any) -> Any:
    """sum(left[i] * scale * right[j]). Masked loads spare the factors a padded copy."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        intp, number = cgutils.intp_t, context.get_value_type(scale.dtype)
        lanes = 8 * LINE // scale.dtype.bitwidth
        vector, counts = (ir.VectorType(kind, lanes) for kind in (number, cgutils.int32_t))
        x, s, y = (
            context.make_array(signature.args[n])(context, builder, args[n]) for n in (0, 2, 3)
        )
        rank = s.nitems
        starts = [builder.gep(z.data, [builder.mul(args[n], rank)]) for z, n in ((x, 1), (y, 4))]

        def call(name: str, result: Any, *given: Any, **options: Any) -> Any:
            kind = ir.FunctionType(result, [value.type for value in given])
            name = f"llvm.{name}.v{lanes}{number.intrinsic_name}{'.p0' * name.endswith('load')}"
            function = cgutils.get_or_insert_function(builder.module, kind, name)
            return builder.call(function, given, **options)

        total = cgutils.alloca_once_value(builder, vector(None))
        with cgutils.for_range_slice(builder, intp(0), rank, intp(lanes)) as (k, _):
            rest = builder.trunc(builder.sub(rank, k), cgutils.int32_t)
            rest = builder.insert_element(counts(None), rest, cgutils.int32_t(0))
            rest = builder.shuffle_vector(rest, rest, counts(None))
            mask = builder.icmp_signed("<", counts(list(range(lanes))), rest)
            a, b, c = (
                call(
                    "masked.load",
                    vector,
                    builder.gep(p, [k]),
                    cgutils.int32_t(4),
                    mask,
                    vector(None),
                )
                for p in (*starts, s.data)
            )
            builder.store(
                call("fmuladd", vector, builder.fmul(a, c), b, builder.load(total)), total
            )
        return call(
            "vector.reduce.fadd", number, number(-0.0), builder.load(total), fastmath=["reassoc"]
        )

    if left.dtype == scale.dtype == right.dtype and left.layout == right.layout == "C":
        return scale.dtype(left, types.intp, scale, right, types.intp), codegen
    return None


def typed_fetch(_: Any, array: Any, i: Any) -> Any:
    """Start array[i], or a row's first lines, on its way from memory. No index can fault."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        view, byte = context.make_array(array)(context, builder, args[0]), cgutils.voidptr_t
        stride = builder.extract_value(view.strides, 0)
        start = builder.gep(builder.bitcast(view.data, byte), [builder.mul(args[1], stride)])
        kind = ir.FunctionType(ir.VoidType(), [byte, *[cgutils.int32_t] * 3])
        prefetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for line in range(FETCHED_LINES if array.ndim == 2 else 1):
            address = builder.gep(start, [cgutils.intp_t(line * LINE)])
            builder.call(prefetch, [address, *map(cgutils.int32_t, (0, 3, 1))])

    return types.void(array, types.intp), codegen


product: Any = intrinsic(typed_product)
fetch: Any = intrinsic(typed_fetch)


@jit()
def score_pairs(
    rows: Array,
    cols: Array,
    mean: float,
    row_offsets: Array,
    col_offsets: Array,
    unit: float,
    left: Array,
    scale: Array,
    right: Array,
    out: Array,
) -> None:
    """A negative position is an unknown id, which has no offset and no factor."""
    for t in range(len(rows)):
        soon = np.uint64(min(t + AHEAD, len(rows) - 1))
        fetch(left, rows[soon])
        fetch(right, cols[soon])
        fetch(row_offsets, rows[soon])
        fetch(col_offsets, cols[soon])
        i, j, score = rows[t], cols[t], mean
        if i >= 0:
            score += row_offsets[np.uint32(i)]
        if j >= 0:
            score += col_offsets[np.uint32(j)]
        if i >= 0 and j >= 0:
            score += unit * product(left, i, scale, right, j)
        out[t] = score


def sieve_of(blocks: Sequence[Block]) -> Array:
    """A Bloom filter of the cells. Few of the pairs asked for are among them."""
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


@jit()
def insert(sieve: Array, first_row: int, indptr: Array, cols: Array) -> None:
    for row in range(len(indptr) - 1):
        for cell in range(indptr[row], indptr[row + 1]):
            word, bits = place(sieve, first_row + row, cols[cell])
            sieve[word] |= bits


@jit()
def passing(sieve: Array, rows: Array, cols: Array) -> Array:
    """The positions of the pairs that may be cells. Every cell is among them."""
    found, (words, bits) = np.empty(len(rows), np.int64), np.empty((2, BATCH), np.uint64)
    count = 0
    for start in range(0, len(rows), BATCH):
        i, j = rows[start:][:BATCH], cols[start:][:BATCH]
        for t in range(len(i)):
            words[t], bits[t] = place(sieve, i[t], j[t])
        for t in range(len(i)):
            fetch(sieve, words[t])
        for t in range(len(i)):
            found[np.uint64(count)] = start + t
            count += sieve[words[t]] & bits[t] == bits[t]
    return found[:count]


@jit(error_model="numpy")
def find_cells(indptr: Array, known: Array, rows: Array, cols: Array, n_cols: int) -> Array:
    """Where each pair lies in a block, or -1. A search widens from where even spacing puts it."""
    places = np.empty(len(rows), np.int64)
    for t in range(len(rows)):
        low, high = indptr[rows[t]], indptr[rows[t] + 1]
        places[t] = low + int((high - low) * (max(cols[t], 0) / n_cols))
        fetch(known, places[t] - 8)
        fetch(known, places[t] + 8)
    for t in range(len(rows)):
        low, high, col, reach = indptr[rows[t]], indptr[rows[t] + 1], cols[t], 16
        while True:
            start, stop = max(places[t] - reach, low), min(places[t] + reach, high)
            if (start == low or known[start] <= col) and (stop == high or known[stop] > col):
                break
            reach *= 4
        size = stop - start
        while size > 1:
            half = size >> 1
            start += half * (known[np.uint64(start + half)] <= col)
            size -= half
        places[t] = start if size and known[np.uint64(start)] == col else -1
    return places


@jit(error_model="numpy")
def add_diffuse(
    first_row: int,
    indptr: Array,
    known: Array,
    values: Array,
    weights: Array,
    diffuse_variance: float,
    delta: float,
    row_weights: Array,
    col_weights: Array,
    pairs: Array,
    rows: Array,
    cols: Array,
    scores: Array,
) -> None:
    """Move the scores of those `pairs` that are cells of this block towards the cells' values."""
    for first in range(0, len(pairs), BATCH):
        batch = pairs[first : first + BATCH]
        i, j = rows[batch], cols[batch]
        cells = find_cells(indptr, known, i - first_row, j, len(col_weights))
        for cell in cells:
            fetch(values, cell)
            fetch(weights, cell)
        for t in range(len(batch)):
            cell = cells[t]
            if cell >= 0:
                pull = diffuse_variance * (weights[cell] if len(weights) else 1.0)
                share = pull / (pull + row_weights[i[t]] * col_weights[j[t]])
                most = delta * pull / (row_weights[i[t]] * col_weights[j[t]])
                scores[batch[t]] += min(max(share * (values[cell] - scores[batch[t]]), -most), most)
