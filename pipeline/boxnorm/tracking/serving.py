"""A published model at work. MLflow imports this module by name, and calls `_load_pyfunc`."""

from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any

import pandas as pd
from pandas._libs.parsers import STR_NA_VALUES

from boxnorm.completion.model.factored import FactoredModel
from boxnorm.data.cells import Floats
from boxnorm.data.ids import UNKNOWN, IdMap, as_labels, spelling
from boxnorm.errors import InputError
from boxnorm.fitting.registry import entry_for
from boxnorm.multitask.answers import answers
from boxnorm.multitask.model import TaskModel
from boxnorm.storage.archive import Archive


class Served(ABC):
    """`inputs` gives each column of a request, with a made-up value for it.

    Those in `text` are declared as text, or MLflow would read "007" in a CSV request as 7.
    """

    inputs: dict[str, str | float]
    text: set[str]

    def example(self) -> pd.DataFrame:
        return pd.DataFrame([self.inputs])

    @abstractmethod
    def predict(self, frame: pd.DataFrame, params: Any = None) -> Any: ...


class ServedCompletion(Served):
    def __init__(self, model: FactoredModel) -> None:
        self.model, names = model, model.id_names
        self.inputs = dict.fromkeys(
            map(str, names) if all(names) and len(set(names)) == 2 else ("row", "col"), "1"
        )
        self.text = set(self.inputs)
        self.sides = Spellings(model.rows.ids), Spellings(model.cols.ids)

    def predict(self, frame: pd.DataFrame, params: Any = None) -> Any:
        rows, cols = (
            side.of(frame[name]) for side, name in zip(self.sides, self.inputs, strict=True)
        )
        return self.model.predict(rows, cols)[0]


class ServedTasks(Served):
    def __init__(self, model: TaskModel) -> None:
        self.model, self.tasks = model, Spellings(model.ids)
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

    def predict(self, frame: pd.DataFrame, params: Any = None) -> Any:
        schema = self.model.schema
        columns = {
            name: self.levels[name].of(frame[name], missing="").tolist()
            if levels
            else as_numbers(frame[name])
            for name, levels in schema.columns
        }
        found = answers(self.model, self.tasks.of(frame[self.task]), schema.encode(columns))[0]
        return pd.DataFrame(found) if self.model.classes else found["prediction"]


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


class Spellings:
    """MLflow reads a CSV request with pandas, which turns `NA`, `null` and the like into NaN."""

    def __init__(self, ids: IdMap) -> None:
        words = sorted(STR_NA_VALUES)
        self.lost = [w for w, at in zip(words, ids.positions(words), strict=True) if at != UNKNOWN]

    def of(self, column: pd.Series, missing: str = "NA") -> Any:
        if not column.hasnans:
            return column
        if column.dtype.kind == "f":
            as_labels(column.dropna())  # refuses ids that have lost digits as floats
        if len(self.lost) > 1:
            raise InputError(
                f"a missing {column.name} could be any of {self.lost}; spell it out in JSON"
            )
        return column.astype(object).where(column.notna(), (*self.lost, missing)[0])


SERVED = {FactoredModel.problem: ServedCompletion, TaskModel.problem: ServedTasks}


def _load_pyfunc(path: str) -> Served:
    archive = Archive.open(path, "model")
    kind = archive.facts["problem"]
    return SERVED[kind](entry_for(kind).model.read(archive, None))
