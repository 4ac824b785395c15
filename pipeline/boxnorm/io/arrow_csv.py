"""Delimited text at speed, through Arrow's CSV reader with every option spelled out.

Left to guess, such a reader rounds ratings, merges ids and skips rows without a word. This one
only splits lines, and gives up wherever it might split them otherwise than `text_lines.py`.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from boxnorm.data.parallel import ahead
from boxnorm.io.columns import is_empty
from boxnorm.io.escaping import unescape_column
from boxnorm.io.text_lines import MAX_LINE

BLOCK = 4 << 20  # bytes at a time


class IrregularLines(Exception):
    """The lines from here on must be split one at a time."""


def read_batches(
    path: Path, offset: int, end: int | None, delimiter: str, width: int, reads_ahead: bool
) -> Iterator[list[pa.Array]]:
    """Batches of trimmed columns, from the byte `offset` to any `end`. Empty lines are left out."""
    step = len(delimiter)  # to Arrow, a::b is three fields
    names = [str(n) for n in range(step * (width - 1) + 1)]
    options = (
        pyarrow.csv.ReadOptions(column_names=names, block_size=BLOCK, use_threads=False),
        pyarrow.csv.ParseOptions(delimiter=delimiter[0]),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    try:
        with pa.OSFile(str(path)) as file:
            stream = file.get_stream(offset, max((end or file.size()) - offset, 0))
            batches = iter(pyarrow.csv.open_csv(stream, *options))
            for batch in ahead(batches) if reads_ahead else batches:
                columns = batch.columns
                if longest_line(columns) >= MAX_LINE:
                    raise IrregularLines
                if step > 1 and not all(is_empty(between).all() for between in columns[1::2]):
                    raise IrregularLines
                if delimiter == " " and any(is_empty(c).any() or holds(c, b"\t") for c in columns):
                    raise IrregularLines
                yield [unescape_column(trimmed(column)) for column in columns[::step]]
    except pa.ArrowInvalid:
        raise IrregularLines from None


def longest_line(columns: list[pa.Array]) -> int:
    """In bytes, or a bound on that."""
    return sum(int(pc.binary_length(column).to_numpy().max(initial=0)) + 1 for column in columns)


def trimmed(column: pa.Array) -> pa.Array:
    """Most columns have no space and nothing beyond ASCII, which their bytes show at a glance."""
    if np.frombuffer(column.buffers()[2], np.int8).min(initial=127) > ord(" "):
        return column
    if holds(column, b"\n\r\0"):  # a line break may mean that a quote was never closed
        raise IrregularLines
    if holds(column, b'"') and pc.any(pc.match_substring_regex(column, '^ +"')).as_py():
        raise IrregularLines
    return pc.utf8_trim_whitespace(column)


def holds(column: pa.Array, characters: bytes) -> bool:
    text = column.buffers()[2].to_pybytes()
    return any(character in text for character in characters)
