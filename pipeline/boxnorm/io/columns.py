"""A table's columns as the file stores them, to be had as text or as numbers."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from boxnorm.data.cells import Floats
from boxnorm.data.frames import plain


class Columns:
    """`stored[n]` holds the chunks of column n. Their types may differ, as between Parquet parts.

    Indexing gives a column as text, which is made only when it is first asked for.
    """

    def __init__(self, stored: Sequence[Sequence[pa.Array]]) -> None:
        self.stored = stored
        self.height = sum(map(len, stored[0]))
        self._texts: dict[int, pa.ChunkedArray] = {}

    def __getitem__(self, n: int) -> pa.ChunkedArray:
        if n not in self._texts:
            self._texts[n] = pa.chunked_array(list(map(as_text, self.stored[n])), pa.string())
        return self._texts[n]

    def __iter__(self) -> Iterator[pa.ChunkedArray]:
        return (self[n] for n in range(len(self.stored)))

    def is_numeric(self, n: int) -> bool:
        """Whether the file itself types all of column n as numbers."""
        kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_null
        return all(any(is_kind(chunk.type) for is_kind in kinds) for chunk in self.stored[n])

    def numbers(self, n: int) -> Floats:
        """A column that `is_numeric`, with NaN for a null."""
        chunks = [chunk.cast(pa.float64(), safe=False) for chunk in self.stored[n]]
        return pa.chunked_array(chunks, pa.float64()).to_numpy()

    def filter(self, kept: NDArray[np.bool_]) -> "Columns":
        """The lines that are `kept`."""
        masks = np.split(kept, np.cumsum([len(chunk) for chunk in self.stored[0]])[:-1])
        return Columns([list(map(pa.Array.filter, chunks, masks)) for chunks in self.stored])


def as_text(column: pa.Array) -> pa.Array:
    """Text that gives back each number exactly. A null is empty, and a list is a|b|c."""
    if pa.types.is_string(column.type) and not column.null_count:
        return column
    column = plain(pa.chunked_array([column])).combine_chunks()
    if pa.types.is_list(column.type) and not pa.types.is_nested(column.type.value_type):
        column = pc.binary_join(column.cast(pa.list_(pa.string())), "|")
    elif pa.types.is_nested(column.type):
        column = pa.array([str(x) if x else None for x in column.to_pylist()], pa.string())
    elif pa.types.is_floating(column.type):
        column = floats_as_text(column.cast(pa.float64()).to_numpy(zero_copy_only=False))
    elif pa.types.is_binary(column.type) or pa.types.is_fixed_size_binary(column.type):
        column = pa.array([entry and spelled(entry) for entry in column.to_pylist()], pa.string())
    return column.cast(pa.string()).fill_null("")


def floats_as_text(values: np.ndarray) -> pa.Array:
    """Arrow gives large whole numbers an exponent, and they may be ids."""
    text = pa.array(values, from_pandas=True).cast(pa.string())
    large = (np.abs(values) >= 1e9) & (np.abs(values) < 2.0**53) & (values == np.rint(values))
    if not large.any():
        return text
    return pc.replace_with_mask(
        text, large, pa.array(values[large].astype(np.int64)).cast(pa.string())
    )


def spelled(entry: bytes) -> str:
    """Older writers keep text as bytes. Other bytes, such as a UUID's, are given in hexadecimal."""
    text = entry.decode(errors="surrogateescape")
    return text if text.isprintable() else entry.hex()
