"""The cells that one worker has read, under codes of its own, and their way into blocks.

The pieces' ids are merged, which settles each id's position and the blocks' edges. Each piece then
sorts its cells by block, and a block is made of its slice of every piece, in the pieces' order.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from boxnorm.data.blocks import Block
from boxnorm.data.ids import factorize
from boxnorm.errors import InputError
from boxnorm.io.arrays.matrix import Known
from boxnorm.io.id_table import Vocabulary
from boxnorm.storage.downcast import downcast
from boxnorm.storage.external_sort import SIDES, Arrays, Cut, Positions, Tally, joined

# A line for each array of each batch and each block. `order` rises from one batch to the next.
SLICES = pa.schema(
    {
        "block": pa.int64(),
        "order": pa.int64(),
        "name": pa.string(),
        "dtype": pa.string(),
        "bytes": pa.large_binary(),
    }
)


class Counts(NamedTuple):
    """Of the lines that have ids, those of them whose value is missing, and the observed cells."""

    lines: int = 0
    missing: int = 0
    cells: int = 0


@dataclass(frozen=True)
class CountedIds:
    """One side's ids in some pieces, in the order of first appearance, and the count of each one's
    cells. The first `ends[n]` of them appear in pieces 0 to n."""

    texts: pa.Array
    counts: NDArray[np.int64]
    ends: list[int]

    def __sizeof__(self) -> int:
        """By which Dask decides what to move between workers, and what to put on the disk."""
        return int(self.texts.nbytes + self.counts.nbytes)

    @classmethod
    def merged(cls, *parts: "CountedIds") -> "CountedIds":
        known, ends = Vocabulary(), []
        counts = np.zeros(sum(len(part.texts) for part in parts), np.int64)
        for part in parts:
            before, codes = len(known), known.codes(part.texts)
            counts[codes] += part.counts
            ends += [before + np.count_nonzero(codes[:end] >= before) for end in part.ends]
        return cls(known.texts(), counts[: len(known)].copy(), list(map(int, ends)))


@dataclass(frozen=True)
class CodedCells:
    """Observed cells, whose rows and columns are places in `ids`."""

    batches: list[Arrays]
    ids: Sequence[CountedIds]
    counts: Counts

    def __sizeof__(self) -> int:
        arrays = (array for batch in self.batches for array in batch.values())
        return sum(array.nbytes for array in arrays) + sum(side.__sizeof__() for side in self.ids)

    @classmethod
    def of(cls, batches: Iterable[Arrays], sides: Sequence[Vocabulary | pa.Array]) -> "CodedCells":
        """`sides` has the ids of the codes, once the batches are drawn."""
        tally, ids = Tally(), []
        kept = list(map(tally.observed, joined(batches)))
        for side, found in zip(sides, tally.counts, strict=True):
            texts = side.texts() if isinstance(side, Vocabulary) else side
            counts = np.zeros(len(texts), np.int64)
            counts[: len(found)] = found[: len(texts)]
            ids.append(CountedIds(texts, counts, [len(texts)]))
        return cls(kept, ids, Counts(tally.lines, tally.missing, tally.n_cells))

    @classmethod
    def of_known(cls, known: Known) -> "CodedCells":
        """Of a part of an array. Its indices stand for the ids."""
        (row_ids, rows), (col_ids, cols) = (factorize(i.astype(np.int64)) for i in known[:2])
        batch: Arrays = {"rows": rows, "cols": cols, "values": known.values}
        return cls.of([batch], [row_ids.cast(pa.string()), col_ids.cast(pa.string())])


class IdPositions:
    """The position of each of a side's ids. Every worker makes its own table, when first asked."""

    def __init__(self, texts: pa.Array, positions: Positions) -> None:
        self.texts, self.positions = texts, positions
        self.known: Vocabulary | None = None
        self.lock = Lock()

    def __reduce__(self) -> tuple[type, tuple[pa.Array, Positions]]:
        return IdPositions, (self.texts, self.positions)

    def __sizeof__(self) -> int:
        return int(self.texts.nbytes + self.positions.nbytes)

    def of(self, texts: pa.Array) -> Positions:
        with self.lock:
            if self.known is None:
                self.known = Vocabulary()
                self.known.codes(self.texts)
            codes = self.known.codes(texts)
        if codes.max(initial=0) >= len(self.positions):
            raise changed()
        return self.positions[codes]


def changed() -> InputError:
    return InputError("the data have changed since they were first read; ingest them again")


def slices_of(
    cells: CodedCells | None, n_cells: int, number: int, cut: Cut, *sides: IdPositions
) -> pa.Table:
    """Piece `number`, as `SLICES`. It had `n_cells`, but may have been read again since."""
    if cells is None or cells.counts.cells != n_cells:
        raise changed()
    positions = [side.of(own.texts) for side, own in zip(sides, cells.ids, strict=True)]
    tables, blocks = [SLICES.empty_table()], np.arange(len(cut))
    for order, batch in enumerate(cells.batches, number << 32):
        starts, arrays = cut.by_block(batch, positions)
        for name, array in (arrays | {"cols": downcast(arrays["cols"])}).items():
            buffers = [None, pa.py_buffer(starts * array.itemsize), pa.py_buffer(array)]
            data = pa.Array.from_buffers(pa.large_binary(), len(cut), buffers)
            same = (pa.repeat(label, len(cut)) for label in (order, name, array.dtype.str))
            tables.append(pa.table([blocks, *same, data], schema=SLICES))
    return pa.concat_tables(tables)


@dataclass(frozen=True)
class ReceivedBlock:
    """`slices` are the block's own, in any order."""

    slices: pa.Table
    cut: Cut
    number: int

    def load(self) -> Block:
        parts: dict[str, list[NDArray[Any]]] = {}
        names, types = (self.slices[name].to_pylist() for name in ("name", "dtype"))
        for n in np.argsort(self.slices["order"].to_numpy()).tolist():
            data = self.slices["bytes"][n].as_buffer()
            parts.setdefault(names[n], []).append(np.frombuffer(data, types[n]))
        arrays = {
            name: np.concatenate(own, dtype=np.int32 if name in SIDES else None)
            for name, own in parts.items()
        }
        return self.cut.block(self.number, arrays)
