"""Telling clicks from ratings, where the user has not said which the data are.

Ratings show in their first lines. Only a file that starts with one value throughout is read on.
"""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import TypeVar

import numpy as np

from boxnorm.data.cells import Floats
from boxnorm.errors import InputError
from boxnorm.io.arrays.zarr_input import open_zarr
from boxnorm.io.cell_tables import is_matrix, long_roles, read_cells, value_parser
from boxnorm.io.column_roles import NoValues, choose_columns, is_count_name, sample
from boxnorm.io.headers import find_column, find_id_column, full_lines
from boxnorm.io.matrices import first_entries
from boxnorm.io.numbers import blank_number, plain_numbers
from boxnorm.io.sources import (
    Source,
    Sources,
    is_array,
    is_published,
    is_store,
    with_folders_opened,
)
from boxnorm.io.table_reader import TableReader, open_reader
from boxnorm.io.unpacking import unpacked
from boxnorm.settings import Layout
from boxnorm.storage.archive import Archive
from boxnorm.storage.store import stored_values

log = logging.getLogger("boxnorm")

L = TypeVar("L", bound=Layout)

AS_VALUES = "--no-implicit (`implicit = false`)"


@dataclass(frozen=True)
class Sign:
    """What marks a source as clicks: a `note` for the user, or the one `value` that it holds."""

    note: str | None = None
    value: float | None = None
    count: int = 0  # of the measurements with that value, or at least 2


@dataclass(frozen=True)
class Look:
    """At a long table, or a piece of one: two `values` that differ or else its first two, and the
    name of their column if that is one for counts."""

    values: Floats
    count_name: str | None = None


def with_implicit(
    sources: Sources, layout: L, timed: bool = False, found: Iterable[Sign | None] | None = None
) -> L:
    """The layout with `implicit` true or false, for sources of cells. They are clicks if all are.

    Call it and read the sources within `unpacking_once`, since a pipe cannot be opened again.
    `found` gives each source's sign, where they are looked at elsewhere.
    """
    if layout.implicit is not None:
        return layout
    signs = []
    named = with_folders_opened(sources)
    if found is None:
        found = (sign_of_clicks(source, layout, timed) for source in named)
    for source, sign in zip(named, found, strict=True):
        if not sign:
            if any(is_store(other) and is_marked(other) for other in named):
                raise InputError(
                    f"{source} holds values, and goes with a store of clicks; set `implicit` if "
                    "those values are counts"
                )
            return replace(layout, implicit=False)
        signs.append(sign)
    values = {sign.value for sign in signs}
    if None not in values and (len(values) > 1 or sum(sign.count for sign in signs) < 2):
        return replace(layout, implicit=False)
    if (value := signs[0].value) is not None and value <= 0:
        raise InputError(
            f"every value is {value:g}, so these are neither ratings nor clicks; "
            f"{AS_VALUES} completes them even so"
        )
    if signs[0].note:
        log.info(signs[0].note)
    return replace(layout, implicit=True)


def is_marked(store: Source) -> bool | None:
    """Whether a store was ingested as clicks. None if it does not say."""
    marked: bool | None = Archive.open(store, "store").facts.get("implicit")
    return marked


def sign_of_clicks(source: Source, layout: Layout, timed: bool) -> Sign | None:
    if is_published(source):
        return None
    if is_store(source):
        if (marked := is_marked(source)) is None:
            return one_value(source, stored_values(source))
        return Sign() if marked else None
    if is_array(source):
        matrix = open_zarr(source, layout)
        return one_value(source, (matrix.reader.whole_tile(tile).values for tile in matrix.tiles))
    try:
        with unpacked(source, look_ahead=True):
            if is_matrix(source) or layout.wide:
                return one_value(source, matrix_values(source, layout))
            with open_reader(source, least_width=3, encoding=layout.encoding) as reader:
                return sign_in_long_table(source, [look_at(reader, layout, timed)])
    except NoValues as lack:
        return sign_of_no_values(lack, timed or bool(layout.time_column))


def sign_of_no_values(lack: NoValues, uses_times: bool) -> Sign:
    advice = "; `value_column` names a column of ratings" if lack.may_have_values else ""
    if lack.has_times and not uses_times:
        advice += ", and `time_column` puts the times to use"
    return Sign(f"{lack.name} {lack.reason}, so it is taken for clicks{advice}")


def sign_in_long_table(source: Source, looks: Iterable[Look]) -> Sign | None:
    """From a look at each of its pieces. No more are drawn once two values differ."""
    first = next(others := iter(looks))
    sign = one_value(source, (look.values for look in chain([first], others)))
    if not sign and first.count_name:
        log.info(f"{source}: if {first.count_name!r} counts clicks or purchases, set `implicit`")
    return sign


def look_at(reader: TableReader, layout: Layout, timed: bool) -> Look:
    column = choose_columns(reader, long_roles(layout, timed), layout, quiet=True)["value"]
    name = reader.names[column] if reader.names else ""
    batches: Iterable[Floats]
    if differ(first := plain_numbers(sample(reader, column)), layout):
        batches = [blank_number(np.array(first), layout.missing)]
    else:
        parser = value_parser(reader, column, layout)
        batches = (parser.parse(table, [0])[0] for table in reader.batches([column]))
    values = np.empty(0)
    for batch in batches:
        known = np.append(values, batch[~np.isnan(batch)])
        if len(known) and known.min() < known.max():
            values = np.array([known.min(), known.max()])
            break
        values = known[:2]
    return Look(values, name if is_count_name(name) else None)


def matrix_values(source: Source, layout: Layout) -> Iterator[Floats]:
    """Of a matrix file or a wide table: the first values if they differ, and else all."""
    first = first_entries(source) if is_matrix(source) else first_wide_values(source, layout)
    if differ(first, layout):
        yield blank_number(np.array(first), layout.missing)
    else:
        yield read_cells([source], layout).values


def first_wide_values(source: Source, layout: Layout) -> list[float]:
    with open_reader(source, least_width=2, encoding=layout.encoding) as reader:
        others = {0, find_id_column(reader), *(find_column(reader, n) for n in layout.drop_column)}
        lines = full_lines(reader, reader.first.index)
        return plain_numbers(
            text for line in lines for n, text in enumerate(line.fields) if n not in others
        )


def differ(values: list[float], layout: Layout) -> bool:
    return len({value for value in values if not np.isnan(value)} - {layout.missing}) > 1


def one_value(source: Source, batches: Iterable[Floats]) -> Sign | None:
    """None as soon as two values differ, or if there are none."""
    value, count = None, 0
    for batch in batches:
        if len(known := batch[~np.isnan(batch)]):
            value = float(known[0]) if value is None else value
            if (known != value).any():
                return None
            count += len(known)
    if value is None:
        return None
    note = f"every value of {source} is {value:g}, so it is taken for clicks"
    return Sign(f"{note}; {AS_VALUES} completes it", value, count)
