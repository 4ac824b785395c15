"""Arrow columns of any type, as text or as numbers."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from boxnorm.data.frames import plain


def is_numeric_type(kind: pa.DataType) -> bool:
    """A column with nothing but nulls counts as one of numbers."""
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_null
    return any(test(kind) for test in tests)


def is_empty(texts: pa.Array | pa.ChunkedArray) -> NDArray[np.bool_]:
    return pc.binary_length(texts).to_numpy() == 0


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
        column = pa.array(
            [entry and bytes_as_text(entry) for entry in column.to_pylist()], pa.string()
        )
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


def bytes_as_text(entry: bytes) -> str:
    """Older writers keep text as bytes. Other bytes, such as a UUID's, are given in hexadecimal."""
    text = entry.decode(errors="surrogateescape")
    return text if text.isprintable() else entry.hex()
