"""Opening a saved model for a command that only a completion can serve."""

from boxnorm.completion.model.factored import FactoredModel
from boxnorm.errors import InputError
from boxnorm.fitting.persistence import load_fit
from boxnorm.fitting.result import Fit


def load_completion(path: str) -> Fit[FactoredModel]:
    fit = load_fit(path, lasting=True)
    if not isinstance(fit.model, FactoredModel):
        raise InputError(
            f"{path} is a {fit.model.problem} model, and this needs one fitted to cells; "
            "in Python, `partial_fit` adds examples to a model of tasks"
        )
    return fit
