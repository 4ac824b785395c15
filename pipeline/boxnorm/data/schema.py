"""How the columns of a table of examples become features."""

import logging
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxnorm.data.ids import spelling
from boxnorm.errors import InputError

log = logging.getLogger("boxnorm")

MAX_LEVELS = 256
MAX_FEATURES = 2048  # the solver decomposes matrices of this many rows and columns


@dataclass(frozen=True)
class Schema:
    """`columns` gives each column's levels, or None for one of numbers. JSON can hold all of it.

    `classes` holds a text target's two labels, which 0 and 1 stand for. `outputs` holds the tasks
    in the order of y's columns, if it had several. The columns of a bare array are not `named`.
    """

    columns: Sequence[Sequence[Any]]
    task: str | None = None
    target: str | None = None
    classes: Sequence[Any] | None = None
    outputs: Sequence[Any] | None = None
    named: bool = True

    @classmethod
    def of(cls, columns: Mapping[str, Any], **rest: Any) -> "Schema":
        """From arrays of numbers and lists of text."""
        described = []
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
            described.append([name, levels])
        return cls(described, **rest)

    @property
    def names(self) -> list[str]:
        """A name for each feature."""
        return [
            name if levels is None else f"{name}={one}"
            for name, levels in self.columns
            for one in levels or [None]
        ]

    def encode(self, columns: Mapping[str, Any]) -> NDArray[np.float64]:
        """The features. A level that was not seen before is in none of its column's."""
        parts = []
        for name, levels in self.columns:
            if name not in columns:
                raise InputError(f"the column {name!r} is missing")
            if levels is not None:
                parts.append(encode_category(name, columns[name], levels))
            elif isinstance(columns[name], np.ndarray) and np.isfinite(columns[name]).all():
                parts.append(columns[name][:, None])
            else:
                raise InputError(f"the column {name!r} must hold numbers, with no NaN or infinity")
        return np.hstack(parts, dtype=np.float64)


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
