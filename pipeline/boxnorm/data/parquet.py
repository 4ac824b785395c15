"""Parquet files, and the folders of them that Spark and Dask write, as columns of text."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset

from boxnorm.data.frames import plain


class Parquet:
    """The columns as pandas would write them to CSV: an index first, and nameless if it was so."""

    def __init__(self, path: Path) -> None:
        self.files = pyarrow.dataset.dataset(path, format="parquet", partitioning="hive")
        noted = (self.files.schema.pandas_metadata or {}).get("index_columns", [])
        # pandas keeps evenly spaced ids as a mere note. Unnamed and from 0, they only count rows.
        index = [i for i in noted if isinstance(i, str) or i["name"] or i["start"]]
        self.has_index = bool(index)
        self.fields = index + [name for name in self.files.schema.names if name not in index]
        names = (f if isinstance(f, str) else str(f["name"] or "") for f in self.fields)
        hidden = ("__index_level_", "__null_dask_index__")
        self.names = ["" if name.startswith(hidden) else name for name in names]

    def batches(self, columns: Sequence[int], rows: int) -> Iterator[list[pa.Array]]:
        fields, done = [self.fields[n] for n in columns], 0
        stored = list(dict.fromkeys(field for field in fields if isinstance(field, str)))
        ahead = {"batch_readahead": 1, "fragment_readahead": 1}
        for batch in self.files.to_batches(columns=stored, batch_size=rows, **ahead):
            places = np.arange(done, done := done + len(batch))
            yield [
                as_text(
                    batch[f] if isinstance(f, str) else pa.array(f["start"] + f["step"] * places)
                )
                for f in fields
            ]


def as_text(column: pa.Array) -> pa.Array:
    """Text that gives back each number exactly. A null is empty, and a list is a|b|c."""
    column = plain(pa.chunked_array([column])).combine_chunks()
    if pa.types.is_list(column.type) and not pa.types.is_nested(column.type.value_type):
        column = pc.binary_join(column.cast(pa.list_(pa.string())), "|")
    elif pa.types.is_nested(column.type):
        column = pa.array([entry and str(entry) for entry in column.to_pylist()], pa.string())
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
