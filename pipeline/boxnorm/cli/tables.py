"""Answers with a line for each pair, on stdout."""

import sys
from argparse import Namespace
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from boxnorm.cli.common import show
from boxnorm.cli.notes import Notes
from boxnorm.io.escaping import escape_column

BATCH = 1 << 17  # lines turned into text at a time


def print_tables(
    args: Namespace, notes: Notes, tables: Iterable[pa.Table], facts: Mapping[str, Any]
) -> None:
    """One CSV, written as its parts come; or one JSON object, with a list for each column."""
    tables = iter(tables)
    first = next(tables)
    notes.show()
    if args.json:
        show(args, pa.concat_tables([first, *tables]).to_pydict() | facts, "")
        return
    print(",".join(fields(pa.array(first.column_names)).to_pylist()))
    for table in chain([first], tables):
        for batch in table.to_batches(BATCH):
            lines = pc.binary_join_element_wise(*map(fields, batch.columns), ",")
            sys.stdout.write("\n".join([*lines.to_pylist(), ""]))


def fields(column: pa.Array) -> pa.Array:
    """Text is quoted only where a reader of CSV would otherwise change it, and escaped only where
    a spreadsheet would run it."""
    if pa.types.is_boolean(column.type):
        return pc.if_else(column, "True", "False")
    text = column.cast(pa.string())
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return text
    text = escape_column(text)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(text, r'[",\r\n]|^\s|\s$'), quoted, text)
