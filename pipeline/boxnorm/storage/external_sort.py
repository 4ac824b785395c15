"""From long tables larger than memory to row blocks, by way of the disk.

Each batch is written out as it is read. Once the counts tell where the blocks' edges lie, each
batch is rearranged in place, block by block. A block is then a slice of every batch.

A cluster uses the same `Tally` and `Cut`, and sends the slices between its workers.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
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
Arrays = dict[str, NDArray[Any]]  # of `Cells`, by name
SIDES = "rows", "cols"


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
class Cut:
    """How a matrix is cut into blocks, as in `Dataset`. Its shorter side has `n_cols` ids."""

    transposed: bool
    edges: NDArray[np.int64]
    n_cols: int

    @classmethod
    def of(
        cls,
        ids: Sequence[IdMap],
        positions: Sequence[Positions],
        counts: Sequence[NDArray[np.int64]],
        n_blocks: int,
    ) -> "Cut":
        """From the ids, each code's position and each code's count of cells, on both sides."""
        long = int(len(ids[1]) > len(ids[0]))
        in_order, found = np.zeros(len(ids[long]) + 1, np.int64), counts[long]
        in_order[positions[long][: len(found)] + 1] = found[: len(positions[long])]
        if not in_order.any():
            raise nothing_observed()
        return cls(bool(long), balanced_edges(in_order.cumsum(), n_blocks), len(ids[1 - long]))

    def __len__(self) -> int:
        return len(self.edges) - 1

    @cached_property
    def _block_of_row(self) -> Positions:
        return np.repeat(np.arange(len(self), dtype=np.int32), np.diff(self.edges))

    def by_block(
        self, arrays: Arrays, positions: Sequence[Positions]
    ) -> tuple[NDArray[np.int64], Arrays]:
        """Where each block starts, and the batch in that order, with positions for its codes."""
        sides = [gathered(own, arrays[side]) for side, own in zip(SIDES, positions, strict=True)]
        rows, cols = sides[::-1] if self.transposed else sides
        starts, order = grouped(gathered(self._block_of_row, rows), len(self))
        arrays = arrays | {"rows": rows, "cols": cols}
        return starts, {name: gathered(array, order) for name, array in arrays.items()}

    def block(self, number: int, arrays: Arrays) -> Block:
        """From its slices of all the batches, joined in order. They are used up."""
        first, last = self.edges[number : number + 2].tolist()
        rows = arrays.pop("rows")
        rows -= first
        indptr, cols, order = csr_order(rows, last - first, arrays.pop("cols"), self.n_cols)
        measured = {name: gathered(array, order, np.float64) for name, array in arrays.items()}
        return Block(first, indptr, cols, **measured)


@dataclass(frozen=True)
class SpilledBlock:
    batches: Sequence[Batch]
    cut: Cut
    number: int

    def load(self) -> Block:
        n = self.number
        slices = [(batch, batch.starts[n], batch.starts[n + 1]) for batch in self.batches]
        return self.cut.block(n, read_slices(slices))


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


class Tally:
    """Counts the lines, those whose value is `missing`, and the observed cells of each code."""

    def __init__(self) -> None:
        self.counts = [np.zeros(0, np.int64) for _ in SIDES]
        self.lines = self.missing = self.n_cells = 0

    def observed(self, arrays: Arrays) -> Arrays:
        """Count a batch, and return its observed cells, in the smallest types that hold them."""
        self.lines += len(arrays["values"])
        if not (known := is_observed(arrays["values"], arrays.get("weights"))).all():
            self.missing += int(np.isnan(arrays["values"]).sum())
            arrays = {name: array[known] for name, array in arrays.items()}
        self.n_cells += len(arrays["values"])
        for n, (side, counts) in enumerate(zip(SIDES, self.counts, strict=True)):
            if (most := int(arrays[side].max(initial=0))) >= len(counts):
                self.counts[n] = np.pad(counts, (0, most * 5 // 4 + 1 - len(counts)))
            tally(arrays[side], self.counts[n])
        return {name: a if name in SIDES else downcast(a) for name, a in arrays.items()}


class Spill(Tally):
    """Takes the batches of `LongTables`, and keeps their observed cells in a folder."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder
        self.batches: list[Batch] = []

    def add(self, arrays: Arrays) -> None:
        arrays = self.observed(arrays)
        types = {name: array.dtype for name, array in arrays.items()}
        self.batches.append(Batch(self.folder / str(len(self.batches)), len(arrays["rows"]), types))
        self.batches[-1].write(arrays)

    def dataset(self, sides: Sequence[tuple[IdMap, Positions]], n_blocks: int) -> Dataset:
        """What `Dataset.from_cells` would give, from each side's ids and its codes' positions."""
        ids, positions = (sides[0][0], sides[1][0]), [side[1] for side in sides]
        cut = Cut.of(ids, positions, self.counts, n_blocks)

        def rearrange(batch: Batch) -> None:
            batch.starts, arrays = cut.by_block(read_slices([(batch, 0, batch.length)]), positions)
            batch.write(arrays)

        list(mapped(rearrange, self.batches))
        blocks = [SpilledBlock(self.batches, cut, number) for number in range(len(cut))]
        fingerprint = partial(content_hash, ids, blocks)
        has_times = "times" in self.batches[0].types
        return Dataset(*ids, cut.transposed, cut.edges, blocks, fingerprint, has_times=has_times)
