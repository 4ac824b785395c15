"""Writing a table to a file, which appears whole or not at all."""

import csv
import gzip
import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import date, time
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryDirectory
from traceback import clear_frames
from typing import Any
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq

from boxnorm.errors import InputError, StorageError
from boxnorm.io.escaping import escape
from boxnorm.io.unpacking import split_member
from boxnorm.storage.filesystem import Place, is_url, located, reaching

TEXT = (".csv", ".tsv", ".txt", ".dat", ".data", ".gz")
SHEET_ROWS, SHEET_COLUMNS, SHEET_CHARACTERS = 1 << 20, 1 << 14, (1 << 15) - 1
SHEET_DIGITS = 15


def check_target(path: Path, source: Place) -> None:
    """Refuse, before any work is done, a file that must not or cannot be written."""
    if path.suffix.lower() not in (*TEXT, *TYPED):
        raise InputError(f"cannot tell the format of {path}; end it in .csv, .xlsx or .parquet")
    outer = located(split_member(source)[0])
    if path.exists() and not is_url(source) and outer.exists() and path.samefile(outer):
        raise StorageError(f"{path} is the table that is being read; choose another name")
    if path.is_dir() or not path.parent.is_dir():
        cause = "it is a folder" if path.is_dir() else f"there is no folder {path.parent}"
        raise StorageError(f"cannot write {path}: {cause}")


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    path = path.resolve()
    draft = path.with_name(f".{path.name}.{uuid4().hex[:8]}.new")
    with reaching(path, "write"):
        try:
            draft.touch(path.stat().st_mode if path.exists() else 0o666)
            yield draft
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def write_text(pieces: Iterable[str], path: Path) -> None:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with drafting(path) as draft, opener(draft, "wt", encoding="utf-8", newline="") as file:
        file.writelines(pieces)


def delimited(table: pa.Table, delimiter: str) -> Iterator[str]:
    for row in rows_of(table):
        fields = [escape(cell) if isinstance(cell, str) else cell for cell in row]
        csv.writer(line := io.StringIO(), delimiter=delimiter).writerow(fields)
        yield line.getvalue().removesuffix("\r\n") + "\n"


def write_parquet(table: pa.Table, path: Path) -> None:
    if len(set(table.column_names)) < table.num_columns:
        raise InputError(f"cannot write {path}: two columns have the same name")
    with drafting(path) as draft:
        pq.write_table(table, draft)


def write_sheet(table: pa.Table, path: Path) -> None:
    """The workbook is packed in memory: the library leaves a file open when writing to it fails."""
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError, FileSizeError

    too_large = InputError(f"cannot write {path}: the table is too large for a sheet")
    if len(table) >= SHEET_ROWS or table.num_columns > SHEET_COLUMNS:
        raise too_large
    options = {"constant_memory": True, "default_date_format": "yyyy-mm-dd hh:mm:ss"}
    with drafting(path) as draft, TemporaryDirectory(prefix="boxnorm-") as scratch:
        try:
            with Workbook(packed := io.BytesIO(), options | {"tmpdir": scratch}) as book:
                fill_sheet(book.add_worksheet(), table, path)
        except FileCreateError as error:
            cause = error.args[0]
            clear_frames(cause.__traceback__)  # closes the library's archive before its buffer
            raise cause from None
        except FileSizeError:
            raise too_large from None
        draft.write_bytes(packed.getbuffer())


def fill_sheet(sheet: Any, table: pa.Table, path: Path) -> None:
    """Text is typed as text, so that none of it is taken for a formula, a link or a number."""
    for i, row in enumerate(rows_of(table)):
        for j, cell in enumerate(row):
            if cell is None or cell != cell or cell == "":
                continue
            if fits_a_cell(cell):
                sheet.write(i, j, cell)
            elif len(text := str(cell)) <= SHEET_CHARACTERS:
                sheet.write_string(i, j, text)
            else:
                raise InputError(f"cannot write {path}: row {i + 1} has too long a text")


def fits_a_cell(value: Any) -> bool:
    """Whether a sheet holds the value exactly, as something other than text."""
    if isinstance(value, int | Decimal):
        return len(Decimal(value).as_tuple().digits) <= SHEET_DIGITS
    is_local = isinstance(value, date | time) and getattr(value, "tzinfo", None) is None
    return is_local or isinstance(value, float)


def rows_of(table: pa.Table) -> Iterator[tuple[Any, ...]]:
    """The names, and then the rows."""
    yield tuple(table.column_names)
    for batch in table.to_batches(10_000):
        yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


TYPED = {".xlsx": write_sheet, ".parquet": write_parquet}
