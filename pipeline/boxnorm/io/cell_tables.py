"""Cells, and pairs to predict, from long tables, wide tables and matrix files."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from boxnorm.data.cells import Cells, Floats
from boxnorm.data.ids import IdMap
from boxnorm.errors import InputError
from boxnorm.io.column_roles import choose_columns, holds_text
from boxnorm.io.diagnostics import warn_of_similar_ids
from boxnorm.io.headers import find_column, find_id_column, ids_beside_row_names, with_id_columns
from boxnorm.io.id_table import Vocabulary
from boxnorm.io.missing_ids import MissingIds
from boxnorm.io.numbers import NumberParser, blank_number, is_value, parse_numbers, parse_times
from boxnorm.io.table_reader import MATRICES, RawTable, TableReader, open_reader
from boxnorm.io.unpacking import inner_suffix
from boxnorm.settings import Layout
from boxnorm.storage.filesystem import Place

log = logging.getLogger("boxnorm")

SIDES = {0: "row id", 1: "column id"}
Batch = dict[str, Any]


def read_cells(paths: Sequence[Place], layout: Layout, timed: bool = False) -> Cells:
    """The measurements of one or more files.

    Times are read if the layout names their column, and looked for if `timed`.
    """
    parts = [read_file(path, layout, timed) for path in paths]
    if layout.wide and len(paths) > 1 and any(p.row_ids.labels.dtype != object for p in parts):
        raise InputError("several wide tables need a column of row ids each, to tell rows apart")
    cells = Cells.concatenated(parts)
    dense = layout.wide or all(map(is_matrix, paths))
    report_missing(paths, int(np.isnan(cells.values).sum()), len(cells), warn=not dense)
    warn_of_similar_ids(cells.row_ids, "row ids")
    warn_of_similar_ids(cells.col_ids, "column ids")
    return cells.observed() if dense else cells


def read_file(path: Place, layout: Layout, timed: bool) -> Cells:
    if timed and (is_matrix(path) or layout.wide):
        raise InputError(f"{path} holds a matrix, and so has no times")
    if is_matrix(path):
        from boxnorm.io.matrices import read_matrix

        cells = read_matrix(path, bool(layout.implicit))
    elif layout.wide:
        with open_reader(path, least_width=2, encoding=layout.encoding) as reader:
            cells = read_wide(reader, layout)
    else:
        tables = LongTables(layout, timed)
        batches = list(tables.read(path))
        joined: Batch = {name: np.concatenate([b[name] for b in batches]) for name in batches[0]}
        (row_ids, rows), (col_ids, cols) = tables.id_maps()
        return Cells(row_ids, col_ids, rows[joined.pop("rows")], cols[joined.pop("cols")], **joined)
    return replace(cells, values=blank_number(cells.values, layout.missing))


def is_matrix(path: Place) -> bool:
    return inner_suffix(path) in MATRICES


def report_missing(paths: Sequence[Place], missing: int, lines: int, warn: bool = True) -> None:
    if missing == lines:
        raise InputError(f"{', '.join(map(str, paths))} holds no values")
    if missing and warn:
        log.warning(f"{missing:,} of {lines:,} lines have no value, and count as missing")


def read_pairs(
    path: Place, layout: Layout, names: Sequence[str | None] = ()
) -> tuple[pa.ChunkedArray, pa.ChunkedArray]:
    """Row and column ids, spelled as in the file. Columns with these `names` come first.

    An empty id stays, so that there is a pair for each line. No model knows it.
    """
    if is_matrix(path):
        return pairs_of(read_cells([path], layout))
    with open_reader(path, least_width=2, encoding=layout.encoding) as reader:
        layout = with_id_columns(layout, reader, names)
        table = reader.read(list(choose_columns(reader, ("row", "col"), layout).values()))
        return table.labels(0), table.labels(1)


def pairs_of(cells: Cells) -> tuple[pa.ChunkedArray, pa.ChunkedArray]:
    rows, cols = cells.row_ids.text.take(cells.rows), cells.col_ids.text.take(cells.cols)
    return pa.chunked_array([rows]), pa.chunked_array([cols])


def long_roles(layout: Layout, timed: bool) -> list[str]:
    """What is read of a long table."""
    extras = {"weight": layout.weight_column, "time": timed or layout.time_column}
    return ["row", "col", "value", *(role for role, is_read in extras.items() if is_read)]


def value_parser(reader: TableReader, column: int, layout: Layout) -> NumberParser:
    may_be_clicks = holds_text(reader, column) and not layout.implicit
    hint = "; for clicks, set `implicit`" if may_be_clicks else ""
    return NumberParser(reader, layout.decimal, layout.missing, hint)


class Reading:
    """One long table's columns, and what its lines so far mean for those below."""

    def __init__(self, reader: TableReader, layout: Layout, roles: Sequence[str]) -> None:
        self.name, self.columns = reader.name, choose_columns(reader, roles, layout)
        self.names = [reader.names[n] if reader.names else None for n in self.columns.values()]
        is_named = layout.row_column and layout.col_column
        self.hint = " (or is the table `wide`?)" if reader.width > 3 and not is_named else ""
        self.missing_ids = MissingIds(SIDES, self.hint)
        self.parsers = {role: NumberParser(reader, layout.decimal) for role in roles[3:]}
        if "value" in self.columns:
            self.parsers["value"] = value_parser(reader, self.columns["value"], layout)

    def check_row_ids(self, n_new: int) -> None:
        """At the end, with the count of row ids that no earlier table had."""
        if self.hint and n_new == self.missing_ids.lines - self.missing_ids.count > 3:
            log.warning(f"{self.name}: every row id occurs just once{self.hint}")


class LongTables:
    """Reads tables with a measurement on each line, in batches: they need not fit in memory.

    A batch has the arrays of `Cells`, but its rows and columns are codes in the order of first
    appearance. `id_maps` turns those into positions once all is read. Where clicks have no column
    of counts, each line has the value 1.
    """

    def __init__(self, layout: Layout, timed: bool = False) -> None:
        self.layout = layout
        self.roles = long_roles(layout, timed)
        self.extras = self.roles[3:]
        self.sides = Vocabulary(), Vocabulary()
        self.names: Sequence[str | None] = ()

    def read(self, path: Place) -> Iterator[Batch]:
        with open_reader(path, least_width=3, encoding=self.layout.encoding) as reader:
            reading, before = Reading(reader, self.layout, self.roles), len(self.sides[0])
            self.names = self.names or reading.names
            yield from self.batches(reader, reading)
            reading.check_row_ids(len(self.sides[0]) - before)

    def batches(self, reader: TableReader, reading: Reading) -> Iterator[Batch]:
        """Of a table, or of a piece of one."""
        at = {role: n for n, role in enumerate(reading.columns)}
        for table in reader.batches(list(reading.columns.values())):
            kept = reading.missing_ids.drop_from(table)
            values = reading.parsers["value"].parse(kept, [2])[0] if "value" in at else None
            if len(kept):
                yield self._batch(kept, values, reading.parsers, at)

    def _batch(
        self,
        table: RawTable,
        values: Floats | None,
        parsers: dict[str, NumberParser],
        at: dict[str, int],
    ) -> Batch:
        rows, cols = (side.codes(table[n].chunk(0)) for n, side in enumerate(self.sides))
        batch = {
            "rows": rows,
            "cols": cols,
            "values": np.ones(len(table)) if values is None else values,
        }
        for role in self.extras:
            n = at[role]
            dated = role == "time" and holds_dates(table, n)
            column = parse_times(table, n) if dated else parsers[role].parse(table, [n])[0]
            if (bad := np.isnan(column) | ((column < 0) & (role == "weight"))).any():
                fault = "missing or negative" if role == "weight" else "missing"
                raise table.error(int(bad.argmax()), f"the {role} is {fault}", n)
            batch[f"{role}s"] = column
        return batch

    def id_maps(self) -> list[tuple[IdMap, NDArray[np.int32]]]:
        """For rows and columns: the map, and each code's position. This ends the reading."""
        texts = [side.texts() for side in self.sides]
        del self.sides  # whose tables are large
        return list(map(IdMap.of_distinct, texts, self.names))


def holds_dates(table: RawTable, column: int) -> bool:
    """Whether a column of times begins with something other than a number."""
    if table.is_numeric(column):
        return False
    first = next(filter(None, (text.as_py() for text in table[column])), "")
    return not is_value(first)


def read_wide(reader: TableReader, layout: Layout) -> Cells:
    """A row for each line and a column for each field. Without labels, both count from 1."""
    key = find_id_column(reader)
    header = reader.header
    dropped = {find_column(reader, name) for name in layout.drop_column}
    if header and not header.fields[0]:
        named = key or ids_beside_row_names(header)
        if named and named not in dropped:
            key, dropped = named, {0, *dropped}
    kept = [column for column in range(reader.width) if column not in dropped]
    table = reader.read()
    if key not in kept:
        texts = (n for n in kept if not table.is_numeric(n))
        key = next((n for n in texts if holds_labels(table[n][:100].to_pylist())), None)
    kept = [column for column in kept if column != key]
    if not kept:
        raise InputError(f"{reader.name} has no column of values")
    if key is None and table.gap is not None and table.gap < len(table):
        raise table.error(
            table.gap,
            "an empty row lies above, and rows are numbered by their place; "
            "delete it or, if it is a row without values, write NA in it",
        )
    if key is not None:
        table = MissingIds({key: "row id"}).drop_from(table)
    hint = "; leave a column of text out with `drop_column`"
    values = parse_numbers(table, kept, layout.decimal, hint)
    width, height = values.shape
    row_ids, rows = IdMap.encode(
        np.arange(1, height + 1) if key is None else table.ids(key, "row id")
    )
    labels = [header.fields[column] for column in kept] if header else np.arange(1, width + 1)
    col_ids, cols = IdMap.encode(labels)
    if len(col_ids) < width:
        raise InputError(f"{reader.name}: two columns have the same name")
    log.info(f"{reader.name}: a wide table of {height:,} rows and {width:,} columns")
    return Cells(row_ids, col_ids, np.repeat(rows, width), np.tile(cols, height), values.T.ravel())


def holds_labels(sample: list[str]) -> bool:
    """No numbers, and mostly different: a category taken for ids would merge rows."""
    texts = [text for text in sample if text]
    return 2 * len(set(texts)) > len(texts) and not any(map(is_value, texts))
