"""Ids are labels: 7 and "7" are one id, and "007" is another."""

import re
from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from boxnorm.compiling import jit
from boxnorm.data.frames import computed, plain
from boxnorm.errors import InputError

UNKNOWN = -1
LONG_TABLE = 1 << 22  # a span of numbers up to which an entry for each always beats hashing
FEW = 1000  # labels for each id that is looked up, from which bisection beats hashing
LONG_DATE = r"^(\d{4}-\d\d-\d\d(?: \d\d:\d\d:\d\d)??)(?: 00:00:00)?(?:\.0+)?$"
TIMESTAMP = r"^(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d)\.0{3,9}$"  # as Arrow spells a whole second
THROUGH_FLOAT = r"^(-?[0-9]+)\.0$"

Labels: TypeAlias = NDArray[np.int64] | pa.Array


@dataclass(frozen=True)
class IdMap:
    """The ids of one side of a matrix, in the order of its rows or columns.

    `labels` holds whole numbers if the ids came as such, and text otherwise. The order is by length
    and then by spelling, which sorts numbers by size and does not depend on how the data came.
    `name` is that of the column that they came from.
    """

    labels: NDArray[Any]
    name: str | None = None

    @classmethod
    def encode(cls, ids: Any, name: str | None = None) -> tuple["IdMap", NDArray[np.int32]]:
        """The map of the distinct ids, and the position of each id in it."""
        ids = as_labels(ids)
        if isinstance(ids, np.ndarray) and (distinct := close_together(ids)) is not None:
            id_map = cls(distinct, name)
            return id_map, id_map.positions(ids)
        distinct, codes = factorize(ids)
        id_map, positions = cls.of_distinct(distinct, name)
        return id_map, positions[codes]

    @classmethod
    def of_distinct(cls, ids: pa.Array, name: str | None) -> tuple["IdMap", NDArray[np.int32]]:
        """As `encode`, where no id comes twice."""
        if (numbers := as_counts(ids)) is not None:
            order = np.argsort(numbers)
        else:
            text = ids.cast(pa.string())
            keys = pa.table({"length": pc.binary_length(text), "text": text})
            by = [("length", "ascending"), ("text", "ascending")]
            order = pc.sort_indices(keys, by).to_numpy()
        positions = np.empty(len(order), np.int32)
        positions[order] = np.arange(len(order))
        return cls(ids.take(order).to_numpy(zero_copy_only=False), name), positions

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def text(self) -> pa.Array:
        return pa.array(as_labels(self.labels)).cast(pa.string())

    @cached_property
    def numbers(self) -> NDArray[np.int64] | None:
        """The labels as rising whole numbers, if that is what they spell."""
        return as_counts(pa.array(as_labels(self.labels))) if len(self) else None

    @cached_property
    def plain(self) -> pa.Array:
        """The labels as an answer gives them: whole numbers if all of them are, and else text."""
        numbers = self.labels if self.labels.dtype.kind in "iu" else self.numbers
        return self.text if numbers is None else pa.array(numbers)

    @cached_property
    def _table(self) -> NDArray[np.int32] | None:
        """The position of each whole number from the first label on, if the labels lie close."""
        numbers = self.numbers
        if numbers is None or numbers[-1] - numbers[0] > max(16 * len(numbers), LONG_TABLE):
            return None
        table = np.full(numbers[-1] - numbers[0] + 1, UNKNOWN, np.int32)
        table[numbers - numbers[0]] = np.arange(len(numbers))
        return table

    def positions(self, ids: Any) -> NDArray[np.int32]:
        """The position of each id, or `UNKNOWN`. For a few, the map's size costs nothing."""
        ids, numbers = as_labels(ids), self.numbers
        if isinstance(ids, np.ndarray) and numbers is not None and self._table is not None:
            return look_up(self._table, numbers[0], ids, np.empty(len(ids), np.int32))
        distinct, codes = factorize(ids)
        if numbers is not None and (wanted := as_counts(distinct)) is not None:
            nearest = np.searchsorted(numbers[:-1], wanted).astype(np.int32)
            return np.where(numbers[nearest] == wanted, nearest, UNKNOWN)[codes]
        text = distinct.cast(pa.string())
        found = self._positions_of_text(text)
        if (unknown := found == UNKNOWN).any():  # an array's dates are spelled with no spare zeros
            short = pc.replace_substring_regex(text, LONG_DATE, r"\1")
            if self._short_dates is not None:
                by_date = pc.index_in(short, value_set=self._short_dates).fill_null(UNKNOWN)
                found = np.where(unknown, by_date.to_numpy(), found)
            elif not short.equals(text):
                found = np.where(unknown, self._positions_of_text(short), found)
        return found[codes]

    @cached_property
    def _short_dates(self) -> pa.Array | None:
        """The labels with no spare zeros, if they came as timestamps, which have some."""
        if not (len(self) and re.match(TIMESTAMP, str(self.labels[0]))):
            return None
        return pc.replace_substring_regex(self.text, LONG_DATE, r"\1")

    def positions_of_all(self, other: "IdMap") -> NDArray[np.int32]:
        """The position of each of another map's ids. Whole numbers are not spelled out for it."""
        if other is self:
            return np.arange(len(self), dtype=np.int32)
        return self.positions(other.labels if other.labels.dtype.kind == "i" else other.text)

    def _positions_of_text(self, text: pa.Array) -> NDArray[np.int32]:
        if len(text) * FEW < len(self):
            return np.array(list(map(self._position_of, text.to_pylist())), np.int32)
        found = pc.index_in(text, value_set=self.text)
        if found.null_count:  # an id that has been through a column of floats gains a ".0"
            bare, known = (
                pc.replace_substring_regex(t, THROUGH_FLOAT, r"\1") for t in (text, self.text)
            )
            found = pc.coalesce(found, pc.index_in(bare, value_set=known))
        return found.fill_null(UNKNOWN).to_numpy()

    def _position_of(self, label: str) -> int:
        """By bisection, which spares hashing all the labels for the sake of a few."""

        def order(text: str) -> tuple[int, bytes]:
            return len(encoded := text.encode()), encoded

        bare = re.sub(THROUGH_FLOAT, r"\1", label)
        with_point = [f"{bare}.0"] if re.match(THROUGH_FLOAT, f"{bare}.0") else []
        for text in (label, bare, *with_point):
            at = bisect_left(self.text, order(text), key=lambda own: order(own.as_py()))
            if at < len(self) and self.text[at].as_py() == text:
                return at
        return UNKNOWN

    def including(self, other: "IdMap") -> "IdMap":
        """The map of the ids in either."""
        if self.labels.dtype == other.labels.dtype:
            return self.encode(np.concatenate([self.labels, other.labels]), self.name)[0]
        return self.encode(pa.concat_arrays([self.text, other.text]), self.name)[0]


def positions_of(ids: IdMap, among: IdMap) -> NDArray[np.int32]:
    """Where each of the ids is in the other map, for two maps of which one includes the other."""
    if len(ids) == len(among):
        return np.arange(len(ids), dtype=np.int32)
    return among.positions_of_all(ids)


def with_short_dates(ids: pa.ChunkedArray) -> pa.ChunkedArray:
    """Ids that came as timestamps, without the fractions of a second if those are 0, and without
    the time of day if it is always midnight."""
    if not (pa.types.is_string(ids.type) and len(ids) and re.match(TIMESTAMP, str(ids[0]))):
        return ids
    is_daily = pc.all(pc.match_substring_regex(ids, r" 00:00:00\.0+$")).as_py()
    return pc.replace_substring_regex(ids, LONG_DATE if is_daily else TIMESTAMP, r"\1")


def sorted_unique(numbers: NDArray[Any]) -> NDArray[Any]:
    """As `np.unique`, whose hash table is many times slower where most whole numbers differ."""
    rising = np.sort(numbers, axis=None)
    return np.delete(rising, np.flatnonzero(rising[1:] == rising[:-1]))


def close_together(ids: NDArray[np.int64]) -> NDArray[np.int64] | None:
    """The distinct numbers in order, unless they are negative or lie far apart."""
    if not len(ids):
        return None
    low, high = extremes(ids)
    if low < 0 or high - low > max(len(ids), LONG_TABLE):
        return None
    return np.flatnonzero(mark(ids, low, high)) + low


def as_counts(ids: pa.Array) -> NDArray[np.int64] | None:
    """The ids as numbers, if each is the usual spelling of a whole number from 0 up."""
    if pa.types.is_string(ids.type):
        if not pc.all(pc.ascii_is_decimal(ids)).as_py():
            return None
        lengths = pc.binary_length(ids).to_numpy()
        if lengths.max() > 18 or lengths[np.asarray(pc.starts_with(ids, "0"))].max(initial=1) > 1:
            return None
    numbers = ids.cast(pa.int64(), safe=False).to_numpy()
    return numbers if numbers.min(initial=0) >= 0 else None


def factorize(ids: Labels) -> tuple[pa.Array, NDArray[np.int32]]:
    """The distinct ids, and for each id its place among them."""
    encoded = (pa.array(ids) if isinstance(ids, np.ndarray) else ids).dictionary_encode()
    return encoded.dictionary, encoded.indices.to_numpy()


def as_labels(ids: Any) -> Labels:
    """Any column of ids as whole numbers in NumPy or, if int64 cannot hold them, in Arrow."""
    if isinstance(ids, np.ndarray) and ids.dtype.kind == "T":
        ids = ids.astype(object)
    elif isinstance(getattr(ids, "dtype", None), np.dtype) and ids.dtype.kind in "iuf":
        ids = np.asarray(ids)
        if ids.ndim != 1:
            raise InputError(f"ids must be one column; got shape {ids.shape}")
        return of_numbers(ids)
    try:
        array = computed(ids)
        if not isinstance(array, pa.ChunkedArray):
            array = pa.chunked_array(pa.array(array, from_pandas=True))
    except (pa.ArrowException, OverflowError):  # numbers among text, or numbers past 64 bits
        array = pa.chunked_array([[spelling(label) for label in ids]], pa.string())
    array = plain(array)
    if array.null_count:
        raise missing(pc.index(array.is_null(), True))
    if pa.types.is_floating(array.type) or pa.types.is_integer(array.type):
        return of_numbers(array.to_numpy())
    text = array.cast(pa.string())
    return text.chunk(0) if text.num_chunks == 1 else text.combine_chunks()


def of_numbers(ids: NDArray[Any]) -> Labels:
    """Whole floats are integers that shared an array with fractions."""
    if ids.dtype.kind != "f":
        huge = ids.dtype == np.uint64 and ids.max(initial=0) >= 1 << 63
        return pa.array(ids) if huge else ids.astype(np.int64, copy=False)
    exact = 2.0 ** (np.finfo(ids.dtype).nmant + 1)
    whole = np.empty(len(ids), np.int64)
    if truncate(ids.astype(np.float64, copy=False), exact, whole):
        return whole
    if np.isnan(ids).any():
        raise missing(np.isnan(ids).argmax())
    if np.abs(ids).max() >= exact:
        raise InputError(
            f"ids as large as {np.abs(ids).max():.0f} lose digits as {ids.dtype}; "
            "pass them as integers or text"
        )
    return pa.array([spelling(label) for label in ids], pa.string())


def missing(position: Any) -> InputError:
    return InputError(f"the id at position {position} is missing")


def spelling(label: Any) -> str | None:
    if label is None or (isinstance(label, Real) and label != label):
        return None
    whole = isinstance(label, float | np.floating) and label.is_integer()
    return str(int(label)) if whole else str(label)


@jit()
def truncate(ids: NDArray[np.float64], bound: float, whole: NDArray[np.int64]) -> bool:
    """Fills `whole`, if each float is a whole number below `bound` in size."""
    for t in range(len(ids)):
        if not abs(ids[t]) < bound:
            return False
        whole[t] = np.int64(ids[t])
        if whole[t] != ids[t]:
            return False
    return True


@jit()
def extremes(ids: NDArray[np.int64]) -> tuple[int, int]:
    low = high = ids[0]
    for t in range(len(ids)):
        low, high = min(low, ids[t]), max(high, ids[t])
    return low, high


@jit()
def mark(ids: NDArray[np.int64], low: int, high: int) -> NDArray[np.bool_]:
    seen = np.zeros(high - low + 1, np.bool_)
    for t in range(len(ids)):
        seen[np.uint64(ids[t] - low)] = True
    return seen


@jit()
def look_up(
    table: NDArray[np.int32], first: int, ids: NDArray[np.int64], found: NDArray[np.int32]
) -> NDArray[np.int32]:
    for t in range(len(ids)):
        place = np.uint64(ids[t] - first)
        found[t] = table[place] if place < np.uint64(len(table)) else UNKNOWN
    return found
