"""`boxnorm predict`."""

import logging
from argparse import Namespace
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from boxnorm.cli.grammar.flags import settings_from
from boxnorm.cli.notes import Notes
from boxnorm.cli.tables import print_tables
from boxnorm.errors import InputError
from boxnorm.fitting.persistence import load_fit
from boxnorm.fitting.result import Fit
from boxnorm.io.model_inputs import read_pairs_like, read_stored_examples
from boxnorm.io.options import EXAMPLES, check_options, refuse_ignored
from boxnorm.io.sources import is_store
from boxnorm.io.task_tables import read_questions
from boxnorm.multitask.answers import answers
from boxnorm.settings import Layout

log = logging.getLogger("boxnorm")


def run(args: Namespace, notes: Notes) -> None:
    fit = load_fit(args.model)
    if fit.model.problem not in PREDICTORS:
        raise InputError(
            f"{args.model} is a model of the kind {fit.model.problem!r}; load it in Python"
        )
    columns, unknown = PREDICTORS[fit.model.problem](fit, args, settings_from(args, Layout))
    table = pa.table(columns)
    if unknown:
        log.warning(
            f"{unknown:,} of {len(table):,} lines have an id that the model does not know; "
            "they get the mean, plus what is known"
        )
    print_tables(args, notes, [table], {"n_unknown": unknown})


def of_pairs(fit: Fit, args: Namespace, layout: Layout) -> tuple[dict[str, Any], int]:
    if args.task_column or args.every_task:
        raise InputError(f"{args.model} has no tasks; leave out --task and --every-task")
    check_options(layout, pairs=[args.pairs])
    rows, cols = read_pairs_like(args.pairs, layout, fit.model.id_names)
    predictions, unknown = fit.model.predict(rows, cols, n_jobs=-1)
    return {"row": rows, "col": cols, "prediction": predictions}, unknown


def of_tasks(fit: Fit, args: Namespace, layout: Layout) -> tuple[dict[str, Any], int]:
    model = fit.model
    schema = replace(model.schema, task=args.task_column or model.schema.task)
    refuse_ignored(layout, [(args.pairs, EXAMPLES)])
    is_stored = is_store(args.pairs)
    if args.task_column and (args.every_task or is_stored):
        raise InputError("--task would be ignored with --every-task or a store; leave it out")
    if is_stored:
        tasks, features = read_stored_examples(args.pairs, schema)
    else:
        tasks, features = read_questions(args.pairs, layout, schema, has_tasks=not args.every_task)
    asked = {"task": tasks}
    if args.every_task:
        whose, lines = np.indices((len(model.ids), len(features))).reshape(2, -1)
        asked, features = {"task": model.ids.labels[whose], "example": lines + 1}, features[lines]
    columns, unknown = answers(model, asked["task"], features)
    return asked | columns, unknown


PREDICTORS = {"completion": of_pairs, "multitask": of_tasks}
