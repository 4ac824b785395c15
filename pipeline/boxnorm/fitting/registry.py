"""The problems, by the name that their settings and their stored models carry."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from boxnorm.data.blocks import Dataset
from boxnorm.fitting.problem import Context, Problem
from boxnorm.fitting.result import Fit, Model
from boxnorm.search.choice import Choice

AnyProblem = Problem[Any, Any, Any]
MakeProblem = Callable[[Context[Any], Dataset], AnyProblem]

# Each module has an `ENTRY`, and is imported when that is first needed.
MODULES = {
    "completion": "boxnorm.completion.problem",
    "multitask": "boxnorm.multitask.problem",
    "linear": "boxnorm.regression.problem",
    "imputer": "boxnorm.imputation.fitting",
}


@dataclass(frozen=True)
class Entry:
    """`lift` completes a fit that was read from an older format."""

    problem: MakeProblem | None  # None if it takes more than the data, so that callers make it
    choice: type[Choice]
    model: type[Model]
    lift: Callable[[Fit[Any]], Fit[Any]] = lambda fit: fit


def entry_for(name: str) -> Entry:
    entry: Entry = import_module(MODULES[name]).ENTRY
    return entry
