"""The commands that put a model to use."""

from argparse import ArgumentParser

from boxnorm.cli.grammar.flags import (
    Command,
    add_cluster,
    add_overwrite,
    add_settings,
    add_tracking,
    checked,
    names,
)
from boxnorm.settings import AUTO, CompletionSettings, Layout
from boxnorm.settings.fields import number, one_of, whole

CELL_LAYOUT = names(Layout) - {"task", "target", "time_column"}


def declare(command: Command) -> None:
    def on_model(name: str, summary: str) -> ArgumentParser:
        parser = command(name, summary)
        parser.add_argument("model", metavar="MODEL", help="A folder from `fit --out`.")
        return parser

    predict = on_model("predict", "predict pairs of ids, or a task's examples, as CSV on stdout")
    predict.add_argument(
        "pairs",
        metavar="PAIRS",
        help="A row id and a column id on each line; or a table with the task and its features.",
    )
    reading = add_settings(
        predict, Layout, "reading files", only=("row_column", "col_column", "decimal", "encoding")
    )
    reading.add_argument(
        "--task",
        dest="task_column",
        metavar="COLUMN",
        help="The column of task labels, if not the one that the model was fitted with.",
    )
    predict.add_argument(
        "--every-task",
        action="store_true",
        help="The table has features alone: predict each of its lines for every task.",
    )
    on_model("coefficients", "list each task's coefficients, as CSV on stdout").add_argument(
        "--clusters",
        nargs="?",
        const=AUTO,
        type=checked(whole(1) | one_of(AUTO)),
        metavar="N",
        help="Add each task's cluster, of N or of as many as fit best.",
    )
    declare_recommend(on_model("recommend", "list the best columns for each row, as CSV on stdout"))
    declare_update(on_model("update", "add cells to a model, and solve again from where it stands"))
    declare_publish(on_model("publish", "log a model to MLflow, for its registry and its server"))


def declare_recommend(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--top", type=checked(whole(1)), default=10, metavar="N", help="Columns for each row. [10]"
    )
    whom = parser.add_argument_group("for whom (default: every row)").add_mutually_exclusive_group()
    whom.add_argument("--row", nargs="+", action="extend", metavar="ID", help="These rows.")
    whom.add_argument("--rows", metavar="FILE", help="The rows that this file lists.")
    whom.add_argument(
        "--new", metavar="FILE", help="New rows, from their ratings. The model is not changed."
    )
    whom.add_argument(
        "--similar",
        nargs="*",
        action="extend",
        metavar="ID",
        help="In place of rows: list the columns most like these, or like each one.",
    )
    whom.add_argument(
        "--test",
        metavar="FILE",
        help="In place of a list: NDCG and recall on these cells, beside the most rated columns'.",
    )
    parser.add_argument(
        "--relevant",
        type=checked(number()),
        metavar="X",
        help="With --test, the least value that counts (default: the test values' mean).",
    )
    among = parser.add_argument_group("among what (default: the columns that a row has not rated)")
    among.add_argument("--include-rated", action="store_true", help="The rated columns too.")
    among.add_argument("--candidates", metavar="FILE", help="Only the columns that this lists.")
    among.add_argument("--exclude", metavar="FILE", help="Never the columns that this lists.")
    among.add_argument(
        "--exclude-pairs", metavar="FILE", help="Never these pairs of a row id and a column id."
    )
    add_settings(parser, CompletionSettings, "running", only=["n_jobs"])
    add_settings(parser, Layout, "reading files", only=CELL_LAYOUT)


def declare_update(parser: ArgumentParser) -> None:
    file = parser.add_argument(
        "file", metavar="[FILE]", help="New cells. Each replaces a known one's value."
    )
    file.required = False  # with nargs="?", Python 3.11 would not take it after a flag
    parser.add_argument("--out", metavar="FOLDER", help="Save here, and leave MODEL as it is.")
    add_overwrite(parser)
    parser.add_argument("--test", metavar="FILE", help="Test on these cells.")
    for side in ("row", "col"):
        parser.add_argument(
            f"--{side}-features", metavar="FILE", help="Add or replace these ids' side features."
        )
    add_cluster(parser)
    add_tracking(parser, optional=True)
    solving = ("tol", "max_iter", "max_time", "n_jobs")
    add_settings(parser, CompletionSettings, "solving (default: as the model was)", only=solving)
    add_settings(parser, Layout, "reading files", only=CELL_LAYOUT)


def declare_publish(parser: ArgumentParser) -> None:
    parser.add_argument("--name", help="Register it under this name, as the next version.")
    parser.add_argument("--run", metavar="RUN_ID", help="Add it to this run (default: a new one).")
    parser.add_argument(
        "--out", metavar="FOLDER", help="Write the MLflow model here instead, and log nothing."
    )
    parser.add_argument(
        "--landmarks",
        action="store_true",
        help="Allow a kernel model, which holds the features of some training examples.",
    )
    add_tracking(parser, jobs=False)
