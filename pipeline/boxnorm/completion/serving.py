"""A saved completion model at work, for the commands and for a server."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow as pa

from boxnorm.completion.lists import RatingLists
from boxnorm.completion.model.factored import FactoredModel
from boxnorm.completion.model.intervals import Intervals
from boxnorm.completion.problem import with_intervals
from boxnorm.data.cells import Floats
from boxnorm.data.ids import IdMap, as_counts
from boxnorm.errors import InputError, StorageError
from boxnorm.fitting.result import Fit
from boxnorm.fitting.serving import Answers, Query, Spellings, level_in
from boxnorm.io.model_inputs import read_pairs_like
from boxnorm.io.options import check_options
from boxnorm.recommendation.queries import keys_of
from boxnorm.recommendation.serving import ListPredictor

if TYPE_CHECKING:
    from boxnorm.io.pair_parts import Pairs, PairSource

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

    @staticmethod
    def calibrated(fit: Fit[FactoredModel]) -> FactoredModel:
        return with_intervals(fit)

    @property
    def gives_intervals(self) -> bool:
        return self.model.intervals is not None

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

    def predict(self, frame: pd.DataFrame, params: object = None) -> Floats | pd.DataFrame:
        rows, cols = (
            side.of(frame[name]) for side, name in zip(self.sides, self.inputs, strict=True)
        )
        predictions = self.model.predict(rows, cols)[0]
        if not (level := level_in(params)):
            return predictions
        low, high = self.model.predict_interval(rows, cols, level)
        return pd.DataFrame({"prediction": predictions, "low": low, "high": high})

    @staticmethod
    def predict_file(model: FactoredModel, query: Query) -> Answers:
        check_query(query)
        pairs = read_pairs_like(query.file, query.layout, model.id_names)
        return answers(model, query, pairs, n_jobs=-1)

    @classmethod
    def file_parts(
        cls, model: FactoredModel, query: Query, slots: int
    ) -> Sequence[Callable[[FactoredModel], Answers]]:
        from boxnorm.io.pair_parts import pair_parts  # slow to import, and only for workers

        check_query(query)
        parts = pair_parts(query.file, query.layout, model.id_names, slots)
        intervals = model.intervals if query.interval else None  # a saved model may lack them
        return [partial(answers_to_part, query, part, intervals) for part in parts]


def check_query(query: Query) -> None:
    if query.task_column or query.every_task:
        raise InputError(f"{query.model} has no tasks; leave out --task and --every-task")
    check_options(query.layout, pairs=[query.file])


def answers_to_part(
    query: Query, part: "PairSource", intervals: Intervals | None, model: FactoredModel
) -> Answers:
    return answers(
        replace(model, intervals=intervals) if intervals else model, query, part.load(), n_jobs=1
    )


def answers(model: FactoredModel, query: Query, pairs: "Pairs", n_jobs: int) -> Answers:
    """All the columns of `boxnorm predict`, for a whole file or for a part of one."""
    rows, cols = map(in_type_of, (model.rows.ids, model.cols.ids), pairs)
    predictions, unknown = model.predict(rows, cols, n_jobs)
    columns = {"row": rows, "col": cols, "prediction": predictions}
    if query.interval:
        columns["low"], columns["high"] = model.predict_interval(rows, cols, query.interval)
    return columns, unknown


def in_type_of(side: IdMap, ids: pa.ChunkedArray) -> pa.Array:
    """Whole numbers if that side's ids and these all are, and else text."""
    joined = ids.combine_chunks()
    numbers = as_counts(joined) if len(ids) and pa.types.is_integer(side.plain.type) else None
    return joined.cast(pa.string()) if numbers is None else pa.array(numbers)
