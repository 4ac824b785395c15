"""Pairs of ids in parts. Workers read those of a Parquet table for themselves."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa

from boxnorm.io.column_roles import choose_columns
from boxnorm.io.headers import with_id_columns
from boxnorm.io.model_inputs import read_pairs_like
from boxnorm.io.parquet import ParquetReader
from boxnorm.io.parquet_folders import SUFFIXES, holds_parquet, refuse_within_table_format
from boxnorm.io.table_pieces import opened
from boxnorm.io.table_reader import RawTable, unreadable
from boxnorm.settings import Layout
from boxnorm.storage.filesystem import Place, located, reaching

PART_LINES = 1 << 21  # or as many more as complete a row group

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
    """Two columns of a piece of a Parquet table."""

    piece: ParquetReader
    columns: list[int]

    def load(self) -> Pairs:
        with opened(self.piece) as reader:
            table = reader.read(self.columns)
        return as_ids(table, 0), as_ids(table, 1)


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
    """None unless the source is Parquet, and has lines."""
    root = located(source)
    with reaching(source, "read"):
        is_folder = not root.is_file() and root.is_dir() and holds_parquet(root)
        if not (is_folder or (root.is_file() and root.suffix.lower() in SUFFIXES)):
            return []
    refuse_within_table_format(source)
    with unreadable(str(source), is_text=False):
        reader = ParquetReader.of(str(source), root)
    if not (total := sum(part.height for part in reader.parts)):
        return []
    found = choose_columns(reader, ("row", "col"), with_id_columns(layout, reader, names))
    pieces = reader.pieces(part_lines(total, slots))
    return [StoredPairs(piece, list(found.values())) for piece in pieces]


def as_ids(table: RawTable, n: int) -> pa.ChunkedArray:
    """As the reader of tables spells them. Whole numbers are spared the trip through text."""
    chunks = table.chunks[n]
    if all(pa.types.is_signed_integer(c.type) and not c.null_count for c in chunks):
        return pa.chunked_array([chunk.cast(pa.int64()) for chunk in chunks])
    return table[n]
