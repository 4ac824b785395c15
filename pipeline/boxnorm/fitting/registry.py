"""The problems, by the name that their settings and their stored models carry."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from boxnorm.data.blocks import Dataset
from boxnorm.fitting.problem import Context, Problem
from boxnorm.fitting.result import AnyFit, Model
from boxnorm.search.choice import Choice
from boxnorm.settings.recipe import Data
from boxnorm.solver.optimizer import Optimizer

if TYPE_CHECKING:
    from boxnorm.fitting.serving import Predictor

# Each problem has its own types of point, choice, model and settings, and one registry holds them
# all, so the types are erased here. A problem is handed back only what it has made.
AnyProblem = Problem[Any, Any, Any]
AnyOptimizer = Optimizer[Any]
AnySettings = Any
MakeProblem = Callable[[Context[AnySettings], Dataset], AnyProblem]

# Each module has an `ENTRY`, and is imported when that is first needed.
MODULES = {
    "completion": "boxnorm.completion.problem",
    "recommendation": "boxnorm.recommendation.problem",
    "multitask": "boxnorm.multitask.problem",
    "linear": "boxnorm.regression.problem",
    "imputer": "boxnorm.imputation.fitting",
}


@dataclass(frozen=True)
class Entry:
    """`lift` completes a fit that was read from an older format. `unused` gives each of the
    problem's own settings that cannot change a fit to some data, with the reason.

    `predictor`, `lists` and `update` name the classes that serve the models, give their top lists
    and update them. Each is imported only when it is needed.
    """

    problem: MakeProblem | None  # None if it takes more than the data, so that callers make it
    choice: type[Choice]
    model: type[Model]
    lift: Callable[[AnyFit], AnyFit] = lambda fit: fit
    predictor: str | None = None
    lists: str | None = None
    update: str | None = None
    unused: Callable[[AnySettings, Data], dict[str, str]] = lambda settings, data: {}


def entry_for(name: str) -> Entry:
    entry: Entry = import_module(MODULES[name]).ENTRY
    return entry


def predictor_for(name: str) -> "type[Predictor[Any]] | None":
    """None if this problem's models predict in Python alone."""
    path = entry_for(name).predictor
    return resolve_name(path) if path else None
