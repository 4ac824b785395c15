"""Ids, levels and values that may be mistakes. They are pointed out, and never changed."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from boxnorm.data.cells import Cells, Floats
from boxnorm.data.ids import UNKNOWN, IdMap
from boxnorm.errors import InputError

log = logging.getLogger("boxnorm")

MAX_IDS = 1_000_000  # more than these were not typed, nor kept in a spreadsheet
LEAST_SETS = 10  # with fewer, one marked line in each may be chance
DATE = r"^(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})($|[ T]\d)"
NINES = [10**digits - 1 for digits in range(2, 10)]


def warn_of_similar_ids(ids: IdMap, what: str) -> None:
    if len(ids) > MAX_IDS or ids.numbers is not None:
        return
    if rounded := ids.text.filter(pc.match_substring_regex(ids.text, r"^\d[.,]\d+E\+\d\d$")):
        log.warning(f"{what} such as {rounded[0].as_py()!r} may have lost digits in a spreadsheet")
    if (is_date := are_dates(ids.text)).any() and not is_date.all():
        date, other = (ids.text[int(at)].as_py() for at in (is_date.argmax(), is_date.argmin()))
        log.warning(
            f"some {what} are dates, as {date!r} is, and others are not, as {other!r}; does a "
            "file lack a column?"
        )
    codes = folded(ids.text).dictionary_encode().indices.to_numpy()
    if (counts := np.bincount(codes)).max(initial=0) > 1:
        one, other = ids.text.filter(codes == counts.argmax())[:2].to_pylist()
        log.warning(
            f"{counts[counts > 1].sum():,} {what} differ from another only as {one!r} and "
            f"{other!r} do, in letter case, Unicode form or a final point; they stay apart"
        )


def check_new_ids(cells: Cells, known: Sequence[IdMap], source: str) -> None:
    """Compare the ids that a model does not know with its own, the `known` rows and columns.

    A table that lacks a column of ids may have had its dates read in their place.
    """
    sides = zip((cells.row_ids, cells.col_ids), known, ("row", "column"), strict=True)
    for ids, old, side in sides:
        if ids.numbers is not None or len(old) > MAX_IDS:
            continue
        if not len(new := ids.text.filter(old.positions(ids.text) == UNKNOWN)):
            continue
        if ids.name != old.name and are_dates(ids.text).all() and not are_dates(old.text).any():
            column = f", from {ids.name!r}," if ids.name else ""
            raise InputError(
                f"{source}: its {side} ids{column} are dates, and the model's are like "
                f"{old.text[0].as_py()!r}; is a column missing?"
            )
        twins = pc.index_in(folded(new), value_set=folded(old.text))
        if count := len(twins) - twins.null_count:
            at = pc.index(twins.is_valid(), True).as_py()
            log.warning(
                f"{source}: {count:,} of its {side} ids differ from the model's only as "
                f"{new[at].as_py()!r} and {old.text[twins[at].as_py()].as_py()!r} do, in letter "
                "case, Unicode form or a final point; they count as new"
            )


def folded(ids: pa.Array) -> pa.Array:
    """Alike for ids that differ only in letter case, Unicode form or a final point."""
    lower = pc.utf8_lower(pc.utf8_normalize(ids, "NFKC"))
    return pc.replace_substring_regex(lower, r"\.0?$", "")


def are_dates(ids: pa.Array) -> NDArray[np.bool_]:
    return np.asarray(pc.match_substring_regex(ids, DATE))


def warn_of_categories(columns: Mapping[str, Floats | list[str]]) -> None:
    """Point out rare levels, and a category that determines all the other features.

    Neither harms the predictions, but both distort the coefficients.
    """
    codes = {name: pa.array(column).dictionary_encode() for name, column in columns.items()}
    numbers = {name: code.indices.to_numpy().astype(np.int64) for name, code in codes.items()}
    for name in (name for name, column in columns.items() if isinstance(column, list)):
        own, counts = numbers[name], np.bincount(numbers[name])
        if counts.min() <= 2 and len(counts) < len(own) / 20:
            rare = codes[name].dictionary[counts.argmin()].as_py()
            log.warning(f"{name!r} has the level {rare!r} on only {counts.min()} line(s)")
        example = np.empty(len(counts), np.int64)
        example[own] = np.arange(len(own))
        if len(columns) > 2 and all(
            (other[example[own]] == other).all() for other in numbers.values()
        ):
            log.warning(
                f"{name!r} settles every other feature, and so takes part of their coefficients; "
                "if it only labels the lines, leave it out with `drop_column`"
            )


def warn_of_choices(
    tasks: pa.ChunkedArray, targets: Floats, columns: Mapping[str, Floats | list[str]]
) -> None:
    """Point out a column that cuts each task's lines into sets with one marked line each."""
    if not np.isin(targets := np.nan_to_num(targets), (0, 1)).all():
        return
    is_marked = targets == (targets.mean() <= 0.5)
    task = tasks.combine_chunks().dictionary_encode().indices.to_numpy().astype(np.int64)

    def has_one_each(column: Floats | list[str], lines: NDArray[np.intp]) -> bool:
        codes = pa.array(column).take(lines).dictionary_encode().indices.to_numpy()
        sets = np.unique(task[lines] * len(lines) + codes, return_inverse=True)[1]
        return bool((np.bincount(sets, is_marked[lines]) == 1).all())

    # One task's lines rule out nearly every column, at little cost.
    parts = np.flatnonzero(task == 0), np.arange(len(task))
    for name, column in columns.items() if is_marked.sum() >= LEAST_SETS else ():
        if all(has_one_each(column, lines) for lines in parts):
            log.warning(
                f"each {name!r} of a task has exactly one marked line; if these are choices among "
                f"alternatives, fit them with `choice_set` {name}"
            )
            return


def likely_mark(values: Floats) -> float | None:
    """A value such as 99 or -999 that lies far from all the others."""
    for end in (np.fmin.reduce(values, initial=np.nan), np.fmax.reduce(values, initial=np.nan)):
        if abs(end) in NINES:
            rest = values[(values != end) & ~np.isnan(values)]
            if len(rest) >= 5 and np.abs(rest - end).min() > 2 * np.ptp(rest) > 0:
                return float(end)
    return None
