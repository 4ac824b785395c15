"""Opening a plain Zarr array, or a variable that xarray wrote, as a matrix.

Zarr stores no chunk that holds only the fill value, and reads any absent chunk as that value. So
the stored chunks are listed once, and the others are never asked for.
"""

import asyncio
import base64
import re
import struct
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxnorm.data.array_form import ArrayForm, Coordinate
from boxnorm.errors import BoxnormError, InputError, StorageError
from boxnorm.io.arrays.matrix import (
    Decoding,
    Matrix,
    TileReader,
    Tiles,
    check_matrix,
    coordinate,
    every_chunk,
    plain_attrs,
    tiles_of,
)
from boxnorm.settings import Layout
from boxnorm.storage.arrays import for_zarr
from boxnorm.storage.filesystem import Place, located, reaching
from boxnorm.storage.zarr_folders import is_plain_zarr

CHUNK_KEY = re.compile(r"(?:c[./])?(\d+)[./](\d+)")
ABSENT = 2**64 - 1  # the offset of a chunk that a shard lacks
REQUESTS = 32  # for shards' indexes, at a time


class AbsentInDoubt(InputError):
    """Chunks that are not stored may hold the fill value, or be holes."""


def open_zarr(place: Place, layout: Layout, marks: Sequence[float] = ()) -> Matrix:
    """An array, or the only matrix in a group, with any more `marks` of holes. No value is read."""
    import zarr  # slow to import

    path, name = located(place), str(place)
    with opening(place):
        array = open_node(path)
        if isinstance(array, zarr.Group):
            variable = only_matrix(array, name)
            array, path, name = array[variable], path / variable, f"{name.rstrip('/')}/{variable}"
        matrix = zarr_matrix(array, name, layout, marks)
        form = replace(matrix.form, source=str(path))
        if all(form.dims) and form.dims[0] != form.dims[1] and is_plain_zarr(path.parent):
            found = tuple(coordinates_of(array, open_node(path.parent)))
            form = replace(form, labelled=True, name=path.name, source=str(path.parent))
            form = replace(form, coordinates=found)
    return replace(matrix, form=form)


def zarr_matrix(array: Any, name: str, layout: Layout, marks: Sequence[float] = ()) -> Matrix:
    """Without labels, and without a place."""
    dims, attrs, version = dimensions(array), attributes(array), array.metadata.zarr_format
    check_matrix(name, array, dims)
    decoding = Decoding.of(attrs, layout, marks)
    form = ArrayForm(array.shape, decoding.dtype(array.dtype), array.chunks, array.shards, version)
    form = replace(form, dims=(dims[0], dims[1]), attrs=plain_attrs(attrs))
    reader = TileReader(array, decoding, name)
    return Matrix(form, reader, tiles_to_read(reader, layout.absent))


@contextmanager
def opening(place: Place) -> Iterator[None]:
    """Zarr's warnings about its own specification are of no use to a reader."""
    try:
        with warnings.catch_warnings(action="ignore"), reaching(place, "read"):
            yield
    except BoxnormError:
        raise
    except (ValueError, TypeError, KeyError, NotImplementedError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise StorageError(f"Zarr cannot open {place}, which may be damaged: {cause}") from None


def open_node(path: Path) -> Any:
    """Consolidated metadata are passed over, since they may be out of date."""
    import zarr

    try:
        return zarr.open_array(for_zarr(path), mode="r")
    except (zarr.errors.NodeTypeValidationError, FileNotFoundError):
        return zarr.open_group(for_zarr(path), mode="r", use_consolidated=False)


def only_matrix(group: Any, name: str) -> str:
    """The one variable of a group that can be meant."""
    arrays = dict(sorted(group.arrays()))
    labels = {
        other
        for array in arrays.values()
        for key in ("coordinates", "bounds")
        for other in str(array.attrs.get(key, "")).split()
    }
    variables = [own for own, array in arrays.items() if array.ndim >= 2 and own not in labels]
    if len(variables) == 1:
        return str(variables[0])
    if not (names := variables or sorted(group.group_keys())):
        raise InputError(f"{name} is a Zarr group that holds no matrix")
    shown = ", ".join(names[:8]) + (", ..." if names[8:] else "")
    raise InputError(
        f"{name} is a Zarr group that holds {shown}; name one, as in {name.rstrip('/')}/{names[0]}"
    )


def dimensions(array: Any) -> tuple[str | None, ...]:
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    return tuple(names) if names and len(names) == array.ndim else (None,) * array.ndim


def attributes(array: Any) -> dict[str, Any]:
    """With `_FillValue` as a number. In format 2, xarray keeps that as Zarr's own fill value."""
    attrs = dict(array.attrs)
    if array.metadata.zarr_format == 2 and "_ARRAY_DIMENSIONS" in attrs:
        attrs.setdefault("_FillValue", array.fill_value)
    if isinstance(text := attrs.get("_FillValue"), str):
        with suppress(ValueError, struct.error):
            attrs["_FillValue"] = struct.unpack("<d", base64.b64decode(text, validate=True))[0]
    return attrs


def coordinates_of(array: Any, group: Any) -> Iterator[Coordinate]:
    """Those that have at most one dimension."""
    dims = dimensions(array)
    for name in dict.fromkeys([*dims, *str(array.attrs.get("coordinates", "")).split()]):
        stored = group.get(name)
        if name is None or getattr(stored, "ndim", 2) > 1:
            continue
        along = (name if name in dims else dimensions(stored)[0]) if stored.ndim else None
        if stored.ndim and along not in dims:
            continue
        axis = dims.index(along) if stored.ndim else None
        if axis is not None and stored.shape[0] != array.shape[axis]:
            raise InputError(
                f"the coordinate {name!r} has {stored.shape[0]:,} labels, where the array has "
                f"{array.shape[axis]:,}; is it still being written?"
            )
        yield coordinate(name, axis, *decoded(np.asarray(stored[...]), attributes(stored)))


def decoded(values: NDArray[Any], attrs: dict[str, Any]) -> tuple[NDArray[Any], dict[str, Any]]:
    """A coordinate's times and packed numbers, as xarray reads them. Times of a calendar that
    NumPy lacks stay numbers, with their units."""
    is_time = " since " in str(attrs.get("units")) or "timedelta" in str(attrs.get("dtype"))
    if is_time or attrs.keys() & {"scale_factor", "add_offset"}:
        import xarray  # slow to import

        own = {key: value for key, value in attrs.items() if value is not None}
        stored = xarray.Dataset({"labels": (["axis"] * values.ndim, values, own)})
        with suppress(ValueError, ImportError, OverflowError):
            labels = xarray.decode_cf(stored, decode_coords=False)["labels"]
            if labels.dtype != object:
                return labels.values, labels.attrs
    return values, attrs


def tiles_to_read(reader: TileReader, absent: str | None) -> Tiles:
    """`absent` says what the chunks that are not stored hold, if the fill value leaves a doubt."""
    from zarr.core.sync import sync

    array = reader.array
    shape, chunks, fill = array.shape, array.chunks, array.fill_value or 0
    is_in_doubt = len(reader.decoding.known(np.full((1, 1), fill, array.dtype)).values)
    stored = sync(stored_chunks(array, within_shards=bool(is_in_doubt)))
    tiles = tiles_of(stored, shape, chunks)
    grid = [-(-size // chunk) for size, chunk in zip(shape, chunks, strict=True)]
    count = grid[0] * grid[1]
    if not is_in_doubt or len(stored) == count or absent == "missing":
        return tiles
    if absent is None:
        raise AbsentInDoubt(
            f"{reader.name} lacks {count - len(stored):,} of its {count:,} chunks, which Zarr "
            f"reads as {fill:g}; set `absent` to fill if they hold {fill:g}, or to missing if they "
            f"are holes; if every {fill:g} is a hole, set `missing` to {fill:g}"
        )
    others = np.delete(every_chunk(shape, chunks), np.ravel_multi_index(stored.T, grid), axis=0)
    return np.concatenate([tiles, tiles_of(others, shape, chunks, is_stored=False)])


async def stored_chunks(array: Any, within_shards: bool) -> NDArray[np.int64]:
    """The places in the grid of the chunks that are stored. Unless it looks `within_shards`, all
    those of a stored shard count."""
    prefix = f"{array.path}/" if array.path else ""
    keys = [key async for key in array.store.list_prefix(prefix)]
    found = [m for key in keys if (m := CHUNK_KEY.fullmatch(key.removeprefix(prefix)))]
    places = np.array([(int(m[1]), int(m[2])) for m in found], np.int64).reshape(-1, 2)
    if array.shards:
        inner = every_chunk(array.shards, array.chunks)
        places = (places[:, None] * (inner[-1] + 1) + inner).reshape(-1, 2)
        if within_shards and found:
            limit = asyncio.Semaphore(REQUESTS)
            indexes = (shard_index(array, prefix + m[0], len(inner), limit) for m in found)
            places = places[np.concatenate(await asyncio.gather(*indexes)) != ABSENT]
    return places[(places * array.chunks < array.shape).all(axis=1)]


async def shard_index(array: Any, key: str, count: int, limit: asyncio.Semaphore) -> NDArray[Any]:
    """The offset of each of a shard's `count` chunks. The index has 16 bytes for each."""
    from zarr.abc.store import RangeByteRequest, SuffixByteRequest
    from zarr.core.buffer import default_buffer_prototype

    codec = next(c.to_dict() for c in array.metadata.codecs if hasattr(c, "index_codecs"))
    options = codec["configuration"]
    size = 16 * count + 4 * sum(c["name"] == "crc32c" for c in options["index_codecs"])
    at_end = options["index_location"] == "end"
    request = SuffixByteRequest(size) if at_end else RangeByteRequest(0, size)
    async with limit:
        index = await array.store.get(key, default_buffer_prototype(), request)
    return np.frombuffer(index.to_bytes() if index else b"", "<u8", 2 * count)[::2]
