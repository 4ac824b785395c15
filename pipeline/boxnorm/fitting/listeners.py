"""How to watch a fit that is under way."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from boxnorm.fitting.result import Fit, M, Model
from boxnorm.search.choice import Choice
from boxnorm.search.trials import Trial
from boxnorm.solver import Round
from boxnorm.solver.optimizer import Outline


@dataclass(frozen=True)
class Progress:
    """All that it takes to go on with a fit. It does not grow with the cells or the rows.

    While the search lasts, `starts` outlines the best trial on each fold. After it there is a
    `choice`, and `starts` outlines the solver's latest point.
    """

    seed: int
    seconds: float = 0.0
    trials: tuple[Trial, ...] = ()  # without their points
    choice: Choice | None = None
    validation: float | None = None  # the best trial's
    rounds: tuple[Round, ...] = ()
    starts: tuple[Outline, ...] = ()


class Listener:
    """Hears a fit's records as they come, and how it ends."""

    def on_start(self) -> None:
        """The cells have been loaded, and have proved good."""

    def on_finish(self, fit: Fit[Model]) -> None:
        pass

    def on_failure(self, error: BaseException) -> None:
        pass

    def on_trial(self, trial: Trial) -> None:
        pass

    def on_round(self, record: Round) -> None:
        pass

    def on_progress(self, progress: Progress) -> None:
        """After each trial and round."""

    def on_sweep_fit(self, done: int, total: int) -> None:
        """Of a sweep's fits."""


class Printer(Listener):
    """A line on stderr for each trial and round."""

    def on_trial(self, trial: Trial) -> None:
        print(trial, file=sys.stderr)

    def on_round(self, record: Round) -> None:
        print(record, file=sys.stderr)


def reporting_end(work: Callable[[], Fit[M]], listeners: Sequence[Listener]) -> Fit[M]:
    """Do the work, and tell the listeners how it has ended."""
    try:
        fit = work()
        for listener in listeners:
            listener.on_finish(fit)
    except BaseException as error:
        for listener in listeners:
            listener.on_failure(error)
        raise
    return fit
