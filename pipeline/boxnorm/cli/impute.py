"""`boxnorm impute`."""

from __future__ import annotations

import math
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from boxnorm.cli.complete import add_overwrite
from boxnorm.cli.flags import Command, add_settings, settings_from
from boxnorm.cli.notes import Notes, status
from boxnorm.cli.output import show
from boxnorm.settings.imputation import ImputeSettings, TableLayout
from boxnorm.settings.unused import ignored

if TYPE_CHECKING:
    from boxnorm.data.cells import Floats
    from boxnorm.imputation.model import TableModel
    from boxnorm.imputation.tables import Table

USEFUL = 0.95  # of the error of the column's mean
SAME = 1e-3  # errors this close may look alike in the report's four digits


def declare(command: Command) -> None:
    impute = command(run_impute, "fill the holes in a table, and say how far to trust each column")
    impute.add_argument(
        "table", metavar="TABLE", help="Delimited text, a spreadsheet, Parquet or a Zarr array."
    )
    impute.add_argument(
        "--out",
        metavar="FILE",
        help="Write a .csv, .xlsx or .parquet file or, from an array, a .zarr folder. Without it, "
        "the table goes to stdout.",
    )
    add_overwrite(impute)
    add_settings(impute, TableLayout, "reading the table")
    add_settings(impute, ImputeSettings, "the model (auto is chosen on held-out cells)")


def run_impute(args: Namespace, notes: Notes) -> None:
    import numpy as np

    from boxnorm.imputation.array_tables import MatrixTable, open_matrix
    from boxnorm.imputation.fitting import fit_imputer
    from boxnorm.imputation.table_files import open_table, refuse_likely_mark
    from boxnorm.io.arrays.zarr_output import check_output
    from boxnorm.io.options import HOLES, refuse_ignored
    from boxnorm.io.sources import is_array
    from boxnorm.io.writers import TYPED, check_target, write_text

    settings, layout = settings_from(args, ImputeSettings), settings_from(args, TableLayout)
    out = Path(args.out) if args.out else None
    is_matrix = is_array(args.table)
    to_zarr = is_matrix and out is not None and out.suffix.lower() == ".zarr"
    if args.overwrite and not to_zarr:
        raise ignored("--overwrite", "it is for a Zarr array that is written to another")
    if out and not to_zarr:
        check_target(out, args.table)
    refuse_ignored(layout, [(args.table, HOLES)])
    result: dict[str, Any] = {"out": args.out}
    table: Table
    with ExitStack() as stack:
        if is_matrix:
            matrix = open_matrix(args.table, layout)
            if to_zarr:
                check_output(args.out, matrix.form, matrix.places, args.overwrite)
            table = MatrixTable(matrix)
            refuse_likely_mark(table, args.table, layout)
        else:
            table = stack.enter_context(open_table(args.table, layout))
        with status("fitting") as progress:
            model = fit_imputer(settings, table, [progress]).model
            estimates = model.estimates(table)
        if to_zarr and isinstance(table, MatrixTable):
            table.write(estimates, args.out, args.overwrite)
        elif out and out.suffix.lower() in TYPED:
            TYPED[out.suffix.lower()](table.filled(estimates), out)
        elif out:
            write_text(as_text(table, estimates, "\t" if ".tsv" in out.suffixes else ","), out)
        elif args.json:
            result["table"] = "".join(as_text(table, estimates, ","))
        else:
            sys.stdout.writelines(as_text(table, estimates, ","))
    result |= {
        "n_rows": len(estimates),
        "n_holes": int(model.scores.holes[table.numeric].sum()),
        "n_other_holes": int(model.scores.holes[~table.numeric].sum()),
        "n_filled": int(np.count_nonzero(~np.isnan(estimates))),
        "columns": column_reports(model, table),
    }
    notes.show()
    if out or args.json:
        show(args, result, describe(result))
    else:
        print(describe(result), file=sys.stderr)


def as_text(table: Table, estimates: Floats, delimiter: str) -> Iterator[str]:
    """A file of text keeps its own delimiter."""
    from boxnorm.imputation.table_files import TextTable
    from boxnorm.io.writers import delimited

    if isinstance(table, TextTable):
        return table.filled_text(estimates)
    return delimited(table.filled(estimates), delimiter)


def column_reports(model: TableModel, table: Table) -> list[dict[str, Any]]:
    names = model.names or [f"column {n + 1}" for n in range(len(table.numeric))]
    scores = {key: values.tolist() for key, values in vars(model.scores).items()}
    return [
        {"name": name, "left_out": table.left_out.get(n), "filled": bool(model.fillable[n])}
        | {key: None if math.isnan(values[n]) else values[n] for key, values in scores.items()}
        for n, name in enumerate(names)
    ]


def describe(result: dict[str, Any]) -> str:
    rows: list[tuple[str, ...]] = [("column", "holes", "held out", "RMSE", "mean's RMSE", "")]
    for column in result["columns"]:
        name = "".join(c if c.isprintable() else " " for c in column["name"][:40])
        counts = f"{column['holes']:,}", f"{column['held_out']:,}" if column["filled"] else ""
        errors = ("" if column[k] is None else f"{column[k]:.4g}" for k in ("rmse", "mean_rmse"))
        rows.append((name, *counts, *errors, remark(column)))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = (
        "  ".join([name.ljust(widths[0]), *map(str.rjust, numbers, widths[1:]), note]).rstrip()
        for name, *numbers, note in rows
    )
    total = "filled {n_filled:,} of {n_holes:,} holes in {n_rows:,} rows".format(**result)
    if result["n_other_holes"]:
        total += "; {n_other_holes:,} in other columns stay".format(**result)
    if result["out"]:
        total += f"; wrote {result['out']}"
    return "\n".join([*lines, total])


def remark(column: dict[str, Any]) -> str:
    if not column["filled"]:
        return f"not filled: {column['left_out'] or 'no values'}"
    if column["rmse"] is None:
        return "not tested"
    return verdict(column["rmse"], column["mean_rmse"])


def verdict(rmse: float, mean_rmse: float) -> str:
    """Nothing, where the estimates are clearly better than the column's mean."""
    if math.isclose(rmse, mean_rmse, rel_tol=SAME):
        return "no better than the mean"
    if rmse > mean_rmse:
        return "worse than the mean"
    return "hardly beats the mean" if rmse > USEFUL * mean_rmse else ""
