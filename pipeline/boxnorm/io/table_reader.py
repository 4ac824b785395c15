"""The one reader of tables: delimited text, a spreadsheet or Parquet, as columns.

The layout is worked out from the first lines (`lines.py`), and the rest is then only split
(`scanning.py`). Nothing guesses at types, so `007` stays apart from `7`.
"""

import csv
import re
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import chain, islice, pairwise
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from boxnorm.errors import BoxnormError, InputError
from boxnorm.io.arrow_csv import Irregular, is_empty, scanned
from boxnorm.io.columns import Columns, as_text
from boxnorm.io.escaping import escape
from boxnorm.io.parquet_folders import is_parquet_file, refuse_within_table_format
from boxnorm.io.text_lines import (
    HEAD,
    Line,
    find_delimiter,
    first_lines,
    lines_from,
    offset_of,
    with_row_names,
)
from boxnorm.io.unpacking import Unpacked, split_member, suffix, unpacked
from boxnorm.storage.filesystem import Place

if TYPE_CHECKING:
    from boxnorm.io.parquet import Parquet

SPREADSHEETS = (".xls", ".xlsx", ".xlsm", ".ods")
MATRICES = (".mtx", ".npz")
MAX_COLUMNS = 250_000
SCAN_COLUMNS = 1000  # with more, a block has too few lines to pay for its columns
BATCH_FIELDS = 1 << 20  # at a time, from Parquet or line by line
BATCH_TEXT = 32 << 20  # or about this many characters, where lines are long

Arrays = list[pa.Array]


@dataclass(frozen=True)
class Body:
    """Some columns of a table, and the way back from a position in them to its line.

    It may be one batch of a table, with `start` lines above it. `gap` is the position in the table
    below the first line that was left out for having nothing but delimiters.
    """

    grid: "Grid"
    first: Line
    columns: Columns
    names: Sequence[str]  # of the columns, for messages
    start: int = 0
    is_last: bool = True
    gap: int | None = None

    def __len__(self) -> int:
        return self.columns.height

    def error(self, position: int, problem: str, column: int | None = None) -> InputError:
        where = self.grid.place(self.first, self.start + int(position))
        if column is not None:
            where = f"column {self.names[column]}, {where}"
        return InputError(f"{self.grid.name}, {where}: {problem}")

    def ids(self, column: int, what: str) -> pa.ChunkedArray:
        """As `labels`, where none may be empty."""
        if (empty := is_empty(self.columns[column])).any():
            raise self.error(int(empty.argmax()), f"the {what} is missing", column)
        return self.labels(column)

    def labels(self, column: int) -> pa.ChunkedArray:
        """A column's text, unless it ends in a line of totals."""
        labels = self.columns[column]
        ends = self.is_last and self.start + len(labels) > 1
        if ends and re.fullmatch(r"(?i)(grand )?totals?:?", labels[-1].as_py()):
            raise self.error(len(labels) - 1, "this looks like a line of totals; delete it")
        return labels

    def with_texts(self, texts: Sequence[pa.ChunkedArray]) -> "Body":
        """The same lines, with other text in each column."""
        return replace(self, columns=Columns([column.chunks for column in texts]))

    def filter(self, kept: NDArray[np.bool_]) -> "Body":
        columns, positions = self.columns.filter(kept), np.flatnonzero(kept)
        return Filtered(
            self.grid,
            self.first,
            columns,
            self.names,
            is_last=self.is_last,
            whole=self,
            positions=positions,
        )


@dataclass(frozen=True, kw_only=True)
class Filtered(Body):
    """The lines at these `positions` of a `whole` body."""

    whole: Body
    positions: NDArray[np.intp]

    def error(self, position: int, problem: str, column: int | None = None) -> InputError:
        return self.whole.error(self.positions[position], problem, column)

    def labels(self, column: int) -> pa.ChunkedArray:
        self.whole.labels(column)
        return self.columns[column]


@dataclass(frozen=True, kw_only=True)
class Stacked(Body):
    """The batches of a table, or several tables, one below the other."""

    parts: Sequence[Body]

    @classmethod
    def of(cls, parts: Sequence[Body]) -> "Stacked":
        pieces = zip(*(part.columns.stored for part in parts), strict=True)
        columns = Columns([list(chain.from_iterable(column)) for column in pieces])
        top = parts[0]
        return cls(top.grid, top.first, columns, top.names, gap=parts[-1].gap, parts=parts)

    def error(self, position: int, problem: str, column: int | None = None) -> InputError:
        ends = np.cumsum([len(part) for part in self.parts])
        n = int(np.searchsorted(ends, position, "right"))
        return self.parts[n].error(position - ends[n] + len(self.parts[n]), problem, column)

    def labels(self, column: int) -> pa.ChunkedArray:
        for part in self.parts:
            if part.is_last:
                part.labels(column)
        return self.columns[column]


@dataclass(frozen=True)
class Grid(ABC):
    """A table file whose layout is known. `head` holds its first lines that are not blank."""

    name: str
    delimiter: str
    width: int
    head: list[Line]

    @property
    def header(self) -> Line | None:
        """The names of the columns, where the format leaves no doubt of them."""
        return None

    @property
    def key(self) -> int | None:
        """The column that labels the rows, where the format says so."""
        return None

    @property
    def lost_key(self) -> bool:
        """Whether the format says that the rows had labels, and cannot give them."""
        return False

    @property
    def has_types(self) -> bool:
        """Whether the format stores numbers as such, and so has no decimal mark."""
        return True

    def read(self, first: Line, columns: Sequence[int], header: Line | None = None) -> Body:
        """Some columns, from the line `first` on. Lines with nothing in any column are left out."""
        return Stacked.of(list(self.batches(first, columns, header)))

    def batches(
        self, first: Line, columns: Sequence[int], header: Line | None = None
    ) -> Iterator[Body]:
        """What `read` gives, a part at a time."""
        names = [column_name(header, n) for n in columns]
        start, filled = 0, (batch for batch in self._batches(first, columns) if len(batch[0][0]))
        for batch, following in pairwise(chain(filled, [None])):
            assert batch is not None
            stored = Columns([[column] for column in batch[0]])
            yield Body(self, first, stored, names, start, following is None, batch[1])
            start += stored.height

    @abstractmethod
    def _batches(self, first: Line, columns: Sequence[int]) -> Iterator[tuple[Arrays, int | None]]:
        """The columns of each batch, and the `gap` so far."""

    @abstractmethod
    def place(self, first: Line, position: int) -> str:
        """Where a user finds this position."""


@dataclass(frozen=True)
class TextGrid(Grid):
    file: Unpacked
    is_sheet: bool

    @property
    def has_types(self) -> bool:
        return self.is_sheet

    def place(self, first: Line, position: int) -> str:
        lines = lines_from(self.file, self.delimiter, first, position)
        return f"line {next(line.number for line in lines if line.filled)}"

    def _batches(self, first: Line, columns: Sequence[int]) -> Iterator[tuple[Arrays, int | None]]:
        done, gap = 0, None

        def kept(batch: Arrays) -> tuple[Arrays, int | None]:
            nonlocal done, gap
            chosen, blank = [batch[n] for n in columns], blank_lines(batch)
            if blank.any():
                gap = done + int(blank.argmax()) if gap is None else gap
                chosen = [column.filter(~blank) for column in chosen]
            done += len(chosen[0])
            return chosen, gap

        # Where the scan gives up, going on line by line either names a fault or gets past.
        if self.width <= SCAN_COLUMNS:
            with suppress(Irregular):
                offset = offset_of(self.file, first)
                yield from map(kept, scanned(self.file.path, offset, self.delimiter, self.width))
                return
        yield from map(kept, self._split(first, done))

    def _split(self, first: Line, skip: int) -> Iterator[Arrays]:
        def checked() -> Iterator[list[str]]:
            for line in lines_from(self.file, self.delimiter, first, skip):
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


@dataclass(frozen=True)
class ParquetGrid(Grid):
    table: "Parquet"

    @classmethod
    def of(cls, file: Unpacked) -> "ParquetGrid":
        from boxnorm.io.parquet import Parquet

        table = Parquet(file.path)
        width = checked_width(file.name, len(table.names))
        batches = (
            zip(*(as_text(column).to_pylist() for column in batch), strict=True)
            for batch in table.batches(range(width), HEAD)
        )
        rows = [table.names, *map(list, islice(chain.from_iterable(batches), HEAD))]
        return cls(file.name, ",", width, [Line(n, n, row) for n, row in enumerate(rows)], table)

    @property
    def header(self) -> Line:
        return self.head[0]

    @property
    def key(self) -> int | None:
        return 0 if self.table.index else None

    @property
    def lost_key(self) -> bool:
        return self.table.lost_index

    def place(self, first: Line, position: int) -> str:
        return f"row {position + 1}"

    def _batches(self, first: Line, columns: Sequence[int]) -> Iterator[tuple[Arrays, int | None]]:
        if len(self.head) == 1:
            raise InputError(f"{self.name} has a header and no data")
        return (
            (b, None) for b in self.table.batches(columns, max(BATCH_FIELDS // len(columns), HEAD))
        )


@contextmanager
def open_grid(place: Place, least_width: int, encoding: str | None = None) -> Iterator[Grid]:
    """Lay out a file with `least_width` columns or more. `data.zip/inner.csv` names a member."""
    with unpacked(place) as file:
        if suffix(file.path) in MATRICES:
            raise InputError(f"{place} holds a matrix ({file.path.name}), where a table is needed")
        if file.path.is_dir() or is_parquet_file(file.path):
            if not file.path.is_dir():  # a folder was checked before it was fetched
                refuse_within_table_format(split_member(place)[0])
            with unreadable(file, (pa.ArrowException, OSError), "is not readable Parquet: {}"):
                yield ParquetGrid.of(file)
        else:
            problem = f"is not {encoding or 'UTF-8'} text; save it as UTF-8, or set `encoding`"
            with unreadable(file, (UnicodeError,), problem):
                is_sheet = suffix(file.path) in SPREADSHEETS
                yield text_grid(as_utf8(file, encoding), least_width, is_sheet)


@contextmanager
def unreadable(file: Unpacked, kinds: tuple[type[Exception], ...], problem: str) -> Iterator[None]:
    try:
        yield
    except kinds as error:
        if getattr(error, "errno", None) or isinstance(error, BoxnormError):  # not the file's fault
            raise
        cause = str(error).rpartition("': ")[2].partition("\n")[0][:200]
        raise InputError(f"{file.name} {problem.format(cause)}") from None


def as_utf8(file: Unpacked, encoding: str | None) -> Unpacked:
    """The file itself, or a copy of a spreadsheet or of text in another encoding."""
    if suffix(file.path) in SPREADSHEETS:
        from boxnorm.io.sheets import sheet_rows

        return as_csv(file, sheet_rows(file))
    if not encoding:
        return file
    path = file.scratch / "utf-8.txt"
    with (
        file.path.open(encoding=encoding, newline="") as text,
        path.open("w", encoding="utf-8", newline="") as copy,
    ):
        shutil.copyfileobj(text, copy)
    return replace(file, path=path)


def as_csv(file: Unpacked, rows: Iterator[list[str]]) -> Unpacked:
    with (path := file.scratch / f"rows{file.path.suffix}.csv").open(
        "w", encoding="utf-8", newline=""
    ) as copy:
        csv.writer(copy, lineterminator="\n").writerows(map(escape, row) for row in rows)
    return replace(file, path=path)


def text_grid(file: Unpacked, least_width: int, is_sheet: bool) -> TextGrid:
    delimiter, width = find_delimiter(file, least_width)
    if not (head := first_lines(file, delimiter)):
        raise InputError(f"{file.name} is empty")
    width = checked_width(file.name, width)
    return TextGrid(file.name, delimiter, width, with_row_names(head, width), file, is_sheet)


def column_name(header: Line | None, n: int) -> str:
    """For a message: its name in quotes, or else its number from 1."""
    return repr(header.fields[n][:40]) if header and header.fields[n] else str(n + 1)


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
