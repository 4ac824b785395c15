"""`boxnorm impute`."""

from __future__ import annotations

import logging
import sys
from argparse import Namespace
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from boxnorm.cli.complete import add_overwrite
from boxnorm.cli.flags import Command, add_settings, checked, flag, names, settings_from
from boxnorm.cli.notes import Notes, status
from boxnorm.cli.output import show
from boxnorm.settings.fields import AUTO, FRACTION, whole
from boxnorm.settings.imputation import ImputeSettings, TableLayout
from boxnorm.settings.unused import ignored

if TYPE_CHECKING:
    import pandas as pd

    from boxnorm.fitting.result import Fit
    from boxnorm.imputation.filling import Filling
    from boxnorm.imputation.model import TableModel
    from boxnorm.imputation.output import Copies
    from boxnorm.imputation.tables import Fills, Table

log = logging.getLogger("boxnorm")

OF_TIME = {"series", "period"}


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
    several = impute.add_mutually_exclusive_group()
    several.add_argument(
        "--draws",
        type=checked(whole(1)),
        metavar="N",
        help="For multiple imputation: N copies with random fills, numbered in a first column.",
    )
    several.add_argument(
        "--interval",
        type=checked(FRACTION),
        metavar="LEVEL",
        help="Three copies, named in a first column: the estimate, and the low and the high end of "
        "an interval that holds the value with this chance, such as 0.9.",
    )
    impute.add_argument(
        "--page",
        type=Path,
        metavar="FILE",
        help="Write an .html page, with the pattern of holes and known against filled values.",
    )
    add_settings(impute, TableLayout, "reading the table")
    add_settings(impute, ImputeSettings, "time order", OF_TIME).add_argument(
        "--time-column",
        metavar="NAME",
        help="The column of times, index for rows in order at even steps, or none. Left out, a "
        "column of times is looked for.",
    )
    rest = names(ImputeSettings) - OF_TIME - {"time"}
    add_settings(impute, ImputeSettings, "the model (auto is chosen on held-out cells)", rest)


def run_impute(args: Namespace, notes: Notes) -> None:
    from boxnorm.imputation.array_tables import MatrixTable
    from boxnorm.imputation.filling import Filling
    from boxnorm.imputation.fitting import fit_imputer
    from boxnorm.imputation.report import extrapolation_warning, report_of
    from boxnorm.io.writers import TYPED, write_text

    settings, layout = settings_from(args, ImputeSettings), settings_from(args, TableLayout)
    out, result = Path(args.out) if args.out else None, {"out": args.out}
    with ExitStack() as stack:
        table, to_zarr = opened(args, layout, stack)
        settings = with_time(settings, args.time_column, table)
        with status("fitting") as progress:
            fit = fit_imputer(settings, table, [progress])
            filling = Filling(fit.model, table)
            fills = filling.fills()
        copies = copies_of(filling, fills, fit, args)
        if to_zarr and isinstance(table, MatrixTable):
            table.write(fills, args.out, args.overwrite)
        elif out and out.suffix.lower() in TYPED:
            TYPED[out.suffix.lower()](copies.typed(), out)
        elif out:
            write_text(copies.text("\t" if ".tsv" in out.suffixes else ","), out)
        elif args.json:
            result["table"] = "".join(copies.text(","))
        else:
            sys.stdout.writelines(copies.text(","))
    if args.page:
        from boxnorm.imputation.page import write_page

        write_page(filling, fills, Path(args.table).name, args.page)
    report = report_of(fit.model)
    if warning := extrapolation_warning(report.rename(table.name)):
        log.warning(f"{warning}, so their fills are guesses")
    result |= summary(report, fit.model, table, fills)
    notes.show()
    if out or args.json:
        show(args, result, describe(report, result))
    else:
        print(describe(report, result), file=sys.stderr)


def opened(args: Namespace, layout: TableLayout, stack: ExitStack) -> tuple[Table, bool]:
    """The table, once its outputs have proved writable, and whether it goes to a Zarr array."""
    from boxnorm.imputation.array_tables import MatrixTable, open_matrix
    from boxnorm.imputation.table_files import open_table, refuse_likely_mark
    from boxnorm.io.arrays.zarr_output import check_output
    from boxnorm.io.options import HOLES, refuse_ignored
    from boxnorm.io.sources import is_array
    from boxnorm.io.writers import check_target

    is_matrix = is_array(args.table)
    to_zarr = is_matrix and Path(args.out or "").suffix.lower() == ".zarr"
    if args.overwrite and not to_zarr:
        raise ignored("--overwrite", "it is for a Zarr array that is written to another")
    if to_zarr and (args.draws or args.interval):
        raise ignored("--draws" if args.draws else "--interval", "a Zarr array holds one copy")
    if args.out and not to_zarr:
        check_target(Path(args.out), args.table)
    if args.page:
        from boxnorm.imputation.page import check_page

        check_page(args.page)
    refuse_ignored(layout, [(args.table, HOLES)])
    if not is_matrix:
        return stack.enter_context(open_table(args.table, layout)), False
    matrix = open_matrix(args.table, layout)
    if to_zarr:
        check_output(args.out, matrix.form, matrix.places, args.overwrite)
    table = MatrixTable(matrix)
    refuse_likely_mark(table, args.table, layout)
    return table, to_zarr


def with_time(settings: ImputeSettings, time: str | None, table: Table) -> ImputeSettings:
    """With the column of times that was named, or else one that is found."""
    from boxnorm.imputation.timeline import find_time_column

    found = find_time_column(table) if time is None else ImputeSettings.parse({"time": time}).time
    for name in OF_TIME if found is None else ():
        if getattr(settings, name) != AUTO:
            raise ignored(flag(name), "there is no column of times")
    return replace(settings, time=found)


def copies_of(filling: Filling, fills: Fills, fit: Fit[TableModel], args: Namespace) -> Copies:
    from boxnorm.imputation.draws import draws
    from boxnorm.imputation.output import Copies

    if args.draws:
        drawn = draws(filling, fit, args.draws, fit.settings["random_state"])
        return Copies(filling.table, enumerate(drawn, 1), "draw")
    if args.interval:
        low, high = filling.intervals(args.interval)
        return Copies(filling.table, [("estimate", fills), ("low", low), ("high", high)], "fill")
    return Copies(filling.table, [("", fills)])


def summary(report: pd.DataFrame, model: TableModel, table: Table, fills: Fills) -> dict[str, Any]:
    from boxnorm.imputation.table_files import NO_COLUMN

    lines = report.assign(name=list(map(table.name, range(len(report)))))
    lines["left_out"] = report.kind.where(~report.filled)
    timing, is_own = model.table.timing, report.filled | (report.kind == "no values")
    return {
        "n_rows": len(fills.numbers),
        "n_holes": int(report.holes[is_own].sum()),
        "n_other_holes": int(report.holes[~is_own & (report.kind != NO_COLUMN)].sum()),
        "n_filled": int(fills.given().sum()),
        "time_column": timing and table.name(timing.time),
        "series": timing and list(map(table.name, timing.series)),
        "period": timing and timing.period,
        "columns": lines.astype(object).where(lines.notna(), None).to_dict("records"),
    }


def describe(report: pd.DataFrame, result: dict[str, Any]) -> str:
    from boxnorm.imputation.report import HEADINGS, LEGEND, report_lines

    rows = [HEADINGS, *report_lines(report)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join(
            f"{x:{side}{n}}" for x, side, n in zip(row, "<<>>>><", widths, strict=True)
        ).rstrip()
        for row in rows
    ]
    lines.append(LEGEND)
    if result["time_column"]:
        order = f"time order: by {result['time_column']!r}"
        if result["series"]:
            order += f", in series by {', '.join(map(repr, result['series']))}"
        period = f"a period of {result['period']:,} steps" if result["period"] else "no period"
        lines.append(f"{order}, with {period}")
    total = "filled {n_filled:,} of {n_holes:,} holes in {n_rows:,} rows".format(**result)
    if result["n_other_holes"]:
        total += "; {n_other_holes:,} in other columns stay".format(**result)
    if result["out"]:
        total += f"; wrote {result['out']}"
    return "\n".join([*lines, total])
