"""A saved completion model at work, for the commands and for a server."""

import logging
from typing import Any

import pandas as pd

from boxnorm.completion.lists import RatingLists
from boxnorm.completion.model.factored import FactoredModel
from boxnorm.data.cells import Floats
from boxnorm.errors import InputError, StorageError
from boxnorm.fitting.serving import Answers, Query, Spellings
from boxnorm.io.model_inputs import read_pairs_like
from boxnorm.io.options import check_options
from boxnorm.recommendation.queries import keys_of
from boxnorm.recommendation.serving import ListPredictor

log = logging.getLogger("boxnorm")


class CompletionPredictor(ListPredictor[FactoredModel]):
    lists_type = RatingLists

    def __init__(self, model: FactoredModel) -> None:
        super().__init__(model)
        names = model.id_names
        self.inputs = dict.fromkeys(
            map(str, names) if all(names) and len(set(names)) == 2 else ("row", "col"), "1"
        )
        self.text = set(self.inputs)
        self.sides = Spellings(model.rows.ids), Spellings(model.cols.ids)

    @staticmethod
    def published(model: FactoredModel, with_history: bool) -> FactoredModel:
        if with_history:
            return model.without_features()
        try:
            return model.without_cells()
        except StorageError as error:
            log.warning(f"{error}; so the published model will predict, and give no top lists")
            return model.factors_alone()

    @property
    def gives_lists(self) -> bool:
        return self.model.habits is not None

    def asks_for_lists(self, data: Any) -> bool:
        """A request for predictions names a column as well as a row."""
        return list(self.inputs)[1] not in keys_of(data)

    def warm_up(self) -> None:
        for one in (1, "1"):
            self.predict(pd.DataFrame([dict.fromkeys(self.inputs, one)]))
        super().warm_up()

    def predict(self, frame: pd.DataFrame, params: object = None) -> Floats:
        rows, cols = (
            side.of(frame[name]) for side, name in zip(self.sides, self.inputs, strict=True)
        )
        return self.model.predict(rows, cols)[0]

    @staticmethod
    def predict_file(model: FactoredModel, query: Query) -> Answers:
        if query.task_column or query.every_task:
            raise InputError(f"{query.model} has no tasks; leave out --task and --every-task")
        check_options(query.layout, pairs=[query.file])
        rows, cols = read_pairs_like(query.file, query.layout, model.id_names)
        predictions, unknown = model.predict(rows, cols, n_jobs=-1)
        return {"row": rows, "col": cols, "prediction": predictions}, unknown
