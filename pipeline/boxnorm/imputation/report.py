"""An imputer's report on its table, as a frame and in words."""

import math

import pandas as pd

from boxnorm.imputation.model import TableModel

USEFUL = 0.95  # of the error of the column's mean, or of its commonest level
SAME = 1e-3  # errors this close may look alike in the report's four digits
HEADINGS = ("column", "kind", "holes", "held out", "error", "baseline", "")
LEGEND = (
    "error: the RMSE to expect in the holes or, with %, the share of wrong levels; "
    "baseline: that of the mean, or of the commonest level"
)


def report_of(model: TableModel) -> pd.DataFrame:
    table = model.table
    figures = {name: math.nan if x is None else x for name, x in vars(model.scores).items()}
    report = pd.DataFrame(figures, pd.Index(table.names) if table.names else None)
    report.insert(0, "kind", [column.kind for column in table.columns])
    report.insert(2, "filled", [column.is_used for column in table.columns])
    return report


def extrapolation_warning(report: pd.DataFrame) -> str | None:
    if not len(far := report.extrapolated[report.extrapolated > 0]):
        return None
    names = ", ".join(map(repr, far.index[:5])) + (" and more" if len(far) > 5 else "")
    return f"{far.sum():,} holes of {names} lie in rows unlike any where their column is known"


def report_lines(report: pd.DataFrame) -> list[tuple[str, ...]]:
    """The texts under the `HEADINGS`."""
    lines: list[tuple[str, ...]] = []
    for column in report.itertuples():
        name = column.Index if isinstance(column.Index, str) else f"column {column.Index + 1}"
        name = "".join(c if c.isprintable() else " " for c in name[:40])
        if not column.filled:
            lines.append((name, "", f"{column.holes:,}", "", "", "", f"not filled: {column.kind}"))
            continue
        errors, remarks = ["", ""], ["not tested"]
        if not math.isnan(column.rmse):
            errors = [f"{column.rmse:.4g}", f"{column.mean_rmse:.4g}"]
            remarks = [verdict(column.rmse, column.mean_rmse, "the mean")]
        elif not math.isnan(column.error_rate):
            errors = [f"{column.error_rate:.1%}", f"{column.mode_error_rate:.1%}"]
            remarks = [verdict(column.error_rate, column.mode_error_rate, "the commonest level")]
        for count, words in ((column.extrapolated, "extrapolated"), (column.gross, "gross")):
            remarks += [f"{count:,} {words}"] if count > 0 else []
        counts = f"{column.holes:,}", f"{column.held_out:,}"
        lines.append((name, column.kind, *counts, *errors, "; ".join(filter(None, remarks))))
    return lines


def verdict(error: float, baseline: float, of: str) -> str:
    """Nothing, where the fills are clearly better than the baseline."""
    if math.isclose(error, baseline, rel_tol=SAME):
        return f"no better than {of}"
    if error > baseline:
        return f"worse than {of}"
    return f"hardly beats {of}" if error > USEFUL * baseline else ""
