"""Writing tables: as CSV, a sheet or Parquet. A file appears whole or not at all."""

import gzip
import io
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date, time
from decimal import Decimal
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from traceback import clear_frames
from typing import Any
from uuid import uuid4

import pyarrow as pa
import pyarrow.compute as pc

from boxnorm.errors import InputError, StorageError
from boxnorm.io.escaping import escape_column
from boxnorm.io.unpacking import split_member, suffix
from boxnorm.storage.filesystem import Place, is_url, located, reaching

TEXT = (".csv", ".tsv", ".txt", ".dat", ".data", ".gz")
SHEET_ROWS, SHEET_COLUMNS, SHEET_CHARACTERS = 1 << 20, 1 << 14, (1 << 15) - 1
SHEET_DIGITS = 15
BATCH = 1 << 17  # lines turned into text at a time


def check_target(out: Place, *sources: Place) -> None:
    """Refuse, before any work is done, a file that must not or cannot be written."""
    path = located(out)
    if suffix(out) not in (*TEXT, *TYPED):
        raise InputError(f"cannot tell the format of {out}; end it in .csv, .xlsx or .parquet")
    for source in sources:
        outer = located(split_member(source)[0])
        are_here = not (is_url(out) or is_url(source)) and path.exists() and outer.exists()
        if path.samefile(outer) if are_here else str(path) == str(outer):
            raise StorageError(f"{out} is the table that is being read; choose another name")
        if str(path).startswith(f"{outer}/"):
            raise StorageError(f"{out} lies in {source}, which is being read; choose another place")
    with reaching(out):
        if path.is_dir():
            raise StorageError(f"cannot write {out}: it is a folder")
    if not (is_url(out) or path.parent.is_dir()):
        raise StorageError(f"cannot write {out}: there is no folder {Path(out).parent}")


@contextmanager
def atomic_file(out: Place, within: Path | None = None) -> Iterator[Path]:
    """A temporary file to write to, which takes the place of `out` if no error occurs.

    It lies beside that, or `within` a folder on the same disk. An upload is atomic by itself.
    """
    path = located(out)
    with reaching(path, "write"):
        if is_url(path):
            remote: Any = path
            with TemporaryDirectory(prefix="boxnorm-") as scratch:
                yield (draft := Path(scratch, "table"))
                remote.fs.put_file(str(draft), remote.path)
            return
        draft = (within or path.parent) / f".{path.name}.{uuid4().hex[:8]}.new"
        try:
            draft.touch(path.stat().st_mode if path.exists() else 0o666)
            yield draft
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def table_of(names: Sequence[str], lines: Sequence[Mapping[str, Any]]) -> pa.Table:
    return pa.table({name: [line.get(name) for line in lines] for name in names})


def write_tables(tables: Iterable[pa.Table], out: Place, within: Path | None = None) -> int:
    """One table, from at least one part, in the format of the file's suffix. Returns its height.

    Only a sheet is held in memory. `within` is as for `atomic_file`.
    """
    heights = []

    def counting() -> Iterator[pa.Table]:
        for table in tables:
            heights.append(len(table))
            if suffix(out) == ".xlsx" and sum(heights) >= SHEET_ROWS:
                raise too_large_for_a_sheet(out)
            yield table

    if suffix(out) == ".xlsx":
        write_sheet(pa.concat_tables(counting()), out)
    elif suffix(out) == ".parquet":
        write_parquet(counting(), out, within)
    else:
        delimiter = "\t" if ".tsv" in Path(str(out).lower()).suffixes else ","
        write_text(table_text(counting(), delimiter), out, within)
    return sum(heights)


def write_text(pieces: Iterable[str], path: Place, within: Path | None = None) -> None:
    opener: Any = gzip.open if suffix(path) == ".gz" else open
    with (
        atomic_file(path, within) as draft,
        opener(draft, "wt", encoding="utf-8", newline="") as file,
    ):
        file.writelines(pieces)


def table_text(tables: Iterable[pa.Table], delimiter: str) -> Iterator[str]:
    """CSV for the parts of a table. A missing entry is empty."""

    def filled(table: pa.Table) -> pa.Table:
        columns = [c.cast(pa.string()).fill_null("") if c.null_count else c for c in table.columns]
        return pa.table(columns, table.column_names)

    first = next(tables := iter(tables))
    return csv_text(first.column_names, map(filled, chain([first], tables)), delimiter)


def csv_text(names: Sequence[str], tables: Iterable[pa.Table], delimiter: str) -> Iterator[str]:
    """The header, and then the tables' lines in batches."""
    yield delimiter.join(csv_fields(pa.array(names), delimiter).to_pylist()) + "\n"
    for table in tables:
        for batch in table.to_batches(BATCH):
            fields = [csv_fields(column, delimiter) for column in batch.columns]
            yield "\n".join([*pc.binary_join_element_wise(*fields, delimiter).to_pylist(), ""])


def csv_fields(column: pa.Array, delimiter: str) -> pa.Array:
    """Text is quoted only where a reader of CSV would otherwise change it, and escaped only where
    a spreadsheet would run it."""
    if pa.types.is_boolean(column.type):
        return pc.if_else(column, "True", "False")
    text = column.cast(pa.string())
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return text
    text = escape_column(text)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(text, rf'["{delimiter}\r\n]|^\s|\s$'), quoted, text)


def delimited(table: pa.Table, delimiter: str) -> Iterator[str]:
    """CSV for columns of any type. Each value is written as Python prints it, so 3.0 stays 3.0."""

    def as_printed(batch: pa.RecordBatch) -> pa.Table:
        texts = [["" if x is None else str(x) for x in c.to_pylist()] for c in batch.columns]
        return pa.table(texts, table.column_names)

    return csv_text(table.column_names, map(as_printed, table.to_batches(10_000)), delimiter)


def write_parquet(
    tables: pa.Table | Iterable[pa.Table], path: Place, within: Path | None = None
) -> None:
    """A table, or its parts in turn."""
    import pyarrow.parquet as pq

    first = next(parts := iter([tables] if isinstance(tables, pa.Table) else tables))
    if len(set(first.column_names)) < first.num_columns:
        raise InputError(f"cannot write {path}: two columns have the same name")
    with atomic_file(path, within) as draft, pq.ParquetWriter(draft, first.schema) as writer:
        for table in chain([first], parts):
            writer.write_table(table)


def too_large_for_a_sheet(path: Place) -> InputError:
    return InputError(f"cannot write {path}: the table is too large for a sheet")


def write_sheet(table: pa.Table, path: Place) -> None:
    """The workbook is packed in memory: the library leaves a file open when writing to it fails."""
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError, FileSizeError

    if len(table) >= SHEET_ROWS or table.num_columns > SHEET_COLUMNS:
        raise too_large_for_a_sheet(path)
    options = {"constant_memory": True, "default_date_format": "yyyy-mm-dd hh:mm:ss"}
    with atomic_file(path) as draft, TemporaryDirectory(prefix="boxnorm-") as scratch:
        try:
            with Workbook(packed := io.BytesIO(), options | {"tmpdir": scratch}) as book:
                fill_sheet(book.add_worksheet(), table, path)
        except FileCreateError as error:
            cause = error.args[0]
            clear_frames(cause.__traceback__)  # closes the library's archive before its buffer
            raise cause from None
        except FileSizeError:
            raise too_large_for_a_sheet(path) from None
        draft.write_bytes(packed.getbuffer())


def fill_sheet(sheet: Any, table: pa.Table, path: Place) -> None:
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


TYPED: dict[str, Callable[[pa.Table, Place], None]] = {
    ".xlsx": write_sheet,
    ".parquet": write_parquet,
}
