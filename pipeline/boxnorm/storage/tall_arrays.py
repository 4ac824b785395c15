"""An array too tall to read whole is stored in parts, and a part is read when its rows are used."""

import os
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from tempfile import TemporaryFile, gettempdir
from typing import IO, Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from boxnorm.storage.archive import PARTS, Archive, ArchiveWriter
from boxnorm.storage.arrays import CHUNK_ELEMENTS, ArrayRef
from boxnorm.storage.filesystem import reaching, remove

IN_PARTS_FROM = 1 << 26  # numbers

Array = NDArray[Any]
Positions = NDArray[np.integer]


@dataclass(frozen=True)
class StoredRows:
    """Part n is the array `name/n` of the `source`, and holds rows `edges[n]` to `edges[n + 1]`.

    A part that has been read is kept in a temporary file, which the system caches as memory allows.
    """

    source: Archive | ArchiveWriter
    name: str
    edges: Positions
    width: int
    dtype: np.dtype[Any]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    def __len__(self) -> int:
        return int(self.edges[-1])

    def __getitem__(self, rows: Positions) -> Array:
        return self.holding(rows)[rows]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self.selection(np.arange(len(self))), dtype)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return StoredRows, (self.source, self.name, self.edges, self.width, self.dtype)

    def holding(self, rows: Positions) -> Array:
        """An array of the whole shape, in which at least these rows are right."""
        file, mapped, is_read = self._kept
        for number in self._parts_with(rows):
            if not is_read[number]:
                part, start = self.part(number).read(), int(self.edges[number])
                with reaching(gettempdir(), "write"):
                    write_at(file, part, start * self.width * self.dtype.itemsize)
                is_read[number] = True
        return mapped

    def selection(self, rows: Positions) -> "Selection":
        parts = {int(self.edges[n]): self.part(n) for n in self._parts_with(rows)}
        return Selection(parts, rows, self.width, self.dtype)

    def part(self, number: int) -> ArrayRef:
        return self.source.ref(f"{self.name}/{number}")

    def _parts_with(self, rows: Positions) -> Positions:
        """A negative row is in none."""
        return np.flatnonzero(np.bincount(np.searchsorted(self.edges, rows, "right"))[1:])

    @cached_property
    def _kept(self) -> tuple[IO[bytes], Array, NDArray[np.bool_]]:
        with reaching(gettempdir(), "write"):
            file = TemporaryFile(buffering=0)  # noqa: SIM115
            mapped = np.asarray(np.memmap(file, self.dtype, "w+", shape=self.shape))
        return file, mapped, np.zeros(len(self.edges) - 1, bool)


def write_at(file: IO[bytes], array: Array, offset: int) -> None:
    """Unlike a write to the mapped memory, this raises an error if the disk is full."""
    rest = array.data.cast("B")
    while rest:
        written = os.pwrite(file.fileno(), rest, offset)
        rest, offset = rest[written:], offset + written


@dataclass(frozen=True)
class Selection:
    """Some rows, which `np.asarray` reads wherever it is called. A negative row gives zeros."""

    parts: dict[int, ArrayRef]  # by their first rows
    rows: Positions
    width: int
    dtype: np.dtype[Any]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        out = np.zeros((len(self.rows), self.width), dtype or self.dtype)
        order = np.argsort(self.rows, kind="stable")
        rising = self.rows[order]
        for first, ref in self.parts.items():
            part = ref.read()
            span = slice(*np.searchsorted(rising, [first, first + len(part)]))
            out[order[span]] = part[rising[span] - first]
        return out


Tall: TypeAlias = Array | StoredRows


def holding(array: Tall, rows: Positions) -> Array:
    return array.holding(rows) if isinstance(array, StoredRows) else array


def selected(array: Tall, rows: Positions) -> Array | Selection:
    """array[rows], to send to a worker. It reads stored rows for itself."""
    if isinstance(array, StoredRows):
        return array.selection(rows)
    is_run = len(rows) and rows[0] >= 0 and (np.diff(rows) == 1).all()
    return array[rows[0] : rows[-1] + 1] if is_run else array[rows]


def is_tall(height: int, width: int) -> bool:
    return height * width >= IN_PARTS_FROM


def part_edges(first: int, last: int, width: int) -> Positions:
    """Where to cut these rows, so that each part is one chunk."""
    return np.append(np.arange(first, last, max(CHUNK_ELEMENTS // width, 1)), last)


def write_parts(writer: ArchiveWriter, name: str, number: int, rows: Array) -> None:
    """Some consecutive rows, as the parts from this number on."""
    for n, (start, stop) in enumerate(pairwise(part_edges(0, len(rows), rows.shape[1])), number):
        remove(writer.draft / f"{name}/{n}")  # a worker that was lost may have begun it
        writer.write(f"{name}/{n}", rows[start:stop])


def write_tall(writer: ArchiveWriter, name: str, array: Tall) -> None:
    """Whole, or in parts. Stored rows are copied a part at a time, unless they are in the draft."""
    if isinstance(array, StoredRows):
        edges = array.edges
        for number in range(len(edges) - 1) if array.source is not writer else ():
            writer.write(f"{name}/{number}", array.part(number).read())
    elif is_tall(*array.shape):
        edges = part_edges(0, *array.shape)
        write_parts(writer, name, 0, array)
    else:
        return writer.write(name, array)
    layout = {"edges": edges.tolist(), "width": array.shape[1], "dtype": array.dtype.str}
    writer.facts.setdefault(PARTS, {})[name] = layout
    return None


def read_tall(archive: Archive, name: str) -> Tall:
    if not (layout := archive.facts.get(PARTS, {}).get(name)):
        return archive.read(name)
    edges, dtype = np.array(layout["edges"]), np.dtype(layout["dtype"])
    return StoredRows(archive, name, edges, layout["width"], dtype)
