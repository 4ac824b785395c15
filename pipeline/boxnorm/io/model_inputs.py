"""Files that go with a fitted model: more cells, and lists of ids."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from boxnorm.data.blocks import Dataset
from boxnorm.data.cells import Cells, Floats
from boxnorm.data.ids import UNKNOWN, IdMap
from boxnorm.data.schema import Schema
from boxnorm.errors import InputError
from boxnorm.io.cell_tables import is_matrix, pairs_of, read_pairs
from boxnorm.io.headers import line_after, role_of, with_id_columns
from boxnorm.io.sources import Source, in_memory, is_published, is_zarr, open_source
from boxnorm.io.table_reader import open_reader
from boxnorm.io.unpacking import unpacked, unpacking_once
from boxnorm.settings import Layout
from boxnorm.storage.store import open_store


def open_like(source: Source, layout: Layout, names: Sequence[str | None]) -> Cells | Dataset:
    """As `open_source`, with the ids from the columns of these `names` if it has both."""
    wanted = [name.lower() for name in names if name]
    if len(set(wanted)) < 2 or layout.row_column or layout.col_column or layout.wide:
        return open_source(source, layout)
    with unpacking_once():
        if not (is_zarr(source) or is_published(source) or is_matrix(source)):
            with (
                unpacked(source, look_ahead=True),
                open_reader(source, 3, layout.encoding) as reader,
            ):
                layout = with_id_columns(layout, reader, names)
        return sides_like(open_source(source, layout), names)


def sides_like(data: Cells | Dataset, names: Sequence[str | None]) -> Cells | Dataset:
    """With rows and columns swapped, if they have these `names` the other way round."""
    wanted = [name.lower() for name in names if name]
    if (
        len(set(wanted)) < 2
        or [str(ids.name).lower() for ids in (data.col_ids, data.row_ids)] != wanted
    ):
        return data
    cells = in_memory(data)
    return replace(
        cells, row_ids=cells.col_ids, col_ids=cells.row_ids, rows=cells.cols, cols=cells.rows
    )


def read_like(source: Source, layout: Layout, names: Sequence[str | None]) -> Cells:
    return in_memory(open_like(source, layout, names))


def read_pairs_like(
    source: Source, layout: Layout, names: Sequence[str | None]
) -> tuple[pa.ChunkedArray, pa.ChunkedArray]:
    """As `read_pairs`, from a store, an array or a named data set too."""
    if not (is_zarr(source) or is_published(source)):
        return read_pairs(source, layout, names)
    cells = read_like(source, layout, names)
    if cells.schema:
        raise InputError(f"{source} holds examples of tasks, where pairs of ids are needed")
    return pairs_of(cells)


def read_stored_examples(store: Source, schema: Schema) -> tuple[pa.Array, Floats]:
    """The task and the features of each example. A store keeps its features encoded."""
    cells = in_memory(open_store(store))
    if cells.schema is None or cells.features is None or cells.schema.names != schema.names:
        raise InputError(f"{store} does not hold the model's features; give the table itself")
    return cells.row_ids.text.take(cells.rows), cells.features


def read_id_list(path: Source, role: str, known: IdMap, layout: Layout) -> pa.ChunkedArray:
    """The ids of one side: a file's only column, or the one that its header names for them."""

    def named(fields: Sequence[str]) -> list[int]:
        tests = (
            lambda name: name == (known.name or "").lower(),
            lambda name: role_of(name) == role,
            lambda name: name in ("id", "ids"),
        )
        matches = (
            [n for n, name in enumerate(fields) if name and test(name.lower())] for test in tests
        )
        return next(filter(None, matches), [])

    with open_reader(path, least_width=1, encoding=layout.encoding) as reader:
        for line in reader.head[:10]:
            columns = named(line.fields) if len(line.fields) == reader.width else []
            if known.positions(line.fields[:1])[0] != UNKNOWN:
                break
            if len(columns) == 1:
                reader.first = line_after(reader, line)
                return reader.read(columns).ids(0, "id")
        if reader.width > 1:
            name = known.name or role
            raise InputError(f"{path} needs one id on each line, or a column headed {name!r}")
        return reader.read([0]).ids(0, "id")
