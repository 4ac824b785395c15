"""A two-dimensional array that is read a tile at a time, and which of its values are known."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from boxnorm.data.array_form import ArrayForm, Coordinate, Pair
from boxnorm.data.cells import LARGEST, Floats
from boxnorm.data.parallel import Workers
from boxnorm.errors import InputError, StorageError, without_secrets
from boxnorm.settings import Layout

TILE_CELLS = 1 << 22  # that are read together, unless one chunk is larger
TILES_IN_TASK = 8

# A line for each rectangle that may hold values: top, bottom, left, right, and 1 if it is stored.
Tiles = NDArray[np.int64]
Index = slice | NDArray[np.int64]  # rising

# Attributes that say how values are stored, and are untrue of decoded ones.
ENCODING = {
    *("_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned", "dtype"),
    *("_ARRAY_DIMENSIONS", "coordinates", "bounds", "valid_range", "valid_min", "valid_max"),
}


class Known(NamedTuple):
    """Cells that have a value, by their indices in an array."""

    rows: NDArray[np.int32]
    cols: NDArray[np.int32]
    values: Floats

    @classmethod
    def joined(cls, parts: Sequence["Known"]) -> "Known":
        none = cls(np.zeros(0, np.int32), np.zeros(0, np.int32), np.zeros(0))
        return cls(*map(np.concatenate, zip(none, *parts, strict=True)))


@dataclass(frozen=True)
class Decoding:
    """A value is stored * scale + offset, unless what is stored is NaN, masked or one of the
    `marks`. If the values are `implicit` counts of events, 0 is a hole too."""

    marks: tuple[float, ...] = ()
    scale: float = 1.0
    offset: float = 0.0
    unsigned: bool = False  # whether signed integers stand for unsigned ones
    implicit: bool = False

    @classmethod
    def of(cls, attrs: Mapping[str, Any], layout: Layout, more: Sequence[float] = ()) -> "Decoding":
        """From the attributes of the CF conventions, and the user's own marks."""
        if isinstance(layout.missing, str):
            raise InputError("in an array, `missing` must be a number")
        given = attrs.get("_FillValue"), attrs.get("missing_value"), layout.missing, more
        try:
            marks = [x for own in given if own is not None for x in np.ravel(own).tolist()]
            return cls(
                tuple(mark if isinstance(mark, int) else float(mark) for mark in marks),
                float(attrs.get("scale_factor", 1)),
                float(attrs.get("add_offset", 0)),
                str(attrs.get("_Unsigned")).lower() == "true",
                bool(layout.implicit),
            )
        except (TypeError, ValueError):
            raise InputError(
                "an array's _FillValue, missing_value, scale_factor and add_offset must be numbers"
            ) from None

    @property
    def is_scaled(self) -> bool:
        return (self.scale, self.offset) != (1, 0)

    def dtype(self, stored: DTypeLike) -> str:
        """The least floating type, from single precision up, that holds the values."""
        is_single = np.result_type(stored, np.float32) == np.float32 and not self.is_scaled
        return "float32" if is_single else "float64"

    def known(self, tile: NDArray[Any]) -> Known:
        """Indices count from the tile's corner."""
        stored = np.asarray(tile)
        is_known = (stored == stored) & ~np.ma.getmask(tile)
        with np.errstate(over="ignore"):  # a mark that the type cannot hold
            for mark in (*self.marks, 0) if self.implicit and not self.offset else self.marks:
                is_known &= stored != mark
        rows, cols = np.nonzero(is_known)
        values = stored[rows, cols]
        if self.unsigned and values.dtype.kind == "i":
            values = values.view(values.dtype.str.replace("i", "u"))
        values = values.astype(np.float64, copy=False)
        if self.is_scaled:
            values = values * self.scale + self.offset
        known = Known(rows.astype(np.int32), cols.astype(np.int32), values)
        return Known(*(a[values != 0] for a in known)) if self.implicit and self.offset else known


@dataclass(frozen=True)
class TileReader:
    """`array` is anything that can be sliced. A Zarr array is small enough to send to a worker."""

    array: Any
    decoding: Decoding
    name: str  # for messages

    def known(self, rows: Index, cols: Index, is_stored: bool = True) -> Known:
        """By their indices in the whole array."""
        if is_stored:
            tile = self._read(rows, cols)
        else:
            shape = len(spelled_out(rows)), len(spelled_out(cols))
            tile = np.full(shape, self.array.fill_value or 0, self.array.dtype)
        return self.placed(tile, rows, cols)

    def placed(self, tile: NDArray[Any], rows: Index, cols: Index) -> Known:
        """The known cells of a tile that lies in these rows and columns."""
        i, j, values = self.decoding.known(tile)
        i, j = spelled_out(rows)[i], spelled_out(cols)[j]
        if (wild := np.abs(values) > LARGEST).any():
            t = wild.argmax()
            raise InputError(
                f"{self.name} holds {values[t]} at [{i[t]}, {j[t]}]; "
                f"values must be finite, and at most {LARGEST:g} in size"
            )
        return Known(i, j, values)

    def whole_tile(self, tile: Sequence[int]) -> Known:
        top, bottom, left, right, is_stored = map(int, tile)
        return self.known(slice(top, bottom), slice(left, right), bool(is_stored))

    def _read(self, rows: Index, cols: Index) -> NDArray[Any]:
        try:
            return np.asanyarray(getattr(self.array, "oindex", self.array)[rows, cols])
        except MemoryError:
            raise
        except Exception as error:  # damage surfaces as anything that a codec can raise
            cause = without_secrets(str(error).partition("\n")[0] or repr(error))[:200]
            i, j = spelled_out(rows), spelled_out(cols)
            raise StorageError(
                f"cannot read {self.name}[{i[0]}:{i[-1] + 1}, {j[0]}:{j[-1] + 1}], "
                f"where a chunk may be damaged: {cause}"
            ) from None


@dataclass(frozen=True)
class Matrix:
    """Everything outside of the `tiles` is a hole, and is never read."""

    form: ArrayForm
    reader: TileReader
    tiles: Tiles

    @property
    def is_shared(self) -> bool:
        """Whether it lies where other processes can read it."""
        return self.form.source is not None

    @property
    def places(self) -> list[str]:
        """What workers have to see, to read it."""
        return [self.form.source] if self.form.source else []

    def tasks(self, slots: int) -> list[Tiles]:
        """The tiles in runs, at least one for each slot."""
        count = max(-(-len(self.tiles) // TILES_IN_TASK), slots)
        return np.array_split(self.tiles, min(count, len(self.tiles))) if len(self.tiles) else []

    def parts(self, workers: Workers) -> Iterator[Known]:
        """All the known cells, in pieces and in any order."""
        reading = workers if self.is_shared else Workers.here()
        return reading.each(partial(read_tiles, self.reader), self.tasks(reading.slots))

    def dense(self) -> NDArray[Any]:
        """The values in memory, with NaN in the holes."""
        values = np.full(self.form.shape, np.nan, self.form.dtype)
        for part in self.parts(Workers.here()):
            values[part.rows, part.cols] = part.values
        return values


def read_tiles(reader: TileReader, tiles: Tiles) -> Known:
    return Known.joined(list(map(reader.whole_tile, tiles)))


def spelled_out(index: Index) -> NDArray[np.int32]:
    if isinstance(index, slice):
        return np.arange(index.start, index.stop, dtype=np.int32)
    return index.astype(np.int32)


def check_matrix(name: str, array: Any, dims: Sequence[Any] = ()) -> None:
    if len(shape := tuple(array.shape)) != 2:
        named = f" ({', '.join(map(str, dims))})" if any(dims) else ""
        advice = "; select from it or stack it" if len(shape) > 2 else ""
        raise InputError(
            f"{name} has shape {shape}{named}, and a matrix has two dimensions{advice}"
        )
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, and has the type {array.dtype}")
    if not all(0 < size < 2**31 for size in shape):
        raise InputError(f"{name} has shape {shape}; each side must be from 1 to 2^31 - 1")


def every_chunk(shape: Pair, chunks: Pair) -> NDArray[np.int64]:
    """The row and column of each chunk in their grid."""
    return (
        np.indices([-(-n // size) for n, size in zip(shape, chunks, strict=True)]).reshape(2, -1).T
    )


def tiles_of(places: NDArray[np.int64], shape: Pair, chunks: Pair, is_stored: bool = True) -> Tiles:
    """The chunks at these places of the grid, with neighbours joined to be read at once."""
    starts = places * chunks
    stops = np.minimum(starts + chunks, shape)
    spans = np.stack([starts, stops], axis=2)  # (tiles, axis, start and stop)
    for axis in (0, 1) if shape[1] > shape[0] else (1, 0):  # first along the shorter side
        spans = joined_along(spans, axis)
    return np.column_stack([spans.reshape(-1, 4), np.full(len(spans), int(is_stored))])


def joined_along(spans: NDArray[np.int64], axis: int) -> NDArray[np.int64]:
    """Tiles that follow each other along the axis, joined into about `TILE_CELLS` at most."""
    if not len(spans):
        return spans
    spans = spans[np.lexsort((spans[:, axis, 0], *spans[:, 1 - axis].T))]
    along, across = spans[:, axis], spans[:, 1 - axis]
    bands = along[:, 0] // np.maximum(TILE_CELLS // (across[:, 1] - across[:, 0]), 1)
    follows = (across[1:] == across[:-1]).all(axis=1) & (along[1:, 0] == along[:-1, 1])
    firsts = np.flatnonzero(np.append(True, ~follows | (bands[1:] != bands[:-1])))
    joined = spans[firsts]
    joined[:, axis, 1] = along[np.append(firsts[1:], len(spans)) - 1, 1]
    return joined


def coordinate(name: str, axis: int | None, values: Any, attrs: Mapping[Any, Any]) -> Coordinate:
    """Labels that are neither numbers nor times become text."""
    labels = np.asarray(values)
    if labels.dtype.kind == "S":
        labels = np.char.decode(labels, errors="replace")
    if labels.dtype.kind not in "biufmM":
        texts = [str(label) for label in labels.ravel().tolist()]
        labels = np.array(texts, object).reshape(labels.shape)
    return Coordinate(name, axis, labels, plain_attrs(attrs))


def plain_attrs(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    """Those that describe the values, as far as JSON can hold them."""
    plain = {}
    for name, value in attrs.items():
        with suppress(TypeError, ValueError, AttributeError):
            if name not in ENCODING and not name.startswith("boxnorm"):
                text = json.dumps(value, allow_nan=False, default=lambda x: x.tolist())
                plain[name] = json.loads(text)
    return plain
