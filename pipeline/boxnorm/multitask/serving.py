"""A saved multitask model at work, for the commands and for a server."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from boxnorm.data.cells import Floats
from boxnorm.data.ids import IdMap, spelling
from boxnorm.errors import InputError
from boxnorm.fitting.loading import load
from boxnorm.fitting.registry import entry_for
from boxnorm.fitting.serving import Answers, Predictor, Query, Spellings
from boxnorm.io.model_inputs import read_stored_examples
from boxnorm.io.options import EXAMPLES, refuse_ignored
from boxnorm.io.sources import is_store
from boxnorm.io.task_tables import read_unlabelled
from boxnorm.losses.pointwise import LOSSES
from boxnorm.multitask.model import TaskModel
from boxnorm.settings import AUTO


class MultitaskPredictor(Predictor[TaskModel]):
    def __init__(self, model: TaskModel) -> None:
        super().__init__(model)
        self.tasks, self.has_landmarks = Spellings(model.ids), bool(model.map.kernel)
        features = {name: "1" if levels else 0.0 for name, levels in model.schema.columns}
        self.task = model.schema.task or "task"
        while self.task in features:
            self.task += "_"
        self.inputs = {self.task: "1", **features}
        self.levels = {
            name: Spellings(IdMap.encode(levels)[0])
            for name, levels in model.schema.columns
            if levels
        }
        labels = [(self.task, model.ids.text.to_pylist()), *model.schema.columns]
        self.text = {name for name, own in labels if any(map(changes_in_csv, own or ()))}
        if model.classes:
            label = (model.schema.classes or [str(model.classes[0])])[0]
            kind = {bool: "boolean", int: "long", float: "double", str: "string"}[type(label)]
            self.outputs = {"prediction": kind, "probability": "double"}

    def predict(self, frame: pd.DataFrame, params: object = None) -> Floats | pd.DataFrame:
        schema = self.model.schema
        columns = {
            name: self.levels[name].of(frame[name], missing="").tolist()
            if levels
            else as_numbers(frame[name])
            for name, levels in schema.columns
        }
        found = answers(self.model, self.tasks.of(frame[self.task]), schema.encode(columns))[0]
        return pd.DataFrame(found) if self.model.classes else found["prediction"]

    @staticmethod
    def predict_file(model: TaskModel, query: Query) -> Answers:
        file, layout = query.file, query.layout
        schema = replace(model.schema, task=query.task_column or model.schema.task)
        refuse_ignored(layout, [(file, EXAMPLES)])
        is_stored = is_store(file)
        if query.task_column and (query.every_task or is_stored):
            raise InputError("--task would be ignored with --every-task or a store; leave it out")
        if is_stored:
            tasks, features = read_stored_examples(file, schema)
        else:
            tasks, features = read_unlabelled(file, layout, schema, has_tasks=not query.every_task)
        asked = {"task": tasks}
        if query.every_task:
            whose, lines = np.indices((len(model.ids), len(features))).reshape(2, -1)
            asked, features = (
                {"task": model.ids.labels[whose], "example": lines + 1},
                features[lines],
            )
        columns, unknown = answers(model, asked["task"], features)
        return asked | columns, unknown


def answers(model: TaskModel, tasks: Any, features: Floats) -> Answers:
    """The prediction, and a classifier's probability of its second class; and the unknown tasks."""
    scores, unknown = model.scores(tasks, features)
    if not model.classes:
        return {"prediction": scores}, unknown
    labels = np.array(model.schema.classes or [f"{value:g}" for value in model.classes])
    probability = LOSSES[model.loss].predict(scores)
    return {"prediction": labels[(scores > 0) * 1], "probability": probability}, unknown


def coefficient_table(path: str, clusters: int | str | None) -> pa.Table:
    """A line for each task of a saved model. `clusters` is their number, "auto" or None."""
    estimator = load(path)
    if not isinstance(estimator._fit.model, TaskModel):
        has_lists = entry_for(estimator._fit.model.problem).lists
        advice = "; `boxnorm recommend` gives its top lists" if has_lists else ""
        raise InputError(f"{path} was not fitted with --task and --target{advice}")
    table = estimator.coefficients()
    if clusters:
        table["(cluster)"] = estimator.task_clusters(None if clusters == AUTO else clusters)
    columns = [table.index, *(column for _, column in table.items())]
    return pa.table(list(map(pa.array, columns)), ["task", *table])


def changes_in_csv(label: str) -> bool:
    """Whether pandas reads the label as a value that is spelled otherwise, as it does "007"."""
    if label.lower() in ("true", "false"):
        return label != label.lower()
    for number in (int, float):
        with suppress(ValueError):
            return spelling(number(label)) != label
    return False


def as_numbers(column: pd.Series) -> Floats:
    """From numbers or booleans, or the text that a CSV request has for them."""
    if column.dtype.kind not in "biuf":
        column = column.map(lambda entry: {"true": 1, "false": 0}.get(str(entry).lower(), entry))
    try:
        return column.astype(float).to_numpy()
    except (TypeError, ValueError):
        raise InputError(f"the column {column.name!r} must hold numbers") from None
