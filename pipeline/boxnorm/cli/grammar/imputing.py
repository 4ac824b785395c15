"""The command that fills a table's holes."""

from boxnorm.cli.grammar.flags import Command, add_settings
from boxnorm.settings.imputation import ImputeSettings, TableLayout


def declare(command: Command) -> None:
    impute = command("impute", "fill the holes in a table, and say how far to trust each column")
    impute.add_argument("table", metavar="TABLE", help="Delimited text, a spreadsheet or Parquet.")
    impute.add_argument(
        "--out",
        metavar="FILE",
        help="Write a .csv, .xlsx or .parquet file. Without it, the table goes to stdout.",
    )
    add_settings(impute, TableLayout, "reading the table")
    add_settings(impute, ImputeSettings, "the model (auto is chosen on held-out cells)")
