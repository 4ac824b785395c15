"""The commands that answer a conjoint study: `partworths`, `importances`, `segments`, `shares`."""

from argparse import ArgumentTypeError, Namespace
from typing import TYPE_CHECKING

from boxnorm.cli.flags import Command, add_out, add_settings, checked, settings_from
from boxnorm.cli.models import model_command
from boxnorm.cli.notes import Notes
from boxnorm.errors import InputError
from boxnorm.settings import Layout
from boxnorm.settings.fields import FRACTION, whole

if TYPE_CHECKING:
    import pandas as pd

    from boxnorm.multitask.structure import TaskStructure


def declare(command: Command) -> None:
    worths = model_command(command, run_partworths, "list part-worths with standard errors")
    weights = model_command(command, run_importances, "list the attributes' importances")
    for parser in (worths, weights):
        parser.add_argument("--by-task", action="store_true", help="Give each task's own.")
    weights.add_argument(
        "--attribute",
        action="append",
        default=[],
        type=attribute,
        metavar="NAME=COLUMN,...",
        help="Count these columns as one attribute. Repeatable.",
    )

    segments = model_command(command, run_segments, "list segments of tasks and their part-worths")
    segments.add_argument(
        "--clusters",
        type=checked(whole(1)),
        metavar="N",
        help="The number of segments (default: as many as stand out, which may be one).",
    )

    shares = model_command(command, run_shares, "predict the shares of a market of profiles")
    shares.add_argument(
        "profiles",
        metavar="PROFILES",
        help="A table with the attributes of a profile on each line.",
    )
    shares.add_argument(
        "--interval",
        type=checked(FRACTION),
        default=0.9,
        metavar="LEVEL",
        help="The level of the shares' intervals. [0.9]",
    )
    add_settings(shares, Layout, "reading files", only=("decimal", "encoding"))
    for parser in (worths, weights, segments, shares):
        add_out(parser)


def attribute(text: str) -> tuple[str, list[str]]:
    name, _, columns = text.partition("=")
    if not (name and columns):
        raise ArgumentTypeError(f"it must be like brand=canon,sony; got {text!r}")
    return name.strip(), [column.strip() for column in columns.split(",")]


def run_partworths(args: Namespace, notes: Notes) -> None:
    answer(args, notes, estimator(args).part_worths(args.by_task))


def run_importances(args: Namespace, notes: Notes) -> None:
    if len(attributes := dict(args.attribute)) < len(args.attribute):
        raise InputError("two of the attributes have the same name")
    answer(args, notes, estimator(args).importances(attributes, args.by_task))


def run_segments(args: Namespace, notes: Notes) -> None:
    answer(args, notes, estimator(args).segments(args.clusters))


def run_shares(args: Namespace, notes: Notes) -> None:
    from boxnorm.cli.tables import check_out
    from boxnorm.multitask.serving import file_shares

    check_out(args, args.model, args.profiles)
    layout = settings_from(args, Layout)
    answer(args, notes, file_shares(args.model, args.profiles, layout, args.interval))


def estimator(args: Namespace) -> "TaskStructure":
    from boxnorm.cli.tables import check_out
    from boxnorm.multitask.serving import load_tasks

    check_out(args, args.model)
    return load_tasks(args.model)


def answer(args: Namespace, notes: Notes, frame: "pd.DataFrame") -> None:
    from boxnorm.cli.tables import print_tables
    from boxnorm.multitask.serving import as_table

    print_tables(args, notes, [as_table(frame)], {})
