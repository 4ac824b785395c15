"""From whatever a user may name as data to a store."""

from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from boxnorm.data.parallel import mapped
from boxnorm.errors import InputError
from boxnorm.io.cell_tables import LongTables, is_matrix, report_missing
from boxnorm.io.clicks import with_implicit
from boxnorm.io.diagnostics import warn_of_similar_ids
from boxnorm.io.options import check_options
from boxnorm.io.sources import Sources, files_of, holds_tasks, is_store, listed, read_sources
from boxnorm.io.unpacking import unpacking_once
from boxnorm.settings import Layout
from boxnorm.storage.archive import check_replaceable
from boxnorm.storage.external_sort import Spill, joined
from boxnorm.storage.filesystem import Place, is_url
from boxnorm.storage.store import Progress, ingest, store_blocks, write_store


def ingest_sources(
    sources: Sources,
    layout: Layout,
    path: Place,
    block_cells: int | None = None,
    say: Progress = lambda text: None,
) -> dict[str, Any]:
    """Write a store, and return its counts, with `implicit` for whether it holds clicks."""
    check_options(layout, listed(sources), timed=True)
    target = check_replaceable(path, "store")
    with unpacking_once():
        if not holds_tasks(sources, layout):
            layout = with_implicit(sources, layout)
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
    if layout.wide or layout.task or any(is_matrix(file) or is_store(file) for file in files):
        cells = read_sources(files, layout)
        if layout.time_column and not cells.has_times:
            raise InputError("some of these data have no times; leave `time_column` out")
        return ingest(cells, path, block_cells, say, layout.implicit)
    # The store's own disk has room for about this much, while the temporary folder may be memory.
    beside = None if is_url(target) else next(filter(Path.is_dir, target.parents))
    with TemporaryDirectory(".spill", f".{target.name}.", beside) as folder:
        tables, spill = LongTables(layout), Spill(Path(folder))
        for _ in mapped(spill.add, joined(chain.from_iterable(map(tables.read, files))), 1):
            say(f"reading: {spill.lines:,} lines")
        report_missing(files, spill.missing, spill.lines)
        say("sorting")
        data = spill.dataset(tables.id_maps(), store_blocks(len(spill), 1, block_cells))
        warn_of_similar_ids(data.row_ids, "row ids")
        warn_of_similar_ids(data.col_ids, "column ids")
        return write_store(data, path, say, implicit=layout.implicit)
