"""Remarks and progress on stderr."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from boxnorm.cli.flags import flag, names
from boxnorm.settings import Layout

if TYPE_CHECKING:
    from boxnorm.cli.progress import Status


class Notes(logging.Handler):
    """Says each remark once. In a pipe they wait until the input has proved good, so that bad
    input gets one line and no more."""

    def __init__(self, uses_flags: bool) -> None:
        super().__init__()
        self.uses_flags = uses_flags
        self.said: set[str] = set()
        self.waiting: list[str] | None = None if sys.stderr.isatty() else []

    def emit(self, record: logging.LogRecord) -> None:
        message = self.worded(record.getMessage())
        if message not in self.said:
            self.said.add(message)
            if self.waiting is None:
                print(message, file=sys.stderr)
            else:
                self.waiting.append(message)

    def worded(self, message: str) -> str:
        """One line, with a `setting` spelled as its flag."""
        for name in [*names(Layout), "implicit"] if self.uses_flags else ():
            message = message.replace(f"`{name}`", flag(name))
        return " ".join(message.split())

    def show(self) -> None:
        waiting, self.waiting = self.waiting or [], None
        for message in waiting:
            print(message, file=sys.stderr)


@contextmanager
def status(text: str, notes: Notes | None = None) -> Iterator["Status"]:
    """A line of progress, which lets any `notes` out once the input has proved good."""
    from boxnorm.cli.progress import Status

    show_notes = notes.show if notes else lambda: None
    if not sys.stderr.isatty():
        yield Status(show_notes, None)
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
        yield Status(show_notes, display)
