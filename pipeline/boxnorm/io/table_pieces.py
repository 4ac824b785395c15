"""Long tables in pieces, which a cluster's workers read side by side.

A piece is a whole file, a run of lines or of Parquet's row groups, or a partition of a frame. What
a line means can depend on those above: they settle the decimal mark, and its number in a message.
So each piece is first read as if nothing were known of them. Whoever goes through the reports in
order has a piece read again, with that knowledge, where it could matter. The cells and the messages
are then those of one reader that goes from top to bottom.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from boxnorm.errors import BoxnormError, InputError
from boxnorm.io.arrow_csv import IrregularLines
from boxnorm.io.cell_tables import LongTables, Reading
from boxnorm.io.clicks import Look, look_at
from boxnorm.io.coded_cells import CodedCells, Counts
from boxnorm.io.column_roles import NoValues
from boxnorm.io.parquet import ParquetPart, ParquetReader
from boxnorm.io.parquet_folders import SUFFIXES, is_parquet_file, refuse_within_table_format
from boxnorm.io.remarks import Remarks, diverted
from boxnorm.io.table_reader import SPREADSHEETS, TableReader, TextReader, open_reader, unreadable
from boxnorm.io.text_lines import HEAD
from boxnorm.io.unpacking import COMPRESSIONS, suffix
from boxnorm.settings import Layout
from boxnorm.storage.filesystem import Place, is_url, local_path, located, reaching

FRAME = "the frame"  # in messages


@dataclass(frozen=True)
class TableFile:
    """`place` means the same on every machine, and `name` is what the user called it."""

    place: str
    name: str
    encoding: str | None

    @classmethod
    def of(cls, source: Place, layout: Layout) -> "TableFile":
        """A link is not followed, since its own suffix says how it is packed."""
        place = source if is_url(source) else local_path(source).expanduser().absolute()
        return cls(str(place), str(source), layout.encoding)


Piece = TableFile | TableReader


def pieces_of(file: TableFile, lines: int) -> Sequence[Piece]:
    """Parquet is cut, and so is plain text on a disk. The rest has to be unpacked or fetched whole.

    A file that cannot be opened stays whole too, and fails when its turn comes.
    """
    with suppress(BoxnormError), reaching(file.place), diverted():
        path = located(file.place)
        if is_url(file.place):
            is_listable = not file.place.startswith(("http://", "https://"))
            if is_listable and (suffix(path) in SUFFIXES or path.is_dir()):
                refuse_within_table_format(path)
                return ParquetReader.of(file.name, path).pieces(lines)
        elif path.exists() and suffix(file.place) not in (".zip", *COMPRESSIONS, *SPREADSHEETS):
            if file.encoding and not (path.is_dir() or is_parquet_file(path)):
                return [file]
            with opened(file) as reader:
                if len(pieces := reader.pieces(lines)) > 1:
                    return pieces
    return [file]


def arrow_table(frame: Any, is_wide: bool = False) -> pa.Table:
    """Of a pandas frame. A nameless index holds ids only in a wide table."""
    index = None if is_wide or any(frame.index.names) else False
    try:
        return pa.Table.from_pandas(frame.rename(columns=str), preserve_index=index, nthreads=1)
    except (ValueError, TypeError) as error:
        raise InputError(f"cannot ingest this frame: {error}") from None


def first_rows(frame: Any) -> pa.Table:
    """A copy, since a slice would travel with all of the partition."""
    table = arrow_table(frame.head(HEAD))
    return table.take(np.arange(len(table)))


def frame_reader(heads: Sequence[pa.Table]) -> TableReader:
    """From the first rows of a frame's first partitions. It serves only to make pieces."""
    return ParquetReader(FRAME, list(map(ParquetPart.of, heads))).piece(parts=[])


def frame_piece(reader: TableReader, partition: Any) -> Piece:
    return reader.piece(parts=[ParquetPart.of(arrow_table(partition))])


@contextmanager
def opened(piece: Piece, **known: object) -> Iterator[TableReader]:
    """For a task, which has one thread. `known` are attributes for a piece that is no file."""
    if isinstance(piece, TableFile):
        with open_reader(piece.place, 3, piece.encoding, piece.name) as reader:
            reader.reads_ahead = False
            yield reader
    else:
        with unreadable(piece.name, isinstance(piece, TextReader)):
            yield piece.piece(reads_ahead=False, **known)


def look_at_piece(piece: Piece, layout: Layout) -> Look | NoValues | None:
    """None if this piece alone does not tell, because the lines above may matter."""
    try:
        with diverted(), opened(piece) as reader:
            return look_at(reader, layout, timed=False)
    except NoValues as lack:
        return lack.with_traceback(None)
    except (InputError, IrregularLines):
        return None


@dataclass
class Report:
    """How the reading of a piece went. `reading` is as the piece left it, and `marks` are those
    with which each of its parsers began."""

    remarks: Remarks = field(default_factory=list)
    reading: Reading | None = None
    marks: dict[str, object] = field(default_factory=dict)
    is_piece: bool = False  # and not a whole file
    error: BoxnormError | None = None
    is_irregular: bool = False
    counts: Counts = field(default_factory=Counts)

    @property
    def has_failed(self) -> bool:
        return bool(self.error) or self.is_irregular

    @property
    def is_empty(self) -> bool:
        return not (self.has_failed or (self.reading and self.reading.missing_ids.lines))


def read_piece(
    piece: Piece, layout: Layout, above: Reading | None = None, **known: object
) -> tuple[Report, CodedCells | None]:
    """`above` is the reading of the table down to this piece, and `known` is as in `opened`."""
    tables, report = LongTables(layout), Report()
    try:
        with diverted() as report.remarks, opened(piece, **known) as reader:
            report.is_piece = reader.is_piece
            reading = Reading(reader, layout, tables.roles)  # which also finds the header
            reading = deepcopy(above) or reading
            report.marks = {role: parser.marks for role, parser in reading.parsers.items()}
            cells = CodedCells.of(tables.batches(reader, reading), tables.sides)
            report.reading, report.counts = worded(reading), cells.counts
            return report, cells
    except BoxnormError as error:
        report.error = error.with_traceback(None)
    except IrregularLines:
        report.is_irregular = True
    return report, None


def worded(reading: Reading) -> Reading:
    """With the errors that it holds in reserve put into words, so that they need no batch."""
    if error := reading.missing_ids.first_error:
        reading.missing_ids.first_error = partial(InputError, str(error()))
    for parser in reading.parsers.values():
        doubt = None if parser.is_certain else parser.doubt
        parser.doubt = doubt and partial(InputError, str(doubt()))
    return reading


def continued(above: Reading | None, report: Report) -> Reading | None:
    """The reading down to the end of a piece that was read alone. None if it has to be read again:
    to place a fault or the first missing id, or because it took other marks in numbers."""
    if not (own := report.reading):
        return None
    both = deepcopy(above or own)
    if own.missing_ids.count and not (above and above.missing_ids.count):
        return None
    if above:
        both.missing_ids.lines += own.missing_ids.lines
        both.missing_ids.count += own.missing_ids.count
    for role, parser in own.parsers.items():
        earlier, at_first = above and above.parsers[role], report.marks[role]
        if parser.marks == at_first:  # the piece has shown nothing
            continue
        if parser.doubt and not (earlier and earlier.doubt):
            return None
        if not earlier or earlier.marks == at_first:
            both.parsers[role] = parser
        elif earlier.marks != parser.marks:
            return None
    return both


def finish(reading: Reading) -> None:
    """What a whole file's last batch does, for a table that was read in pieces."""
    reading.missing_ids.report()
    for parser in reading.parsers.values():
        parser.check_mark()
