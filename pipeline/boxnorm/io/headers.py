"""Finding a table's header, and a name in it.

`find_header` serves every kind of table. What marks a line as a header differs between the kinds,
so each passes its rule: `by_known_names`, `by_id_column` or `by_numbers_below`.
"""

import logging
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from itertools import compress, takewhile

import numpy as np

from boxnorm.errors import InputError
from boxnorm.io.numbers import (
    BOOLEANS,
    LIMIT,
    is_number,
    is_numeral,
    is_value,
    plain_numbers,
)
from boxnorm.io.table_reader import TableReader
from boxnorm.io.text_lines import ParsedLine
from boxnorm.settings import Layout

log = logging.getLogger("boxnorm")

# What a header may call each column, in lower case, without punctuation or a final "id".
NAMES = {
    "row": "row user customer person member reviewer respondent student patient subject uid",
    "col": "col column item movie film product book joke song track artist question iid isbn",
    "value": "value rating ratings score stars val",
    "time": "time timestamp",
}
DATE = re.compile(  # as in 2024-05-31, 31/05/2024 and 20240531
    r"\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}"
    r"|(19|20)\d\d(0[1-9]|1[012])[0-3]\d(\d{6})?$"
)

# Gives the lines that head a table, if any: its names, and perhaps units or headings of groups.
HeaderRule = Callable[[TableReader], list[ParsedLine]]


def with_id_columns(layout: Layout, reader: TableReader, names: Sequence[str | None]) -> Layout:
    """The layout with these two names of id columns, if it has none and the table has both."""
    wanted = {name.lower() for name in names if name}
    has_both = any(wanted <= set(map(str.lower, line.fields)) for line in reader.head)
    if len(wanted) < 2 or not has_both or layout.row_column or layout.col_column:
        return layout
    return replace(layout, row_column=names[0], col_column=names[1])


def find_header(reader: TableReader, rule: HeaderRule) -> None:
    """Set the reader's `header` and its `first` line of data. What lies above them is a title."""
    headings = [reader.header] if reader.header else rule(reader)
    if not headings:
        reader.first = below_title(reader)
        return
    reader.header = max(headings, key=lambda line: line.filled)
    for line in headings:
        if line is not reader.header:
            log.info(
                f"{reader.name}: line {line.number} is taken for units or headings, and is no row"
            )
    reader.first = line_after(reader, headings[-1])


def by_known_names(given: Collection[str]) -> HeaderRule:
    """For long tables and tables of tasks: a line with usual names, or with the `given` ones."""
    wanted = {name.lower() for name in given}

    def rule(reader: TableReader) -> list[ParsedLine]:
        for line in full_lines(reader):
            known = sum(bool(role_of(name)) or name.lower() in wanted for name in line.fields)
            has_numbers = any(map(is_numeral, line.fields))
            if known >= 2 or (known and line.filled == reader.width and not has_numbers):
                return [line]
            if has_numbers and line.filled >= min(3, reader.width):
                break
        # No usual name: a header is then a line of words over a column of numbers or codes.
        first = below_title(reader)
        if first.fields == ["", *map(str, range(reader.width - 1))]:  # pandas' unnamed columns
            return [first]
        below = [line.fields for line in full_lines(reader, first.index + 1)]
        numeric = any(all(is_numeral(row[n]) for row in below[:5]) for n in range(reader.width))
        coded = len(below) > 1 and any(
            not has_digit(name) and all(has_digit(row[n]) for row in below)
            for n, name in enumerate(first.fields[:2] if reader.width == len(first.fields) else [])
        )
        recurs = any(row[n] == first.fields[n] for row in below for n in range(2))
        words = not any(map(is_numeral, first.fields)) and first.fields[-1] != ""
        return [first] if words and (numeric or coded) and not recurs else []

    return rule


def by_id_column(reader: TableReader) -> list[ParsedLine]:
    """For wide tables and side features: a line that names the ids, or has words over numbers."""
    first = below_title(reader)
    lines = full_lines(reader, first.index)
    for line in lines[:2]:  # the first may hold headings of groups of columns
        if id_column(line) is not None:
            return [line]
    if len(first.fields) != reader.width:
        return []
    pairs = zip(first.fields, lines[-1].fields, strict=True)
    over_numbers = any(not is_value(name) and is_value(last) for name, last in pairs)
    return [first] if over_numbers or not first.fields[0] else []


def by_numbers_below(choice: str, marks: Collection[str]) -> HeaderRule:
    """For tables with holes: up to three lines with words over the columns of numbers.

    `choice` is the `header` setting, and `marks` are the words that stand for holes.
    """

    def rule(reader: TableReader) -> list[ParsedLine]:
        if choice == "no":
            return []
        first = below_title(reader)
        lines = full_lines(reader, first.index)
        lower = [line.fields for line in lines[1:]]
        numeric = [any(map(is_known_value, column)) for column in zip(*lower, strict=True)]

        def is_heading(line: ParsedLine) -> bool:
            over = list(compress(line.fields, numeric))
            words = sum(not is_value(text) and text.lower() not in marks for text in over)
            return words > sum(map(is_known_value, over)) or is_progression(line, lower)

        def may_be_units(line: ParsedLine) -> bool:
            """Marks such as n.d. look like units, but units have no label and name no limit."""
            labels = list(compress(line.fields, np.logical_not(numeric)))
            return not (any(map(LIMIT.fullmatch, line.fields)) or (labels and all(labels)))

        headings = list(takewhile(is_heading, lines[:3]))
        if headings and all(headings[0].fields):
            headings[1:] = takewhile(may_be_units, headings[1:])
        if headings or choice == "yes" or is_id_name(first.fields[0], leading=True):
            return headings or [first]
        log.info(f"{reader.name}: line {first.number} is taken for a row; else set --header yes")
        return []

    return rule


def is_progression(line: ParsedLine, lower: Sequence[Sequence[str]]) -> bool:
    """Whether the line ends in evenly spaced numbers, such as years, as the lines below do not."""

    def is_even(fields: Sequence[str]) -> bool:
        tail = plain_numbers(takewhile(is_number, fields[::-1]))
        steps = np.diff(tail)
        is_all = len(tail) == sum(map(is_number, fields)) >= 3
        return is_all and steps[0] < 0 and np.allclose(steps, steps[0])

    return is_even(line.fields) and not any(map(is_even, lower))


def has_digit(text: str) -> bool:
    return any(map(str.isdigit, text))


def is_known_value(text: str) -> bool:
    return is_number(text) or text.lower() in BOOLEANS


def find_id_column(reader: TableReader) -> int | None:
    """For a table with a line for each id: find its header, and the column that holds the ids."""
    is_stored = reader.header is not None
    find_header(reader, by_id_column)
    if reader.has_index:
        return 0
    if reader.header and (named := id_column(reader.header)) is not None:
        return named
    if reader.lost_index:
        raise InputError(
            f"{reader.name} has lost its row ids: its pandas index does not match its rows, as "
            "after filtering or partitioning; write the ids as a column named id"
        )
    top = (reader.header or reader.first).fields
    return None if is_stored or (top[0] and len(top) == reader.width) else 0


def id_column(header: ParsedLine) -> int | None:
    return next((n for n, name in enumerate(header.fields) if is_id_name(name, n == 0)), None)


def ids_beside_row_names(header: ParsedLine) -> int | None:
    """A wide table's column of row ids, where R or pandas put unnamed row numbers before it."""
    for n, name in enumerate(header.fields):
        if is_id_name(name, leading=n == 1) and role_of(name) != "col":
            return n
    return None


def is_id_name(name: str, leading: bool) -> bool:
    """Away from the first column, a word such as "film" is more likely a category."""
    is_side = role_of(name) in ("row", "col")
    return name.lower() == "id" or (is_side and (leading or name.lower().endswith("id")))


def full_lines(reader: TableReader, start: int = 0) -> list[ParsedLine]:
    """Those of the first lines that have a field for each column, from the index `start` on."""
    return [x for x in reader.head if x.index >= start and len(x.fields) == reader.width]


def below_title(reader: TableReader) -> ParsedLine:
    """The first line that is not a title or a comment."""
    for line in reader.head:
        is_title = line.filled == 1 and not is_numeral(line.fields[0])
        is_prose = len(line.fields) != reader.width and not any(map(is_numeral, line.fields[:1]))
        if not (
            is_title or is_prose or (line.fields[0].startswith("#") and line.filled < reader.width)
        ):
            return line
        log.info(f"{reader.name}, line {line.number}: taken for a title, and skipped")
    raise InputError(f"{reader.name} holds no table")


def line_after(reader: TableReader, header: ParsedLine) -> ParsedLine:
    following = [line for line in reader.head if line.index > header.index]
    if not following:
        raise InputError(f"{reader.name} has a header and no data")
    return following[0]


def find_column(reader: TableReader, name: str) -> int:
    """A column by its name in any letter case, or by its number from 1."""
    names = [field.lower() for field in reader.names]
    if name.lower() in names:
        return names.index(name.lower())
    if name.isdigit() and 1 <= int(name) <= reader.width:
        return int(name) - 1
    has = shortened(", ".join(reader.names)) or f"no header and {reader.width} columns"
    raise InputError(f"{reader.name} has no column {name!r}; it has {has}")


def role_of(name: str) -> str | None:
    plain = re.sub(r"[^a-z0-9]", "", name.lower())
    spellings = {plain, plain.removesuffix("id")}
    return next((role for role, names in NAMES.items() if spellings & set(names.split())), None)


def shortened(text: str, width: int = 160) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."
