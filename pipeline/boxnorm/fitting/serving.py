"""What a problem provides to answer requests: those of `boxnorm predict`, and a server's."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, Self

import pandas as pd
from pandas._libs.parsers import STR_NA_VALUES

from boxnorm.data.cells import Floats
from boxnorm.data.ids import UNKNOWN, IdMap, as_labels
from boxnorm.errors import InputError
from boxnorm.fitting.registry import entry_for
from boxnorm.fitting.result import Fit, M
from boxnorm.io.sources import is_published
from boxnorm.settings import Layout
from boxnorm.settings.fields import FRACTION
from boxnorm.settings.unused import ignored
from boxnorm.storage.archive import Archive, ArchiveWriter
from boxnorm.storage.filesystem import located

Answers = tuple[dict[str, Any], int]  # columns by name, and how many lines have an unknown id


@dataclass(frozen=True)
class Query:
    """A file to predict. `model` is where the model lies, for messages."""

    model: str
    file: str
    layout: Layout
    task_column: str | None
    every_task: bool
    interval: float | None = None  # its level


class Predictor(ABC, Generic[M]):
    """A model that answers a server's requests. Its `model` holds only what is published.

    `inputs` gives each column of a request, with a made-up value for it. Those in `text` are
    declared as text, or MLflow would read "007" in a CSV request as 7.
    """

    inputs: dict[str, str | float | list[str]]
    text: set[str]
    has_landmarks = False  # features of training examples, which a kernel needs

    def __init__(self, model: M) -> None:
        self.model = model
        # MLflow's type for each column of an answer, or None for any
        self.outputs: dict[str, str | None] = {"prediction": "double"}

    @classmethod
    def of(cls, fit: Fit[M], with_history: bool, labels: Any) -> Self:
        """What is to be published of a fit."""
        if with_history or labels is not None:
            name = "--with-history (`with_history`)" if with_history else "--labels (`labels`)"
            raise ignored(name, f"a {fit.model.problem} model gives no top lists")
        return cls(fit.model)

    @staticmethod
    def calibrated(fit: Fit[M]) -> M:
        """The fit's model, ready to give intervals."""
        return fit.model

    @property
    def gives_intervals(self) -> bool:
        return False

    def write(self, writer: ArchiveWriter) -> None:
        self.model.write(writer)
        writer.facts["problem"] = self.model.problem

    @classmethod
    def read(cls, archive: Archive) -> Self:
        model: Any = entry_for(archive.facts["problem"]).model.read(archive, None)
        return cls(model)

    def asks_for_lists(self, data: Any) -> bool:
        """Such a request goes to `top_lists` as it came. Any other goes to `predict`, as a frame
        of the `inputs`."""
        return False

    def top_lists(self, data: Any, params: Any) -> list[Any]:
        raise NotImplementedError

    @abstractmethod
    def predict(self, frame: pd.DataFrame, params: object = None) -> Floats | pd.DataFrame: ...

    @staticmethod
    @abstractmethod
    def predict_file(model: M, query: Query) -> Answers: ...

    @classmethod
    def file_parts(cls, model: M, query: Query, slots: int) -> Sequence[Callable[[M], Answers]]:
        """The same answer in parts, for so many workers. Each part is given the worker's model.

        By default one worker reads the whole file.
        """
        file = query.file if is_published(query.file) else str(located(query.file))
        return [partial(cls.predict_file, query=replace(query, file=file))]


def level_in(params: object) -> float | None:
    """The level of interval that a request asks for. MLflow fills in a 0 where it has none."""
    level = params.get("interval") if isinstance(params, Mapping) else None
    return FRACTION.check("interval", level) if level else None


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
