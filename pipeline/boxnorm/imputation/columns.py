"""What kind each column of a table is, and its cells as numbers."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from boxnorm.data.cells import Floats
from boxnorm.errors import InputError
from boxnorm.imputation.labels import labels_of, positions_in
from boxnorm.imputation.tables import Table
from boxnorm.io.headers import DATE
from boxnorm.io.numbers import is_numeral

log = logging.getLogger("boxnorm")

Mask = NDArray[np.bool_]

ID_NAME = re.compile(
    r".*((^|[\W_])(id|Id|ID)|[a-z](Id|ID))|(?i:barcode|"
    r"(sample|specimen|patient|subject|participant|record|serial)[\W_]*(id|no|nr|number|code|#)?\.?)"
)
TEXT_NAME = re.compile(
    r"(?i)((first|last|full|given|family|sur)[\W_]*)?name|(note|comment|remark|description)s?"
)
MAX_LEVELS = 50  # of one column; the rarer ones share a last level, which is never filled in
MAX_LABEL = 60  # characters on average; longer entries are free text
FEW_NUMERALS = 12  # more different ones than these are amounts, and not labels
LEAST_OF_EACH = 3  # cells, to show that a column has only two values


@dataclass(frozen=True)
class Column:
    """`kind` is number, count, flag (two values), category or ordered; or it says why the column
    passes through. A category's cells are places in `levels`, and one more for any rare label."""

    kind: str
    is_whole: bool = False
    levels: Sequence[str] = ()

    @property
    def has_numbers(self) -> bool:
        return self.kind in ("number", "count", "flag")

    @property
    def is_used(self) -> bool:
        return self.has_numbers or bool(self.levels)


def describe_column(table: Table, n: int, as_category: bool) -> Column:
    if not as_category:
        name = table.names[n] if table.names else ""
        if reason := table.left_out.get(n, "an id" if ID_NAME.fullmatch(name) else None):
            return Column(reason)
        if table.numeric[n]:
            return number_column(table.values[:, n])
        if TEXT_NAME.fullmatch(name):
            return Column("text")
    entries = table.entries(n)
    if as_category or isinstance(entries.dtype, pd.CategoricalDtype):
        return category_column(labels_of(entries), is_stated=True)
    kind = pd.api.types.infer_dtype(entries)
    if kind != "string":
        return Column("dates" if kind.startswith(("date", "time", "period")) else "text")
    first = entries.dropna()[:1000].unique()
    if all(map(DATE.match, first)):
        return Column("dates")
    if sum(map(is_numeral, first)) > max(0.9 * len(first), FEW_NUMERALS):
        if entries.hasnans:
            log.warning(
                f"the column {table.title(n)} holds its numbers as text, so it is not filled"
            )
        return Column("text")
    if np.mean(list(map(len, first))) > MAX_LABEL:
        return Column("text")
    return category_column(labels_of(entries), is_stated=False)


def number_column(values: Floats) -> Column:
    known = values[~np.isnan(values)]
    if not len(known):
        return Column("no values")
    is_whole = bool((known == np.rint(known)).all())
    ends = np.count_nonzero(known == known.min()), np.count_nonzero(known == known.max())
    if sum(ends) == len(known) and max(ends) >= LEAST_OF_EACH:
        return Column("flag", is_whole)
    return Column("count" if is_whole else "number", is_whole)


def category_column(labels: pd.Categorical, is_stated: bool) -> Column:
    """Unless they are stated to be a category, the labels must recur as those of one would."""
    counts = np.bincount(labels.codes[labels.codes >= 0], minlength=len(labels.categories))
    if not counts.any():
        return Column("no values")
    common = np.argsort(-counts, kind="stable")[: None if labels.ordered else MAX_LEVELS]
    common = np.sort(common[counts[common] >= (1 if is_stated else 2)])
    if not is_stated:
        if len(counts) == 1:  # such as a tick, where an empty cell means no
            return Column("one label")
        if len(counts) > counts.sum() / 2 or counts[common].sum() < counts.sum() / 2:
            return Column("text")
    levels = labels.categories[common].tolist()
    return Column("ordered" if labels.ordered else "category", levels=levels)


def read_columns(table: Table, columns: Sequence[Column], is_fit: bool) -> tuple[Floats, Mask]:
    """The cells of the columns in use, with NaN for all others, and the holes among them.

    A label that is no level is a rare one in `fit`. Later it is unknown, and yet no hole.
    """
    values, is_used = table.values.copy(order="F"), [column.is_used for column in columns]
    values[:, np.logical_not(is_used)] = np.nan
    holes = np.isnan(values) & is_used
    for n, column in enumerate(columns):
        if column.has_numbers and not table.numeric[n] and table.entries(n).notna().any():
            raise InputError(
                f"the column {table.title(n)} held numbers in fit, and now holds other things"
            )
        if column.levels:
            labels = labels_of(table.entries(n))
            places = positions_in(column.levels, labels.categories).astype(float)
            places[places < 0] = len(column.levels) if is_fit else np.nan
            values[:, n], holes[:, n] = np.append(places, np.nan)[labels.codes], labels.codes < 0
    return values, holes
