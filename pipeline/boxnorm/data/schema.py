"""How the columns of a table of examples become features."""

import logging
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxnorm.data.ids import spelling
from boxnorm.errors import InputError

log = logging.getLogger("boxnorm")

MAX_LEVELS = 256
MAX_CLASSES = 100
NONE = "(none)"  # the feature that marks the alternative of choosing none
NO_LEVEL = ("", "none", "0", "na", "n/a", "-")  # what such a line has for a category
MAX_FEATURES = 100_000


@dataclass(frozen=True)
class Schema:
    """`columns` gives each column's levels, or None for one of numbers. JSON can hold all of it.

    `classes` holds a text target's labels, which 0, 1, ... stand for. `outputs` holds the tasks
    in the order of y's columns, if it had several. The columns of a bare array are not `named`.

    Choices have the name of a `choice_set` column. If some of their lines are blank, they
    `have_none`: one more feature marks those lines, whose other features are 0. If instead the
    attributes are all numbers, and some lines all 0, then `none_is_zero`.
    """

    columns: Sequence[Sequence[Any]]
    task: str | None = None
    target: str | None = None
    classes: Sequence[Any] | None = None
    outputs: Sequence[Any] | None = None
    named: bool = True
    choice_set: str | None = None
    have_none: bool = False
    none_is_zero: bool = False

    @classmethod
    def of(cls, columns: Mapping[str, Any], **rest: Any) -> "Schema":
        """From arrays of numbers and lists of text."""
        described, have_none, none_is_zero = [], False, False
        if rest.get("choice_set") and (blank := none_lines(columns)).any():
            # Lines of zeros alone need no mark: the other lines' coding gives their utility.
            have_none = any(not is_numbers(c) or np.isnan(c[blank]).any() for c in columns.values())
            columns = without(columns, blank) if have_none else columns
            none_is_zero = not have_none
        for name, column in columns.items():
            levels = None
            if not isinstance(column, np.ndarray):
                spellings = sorted({spelling(entry) or "" for entry in column}, reverse=True)
                levels = sorted({level(text): text for text in spellings}.values(), key=level)
                if len(levels) > min(MAX_LEVELS, max(len(column) / 2, 5)):
                    raise InputError(
                        f"the column {name!r} has {len(levels):,} different texts, such as "
                        f"{levels[-1][:30]!r}, too many for a category; make it numbers or drop it"
                    )
            elif len(column) and np.isnan(column).all():
                raise InputError(f"the column {name!r} has no values; leave it out")
            described.append([name, levels])
        return cls(described, have_none=have_none, none_is_zero=none_is_zero, **rest)

    @property
    def names(self) -> list[str]:
        """A name for each feature."""
        return [
            name if levels is None else f"{name}={one}"
            for name, levels in self.columns
            for one in levels or [None]
        ] + [NONE] * self.have_none

    def encode(self, columns: Mapping[str, Any]) -> NDArray[np.float64]:
        """The features, with NaN for a missing number. A level that was not seen before is in none
        of its column's."""
        for name, levels in self.columns:
            if name not in columns:
                raise InputError(f"the column {name!r} is missing")
            if levels is None and (not is_numbers(columns[name]) or np.isinf(columns[name]).any()):
                raise InputError(f"the column {name!r} must hold numbers, with no infinity")
        columns = {name: columns[name] for name, _ in self.columns}
        if not (self.have_none or self.none_is_zero):
            if self.choice_set:
                refuse_none(columns)
            return self._encoded(columns)
        blank, others = none_lines(columns), len(self.names) - self.have_none
        features = np.zeros((len(blank), len(self.names)))
        features[~blank, :others] = self._encoded(without(columns, blank))
        features[blank, others:] = 1
        return features

    def _encoded(self, columns: Mapping[str, Any]) -> NDArray[np.float64]:
        parts = [
            columns[name][:, None]
            if levels is None
            else encode_category(name, columns[name], levels)
            for name, levels in self.columns
        ]
        return np.hstack(parts, dtype=np.float64)


def is_numbers(column: object) -> bool:
    return isinstance(column, np.ndarray)


def none_lines(columns: Mapping[str, Any]) -> NDArray[np.bool_]:
    """Marks the lines on which every attribute is blank, 0 or "none"."""

    def is_blank(column: Any) -> Any:
        if is_numbers(column):
            return np.nan_to_num(column) == 0
        blanks = {entry for entry in set(column) if level(entry) in NO_LEVEL}
        return [entry in blanks for entry in column]

    return np.all([is_blank(column) for column in columns.values()], axis=0)


def refuse_none(columns: Mapping[str, Any]) -> None:
    """For a study that did not offer it. Filling such a line's numbers would invent a product."""
    missing = [np.isnan(column) for column in columns.values() if is_numbers(column)]
    if len(columns) > 1 and missing and (none_lines(columns) & np.all(missing, axis=0)).any():
        raise InputError('a line has no attributes, but the study did not offer "none"')


def without(columns: Mapping[str, Any], lines: NDArray[np.bool_]) -> dict[str, Any]:
    return {
        name: column[~lines] if is_numbers(column) else list(compress(column, ~lines))
        for name, column in columns.items()
    }


def encode_category(
    name: str, column: Sequence[object], levels: Sequence[str]
) -> NDArray[np.bool_]:
    """As `one_hot`, for entries in any spelling of a level. New levels are pointed out."""
    known = {spell(one): [one] for spell in (amount, level) for one in levels}
    texts = list(map(level, column))
    distinct = {text: n for n, text in enumerate(dict.fromkeys(texts))}
    entries = [known.get(text) or known.get(amount(text), []) for text in distinct]
    matrix = one_hot(entries, levels)[[distinct[text] for text in texts]]
    if len(unseen := np.flatnonzero(~matrix.any(axis=1))):
        log.warning(
            f"{len(unseen):,} of {len(column):,} examples have a new level of {name!r}, "
            f"such as {texts[unseen[0]]!r}, which counts as none of "
            f"{', '.join(levels[:6])}{', ...' if len(levels) > 6 else ''}"
        )
    return matrix


def one_hot(entries: Sequence[Collection[str]], levels: Sequence[str]) -> NDArray[np.bool_]:
    """Whether each entry holds each level, (entries, levels). Other texts are ignored."""
    place, width = {one: n for n, one in enumerate(levels)}, len(levels)
    held = [i * width + place[x] for i, entry in enumerate(entries) for x in entry if x in place]
    matrix = np.zeros((len(entries), width), bool)
    matrix.put(held, True)
    return matrix


def level(entry: object) -> str:
    """Spellings that differ only in letter case or Unicode form are one level."""
    return unicodedata.normalize("NFKC", spelling(entry) or "").strip().casefold()


def amount(entry: object) -> str:
    """$1,099 is the level that a spreadsheet gives as 1099."""
    found = re.fullmatch(r"[$€£¥]\s?(\d{1,3}(,?\d{3})*(\.\d+)?)", text := level(entry))
    return found[1].replace(",", "") if found else text
