"""A matrix's cells as row blocks: the one form in which data reaches the solver."""

import hashlib
import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.sparse import csr_array

from boxnorm.data.array_form import ArrayForm
from boxnorm.data.cells import Cells, Features, Floats, concatenate_columns
from boxnorm.data.csr import csr_order, merge_repeats, select
from boxnorm.data.ids import IdMap
from boxnorm.data.schema import Schema
from boxnorm.errors import InputError

MAX_BLOCK_CELLS = 4_000_000
TEXTS_AT_ONCE = 100_000
MIN_BLOCK_CELLS = 25_000
CELLS_PER_COLUMN = 8  # in a block, below which its sums for the columns cost more than its cells
OPTIONAL = ("weights", "features", "times")
MEASURED = ("values", *OPTIONAL)
PER_CELL = ("cols", *MEASURED)
SPARSE = ("feature_counts", "feature_cols", "feature_values")  # in place of dense features
ARRAYS = ("indptr", *PER_CELL)
STORED = (*ARRAYS, *SPARSE, "feature_width")


@dataclass(frozen=True)
class Block:
    """Consecutive rows in compressed sparse row form, sorted by column. Repeats are neighbours."""

    first_row: int
    indptr: NDArray[np.int64]
    cols: NDArray[np.uint32]
    values: Floats
    weights: Floats | None = None
    features: Features | None = None
    times: Floats | None = None

    def load(self) -> "Block":
        return self

    def arrays(self) -> dict[str, NDArray[Any]]:
        """Those of `STORED` that it has, all dense. The parts of sparse features are floats."""
        arrays = {name: getattr(self, name) for name in ARRAYS}
        if isinstance(x := self.features, csr_array):
            parts = np.diff(x.indptr), x.indices, x.data
            arrays |= {n: np.asarray(part, float) for n, part in zip(SPARSE, parts, strict=True)}
            arrays["feature_width"] = np.array([float(x.shape[1])])
            del arrays["features"]
        return {name: array for name, array in arrays.items() if array is not None}

    @classmethod
    def of_arrays(cls, first_row: int, arrays: dict[str, Any]) -> "Block":
        """The inverse of `arrays`."""
        own = {name: arrays.get(name) for name in PER_CELL}
        if "feature_width" in arrays:
            counts, cols, values = (arrays[name] for name in SPARSE)
            indptr = np.append(0, counts.cumsum()).astype(np.int64)
            shape = len(counts), int(arrays["feature_width"][0])
            own["features"] = csr_array((values, cols.astype(np.int64), indptr), shape)
        return cls(first_row, arrays["indptr"], **own)  # type: ignore[arg-type]

    def rows(self) -> NDArray[np.int64]:
        """The row of each cell, counted from the block's first."""
        return owners(self.indptr)

    def take(self, mask: NDArray[np.bool_]) -> "Block":
        indptr, cols, values = select(self.indptr, self.cols, self.values, mask)
        return Block(self.first_row, indptr, cols, values, **picked(self, mask, OPTIONAL))

    def firsts(self) -> NDArray[np.bool_]:
        """Marks the first measurement of each cell."""
        first = np.ones(len(self.cols) + 1, bool)
        np.not_equal(self.cols[1:], self.cols[:-1], out=first[1:-1])
        first[self.indptr] = True
        return first[:-1]

    def merged(self) -> tuple["Block", float]:
        """Each cell once, with its summed weight and mean value, and half the weighted
        squares about those means, by which merging lowers the squared loss."""
        first = self.firsts()
        if first.all():
            return self, 0.0
        each = np.empty(0) if self.weights is None else self.weights
        values, weights, hidden = merge_repeats(first, self.values, each)
        distinct = replace(self, weights=None, times=None).take(first)
        return replace(distinct, values=values, weights=weights), hidden


class BlockSource(Protocol):
    """A block, or a small note of where to get one. It is loaded where it is worked on."""

    def load(self) -> Block: ...


@dataclass(frozen=True)
class Dataset:
    """A partly observed matrix.

    Inside the blocks the longer side is always the rows, so that only the shorter side's factor
    has to travel. If that is not how the user's matrix lies, `transposed` is set. Block b holds
    rows `edges[b]` to `edges[b + 1]`.

    `origin` says how to open these cells again, if they came from a store. If they came from an
    array, `form` is its form, and `places` names it for as long as the blocks read it.
    """

    row_ids: IdMap
    col_ids: IdMap
    transposed: bool
    edges: NDArray[np.int64]
    blocks: Sequence[BlockSource]
    fingerprint: Callable[[], str] = field(repr=False)
    origin: dict[str, Any] | None = None
    schema: Schema | None = None
    has_times: bool = False
    form: ArrayForm | None = None
    places: Sequence[str] = ()

    @classmethod
    def from_cells(cls, cells: Cells, n_blocks: int = 1) -> "Dataset":
        """Sort the cells into about `n_blocks` blocks of equal size."""
        cells = cells.observed()
        if not len(cells):
            raise nothing_observed()
        transposed = cells.schema is None and len(cells.col_ids) > len(cells.row_ids)
        whole = sort_into_rows(cells, transposed)
        edges = balanced_edges(whole.indptr, n_blocks)
        blocks = cut(whole, edges)
        ids = cells.row_ids, cells.col_ids
        fingerprint = partial(content_hash, ids, blocks)
        return cls(
            *ids,
            transposed,
            edges,
            blocks,
            fingerprint,
            schema=cells.schema,
            has_times=cells.has_times,
        )

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and columns as the blocks see them."""
        return self.oriented(len(self.row_ids), len(self.col_ids))

    def by_block(self, of_long_side: NDArray[Any]) -> list[NDArray[Any]]:
        """Each block's rows of an array that has one for every id of the long side."""
        return [of_long_side[first:last] for first, last in pairwise(self.edges)]

    def oriented(self, of_rows: Any, of_cols: Any) -> tuple[Any, Any]:
        """A pair in the user's order turned into the blocks' order, or back."""
        return (of_cols, of_rows) if self.transposed else (of_rows, of_cols)

    def holding(self, cells: Cells) -> "Dataset":
        """Other cells with the same id maps, cut into blocks at the same rows."""
        blocks = cut(sort_into_rows(cells.observed(), self.transposed), self.edges)
        fingerprint = partial(content_hash, (self.row_ids, self.col_ids), blocks)
        return replace(
            self, blocks=blocks, fingerprint=fingerprint, origin=None, has_times=cells.has_times
        )

    def cells(self) -> Cells:
        """Every measurement, in memory."""
        whole = stacked([source.load() for source in self.blocks])
        rows, cols = self.oriented(whole.rows().astype(np.int32), whole.cols.astype(np.int32))
        measured = picked(whole, slice(None), MEASURED)
        return Cells(self.row_ids, self.col_ids, rows, cols, **measured, schema=self.schema)


@dataclass(frozen=True)
class JoinedBlocks:
    """Consecutive blocks as one."""

    sources: Sequence[BlockSource]

    def load(self) -> Block:
        blocks = [source.load() for source in self.sources]
        if any(block.weights is not None for block in blocks):
            blocks = [replace(block, weights=weights_of(block)) for block in blocks]
        return replace(stacked(blocks), first_row=blocks[0].first_row)


def with_fewer_blocks(data: Dataset, slots: int) -> Dataset:
    """Every block adds up a row of a factor for each column. So where those are very many, blocks
    are joined, as long as each of the `slots` keeps its share."""
    together = -(-CELLS_PER_COLUMN * data.shape[1] // MAX_BLOCK_CELLS)
    count = slots * -(-len(data.blocks) // (slots * together))
    if data.schema or count >= len(data.blocks):
        return data
    cuts = [n * len(data.blocks) // count for n in range(count + 1)]
    blocks = [JoinedBlocks(data.blocks[first:last]) for first, last in pairwise(cuts)]
    return replace(data, edges=data.edges[cuts], blocks=blocks)


def owners(indptr: NDArray[np.int64]) -> NDArray[np.int64]:
    """The row of each entry of a CSR matrix."""
    return np.repeat(np.arange(len(indptr) - 1), np.diff(indptr))


def weights_of(measured: Block | Cells) -> Floats:
    return np.ones(len(measured.values)) if measured.weights is None else measured.weights


def stacked(blocks: Sequence[Block]) -> Block:
    """The rows of all the blocks, in turn."""
    indptr = np.concatenate([[0], *(np.diff(block.indptr) for block in blocks)]).cumsum()
    parts = [picked(block, slice(None)) for block in blocks]
    return Block(0, indptr, **concatenate_columns(parts))


def picked(source: Block | Cells, which: Any, names: Sequence[str] = PER_CELL) -> dict[str, Any]:
    """Some entries of each of the arrays that have one for every measurement."""
    arrays = {name: getattr(source, name) for name in names}
    return {name: array[which] for name, array in arrays.items() if array is not None}


def nothing_observed() -> InputError:
    return InputError("there are no observed cells: every value is missing or has weight 0")


def block_count(cells: Cells, slots: int) -> int:
    return blocks_for(len(cells), cells.width, slots)


def blocks_for(n_cells: int, width: int, slots: int) -> int:
    """As few blocks as keep `slots` threads equally busy, without making them tiny or huge."""
    slots = max(min(slots, n_cells * max(width // 16, 1) // MIN_BLOCK_CELLS), 1)
    return slots * max(-(-n_cells * width // (slots * MAX_BLOCK_CELLS)), 1)


def balanced_edges(indptr: NDArray[np.int64], n_blocks: int) -> NDArray[np.int64]:
    """The rows at which to cut, for about `n_blocks` blocks with equally many cells."""
    shares = np.linspace(0, indptr[-1], min(n_blocks, indptr[-1]) + 1)[1:-1]
    return np.unique([0, *np.searchsorted(indptr, shares), len(indptr) - 1])


def sort_into_rows(cells: Cells, transposed: bool) -> Block:
    sides = [(cells.rows, len(cells.row_ids)), (cells.cols, len(cells.col_ids))]
    (rows, n_rows), (cols, n_cols) = sides[::-1] if transposed else sides
    indptr, rising, order = csr_order(rows, n_rows, cols, n_cols)
    return Block(0, indptr, rising, **picked(cells, order, MEASURED))


def cut(whole: Block, edges: NDArray[np.int64]) -> list[Block]:
    """Block b is a view of rows `edges[b]` to `edges[b + 1]`."""
    blocks = []
    for first, last in pairwise(edges):
        span = slice(whole.indptr[first], whole.indptr[last])
        indptr = whole.indptr[first : last + 1] - span.start
        blocks.append(Block(int(first), indptr, **picked(whole, span)))
    return blocks


def content_hash(ids: tuple[IdMap, IdMap], blocks: Sequence[BlockSource]) -> str:
    def arrays(name: str) -> Iterable[Any]:
        """Once a block lacks a part of sparse features, the others need not be loaded."""
        for block in blocks:
            if (array := block.load().arrays().get(name)) is None and name in SPARSE:
                return
            yield array

    return fingerprint_of(ids, arrays)


def fingerprint_of(ids: tuple[IdMap, IdMap], arrays: Callable[[str], Iterable[Any]]) -> str:
    """A hash of the ids and cells that does not depend on how they are cut into blocks, or stored.

    `arrays` gives each block's array of a name, or None.
    """
    digest = hashlib.sha256()
    for side in ids:
        hash_texts(digest, side.text, pa.Array.to_pylist)
    for name in (*ARRAYS, *SPARSE):
        for array in arrays(name):
            if array is not None:
                digest.update((np.diff(array) if name == "indptr" else array).data)
    return digest.hexdigest()[:32]


def hash_texts(hashed: Any, texts: Any, as_list: Callable[[Any], list[str]]) -> Any:
    """Adds the texts to a hash as one list in JSON, a piece at a time to spare memory."""
    hashed.update(b"[")
    for start in range(0, len(texts), TEXTS_AT_ONCE):
        piece = json.dumps(as_list(texts[start : start + TEXTS_AT_ONCE]))[1:-1]
        hashed.update((f", {piece}" if start else piece).encode())
    hashed.update(b"]")
    return hashed


def load(source: BlockSource) -> Block:
    return source.load()
