"""What a completion of format 1 lacks. It takes the solver to find, so `storage` cannot."""

from dataclasses import replace
from functools import cache, partial

import numpy as np

from boxnorm.completion.model.adjustment import ROWS
from boxnorm.completion.model.export import new_row_prior
from boxnorm.completion.model.factored import FactoredModel
from boxnorm.completion.model.priors import Priors
from boxnorm.completion.solving.objective import Objective
from boxnorm.completion.solving.pattern import Pattern
from boxnorm.completion.solving.side_kernels import RowPrior
from boxnorm.completion.solving.sides import Sides
from boxnorm.completion.solving.training import Training
from boxnorm.completion.space import CompletionChoice
from boxnorm.execution import open_executor
from boxnorm.fitting.result import Fit
from boxnorm.linalg import factors


def lifted(fit: Fit[FactoredModel]) -> Fit[FactoredModel]:
    """The fit with priors, which are worked out from its cells when they are first needed."""
    if fit.model.priors:
        return fit
    return replace(fit, model=replace(fit.model, priors=cache(partial(priors_of, fit))))


def priors_of(fit: Fit[FactoredModel]) -> Priors:
    """They have no side features, which were not kept."""
    model, data, choice = fit.model, fit.cells(), fit.choice
    assert isinstance(choice, CompletionChoice) and model.observed
    with open_executor(None, fit.settings["n_jobs"]) as executor:
        training = Training(executor, data, fit.settings["center"], precise=False)
        rng = np.random.default_rng(fit.facts["seed"])
        pattern = Pattern.of(training, choice.pattern, rng) if choice.pattern else None
        no_features = np.zeros((training.n_rows, 0)), np.zeros((training.n_cols, 0))
        sides = Sides(training, choice.weighting, pattern, no_features)
        strengths = data.oriented(*choice.strengths())
        objective = Objective(sides, strengths, choice.penalty(), choice.bias_ridge, choice.rank)
        at, solved, width = model.observed.in_model[ROWS], model.solved(ROWS), model.rank + 1
        x = factors.join(solved.offsets[at, None], solved.factor[at], dtype=training.dtype)
        if data.transposed:
            side = objective.col_side(x, width)
        else:
            pieces = executor.scatter(data.by_block(x))
            side = objective.row_side(executor.total(RowPrior.moments, sides.priors, pieces), width)
        prior = new_row_prior(objective, choice, model.spectrum, side.coefficients)
        return Priors((None, None), pattern, prior)
