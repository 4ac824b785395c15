"""What the driver needs from a problem, such as completion or multitask learning."""

import logging
from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Generic, Protocol, Self, TypeVar

from boxnorm.data.blocks import Dataset
from boxnorm.data.cells import Cells
from boxnorm.errors import InputError
from boxnorm.execution import Executor
from boxnorm.fitting.result import Model, Summary
from boxnorm.io.side_features import Features
from boxnorm.losses.tails import Tails
from boxnorm.metrics.pointwise import Errors
from boxnorm.metrics.scorer import Scorer, Sums, Validator
from boxnorm.norms import Penalty
from boxnorm.search.choice import C
from boxnorm.search.space import Space
from boxnorm.search.strategy import Strategy
from boxnorm.search.trials import MAX_ROUNDS
from boxnorm.settings import AUTO, FitSettings
from boxnorm.settings.robust import RobustSettings
from boxnorm.solver.optimizer import Optimizer, P

log = logging.getLogger("boxnorm")

WIDE = 20.0

S = TypeVar("S", bound=FitSettings)
R = TypeVar("R", bound=RobustSettings)
M = TypeVar("M", bound=Model)


@dataclass(frozen=True)
class Inputs:
    """What to fit, and what to test on: other measurements, or a fraction of these.

    The settings' `split_by` says how a fraction is taken.
    With `refit_holdout`, that fraction joins the training data once it has tested the model.
    If the model is going to be saved at `out`, the workers write a large one's rows there.
    """

    data: Cells | Dataset
    row_features: Features | None = None
    col_features: Features | None = None
    test: Cells | float | None = None
    refit_holdout: bool = False
    out: str | None = None


@dataclass(frozen=True)
class Context(Generic[S]):
    """What stays the same throughout a fit. The settings have been through `parse`."""

    executor: Executor
    settings: S
    inputs: Inputs
    seed: int


class Problem(Protocol[P, C, M]):
    """One problem on one set of training data, with points P, choices C and models M.

    It holds what all the fits to those data share. It is made from a `Context` and a `Dataset`,
    and raises `NothingToTrainOn` if that is empty.
    """

    strategy: ClassVar[type[Strategy]] = Strategy
    metric: ClassVar[str] = "rmse"  # that validates
    trial_rounds: ClassVar[int] = MAX_ROUNDS  # the most that a search spends on one trial

    data: Dataset
    n_observed: int
    value_range: float
    tails: Tails | None = None  # of the values, if the loss is Huber's

    @abstractmethod
    def on(self, data: Dataset) -> Self:
        """The same problem on other data: a fold's training part."""

    @abstractmethod
    def describe(self) -> Summary:
        """The sizes of the training data."""

    @abstractmethod
    def space(self) -> Space[C]:
        """The settings that are left to search, and their scales."""

    @abstractmethod
    def optimizer(self, choice: C, penalty: Penalty | None = None) -> Optimizer[P]:
        """The solver's steps for these settings. A search may bring its own `penalty`."""

    @abstractmethod
    def scorer(self, held_out: Dataset, validates: bool = False) -> Validator[P]:
        """One that `validates` does not let a few values decide a search."""

    def model_scorer(self, held_out: Dataset) -> Scorer[M] | None:
        """Validates models, if they predict ids with no training data otherwise than points do."""
        return None

    @abstractmethod
    def model(self, optimizer: Optimizer[P], point: P, choice: C) -> M:
        """The solved point in the user's terms."""

    def finished(self, model: M, choice: C) -> M:
        """The fit's last model, with whatever else the executor should work out for it."""
        return model

    def test(self, test: Cells | Dataset, point: P, model: M, validation: float | None) -> Summary:
        """The errors on other measurements or a holdout, and how many have an unknown id.

        `validation` is the result of the search, if there was one.
        """
        held_out = test if isinstance(test, Dataset) else self.data.holding(test)
        return self.reported(self.scorer(held_out).errors(point, [point.rank])[0], 0)

    def reported(self, errors: Sums, n_unknown: int) -> Summary:
        assert isinstance(errors, Errors)
        return Summary(n_test_unknown=n_unknown, **errors.reported(self.value_range))

    def check_test(self, test: Cells) -> None:
        """Refuse measurements that cannot test a fit to these data."""
        if test.schema != self.data.schema:
            raise InputError("the test data do not have the columns of the training data")

    def with_huber_loss(self, always: bool = False) -> Self | None:
        """The same problem under Huber's loss, if the settings leave that open.

        Unless `always`, some values must lie far out.
        """
        return None

    def under_loss_of(self, choice: C) -> Self:
        """The same problem under the loss that an earlier search has chosen."""
        return (self.with_huber_loss(always=True) or self) if choice.delta else self

    def sample(self) -> Dataset | None:
        """Some of the rows, if they will do for the search."""
        return None


def stated_tails(context: Context[R], data: Dataset) -> Tails | None:
    """The values' tails, if the settings ask for Huber's loss. A stated delta fits every value."""
    if context.settings.loss != "huber":
        return None
    return Tails.of(context.executor, data, leaves_out_gross=context.settings.delta == AUTO)


def suspect_tails(context: Context[R], data: Dataset, always: bool, width: float) -> Tails | None:
    """The values' tails, if the settings leave the loss open and Huber's is worth a try.

    `width` is the values' range over their standard deviation. With a given lam the loss stays
    squared, so only a great width earns a look for gross values, to warn of them.
    """
    is_stated = context.settings.lam != AUTO
    if context.settings.loss != AUTO or (is_stated and width < WIDE):
        return None
    tails = Tails.of(context.executor, data, leaves_out_gross=True)
    if is_stated:
        if tails.has_gross:
            low, high = tails.inside
            log.warning(
                f"values far outside {low:g} to {high:g} are fitted in full ({tails.n_left_out:,} "
                "of them), since lam is given; a `loss` of huber leaves them out"
            )
        return None
    return tails if always or tails.has_gross or tails.is_heavy else None
