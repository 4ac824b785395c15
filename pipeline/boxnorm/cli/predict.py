"""The commands `predict` and `coefficients`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING

from boxnorm.cli.flags import (
    Command,
    add_cluster,
    add_flags,
    add_out,
    add_positional,
    add_settings,
    checked,
    names,
    settings_from,
)
from boxnorm.cli.models import model_command
from boxnorm.cli.notes import Notes, status
from boxnorm.cli.output import describe_written, show
from boxnorm.errors import InputError
from boxnorm.settings import AUTO
from boxnorm.settings.fields import one_of, whole
from boxnorm.settings.steps import PredictSettings

if TYPE_CHECKING:
    from boxnorm.experiments.steps.scoring import Scoring


def declare(command: Command) -> None:
    summary = "predict pairs of ids, or a task's examples, as CSV on stdout or in a file"
    predict_flags(model_command(command, run_predict, summary))
    summary = "list each task's coefficients, as CSV on stdout or in a file"
    coefficients_flags(model_command(command, run_coefficients, summary))


def predict_flags(parser: ArgumentParser) -> None:
    add_positional(parser, PredictSettings, "pairs")
    reading = {*PredictSettings.reading, "task"}
    add_flags(parser, PredictSettings, *names(PredictSettings) - {"model", "pairs", *reading})
    add_cluster(parser).description = "Workers need --out, and write that file themselves."
    add_settings(parser, PredictSettings, "reading files", only=reading)


def run_predict(args: Namespace, notes: Notes) -> None:
    from boxnorm.experiments.steps.scoring import Predictions

    answer(args, notes, lambda: Predictions(settings_from(args, PredictSettings)))


def answer(args: Namespace, notes: Notes, prepare: Callable[[], "Scoring"]) -> None:
    """Print the table, or write it here or on the workers."""
    from boxnorm.cli.connections import client_for
    from boxnorm.cli.tables import print_tables

    if (args.workers or args.scheduler) and not args.out:
        raise InputError("workers write a file; name it with --out, such as --out scores.parquet")
    scoring = prepare()
    if not args.out:
        print_tables(args, notes, *scoring.tables())
        return
    with (
        status("scoring", notes) as progress,
        client_for(args.workers, args.scheduler, args.worker_memory) as client,
    ):
        result = scoring.write(client, progress.say)
    show(args, result, describe_written(result))


def coefficients_flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--clusters",
        nargs="?",
        const=AUTO,
        type=checked(whole(1) | one_of(AUTO)),
        metavar="N",
        help="Add each task's cluster, of N or of as many as fit best.",
    )
    add_out(parser)


def run_coefficients(args: Namespace, notes: Notes) -> None:
    from boxnorm.cli.tables import check_out, print_tables
    from boxnorm.multitask.serving import coefficient_table

    check_out(args, args.model)
    print_tables(args, notes, [coefficient_table(args.model, args.clusters)], {})
