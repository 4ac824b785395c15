"""Spreadsheets, as rows of text."""

import logging
import re
import zipfile
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import IO
from xml.etree.ElementTree import ParseError

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError

from boxnorm.errors import InputError
from boxnorm.io.sheet_formulas import uncalculated
from boxnorm.io.unpacking import Unpacked, check_members

log = logging.getLogger("boxnorm")

MAX_SHEET_CELLS = 100_000_000  # from A1 to the last row and column in use; each takes memory
DIMENSION = re.compile(rb'<(?:\w+:)?dimension ref="\w+:([A-Z]+)(\d+)"')
REFERENCE = re.compile(rb"([A-Z]+)(\d+)")
FILLED_CELL = re.compile(rb'<(?:\w+:)?c r="([A-Z]+)(\d+)"[^>/]*>')


def sheet_rows(file: Unpacked) -> Iterator[list[str]]:
    """The sheet named, or the one with content, from row 1 on, so that lines keep numbers."""
    if zipfile.is_zipfile(file.path):
        check_members(file)
        check_extents(file)
    try:
        book = CalamineWorkbook.from_path(file.path)
        names = [name for name in book.sheet_names if file.member.lower() in ("", name.lower())]
        every = (book.get_sheet_by_name(name, load_merged_cells=False) for name in names)
        sheets = [sheet for sheet in every if sheet.height]
    except CalamineError as error:
        raise InputError(f"{file.name} is not a readable spreadsheet: {error}") from None
    if not names:
        raise InputError(f"there is no sheet {file.name}; there are {', '.join(book.sheet_names)}")
    if len(sheets) > 1:
        listing = ", ".join(sheet.name for sheet in sheets)
        raise InputError(f"{file.name} has several sheets ({listing}); name one: {file.name}/NAME")
    for sheet in sheets:
        yield from rows_as_text(file, sheet)


def rows_as_text(file: Unpacked, sheet: CalamineSheet) -> Iterator[list[str]]:
    """An error, or a formula with no result, is an empty field. Both are counted."""
    pending, errors, example = pending_cells(file, sheet.name), 0, ""
    first_column = 1 + (sheet.start or (0, 0))[1]
    rows: Iterator[Sequence[object]] = sheet.iter_rows(preserve_errors=True)
    for number, row in enumerate(rows, 1):
        fields = []
        for column, cell in enumerate(row, first_column):
            if isinstance(cell, CellError):
                errors, example = errors + 1, example or f"{cell.value} on line {number}"
                fields.append("")
            elif pending and (number, column) in pending:
                fields.append("")
            elif isinstance(cell, float) and cell.is_integer():
                fields.append(str(int(cell)))
            else:
                fields.append(str(cell))
        yield fields
    if errors:
        log.warning(
            f"{file.name}: {errors:,} cell(s) hold an error, such as {example}, and count as empty"
        )


def pending_cells(file: Unpacked, sheet: str) -> set[tuple[int, int]]:
    """The row and column, from 1, of each formula with no result."""
    if not zipfile.is_zipfile(file.path):
        return set()
    try:
        with zipfile.ZipFile(file.path) as book:
            cells = uncalculated(book, sheet)
    except (ParseError, KeyError) as error:
        raise InputError(f"{file.name} is not a readable spreadsheet: {error}") from None
    if cells:
        log.warning(
            f"{file.name}: {len(cells):,} formula(s), such as in {cells[0]}, have no stored result "
            "and count as empty; to calculate them, open the file in a spreadsheet and save it"
        )
    return {furthest(REFERENCE.findall(cell.encode())) for cell in cells}


def check_extents(file: Unpacked) -> None:
    """One stray cell far from the rest would make the library lay out all that lies between."""
    with zipfile.ZipFile(file.path) as book:
        for name in book.namelist():
            if re.fullmatch(r"xl/worksheets/[^/]+\.xml", name):
                with book.open(name) as sheet:
                    rows, columns = extent(sheet)
                if rows * columns > MAX_SHEET_CELLS:
                    raise InputError(
                        f"{file.name} reaches to row {rows:,} and column {columns:,}, over the "
                        f"limit of {MAX_SHEET_CELLS:,} cells; clear any stray cell, or save as CSV"
                    )


def extent(sheet: IO[bytes]) -> tuple[int, int]:
    """The size that the sheet declares or, since that counts mere formatting, its cells' own."""
    text = sheet.read(1 << 12)
    rows, columns = furthest(DIMENSION.findall(text))
    if 0 < rows * columns <= MAX_SHEET_CELLS:
        return rows, columns
    rows = columns = 0
    while True:
        row, column = furthest(FILLED_CELL.findall(text))
        rows, columns = max(rows, row), max(columns, column)
        if not (more := sheet.read(1 << 22)):
            return rows, columns
        text = text[-200:] + more


def furthest(cells: list[tuple[bytes, bytes]]) -> tuple[int, int]:
    """The last row and column among references such as (b"AB", b"12")."""
    columns = (reduce(lambda n, c: 26 * n + c - 64, name, 0) for name in {c for c, _ in cells})
    return max((int(row) for _, row in cells), default=0), max(columns, default=0)
