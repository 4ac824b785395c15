"""Finding a table's header, and which of its columns is which.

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
    MISSING,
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
COUNTS = (
    "count counts cnt quantity qty units frequency freq plays playcount listens clicks views "
    "visits purchases events"
)
MAX_UNNAMED = 5  # columns; a wider table with no telling header is more likely a wide one
DATE = re.compile(  # as in 2024-05-31, 31/05/2024 and 20240531
    r"\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}"
    r"|(19|20)\d\d(0[1-9]|1[012])[0-3]\d(\d{6})?$"
)
DATE_NAME = re.compile(r"(?i:(^|[ _.])date(_?time)?)$|[a-z]Date$")

# Gives the lines that head a table, if any: its names, and perhaps units or headings of groups.
HeaderRule = Callable[[TableReader], list[ParsedLine]]


class NoValues(InputError):
    """Values are needed, and the file has none. `reason` follows its name in a sentence."""

    def __init__(self, name: str, reason: str, may_have_values: bool = False) -> None:
        super().__init__(name, reason, may_have_values)
        self.name, self.reason, self.may_have_values = name, reason, may_have_values

    def __str__(self) -> str:
        advice = "; if a column does hold values, set `value_column`"
        return (
            f"{self.name} {self.reason}, and a completion needs values. These look like clicks, "
            f"which `boxnorm fit` and Recommender take{advice if self.may_have_values else ''}"
        )


def choose_columns(
    reader: TableReader, roles: Sequence[str], layout: Layout, quiet: bool = False
) -> dict[str, int]:
    """Find the header, and each role's column. Clicks may have none for the role "value".

    A column is the one that `layout` names, or else is found by its usual names, or by position.
    """
    may_lack_values = bool(layout.implicit) and "value" in roles
    needed = [role for role in roles if role not in ("weight", "time")]
    if may_lack_values:
        needed.remove("value")
    if reader.width == 2 and "value" in needed:
        raise NoValues(reader.name, "has 2 columns")
    if reader.width < len(needed):
        raise InputError(
            f"{reader.name} has {reader.width} column{'s' * (reader.width > 1)}, and needs "
            f"{len(needed)}: {', '.join(needed)}"
        )
    found = named_columns(reader, roles, layout)
    names = reader.names
    unnamed = [role for role in roles if role not in found]
    free = [n for n in range(reader.width) if n not in found.values()]
    free = [
        n for n in free if not names or (names[n] and role_of(names[n]) not in ("time", "value"))
    ]

    def in_doubt() -> bool:
        """With a header, position decides only where there is no choice or nothing is known."""
        return len(free) > MAX_UNNAMED or bool(names and found and len(free) > len(unnamed))

    if may_lack_values:  # a log's times may stand anywhere, and are neither ids nor counts
        rest = free[sum(role in unnamed for role in ("row", "col")) :]
        times = [n for n in free if is_time_column(reader, n, as_numbers=n in rest)]
        free = [n for n in free if n not in times and (names or any(sample(reader, n)))]
        if "time" in unnamed and len(times) == 1:
            found["time"] = times[0]
            unnamed.remove("time")
    if "value" in unnamed:
        candidates = free[unnamed.index("value") :]
        has_ids = may_lack_values or bool(layout.row_column and layout.col_column)
        if reason := why_no_values(reader, candidates, has_ids, in_doubt()):
            if not may_lack_values:
                raise NoValues(reader.name, reason, may_have_values=True)
            unnamed.remove("value")
    if "time" in unnamed and reader.width == len(found) + len(unnamed) - 1:
        held = "ids and values" if "value" in (*found, *unnamed) else "ids"
        raise InputError(
            f"{reader.name} has {reader.width} columns, and so no times beside its {held}"
        )
    if unnamed == ["time"] and (in_doubt() or not free):
        raise InputError(f"{reader.name}: cannot tell which column holds times; set `time_column`")
    if unnamed and (in_doubt() or len(free) < len(unnamed)):
        clicks = " `implicit` if it has none," if unnamed[0] == "value" else ""
        raise InputError(
            f"{reader.name}: cannot tell which of its {reader.width} columns is the {unnamed[0]}; "
            f"set `{unnamed[0]}_column`,{clicks} `wide` if it has a column for each item, or "
            "`task` and `target` for a regression by task"
        )
    found |= dict(zip(unnamed, free, strict=False))
    if len(set(found.values())) < len(found):
        raise InputError(f"{reader.name}: one column is named for two purposes")
    found = {role: found[role] for role in roles if role in found}
    if not quiet:
        report_columns(reader, found, layout, unused=free[len(unnamed) :])
    return found


def named_columns(reader: TableReader, roles: Sequence[str], layout: Layout) -> dict[str, int]:
    """Find the header, and the columns that `layout` names or that have a usual name."""
    given = {role: getattr(layout, f"{role}_column") for role in roles}
    wanted = [name for name in given.values() if name and not name.isdigit()]
    find_header(reader, by_known_names(wanted))
    found = {role: find_column(reader, name) for role, name in given.items() if name}
    for role in [role for role in roles if role not in found]:
        others = {n: name for n, name in enumerate(reader.names) if n not in found.values()}
        matches = [n for n, name in others.items() if role_of(name) == role]
        if role == "value" and layout.implicit:
            matches = [n for n, name in others.items() if is_count_name(name)] or matches
        if len(matches) > 1:
            both = " and ".join(repr(others[n]) for n in matches)
            raise InputError(f"{reader.name}: {both} could be the {role}; set `{role}_column`")
        if matches:
            found[role] = matches[0]
    return found


def report_columns(
    reader: TableReader, found: dict[str, int], layout: Layout, unused: Sequence[int]
) -> None:
    names = reader.names
    words = {"value": "count"} if layout.implicit else {}
    taken = (
        f"{words.get(role, role)} = {repr(names[n]) if names else f'column {n + 1}'}"
        for role, n in found.items()
    )
    log.info(f"{reader.name}: {', '.join(taken)}")
    for n in unused:
        if names and names[n].lower() in ("weight", "weights"):
            log.info(f"{reader.name}: {names[n]!r} is not used, unless `weight_column` names it")


def with_id_columns(layout: Layout, reader: TableReader, names: Sequence[str | None]) -> Layout:
    """The layout with these two names of id columns, if it has none and the table has both."""
    wanted = {name.lower() for name in names if name}
    has_both = any(wanted <= set(map(str.lower, line.fields)) for line in reader.head)
    if len(wanted) < 2 or not has_both or layout.row_column or layout.col_column:
        return layout
    return replace(layout, row_column=names[0], col_column=names[1])


def why_no_values(
    reader: TableReader, candidates: Sequence[int], has_ids: bool, in_doubt: bool
) -> str | None:
    """None if the first of the `candidates` is to be taken for the values, by its position.

    With `has_ids` the table is known to be one of pairs, and so its other columns may be anything.
    """
    is_time = [is_time_column(reader, n) for n in candidates]
    if all(is_time):
        return "has no column besides ids and times"
    if has_ids and (in_doubt or (holds_text(reader, candidates[0]) and not is_time[0])):
        return "has no column that is named or known to hold values"
    if is_time[0]:
        raise InputError(
            f"{reader.name}: column {reader.column_name(candidates[0])} seems to hold times; "
            "set `value_column` to the column of values, or `implicit` if these are clicks"
        )
    return None


def holds_text(reader: TableReader, column: int) -> bool:
    """Whether its first lines have words, and no number."""
    known = [text for text in sample(reader, column) if text.lower() not in MISSING]
    return bool(known) and not any(map(is_value, known))


def is_time_column(reader: TableReader, column: int, as_numbers: bool = True) -> bool:
    """A column headed "date" is one in any form, such as a spreadsheet's count of days."""
    name = reader.names[column] if reader.names else ""
    return bool(DATE_NAME.search(name)) or holds_times(sample(reader, column), as_numbers)


def sample(reader: TableReader, column: int) -> list[str]:
    """The column's texts on the first lines of data.

    Without a header the first line is left out, as it may be one that was not recognised.
    """
    lines = full_lines(reader)
    lines = [line for line in lines if line.index > (reader.header or lines[0]).index] or lines
    return [line.fields[column] for line in lines]


def holds_times(texts: Sequence[str], as_numbers: bool = True) -> bool:
    """Dates or, `as_numbers`, Unix times of the years 1990 to 2040, all in one unit."""
    known = [text for text in texts if text.lower() not in MISSING]
    if not known:
        return False
    if not all(map(is_number, known)):
        return all(map(DATE.match, known))
    if not as_numbers:
        return False
    if all(map(DATE.match, known)):
        return True
    numbers = plain_numbers(known)
    units = 1, 1e3, 1e6, 1e9
    return any(6.3e8 * unit <= min(numbers) and max(numbers) <= 2.21e9 * unit for unit in units)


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


def is_count_name(name: str) -> bool:
    """Such as Quantity, n_clicks or play count."""
    plain = re.sub(r"[^a-z0-9]", "", re.sub(r"^(n|num|total)[ _.]", "", name.lower()))
    return plain in COUNTS.split() or bool(re.search(r"[ _.][cC]ount$|[a-z]Count$", name))


def shortened(text: str, width: int = 160) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."
