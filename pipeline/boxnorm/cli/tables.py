"""Answers that are tables: on stdout, or in the file that `--out` names."""

import sys
from argparse import Namespace
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import pyarrow as pa

from boxnorm.cli.notes import Notes
from boxnorm.cli.output import describe_written, show
from boxnorm.io.writers import check_target, table_of, table_text, write_tables


def print_tables(
    args: Namespace, notes: Notes, tables: Iterable[pa.Table], facts: Mapping[str, Any]
) -> None:
    """One file or one CSV, written as its parts come; or one JSON object, with a list for each
    column."""
    tables = iter(tables)
    tables = chain([next(tables)], tables)
    notes.show()
    if out := getattr(args, "out", None):
        result = {"out": out, "n_lines": write_tables(tables, out), **facts}
        show(args, result, describe_written(result))
    elif args.json:
        show(args, pa.concat_tables(tables).to_pydict() | facts, "")
    else:
        sys.stdout.writelines(table_text(tables, ","))


def check_out(args: Namespace, *inputs: str | None) -> None:
    """Call it before any work, with the places that the command reads."""
    if args.out:
        check_target(args.out, *filter(None, inputs))


def also_write(args: Namespace, names: Sequence[str], lines: Sequence[Mapping[str, Any]]) -> None:
    """For a command that prints its table for people to read: the same figures, in full."""
    if args.out:
        write_tables([table_of(names, lines)], args.out)
