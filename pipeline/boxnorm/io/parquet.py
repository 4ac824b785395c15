"""Parquet files, and the folders of them that Spark, Hive and Dask write.

Each part is read by its own schema, since parts may differ in their columns, types and index.
"""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset
import pyarrow.parquet as pq

from boxnorm.errors import InputError
from boxnorm.io.columns import as_text
from boxnorm.io.parquet_folders import parquet_parts
from boxnorm.io.table_reader import BATCH_FIELDS, Arrays, TableReader, checked_width
from boxnorm.io.text_lines import HEAD, ParsedLine
from boxnorm.io.unpacking import Unpacked

UNNAMED = "__index_level_0__"  # what pandas stores an index under, if it has no name
NO_KEY = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class ParquetPart:
    """One file. `keys` are the columns that its folders name, such as year=2024, as written.

    `index` names the levels of its pandas index. pandas does not store evenly spaced ids, and
    only notes their `index_range`, which is out of date once another tool drops rows.
    """

    path: Path
    schema: pa.Schema
    height: int
    keys: dict[str, str | None]
    index: list[str]
    index_range: range | None

    @classmethod
    def of(cls, path: Path, folders: Sequence[str] = ()) -> "ParquetPart":
        with pq.ParquetFile(path) as file:
            schema, height = file.schema_arrow, file.metadata.num_rows
        pairs = (map(unquote, folder.split("=", 1)) for folder in folders if "=" in folder)
        keys = {name: None if value == NO_KEY else value for name, value in pairs}
        index, noted = (schema.pandas_metadata or {}).get("index_columns", []), None
        if index and isinstance(note := index[0], dict):
            index = [str(note["name"] or UNNAMED)]
            noted = range(note["start"], note["stop"], note["step"])
        return cls(path, schema, height, keys, index, noted)

    def has(self, name: str) -> bool:
        in_range = self.index_range is not None and len(self.index_range) == self.height
        return (in_range and [name] == self.index) or name in self.keys or name in self.schema.names

    def batches(self, names: Sequence[str], rows: int) -> Iterator[list[pa.Array]]:
        """A column that this part lacks is all nulls."""
        stored, done = set(names) & set(self.schema.names), 0
        ahead = {"batch_readahead": 1, "fragment_readahead": 1}
        file = pyarrow.dataset.dataset(self.path, format="parquet")
        for batch in file.to_batches(columns=list(stored), batch_size=rows, **ahead):
            places = slice(done, done := done + len(batch))
            yield [batch[name] if name in stored else self._implied(name, places) for name in names]

    def _implied(self, name: str, places: slice) -> pa.Array:
        count = places.stop - places.start
        if name in self.keys:
            return pa.repeat(pa.scalar(self.keys[name], pa.string()), count)
        if self.index_range is not None and self.has(name):
            ids = self.index_range[places]
            return pa.array(np.arange(ids.start, ids.stop, ids.step))
        return pa.nulls(count)


class ParquetReader(TableReader):
    """The columns as pandas would write them to CSV: an index first, and nameless if it was so.

    `fields` are their names within the files. An index that some part cannot give is left out,
    and then `lost_index` is set.
    """

    def __init__(self, file: Unpacked) -> None:
        paths = parquet_parts(file.path) if file.path.is_dir() else [file.path]
        parts = [ParquetPart.of(path, path.relative_to(file.path).parts[:-1]) for path in paths]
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
        width = checked_width(file.name, len(names))
        batches = (
            zip(*(as_text(column).to_pylist() for column in batch), strict=True)
            for batch in self._arrays(range(width), HEAD)
        )
        rows = [names, *map(list, islice(chain.from_iterable(batches), HEAD))]
        super().__init__(file.name, width, [ParsedLine(n, n, row) for n, row in enumerate(rows)])
        self.header = self.head[0]

    def place(self, position: int) -> str:
        return f"row {position + 1}"

    def _batches(self, columns: Sequence[int]) -> Iterator[tuple[Arrays, int | None]]:
        if len(self.head) == 1:
            raise InputError(f"{self.name} has a header and no data")
        for arrays in self._arrays(columns, max(BATCH_FIELDS // len(columns), HEAD)):
            yield arrays, None

    def _arrays(self, columns: Sequence[int], rows: int) -> Iterator[Arrays]:
        names = [self.fields[n] for n in columns]
        for part in self.parts:
            yield from part.batches(names, rows)

    def whole(self) -> pa.Table:
        """All the parts as one table, with an index that was only noted as a column."""
        first = self.parts[0].schema
        if set(self.fields) == set(first.names) and all(p.schema == first for p in self.parts):
            return pa.concat_tables(pq.ParquetFile(part.path).read() for part in self.parts)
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
