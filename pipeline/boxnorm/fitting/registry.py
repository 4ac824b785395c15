"""Which problem some data pose. Commands and recipes ask here; an estimator knows its own."""

from boxnorm.completion.problem import CompletionFitting
from boxnorm.fitting.driver import Fitting, Inputs
from boxnorm.multitask.problem import TaskFitting
from boxnorm.settings import CompletionSettings, FitSettings, TaskSettings


def fitting(settings: FitSettings, inputs: Inputs) -> Fitting:
    if isinstance(settings, TaskSettings):
        return TaskFitting(settings, inputs)
    assert isinstance(settings, CompletionSettings)
    return CompletionFitting(settings, inputs)
