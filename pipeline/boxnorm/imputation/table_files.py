"""A table with holes in a file: reading its columns, and writing it back with the holes filled."""

import codecs
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice, product, starmap
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from boxnorm.data.cells import Floats
from boxnorm.errors import InputError
from boxnorm.imputation.columns import ID_NAME
from boxnorm.imputation.number_format import NumberFormat, matches, non_numeric_kind
from boxnorm.imputation.tables import ArrowTable, Fills, Table
from boxnorm.io.columns import is_empty
from boxnorm.io.escaping import escape
from boxnorm.io.headers import (
    HeaderRule,
    by_numbers_below,
    find_column,
    find_header,
    full_lines,
    is_id_name,
)
from boxnorm.io.numbers import (
    BOOLEANS,
    LIMIT,
    MISSING,
    NumberParser,
    blank_words,
    is_numeral,
    plain_numbers,
)
from boxnorm.io.table_reader import TableReader, TextReader, open_reader
from boxnorm.io.text_lines import ParsedLine, split_lines
from boxnorm.settings import AUTO
from boxnorm.settings.imputation import TableLayout
from boxnorm.storage.filesystem import Place

if TYPE_CHECKING:
    from boxnorm.io.parquet import ParquetReader

log = logging.getLogger("boxnorm")

INTEGER = r"^-?(0|[1-9]\d{0,14})$"
ISO_DAY = r"^(\d{4}-\d\d-\d\d( \d\d:\d\d:\d\d)?)?$"
NO_COLUMN = "no name and no values"
DIGITS = 5  # of an estimate, from the leading digit of its column's range


@contextmanager
def open_table(place: Place, layout: TableLayout) -> Iterator["TextTable | ArrowTable"]:
    with open_reader(place, 2, layout.encoding) as reader:
        if isinstance(reader, TextReader):
            yield TextTable(reader, layout)
        else:
            yield read_parquet(cast("ParquetReader", reader), layout)


def read_parquet(reader: "ParquetReader", layout: TableLayout) -> ArrowTable:
    """Its columns have types already, and keep them."""
    stored = reader.whole()
    table, names = ArrowTable(stored), stored.column_names
    reader.header, reader.width = ParsedLine(0, 0, names), len(names)  # in the file's own order
    index = {n: "an id" for n, name in enumerate(names) if name in reader.index}
    table.leave_out(unused_columns(reader, layout) | index)
    blank_marks(table, reader, layout)
    return table


class TextTable(Table):
    """Delimited text, or a spreadsheet read as such. Lines with no field filled are not rows."""

    def __init__(self, reader: TextReader, layout: TableLayout) -> None:
        given = {mark.strip().lower() for mark in layout.missing}
        marks, self.label_marks = {*MISSING, *given}, {*MISSING} - {"none"} | given
        find_header(reader, by_numbers_or_labels_below(layout.header, marks))
        self.reader, self.raw, names = reader, reader.read(), reader.names
        self.raw.labels(0)  # which refuses a line of totals
        texts = [blank_words(column, marks) for column in self.raw.texts()]
        self.formats = list(map(NumberFormat.of, texts))
        texts = list(map(NumberFormat.strip, self.formats, texts))
        kinds = list(map(non_numeric_kind, texts))
        left = {n: kind for n, kind in enumerate(kinds) if kind not in (None, "text")}
        left |= unused_columns(reader, layout)
        for n, name in enumerate(names):
            if not name and is_empty(texts[n]).all():  # as trailing delimiters leave
                left[n] = NO_COLUMN
        used = [n for n, kind in enumerate(kinds) if not (kind or n in left)]
        hint = "; name a mark of holes with `missing`, or a column of text with `drop_column`"
        parser = NumberParser(reader, layout.decimal, hint=hint)
        parsed = list(parser.parse(self.raw.with_texts(texts), used)) if used else []
        values = dict(zip(used, parsed, strict=True))
        # Where no number has a mark, semicolons tell of a country with decimal commas.
        self.decimal = parser.decimal or ("," if reader.delimiter == ";" else ".")
        columns = [values.get(n) for n in range(reader.width)]
        super().__init__(names, len(texts[0]), columns, [bool(s.words) for s in self.formats])
        self.leave_out(left)
        self.limits = [found for mark in marks if (found := LIMIT.fullmatch(mark))]
        blank_marks(self, reader, layout)

    def entries(self, n: int) -> pd.Series:
        """Among labels, "none" is one of them."""
        if self.numeric[n]:
            return pd.Series(self.values[:, n])
        texts = blank_words(self.raw[n], self.label_marks)
        return pc.if_else(is_empty(texts), None, texts).to_pandas()

    def position(self, key: str | int) -> int:
        """As flags name columns: in any letter case, or by a number from 1."""
        return key if isinstance(key, int) else find_column(self.reader, key)

    def within_limits(self, estimates: Floats) -> Floats:
        for limit, n in product(self.limits, np.flatnonzero(self.numeric).tolist()):
            marked = pc.equal(self.raw[n], limit[0]).to_numpy()
            nearer = np.minimum if limit[1] in "<\u2264" else np.maximum
            estimates[marked, n] = nearer(estimates[marked, n], plain_numbers([limit[2]])[0])
        return estimates

    def filled(self, fills: Fills) -> pa.Table:
        """Numbers as numbers, a sheet's dates as dates, and all else as text."""
        estimates = fills.numbers
        values, decimals = np.where(np.isnan(estimates), self.values, estimates), self._decimals()

        def column(n: int, texts: pa.ChunkedArray) -> Any:
            if n in fills.labels:
                return pc.coalesce(pa.array(fills.labels[n]).cast(pa.string()), texts)
            numbers, holes = pa.array(values[:, n], from_pandas=True), ~np.isnan(estimates[:, n])
            if not holes.any() and pc.all(matches(texts, INTEGER)).as_py():
                return texts.cast(pa.int64())
            if not self.numeric[n]:
                if self.reader.has_types and pc.all(matches(texts, ISO_DAY)).as_py():
                    return pc.if_else(is_empty(texts), None, texts).cast(pa.timestamp("s"))
                return texts
            if (style := self.formats[n]) == NumberFormat():
                return numbers
            if style.words and style.words[0].lower() in BOOLEANS:
                return numbers.cast(pa.bool_())
            written = texts.to_numpy()
            written[holes] = [style.format(x, decimals[n], self.decimal) for x in values[holes, n]]
            return pa.array(written)

        columns = list(starmap(column, enumerate(self.raw.texts())))
        return pa.table(columns, self.names or [f"column {n + 1}" for n in range(len(columns))])

    def filled_text(self, fills: Fills) -> Iterator[tuple[str, str]]:
        """The file's own characters, title, quotes and line ends too, but for the holes.

        Each piece comes with what it is: the "header", a "heading" below it, a "row" or "other".
        """
        reader, rows, blank = self.reader, enumerate(fills.given()), 0
        between = r"[ \t]+" if reader.delimiter == " " else re.escape(reader.delimiter)
        field = re.compile(rf'({between})(?: *"(?:[^"]|"")*")?(?:(?!{between})[^\r\n])*')
        decimals = self._decimals()
        with reader.file.path.open("rb") as file:
            yield "other", "\ufeff" if file.read(3) == codecs.BOM_UTF8 else ""
        with reader.file.path.open(encoding="utf-8-sig", newline="") as file:
            for line in split_lines(reader.file, reader.delimiter):
                text = "".join(islice(file, line.height))
                if line.index < reader.first.index or not line.filled:
                    blank += line.index > reader.first.index and len(line.fields) > 1
                    header = reader.header.index if reader.header else reader.first.index
                    kind = "header" if line.index == header else "heading"
                    yield kind if line.filled and line.index >= header else "other", text
                    continue
                row, given = next(rows)
                holes = np.flatnonzero(given).tolist()
                if holes:
                    # With a delimiter in front, every field's match starts with one.
                    fields = list(field.finditer(reader.delimiter + text))
                    parts = [found[0] for found in fields]
                    end = text[len(text.rstrip("\r\n")) :]
                    for n in holes:
                        parts[n] = fields[n][1] + self._field(fills, row, n, decimals[n])
                    text = "".join(parts)[len(reader.delimiter) :] + end
                yield "row", text
        if blank:
            log.warning(
                f"{reader.name}: {blank:,} lines with only empty fields are left as they are"
            )

    def _decimals(self) -> list[int | None]:
        """None for a column of one value, which gets all of its digits."""
        ranges = np.fmax.reduce(self.values) - np.fmin.reduce(self.values)
        return [max(DIGITS - int(np.log10(x) // 1), 0) if x > 0 else None for x in ranges]

    def _field(self, fills: Fills, row: int, column: int, decimals: int | None) -> str:
        if column in fills.labels:
            text = escape(fills.labels[column][row])
        else:
            text = self.formats[column].format(fills.numbers[row, column], decimals, self.decimal)
        if any(mark in text for mark in (self.reader.delimiter, '"', "\r", "\n")):
            return '"' + text.replace('"', '""') + '"'
        return text


def by_numbers_or_labels_below(choice: str, marks: set[str]) -> HeaderRule:
    """A table of labels alone has a header, if no field of its first line recurs in its column."""

    def rule(reader: TableReader) -> list[ParsedLine]:
        columns = list(zip(*(line.fields for line in full_lines(reader)), strict=True))
        has_numbers = any(any(map(is_numeral, column)) for column in columns)
        is_heading = not has_numbers and not any(top in lower for top, *lower in columns)
        return by_numbers_below("yes" if choice == AUTO and is_heading else choice, marks)(reader)

    return rule


def unused_columns(reader: TableReader, layout: TableLayout) -> dict[int, str]:
    """Those that the header calls ids or leaves unnamed, and those that were dropped."""
    ids = {
        n: "an id"
        for n, name in enumerate(reader.names)
        if ID_NAME.fullmatch(name) or (n == 0 and (not name or is_id_name(name, leading=True)))
    }
    return ids | {find_column(reader, name): "dropped" for name in layout.drop_column}


def blank_marks(table: Table, reader: TableReader, layout: TableLayout) -> None:
    table.values[np.isin(table.values, plain_numbers(layout.missing))] = np.nan
    refuse_likely_mark(table, reader.name, layout)


def refuse_likely_mark(table: Table, name: str, layout: TableLayout) -> None:
    """A likely mark stops the reading, until the user has said which marks there are."""
    if suspect := table.likely_mark():
        problem = f"{name}: {suspect}"
        if not layout.missing:
            raise InputError(f"{problem}; name it with `missing` or, if it is real, name NA")
        log.warning(f"{problem}, and is taken as real")
