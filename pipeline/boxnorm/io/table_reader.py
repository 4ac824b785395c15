"""The one reader of tables: delimited text, a spreadsheet or Parquet, as columns.

The layout is worked out from the first lines (`text_lines.py`), and the rest is then only split
(`arrow_csv.py`). Nothing guesses at types, so `007` stays apart from `7`.
"""

import csv
import re
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice, pairwise
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from boxnorm.errors import BoxnormError, InputError
from boxnorm.io.arrow_csv import IrregularLines, read_batches
from boxnorm.io.columns import as_text, is_empty, is_numeric_type
from boxnorm.io.escaping import escape
from boxnorm.io.parquet_folders import is_parquet_file, refuse_within_table_format
from boxnorm.io.text_lines import (
    MAX_LINE,
    ParsedLine,
    find_delimiter,
    first_lines,
    lines_from,
    offset_of,
    with_row_names,
)
from boxnorm.io.unpacking import Unpacked, split_member, suffix, unpacked
from boxnorm.storage.filesystem import Place

SPREADSHEETS = (".xls", ".xlsx", ".xlsm", ".ods")
MATRICES = (".mtx", ".npz")
MAX_COLUMNS = 250_000
SCAN_COLUMNS = 1000  # with more, a block has too few lines to pay for its columns
BATCH_FIELDS = 1 << 20  # at a time, from Parquet or line by line
BATCH_TEXT = 32 << 20  # or about this many characters, where lines are long
LINE_BYTES = 16  # of a typical line of text

Arrays = list[pa.Array]


@dataclass(frozen=True)
class RawTable:
    """Some columns of a table or of one batch of it, before any number is parsed.

    `chunks[n]` holds column n as the file stores it. The chunks' types may differ, as between
    Parquet parts. Indexing gives a column as text, which is made when it is first asked for.

    `where(position, column)` names the file and the line for a message. `gap` is the position in
    the table below the first line that was left out for having nothing but delimiters.
    `last_batches` has the end of each file as it was read, where a line of totals would be.
    """

    reader: "TableReader"
    chunks: Sequence[Sequence[pa.Array]]
    where: Callable[[int, int | None], str]
    is_last: bool = True
    gap: int | None = None
    last_batches: Sequence["RawTable"] = ()
    _texts: dict[int, pa.ChunkedArray] = field(default_factory=dict, init=False)

    @classmethod
    def concatenated(cls, parts: Sequence["RawTable"]) -> "RawTable":
        """The batches of a table, or several tables, one below the other."""
        starts = np.cumsum([0, *map(len, parts)])

        def where(position: int, column: int | None) -> str:
            n = int(np.searchsorted(starts, position, "right")) - 1
            return parts[n].where(position - starts[n], column)

        pieces = zip(*(part.chunks for part in parts), strict=True)
        chunks = [list(chain.from_iterable(column)) for column in pieces]
        last = [batch for part in parts for batch in part.last_batches]
        return cls(parts[0].reader, chunks, where, gap=parts[-1].gap, last_batches=last)

    def __len__(self) -> int:
        return sum(map(len, self.chunks[0]))

    def __getitem__(self, n: int) -> pa.ChunkedArray:
        if n not in self._texts:
            self._texts[n] = pa.chunked_array(list(map(as_text, self.chunks[n])), pa.string())
        return self._texts[n]

    def texts(self) -> list[pa.ChunkedArray]:
        return [self[n] for n in range(len(self.chunks))]

    def is_numeric(self, n: int) -> bool:
        """Whether the file itself types all of column n as numbers."""
        return all(is_numeric_type(chunk.type) for chunk in self.chunks[n])

    def error(self, position: int, problem: str, column: int | None = None) -> InputError:
        return InputError(f"{self.where(int(position), column)}: {problem}")

    def ids(self, column: int, what: str) -> pa.ChunkedArray:
        """As `labels`, where none may be empty."""
        if (empty := is_empty(self[column])).any():
            raise self.error(int(empty.argmax()), f"the {what} is missing", column)
        return self.labels(column)

    def labels(self, column: int) -> pa.ChunkedArray:
        """A column's text, unless it ends in a line of totals."""
        for batch in self.last_batches:
            label = as_text(batch.chunks[column][-1][-1:])[0].as_py()
            if re.fullmatch(r"(?i)(grand )?totals?:?", label):
                raise batch.error(len(batch) - 1, "this looks like a line of totals; delete it")
        return self[column]

    def with_texts(self, texts: Sequence[pa.ChunkedArray]) -> "RawTable":
        """The same lines, with other text in each column."""
        return replace(self, chunks=[column.chunks for column in texts])

    def filter(self, kept: NDArray[np.bool_]) -> "RawTable":
        """The lines that are `kept`."""
        masks = np.split(kept, np.cumsum([len(chunk) for chunk in self.chunks[0]])[:-1])
        chunks = [list(map(pa.Array.filter, column, masks)) for column in self.chunks]
        positions = np.flatnonzero(kept)
        return replace(self, chunks=chunks, where=lambda n, at: self.where(positions[n], at))


class TableReader(ABC):
    """An open table file. `head` holds its first lines that are not blank.

    `header` names the columns, and the data start at the line `first`. `headers.find_header` sets
    both, before anything is read.

    A piece of a table has the whole table's head, and reads only its own lines. None of its
    batches `is_last`, since what concerns the whole table is for whoever joins the pieces.
    """

    delimiter = ","
    has_types = True  # whether the format stores numbers as such, and so has no decimal mark
    has_index = False  # whether the format says that the first column labels the rows
    lost_index = False  # whether it says that the rows had labels, and cannot give them
    header: ParsedLine | None = None
    reads_ahead = True  # on a second thread
    is_piece = False
    lines_above: int | None = 0  # of data. None if not known: messages then name no line.
    may_be_end = True  # whether its last line may be the table's

    def __init__(self, name: str, width: int, head: list[ParsedLine]) -> None:
        self.name, self.width, self.head, self.first = name, width, head, head[0]

    @property
    def names(self) -> list[str]:
        """Of the columns. Empty, if there is no header."""
        return self.header.fields if self.header else []

    def column_name(self, n: int) -> str:
        """For a message: its name in quotes, or else its number from 1."""
        return repr(self.names[n][:40]) if self.names and self.names[n] else str(n + 1)

    def read(self, columns: Sequence[int] | None = None) -> RawTable:
        """These columns, or all. Lines with nothing in any column are left out."""
        return RawTable.concatenated(list(self.batches(columns or range(self.width))))

    def batches(self, columns: Sequence[int]) -> Iterator[RawTable]:
        """What `read` gives, a part at a time."""

        def where(start: int, position: int, column: int | None) -> str:
            name = "" if column is None else f"column {self.column_name(columns[column])}, "
            place = "a line" if self.lines_above is None else self.place(start + position)
            return f"{self.name}, {name}{place}"

        start = self.lines_above or 0
        filled = (batch for batch in self._batches(columns) if len(batch[0][0]))
        for batch, following in pairwise(chain(filled, [None])):
            assert batch is not None
            chunks, ends = [[column] for column in batch[0]], following is None and self.may_be_end
            is_last = ends and not self.is_piece
            table = RawTable(self, chunks, partial(where, start), is_last, gap=batch[1])
            start += len(table)
            has_lines_above = start > 1 or self.lines_above is None
            yield replace(table, last_batches=[table]) if ends and has_lines_above else table

    def piece(self, **own: object) -> Self:
        """A copy with these attributes, which needs no open file and can be sent to a worker."""
        other = copy(self)
        vars(other).update({"is_piece": True, "lines_above": None} | own)
        return other

    @abstractmethod
    def pieces(self, lines: int) -> list[Self]:
        """The table in pieces of about this many lines."""

    @abstractmethod
    def _batches(self, columns: Sequence[int]) -> Iterator[tuple[Arrays, int | None]]:
        """The columns of each batch, and the `gap` so far."""

    @abstractmethod
    def place(self, position: int) -> str:
        """Where a user finds this position."""


class TextReader(TableReader):
    """Delimited text, or a spreadsheet through a copy of it as CSV.

    A piece has the bytes from `begin` to `end`, and raises `IrregularLines` unless Arrow can split
    them all. One with no `end` reads the rest of the file, and has to know the `lines_above`.
    """

    begin = 0
    end: int | None = None

    def __init__(self, file: Unpacked, least_width: int, encoding: str | None) -> None:
        self.has_types = suffix(file.path) in SPREADSHEETS
        self.file = as_utf8(file, encoding)
        self.delimiter, width = find_delimiter(self.file, least_width)
        if not (head := first_lines(self.file, self.delimiter)):
            raise InputError(f"{file.name} is empty")
        super().__init__(file.name, checked_width(file.name, width), with_row_names(head, width))

    def place(self, position: int) -> str:
        lines = lines_from(self.file, self.delimiter, self.first, position)
        return f"line {next(line.number for line in lines if line.filled)}"

    def pieces(self, lines: int) -> list[Self]:
        size, cuts = self.file.path.stat().st_size, [0]
        count = -(-size // (lines * LINE_BYTES))
        with self.file.path.open("rb") as raw:
            for n in range(1, count):
                raw.seek(size * n // count)
                if raw.readline(MAX_LINE).endswith(b"\n") and cuts[-1] < raw.tell() < size:
                    cuts.append(raw.tell())
        return [self.piece(begin=begin, end=end) for begin, end in pairwise([*cuts, size])]

    def _batches(self, columns: Sequence[int]) -> Iterator[tuple[Arrays, int | None]]:
        done, gap = self.lines_above or 0, None

        def kept(batch: Arrays) -> tuple[Arrays, int | None]:
            nonlocal done, gap
            chosen, blank = [batch[n] for n in columns], blank_lines(batch)
            if blank.any():
                gap = done + int(blank.argmax()) if gap is None else gap
                chosen = [column.filter(~blank) for column in chosen]
            done += len(chosen[0])
            return chosen, gap

        # Where Arrow gives up, going on line by line either names a fault or gets past.
        if self.width <= SCAN_COLUMNS:
            with suppress(IrregularLines):
                begin = max(offset_of(self.file, self.first), self.begin)
                batches = read_batches(
                    self.file.path, begin, self.end, self.delimiter, self.width, self.reads_ahead
                )
                yield from map(kept, batches)
                return
        if self.end is not None:
            raise IrregularLines
        yield from map(kept, self._split(done))

    def _split(self, skip: int) -> Iterator[Arrays]:
        def checked() -> Iterator[list[str]]:
            for line in lines_from(self.file, self.delimiter, self.first, skip):
                if len(line.fields) >= self.width and not any(line.fields[self.width :]):
                    yield line.fields[: self.width]
                elif line.filled:
                    count = f"{len(line.fields)} field{'s' * (len(line.fields) > 1)}"
                    raise InputError(
                        f"{self.name}, line {line.number}: {count} where others have {self.width}"
                    )

        rows = checked()
        while fields := list(chain.from_iterable(islice(rows, self.batch_lines))):
            height = len(fields) // self.width
            by_column = np.arange(len(fields)).reshape(height, self.width).T.ravel()
            text = pa.array(fields, pa.string()).take(by_column)
            yield [text.slice(n * height, height) for n in range(self.width)]

    @property
    def batch_lines(self) -> int:
        length = sum(len(field) for line in self.head for field in line.fields) // len(self.head)
        return max(min(BATCH_FIELDS // self.width, BATCH_TEXT // (length + 1)), 16)


@contextmanager
def open_reader(
    place: Place, least_width: int, encoding: str | None = None, name: str | None = None
) -> Iterator[TableReader]:
    """Open a table with `least_width` columns or more. `data.zip/inner.csv` names a member.

    Messages call it by its place, or by another `name`.
    """
    with unpacked(place) as file:
        file = replace(file, name=name or file.name)
        if suffix(file.path) in MATRICES:
            raise InputError(
                f"{file.name} holds a matrix ({file.path.name}), where a table is needed"
            )
        if file.path.is_dir() or is_parquet_file(file.path):
            from boxnorm.io.parquet import ParquetReader

            if not file.path.is_dir():  # a folder was checked before it was fetched
                refuse_within_table_format(split_member(place)[0])
            with unreadable(file.name, is_text=False):
                yield ParquetReader.of(file.name, file.path)
        else:
            with unreadable(file.name, is_text=True, encoding=encoding):
                yield TextReader(file, least_width, encoding)


@contextmanager
def unreadable(name: str, is_text: bool, encoding: str | None = None) -> Iterator[None]:
    """Names the file in a failure to decode it as text, or else as Parquet."""
    kinds = (UnicodeError,) if is_text else (pa.ArrowException, OSError)
    try:
        yield
    except kinds as error:
        if getattr(error, "errno", None) or isinstance(error, BoxnormError):  # not the file's fault
            raise
        if is_text:
            problem = f"is not {encoding or 'UTF-8'} text; save it as UTF-8, or set `encoding`"
        else:
            cause = str(error).rpartition("': ")[2].partition("\n")[0][:200]
            problem = f"is not readable Parquet: {cause}"
        raise InputError(f"{name} {problem}") from None


def as_utf8(file: Unpacked, encoding: str | None) -> Unpacked:
    """The file itself, or a copy of a spreadsheet or of text in another encoding."""
    is_sheet = suffix(file.path) in SPREADSHEETS
    if not (is_sheet or encoding):
        return file
    path = file.scratch / "utf-8.txt"
    if path.exists():  # from a look ahead
        return replace(file, path=path)
    with path.open("w", encoding="utf-8", newline="") as copy:
        if is_sheet:
            from boxnorm.io.sheets import sheet_rows

            rows = (map(escape, row) for row in sheet_rows(file))
            csv.writer(copy, lineterminator="\n").writerows(rows)
        else:
            with file.path.open(encoding=encoding, newline="") as text:
                shutil.copyfileobj(text, copy)
    return replace(file, path=path)


def checked_width(name: str, width: int) -> int:
    if width > MAX_COLUMNS:
        raise InputError(
            f"{name} has {width:,} columns, over the limit of {MAX_COLUMNS:,}; "
            "transpose it, or give a line for each value"
        )
    return width


def blank_lines(batch: Arrays) -> np.ndarray:
    blank = is_empty(batch[0])
    for column in batch[1:]:
        if not blank.any():
            break
        blank &= is_empty(column)
    return blank
