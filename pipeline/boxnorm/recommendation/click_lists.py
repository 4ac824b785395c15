"""The top lists of a model of clicks."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from boxnorm.data.blocks import sort_into_rows
from boxnorm.data.cells import Cells
from boxnorm.data.ids import UNKNOWN, IdMap
from boxnorm.errors import InputError
from boxnorm.linalg import sparse
from boxnorm.linalg.factors import Array
from boxnorm.linalg.sparse import Sparse
from boxnorm.linalg.top_k import Scores
from boxnorm.recommendation.events import Counts
from boxnorm.recommendation.histories import Histories
from boxnorm.recommendation.list_model import ListModel, usable
from boxnorm.recommendation.lists import History, Ranker, Request, Similarity
from boxnorm.recommendation.model import ClickModel
from boxnorm.recommendation.testing import with_events


@dataclass
class ClickRanker(Ranker):
    model: ClickModel
    row_ids: IdMap
    histories: Callable[[Array], Sparse]

    def __post_init__(self) -> None:
        self.col_ids = self.model.col_ids

    def history(self, rows: Array) -> Sparse:
        return self.histories(rows)

    def scores(self, rows: Array, history: History) -> Scores:
        return self.model.scores(history())

    def contributions(self, history: Sparse, cols: Array) -> Sparse:
        return self.model.contributions(history, cols)


class ClickLists(ListModel[ClickModel]):
    implicit = True

    @property
    def ids(self) -> tuple[IdMap, IdMap]:
        return self.model.row_ids, self.model.col_ids

    def ranker(self, request: Request, new: Cells | None = None) -> Ranker:
        """A new row needs no solve. One with no event in a known column gets popular ones."""
        model = self.model
        if request.order is not None or request.relevant is not None:
            raise InputError("`order` and `relevant` are for a model of ratings, and not of clicks")
        if new is None:
            assert model.histories
            return ClickRanker(model, model.row_ids, model.histories.of)
        return self.ranker_of(usable(new, *self.ids, "events"))

    def ranker_of(self, new: Cells) -> Ranker:
        """For cells under the model's column ids. Those in no such column tell it nothing."""
        model, block = self.model, sort_into_rows(new.take(new.cols != UNKNOWN), transposed=False)
        history = model.weighing.matrix(Counts.of(block, len(model.col_ids)))
        return ClickRanker(model, new.row_ids, partial(sparse.take_rows, history))

    def similarity(self) -> Similarity:
        return Similarity(self.model.col_ids, self.model.cosines, self.model.inverse_lengths > 0)

    def relevant(self, test: Cells, least: float | None) -> tuple[Cells, None]:
        return with_events(test), None

    @property
    def histories(self) -> Histories | None:
        return self.model.histories
