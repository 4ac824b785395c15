"""Side features: a table of numbers, categories and tag lists, turned into centred columns."""

import logging
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from boxnorm.data.cells import Floats
from boxnorm.data.feature_encoding import Column, Encoding
from boxnorm.data.frames import as_pandas, has_index
from boxnorm.data.ids import UNKNOWN, IdMap
from boxnorm.errors import InputError
from boxnorm.io.headers import find_id_column, is_id_name
from boxnorm.io.numbers import is_value, parse_numbers
from boxnorm.io.table_reader import RawTable, open_reader
from boxnorm.storage.archive import Archive, ArchiveWriter
from boxnorm.storage.filesystem import Place

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger("boxnorm")

MAX_FEATURES = 4096
MAX_AMOUNTS = 20  # distinct ones, such as $5 and $10, that still pass for a category


@dataclass(frozen=True)
class Features:
    """Row i of `matrix` describes id i of `ids`. Rows have a mean squared length of 1.

    `encodings` has one for each column of the table, but a model before format 3 did not keep them.
    A table that has just been read also has those `columns`, and the `name` that it was given by.
    """

    ids: IdMap
    matrix: NDArray[np.float32]
    encodings: Sequence[Encoding] = ()
    columns: Sequence[Column] = ()
    name: str = ""

    @classmethod
    def of(cls, source: Any, name: str, encoding: str | None = None) -> "Features":
        """From a file or a frame. The ids are its index or, if it has none, one of its columns."""
        if isinstance(source, str | os.PathLike):
            return read_side_features(source, encoding)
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
        if not columns:
            raise InputError(f"{name} needs a column of ids, and one for each feature")
        return encode(source.index.to_numpy(), columns, name)

    def for_ids(self, ids: IdMap, name: str) -> NDArray[np.float32]:
        """A row for each of these ids. One that is not described gets the average, which is 0."""
        self.check_against(ids, name)
        return self.rows_for(ids)

    def check_against(self, ids: IdMap, name: str) -> None:
        """Refuse a table that is of no use for these ids, and say how well it covers them."""
        if not self.matrix.shape[1]:
            raise InputError(
                f"{self.name} has no column that tells its ids apart and links any two"
            )
        if self.columns:
            kinds = ", ".join(map(str, self.encodings[:8]))
            log.info(f"{self.name}: {kinds}{', ...' if self.encodings[8:] else ''}")
        positions = self.ids.positions(ids.text)
        known = positions != UNKNOWN
        if not known.any():
            raise InputError(
                f"{name} describes none of the data's ids: it has {self.ids.text[0].as_py()!r} "
                f"and the data has {ids.text[0].as_py()!r}"
            )
        if not known.all():
            log.info(f"{name} describes {known.sum():,} of the data's {len(ids):,} ids")

    def rows_for(self, ids: IdMap) -> NDArray[np.float32]:
        """As `for_ids`, with no checks or remarks."""
        positions = self.ids.positions(ids.text)
        return self.matrix[positions] * (positions != UNKNOWN)[:, None]

    def write(self, writer: ArchiveWriter, name: str) -> list[dict[str, Any]]:
        """Write the arrays under this name, and return the encodings as JSON can hold them."""
        writer.write(f"{name}/ids", self.ids.labels)
        writer.write(f"{name}/matrix", self.matrix)
        return list(map(asdict, self.encodings))

    @classmethod
    def read(cls, archive: Archive, name: str, encodings: Sequence[dict[str, Any]]) -> "Features":
        ids, matrix = archive.read(f"{name}/ids"), archive.read(f"{name}/matrix")
        return cls(IdMap(ids), matrix, [Encoding(**one) for one in encodings])

    def updated(self, table: "Features") -> "Features":
        """These features, with those of a new table's ids added or replaced.

        A table of all these ids takes their place, and so does one of most with other columns.
        """
        kept = table.ids.positions(self.ids.text) == UNKNOWN
        if not kept.any():
            return table
        given = {one.name.lower(): n for n, one in enumerate(table.encodings)}
        used = [one for one in self.encodings if one.center]
        known = {one.name.lower() for one in self.encodings}
        if not (used and {one.name.lower() for one in used} <= given.keys() <= known):
            if kept.mean() < 0.5:
                return table
            wanted = ", ".join(one.name for one in used)
            advice = f"give the columns {wanted}, or" if used else "this older model needs"
            raise InputError(f"{table.name} cannot be merged: {advice} a table of all the ids")
        is_new = self.ids.positions(table.ids.text) == UNKNOWN
        ids = self.ids.including(IdMap(table.ids.labels[is_new])) if is_new.any() else self.ids
        matrix = np.empty((len(ids), self.matrix.shape[1]), np.float32)
        matrix[ids.positions(self.ids.text)] = self.matrix
        columns = [table.columns[given[one.name.lower()]] for one in used]
        matrix[ids.positions(table.ids.text)] = matrix_of(used, columns)
        return Features(ids, matrix, self.encodings)


def read_side_features(path: Place, encoding: str | None = None) -> Features:
    with open_reader(path, least_width=2, encoding=encoding) as reader:
        if reader.width < 2:
            raise InputError(f"{path} needs a column of ids, and one for each feature")
        key = find_id_column(reader) or 0
        table = reader.read()
        names = reader.names or [f"column {n + 1}" for n in range(reader.width)]
        columns = [(names[n], typed_column(table, n)) for n in range(reader.width) if n != key]
        return encode(table.ids(key, "id"), columns, str(path))


def typed_column(table: RawTable, column: int, decimal: str | None = None) -> Floats | list[str]:
    """An array of numbers, or a list of text. A stray word among numbers is an error."""
    if table.is_numeric(column):
        return parse_numbers(table, [column], decimal)[0]
    counts = table[column].value_counts().to_pylist()
    # Prices and percentages are no categories either, and fail as numbers with their line.
    units = "$€£¥% \u00a0" if len(counts) > MAX_AMOUNTS else ""
    words = [count["counts"] for count in counts if not is_value(count["values"].strip(units))]
    if len(words) <= 3 and sum(words) <= len(table[column]) / 10:
        return parse_numbers(table, [column], decimal)[0]
    return table[column].to_pylist()


def typed_series(column: "pd.Series") -> Column:
    """An array of numbers, or a list of anything else with None where it is missing."""
    if column.dtype.kind in "biuf":
        return column.to_numpy(float, na_value=np.nan)
    return column.astype(object).where(column.notna(), None).tolist()


def encode(ids: Any, columns: Sequence[tuple[str, Column]], name: str) -> Features:
    """Each column gets the same share of the variance, whatever its units or number of levels."""
    id_map, positions = IdMap.encode(ids)
    if len(id_map) < len(positions):
        twice = id_map.text[int(np.bincount(positions).argmax())].as_py()
        raise InputError(f"{name} describes the id {twice!r} more than once")
    order = np.argsort(positions)
    ordered = [
        column[order] if isinstance(column, np.ndarray) else [column[n] for n in order]
        for _, column in columns
    ]
    encodings = list(map(Encoding.fitted, (label for label, _ in columns), ordered))
    if sum(len(encoding.center) for encoding in encodings) > MAX_FEATURES:
        raise InputError(f"{name} makes over {MAX_FEATURES:,} features; reduce them first")
    return Features(id_map, matrix_of(encodings, ordered), encodings, ordered, name)


def matrix_of(encodings: Sequence[Encoding], columns: Sequence[Column]) -> NDArray[np.float32]:
    parts = [encoding(column) for encoding, column in zip(encodings, columns, strict=True)]
    used = sum(1 for part in parts if part.size)
    return np.hstack(parts) / np.float32(max(used, 1) ** 0.5)


Tables = tuple[Features | None, Features | None]  # of the rows, and of the columns


def tables_of(rows: Any, cols: Any, encoding: str | None = None) -> Tables:
    """From the files or frames that the user gave, if any."""
    return (
        None if rows is None else Features.of(rows, "row_features", encoding),
        None if cols is None else Features.of(cols, "col_features", encoding),
    )
