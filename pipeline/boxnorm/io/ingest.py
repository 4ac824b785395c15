"""From whatever a user may name as data to a store."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from boxnorm.data.parallel import Workers, mapped
from boxnorm.errors import InputError
from boxnorm.io.arrays.cells import MOST_READS, Survey, report
from boxnorm.io.arrays.matrix import Matrix
from boxnorm.io.arrays.zarr_input import open_zarr
from boxnorm.io.cell_tables import LongTables, is_matrix, report_missing
from boxnorm.io.clicks import with_implicit
from boxnorm.io.diagnostics import warn_of_similar_ids
from boxnorm.io.options import check_options
from boxnorm.io.sources import (
    Sources,
    files_of,
    holds_tasks,
    is_zarr,
    listed,
    lone_array,
    read_sources,
)
from boxnorm.io.unpacking import unpacking_once
from boxnorm.settings import Layout
from boxnorm.storage.archive import check_replaceable
from boxnorm.storage.external_sort import Spill, joined
from boxnorm.storage.filesystem import Place, is_url
from boxnorm.storage.store import Progress, ingest, store_blocks, write_store

# Sorts a matrix's known cells into a store, which is of clicks or not, and returns its counts.
MatrixSort = Callable[[Matrix, bool | None], dict[str, Any]]


def ingest_sources(
    sources: Sources,
    layout: Layout,
    path: Place,
    block_cells: int | None = None,
    say: Progress = lambda text: None,
    workers: Workers | None = None,
    sort: MatrixSort | None = None,
) -> dict[str, Any]:
    """Write a store, and return its counts, with `implicit` for whether it holds clicks.

    Only a Zarr array, named alone, is read by the `workers`; see `ingest_matrix`.
    """
    check_options(layout, listed(sources), timed=True)
    target = check_replaceable(path, "store")
    with unpacking_once():
        if not holds_tasks(sources, layout):
            layout = with_implicit(sources, layout)
        if array := lone_array(sources):
            matrix = open_zarr(array, layout)
            workers = workers or Workers.here()
            return ingest_matrix(matrix, layout, path, block_cells, workers, say, sort)
        counts = write_sources(sources, layout, path, target, block_cells, say)
    return counts | {"implicit": bool(layout.implicit)}


def write_sources(
    sources: Sources,
    layout: Layout,
    path: Place,
    target: Path,
    block_cells: int | None,
    say: Progress,
) -> dict[str, Any]:
    """Long tables stream; the rest passes through memory. `target` is the path, located."""
    files, layout = files_of(listed(sources), layout)
    if layout.wide or layout.task or any(is_matrix(file) or is_zarr(file) for file in files):
        cells = read_sources(files, layout)
        if layout.time_column and not cells.has_times:
            raise InputError("some of these data have no times; leave `time_column` out")
        return ingest(cells, path, block_cells, say, layout.implicit)
    with spilling(target) as spill:
        tables = LongTables(layout)
        for _ in mapped(spill.add, joined(chain.from_iterable(map(tables.read, files))), 1):
            say(f"reading: {spill.lines:,} lines")
        report_missing(files, spill.missing, spill.lines)
        say("sorting")
        data = spill.dataset(tables.id_maps(), store_blocks(spill.n_cells, 1, block_cells))
        warn_of_similar_ids(data.row_ids, "row ids")
        warn_of_similar_ids(data.col_ids, "column ids")
        return write_store(data, path, say, implicit=layout.implicit)


def ingest_matrix(
    matrix: Matrix,
    layout: Layout,
    path: Place,
    block_cells: int | None,
    workers: Workers,
    say: Progress = lambda text: None,
    sort: MatrixSort | None = None,
) -> dict[str, Any]:
    """Where the blocks line up with a Zarr array's chunks, each worker writes those that it has
    read. Otherwise the known cells are sorted: by `sort`, or else here on the disk."""
    target, form, implicit = check_replaceable(path, "store"), matrix.form, layout.implicit
    marked = {"implicit": bool(implicit)}
    if matrix.is_shared:
        say("counting")
        survey = Survey(matrix, workers)
        data, reads = survey.dataset(store_blocks(survey.n_cells, 1, block_cells))
        if reads <= MOST_READS:
            return write_store(data, path, say, implicit=implicit, workers=workers) | marked
    if sort:
        return sort(matrix, implicit) | marked
    sides = form.ids(0), form.ids(1)
    with spilling(target) as spill:
        for batch in joined(part._asdict() for part in matrix.parts(workers)):
            spill.add(batch)
            say(f"reading: {spill.lines:,} values")
        report(matrix, spill.n_cells)
        data = spill.dataset(sides, store_blocks(spill.n_cells, 1, block_cells))
        return write_store(replace(data, form=form), path, say, implicit=implicit) | marked


@contextmanager
def spilling(store: Path) -> Iterator[Spill]:
    # The store's own disk has room for about this much, while the temporary folder may be memory.
    beside = None if is_url(store) else next(filter(Path.is_dir, store.parents))
    with TemporaryDirectory(".spill", f".{store.name}.", beside) as folder:
        yield Spill(Path(folder))
