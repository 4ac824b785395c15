"""From a matrix in an array to row blocks.

The workers first count and hash each row's cells, which settles the blocks. A block then reads its
own chunks wherever it is worked on. A plain array has no versions, so each read is checked against
that hash.
"""

import hashlib
import logging
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from boxnorm.data.blocks import (
    Block,
    Dataset,
    balanced_edges,
    block_count,
    blocks_for,
    hash_texts,
)
from boxnorm.data.cells import Cells
from boxnorm.data.csr import csr_order
from boxnorm.data.lots import scramble
from boxnorm.data.parallel import Workers
from boxnorm.errors import InputError, StorageError
from boxnorm.io.arrays.matrix import Index, Known, Matrix, TileReader, Tiles

log = logging.getLogger("boxnorm")

MOST_IN_MEMORY = 50_000_000  # known cells
MOST_READS = 4  # of a chunk, on average, in a pass over all the blocks

Hashes = NDArray[np.uint64]


@dataclass(frozen=True)
class ArrayBlock:
    """Its rows lie at `indices` along the array's `axis`. Across it, index j is `cols[j]`."""

    reader: TileReader
    tiles: Tiles
    axis: int
    first_row: int
    indices: NDArray[np.int64]
    cols: NDArray[np.int32]
    digest: int

    def load(self) -> Block:
        order = np.argsort(self.indices).astype(np.int32)
        rising = self.indices[order]
        known = Known.joined([self._own_part(tile, rising) for tile in self.tiles])
        if hashes_of(known).sum() != self.digest:
            raise StorageError(
                f"{self.reader.name} has changed since it was first read; fit to it again, or to a "
                "store from `ingest`, which stays as it is"
            )
        along, across = (known.cols, known.rows) if self.axis else (known.rows, known.cols)
        rows, cols = order[np.searchsorted(rising, along)], self.cols[across]
        indptr, in_order, at = csr_order(rows, len(rising), cols, len(self.cols))
        return Block(self.first_row, indptr, in_order, known.values[at])

    def _own_part(self, tile: NDArray[np.int64], rising: NDArray[np.int64]) -> Known:
        spans = tile[:4].reshape(2, 2)
        own = rising[slice(*np.searchsorted(rising, spans[self.axis]))]
        first, last = int(own[0]), int(own[-1]) + 1
        index: list[Index] = [slice(*span) for span in spans.tolist()]
        index[self.axis] = slice(first, last) if last - first == len(own) else own
        return self.reader.known(index[0], index[1], bool(tile[4]))


class Survey:
    """How many cells each id of a Zarr array's longer side has, and their hash."""

    def __init__(self, matrix: Matrix, workers: Workers) -> None:
        self.matrix, shape = matrix, matrix.form.shape
        self.sides = matrix.form.ids(0), matrix.form.ids(1)
        self.axis = axis = int(shape[1] > shape[0])
        self.counts, self.hashes = np.zeros(shape[axis], np.int64), np.zeros(shape[axis], np.uint64)
        task = partial(survey_tiles, matrix.reader, axis)
        for found in workers.each(task, matrix.tasks(workers.slots)):
            for span, counts, hashes in found:
                self.counts[span] += counts
                self.hashes[span] += hashes
        self.n_cells = int(self.counts.sum())
        report(matrix, self.n_cells)

    def fingerprint(self) -> str:
        """Of the labels and the cells. It does not depend on the chunks."""
        digest = hashlib.sha256(self.hashes.data)
        for ids, positions in self.sides:
            hash_texts(digest, ids.text, pa.Array.to_pylist).update(positions.data)
        return digest.hexdigest()[:32]

    def dataset(self, n_blocks: int) -> tuple[Dataset, float]:
        """The blocks, of which none is read yet, and how often they read a chunk between them."""
        matrix, axis, form = self.matrix, self.axis, self.matrix.form
        assert form.chunks
        indices = np.argsort(self.sides[axis][1])
        edges = balanced_edges(np.append(0, self.counts[indices].cumsum()), n_blocks)
        blocks, reads = [], 0
        for first, last in pairwise(edges.tolist()):
            own = indices[first:last]
            starts, stops = np.searchsorted(np.sort(own), matrix.tiles[:, 2 * axis :][:, :2].T)
            where = matrix.reader, matrix.tiles[starts < stops], axis, first, own
            blocks.append(ArrayBlock(*where, self.sides[1 - axis][1], int(self.hashes[own].sum())))
            reads += len(np.unique(own[self.counts[own] > 0] // form.chunks[axis]))
        (row_ids, _), (col_ids, _) = self.sides
        data = Dataset(
            row_ids, col_ids, bool(axis), edges, blocks, partial(str, self.fingerprint())
        )
        bands = len(np.unique(np.flatnonzero(self.counts) // form.chunks[axis]))
        return replace(data, form=form, places=matrix.places), reads / bands


def survey_tiles(reader: TileReader, axis: int, tiles: Tiles) -> list[tuple[slice, Any, Hashes]]:
    """For each tile: its span along the axis, and there the counts and the sums of the hashes."""
    found = []
    for tile in tiles:
        known, (start, stop) = reader.whole_tile(tile), tile[2 * axis :][:2]
        hashes, own = np.zeros(stop - start, np.uint64), known[axis] - start
        np.add.at(hashes, own, hashes_of(known))
        found.append((slice(start, stop), np.bincount(own, minlength=len(hashes)), hashes))
    return found


def hashes_of(known: Known) -> Hashes:
    """One for each cell, of its place and its value. Their sum does not depend on their order."""
    places = known.rows.astype(np.uint64) << np.uint64(32) | known.cols.astype(np.uint64)
    return np.asarray(scramble(scramble(~places) + known.values.view(np.uint64)))


def array_dataset(matrix: Matrix, workers: Workers) -> Dataset:
    """The cells stay in a Zarr array if it has many, or if a cluster's blocks line up with its
    chunks. Otherwise they come into memory."""
    if not matrix.is_shared:
        cells = array_cells(matrix, workers)
        report(matrix, len(cells))
        data = Dataset.from_cells(cells, block_count(cells, workers.slots))
        return replace(data, form=matrix.form)
    survey = Survey(matrix, workers)
    n_blocks = blocks_for(survey.n_cells, 1, workers.slots)
    data, reads = survey.dataset(n_blocks)
    if survey.n_cells <= MOST_IN_MEMORY and (workers.client is None or reads > MOST_READS):
        held = Dataset.from_cells(array_cells(matrix, workers), n_blocks)
        return replace(held, fingerprint=data.fingerprint, form=data.form)
    if reads > MOST_READS:
        log.warning(
            f"each chunk of {matrix.reader.name} holds rows of {reads:.0f} blocks, and is read for "
            "each of them; a store from `ingest` is faster to fit"
        )
    return data


def array_cells(matrix: Matrix, workers: Workers) -> Cells:
    (row_ids, rows), (col_ids, cols) = matrix.form.ids(0), matrix.form.ids(1)
    known = Known.joined(list(matrix.parts(workers)))
    return Cells(row_ids, col_ids, rows[known.rows], cols[known.cols], known.values)


def report(matrix: Matrix, n_cells: int) -> None:
    """An array with no holes has probably marked them with a number."""
    name, (height, width) = matrix.reader.name, matrix.form.shape
    if not n_cells:
        what = "events" if matrix.reader.decoding.implicit else "values"
        raise InputError(f"{name} holds no {what}")
    if n_cells == height * width and not matrix.reader.decoding.implicit:
        advice = "name it with `missing`" if matrix.is_shared else "replace it with NaN"
        log.warning(f"{name} has no holes; if a number such as 0 stands for one, {advice}")
