"""A fit to a model's events and some more."""

from dataclasses import replace

import numpy as np

from boxnorm.data.blocks import Block, BlockSource, Dataset
from boxnorm.data.cells import Cells
from boxnorm.data.upsert import with_cells
from boxnorm.errors import InputError
from boxnorm.execution import open_executor
from boxnorm.execution.threads import thread_count
from boxnorm.fitting.driver import Plan
from boxnorm.fitting.registry import AnyProblem
from boxnorm.fitting.result import Summary
from boxnorm.fitting.update import Update
from boxnorm.io.side_features import Features
from boxnorm.recommendation.events import period_of
from boxnorm.recommendation.model import ClickModel
from boxnorm.settings import ClickSettings

FAR = 50  # times the length of the log so far


class ClickUpdate(Update[ClickSettings, ClickModel]):
    """The SVD is found afresh, which takes a small part of a search's time."""

    settings_type = ClickSettings

    def side_features(self, side: int) -> tuple[Features | None, bool]:
        table = (None, self.earlier.model.features)[side]
        return table, table is not None

    def with_added(self, more: Cells) -> Dataset:
        """New cells replace known ones, so each brings its earlier events along."""
        data = self.cells
        if data.has_times:
            check_times(data, more.observed())
        inside = data.holding(more.known_to(data.row_ids, data.col_ids))
        blocks = [
            in_cells_of(source, wanted.load(), data.shape[1])
            for source, wanted in zip(data.blocks, inside.blocks, strict=True)
        ]
        earlier = replace(data, blocks=blocks).cells()
        if len(earlier):
            ids = earlier.labels()
            earlier = Cells.from_ids(*ids, earlier.values, earlier.weights).timed(earlier.times)
            more = Cells.concatenated([more, earlier])
        return with_cells(data, more, thread_count(self.settings.n_jobs))

    def warm_start(self, problem: AnyProblem) -> tuple[Summary, Plan | None]:
        facts = self.summary(problem, keeps_choice := self.choice_holds(problem))
        if keeps_choice:
            return facts, Plan(problem, self.earlier.choice)
        if not problem.space().is_fixed:
            self.announce_search()
        return facts, None


def in_cells_of(source: BlockSource, wanted: Block, n_cols: int) -> Block:
    """The block's events in the cells that the other block has."""
    block = source.load()
    places, wanted_places = (own.rows() * n_cols + own.cols for own in (block, wanted))
    return block.take(np.isin(places, wanted_places))


def check_times(data: Dataset, more: Cells) -> None:
    if more.times is None:
        raise InputError(
            "the model's events have times, so new ones need them too: set `time_column` or, for "
            "pairs in Python, `times`"
        )
    with open_executor() as executor:
        first, last = period_of(data, executor)
    typical = float(np.median(more.times)) if len(more) else last
    if first < last and max(typical - last, first - typical) > FAR * (last - first):
        raise InputError(
            f"the new times, about {typical:g}, lie far from the model's, {first:g} to {last:g}; "
            "are they in the same units? Dates count as seconds since 1970"
        )
