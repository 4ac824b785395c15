"""`boxnorm predict`."""

import csv
import logging
import sys
from argparse import Namespace
from typing import Any

import numpy as np
import pyarrow as pa

from boxnorm.cli.common import show
from boxnorm.cli.grammar.flags import settings_from
from boxnorm.cli.notes import Notes
from boxnorm.data.examples import read_questions
from boxnorm.data.reader import read_pairs
from boxnorm.errors import InputError
from boxnorm.models.fit import Fit
from boxnorm.models.storage import load_fit
from boxnorm.problems.multitask.losses import LOSSES
from boxnorm.settings import Layout

log = logging.getLogger("boxnorm")

BATCH = 100_000  # lines turned into Python objects at a time


def run(args: Namespace, notes: Notes) -> None:
    fit = load_fit(args.model)
    if fit.model.kind not in PREDICTORS:
        raise InputError(f"{args.model} was fitted to arrays; predict from it in Python")
    columns, unknown = PREDICTORS[fit.model.kind](fit, args.pairs, settings_from(args, Layout))
    table = pa.table(columns)
    if unknown:
        log.warning(
            f"{unknown:,} of {len(table):,} lines have an id that the model does not know; "
            "they get the mean, plus what is known"
        )
    notes.show()
    if args.json:
        show(args, table.to_pydict() | {"n_unknown": unknown}, "")
        return
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(table.column_names)
    for batch in table.to_batches(BATCH):
        writer.writerows(zip(*batch.to_pydict().values(), strict=True))


def of_pairs(fit: Fit, path: str, layout: Layout) -> tuple[dict[str, Any], int]:
    rows, cols = read_pairs(path, layout, fit.model.id_names)
    predictions, unknown = fit.model.predict(rows, cols)
    return {"row": rows, "col": cols, "prediction": predictions}, unknown


def of_tasks(fit: Fit, path: str, layout: Layout) -> tuple[dict[str, Any], int]:
    model = fit.model
    tasks, features = read_questions(path, layout, model.schema)
    scores, unknown = model.scores(tasks, features)
    if not model.classes:
        return {"task": tasks, "prediction": scores}, unknown
    labels = np.array(model.schema.classes or [f"{value:g}" for value in model.classes])
    probability = LOSSES[model.loss].predict(scores)
    return {
        "task": tasks,
        "prediction": labels[(scores > 0) * 1],
        "probability": probability,
    }, unknown


PREDICTORS = {"completion": of_pairs, "multitask": of_tasks}
