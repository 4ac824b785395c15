"""Writing a store: what is read by this process, and what by a cluster's workers."""

import logging
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import scipy.sparse

from boxnorm.data import frames
from boxnorm.data.cells import Cells
from boxnorm.data.parallel import Workers
from boxnorm.errors import InputError
from boxnorm.io.arrays.matrix import Matrix
from boxnorm.io.arrays.objects import DaskMatrix, as_matrix, library_of
from boxnorm.io.cell_tables import is_matrix
from boxnorm.io.ingest import ingest_matrix, ingest_sources
from boxnorm.io.options import APPLICABLE, LONG, check_object_options, check_options
from boxnorm.io.remarks import diverted
from boxnorm.io.sources import (
    is_published,
    is_zarr,
    listed,
    lone_array,
    outermost,
    with_folders_opened,
)
from boxnorm.settings import Layout
from boxnorm.settings.fields import NONE, refuse_unknown, whole
from boxnorm.storage import store as stores
from boxnorm.storage.archive import check_replaceable
from boxnorm.storage.filesystem import Place, is_there, is_url, local_path
from boxnorm.storage.store import Progress

log = logging.getLogger("boxnorm")


def ingest(
    source: Any, store: Place, client: Any = None, block_cells: int | None = None, **options: Any
) -> dict[str, Any]:
    """Write a store, as `boxnorm ingest` does, and return its counts.

    The source is a path or several, an array of NumPy, Dask, Zarr or xarray, a sparse matrix, or a
    frame. The options are the command's for reading, such as `missing`, `absent` and `implicit`.
    The workers of a `client` read long tables in files or in a Dask frame, and arrays of Zarr or
    Dask, and write the same store as this process would. All else is read here.
    """
    refuse_unknown(options, ["implicit", *(field.name for field in Layout.declared())])
    block_cells = (whole(1) | NONE).check("block_cells", block_cells)
    return ingest_data(source, Layout.parse(options), store, block_cells, client)


def ingest_data(
    source: Any,
    layout: Layout,
    store: Place,
    block_cells: int | None = None,
    client: Any = None,
    say: Progress = lambda text: None,
) -> dict[str, Any]:
    """As `ingest`, with its options parsed. `say` is told of the progress."""
    if library := library_of(source):
        check_object_options(layout, "an array", {"missing", *["absent"] * (library == "zarr")})
        source = as_matrix(source, layout)
    source = with_folders_opened(source) if paths_in(source) else source
    if client is not None:
        if not (reason := why_read_here(source, layout)):
            return ingest_on_cluster(source, layout, store, block_cells, client, say)
        log.warning(f"{reason}, so these data are read here")
    if isinstance(source, Matrix):
        return ingest_matrix(source, layout, store, block_cells, Workers.here(), say)
    if paths := paths_in(source):
        return ingest_sources(paths, layout, store, block_cells, say)
    if scipy.sparse.issparse(source):
        check_object_options(layout, "a sparse matrix", set())
        cells = Cells.from_sparse(source)
        counts = stores.ingest(cells, store, block_cells, say, layout.implicit)
        return counts | {"implicit": bool(layout.implicit)}
    if frames.column_names(source) is None:
        raise InputError(f"cannot ingest a {type(source).__name__}; give a path, array or frame")
    return ingest_frame(source, layout, store, block_cells, say)


def ingest_frame(
    frame: Any, layout: Layout, store: Place, block_cells: int | None, say: Progress
) -> dict[str, Any]:
    """By way of a file, for the reader that finds its columns. No message names that file."""
    import pyarrow.parquet  # slow to import, and text does not need it

    from boxnorm.io.table_pieces import FRAME, arrow_table

    with TemporaryDirectory(prefix="boxnorm-") as scratch:
        file = str(Path(scratch, "frame"))
        pyarrow.parquet.write_table(arrow_table(frames.as_pandas(frame), layout.wide), file)
        try:
            with diverted() as remarks:
                counts = ingest_sources(file, layout, store, block_cells, say)
        except InputError as error:
            raise InputError(str(error).replace(file, FRAME)) from None
    for level, message in remarks:
        log.log(level, message.replace(file, FRAME))
    return counts


def why_read_here(source: Any, layout: Layout) -> str | None:
    """None if a cluster's workers can read the source."""
    paths = paths_in(source)
    if isinstance(source, Matrix):
        is_shared = source.is_shared or isinstance(source, DaskMatrix)
        return None if is_shared else "the workers cannot see this array"
    if paths and lone_array(paths):
        return None
    if layout.wide or layout.task or any(is_matrix(p) or is_zarr(p) for p in paths):
        return "only long tables, or a Zarr array named alone, are ingested by workers"
    if own := next((path for path in paths if is_published(path) or is_stream(path)), None):
        return f"the workers cannot see {own}"
    is_dask_frame = hasattr(source, "__dask_graph__") and frames.column_names(source) is not None
    return None if paths or is_dask_frame else f"the workers cannot see a {type(source).__name__}"


def ingest_on_cluster(
    source: Any, layout: Layout, store: Place, block_cells: int | None, client: Any, say: Progress
) -> dict[str, Any]:
    from boxnorm.execution.dask import ingest as on_cluster  # Dask is slow to import
    from boxnorm.execution.dask.tasks import open_tasks

    paths, target = paths_in(source), on_cluster.Target(store, block_cells, say)
    matrix = source if isinstance(source, Matrix) else None
    if paths:
        check_options(layout, paths, timed=True)
    elif not matrix:
        check_object_options(layout, "a frame", APPLICABLE[LONG] - {"decimal"})
    folders = check_replaceable(store, "store").parents
    places: list[Place] = [] if is_url(store) else [next(filter(Path.is_dir, folders))]
    # A file that is nowhere is for the reader to name.
    places += matrix.places if matrix else filter(is_there, map(outermost, paths[:1]))
    with open_tasks(client, list(map(str, places))) as tasks:
        sort = partial(on_cluster.sort_matrix, tasks, target)
        if matrix:
            return ingest_matrix(matrix, layout, store, block_cells, tasks.workers, say, sort)
        if not paths:
            tables = [on_cluster.table_in_frame(tasks, source)]
        elif lone_array(paths):
            return ingest_sources(paths, layout, store, block_cells, say, tasks.workers, sort)
        else:
            tables = on_cluster.tables_in_files(tasks, paths, layout)
        return on_cluster.ingest_tables(tasks, tables, layout, target)


def paths_in(source: Any) -> Sequence[Place]:
    """Empty, unless the source is a path or several."""
    items = source if isinstance(source, list | tuple) else [source]
    return listed(items) if all(isinstance(item, str | os.PathLike) for item in items) else []


def is_stream(path: Place) -> bool:
    """A pipe, or a name such as /dev/stdin that means something else to each process."""
    is_own = str(path).startswith(("/dev/stdin", "/dev/fd/", "/proc/self/"))
    return is_own or (not is_url(path) and local_path(path).is_fifo())
