"""A fit to a model's cells and some more. What the search chose is kept for as long as it holds."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pkgutil import resolve_name
from typing import Any, Generic

from boxnorm.data.blocks import Dataset
from boxnorm.data.cells import Cells
from boxnorm.data.ids import UNKNOWN, IdMap
from boxnorm.errors import InputError
from boxnorm.fitting.driver import Plan, fit_model
from boxnorm.fitting.listeners import Listener
from boxnorm.fitting.problem import Inputs, S
from boxnorm.fitting.registry import AnyProblem, entry_for
from boxnorm.fitting.result import Fit, M, Model, Summary
from boxnorm.io.side_features import Features, Tables

log = logging.getLogger("boxnorm")

SEARCH_AGAIN = 1.5  # times the measurements that the settings were chosen on

# These say how a problem is solved or tested, and not which it is.
SOLVER_SETTINGS = (
    "top",
    "intervals",
    "tol",
    "refine",
    "max_iter",
    "max_time",
    "clip",
    "n_jobs",
    "client",
    "verbose",
)


class Update(ABC, Generic[S, M]):
    """What a search chose stands until the data have outgrown it, or another problem is posed.

    A table of side features is merged into the model's own.
    """

    settings_type: type[S]

    def __init__(
        self,
        earlier: Fit[M],
        settings: Mapping[str, Any],
        more: Cells | None,
        tables: Tables = (None, None),
        test: Cells | None = None,
    ) -> None:
        if more is None and not any(tables):
            raise InputError("an update needs new cells, or side features")
        if more is not None and more.schema:
            raise InputError("this model is updated with cells, and these are examples of tasks")
        self.earlier, self.settings = earlier, self.settings_type.parse(settings)
        asked = self.settings.recorded()
        self.settings.cv = asked["cv"]  # a splitter has no rows of X to split any more
        self.is_same_problem = all(
            earlier.settings.get(name, value) == value or name in SOLVER_SETTINGS
            for name, value in asked.items()
        )
        rows, cols = (self._merged(side, table) for side, table in enumerate(tables))
        self.brings_features = any(tables)
        data = self.cells = earlier.cells()
        self.added = None if more is None else more.observed()
        if more is not None:
            check_belonging(data, more.observed())
            data = self.with_added(more)
        self.inputs = Inputs(data, rows, cols, test)

    def run(self, listeners: Sequence[Listener] = ()) -> Fit[M]:
        return fit_model(self.settings, self.inputs, listeners, warm_start=self.warm_start)

    @abstractmethod
    def side_features(self, side: int) -> tuple[Features | None, bool]:
        """The table that the model has kept for this side, and whether it used one."""

    @abstractmethod
    def with_added(self, more: Cells) -> Dataset:
        """The model's `cells` and these."""

    @abstractmethod
    def warm_start(self, problem: AnyProblem) -> tuple[Summary, Plan | None]:
        """What to add to the summary, and a plan if there is to be no search."""

    def choice_holds(self, problem: AnyProblem) -> bool:
        return self.is_same_problem and problem.n_observed < SEARCH_AGAIN * self._n_chosen_on

    def summary(self, problem: AnyProblem, keeps_choice: bool) -> Summary:
        before, n_added = self.earlier.facts, len(self.added or ())
        facts = Summary(
            n_added=n_added,
            n_replaced=before["n_observed"] + n_added - problem.n_observed,
            n_new_rows=len(problem.data.row_ids) - len(self.cells.row_ids),
            n_new_cols=len(problem.data.col_ids) - len(self.cells.col_ids),
            n_chosen_on=self._n_chosen_on if keeps_choice else problem.n_observed,
        )
        if before.get("holdout_kept"):
            facts["holdout_kept"] = True
        return facts

    def announce_search(self) -> None:
        cause = "data have grown by half" if self.is_same_problem else "problem has changed"
        log.info(f"the {cause} since the settings were chosen, so they are searched again")

    @property
    def _n_chosen_on(self) -> int:
        return self.earlier.facts.get("n_chosen_on", self.earlier.facts["n_observed"])

    def _merged(self, side: int, given: Features | None) -> Features | None:
        kept, was_used = self.side_features(side)
        if was_used and not (given or kept):
            name = ("row_features", "col_features")[side]
            raise InputError(f"this model did not keep its side features; give its {name} again")
        if given and not (kept or was_used):
            self.is_same_problem = False
        return kept.updated(given) if given and kept else given or kept


def update_for(fit: Fit[Model]) -> type[Update[Any, Any]]:
    if not (path := entry_for(fit.model.problem).update):
        raise InputError(
            f"this is a {fit.model.problem} model, and an update needs one fitted to cells; "
            "in Python, `partial_fit` adds examples to a model of tasks"
        )
    update: type[Update[Any, Any]] = resolve_name(path)
    return update


def check_belonging(data: Dataset, more: Cells) -> None:
    """Whether the new cells look like more of the same."""

    def lie_across(ids: IdMap, own: IdMap, other: IdMap) -> bool:
        all_new = (own.positions(ids.text) == UNKNOWN).all()
        return all_new and UNKNOWN not in other.positions(ids.text)

    rows, cols = data.row_ids, data.col_ids
    if len(more) and lie_across(more.row_ids, rows, cols) and lie_across(more.col_ids, cols, rows):
        problem = (
            "every new row id is one of the model's columns, and the reverse; are they swapped?"
        )
        if rows.numbers is None or cols.numbers is None:  # numbers may meet by chance
            raise InputError(problem)
        log.warning(problem)
