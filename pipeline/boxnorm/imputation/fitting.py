"""From a table to a fitted imputer, by way of the driver."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from boxnorm.data.cells import Cells
from boxnorm.data.ids import IdMap
from boxnorm.data.splits import VALIDATION
from boxnorm.fitting.driver import Driver, seed_from
from boxnorm.fitting.listeners import Listener, reporting_end
from boxnorm.fitting.problem import Inputs
from boxnorm.fitting.registry import Entry
from boxnorm.fitting.result import Fit
from boxnorm.imputation.migrations import StoredChoice
from boxnorm.imputation.model import TableModel
from boxnorm.imputation.optimizer import TOL
from boxnorm.imputation.problem import TableProblem
from boxnorm.imputation.sample import Sample
from boxnorm.imputation.tables import Table
from boxnorm.settings.imputation import ImputeSettings

MAX_STEPS = 300
CRAWL = 10 * TOL  # EM may still move this much after those steps, and no fill would show it


def fit_imputer(
    settings: ImputeSettings, table: Table, listeners: Sequence[Listener] = ()
) -> Fit[TableModel]:
    seed = seed_from(settings.random_state)
    # A stream of its own, since a test may have drawn the holes from the same seed.
    sample = Sample.of(table, settings, np.random.default_rng([seed, VALIDATION]))
    i, j = (index.astype(np.int32) for index in np.nonzero(~np.isnan(sample.cells)))
    row_ids, col_ids = (IdMap(np.arange(size)) for size in sample.cells.shape)
    cells = Cells(row_ids, col_ids, i, j, sample.cells[i, j])
    held = (sample.folds.of_cell[i, j] == fold for fold in range(sample.folds.n_searched))
    splits = [(~marks, marks) for marks in held if marks.any()]
    solving = replace(
        settings.covariance(), cv=splits, random_state=seed, tol=TOL, max_iter=MAX_STEPS
    )

    def run() -> Fit[TableModel]:
        fit = Driver(solving, Inputs(cells), listeners).run(partial(TableProblem, sample, settings))
        fit.settings = settings.values() | {"tol": TOL}
        fit.facts["converged"] = fit.facts["objective"] <= CRAWL
        return fit

    return reporting_end(run, listeners)


ENTRY = Entry(None, StoredChoice, TableModel)
