"""A published model at work. MLflow imports this module by name, and calls `_load_pyfunc`."""

from abc import ABC, abstractmethod
from typing import Any

import pandas as pd
from pandas._libs.parsers import STR_NA_VALUES

from boxnorm.data.archive import Archive
from boxnorm.data.features import typed_series
from boxnorm.data.ids import UNKNOWN, IdMap
from boxnorm.errors import InputError
from boxnorm.models.completion.factored import FactoredModel
from boxnorm.models.multitask.answers import answers
from boxnorm.models.multitask.model import TaskModel
from boxnorm.models.storage import KINDS


class Served(ABC):
    """`inputs` gives the MLflow type of each column of a request."""

    inputs: dict[str, str]

    def example(self) -> pd.DataFrame:
        """A request with made-up values."""
        return pd.DataFrame(
            [{n: "1" if kind == "string" else 0.0 for n, kind in self.inputs.items()}]
        )

    @abstractmethod
    def predict(self, frame: pd.DataFrame, params: Any = None) -> Any: ...


class ServedCompletion(Served):
    def __init__(self, model: FactoredModel) -> None:
        self.model, names = model, model.id_names
        self.inputs = dict.fromkeys(
            map(str, names) if all(names) and len(set(names)) == 2 else ("row", "col"), "string"
        )
        self.sides = Spellings(model.rows.ids), Spellings(model.cols.ids)

    def predict(self, frame: pd.DataFrame, params: Any = None) -> Any:
        rows, cols = (
            side.of(frame[name]) for side, name in zip(self.sides, self.inputs, strict=True)
        )
        return self.model.predict(rows, cols)[0]


class ServedTasks(Served):
    def __init__(self, model: TaskModel) -> None:
        self.model, self.tasks = model, Spellings(model.ids)
        features = {name: "string" if levels else "double" for name, levels in model.schema.columns}
        self.task = model.schema.task or "task"
        while self.task in features:
            self.task += "_"
        self.inputs = {self.task: "string"} | features
        self.levels = {
            name: Spellings(IdMap.encode(levels)[0])
            for name, levels in model.schema.columns
            if levels
        }

    def predict(self, frame: pd.DataFrame, params: Any = None) -> Any:
        schema = self.model.schema
        columns = {
            name: self.levels[name].of(frame[name], missing="").tolist()
            if levels
            else typed_series(frame[name])
            for name, levels in schema.columns
        }
        found = answers(self.model, self.tasks.of(frame[self.task]), schema.encode(columns))[0]
        return pd.DataFrame(found) if self.model.classes else found["prediction"]


class Spellings:
    """MLflow reads a CSV request with pandas, which turns `NA`, `null` and the like into NaN."""

    def __init__(self, ids: IdMap) -> None:
        words = sorted(STR_NA_VALUES)
        self.lost = [w for w, at in zip(words, ids.positions(words), strict=True) if at != UNKNOWN]

    def of(self, column: pd.Series, missing: str = "NA") -> Any:
        if not column.hasnans:
            return column
        if len(self.lost) > 1:
            raise InputError(
                f"a missing {column.name} could be any of {self.lost}; spell it out in JSON"
            )
        return column.astype(object).where(column.notna(), (*self.lost, missing)[0])


SERVED = {FactoredModel.kind: ServedCompletion, TaskModel.kind: ServedTasks}


def _load_pyfunc(path: str) -> Served:
    archive = Archive.open(path, "model")
    kind = archive.facts["problem"]
    return SERVED[kind](KINDS[kind][0].read(archive, None))
