"""Side features: a table of numbers, categories and tag lists, turned into centred columns."""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxnorm.data.cells import numbers
from boxnorm.data.frames import as_pandas, has_index
from boxnorm.data.grid import Body, open_grid
from boxnorm.data.headers import body_start, is_id_name, keyed_header
from boxnorm.data.ids import UNKNOWN, IdMap, spelling
from boxnorm.data.numerals import is_value, parse_numbers
from boxnorm.data.places import Place
from boxnorm.data.schema import level
from boxnorm.errors import InputError

log = logging.getLogger("boxnorm")

TAG_SEPARATOR = "|"
MAX_LEVELS = 256  # of one column; the most common are kept
MAX_FEATURES = 4096
MAX_AMOUNTS = 20  # distinct ones, such as $5 and $10, that still pass for a category


@dataclass(frozen=True)
class Features:
    """Row i of `matrix` describes id i of `ids`. Rows have a mean squared length of 1."""

    ids: IdMap
    matrix: NDArray[np.float32]

    @classmethod
    def of(cls, source: Any, name: str, encoding: str | None = None) -> "Features":
        """From a file or a frame. The ids are its index or, if it has none, one of its columns."""
        if isinstance(source, str | os.PathLike):
            return read_features(source, encoding)
        had_index, source = has_index(source), as_pandas(source)
        if not (hasattr(source, "iloc") and source.ndim == 2 and source.shape[1]):
            raise InputError(f"{name} must be a DataFrame indexed by id, or a file's path")
        keys = [
            label
            for n, label in enumerate(source.columns)
            if is_id_name(str(label), leading=n == 0)
        ]
        if not had_index:
            source = source.set_index((keys or source.columns)[0])
        elif keys and source.index.name is None and source.index.dtype.kind == "i":
            source = source.set_index(keys[0])  # as `read_csv` gives it, with the lines numbered
        columns = [(str(label), typed_series(column)) for label, column in source.items()]
        return encode(source.index.to_numpy(), columns, name)

    def for_ids(self, ids: IdMap, name: str) -> NDArray[np.float32]:
        """A row for each of these ids. One that is not described gets the average, which is 0."""
        positions = self.ids.positions(ids.text)
        known = positions != UNKNOWN
        if not known.any():
            raise InputError(
                f"{name} describes none of the data's ids: it has {self.ids.text[0].as_py()!r} "
                f"and the data has {ids.text[0].as_py()!r}"
            )
        if not known.all():
            log.info(f"{name} describes {known.sum():,} of the data's {len(ids):,} ids")
        return self.matrix[positions] * known[:, None]


def read_features(path: Place, encoding: str | None = None) -> Features:
    with open_grid(path, least_width=2, encoding=encoding) as grid:
        if grid.width < 2:
            raise InputError(f"{path} needs a column of ids, and one for each feature")
        header, key = keyed_header(grid)
        body, key = grid.read(body_start(grid, header), range(grid.width)), key or 0
        names = header.fields if header else [f"column {n + 1}" for n in range(grid.width)]
        columns = [(names[n], typed_column(body, n)) for n in range(grid.width) if n != key]
        return encode(body.ids(key, "id"), columns, str(path))


def typed_column(body: Body, column: int, decimal: str | None = None) -> Any:
    """An array of numbers, or a list of text. A stray word among numbers is an error."""
    counts = body.columns[column].value_counts().to_pylist()
    # Prices and percentages are no categories either, and fail as numbers with their line.
    units = "$€£¥% \u00a0" * (len(counts) > MAX_AMOUNTS)
    words = [count["counts"] for count in counts if not is_value(count["values"].strip(units))]
    if len(words) <= 3 and sum(words) <= len(body.columns[column]) / 10:
        return parse_numbers(body, [column], decimal)[0]
    return body.columns[column].to_pylist()


def typed_series(column: Any) -> Any:
    if column.dtype.kind in "biuf":
        return column.to_numpy(float, na_value=np.nan)
    return column.astype(object).where(column.notna(), None).tolist()


def encode(ids: Any, columns: Sequence[tuple[str, Any]], name: str) -> Features:
    """Each column gets the same share of the variance, whatever its units or number of levels."""
    id_map, positions = IdMap.encode(ids)
    if len(id_map) < len(positions):
        twice = id_map.text[int(np.bincount(positions).argmax())].as_py()
        raise InputError(f"{name} describes the id {twice!r} more than once")
    parts, taken = [], []
    for label, column in columns:
        if isinstance(column, np.ndarray):
            part, kind = standardised(numbers(column, f"{name}: {label}", len(column))), "a number"
        else:
            part = indicators(column)
            kind = f"{part.shape[1]} levels"
        size = np.sqrt(np.sum(part**2, dtype=np.float64) / max(len(part), 1))
        if size > 0:
            parts.append((part / size).astype(np.float32))
        taken.append(
            f"{label} ({kind if size > 0 else 'left out: no value is shared, or all are'})"
        )
        if sum(part.shape[1] for part in parts) > MAX_FEATURES:
            raise InputError(f"{name} makes over {MAX_FEATURES:,} features; reduce them first")
    if not parts:
        raise InputError(f"{name} has no column that tells its ids apart and links any two")
    log.info(f"{name}: {', '.join(taken[:8])}{', ...' * (len(taken) > 8)}")
    return Features(id_map, np.hstack(parts)[np.argsort(positions)] / np.float32(len(parts) ** 0.5))


def standardised(values: NDArray[np.float64]) -> NDArray[Any]:
    known = values[~np.isnan(values)]
    if not len(known) or known.min() == known.max():
        return np.zeros((len(values), 1))
    return np.nan_to_num((values - known.mean()) / known.std())[:, None]


def indicators(entries: Sequence[Any]) -> NDArray[np.float32]:
    """A centred column for each category or tag that two ids or more have."""
    tags = [tags_of(entry) for entry in entries]
    counts = Counter(tag for own in tags for tag in own)
    common = sorted((tag for tag in counts if counts[tag] > 1), key=lambda t: (-counts[t], t))
    column_of = {tag: n for n, tag in enumerate(common[:MAX_LEVELS])}
    # Names, such as titles, are nearly all different, and the few that repeat do so by chance.
    if sum(counts[tag] for tag in column_of) < counts.total() / 10:
        column_of = {}
    matrix = np.zeros((len(tags), len(column_of)), np.float32)
    for row, own in enumerate(tags):
        matrix[row, [column_of[tag] for tag in own if tag in column_of]] = 1
    described = np.array([bool(own) for own in tags], bool)
    matrix[described] -= matrix[described].mean(axis=0) if described.any() else 0
    return matrix


def tags_of(entry: Any) -> set[str]:
    listed = isinstance(entry, list | tuple | set | frozenset | np.ndarray)
    tags = entry if listed else (spelling(entry) or "").split(TAG_SEPARATOR)
    spelled = map(level, tags)
    return {tag for tag in spelled if tag not in ("", "nan", "null")}
