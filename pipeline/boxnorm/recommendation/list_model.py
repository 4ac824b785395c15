"""What a fitted model provides for top lists, whether it is one of clicks or of ratings."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pkgutil import resolve_name
from typing import Any, ClassVar, Generic

import numpy as np

from boxnorm.data.cells import Cells, numbers
from boxnorm.data.ids import UNKNOWN, IdMap
from boxnorm.errors import InputError
from boxnorm.fitting.registry import entry_for
from boxnorm.fitting.result import Fit, M, Model, Summary
from boxnorm.linalg.factors import Array
from boxnorm.recommendation.histories import Histories
from boxnorm.recommendation.lists import Ranker, Request, Similarity, TopLists
from boxnorm.settings.unused import ignored

log = logging.getLogger("boxnorm")

ONE_NEW_ROW = IdMap(np.array(["new"], object))


class ListModel(ABC, Generic[M]):
    """`settings` and `facts` are those of the model's fit."""

    implicit: ClassVar[bool]  # whether its cells hold counts of events

    def __init__(
        self, model: M, settings: dict[str, Any], facts: Summary, n_jobs: int | None
    ) -> None:
        self.model, self.settings, self.facts, self.n_jobs = model, settings, facts, n_jobs

    @property
    @abstractmethod
    def ids(self) -> tuple[IdMap, IdMap]:
        """Of the rows, and of the columns."""

    @abstractmethod
    def ranker(self, request: Request, new: Cells | None = None) -> Ranker:
        """For the model's own rows, or for rows that are known by these `new` cells alone."""

    @abstractmethod
    def similarity(self) -> Similarity: ...

    @abstractmethod
    def relevant(self, test: Cells, least: float | None) -> tuple[Cells, float | None]:
        """The test cells that a list should find, and the least value of such a cell."""

    @property
    @abstractmethod
    def histories(self) -> Histories | None:
        """Of the model's rows. A published model may lack them."""

    def column_counts(self) -> Array:
        """How many training cells each column has."""
        assert self.histories
        return self.histories.column_counts()

    def top_lists(self, ids: Any, request: Request, new: Cells | None = None) -> TopLists:
        """For these row ids, or else for all the rows: the model's, or those of the `new` cells."""
        if request.order == "prediction" and request.relevant is not None:
            raise ignored("`relevant`", "the order is by prediction")
        return TopLists(self.ranker(request, new), ids, request, self.n_jobs)


def list_model_of(fit: Fit[Model], n_jobs: int | None) -> ListModel[Any]:
    if not (path := entry_for(fit.model.problem).lists):
        raise InputError(
            f"this is a {fit.model.problem} model, and top lists need one of clicks or ratings"
        )
    lists: ListModel[Any] = resolve_name(path)(fit.model, fit.settings, fit.facts, n_jobs)
    return lists


def usable(cells: Cells, fitted_rows: IdMap | None, col_ids: IdMap, what: str) -> Cells:
    """Those cells of new rows that lie in the model's columns. Messages call them `what`."""
    cells = cells.observed().under(cells.row_ids, col_ids)
    inside = cells.cols != UNKNOWN
    if not inside.all():
        log.warning(
            f"{np.count_nonzero(~inside):,} of the {len(cells):,} new {what} are of a column that "
            "the model does not know, and tell it nothing"
        )
    if cells.row_ids is ONE_NEW_ROW or fitted_rows is None:
        return cells.take(inside)
    if fitted := np.count_nonzero(fitted_rows.positions(cells.row_ids.text) != UNKNOWN):
        log.warning(
            f"the model knows {fitted:,} of the new rows' ids, and serves them from the new "
            f"{what} alone; an update adds {what} to a known row"
        )
    return cells.take(inside)


def one_row(cols: Sequence[Any], values: Any, weights: Any = None) -> Cells:
    """The cells of one row, called "new"."""
    rows, values = np.zeros(len(cols), np.int32), numbers(values, "y", len(cols))
    col_ids, codes = IdMap.encode(np.array(cols, object))
    return Cells(ONE_NEW_ROW, col_ids, rows, codes, values).weighted(weights)
