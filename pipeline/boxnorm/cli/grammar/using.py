"""The commands that put a model to use."""

from boxnorm.cli.grammar.flags import Command, add_settings
from boxnorm.settings import Layout


def declare(command: Command) -> None:
    predict = command("predict", "predict pairs of ids, or a task's examples, as CSV on stdout")
    predict.add_argument("model", metavar="MODEL", help="A folder from `fit --out`.")
    predict.add_argument(
        "pairs",
        metavar="PAIRS",
        help="A row id and a column id on each line; or a table with the task and its features.",
    )
    add_settings(predict, Layout, "reading files", only=("row_column", "col_column", "decimal"))
