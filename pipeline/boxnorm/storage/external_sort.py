"""From long tables larger than memory to row blocks, by way of the disk.

Each batch is written out as it is read. Once the counts tell where the blocks' edges lie, each
batch is rearranged in place, block by block. A block is then a slice of every batch.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxnorm.data.blocks import Block, Dataset, balanced_edges, content_hash, nothing_observed
from boxnorm.data.cells import concatenate_columns, is_observed
from boxnorm.data.csr import csr_order, gathered, grouped, tally
from boxnorm.data.ids import IdMap
from boxnorm.data.parallel import mapped
from boxnorm.storage.downcast import downcast
from boxnorm.storage.filesystem import reaching

BATCH_CELLS = 1_000_000

Positions = NDArray[np.int32]


@dataclass
class Batch:
    """Arrays of one length in a file, one after the other. Block b's part begins at `starts[b]`."""

    file: Path
    length: int
    types: dict[str, np.dtype[Any]]
    starts: NDArray[np.int64] = field(init=False)

    def write(self, arrays: dict[str, NDArray[Any]]) -> None:
        mode = "r+b" if self.file.exists() else "wb"
        with reaching(self.file, "write"), self.file.open(mode) as file:
            for name in self.types:
                file.write(np.ascontiguousarray(arrays[name]).data)

    def read(self, start: int, stop: int, into: dict[str, NDArray[Any]]) -> None:
        offset = 0
        with self.file.open("rb") as file:
            for name, kind in self.types.items():
                file.seek(offset + start * kind.itemsize)
                offset += self.length * kind.itemsize
                if into[name].dtype == kind:
                    file.readinto(into[name][: stop - start].data)
                else:
                    into[name][: stop - start] = np.fromfile(file, kind, stop - start)


def read_slices(slices: Sequence[tuple[Batch, int, int]]) -> dict[str, NDArray[Any]]:
    """Each batch from a start to a stop, joined."""
    size, done = sum(stop - start for _, start, stop in slices), 0
    types = [batch.types for batch, _, _ in slices]
    arrays = {n: np.empty(size, np.result_type(*{own[n] for own in types})) for n in types[0]}
    for batch, start, stop in slices:
        batch.read(start, stop, {name: array[done:] for name, array in arrays.items()})
        done += stop - start
    return arrays


@dataclass(frozen=True)
class SpilledBlock:
    batches: Sequence[Batch]
    number: int
    first_row: int
    n_rows: int
    n_cols: int

    def load(self) -> Block:
        n = self.number
        arrays = read_slices([(one, one.starts[n], one.starts[n + 1]) for one in self.batches])
        rows = arrays.pop("rows")
        rows -= self.first_row
        indptr, cols, order = csr_order(rows, self.n_rows, arrays.pop("cols"), self.n_cols)
        measured = {name: gathered(array, order, np.float64) for name, array in arrays.items()}
        return Block(self.first_row, indptr, cols, **measured)


def joined(batches: Iterable[dict[str, NDArray[Any]]]) -> Iterator[dict[str, NDArray[Any]]]:
    """In batches large enough for every block's slice of one to be worth a read."""
    parts: list[dict[str, NDArray[Any]]] = []
    size = 0
    for batch in chain(batches, [{}]):
        if parts and (size >= BATCH_CELLS or not batch):
            yield concatenate_columns(parts)
            parts, size = [], 0
        parts.append(batch)
        size += len(batch.get("values", ()))


class Spill:
    """Takes the batches of `LongTables`, and keeps their observed cells in a folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.batches: list[Batch] = []
        self.counts = {side: np.zeros(0, np.int64) for side in ("rows", "cols")}
        self.lines = self.missing = 0

    def __len__(self) -> int:
        return sum(batch.length for batch in self.batches)

    def add(self, arrays: dict[str, NDArray[Any]]) -> None:
        self.lines += len(arrays["values"])
        if not (known := is_observed(arrays["values"], arrays.get("weights"))).all():
            self.missing += int(np.isnan(arrays["values"]).sum())
            arrays = {name: array[known] for name, array in arrays.items()}
        for side, counts in self.counts.items():
            if (most := int(arrays[side].max(initial=0))) >= len(counts):
                self.counts[side] = np.pad(counts, (0, most * 5 // 4 + 1 - len(counts)))
            tally(arrays[side], self.counts[side])
        arrays = {name: a if name in self.counts else downcast(a) for name, a in arrays.items()}
        types = {name: array.dtype for name, array in arrays.items()}
        self.batches.append(Batch(self.folder / str(len(self.batches)), len(arrays["rows"]), types))
        self.batches[-1].write(arrays)

    def dataset(self, sides: Sequence[tuple[IdMap, Positions]], n_blocks: int) -> Dataset:
        """What `Dataset.from_cells` would give, from each side's ids and its codes' positions."""
        if not len(self):
            raise nothing_observed()
        ids = sides[0][0], sides[1][0]
        positions = dict(zip(self.counts, (side[1] for side in sides), strict=True))
        transposed = len(ids[1]) > len(ids[0])
        long, short = ("cols", "rows") if transposed else ("rows", "cols")
        counts, found = np.zeros(len(positions[long]) + 1, np.int64), self.counts[long]
        counts[positions[long][: len(found)] + 1] = found[: len(counts) - 1]
        edges = balanced_edges(counts.cumsum(), n_blocks)
        block_of = np.repeat(np.arange(len(edges) - 1, dtype=np.int32), np.diff(edges))

        def rearrange(batch: Batch) -> None:
            arrays = read_slices([(batch, 0, batch.length)])
            rows, cols = (gathered(positions[side], arrays[side]) for side in (long, short))
            batch.starts, order = grouped(gathered(block_of, rows), len(edges) - 1)
            arrays |= {"rows": rows, "cols": cols}
            batch.write({name: gathered(array, order) for name, array in arrays.items()})

        list(mapped(rearrange, self.batches))
        blocks = [
            SpilledBlock(self.batches, n, int(edges[n]), int(height), len(positions[short]))
            for n, height in enumerate(np.diff(edges))
        ]
        fingerprint, has_times = (
            partial(content_hash, ids, blocks),
            "times" in self.batches[0].types,
        )
        return Dataset(*ids, transposed, edges, blocks, fingerprint, has_times=has_times)
