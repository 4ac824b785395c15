"""A saved multitask model at work, for the commands and for a server."""

import logging
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from boxnorm.data.cells import Floats
from boxnorm.data.choice_sets import ChoiceSets
from boxnorm.data.ids import IdMap, spelling
from boxnorm.errors import BoxnormError, InputError
from boxnorm.fitting.loading import load
from boxnorm.fitting.registry import entry_for
from boxnorm.fitting.result import Fit
from boxnorm.fitting.serving import Answers, Predictor, Query, Spellings, level_in
from boxnorm.io.model_inputs import read_stored_examples
from boxnorm.io.options import EXAMPLES, refuse_ignored
from boxnorm.io.sources import in_memory, is_store
from boxnorm.io.task_tables import read_profiles, read_unlabelled
from boxnorm.multitask import study
from boxnorm.multitask.model import TaskModel
from boxnorm.settings import AUTO, Layout
from boxnorm.storage.store import open_store

if TYPE_CHECKING:
    from boxnorm.multitask.structure import TaskStructure

log = logging.getLogger("boxnorm")


class MultitaskPredictor(Predictor[TaskModel]):
    def __init__(self, model: TaskModel) -> None:
        super().__init__(model)
        self.tasks, self.has_landmarks = Spellings(model.ids), bool(model.map.kernel)
        features = {name: "1" if levels else 0.0 for name, levels in model.schema.columns}
        self.task = model.schema.task or "task"
        while self.task in features:
            self.task += "_"
        sets = {model.schema.choice_set: "1"} if model.schema.choice_set else {}
        self.inputs = {self.task: "1", **sets, **features}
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
            self.outputs = {"prediction": kind, **dict.fromkeys(chance_columns(model), "double")}
        elif sets:
            self.outputs = {"prediction": "long", "probability": "double"}

    @classmethod
    def of(cls, fit: Fit[TaskModel], with_history: bool, labels: Any) -> Self:
        """A regression takes its intervals along, since it leaves its examples behind."""
        model = super().of(fit, with_history, labels).model
        try:
            intervals = model.intervals if model.loss == "squared" else None
        except BoxnormError as error:
            log.warning(f"the published model will give no intervals: {error}")
            intervals = None
        return cls(replace(model, published_intervals=intervals))

    @property
    def gives_intervals(self) -> bool:
        return self.model.published_intervals is not None

    def predict(self, frame: pd.DataFrame, params: object = None) -> Floats | pd.DataFrame:
        schema = self.model.schema
        columns = {
            name: self.levels[name].of(frame[name], missing="").tolist()
            if levels
            else as_numbers(frame[name])
            for name, levels in schema.columns
        }
        tasks, features = self.tasks.of(frame[self.task]), schema.encode(columns)
        sets = frame[schema.choice_set] if schema.choice_set else None
        found = answers(self.model, tasks, features, sets, level_in(params))[0]
        return pd.DataFrame(found) if len(found) > 1 else found["prediction"]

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
            sets = in_memory(open_store(file)).cols + 1 if schema.choice_set else None
        else:
            tasks, sets, features = read_unlabelled(file, layout, schema, not query.every_task)
        asked = {"task": tasks} if sets is None else {"task": tasks, "choice_set": sets}
        if query.every_task:
            whose, lines = np.indices((len(model.ids), len(features))).reshape(2, -1)
            asked, features = (
                {"task": model.ids.labels[whose], "example": lines + 1},
                features[lines],
            )
            sets = np.zeros(len(lines), int)  # for choices, the lines are one set
        columns, unknown = answers(model, asked["task"], features, sets, query.interval)
        return asked | columns, unknown


def answers(
    model: TaskModel, tasks: Any, features: Floats, sets: Any = None, level: float | None = None
) -> Answers:
    """The prediction, with any probabilities or interval of this `level`; and the number of lines
    with an unknown task."""
    if level:
        low, high = model.interval(tasks, features, level)
        scores, unknown = model.scores(tasks, features)
        return {"prediction": scores, "low": low, "high": high}, unknown
    if model.loss == "choice":
        chances, unknown = model.chances(tasks, sets, features)
        likeliest = ChoiceSets.of(*IdMap.encode(tasks), sets).likeliest(chances)
        return {"prediction": likeliest, "probability": chances}, unknown
    scores, unknown = model.scores(tasks, features)
    if not model.classes:
        return {"prediction": scores}, unknown
    chances, names = model.class_chances(scores), chance_columns(model)
    columns = dict(zip(names, chances.T[-len(names) :], strict=True))
    return {"prediction": np.array(model.class_labels())[chances.argmax(axis=1)]} | columns, unknown


def chance_columns(model: TaskModel) -> list[str]:
    """Of two classes, the second's probability alone is given."""
    labels = model.class_labels()
    return [f"probability_{label}" for label in labels] if labels[2:] else ["probability"]


def load_tasks(path: str) -> "TaskStructure":
    estimator: TaskStructure = load(path)
    if estimator._fit.model.problem != TaskModel.problem:
        has_lists = entry_for(estimator._fit.model.problem).lists
        advice = "; `boxnorm recommend` gives its top lists" if has_lists else ""
        raise InputError(f"{path} was not fitted with --task and --target{advice}")
    return estimator


def coefficient_table(path: str, clusters: int | str | None) -> pa.Table:
    """A line for each task of a saved model. `clusters` is their number, "auto" or None."""
    estimator = load_tasks(path)
    table = estimator.coefficients()
    if clusters:
        found = estimator.task_clusters(None if clusters == AUTO else int(clusters))
        table["(cluster)"] = found.to_numpy().repeat(len(table) // len(found))
    return as_table(table)


def file_shares(path: str, profiles: str, layout: Layout, level: float) -> pd.DataFrame:
    """A line for each of a file's profiles, with the file's other columns, such as a name."""
    model = load_tasks(path)._fit.model
    refuse_ignored(layout, [(profiles, EXAMPLES)])
    labels, features = read_profiles(profiles, layout, model.schema)
    shares = study.shares(model, features, level)
    kept = {name: own for name, own in labels.items() if name.lower() not in shares}
    table = pd.concat([pd.DataFrame(kept, shares.index), shares], axis=1)
    named = next((name for name in kept if name.lower() == shares.index.name), None)
    return table.set_index(named) if named else table


def as_table(frame: pd.DataFrame) -> pa.Table:
    """With the index in front."""
    index = [frame.index.get_level_values(n) for n in range(frame.index.nlevels)]
    columns = [*index, *(column for _, column in frame.items())]
    return pa.table(list(map(pa.array, columns)), [*frame.index.names, *frame])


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
