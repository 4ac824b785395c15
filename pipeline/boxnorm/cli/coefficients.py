"""`boxnorm coefficients`."""

from argparse import Namespace

import pyarrow as pa

from boxnorm.cli.notes import Notes
from boxnorm.cli.tables import print_tables
from boxnorm.errors import InputError
from boxnorm.fitting.loading import load
from boxnorm.multitask.structure import TaskStructure
from boxnorm.settings import AUTO


def run(args: Namespace, notes: Notes) -> None:
    model = load(args.model)
    if not isinstance(model, TaskStructure):
        raise InputError(f"{args.model} was not fitted with --task and --target")
    table = model.coefficients()
    if args.clusters:
        count = None if args.clusters == AUTO else args.clusters
        table["(cluster)"] = model.task_clusters(count)
    columns = [table.index, *(column for _, column in table.items())]
    print_tables(args, notes, [pa.table(list(map(pa.array, columns)), ["task", *table])], {})
