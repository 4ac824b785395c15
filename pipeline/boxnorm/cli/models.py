"""What the commands that use a saved model have in common."""

from argparse import ArgumentParser

from boxnorm.cli.flags import Command, Group, Handler


def model_command(command: Command, run: Handler, summary: str) -> ArgumentParser:
    parser = command(run, summary)
    parser.add_argument("model", metavar="MODEL", help="A folder from `fit --out`.")
    return parser


def add_labels(group: Group) -> None:
    group.add_argument(
        "--labels",
        metavar="FILE",
        help="A table of column ids and their titles, to show beside the ids.",
    )
