"""A table with holes in a file: reading its numbers, and writing it back with the holes filled."""

import codecs
import logging
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice, product, starmap, takewhile
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from boxnorm.data.cells import Floats
from boxnorm.errors import InputError
from boxnorm.imputation.number_format import Spelling, matches, other_than_numbers
from boxnorm.imputation.tables import ArrowTable, Table
from boxnorm.io.arrow_csv import is_empty
from boxnorm.io.headers import after, find_column, first_full_line, is_id_name
from boxnorm.io.numbers import (
    BOOLEANS,
    MISSING,
    NUMBER,
    Numerals,
    is_number,
    is_value,
    without,
)
from boxnorm.io.table_reader import Grid, Line, ParquetGrid, TextGrid, open_grid
from boxnorm.io.text_lines import split_lines
from boxnorm.settings.imputation import TableLayout
from boxnorm.storage.filesystem import Place

log = logging.getLogger("boxnorm")

INTEGER = r"^-?(0|[1-9]\d{0,14})$"
ISO_DAY = r"^(\d{4}-\d\d-\d\d( \d\d:\d\d:\d\d)?)?$"
LIMIT = re.compile(r"([<>\u2264\u2265])=? ?(-?\d*[.,]?\d+)")  # as in <0.01
ID_NAME = re.compile(
    r".*((^|[\W_])(id|Id|ID)|[a-z](Id|ID))|(?i:barcode|"
    r"(sample|specimen|patient|subject|participant|record|serial)[\W_]*(id|no|nr|number|code|#)?\.?)"
)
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
    stored = grid.table.whole()
    table, names = ArrowTable(stored), stored.column_names
    named = replace(grid, width=len(names)), Line(0, 0, names)
    table.leave_out(
        unused_columns(*named, layout)
        | {n: "an id" for n, name in enumerate(names) if name in grid.table.index}
    )
    take_out_marks(table, grid, layout)
    return table


class TextTable(Table):
    """Delimited text, or a spreadsheet read as such. Lines with no field filled are not rows."""

    def __init__(self, grid: TextGrid, layout: TableLayout) -> None:
        marks = {*MISSING, *(mark.strip().lower() for mark in layout.missing)}
        self.header, first = find_heading(grid, layout.header, marks)
        self.grid, self.body = grid, grid.read(first, range(grid.width), self.header)
        self.body.labels(0)  # which refuses a line of totals
        names = self.header.fields if self.header else []
        texts = [without(column, marks) for column in self.body.columns]
        self.blanks = [is_empty(column).sum() for column in texts]
        self.spellings = list(map(Spelling.of, texts))
        texts = list(map(Spelling.bare, self.spellings, texts))
        left = {n: kind for n, kind in enumerate(map(other_than_numbers, texts)) if kind}
        left |= unused_columns(grid, self.header, layout)
        for n in (n for n, name in enumerate(names) if not name):
            if self.blanks[n] == len(texts[n]):  # as a delimiter at the end of each line leaves
                left[n], self.blanks[n] = "no name and no values", 0
        if not (used := [n for n in range(grid.width) if n not in left]):
            raise InputError(f"{grid.name} has no column of numbers")
        hint = "; name a mark of holes with `missing`, or a column of text with `drop_column`"
        numerals = Numerals(grid, layout.decimal, hint=hint)
        values = dict(zip(used, numerals.parse(self.body.with_texts(texts), used), strict=True))
        # Where no number has a mark, semicolons tell of a country with decimal commas.
        self.decimal = numerals.decimal or ("," if grid.delimiter == ";" else ".")
        columns = [values.get(n) for n in range(grid.width)]
        super().__init__(names, len(texts[0]), columns, [bool(s.words) for s in self.spellings])
        self.leave_out(left)
        self.limits = [found for mark in marks if (found := LIMIT.fullmatch(mark))]
        take_out_marks(self, grid, layout)

    def blank_counts(self) -> Sequence[int]:
        return self.blanks

    def within_limits(self, estimates: Floats) -> Floats:
        for limit, n in product(self.limits, np.flatnonzero(self.numeric).tolist()):
            marked = pc.equal(self.body.columns[n], limit[0]).to_numpy()
            nearer = np.minimum if limit[1] in "<\u2264" else np.maximum
            estimates[marked, n] = nearer(estimates[marked, n], plain_numbers([limit[2]])[0])
        return estimates

    def filled(self, estimates: Floats) -> pa.Table:
        """Numbers as numbers, a sheet's dates as dates, and all else as text."""
        values, decimals = np.where(np.isnan(estimates), self.values, estimates), self._decimals()

        def column(n: int, texts: pa.ChunkedArray) -> Any:
            numbers, holes = pa.array(values[:, n], from_pandas=True), ~np.isnan(estimates[:, n])
            if not holes.any() and pc.all(matches(texts, INTEGER)).as_py():
                return texts.cast(pa.int64())
            if not self.numeric[n]:
                if self.grid.is_sheet and pc.all(matches(texts, ISO_DAY)).as_py():
                    return pc.if_else(is_empty(texts), None, texts).cast(pa.timestamp("s"))
                return texts
            if (spelling := self.spellings[n]) == Spelling():
                return numbers
            if spelling.words and spelling.words[0].lower() in BOOLEANS:
                return numbers.cast(pa.bool_())
            written = texts.to_numpy()
            written[holes] = [
                spelling.written(x, decimals[n], self.decimal) for x in values[holes, n]
            ]
            return pa.array(written)

        columns = list(starmap(column, enumerate(self.body.columns)))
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
        text = self.spellings[column].written(value, decimals, self.decimal)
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

    def is_sample(line: Line) -> bool:
        """Marks such as n.d. look like units, but units have no label and name no limit."""
        labels = [
            text for text, is_numeric in zip(line.fields, numeric, strict=False) if not is_numeric
        ]
        return any(map(LIMIT.fullmatch, line.fields)) or bool(labels and all(labels))

    headings = list(takewhile(is_heading, lines[:3]))
    if headings and all(headings[0].fields):
        headings[1:] = takewhile(lambda line: not is_sample(line), headings[1:])
    named = not any(map(is_number, first.fields[:1])) and is_id_name(first.fields[0], leading=True)
    if not (headings := headings or [first] * (header == "yes" or named)):
        log.info(f"{grid.name}: line {first.number} is taken for a row; else set --header yes")
        return None, first
    names = max(headings, key=lambda line: line.filled)
    for line in (line for line in headings if line is not names):
        log.info(f"{grid.name}: line {line.number} is taken for units or headings, and is no row")
    return names, after(grid, headings[-1])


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


def unused_columns(grid: Grid, header: Line | None, layout: TableLayout) -> dict[int, str]:
    """Those that the header calls ids or leaves unnamed, and those that were dropped."""
    ids = {
        n: "an id"
        for n, name in enumerate(header.fields if header else ())
        if ID_NAME.fullmatch(name) or (n == 0 and (not name or is_id_name(name, leading=True)))
    }
    return ids | {find_column(grid, header, name): "dropped" for name in layout.drop_column}


def take_out_marks(table: Table, grid: Grid, layout: TableLayout) -> None:
    """A likely mark stops the reading, until the user has said which marks there are."""
    table.values[np.isin(table.values, plain_numbers(layout.missing))] = np.nan
    if suspect := table.likely_mark():
        problem = f"{grid.name}: {suspect}; name it with `missing` or, if it is real, name NA"
        if not layout.missing:
            raise InputError(problem)
        log.warning(f"{grid.name}: {suspect}, and is taken as real")


def plain_numbers(texts: Iterable[str]) -> list[float]:
    return [float(text.replace(",", ".")) for text in texts if re.match(NUMBER, text)]
