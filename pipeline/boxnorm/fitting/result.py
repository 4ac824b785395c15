"""What a finished fit consists of."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar

from boxnorm.data.blocks import Dataset
from boxnorm.data.cells import Floats
from boxnorm.metrics.pointwise import TestErrors
from boxnorm.metrics.ranking import TestRanking
from boxnorm.search.choice import Choice
from boxnorm.search.trials import Trial
from boxnorm.settings.fields import Values
from boxnorm.solver import Round, StopReason
from boxnorm.storage.archive import Archive, ArchiveWriter


class Summary(TestErrors, TestRanking, total=False):
    """What is reported of a fit, in terms that JSON can hold. docs/tracking.md explains each."""

    n_rows: int
    n_cols: int
    n_observed: int
    n_repeats: int
    implicit: bool  # whether the values are counts of events
    n_cells: int
    n_returns: int
    value_range: tuple[float, float]
    loss: str
    n_outliers: int
    usual_values: tuple[float, float]  # under Huber's loss, the range outside of which they lie
    seed: int
    trials: int
    validation_rmse: float | None
    validation_ndcg: float | None
    validation_rmse_new_rows: float
    validation_rmse_new_cols: float
    n_test_unknown: int
    holdout_kept: bool
    split_by: str  # of a holdout
    has_intervals: bool  # whether the fit has calibrated them
    objective: float
    gap: float | None
    converged: bool
    stop_reason: StopReason
    rounds: int
    seconds: float
    # After an update:
    n_added: int
    n_replaced: int
    n_new_rows: int
    n_new_cols: int
    n_chosen_on: int
    lineage: list[str]  # see `Fit.lineage`; it is stored, and not reported


def usual_range(facts: Summary) -> tuple[float, float] | None:
    """Of the training values that are not far out. Older models did not record it."""
    return facts.get("usual_values") or facts.get("value_range")


class Model(Protocol):
    """A fitted model. `problem` is its name in the registry."""

    problem: ClassVar[str]
    keeps_cells: ClassVar[bool] = True  # whether its training data are saved with it
    spectrum: Floats

    @property
    def rank(self) -> int:
        return len(self.spectrum)

    @property
    def facts(self) -> Summary:
        """What it adds to the summary of its fit."""
        return Summary()

    @property
    @abstractmethod
    def estimator(self) -> str:
        """The name of the public class that `load` returns it in."""

    @abstractmethod
    def write(self, writer: ArchiveWriter) -> None: ...

    @classmethod
    @abstractmethod
    def read(cls, archive: Archive, cells: Callable[[], Dataset] | None) -> Self:
        """`cells` opens the training data, which a published model lacks."""

    @property
    def draft(self) -> ArchiveWriter | None:
        """The draft of its folder, if workers have written part of the model there."""
        return None

    def portrait(self) -> dict[str, object] | None:
        """Coefficients for a report's heat map, if it has any to show."""
        return None

    def loaded(self) -> Self:
        """The model with nothing left to read from its folder, but for the training data."""
        return self


M = TypeVar("M", bound=Model)
M_co = TypeVar("M_co", bound=Model, covariant=True)


@dataclass
class Fit(Generic[M_co]):
    """A model, with how it was chosen and how far it was solved.

    `cells` opens the training cells.
    `seals` has, for each place that this fit or one that it updates was loaded from or saved to,
    the seal of the model that was then there. `earlier_seals` are those of the fits it updates.
    """

    model: M_co
    settings: Values
    choice: Choice
    facts: Summary
    cells: Callable[[], Dataset]
    trials: list[Trial] = field(default_factory=list)
    rounds: list[Round] = field(default_factory=list)
    seals: dict[str, str] = field(default_factory=dict)
    is_update: bool = False
    earlier_seals: frozenset[str] = frozenset()

    @property
    def lineage(self) -> list[str]:
        """The keys of the runs that have made this model: its fit's, and then each update's.

        The last is empty if that update had no run.
        """
        return self.facts.get("lineage", [])

    def as_update_of(self, earlier: "Fit[Model]") -> Self:
        own = [key for key in self.lineage if key not in earlier.lineage] or [""]
        return replace(
            self,
            facts=self.facts | Summary(lineage=[*filter(None, earlier.lineage), *own]),
            seals=dict(earlier.seals),
            is_update=True,
            earlier_seals=frozenset(earlier.seals.values()),
        )

    def summary(self) -> Values:
        facts = {name: value for name, value in self.facts.items() if name != "lineage"}
        return self.choice.described(self.model.rank) | facts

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

    def search_results(self) -> list[dict[str, object]]:
        return [trial.choice.described(trial.rank) | trial.result for trial in self.trials]


# What is fitted or loaded. Its settings decide the class of its model, which only the caller knows.
AnyFit = Fit[Any]
