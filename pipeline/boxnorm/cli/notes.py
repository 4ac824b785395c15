"""Remarks on stderr."""

import logging
import sys

from boxnorm.cli.grammar.flags import flag, names
from boxnorm.settings import Layout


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
        for name in names(Layout) if self.uses_flags else ():
            message = message.replace(f"`{name}`", flag(name))
        return " ".join(message.split())

    def show(self) -> None:
        waiting, self.waiting = self.waiting or [], None
        for message in waiting:
            print(message, file=sys.stderr)
