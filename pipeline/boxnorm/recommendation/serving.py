"""A published model of clicks or of ratings, which answers requests for top lists."""

from abc import abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, ClassVar, NoReturn, Self, cast

import numpy as np
import pandas as pd
import pyarrow as pa

from boxnorm.data.blocks import Dataset
from boxnorm.data.ids import UNKNOWN, IdMap
from boxnorm.errors import InputError
from boxnorm.execution.base import identity
from boxnorm.fitting.persistence import in_memory, own_cells
from boxnorm.fitting.registry import entry_for
from boxnorm.fitting.result import Fit, M, Summary
from boxnorm.fitting.serving import Predictor, Query
from boxnorm.recommendation.click_lists import ClickLists
from boxnorm.recommendation.labels import Labels
from boxnorm.recommendation.list_model import ListModel, one_row
from boxnorm.recommendation.lists import Request, Similarity, TopLists
from boxnorm.recommendation.model import ClickModel
from boxnorm.recommendation.queries import EVENTS, IDS, RATINGS, ListQuery, records
from boxnorm.recommendation.rare_columns import without_histories
from boxnorm.storage.archive import Archive, ArchiveWriter
from boxnorm.storage.store import write_cells

# All that lists use of a fit's settings, and of its summary.
SETTINGS = ("loss", "lam", "delta")
FACTS = ("validation_rmse", "usual_values", "value_range")

Lines = list[dict[str, Any]]  # one list, best first


class ListPredictor(Predictor[M]):
    """`cells` are the training cells, if they are published."""

    lists_type: ClassVar[type[ListModel[Any]]]

    def __init__(self, model: M) -> None:
        super().__init__(model)
        self.lists = self.lists_type(model, {}, Summary(), 1)
        self.cells: Dataset | None = None
        self.labels: Labels | None = None

    @staticmethod
    @abstractmethod
    def published(model: M, with_history: bool) -> M:
        """Without what a server does not need."""

    @property
    def gives_lists(self) -> bool:
        return True

    @classmethod
    def of(cls, fit: Fit[M], with_history: bool, labels: Any) -> Self:
        server = cls(cls.published(fit.model, with_history))
        server.lists.settings, server.lists.facts = fit.settings, fit.facts
        server.cells = fit.cells() if with_history else None
        server.labels = None if labels is None else Labels.of(labels, server.lists.ids[1])
        return server

    def write(self, writer: ArchiveWriter) -> None:
        super().write(writer)
        settings, facts = self.lists.settings, cast(dict[str, Any], self.lists.facts)
        writer.facts["lists"] = {
            "settings": {name: settings[name] for name in SETTINGS if name in settings},
            "facts": {name: facts[name] for name in FACTS if name in facts},
        }
        if self.cells:
            write_cells(writer, self.cells)
        if self.labels:
            self.labels.write(writer)

    @classmethod
    def read(cls, archive: Archive) -> Self:
        """Everything is in memory afterwards, and the loops are compiled."""
        cells = in_memory(own_cells(archive))
        open_cells = partial(identity, cells) if cells else None
        model: Any = entry_for(archive.facts["problem"]).model.read(archive, open_cells)
        server = cls(model.loaded())
        server.cells, server.labels = cells, Labels.read(archive, server.lists.ids[1])
        if own := archive.facts.get("lists"):
            server.lists.settings, server.lists.facts = own["settings"], own["facts"]
        server.warm_up()
        return server

    def warm_up(self) -> None:
        """Answer a query of each kind, so that no request waits for what is made on first use."""
        rows, cols = (ids.text[:2].to_pylist() for ids in self.lists.ids)
        subjects: Lines = [{"history": dict.fromkeys(cols, 1)}, {"history": []}]
        if histories := self.lists.histories:
            _ = histories.whole
            subjects.append({"row": rows})
        ways: Lines = [{"explain": True}, {"order": "prediction", "exclude_rated": False}]
        queries = [subject | way for subject in subjects for way in ways] + [{"similar": cols}]
        for query in queries:
            with suppress(InputError):  # not every model can answer each
                self.top_lists([query, query | {"candidates": cols[:1]}], None)

    def top_lists(self, data: Any, params: Any) -> list[Any]:
        """The list for one query, or else that of each."""
        if not self.gives_lists:
            raise InputError(
                f"this model was published to predict, from {' and '.join(self.inputs)}; "
                "for top lists, publish it again"
            )
        if not isinstance(data, Mapping):
            return [self._answer(query, params) for query in records(data)]
        return self._answer(data, params)

    def _answer(self, sent: Any, params: Any) -> list[Any]:
        row_name = self.lists.ids[0].name
        query = ListQuery.of(sent, params, row_name)
        if query.subject == "history":
            return self._for_history(query.value, query.request)
        is_row = query.subject == "row"
        ids = IDS.check((row_name or "row") if is_row else "similar", query.value)
        lists = [(self._for_row if is_row else self._for_col)(one, query.request) for one in ids]
        return lists if isinstance(query.value, list) else lists[0]

    def _for_row(self, row: str, request: Request) -> Lines:
        if not self.cells:
            raise InputError(
                "this model was published without its rows' histories; send the row's own as "
                "'history', in place of its id, or publish the model with --with-history"
            )
        return self._lines(self.lists.top_lists([row], request))

    def _for_history(self, history: Any, request: Request) -> Lines:
        """One with no known column is as good as an empty one."""
        cols, values = (EVENTS if self.lists.implicit else RATINGS).check("history", history)
        new = one_row(cols, values)
        if not self.lists.implicit and (self.lists.ids[1].positions(cols) == UNKNOWN).all():
            new = new.take(np.arange(0))
        return self._lines(self.lists.top_lists(None, request, new))

    def _for_col(self, col: str, request: Request) -> Lines:
        return self._lines(self._similarity.lists([col], request, 1))

    @cached_property
    def _similarity(self) -> Similarity:
        return self.lists.similarity()

    def _lines(self, top: TopLists) -> Lines:
        """Without whom they are for, so that similar columns look like any other list."""
        table = pa.concat_tables(top.tables())
        names = ["col", *table.column_names[2:]]
        table = pa.table(table.columns[1:], names)
        lines: Lines = (self.labels.added_to(table) if self.labels else table).to_pylist()
        return lines


class ClickPredictor(ListPredictor[ClickModel]):
    """The signature shows the usual request: for a row if it has histories, or else with one."""

    lists_type = ClickLists

    def __init__(self, model: ClickModel) -> None:
        super().__init__(model)
        row = model.row_ids.name or "row"
        self.inputs = {row: "1"} if model.histories else {"history": ["1"]}
        self.text, self.outputs = {row} & self.inputs.keys(), {"list": None}

    @staticmethod
    def published(model: ClickModel, with_history: bool) -> ClickModel:
        """Without their histories the rows' ids serve nothing, so only their number is kept."""
        if with_history:
            return replace(model, features=None)
        numbered = IdMap(np.arange(len(model.row_ids)), model.row_ids.name)
        return replace(without_histories(model), row_ids=numbered)

    def asks_for_lists(self, data: Any) -> bool:
        return True

    def predict(self, frame: pd.DataFrame, params: object = None) -> pd.DataFrame:
        return pd.DataFrame({"list": self.top_lists(frame, params)})

    @staticmethod
    def predict_file(model: ClickModel, query: Query) -> NoReturn:
        raise InputError(
            f"{query.model} is a model of clicks, which predicts no values; "
            "`boxnorm recommend` gives its top lists"
        )
