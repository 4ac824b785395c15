"""Answers with a line for each pair, on stdout."""

import sys
from argparse import Namespace
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

import pyarrow as pa

from boxnorm.cli.notes import Notes
from boxnorm.cli.output import show
from boxnorm.io.writers import csv_text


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
    tables = map(with_empty_text, chain([first], tables))
    sys.stdout.writelines(csv_text(first.column_names, tables, ","))


def with_empty_text(table: pa.Table) -> pa.Table:
    """In place of each missing entry."""
    columns = [c.cast(pa.string()).fill_null("") if c.null_count else c for c in table.columns]
    return pa.table(columns, table.column_names)
