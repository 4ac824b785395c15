"""A line of progress on a terminal. In a pipe, only a sweep counts its fits."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from boxnorm.cli.notes import Notes
from boxnorm.fitting.listeners import Listener
from boxnorm.search.trials import Trial
from boxnorm.solver import Round


class Status(Listener):
    """Also lets the `notes` out, once the input has proved good."""

    def __init__(self, notes: Notes | None, display: Any = None) -> None:
        self.notes, self.display, self.prefix = notes, display, ""

    def on_start(self) -> None:
        if self.notes:
            self.notes.show()
        self.say("starting")

    def on_path(self, done: int, total: int) -> None:
        self.on_start()
        text = f"{done} of {total} fits done"
        self.say(text) if self.display else print(text, file=sys.stderr)

    def say(self, text: str) -> None:
        if self.display:
            self.display.update(self.display.task_ids[0], description=self.prefix + text)

    def on_trial(self, trial: Trial) -> None:
        self.say(str(trial))

    def on_round(self, record: Round) -> None:
        self.say(str(record))


@contextmanager
def status(text: str, notes: Notes | None = None) -> Iterator[Status]:
    if not sys.stderr.isatty():
        yield Status(notes)
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
    from rich.table import Column

    columns = (
        SpinnerColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False, table_column=Column(ratio=1, no_wrap=True)),
    )
    with Progress(
        *columns,
        console=Console(stderr=True),
        transient=True,
        expand=True,
        redirect_stdout=False,
        refresh_per_second=5,
    ) as display:
        display.add_task(text, total=None)
        yield Status(notes, display)
