"""A small fit on a cluster runs as one task, since a round of tasks would outlast its own work."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from boxnorm.data.blocks import Block, BlockSource, Dataset
from boxnorm.data.cells import Cells
from boxnorm.execution import Executor
from boxnorm.fitting.listeners import Listener, Progress
from boxnorm.norms import NORMS
from boxnorm.search.trials import Trial
from boxnorm.settings import FitSettings
from boxnorm.solver import Round

CELLS_PER_ID = 10  # an id's row of a factor costs about as much as this many cells

Record = Trial | Round | Progress | None  # None is the start


def suits_one_task(executor: Executor, settings: FitSettings, data: Cells | Dataset) -> bool:
    """A user's own norm or splitter stays on the driver, since the workers may lack its code."""
    is_own_norm = not NORMS[settings.norm].make.__module__.startswith("boxnorm.")
    if is_own_norm or not isinstance(settings.cv, int | float | str):
        return False
    most = executor.cells_for_one_task - CELLS_PER_ID * (len(data.row_ids) + len(data.col_ids))
    if most <= 0:
        return False
    if isinstance(data, Cells):
        return len(data) * data.width <= most
    if isinstance(data.blocks[0], Block):
        return hold_at_most(most, data.blocks)
    [answer] = executor.each(partial(hold_at_most, most), [data.blocks])
    return answer


def hold_at_most(most: int, blocks: Sequence[BlockSource]) -> bool:
    """Reads no more blocks than it takes to tell."""
    for source in blocks:
        block = source.load()
        most -= len(block.values) if block.features is None else block.features.size
        if most < 0:
            return False
    return True


class Sender(Listener):
    """Hands every record to a function. A trial goes without its points."""

    def __init__(self, send: Callable[[Record], None]) -> None:
        self.send = send

    def on_start(self) -> None:
        self.send(None)

    def on_trial(self, trial: Trial) -> None:
        self.send(replace(trial, points=[]))

    def on_round(self, record: Round) -> None:
        self.send(record)

    def on_progress(self, progress: Progress) -> None:
        self.send(progress)


class Receiver:
    """Tells the listeners each record once, though a fit that is resumed repeats the earlier."""

    def __init__(self, listeners: Sequence[Listener], progress: Progress) -> None:
        self.listeners, self.progress = listeners, progress
        self.told: list[Record] = []

    def __call__(self, record: Record) -> None:
        if isinstance(record, Progress):
            self.progress = record
        elif record in self.told:
            return
        else:
            self.told.append(record)
        for listener in self.listeners:
            match record:
                case Progress():
                    listener.on_progress(record)
                case Trial():
                    listener.on_trial(record)
                case Round():
                    listener.on_round(record)
                case None:
                    listener.on_start()
