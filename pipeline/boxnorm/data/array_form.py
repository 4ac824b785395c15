"""All of a two-dimensional array but its values: what it takes to write another like it."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from boxnorm.data.ids import UNKNOWN, IdMap, as_labels, sorted_unique
from boxnorm.errors import InputError

Pair = tuple[int, int]

SIDES = ("row", "col")
UNNAMED = "value"  # the name of a variable that has none


@dataclass(frozen=True)
class Coordinate:
    """Labels along an axis or, if `axis` is None, one for the whole array. Text is in objects."""

    name: str
    axis: int | None
    values: NDArray[Any]
    attrs: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class ArrayForm:
    """`dtype` is a floating type that holds the values. A `labelled` array is a variable of xarray.

    `source` is the full path or URL of the array, or of the group that holds it.
    """

    shape: Pair
    dtype: str
    chunks: Pair | None = None
    shards: Pair | None = None
    zarr_format: int = 3
    labelled: bool = False
    name: str | None = None
    dims: tuple[str | None, str | None] = (None, None)
    attrs: dict[str, Any] = field(default_factory=dict)
    coordinates: tuple[Coordinate, ...] = ()
    source: str | None = None

    @classmethod
    def of_table(cls, rows: IdMap, cols: IdMap) -> "ArrayForm":
        """For cells that came as a table. Nameless ids that count from 0 need no labels."""
        form = cls((len(rows), len(cols)), "float64", dims=(rows.name, cols.name))
        if not any(form.dims) and all(map(counts_from_zero, (rows, cols))):
            return form
        form = form.with_dims()
        labels = (ids.plain.to_numpy(zero_copy_only=False) for ids in (rows, cols))
        coordinates = map(Coordinate, map(str, form.dims), (0, 1), labels)
        return replace(form, labelled=True, coordinates=tuple(coordinates))

    def with_dims(self) -> "ArrayForm":
        """With two names of dimensions that differ, and that a Zarr group can hold."""
        names = [name for name in self.dims if name and "/" not in name and name.strip(".")]
        return self if len(set(names)) == 2 else replace(self, dims=SIDES)

    def index(self, axis: int) -> Coordinate | None:
        """The coordinate that has the name of the axis, and so gives its ids."""
        return next(
            (c for c in self.coordinates if (c.name, c.axis) == (self.dims[axis], axis)), None
        )

    def labels(self, axis: int) -> NDArray[Any]:
        """The ids, in the array's order. Without a coordinate they count from 0."""
        index = self.index(axis)
        return np.arange(self.shape[axis]) if index is None else as_ids(index.values)

    def ids(self, axis: int) -> tuple[IdMap, NDArray[np.int32]]:
        """The map of the axis's ids, and the position in it of each of the array's indices."""
        name = self.dims[axis]
        try:
            ids, positions = IdMap.encode(self.labels(axis), name)
        except InputError as error:
            raise InputError(f"the coordinate {name!r} cannot give ids: {error}") from None
        if len(ids) < len(positions):
            twice = ids.text[np.bincount(positions).argmax()].as_py()
            raise InputError(
                f"the coordinate {name!r} holds {twice!r} twice, so it cannot give ids"
            )
        return ids, positions

    def including(self, axis: int, ids: IdMap) -> "ArrayForm":
        """With those of the ids that the axis lacks at its end, and then no other labels on it."""
        if len(ids) == self.shape[axis]:
            return self
        new = np.delete(np.arange(len(ids)), ids.positions(self.labels(axis)))
        shape = (len(ids), self.shape[1]) if axis == 0 else (self.shape[0], len(ids))
        index = self.index(axis)
        others = tuple(c for c in self.coordinates if c.axis != axis)
        if index is None and counts_from_zero(ids):
            return replace(self, shape=shape, coordinates=others)
        form = self.with_dims()
        index = index or Coordinate(str(form.dims[axis]), axis, self.labels(axis))
        added = ids.text.take(new).to_numpy(zero_copy_only=False)
        index = replace(index, values=appended(index.values, added, ids))
        return replace(form, shape=shape, labelled=True, coordinates=(*others, index))

    def wrapped(self, values: Any) -> Any:
        """A NumPy or Dask array of this shape as a DataArray, if the form is labelled."""
        if not self.labelled:
            return values
        import xarray  # slow to import

        return xarray.DataArray(values, self.coords(), self.dims, self.name, self.attrs)

    def coords(self) -> dict[str, Any]:
        """The coordinates as xarray takes them."""
        return {
            c.name: (() if c.axis is None else (self.dims[c.axis],), c.values, c.attrs)
            for c in self.coordinates
        }


def counts_from_zero(ids: IdMap) -> bool:
    return ids.numbers is not None and bool(ids.numbers[-1] == len(ids) - 1)


def as_ids(labels: NDArray[Any]) -> NDArray[Any]:
    """Dates become text as pandas writes it, with no more digits than some of them need."""
    if labels.dtype.kind == "m":
        import pandas as pd

        return np.asarray(pd.to_timedelta(labels).astype(str), object)
    if labels.dtype.kind != "M":
        return labels
    missing, units = np.isnat(labels), ("D", "s", "ms", "us", "ns")
    unit: Any = next(u for u in units if (missing | (labels.astype(f"M8[{u}]") == labels)).all())
    texts: Any = np.char.replace(np.datetime_as_string(labels, unit), "T", " ").astype(object)
    texts[missing] = None
    return np.asarray(texts)


def appended(labels: NDArray[Any], texts: NDArray[Any], ids: IdMap) -> NDArray[Any]:
    """More labels, in the type of the others if they then still spell their ids, or else text."""
    try:
        both = np.concatenate([labels, texts.astype(labels.dtype)])
        positions = ids.positions(as_ids(both))
        if UNKNOWN not in positions and len(sorted_unique(positions)) == len(both):
            return both
    except (ValueError, OverflowError):
        pass
    earlier = pa.array(as_labels(as_ids(labels))).cast(pa.string())
    return np.concatenate([earlier.to_numpy(zero_copy_only=False), texts])
