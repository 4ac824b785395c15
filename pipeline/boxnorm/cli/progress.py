"""A line of progress on a terminal. In a pipe or a log, long work prints one now and then."""

import sys
from collections.abc import Callable
from datetime import timedelta
from time import monotonic
from typing import TYPE_CHECKING

from boxnorm.fitting.listeners import Listener
from boxnorm.search.trials import Trial
from boxnorm.solver import Round

if TYPE_CHECKING:
    import rich.progress

PRINT_EVERY = 30  # seconds


class Status(Listener):
    """Calls `on_good_input` once the input has proved good."""

    def __init__(
        self, on_good_input: Callable[[], None], display: "rich.progress.Progress | None"
    ) -> None:
        self.on_good_input, self.display, self.prefix = on_good_input, display, ""
        self.began = self.printed = monotonic()

    def on_start(self) -> None:
        self.on_good_input()
        self.say("starting")

    def on_sweep_fit(self, done: int, total: int) -> None:
        self.on_good_input()
        text = f"{done} of {total} fits done"
        if self.display:
            self.say(text)
        else:
            print(text, file=sys.stderr)

    def say(self, text: str) -> None:
        if self.display:
            self.display.update(self.display.task_ids[0], description=self.prefix + text)
        elif (now := monotonic()) - self.printed >= PRINT_EVERY:
            self.printed = now
            self.on_good_input()
            elapsed = timedelta(seconds=round(now - self.began))
            print(f"{elapsed} {self.prefix}{text}", file=sys.stderr, flush=True)

    def on_trial(self, trial: Trial) -> None:
        self.say(str(trial))

    def on_round(self, record: Round) -> None:
        self.say(str(record))
