"""What a finished fit consists of, and how to watch one that is under way."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from boxnorm.data.blocks import Dataset
from boxnorm.search.choice import Choice
from boxnorm.search.trials import Outcome, Trial
from boxnorm.solver import Round
from boxnorm.solver.optimizer import Outline

# A model has a `kind`, a `spectrum` and a `rank`, and can `write` and `read` itself.
Model = Any


@dataclass
class Fit:
    """A model, with how it was chosen and how far it was solved.

    `facts` is the fit's summary, in terms that JSON can hold. `cells` opens the training cells.
    `seals` has, for each place that this fit or one that it updates was loaded from or saved to,
    the seal of the model that was then there.
    """

    model: Model
    settings: dict[str, Any]
    choice: Choice
    facts: dict[str, Any]
    cells: Callable[[], Dataset]
    trials: list[Trial] = field(default_factory=list)
    rounds: list[Round] = field(default_factory=list)
    seals: dict[str, str] = field(default_factory=dict)
    is_update: bool = False

    def as_update_of(self, earlier: "Fit") -> "Fit":
        return replace(self, seals=dict(earlier.seals), is_update=True)

    def summary(self) -> dict[str, Any]:
        return self.choice.described(self.model.rank) | self.facts

    def shortfall(self) -> str | None:
        """What to warn of, if the fit did not converge."""
        if self.facts["converged"]:
            return None
        reason, gap, tol = self.facts["stop_reason"], self.rounds[-1].gap, self.settings["tol"]
        advice = (
            "rounding allows no more, so raise tol"
            if reason == "stalled"
            else f"raise {reason} or tol"
        )
        return f"stopped ({reason}) with a gap of {gap:.2g}, above tol={tol:g}; {advice}"

    def search_results(self) -> list[dict[str, Any]]:
        return [
            trial.choice.described(trial.rank)
            | {"validation_rmse": trial.validation_rmse, "seconds": trial.seconds}
            for trial in self.trials
        ]


@dataclass(frozen=True)
class Progress:
    """All that it takes to go on with a fit. It does not grow with the cells or the rows.

    While the search lasts, `starts` outlines the best trial on each fold. After it there is a
    `choice`, and `starts` outlines the solver's latest point.
    """

    seed: int
    seconds: float = 0.0
    outcomes: tuple[Outcome, ...] = ()  # without their points
    choice: Choice | None = None
    validation_rmse: float | None = None
    rounds: tuple[Round, ...] = ()
    starts: tuple[Outline, ...] = ()

    @property
    def trials(self) -> list[Trial]:
        return [outcome.trial for outcome in self.outcomes]


class Listener:
    """Hears a fit's records as they come, and how it ends."""

    def on_start(self) -> None:
        """The cells have been loaded, and have proved good."""

    def on_finish(self, fit: Fit) -> None:
        pass

    def on_failure(self, error: BaseException) -> None:
        pass

    def on_trial(self, trial: Trial) -> None:
        pass

    def on_round(self, record: Round) -> None:
        pass

    def on_progress(self, progress: Progress) -> None:
        """After each trial and round."""

    def on_path(self, done: int, total: int) -> None:
        """Of a sweep's fits."""


class Printer(Listener):
    """A line on stderr for each trial and round."""

    def on_trial(self, trial: Trial) -> None:
        print(describe_trial(trial), file=sys.stderr)

    def on_round(self, record: Round) -> None:
        print(describe_round(record), file=sys.stderr)


def describe_trial(trial: Trial) -> str:
    choice = trial.choice
    settings = ", ".join(f"{name} {value:.3g}" for name, value in choice.shape().items())
    return (
        f"trial {trial.index + 1}: validation RMSE {trial.validation_rmse:.5g} "
        f"({settings}, rank {trial.rank})"
    )


def describe_round(record: Round) -> str:
    gap = "gap under the cap" if record.capped else "gap"
    return (
        f"round {record.index}: objective {record.objective:.8g}, {gap} {record.gap:.1e}, "
        f"rank {record.rank}"
    )
