"""Writing a store from Python."""

import logging
import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import scipy.sparse

from boxnorm.data import frames
from boxnorm.data.cells import Cells
from boxnorm.errors import InputError
from boxnorm.execution import open_workers
from boxnorm.io.arrays.objects import as_matrix, library_of
from boxnorm.io.ingest import ingest_matrix, ingest_sources
from boxnorm.io.options import check_object_options
from boxnorm.io.sources import lone_array
from boxnorm.settings import Layout
from boxnorm.settings.fields import NONE, refuse_unknown, whole
from boxnorm.storage import store as stores
from boxnorm.storage.filesystem import Place, located

log = logging.getLogger("boxnorm")


def ingest(
    source: Any, store: Place, client: Any = None, block_cells: int | None = None, **options: Any
) -> dict[str, Any]:
    """Write a store, as `boxnorm ingest` does, and return its counts.

    The source is a path or several, an array of NumPy, Dask, Zarr or xarray, a sparse matrix, or a
    frame. The options are the command's for reading, such as `missing`, `absent` and `implicit`.
    The workers of a `client` read a Zarr array or compute a Dask array. All else is read here.
    """
    refuse_unknown(options, [field.name for field in Layout.declared()])
    layout, library = Layout.parse(options), library_of(source)
    block_cells = (whole(1) | NONE).check("block_cells", block_cells)
    paths = source if isinstance(source, list | tuple) else [source]
    is_named = all(isinstance(path, str | os.PathLike) for path in paths)
    if library:
        check_object_options(layout, "an array", {"missing", *["absent"] * (library == "zarr")})
        matrix = as_matrix(source, layout)
        with open_workers(client, places=matrix.places) as workers:
            return ingest_matrix(matrix, layout, store, block_cells, workers)
    if is_named and (array := lone_array(paths)):
        with open_workers(client, places=[str(located(array))]) as workers:
            return ingest_sources(paths, layout, store, block_cells, workers=workers)

    if client is not None:
        log.warning("only an array is ingested by the workers, so these data are read here")
    if is_named:
        return ingest_sources(paths, layout, store, block_cells)
    if scipy.sparse.issparse(source):
        check_object_options(layout, "a sparse matrix", set())
        cells = Cells.from_sparse(source)
        counts = stores.ingest(cells, store, block_cells, implicit=layout.implicit)
        return counts | {"implicit": bool(layout.implicit)}
    if frames.column_names(source) is None:
        raise InputError(f"cannot ingest a {type(source).__name__}; give a path, array or frame")
    with TemporaryDirectory(prefix="boxnorm-") as scratch:  # for the reader that finds its columns
        frame, file = frames.as_pandas(source).rename(columns=str), Path(scratch, "frame")
        try:  # a nameless index holds ids only in a wide table
            frame.to_parquet(file, index=None if layout.wide or any(frame.index.names) else False)
        except (ValueError, TypeError) as error:
            raise InputError(f"cannot ingest this frame: {error}") from None
        return ingest_sources(file, layout, store, block_cells)
