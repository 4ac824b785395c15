"""Observed cells in memory, in any order, and the ways in from Python objects."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.sparse import csr_array, issparse, vstack

from boxnorm.data import frames
from boxnorm.data.choice_sets import ChoiceSets
from boxnorm.data.ids import UNKNOWN, IdMap
from boxnorm.data.schema import Schema
from boxnorm.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

Floats = NDArray[np.float64]
Features: TypeAlias = Floats | csr_array  # a row for each example

LARGEST = 1e100  # far above any measurement, and low enough for sums of squares to stay finite


@dataclass(frozen=True)
class Cells:
    """Measurement t says that row `rows[t]` and column `cols[t]` hold `values[t]`.

    A NaN value is missing. The same cell may be measured more than once.

    Examples for many tasks take the same form: the row is the task, the column counts the task's
    examples, and each has a row of `features`, which `schema` describes. The lines of a choice set
    share a column.
    """

    row_ids: IdMap
    col_ids: IdMap
    rows: NDArray[np.int32]
    cols: NDArray[np.int32]
    values: Floats
    weights: Floats | None = None
    times: Floats | None = None
    features: Features | None = None
    schema: Schema | None = None

    @classmethod
    def from_ids(
        cls,
        rows: Any,
        cols: Any,
        values: Any,
        weights: Any = None,
        names: Sequence[str | None] = (None, None),
    ) -> "Cells":
        """Cells from a column of row ids, a column of column ids, and their values."""
        (row_ids, row_codes), (col_ids, col_codes) = map(IdMap.encode, (rows, cols), names)
        cells = cls(row_ids, col_ids, row_codes, col_codes, numbers(values, "y", len(row_codes)))
        return cells.weighted(weights)

    @classmethod
    def from_sparse(cls, matrix: Any, weights: Any = None) -> "Cells":
        """The stored entries of a SciPy sparse matrix, zeros too. Ids count from 0."""
        if matrix.ndim != 2:
            raise InputError(f"a sparse matrix needs two dimensions; got shape {matrix.shape}")
        entries = matrix.tocoo()
        row_ids, col_ids = (IdMap(np.arange(size)) for size in entries.shape)
        rows, cols = (index.astype(np.int32, copy=False) for index in (entries.row, entries.col))
        values = numbers(entries.data, "the matrix", len(rows))
        return cls(row_ids, col_ids, rows, cols, values).weighted(weights)

    @classmethod
    def from_examples(
        cls,
        tasks: Any,
        features: Features,
        values: Any,
        weights: Any,
        schema: Schema,
        sets: Any = None,
    ) -> "Cells":
        """Examples from a column of task labels. Each task's are numbered in the order given.

        For choices, `sets` labels each line's set within its task, and a set has one number.
        """
        task_ids, rows = IdMap.encode(tasks)
        check_labels(rows, features)
        values = numbers(values, "y", len(rows))
        choice_sets = None if sets is None else ChoiceSets.of(task_ids, rows, sets)
        cols = numbered(rows if choice_sets is None else rows[choice_sets.firsts])
        if choice_sets is not None:
            cols, values = cols[choice_sets.owner], choice_sets.checked_choices(values)
        col_ids = IdMap(np.arange(cols.max(initial=-1) + 1))
        cells = cls(task_ids, col_ids, rows, cols, values, features=features, schema=schema)
        cells = cells.weighted(weights)
        if choice_sets is not None and cells.weights is not None:
            choice_sets.check_weights(cells.weights)
        return cells

    @classmethod
    def concatenated(cls, parts: Sequence["Cells"]) -> "Cells":
        """All the parts' measurements. Beside some with weights, the others have weight 1.

        Times are kept only if all the parts have them.
        """
        if len(parts) == 1:
            return parts[0]
        if any(part.weights is not None for part in parts):
            parts = [p if p.weights is not None else p.weighted(np.ones(len(p))) for p in parts]
        row_ids = reduce(IdMap.including, (part.row_ids for part in parts))
        col_ids = reduce(IdMap.including, (part.col_ids for part in parts))
        columns = [part.under(row_ids, col_ids).columns() for part in parts]
        return cls(row_ids, col_ids, **concatenate_columns(columns))

    def followed_by(self, more: "Cells") -> "Cells":
        """These examples and more, each task's numbered on."""
        both = Cells.concatenated([self, more])
        assert both.features is not None and self.schema is not None
        sets = np.append(self.cols, more.cols + len(self.col_ids))
        return Cells.from_examples(
            both.row_ids.labels[both.rows],
            both.features,
            both.values,
            both.weights,
            self.schema,
            sets if self.schema.choice_set else None,
        )

    def __len__(self) -> int:
        return len(self.values)

    @property
    def width(self) -> int:
        """How many numbers each measurement brings."""
        return 1 if self.features is None else max(self.features.size // max(len(self), 1), 1)

    @property
    def has_times(self) -> bool:
        return self.times is not None

    def timed(self, times: Any) -> "Cells":
        """With a time for each measurement: numbers, dates, or ISO dates as text."""
        if times is None:
            return self
        times = numbers(as_seconds(times), "times", len(self))
        if (missing := np.isnan(times) & is_observed(self.values, self.weights)).any():
            raise InputError(f"times has no time at position {missing.argmax()}")
        return replace(self, times=times)

    def weighted(self, weights: Any) -> "Cells":
        if weights is None:
            return self
        weights = numbers(weights, "sample_weight", len(self))
        if not np.all(weights >= 0):
            raise InputError("sample_weight must hold numbers that are at least 0")
        return replace(self, weights=weights)

    def take(self, which: NDArray[Any]) -> "Cells":
        """Some of the measurements, by mask or position. The id maps stay whole."""
        return replace(self, **{name: column[which] for name, column in self.columns().items()})

    def under(self, row_ids: IdMap, col_ids: IdMap) -> "Cells":
        """The same measurements under other id maps, where an id may be `UNKNOWN`."""
        rows = row_ids.positions(self.row_ids.text)[self.rows]
        cols = col_ids.positions(self.col_ids.text)[self.cols]
        return replace(self, row_ids=row_ids, col_ids=col_ids, rows=rows, cols=cols)

    def known_to(self, row_ids: IdMap, col_ids: IdMap) -> "Cells":
        """Under other id maps, the measurements whose row and column are both in them."""
        cells = self.under(row_ids, col_ids)
        return cells.take((cells.rows != UNKNOWN) & (cells.cols != UNKNOWN))

    def labels(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """Each measurement's row id, and its column id."""
        return self.row_ids.labels[self.rows], self.col_ids.labels[self.cols]

    def places(self) -> NDArray[np.int64]:
        """Each measurement's cell, as its position in the matrix when that is read row by row."""
        return self.rows.astype(np.int64) * len(self.col_ids) + self.cols

    def columns(self) -> dict[str, Any]:
        names = ("rows", "cols", "values", "weights", "times", "features")
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    def observed(self) -> "Cells":
        """The measurements that have a value, and a weight above zero."""
        known = is_observed(self.values, self.weights)
        return self if known.all() else self.take(known)


def numbered(tasks: NDArray[Any]) -> NDArray[Any]:
    """How many earlier entries have the same task."""
    counts, places = np.bincount(tasks), np.empty_like(tasks)
    starts = np.repeat(counts.cumsum() - counts, counts)
    places[np.argsort(tasks, kind="stable")] = np.arange(len(tasks)) - starts
    return places


def concatenate_columns(parts: Sequence[dict[str, NDArray[Any]]]) -> dict[str, Any]:
    """End to end, each array that all the parts have."""
    shared = [name for name in parts[0] if all(name in part for part in parts)]
    return {name: concatenate([part[name] for part in parts]) for name in shared}


def concatenate(arrays: Sequence[Any]) -> Any:
    """It is sparse if any of them is."""
    if any(map(issparse, arrays)):
        return vstack([csr_array(array) for array in arrays], "csr")
    return np.concatenate(arrays)


def is_observed(values: Floats, weights: Floats | None) -> NDArray[np.bool_]:
    return ~np.isnan(values) if weights is None else ~np.isnan(values) & (weights > 0)


def column_names(pairs: Any) -> list[str | None]:
    return [
        name if isinstance(name, str) else None for name in frames.column_names(pairs) or [0, 1]
    ]


def id_columns(pairs: Any, names: Sequence[str | None] = ()) -> tuple[Any, Any]:
    """The two id columns of a frame, array or list of pairs: by their `names`, or in order.

    Of two columns, one known name settles both.
    """
    pairs = frames.computed(pairs)
    if not hasattr(pairs, "shape"):
        pairs = np.array(pairs, dtype=object)
    own = [name and name.lower() for name in column_names(pairs)]
    wanted = [name.lower() for name in names if name]
    row, col = 0, 1
    if len(set(wanted)) == 2 and all(own.count(name) == 1 for name in wanted):
        row, col = map(own.index, wanted)
    elif len(pairs.shape) != 2 or pairs.shape[1] != 2:
        raise InputError(
            f"X must have two columns, of row and column ids; got shape {pairs.shape}. "
            "Values or counts go in y"
        )
    elif len(set(wanted)) == 2 and (own[0] == wanted[1] or own[1] == wanted[0]):
        row, col = 1, 0
    if isinstance(pairs, pa.Table):
        return pairs.column(row), pairs.column(col)
    table = getattr(pairs, "iloc", pairs)
    return table[:, row], table[:, col]


def check_labels(tasks: NDArray[Any], features: Features) -> None:
    if len(tasks) != features.shape[0]:
        raise InputError(
            f"task must hold {features.shape[0]} labels, one per example; got {len(tasks)}"
        )


def as_seconds(times: Any) -> Any:
    """Dates as seconds since 1970, in UTC unless they have a zone. Numbers stay as they are."""
    import pandas as pd

    column = pd.Series(np.ravel(frames.as_pandas(times))).infer_objects()
    if pd.api.types.is_numeric_dtype(column):
        return column
    try:
        return iso_seconds(column)
    except (TypeError, ValueError):
        raise InputError("times must hold numbers, or dates such as 2024-05-31") from None


def iso_seconds(column: "pd.Series", errors: Literal["raise", "coerce"] = "raise") -> "pd.Series":
    """Dates, or ISO dates as text, as seconds since 1970. With "coerce", anything else is NaN."""
    import pandas as pd

    dates = pd.to_datetime(column, format="ISO8601", utc=True, errors=errors)
    return (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds()


def numbers(values: Any, name: str, length: int) -> Floats:
    """A checked vector of floats. NaN passes; infinity does not."""
    values = frames.as_pandas(values)
    if getattr(getattr(values, "dtype", None), "kind", None) == "M":
        raise InputError(f"{name} must hold numbers, and holds dates; those go in `times`")
    try:
        array = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers: {error}") from None
    if array.shape not in ((length,), (length, 1)):
        raise InputError(
            f"{name} must hold {length} numbers, one per cell; got shape {array.shape}"
        )
    array = array.reshape(length)
    if np.fmax.reduce(array, initial=0) > LARGEST or np.fmin.reduce(array, initial=0) < -LARGEST:
        wild = np.argmax(np.abs(array) > LARGEST)
        raise InputError(
            f"{name} holds {array[wild]} at position {wild}; "
            f"values must be finite, and at most {LARGEST:g} in size"
        )
    return array
