"""Parquet files, and the folders of them that Spark, Hive and Dask write.

Each part is read by its own schema, since parts may differ in their columns, types and index.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from boxnorm.data.parallel import ahead, mapped
from boxnorm.errors import InputError
from boxnorm.io.columns import as_text
from boxnorm.io.parquet_folders import parquet_parts
from boxnorm.io.table_reader import BATCH_FIELDS, Arrays, TableReader, checked_width
from boxnorm.io.text_lines import HEAD, ParsedLine
from boxnorm.storage.filesystem import is_url, reaching

UNNAMED = "__index_level_0__"  # what pandas stores an index under, if it has no name
NO_KEY = "__HIVE_DEFAULT_PARTITION__"
READ_BYTES = 4 << 20  # of a column at a time


@dataclass(frozen=True)
class ParquetPart:
    """One file, or a table in memory. `keys` are the columns that its folders name, such as
    year=2024, as written. `groups` has the height of each row group to be read, by its number.

    `index` names the levels of its pandas index. pandas does not store evenly spaced ids, and
    only notes their `index_range`, which is out of date once another tool drops rows.
    """

    source: Path | pa.Table
    schema: pa.Schema
    groups: dict[int, int]
    keys: dict[str, str | None]
    index: list[str]
    index_range: range | None

    @classmethod
    def of(cls, source: Path | pa.Table, folders: Sequence[str] = ()) -> "ParquetPart":
        if isinstance(source, pa.Table):
            schema, groups = source.schema, {0: len(source)}
        else:
            with open_parquet(source) as file:
                schema, numbers = file.schema_arrow, range(file.num_row_groups)
                groups = {n: file.metadata.row_group(n).num_rows for n in numbers}
        pairs = (map(unquote, folder.split("=", 1)) for folder in folders if "=" in folder)
        keys = {name: None if value == NO_KEY else value for name, value in pairs}
        index, noted = (schema.pandas_metadata or {}).get("index_columns", []), None
        if index and isinstance(note := index[0], dict):
            index = [str(note["name"] or UNNAMED)]
            noted = range(note["start"], note["stop"], note["step"])
        return cls(source, schema, groups, keys, index, noted)

    @property
    def height(self) -> int:
        return sum(self.groups.values())

    def by_group(self) -> Iterator["ParquetPart"]:
        """A part for each row group."""
        done, noted = 0, self.index_range
        is_current = noted is not None and len(noted) == self.height
        for number, height in self.groups.items():
            own = noted[done : done + height] if noted and is_current else None
            yield replace(self, groups={number: height}, index_range=own)
            done += height

    def has(self, name: str) -> bool:
        in_range = self.index_range is not None and len(self.index_range) == self.height
        return (in_range and [name] == self.index) or name in self.keys or name in self.schema.names

    def batches(self, names: Sequence[str], rows: int) -> Iterator[list[pa.Array]]:
        """A column that this part lacks is all nulls."""
        stored, done = set(names) & set(self.schema.names), 0
        for batch in self._stored(list(stored), rows):
            places = slice(done, done := done + len(batch))
            yield [batch[name] if name in stored else self._implied(name, places) for name in names]

    def _stored(self, names: list[str], rows: int) -> Iterator[pa.RecordBatch]:
        if isinstance(self.source, pa.Table):
            yield from self.source.select(names).to_batches(rows)
            return
        with open_parquet(self.source) as file:
            for group in self.groups:  # Arrow holds all that one call has read until it ends
                yield from file.iter_batches(rows, [group], names, use_threads=False)

    def _implied(self, name: str, places: slice) -> pa.Array:
        count = places.stop - places.start
        if name in self.keys:
            return pa.repeat(pa.scalar(self.keys[name], pa.string()), count)
        if self.index_range is not None and self.has(name):
            ids = self.index_range[places]
            return pa.array(np.arange(ids.start, ids.stop, ids.step))
        return pa.nulls(count)


@contextmanager
def open_parquet(path: Path) -> Iterator[pq.ParquetFile]:
    """At a URL, only the bytes that are read are fetched."""
    options = {"buffer_size": READ_BYTES, "pre_buffer": False}
    if not is_url(path):
        with pq.ParquetFile(path, **options) as file:
            yield file
        return
    remote: Any = path
    with reaching(path, "read"), remote.fs.open(remote.path, "rb", cache_type="none") as raw:
        yield pq.ParquetFile(raw, **options)


class ParquetReader(TableReader):
    """The columns as pandas would write them to CSV: an index first, and nameless if it was so.

    `fields` are their names within the files. An index that some part cannot give is left out,
    and then `lost_index` is set.
    """

    def __init__(self, name: str, parts: list[ParquetPart]) -> None:
        self.parts = [part for part in parts if part.height] or parts
        levels = dict.fromkeys(name for part in self.parts for name in part.index)
        if only_count_rows(self.parts):
            levels.clear()
        self.index = [name for name in levels if all(part.has(name) for part in self.parts)]
        self.has_index, self.lost_index = bool(self.index), len(self.index) < len(levels)
        stored = (name for part in self.parts for name in part.schema.names)
        keys = (name for part in self.parts for name in part.keys)
        self.fields = list(dict.fromkeys([*self.index, *stored, *keys]))
        hidden = ("__index_level_", "__null_dask_index__")
        names = ["" if name.startswith(hidden) else name for name in self.fields]
        width = checked_width(name, len(names))
        batches = (
            zip(*(as_text(column).to_pylist() for column in batch), strict=True)
            for batch in self._arrays(range(width), HEAD)
        )
        rows = [names, *map(list, islice(chain.from_iterable(batches), HEAD))]
        super().__init__(name, width, [ParsedLine(n, n, row) for n, row in enumerate(rows)])
        self.header = self.head[0]

    @classmethod
    def of(cls, name: str, root: Path) -> Self:
        """Of a file or a folder."""

        def part(path: Path) -> ParquetPart:
            return ParquetPart.of(path, str(path).removeprefix(str(root)).split("/")[:-1])

        return cls(name, list(mapped(part, parquet_parts(root))) if root.is_dir() else [part(root)])

    def __sizeof__(self) -> int:
        """By which Dask decides what to move between workers, and what to put on the disk."""
        return sum(getattr(part.source, "nbytes", 0) for part in self.parts)

    def pieces(self, lines: int) -> list[Self]:
        runs: list[list[ParquetPart]] = [[]]
        height = 0
        for group in chain.from_iterable(part.by_group() for part in self.parts):
            if height >= lines and group.height:
                runs.append([])
                height = 0
            runs[-1].append(group)
            height += group.height
        return [self.piece(parts=run) for run in runs]

    def place(self, position: int) -> str:
        return f"row {position + 1}"

    def _batches(self, columns: Sequence[int]) -> Iterator[tuple[Arrays, int | None]]:
        if len(self.head) == 1:
            raise InputError(f"{self.name} has a header and no data")
        batches = self._arrays(columns, max(BATCH_FIELDS // len(columns), HEAD))
        for arrays in ahead(batches, 1) if self.reads_ahead else batches:
            yield arrays, None

    def _arrays(self, columns: Sequence[int], rows: int) -> Iterator[Arrays]:
        names = [self.fields[n] for n in columns]
        for part in self.parts:
            yield from part.batches(names, rows)

    def whole(self) -> pa.Table:
        """All the parts as one table, with an index that was only noted as a column."""
        first = self.parts[0].schema
        if set(self.fields) == set(first.names) and all(p.schema == first for p in self.parts):
            return pa.concat_tables(pq.ParquetFile(part.source).read() for part in self.parts)
        keys = {name for part in self.parts for name in part.keys}
        chunks = zip(*self._arrays(range(self.width), 1 << 20), strict=True)
        columns = [
            whole_numbers_if_plain(joined(column)) if name in keys else joined(column)
            for name, column in zip(self.fields, chunks, strict=True)
        ]
        table = pa.table(columns, self.fields)
        return table.replace_schema_metadata(self._pandas_metadata(table.schema))

    def _pandas_metadata(self, schema: pa.Schema) -> dict[str, str] | None:
        """What pandas needs to find the index, and its own types where they still hold."""
        first = self.parts[0].schema
        if not (notes := first.pandas_metadata):
            return None
        same = {field.name for field in first if field.type == schema.field(field.name).type}
        columns = [column for column in notes["columns"] if column["field_name"] in same]
        plain = {"pandas_type": "object", "numpy_type": "object", "metadata": None}
        columns += [
            {"name": name or None, "field_name": field, **plain}
            for field, name in zip(self.index, self.names, strict=False)
            if field not in same
        ]
        return {"pandas": json.dumps(notes | {"index_columns": self.index, "columns": columns})}


def only_count_rows(parts: Sequence[ParquetPart]) -> bool:
    """Whether the index is pandas' default: unnamed, and from 0 in each part or in the first."""
    end = 0
    for part in parts:
        if not part.index:
            continue
        ids = part.index_range
        if ids is None or part.index != [UNNAMED] or ids.start not in (0, end):
            return False
        end = ids.stop
    return True


def joined(chunks: Sequence[pa.Array]) -> pa.ChunkedArray:
    """Under a type that holds them all exactly, or else as text."""
    tables = [pa.table([chunk], ["column"]) for chunk in chunks]
    try:
        return pa.concat_tables(tables, promote_options="permissive").column(0)
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        texts = (pc.if_else(c.is_null(), None, as_text(c)) for c in chunks)
        return pa.chunked_array(list(texts))


def whole_numbers_if_plain(keys: pa.ChunkedArray) -> pa.ChunkedArray:
    """Folders such as year=2024 give numbers, unless one is spelled as 007 is."""
    distinct = keys.unique().drop_null().to_pylist()
    is_plain = all(re.fullmatch(r"0|-?[1-9]\d{0,17}", str(key)) for key in distinct)
    return keys.cast(pa.int64()) if is_plain else keys
