"""The simple model that a sweep fits once to each split, beside the recipe's models.

For a matrix it is the mean with row and column offsets. For tasks it is one linear model of all
their examples. Each has a ridge, which is chosen on a fifth of the training data.
"""

from dataclasses import replace

import numpy as np

from boxnorm.data.cells import Cells
from boxnorm.data.ids import IdMap
from boxnorm.fitting.driver import fit_model
from boxnorm.fitting.problem import Inputs
from boxnorm.io.remarks import diverted
from boxnorm.metrics.pointwise import under_prefix
from boxnorm.settings import CompletionSettings, FitSettings, TaskSettings

OFFSETS = CompletionSettings(norm="trace", rank=0, pattern=0, scale="none", loss="squared")
POOLED = TaskSettings(norm="frobenius", center=False)
LEAST_TRAINING = 30  # values, examples or choice sets, to validate a ridge on


def simple_model_errors(
    like: FitSettings, classifies: bool, train: Cells, test: Cells
) -> dict[str, float]:
    """Named as in `test_offsets_rmse` and `test_pooled_rmse`. Clicks have no such model."""
    settings: FitSettings
    if isinstance(like, CompletionSettings):
        name, settings, size = "offsets", OFFSETS, len(train)
    elif isinstance(like, TaskSettings):
        name, settings = "pooled", replace(POOLED, loss="logistic" if classifies else "squared")
        size = len((train := as_one_task(train)).col_ids)
    else:
        return {}
    if size < LEAST_TRAINING:
        return {}
    settings = replace(settings, cv=0.2, random_state=like.random_state, n_jobs=1)
    with diverted():  # its remarks would be taken for those of the recipe's models
        fit = fit_model(settings, Inputs(train))
    low, high = fit.facts["value_range"]
    return under_prefix(fit.model.errors(test).reported(high - low), f"test_{name}_")


def as_one_task(cells: Cells) -> Cells:
    """Its model predicts any task, since an unknown one gets the mean task."""
    distinct, cols = np.unique(cells.places(), return_inverse=True)
    return replace(
        cells,
        row_ids=IdMap(np.arange(1)),
        col_ids=IdMap(np.arange(len(distinct))),
        rows=np.zeros_like(cells.rows),
        cols=cols.astype(np.int32),
    )
