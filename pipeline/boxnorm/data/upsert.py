"""More cells for a matrix. A new value for a known cell replaces all its old ones."""

import hashlib
import re
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from boxnorm.compiling import jit
from boxnorm.data.blocks import (
    Block,
    BlockSource,
    Dataset,
    block_count,
    cut,
    sort_into_rows,
    weights_of,
)
from boxnorm.data.cells import Cells, Floats
from boxnorm.data.ids import UNKNOWN, IdMap
from boxnorm.data.lots import scramble

WHOLE = re.compile(r"(0|-?[1-9][0-9]{0,17})(\.0)?")


@dataclass(frozen=True, kw_only=True)
class Updated(Dataset):
    """Cells among which those `added` came by updates, so that no file or store need have them."""

    added: Dataset


@dataclass(frozen=True, kw_only=True)
class Amended(Updated):
    """The cells of `base`, which stay where they are, under those that were `added`."""

    base: Dataset


@dataclass(frozen=True)
class AmendedBlock:
    """A block with the `added` cells merged in, and renumbered to make room for new ids.

    Each side's `gaps` say, for each new id, how many old ones come before it. The rows' count from
    the start of the block.
    """

    source: BlockSource
    gaps: tuple[NDArray[np.int64], NDArray[np.int64]]
    n_cols: int
    added: Block

    def load(self) -> Block:
        old, new = self.source.load(), self.added
        indptr = np.insert(old.indptr, self.gaps[0], old.indptr[self.gaps[0]])
        cols = old.cols
        if len(self.gaps[1]):
            moved = self.gaps[1] + np.arange(len(self.gaps[1]))
            cols = np.delete(np.arange(self.n_cols, dtype=np.uint32), moved)[cols]
        indptr, order = merge_rows(indptr, cols, new.indptr, new.cols)

        def merged(*parts: Any) -> Any:
            return np.concatenate(parts)[order]

        weights = None
        if old.weights is not None or new.weights is not None:
            weights = merged(*map(weights_of, (old, new)))
        times = None if old.times is None or new.times is None else merged(old.times, new.times)
        values = merged(old.values, new.values)
        return Block(new.first_row, indptr, merged(cols, new.cols), values, weights, times=times)


def amended(data: Dataset, more: Cells) -> Amended:
    """The data with more cells. No block is read yet, and each keeps its orientation and rows.

    Times are kept only if both have them.
    """
    if isinstance(data, Amended):  # amendments are merged, so that they never pile up in layers
        more, data = amended(data.added, more).cells(), data.base
    ids = grown(data.row_ids, more.row_ids), grown(data.col_ids, more.col_ids)
    row_gaps, col_gaps = data.oriented(*map(gaps, (data.row_ids, data.col_ids), ids))
    before = np.append(0, np.searchsorted(row_gaps, data.edges[1:], "right"))
    edges, n_cols = data.edges + before, data.shape[1] + len(col_gaps)
    additions = cut(sort_into_rows(more.observed().under(*ids), data.transposed), edges)
    blocks = [
        AmendedBlock(source, (row_gaps[slice(*span)] - first, col_gaps), n_cols, added)
        for source, first, span, added in zip(
            data.blocks, data.edges, pairwise(before), additions, strict=False
        )
    ]
    own = Dataset.from_cells(more)
    fingerprint = partial(joint_fingerprint, data, own)
    has_times = data.has_times and more.has_times
    both = Dataset(*ids, data.transposed, edges, blocks, fingerprint, has_times=has_times)
    return Amended(**vars(replace(both, form=data.form)), base=data, added=own)


def with_cells(data: Dataset, more: Cells, slots: int) -> Dataset:
    """A store's cells stay in it. Others are brought into memory, and cut afresh for `slots`."""
    both = amended(data, more)
    if both.base.origin:
        return both
    cells = both.cells()
    added = amended(data.added, more).cells() if isinstance(data, Updated) else more
    merged = replace(Dataset.from_cells(cells, block_count(cells, slots)), form=data.form)
    return Updated(**vars(merged), added=Dataset.from_cells(added))


def count_absent(wanted: Cells, data: Cells | Dataset) -> int:
    """How many of the wanted measurements the data lack. Weights are not compared."""
    if wanted.schema != data.schema:
        return len(wanted)
    data = data if isinstance(data, Dataset) else Dataset.from_cells(data)
    known = wanted.known_to(data.row_ids, data.col_ids)
    found = 0
    for block, source in zip(data.holding(known).blocks, data.blocks, strict=True):
        if len((own := block.load()).cols):
            found += int(np.isin(hashes(own), hashes(source.load())).sum())
    return len(wanted) - found


def hashes(block: Block) -> NDArray[np.uint64]:
    """One for each measurement, of its row, its column or features, and its value.

    Features of 0 add nothing, so sparse and dense ones give the same.
    """
    hashed = scramble(scramble(block.rows().astype(np.uint64)) + rounded_bits(block.values))
    if block.features is None:
        return scramble(hashed + block.cols)
    x = csr_array(block.features)
    entries = scramble(scramble(x.indices.astype(np.uint64)) + rounded_bits(x.data)) * (x.data != 0)
    return scramble(hashed + np.diff(np.insert(entries.cumsum(), 0, 0)[x.indptr]))


def rounded_bits(numbers: Floats) -> NDArray[np.uint64]:
    """To single precision, so that a trip through a text file does not change them."""
    mantissa, exponent = np.frexp(numbers + 0.0)  # without a negative zero
    return np.ldexp(mantissa.astype(np.float32).astype(np.float64), exponent).view(np.uint64)


def grown(old: IdMap, more: IdMap) -> IdMap:
    """Both maps' ids. Whole numbers stay so, even if more of them come as text from a file."""
    new = more.labels[old.positions(more.text) == UNKNOWN]
    if old.labels.dtype.kind == "i" and all(WHOLE.fullmatch(str(label)) for label in new):
        new = np.array([int(str(label).removesuffix(".0")) for label in new], np.int64)
    return old.including(IdMap(new)) if len(new) else old


def gaps(old: IdMap, both: IdMap) -> NDArray[np.int64]:
    """For each new id among `both`, how many old ones come before it."""
    if len(old) == len(both):
        return np.zeros(0, np.int64)
    new = np.delete(np.arange(len(both)), both.positions_of_all(old))
    return new - np.arange(len(new))


def joint_fingerprint(*parts: Dataset) -> str:
    return hashlib.sha256(" ".join(part.fingerprint() for part in parts).encode()).hexdigest()[:32]


@jit()
def merge_rows(
    old_indptr: NDArray[np.int64],
    old: NDArray[np.uint32],
    new_indptr: NDArray[np.int64],
    new: NDArray[np.uint32],
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The merged block's `indptr`, and its cells as positions in the old ones and then the new."""
    indptr, order = np.zeros(len(old_indptr), np.int64), np.empty(len(old) + len(new), np.int64)
    count = 0
    for row in range(len(indptr) - 1):
        at, stop = old_indptr[row], old_indptr[row + 1]
        for cell in range(new_indptr[row], new_indptr[row + 1]):
            while at < stop and old[at] <= new[cell]:
                order[count] = at
                count += old[at] < new[cell]
                at += 1
            order[count] = len(old) + cell
            count += 1
        for cell in range(at, stop):
            order[count] = cell
            count += 1
        indptr[row + 1] = count
    return indptr, order[:count]
