"""Arrays of NumPy, Dask, Zarr and xarray as matrices. None of those libraries is imported."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxnorm.data.array_form import ArrayForm
from boxnorm.data.parallel import Workers
from boxnorm.errors import InputError
from boxnorm.io.arrays.matrix import (
    TILE_CELLS,
    Decoding,
    Known,
    Matrix,
    TileReader,
    check_matrix,
    coordinate,
    every_chunk,
    plain_attrs,
    tiles_of,
)
from boxnorm.io.arrays.zarr_input import open_zarr, opening, zarr_matrix
from boxnorm.settings import Layout

MANY_IDS = 10  # in each of two columns of whole numbers, which then look like ids


def library_of(X: Any) -> str | None:
    """One of numpy, dask, zarr and xarray, for an array or a group of them. None for all else."""
    if isinstance(X, np.ndarray):
        return "numpy"
    library = type(X).__module__.partition(".")[0]
    if library in ("zarr", "xarray"):
        return library
    return "dask" if hasattr(X, "__dask_graph__") and hasattr(X, "numblocks") else None


def holds_matrix(X: Any, implicit: bool) -> bool:
    """Whether an X that comes without y is a matrix, and not a table with columns of ids.

    Two columns are ids unless they have a hole. Clicks need no y, so there they are ids anyway.
    """
    if not (library := library_of(X)):
        return False
    shape: tuple[int, ...] = getattr(X, "shape", ())
    if library == "numpy" and (len(shape) < 2 or X.dtype.kind not in "biuf"):
        return False
    if len(shape) != 2 or shape[1] not in (2, 3, 4):
        return True
    if shape[1] == 2 and (implicit or X.dtype.kind not in "biuf"):
        return False
    if np.isnan(values := as_matrix(X, Layout(absent="missing")).dense()).any():
        return True
    if shape[1] > 2 and all(map(looks_like_ids, values.T[:2])):
        raise InputError(
            f"X has {shape[1]} columns and no holes, and starts with two that look like ids; "
            "pass X[:, :2] and the values as y, or else a sparse matrix"
        )
    return bool(shape[1] > 2)


def looks_like_ids(column: NDArray[Any]) -> bool:
    return bool((column == np.rint(column)).all()) and len(np.unique(column)) > MANY_IDS


@dataclass(frozen=True)
class DaskMatrix(Matrix):
    """It is computed once, and only its known cells leave the workers."""

    def parts(self, workers: Workers) -> Iterator[Known]:
        array, reader = self.reader.array, replace(self.reader, array=None)
        parts = array.map_blocks(
            partial(known_in_chunk, reader),
            chunks=(1, 1),
            meta=np.empty((0, 0), object),
            token="boxnorm-read-array",
        )
        return iter(parts.compute(scheduler=workers.client).ravel())


def known_in_chunk(reader: TileReader, chunk: NDArray[Any], block_info: Any = None) -> NDArray[Any]:
    """As one object, which Dask passes on as it is."""
    rows, cols = (slice(*span) for span in block_info[0]["array-location"])
    boxed = np.empty((1, 1), object)
    boxed[0, 0] = reader.placed(chunk, rows, cols)
    return boxed


def as_matrix(X: Any, layout: Layout) -> Matrix:
    """Of an array that `library_of` knows. No values are read."""
    if library_of(X) == "zarr":
        return from_zarr(X, layout)
    if hasattr(X, "data_vars"):
        names = ", ".join(map(repr, X.data_vars))
        raise InputError(f"X is a Dataset; pass one of its variables ({names}), as in X[name]")
    is_labelled = library_of(X) == "xarray"
    if library_of(X) == "dask" and np.isnan(X.shape).any():
        X = X.copy().compute_chunk_sizes()
    check_matrix("X", X, X.dims if is_labelled else ())
    attrs = X.attrs if is_labelled else {}
    decoding = Decoding.of(attrs, layout)
    form = ArrayForm(X.shape, decoding.dtype(X.dtype), attrs=plain_attrs(attrs))
    if is_labelled:
        form = with_labels(form, X)
        X = X.data if X.chunks else X.variable
    reader = TileReader(X, decoding, "X")
    if library_of(X) == "dask":
        return DaskMatrix(replace(form, chunks=X.chunksize), reader, np.zeros((0, 5), np.int64))
    bands = max(TILE_CELLS // X.shape[1], 1), X.shape[1]
    return Matrix(form, reader, tiles_of(every_chunk(X.shape, bands), X.shape, bands))


def with_labels(form: ArrayForm, X: Any) -> ArrayForm:
    coordinates = tuple(
        coordinate(
            str(name), X.dims.index(own.dims[0]) if own.ndim else None, own.values, own.attrs
        )
        for name, own in X.coords.items()
        if own.ndim <= 1
    )
    name, dims = None if X.name is None else str(X.name), (str(X.dims[0]), str(X.dims[1]))
    return replace(form, labelled=True, name=name, dims=dims, coordinates=coordinates)


def from_zarr(X: Any, layout: Layout) -> Matrix:
    """One in a folder is opened by its path, with the labels beside it. Any other is read by this
    process alone, so that its store's credentials stay here."""
    store = X.store
    if isinstance(getattr(store, "root", None), Path):
        return open_zarr(store.root / X.path, layout)
    if not hasattr(X, "shape"):
        raise InputError("X is a Zarr group; pass one of its arrays, or the group's URL")
    with opening("X"):
        return zarr_matrix(X, "X", layout)
