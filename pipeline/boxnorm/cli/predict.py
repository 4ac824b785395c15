"""The commands `predict` and `coefficients`."""

import logging
from argparse import ArgumentParser, Namespace

from boxnorm.cli.flags import Command, add_settings, checked, settings_from
from boxnorm.cli.models import model_command
from boxnorm.cli.notes import Notes
from boxnorm.errors import InputError
from boxnorm.settings import AUTO, Layout
from boxnorm.settings.fields import one_of, whole

log = logging.getLogger("boxnorm")


def declare(command: Command) -> None:
    summary = "predict pairs of ids, or a task's examples, as CSV on stdout"
    predict_flags(model_command(command, run_predict, summary))
    summary = "list each task's coefficients, as CSV on stdout"
    coefficients_flags(model_command(command, run_coefficients, summary))


def predict_flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "pairs",
        metavar="PAIRS",
        help="A row id and a column id on each line; or a table with the task and its features.",
    )
    reading = add_settings(
        parser, Layout, "reading files", only=("row_column", "col_column", "decimal", "encoding")
    )
    reading.add_argument(
        "--task",
        dest="task_column",
        metavar="COLUMN",
        help="The column of task labels, if not the one that the model was fitted with.",
    )
    parser.add_argument(
        "--every-task",
        action="store_true",
        help="The table has features alone: predict each of its lines for every task.",
    )


def run_predict(args: Namespace, notes: Notes) -> None:
    import pyarrow as pa

    from boxnorm.cli.tables import print_tables
    from boxnorm.fitting.persistence import load_fit
    from boxnorm.fitting.registry import predictor_for
    from boxnorm.fitting.serving import Query

    fit = load_fit(args.model)
    if not (predictor := predictor_for(fit.model.problem)):
        raise InputError(
            f"{args.model} is a model of the kind {fit.model.problem!r}; load it in Python"
        )
    layout = settings_from(args, Layout)
    query = Query(args.model, args.pairs, layout, args.task_column, args.every_task)
    columns, unknown = predictor.predict_file(fit.model, query)
    table = pa.table(columns)
    if unknown:
        log.warning(
            f"{unknown:,} of {len(table):,} lines have an id that the model does not know; "
            "they get the mean, plus what is known"
        )
    print_tables(args, notes, [table], {"n_unknown": unknown})


def coefficients_flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--clusters",
        nargs="?",
        const=AUTO,
        type=checked(whole(1) | one_of(AUTO)),
        metavar="N",
        help="Add each task's cluster, of N or of as many as fit best.",
    )


def run_coefficients(args: Namespace, notes: Notes) -> None:
    from boxnorm.cli.tables import print_tables
    from boxnorm.multitask.serving import coefficient_table

    print_tables(args, notes, [coefficient_table(args.model, args.clusters)], {})
