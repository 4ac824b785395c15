"""Tables with holes, in memory: their numbers and labels, and the way back to their own kind."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import starmap
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from boxnorm.data.cells import LARGEST, Floats
from boxnorm.errors import InputError
from boxnorm.imputation.labels import with_labels
from boxnorm.io.columns import is_numeric_type
from boxnorm.io.diagnostics import likely_mark

NUMBERS = ("floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty")


@dataclass(frozen=True)
class Fills:
    """What to write into a table: `numbers` of the table's shape, and some columns' `labels`.

    Both are missing in every cell that stays as it is.
    """

    numbers: Floats
    labels: dict[int, pd.Categorical] = field(default_factory=dict)

    def given(self) -> NDArray[np.bool_]:
        given = ~np.isnan(self.numbers)
        for n, labels in self.labels.items():
            given[:, n] = labels.codes >= 0
        return given


class Table(ABC):
    """`values` has NaN in each hole, and all down a column that is not `numeric`.

    A `whole` column has a type that holds no fractions: integers or booleans. `left_out` has the
    reason for each column that its file, or the user, keeps out of the fit.
    """

    def __init__(
        self, names: Sequence[Any], height: int, columns: Sequence[Any], whole: Sequence[bool]
    ) -> None:
        """A column is None unless it holds numbers."""
        self.names = list(names) if names and all(isinstance(n, str) for n in names) else None
        self.numeric = np.array([column is not None for column in columns], bool)
        self.whole = np.array(whole, bool)
        self.left_out: dict[int, str] = {}
        self.keys = list(names)
        self.values: Floats = np.full((height, len(columns)), np.nan, order="F")
        for n in np.flatnonzero(self.numeric).tolist():
            self.values[:, n] = columns[n]
        if (too_large := np.abs(self.values) > LARGEST).any():
            i, n = np.argwhere(too_large)[0]
            raise InputError(
                f"the column {names[n] if names else int(n)!r} holds {self.values[i, n]} at "
                f"position {i}; values must be finite, and at most {LARGEST:g} in size"
            )

    @abstractmethod
    def filled(self, fills: Fills) -> Any:
        """A copy of the table as it came, with the fills in their cells."""

    @abstractmethod
    def entries(self, n: int) -> pd.Series:
        """Column n as the table holds it. Its holes are missing values."""

    def position(self, key: str | int) -> int:
        """Of a column, by its name or else its number: from 0, or as a flag's text from 1."""
        if key in self.keys:
            return self.keys.index(key)
        if isinstance(key, int) and key < len(self.numeric):
            return key
        if isinstance(key, str) and key.isdigit() and 0 < int(key) <= len(self.numeric):
            return int(key) - 1
        raise InputError(f"the table has no column {key!r}")

    def name(self, key: str | int) -> str:
        """How a report names a column."""
        if isinstance(key, str):
            return key
        return self.names[key] if self.names else f"column {key + 1}"

    def title(self, n: int) -> str:
        """How a message names a column."""
        return repr(self.names[n]) if self.names else str(n + 1)

    def index_named(self, name: str | int) -> pd.Series | None:
        """The rows' labels, if they go by a name that no column has."""
        return None

    def times(self, key: str | int) -> pd.Series:
        index = self.index_named(key)
        return self.entries(self.position(key)) if index is None else index

    def within_limits(self, estimates: Floats) -> Floats:
        """Held to what a hole's own mark says of it, as <0.01 does."""
        return estimates

    def leave_out(self, reasons: Mapping[int, str]) -> None:
        """These columns are neither filled nor learned from."""
        self.values[:, list(reasons)], self.numeric[list(reasons)] = np.nan, False
        self.left_out |= reasons

    def likely_mark(self) -> str | None:
        """Tells of a value such as -999 that lies far from the rest of its column."""
        for n in np.flatnonzero(self.numeric).tolist():
            if mark := likely_mark(self.values[:, n]):
                name = self.title(n)
                return f"{mark:.0f} lies far from the rest of column {name}, as a hole's mark would"
        return None


class ArrayTable(Table):
    """A NumPy array. One of objects may have columns of text."""

    def __init__(self, array: NDArray[Any]) -> None:
        self.array = array
        columns = list(array.T if array.dtype.kind in "biuf" else map(object_numbers, array.T))
        super().__init__([], len(array), columns, [False] * len(columns))

    def entries(self, n: int) -> pd.Series:
        return pd.Series(
            self.array[:, n], dtype=None if self.array.dtype.kind in "biuf" else object
        )

    def filled(self, fills: Fills) -> NDArray[Any]:
        copy = self.array.astype(object if fills.labels else self.array.dtype)
        given = ~np.isnan(fills.numbers)
        copy[given] = fills.numbers[given]
        for n, labels in fills.labels.items():
            copy[:, n] = with_labels(self.entries(n), labels)
        return copy


class PandasTable(Table):
    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame = frame
        series = [column for _, column in frame.items()]
        whole = [column.dtype.kind in "biu" or is_object_flags(column) for column in series]
        super().__init__(list(frame.columns), len(frame), list(map(series_numbers, series)), whole)

    def entries(self, n: int) -> pd.Series:
        return self.frame.iloc[:, n]

    def index_named(self, name: str | int) -> pd.Series | None:
        is_index = name in self.frame.index.names and name not in self.keys
        return self.frame.index.get_level_values(name).to_series() if is_index else None

    def filled(self, fills: Fills) -> pd.DataFrame:
        copy, estimates = self.frame.copy(), fills.numbers
        for n, labels in fills.labels.items():
            copy.isetitem(n, with_labels(self.entries(n), labels))
        for n in np.flatnonzero(~np.isnan(estimates).all(axis=0)).tolist():
            column, given = copy.iloc[:, n], ~np.isnan(estimates[:, n])
            new = estimates[given, n]
            if column.dtype.kind == "b" or is_object_flags(column):
                new = new > 0
            cells = column.array.copy()
            cells[given] = pd.array(new).astype(column.dtype)
            copy.isetitem(n, pd.Series(cells, copy.index, column.dtype))
        return copy


class ArrowTable(Table):
    def __init__(self, table: pa.Table) -> None:
        self.table = table
        types = table.schema.types
        whole = [pa.types.is_integer(kind) or pa.types.is_boolean(kind) for kind in types]
        columns = list(map(arrow_numbers, table.columns))
        super().__init__(table.column_names, len(table), columns, whole)

    def entries(self, n: int) -> pd.Series:
        return self.table.column(n).to_pandas()

    def filled(self, fills: Fills) -> Any:
        table = self.table
        for n, column in self._filled_columns(fills).items():
            table = table.set_column(n, table.field(n).with_type(column.type), column)
        return table

    def _filled_columns(self, fills: Fills) -> dict[int, pa.ChunkedArray]:
        columns, estimates = {}, fills.numbers
        for n, labels in fills.labels.items():
            new = pa.chunked_array([pa.array(with_labels(self.entries(n), labels))])
            columns[n] = new if self.numeric[n] else new.cast(self.table.field(n).type)
        for n in np.flatnonzero(~np.isnan(estimates).all(axis=0)).tolist():
            column, new = self.table.column(n), pa.array(estimates[:, n], from_pandas=True)
            if pa.types.is_null(column.type):
                column = column.cast(new.type)
            columns[n] = pc.coalesce(new.cast(column.type), column)
        return columns


class PolarsTable(ArrowTable):
    def __init__(self, frame: Any) -> None:
        self.frame = frame
        super().__init__(frame.to_arrow())

    def filled(self, fills: Fills) -> Any:
        def series(n: int, new: pa.ChunkedArray) -> Any:
            old = self.frame.to_series(n)
            made = type(old)(old.name, new)
            return made if self.numeric[n] else made.cast(str).cast(old.dtype)

        return self.frame.with_columns(starmap(series, self._filled_columns(fills).items()))


def frame_table(source: Any) -> Table | None:
    """The table in a frame of pandas, Arrow or Polars. None for anything else."""
    if isinstance(source, pd.DataFrame):
        return PandasTable(source)
    if isinstance(source, pa.Table):
        return ArrowTable(source)
    return (
        PolarsTable(source) if hasattr(source, "to_series") and hasattr(source, "width") else None
    )


def series_numbers(column: pd.Series) -> Floats | None:
    if column.dtype.kind in "biuf":
        return column.to_numpy(np.float64, na_value=np.nan)
    return object_numbers(column.to_numpy()) if column.dtype == object else None


def object_numbers(column: NDArray[Any]) -> Floats | None:
    holes = pd.isna(column)
    if pd.api.types.infer_dtype(column[~holes]) not in NUMBERS:
        return None
    return np.where(holes, np.nan, column).astype(np.float64)


def is_object_flags(column: pd.Series) -> bool:
    """pandas reads True and False with holes among them as objects."""
    return column.dtype == object and pd.api.types.infer_dtype(column) == "boolean"


def arrow_numbers(column: pa.ChunkedArray) -> Floats | None:
    if not (is_numeric_type(column.type) or pa.types.is_boolean(column.type)):
        return None
    return column.cast(pa.float64(), safe=False).to_numpy()
