"""`boxnorm coefficients`."""

from argparse import Namespace

from boxnorm.cli.notes import Notes
from boxnorm.cli.tables import print_tables
from boxnorm.multitask.serving import coefficient_table


def run(args: Namespace, notes: Notes) -> None:
    print_tables(args, notes, [coefficient_table(args.model, args.clusters)], {})
