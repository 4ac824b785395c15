"""A table with holes in a file: reading its numbers, and writing it back with the holes filled."""

import codecs
import logging
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice, takewhile
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from boxnorm.data.cells import Floats
from boxnorm.data.grid import Body, Grid, Line, ParquetGrid, TextGrid, open_grid
from boxnorm.data.headers import after, find_column, first_full_line, is_id_name
from boxnorm.data.lines import split_lines
from boxnorm.data.numerals import (
    BOOLEANS,
    MINUS,
    MISSING,
    NUMBER,
    WRITTEN,
    Numerals,
    is_number,
    is_value,
)
from boxnorm.data.places import Place
from boxnorm.data.tables import ArrowTable, Table
from boxnorm.errors import InputError
from boxnorm.settings.imputing import TableLayout

log = logging.getLogger("boxnorm")

CODE = r"^(0\d+|-?\d{16,})$"  # labels such as 007, and whole numbers that a float would change
INTEGER = r"^-?(0|[1-9]\d{0,14})$"
DIGITS = 5  # of an estimate, from the leading digit of its column's range


@contextmanager
def open_table(place: Place, layout: TableLayout) -> Iterator["TextTable | ArrowTable"]:
    with open_grid(place, 2, layout.encoding) as grid:
        if isinstance(grid, TextGrid):
            yield TextTable(grid, layout)
        else:
            yield read_parquet(cast(ParquetGrid, grid), layout)


def read_parquet(grid: ParquetGrid, layout: TableLayout) -> ArrowTable:
    """Its columns have types already, and keep them."""
    stored = grid.table.files.to_table()
    table, names = ArrowTable(stored), stored.column_names
    named = replace(grid, width=len(names)), Line(0, 0, names)
    indexes = (stored.schema.pandas_metadata or {}).get("index_columns", [])
    table.leave_out(
        [*unused_columns(*named, layout), *(n for n, name in enumerate(names) if name in indexes)]
    )
    table.values[np.isin(table.values, plain_numbers(layout.missing))] = np.nan
    return table


class TextTable(Table):
    """Delimited text, or a spreadsheet read as such. Lines with no field filled are not rows."""

    def __init__(self, grid: TextGrid, layout: TableLayout) -> None:
        marks = {*MISSING, *(mark.strip().lower() for mark in layout.missing)}
        self.header, first = find_heading(grid, layout.header, marks)
        self.grid, self.body = grid, grid.read(first, range(grid.width))
        if not pc.any(pc.equal(self.body.columns[0], "")).as_py():
            self.body.ids(0, "label")  # which refuses a line of totals
        names = self.header.fields if self.header else []
        unused = unused_columns(grid, self.header, layout)
        texts = [without(column, marks) for column in self.body.columns]
        used = [n for n in range(grid.width) if n not in unused and holds_numbers(texts[n])]
        if not used:
            raise InputError(f"{grid.name} has no column of numbers")
        numerals = Numerals(layout.decimal)
        values = dict(zip(used, read_numbers(numerals, self.body, texts, used), strict=True))
        self.words = {n: found for n in used if (found := boolean_words(texts[n]))}
        # Where no number has a mark, semicolons tell of a country with decimal commas.
        self.decimal = numerals.decimal or ("," if grid.delimiter == ";" else ".")
        columns = range(grid.width)
        super().__init__(
            names,
            len(texts[0]),
            [values.get(n) for n in columns],
            [n in self.words for n in columns],
        )
        self.values[np.isin(self.values, plain_numbers(layout.missing))] = np.nan

    def filled(self, estimates: Floats) -> pa.Table:
        """Numbers as numbers, and all else as text."""
        values = np.where(np.isnan(estimates), self.values, estimates)
        columns = []
        for n, texts in enumerate(self.body.columns):
            numbers = pa.array(values[:, n], from_pandas=True)
            if n in self.words:
                columns.append(numbers.cast(pa.bool_()))
            elif np.isnan(estimates[:, n]).all() and pc.all(matches(texts, INTEGER)).as_py():
                columns.append(texts.cast(pa.int64()))
            else:
                columns.append(numbers if self.numeric[n] else texts)
        return pa.table(columns, self.names or [f"column {n + 1}" for n in range(len(columns))])

    def filled_text(self, estimates: Floats) -> Iterator[str]:
        """The file's own characters, title, quotes and line ends too, but for the holes."""
        grid, rows, blank = self.grid, iter(estimates), 0
        between = r"[ \t]+" if grid.delimiter == " " else re.escape(grid.delimiter)
        field = re.compile(rf'({between})(?: *"(?:[^"]|"")*")?(?:(?!{between})[^\r\n])*')
        decimals = self._decimals()
        with grid.file.path.open("rb") as file:
            yield "\ufeff" * (file.read(3) == codecs.BOM_UTF8)
        with grid.file.path.open(encoding="utf-8-sig", newline="") as file:
            for line in split_lines(grid.file, grid.delimiter):
                text = "".join(islice(file, line.height))
                if line.index < self.body.first.index or not line.filled:
                    blank += line.index > self.body.first.index and len(line.fields) > 1
                    yield text
                    continue
                row = next(rows)
                holes = np.flatnonzero(~np.isnan(row)).tolist()
                if holes:
                    # With a delimiter in front, every field's match starts with one.
                    fields = list(field.finditer(grid.delimiter + text))
                    parts = [found[0] for found in fields]
                    end = text[len(text.rstrip("\r\n")) :]
                    for n in holes:
                        parts[n] = fields[n][1] + self._spelled(row[n], n, decimals[n])
                    text = "".join(parts)[len(grid.delimiter) :] + end
                yield text
        if blank:
            log.warning(f"{grid.name}: {blank:,} lines with only empty fields are left as they are")

    def _decimals(self) -> list[int | None]:
        """None for a column of one value, which gets all of its digits."""
        ranges = np.fmax.reduce(self.values) - np.fmin.reduce(self.values)
        return [max(DIGITS - int(np.log10(x) // 1), 0) if x > 0 else None for x in ranges]

    def _spelled(self, value: float, column: int, decimals: int | None) -> str:
        if column in self.words:
            return self.words[column][int(value)]
        number = float(value) if decimals is None else round(float(value), decimals)
        text = repr(number + 0.0).removesuffix(".0")
        if re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", text):  # or it might pass for thousands
            text += "0"
        text = text.replace(".", self.decimal)
        return f'"{text}"' if self.grid.delimiter in text else text


def find_heading(grid: Grid, header: str, marks: Collection[str]) -> tuple[Line | None, Line]:
    """The line that names the columns, if any, and the first row. Units may lie between them."""
    first = first_full_line(grid)
    lines = [x for x in grid.head if x.index >= first.index and len(x.fields) == grid.width]
    lower = [line.fields for line in lines[1:]]
    numeric = [any(map(is_known_value, column)) for column in zip(*lower, strict=True)]

    def is_heading(line: Line) -> bool:
        over = [text for text, is_numeric in zip(line.fields, numeric, strict=False) if is_numeric]
        words = sum(not is_value(text) and text.lower() not in marks for text in over)
        return words > sum(map(is_known_value, over)) or is_progression(line, lower)

    if header == "no":
        return None, first
    headings = list(takewhile(is_heading, lines[:3]))
    named = not any(map(is_number, first.fields[:1])) and is_id_name(first.fields[0], leading=True)
    if not (headings := headings or [first] * (header == "yes" or named)):
        log.info(f"{grid.name}: line {first.number} is taken for a row; else set --header yes")
        return None, first
    return max(headings, key=lambda line: line.filled), after(grid, headings[-1])


def is_progression(line: Line, lower: Sequence[Sequence[str]]) -> bool:
    """Whether the line ends in evenly spaced numbers, such as years, as the lines below do not."""

    def is_even(fields: Sequence[str]) -> bool:
        tail = plain_numbers(takewhile(is_number, fields[::-1]))
        steps = np.diff(tail)
        is_all = len(tail) == sum(map(is_number, fields)) >= 3
        return is_all and steps[0] < 0 and np.allclose(steps, steps[0])

    return is_even(line.fields) and not any(map(is_even, lower))


def is_known_value(text: str) -> bool:
    return is_number(text) or text.lower() in BOOLEANS


def unused_columns(grid: Grid, header: Line | None, layout: TableLayout) -> set[int]:
    """Those that were dropped, and those that the header calls ids or leaves unnamed."""
    unused = {find_column(grid, header, name) for name in layout.drop_column}
    for n, name in enumerate(header.fields if header else ()):
        is_id = re.search(r"(^|[\W_])(id|Id|ID)$|[a-z](Id|ID)$", name) is not None
        if is_id or (n == 0 and (not name or is_id_name(name, leading=True))):
            unused.add(n)
    return unused


def holds_numbers(texts: pa.ChunkedArray) -> bool:
    """Words among numbers are an error to be placed, unless they are the more various."""
    distinct = texts.unique()
    distinct = distinct.filter(pc.not_equal(distinct, ""))
    signed = pc.replace_substring(distinct, MINUS, "-")
    is_flag = pc.is_in(pc.utf8_lower(distinct), pa.array(BOOLEANS))
    numbers = pc.sum(
        pc.or_(matches(signed, f"^({WRITTEN.pattern})$"), is_flag), min_count=0
    ).as_py()
    return numbers >= len(distinct) - numbers and not pc.any(matches(distinct, CODE)).as_py()


def read_numbers(
    numerals: Numerals, body: Body, texts: list[pa.ChunkedArray], used: list[int]
) -> Floats:
    try:
        return numerals.parse(replace(body, columns=texts), used)
    except InputError as error:
        hint = "; name a mark of holes with `missing`, or a column of text with `drop_column`"
        raise InputError(f"{error}{hint * str(error).endswith('is not a number')}") from None


def boolean_words(texts: pa.ChunkedArray) -> list[str] | None:
    """False and true in the column's own letter case, if it holds nothing else."""
    words = [word for word in texts.unique()[:8].to_pylist() if word]
    if not words or any(word.lower() not in BOOLEANS for word in words):
        return None
    style = str.upper if words[0].isupper() else str.title if words[0].istitle() else str.lower
    return list(map(style, BOOLEANS))


def plain_numbers(texts: Iterable[str]) -> list[float]:
    return [float(text.replace(",", ".")) for text in texts if re.match(NUMBER, text)]


def without(texts: pa.ChunkedArray, marks: Collection[str]) -> pa.ChunkedArray:
    return pc.if_else(pc.is_in(pc.utf8_lower(texts), pa.array(sorted(marks))), "", texts)


def matches(texts: pa.Array | pa.ChunkedArray, pattern: str) -> pa.Array:
    return pc.match_substring_regex(texts, pattern)
