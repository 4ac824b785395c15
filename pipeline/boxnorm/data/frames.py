"""Frames and columns of other libraries: Polars, Arrow and Dask, none of which is imported."""

from contextlib import suppress
from typing import Any

import pyarrow as pa


def computed(data: Any) -> Any:
    """Lazy data computed, and whatever speaks Arrow as an Arrow table or column.

    Arrays, lists and pandas objects stay as they are.
    """
    if hasattr(data, "__dask_graph__"):
        return data.compute()
    if hasattr(data, "iloc"):
        return data
    if hasattr(data, "collect_schema"):
        data = data.lazy().collect()
    if not (hasattr(data, "__arrow_c_stream__") or hasattr(data, "__arrow_c_array__")):
        return data
    if not hasattr(data, "schema"):
        return plain(pa.chunked_array(data))
    table = pa.table(data)
    columns = [plain(column) for column in table.columns]
    return pa.table(columns, table.column_names, metadata=table.schema.metadata)


def as_pandas(data: Any) -> Any:
    """Any frame or column as one of pandas. Arrays and lists stay as they are."""
    held = computed(data)
    if isinstance(held, pa.ChunkedArray):
        return held.to_pandas().rename(getattr(data, "name", None) or None)
    return held.to_pandas() if isinstance(held, pa.Table) else held


def has_index(frame: Any) -> bool:
    """Polars and Arrow have none, but an Arrow table may carry the one that it had in pandas."""
    if not isinstance(frame, pa.Table):
        return hasattr(frame, "iloc")
    indexes = (frame.schema.pandas_metadata or {}).get("index_columns", [])
    return any(isinstance(index, str) or index["name"] for index in indexes)


def column_names(frame: Any) -> list[Any] | None:
    """Without computing a lazy frame. None for an array or a list."""
    if hasattr(frame, "iloc"):
        return list(frame.columns) if frame.ndim == 2 else None
    if hasattr(frame, "collect_schema"):
        return frame.collect_schema().names()
    return getattr(getattr(frame, "schema", None), "names", None)


def plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Categories spelled out, decimals as plain numbers, and one type each for text and lists."""
    if pa.types.is_dictionary(column.type):
        values = column.type.value_type
        kind = values if pa.types.is_decimal(values) else plain_type(values)
        column = column.cast(pa.dictionary(column.type.index_type, kind)).cast(kind)
    if pa.types.is_decimal(column.type):
        # Databases export whole ids as decimals, and a float would round the long ones.
        for whole in (pa.int64(), pa.decimal256(76, 0)):
            with suppress(pa.ArrowInvalid):
                return column.cast(whole)
    return column.cast(plain_type(column.type))


def plain_type(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_string_view(kind) or pa.types.is_large_string(kind):
        return pa.string()
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return pa.list_(plain_type(kind.value_type))
    return pa.float64() if pa.types.is_decimal(kind) and kind.scale else kind
