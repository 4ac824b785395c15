"""`boxnorm predict`."""

import logging
from argparse import Namespace

import pyarrow as pa

from boxnorm.cli.grammar.flags import settings_from
from boxnorm.cli.notes import Notes
from boxnorm.cli.tables import print_tables
from boxnorm.errors import InputError
from boxnorm.fitting.persistence import load_fit
from boxnorm.fitting.registry import predictor_for
from boxnorm.fitting.serving import Query
from boxnorm.settings import Layout

log = logging.getLogger("boxnorm")


def run(args: Namespace, notes: Notes) -> None:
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
