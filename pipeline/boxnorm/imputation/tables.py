"""Tables with holes, in memory: their numbers as one matrix, and the way back to their own kind."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from boxnorm.data.cells import LARGEST, Floats
from boxnorm.errors import InputError
from boxnorm.io.columns import is_numeric_type
from boxnorm.io.diagnostics import likely_mark

log = logging.getLogger("boxnorm")

NUMBERS = ("floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty")


class Table(ABC):
    """`values` has NaN in each hole, and all down a column that is not `numeric`.

    A `whole` column has a type that holds no fractions: integers or booleans.
    """

    def __init__(
        self, names: Sequence[Any], height: int, columns: Sequence[Any], whole: Sequence[bool]
    ) -> None:
        """A column is None unless it holds numbers."""
        self.names = list(names) if names and all(isinstance(n, str) for n in names) else None
        self.numeric = np.array([column is not None for column in columns], bool)
        self.whole = np.array(whole, bool)
        self.left_out = {n: "text" for n, column in enumerate(columns) if column is None}
        self.values: Floats = np.full((height, len(columns)), np.nan)
        for n in np.flatnonzero(self.numeric).tolist():
            self.values[:, n] = columns[n]
        if (too_large := np.abs(self.values) > LARGEST).any():
            i, n = np.argwhere(too_large)[0]
            raise InputError(
                f"the column {names[n] if names else int(n)!r} holds {self.values[i, n]} at "
                f"position {i}; values must be finite, and at most {LARGEST:g} in size"
            )

    @abstractmethod
    def filled(self, estimates: Floats) -> Any:
        """A copy of the table as it came, with the estimates that are not NaN in their cells."""

    @abstractmethod
    def blank_counts(self) -> Sequence[int]:
        """Each column's empty cells, be it one of numbers or not."""

    def within_limits(self, estimates: Floats) -> Floats:
        """Held to what a hole's own mark says of it, as <0.01 does."""
        return estimates

    def leave_out(self, reasons: Mapping[int, str]) -> None:
        """These columns are neither filled nor learned from."""
        self.values[:, list(reasons)], self.numeric[list(reasons)] = np.nan, False
        self.left_out |= reasons

    def count_holes(self) -> NDArray[np.int64]:
        return np.where(self.numeric, np.isnan(self.values).sum(axis=0), self.blank_counts())

    def likely_mark(self) -> str | None:
        """Tells of a value such as -999 that lies far from the rest of its column."""
        for n in np.flatnonzero(self.numeric).tolist():
            if mark := likely_mark(self.values[:, n]):
                name = repr(self.names[n]) if self.names else n + 1
                return f"{mark:.0f} lies far from the rest of column {name}, as a hole's mark would"
        return None


class ArrayTable(Table):
    """A NumPy array. One of objects may have columns of text."""

    def __init__(self, array: NDArray[Any]) -> None:
        self.array = array
        columns = list(array.T if array.dtype.kind in "biuf" else map(object_numbers, array.T))
        super().__init__([], len(array), columns, [False] * len(columns))

    def blank_counts(self) -> Sequence[int]:
        return pd.isna(self.array).sum(axis=0).tolist()

    def filled(self, estimates: Floats) -> NDArray[Any]:
        copy, given = self.array.copy(), ~np.isnan(estimates)
        copy[given] = estimates[given]
        return copy


class PandasTable(Table):
    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame = frame
        series = [column for _, column in frame.items()]
        whole = [column.dtype.kind in "biu" or is_object_flags(column) for column in series]
        super().__init__(list(frame.columns), len(frame), list(map(series_numbers, series)), whole)

    def blank_counts(self) -> Sequence[int]:
        return self.frame.isna().sum().tolist()

    def filled(self, estimates: Floats) -> pd.DataFrame:
        copy = self.frame.copy()
        for n in np.flatnonzero(~np.isnan(estimates).all(axis=0)):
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

    def blank_counts(self) -> Sequence[int]:
        return [column.null_count for column in self.table.columns]

    def filled(self, estimates: Floats) -> Any:
        table = self.table
        for n, column in self._filled_columns(estimates).items():
            table = table.set_column(n, table.field(n).with_type(column.type), column)
        return table

    def _filled_columns(self, estimates: Floats) -> dict[int, pa.ChunkedArray]:
        columns = {}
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

    def filled(self, estimates: Floats) -> Any:
        series = type(self.frame.to_series())
        columns = self._filled_columns(estimates).items()
        return self.frame.with_columns(series(self.frame.columns[n], new) for n, new in columns)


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
    numbers = object_numbers(column.to_numpy()) if column.dtype == object else None
    if numbers is None and column.dtype.kind == "O" and column.hasnans:
        parsed = pd.to_numeric(column.dropna()[:100].astype(str), errors="coerce")
        if parsed.notna().mean() > 0.5:
            log.warning(
                f"the column {column.name!r} holds its numbers as text, so it is not filled"
            )
    return numbers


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
