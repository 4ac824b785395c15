"""Finding a table's header, and which of its columns is which."""

import logging
import re
from collections.abc import Sequence

from boxnorm.errors import InputError
from boxnorm.io.numbers import MISSING, is_number, is_numeral, is_value
from boxnorm.io.table_reader import Body, Grid, Line, column_name
from boxnorm.settings import Layout

log = logging.getLogger("boxnorm")

# What a header may call each column, in lower case, without punctuation or a final "id".
NAMES = {
    "row": "row user customer person member reviewer respondent student patient subject uid",
    "col": "col column item movie film product book joke song track artist question iid isbn",
    "value": "value rating ratings score stars val",
    "time": "time timestamp",
}
MAX_UNNAMED = 5  # columns; a wider table with no telling header is more likely a wide one
CLICKS = "These look like clicks, which boxnorm does not fit yet"
DATE = re.compile(  # as in 2024-05-31, 31/05/2024 and 20240531
    r"\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}"
    r"|(19|20)\d\d(0[1-9]|1[012])[0-3]\d(\d{6})?$"
)


def locate(grid: Grid, roles: Sequence[str], layout: Layout) -> Body:
    """Read the column for each role."""
    header, columns = choose_columns(grid, roles, layout)
    return grid.read(body_start(grid, header), columns, header)


def choose_columns(
    grid: Grid, roles: Sequence[str], layout: Layout
) -> tuple[Line | None, list[int]]:
    """The header, if any, and each role's column.

    A column is the one that `layout` names, or else is found by its usual names, or by position.
    """
    given = {role: getattr(layout, f"{role}_column") for role in roles}
    if "value" in roles and layout.time_column:  # it must exist, even if no times are read
        given["time"] = layout.time_column
    needed = [role for role in roles if role != "weight"]
    if grid.width == 2 and "value" in roles:
        raise InputError(f"{grid.name} has 2 columns, and so no values. {CLICKS}")
    if grid.width < len(needed):
        raise InputError(
            f"{grid.name} has {grid.width} column{'s' * (grid.width > 1)}, and needs "
            f"{len(needed)}: {', '.join(needed)}"
        )
    header = find_header(grid, {name for name in given.values() if name and not name.isdigit()})
    found = {role: find_column(grid, header, name) for role, name in given.items() if name}
    names = header.fields if header else []
    for role in roles:
        matches = [n for n, name in enumerate(names) if role_of(name) == role]
        matches = [n for n in matches if n not in found.values()]
        if role not in found and len(matches) > 1:
            both = " and ".join(repr(names[n]) for n in matches)
            raise InputError(f"{grid.name}: {both} could be the {role}; set `{role}_column`")
        if role not in found and matches:
            found[role] = matches[0]

    unnamed = [role for role in roles if role not in found]
    free = [n for n in range(grid.width) if n not in found.values()]
    free = [
        n for n in free if not names or (names[n] and role_of(names[n]) not in ("time", "value"))
    ]
    if "value" in unnamed:
        refuse_times_as_values(grid, header, free[unnamed.index("value") :])
    # With a header, position decides only where there is no choice or nothing was recognised.
    in_doubt = len(free) > MAX_UNNAMED or (header and found and len(free) > len(unnamed))
    if unnamed and (in_doubt or len(free) < len(unnamed)):
        raise InputError(
            f"{grid.name}: cannot tell which of its {grid.width} columns is the {unnamed[0]}; set "
            f"`{unnamed[0]}_column`, `wide` if it has a column for each item, or `task` and "
            "`target` for a regression by task"
        )
    found |= dict(zip(unnamed, free, strict=False))
    if len(set(found.values())) < len(found):
        raise InputError(f"{grid.name}: one column is named for two purposes")
    taken = (f"{r} = {repr(names[found[r]]) if names else f'column {found[r] + 1}'}" for r in roles)
    log.info(f"{grid.name}: {', '.join(taken)}")
    for n in (
        n for n in free[len(unnamed) :] if names and names[n].lower() in ("weight", "weights")
    ):
        log.info(f"{grid.name}: {names[n]!r} is not used, unless `weight_column` names it")
    return header, [found[role] for role in roles]


def refuse_times_as_values(grid: Grid, header: Line | None, candidates: Sequence[int]) -> None:
    """`candidates` are the columns that may hold the values by their position, in order."""
    lines = [line for line in grid.head if len(line.fields) == grid.width]
    lines = [line for line in lines if line.index > (header or lines[0]).index] or lines
    is_time = [holds_times([line.fields[n] for line in lines]) for n in candidates]
    if all(is_time):
        raise InputError(
            f"{grid.name} has no column of values besides ids and times. {CLICKS}; "
            "if a column does hold values, set `value_column`"
        )
    if is_time[0]:
        raise InputError(
            f"{grid.name}: column {column_name(header, candidates[0])} seems to hold times; "
            "set `value_column` to the column of values"
        )


def holds_times(texts: Sequence[str]) -> bool:
    """Dates, or Unix times of the years 1990 to 2040, all in seconds or all in a smaller unit."""
    known = [text for text in texts if text.lower() not in MISSING]
    if not known:
        return False
    if all(map(DATE.match, known)):
        return True
    if not all(map(is_number, known)):
        return False
    numbers = [float(text.replace(",", ".")) for text in known]
    units = 1, 1e3, 1e6, 1e9
    return any(6.3e8 * unit <= min(numbers) and max(numbers) <= 2.21e9 * unit for unit in units)


def find_header(grid: Grid, wanted: set[str]) -> Line | None:
    """The line that names the columns. What lies above it is a title."""
    if grid.header:
        return grid.header
    wanted = {name.lower() for name in wanted}
    for line in grid.head:
        if len(line.fields) != grid.width:
            continue
        known = sum(bool(role_of(name)) or name.lower() in wanted for name in line.fields)
        if known >= 2 or (
            known and line.filled == grid.width and not any(map(is_numeral, line.fields))
        ):
            return line
        if any(map(is_numeral, line.fields)) and line.filled >= min(3, grid.width):
            break
    # No usual name: a header is then a line of words over a column of numbers.
    first = first_full_line(grid)
    if first.fields == ["", *map(str, range(grid.width - 1))]:  # pandas, with unnamed columns
        return first
    below = [line.fields for line in grid.head if line.index > first.index]
    below = [fields for fields in below if len(fields) == grid.width]
    numeric = any(all(is_numeral(fields[n]) for fields in below[:5]) for n in range(grid.width))
    recurs = any(fields[n] == first.fields[n] for fields in below for n in range(2))
    words = not any(map(is_numeral, first.fields)) and first.fields[-1] != ""
    return first if words and numeric and not recurs else None


def keyed_header(grid: Grid) -> tuple[Line | None, int | None]:
    """For a table with a line for each id: its header, and the column that this names for ids."""
    if grid.header:
        key = id_column(grid.header) if grid.key is None else grid.key
        if key is None and grid.lost_key:
            raise InputError(
                f"{grid.name} has lost its row ids: its pandas index does not match its rows, as "
                "after filtering or partitioning; write the ids as a column named id"
            )
        return grid.header, key
    first = first_full_line(grid)
    lines = [
        line for line in grid.head if line.index >= first.index and len(line.fields) == grid.width
    ]
    for line in lines[:2]:  # the first may hold headings of groups of columns
        if (key := id_column(line)) is not None:
            return line, key
    if not first.fields[0] or not lines or lines[0] is not first:
        return first if lines and lines[0] is first else None, 0
    below = list(zip(*(line.fields for line in lines[1:]), strict=True))
    named = zip(first.fields, below, strict=False)
    over_numbers = any(not is_value(name) and is_value(column[-1]) for name, column in named)
    return first if over_numbers else None, None


def id_column(header: Line) -> int | None:
    return next((n for n, name in enumerate(header.fields) if is_id_name(name, n == 0)), None)


def ids_beside_row_names(header: Line) -> int | None:
    """A wide table's column of row ids, where R or pandas put unnamed row numbers before it."""
    for n, name in enumerate(header.fields):
        if is_id_name(name, leading=n == 1) and role_of(name) != "col":
            return n
    return None


def is_id_name(name: str, leading: bool) -> bool:
    """Away from the first column, a word such as "film" is more likely a category."""
    is_side = role_of(name) in ("row", "col")
    return name.lower() == "id" or (is_side and (leading or name.lower().endswith("id")))


def body_start(grid: Grid, header: Line | None) -> Line:
    return after(grid, header) if header else first_full_line(grid)


def first_full_line(grid: Grid) -> Line:
    """The first line that is not a title or a comment."""
    for line in grid.head:
        is_title = line.filled == 1 and not is_numeral(line.fields[0])
        is_prose = len(line.fields) != grid.width and not any(map(is_numeral, line.fields[:1]))
        if not (
            is_title or is_prose or (line.fields[0].startswith("#") and line.filled < grid.width)
        ):
            return line
        log.info(f"{grid.name}, line {line.number}: taken for a title, and skipped")
    raise InputError(f"{grid.name} holds no table")


def after(grid: Grid, header: Line) -> Line:
    following = [line for line in grid.head if line.index > header.index]
    if not following:
        raise InputError(f"{grid.name} has a header and no data")
    return following[0]


def find_column(grid: Grid, header: Line | None, name: str) -> int:
    """A column by its name in any letter case, or by its number from 1."""
    names = [field.lower() for field in header.fields] if header else []
    if name.lower() in names:
        return names.index(name.lower())
    if name.isdigit() and 1 <= int(name) <= grid.width:
        return int(name) - 1
    has = shortened(", ".join(header.fields)) if header else f"no header and {grid.width} columns"
    raise InputError(f"{grid.name} has no column {name!r}; it has {has}")


def role_of(name: str) -> str | None:
    plain = re.sub(r"[^a-z0-9]", "", name.lower())
    spellings = {plain, plain.removesuffix("id")}
    return next((role for role, names in NAMES.items() if spellings & set(names.split())), None)


def shortened(text: str, width: int = 160) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."
