"""Pairs of ids in parts. Workers read those of a Parquet table for themselves."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol

import pyarrow as pa
import pyarrow.parquet as pq

from boxnorm.data.parallel import mapped
from boxnorm.errors import InputError
from boxnorm.io.column_roles import choose_columns
from boxnorm.io.columns import as_text
from boxnorm.io.headers import with_id_columns
from boxnorm.io.model_inputs import read_pairs_like
from boxnorm.io.parquet import ParquetReader
from boxnorm.io.parquet_folders import (
    SUFFIXES,
    holds_parquet,
    parquet_parts,
    refuse_within_table_format,
)
from boxnorm.io.table_reader import open_reader
from boxnorm.io.text_lines import HEAD
from boxnorm.settings import Layout
from boxnorm.storage.filesystem import Place, located, reaching

PART_LINES = 1 << 21  # at most, unless one row group of a file has more

Pairs = tuple[pa.ChunkedArray, pa.ChunkedArray]


class PairSource(Protocol):
    def load(self) -> Pairs: ...


@dataclass(frozen=True)
class SentPairs:
    table: pa.Table

    def load(self) -> Pairs:
        return self.table[0], self.table[1]


@dataclass(frozen=True)
class StoredPairs:
    """Two columns of some row groups of a Parquet file."""

    file: str
    groups: list[int]
    columns: list[str]

    def load(self) -> Pairs:
        with opened(self.file) as file:
            table = file.read_row_groups(self.groups, list(set(self.columns)), use_threads=False)
        rows, cols = (as_ids(table[name]) for name in self.columns)
        return rows, cols


def pair_parts(
    source: Place, layout: Layout, names: Sequence[str | None], slots: int
) -> Sequence[PairSource]:
    """The pairs that `read_pairs_like` gives, in order, in enough parts for `slots` workers."""
    if stored := stored_pairs(source, layout, names, slots):
        return stored
    table = pa.table(read_pairs_like(source, layout, names), ["row", "col"])
    size = part_lines(len(table), slots)
    # A slice would be pickled with all of the table that it is cut from.
    slices = (table.slice(start, size).columns for start in range(0, len(table), size))
    copies = ([pa.concat_arrays(column.chunks) for column in columns] for columns in slices)
    return [SentPairs(pa.table(columns, table.column_names)) for columns in copies]


def part_lines(total: int, slots: int) -> int:
    return min(total // (4 * slots) + 1, PART_LINES)


def stored_pairs(
    source: Place, layout: Layout, names: Sequence[str | None], slots: int
) -> list[StoredPairs]:
    """None unless the source is Parquet, with the two columns in all of its files."""
    root = located(source)
    with reaching(source, "read"):
        if root.is_file():
            files = [root] if root.suffix.lower() in SUFFIXES else []
        else:
            files = parquet_parts(root) if root.is_dir() and holds_parquet(root) else []
    if files:
        refuse_within_table_format(source)
    footers = zip(files, mapped(footer_of, files), strict=True)
    filled = {str(file): own for file, own in footers if sum(own[1])}
    if not filled or any(has_noted_ids(schema) for schema, _ in filled.values()):
        return []
    columns = id_fields(source, next(iter(filled)), layout, names)
    if not all(set(columns) <= set(schema.names) for schema, _ in filled.values()):
        return []
    size = part_lines(sum(sum(heights) for _, heights in filled.values()), slots)
    return [
        StoredPairs(file, groups, columns)
        for file, (_, heights) in filled.items()
        for groups in runs_of(heights, size)
    ]


def runs_of(heights: Sequence[int], size: int) -> list[list[int]]:
    """The numbers of the row groups that have lines, in runs of up to about `size` lines."""
    runs: list[list[int]] = []
    lines = size
    for number, height in enumerate(heights):
        if height and lines + height > size:
            runs.append([])
            lines = 0
        if height:
            runs[-1].append(number)
            lines += height
    return runs


@contextmanager
def opened(place: Place) -> Iterator[pq.ParquetFile]:
    with reaching(place, "read"), located(place).open("rb") as raw:
        try:
            yield pq.ParquetFile(raw)
        except pa.ArrowException as error:
            cause = str(error).partition("\n")[0][:200]
            raise InputError(f"{place} is not readable Parquet: {cause}") from None


def footer_of(place: Place) -> tuple[pa.Schema, list[int]]:
    """A file's schema, and the height of each row group."""
    with opened(place) as file:
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        return file.schema_arrow, [group.num_rows for group in groups]


def has_noted_ids(schema: pa.Schema) -> bool:
    """Whether pandas has noted a range as the index, which may be ids, and has not stored it."""
    notes = (schema.pandas_metadata or {}).get("index_columns", [])
    return any(
        isinstance(n, dict) and (n["name"], n["start"], n["step"]) != (None, 0, 1) for n in notes
    )


def id_fields(source: Place, first: str, layout: Layout, names: Sequence[str | None]) -> list[str]:
    """The columns that the one reader of tables chooses, from a copy of the first lines."""
    with TemporaryDirectory(prefix="boxnorm-") as scratch, opened(first) as file:
        keys = first.removeprefix(str(located(source))).split("/")[:-1]  # such as year=2024
        folder = Path(scratch, *(key for key in keys if "=" in key))
        folder.mkdir(parents=True, exist_ok=True)
        head = pa.table(next(batch for batch in file.iter_batches(HEAD) if len(batch)))
        pq.write_table(head.replace_schema_metadata(file.schema_arrow.metadata), folder / "0.pq")
        with open_reader(scratch, least_width=2) as reader:
            assert isinstance(reader, ParquetReader)
            reader.name = str(source)
            found = choose_columns(reader, ("row", "col"), with_id_columns(layout, reader, names))
            return [reader.fields[found[role]] for role in ("row", "col")]


def as_ids(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """As the reader of tables spells them. Whole numbers are spared the trip through text."""
    if pa.types.is_signed_integer(column.type) and not column.null_count:
        return column
    return pa.chunked_array(list(map(as_text, column.chunks)), pa.string())
