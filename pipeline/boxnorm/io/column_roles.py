"""Which of a long table's columns holds the row ids, the column ids, the values and the times."""

import logging
import re
from collections.abc import Sequence

from boxnorm.errors import InputError
from boxnorm.io.headers import DATE, by_known_names, find_column, find_header, full_lines, role_of
from boxnorm.io.numbers import MISSING, is_number, is_value, plain_numbers
from boxnorm.io.table_reader import TableReader
from boxnorm.settings import Layout

log = logging.getLogger("boxnorm")

COUNTS = (
    "count counts cnt quantity qty units frequency freq plays playcount listens clicks views "
    "visits purchases events"
)
MAX_UNNAMED = 5  # columns; a wider table with no telling header is more likely a wide one
DATE_NAME = re.compile(r"(?i:(^|[ _.])date(_?time)?)$|[a-z]Date$")


class NoValues(InputError):
    """Values are needed, and the file has none. `reason` follows its name in a sentence.

    `may_have_values` says that it has further columns, and `has_times` that they hold times.
    """

    def __init__(
        self, name: str, reason: str, may_have_values: bool = False, has_times: bool = False
    ) -> None:
        super().__init__(name, reason, may_have_values, has_times)
        self.name, self.reason = name, reason
        self.may_have_values, self.has_times = may_have_values, has_times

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
        if lack := lack_of_values(reader, candidates, has_ids, in_doubt()):
            if not may_lack_values:
                raise lack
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


def lack_of_values(
    reader: TableReader, candidates: Sequence[int], has_ids: bool, in_doubt: bool
) -> NoValues | None:
    """None if the first of the `candidates` is to be taken for the values, by its position.

    With `has_ids` the table is known to be one of pairs, and so its other columns may be anything.
    """
    is_time = [is_time_column(reader, n) for n in candidates]
    if all(is_time):
        reason = "has no column besides ids and times"
        return NoValues(reader.name, reason, may_have_values=True, has_times=True)
    if has_ids and (in_doubt or (holds_text(reader, candidates[0]) and not is_time[0])):
        reason = "has no column that is named or known to hold values"
        return NoValues(reader.name, reason, may_have_values=True)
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


def is_count_name(name: str) -> bool:
    """Such as Quantity, n_clicks or play count."""
    plain = re.sub(r"[^a-z0-9]", "", re.sub(r"^(n|num|total)[ _.]", "", name.lower()))
    return plain in COUNTS.split() or bool(re.search(r"[ _.][cC]ount$|[a-z]Count$", name))
