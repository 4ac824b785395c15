"""Rows that a model was not fitted to, solved against its columns, which stay as they are."""

import logging
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
import scipy.sparse

from boxnorm.completion.bench import CompletionBench, CompletionChoice
from boxnorm.completion.model.adjustment import COLS, ROWS
from boxnorm.completion.model.diffuse import Diffuse
from boxnorm.completion.model.export import expectation
from boxnorm.completion.model.factored import FactoredModel, SideFactors
from boxnorm.completion.model.observed import Observed
from boxnorm.completion.model.priors import Expectation
from boxnorm.completion.solving.side_kernels import RowPrior
from boxnorm.completion.solving.training import Training
from boxnorm.data.blocks import Dataset, sort_into_rows, weights_of
from boxnorm.data.cells import Cells
from boxnorm.data.ids import UNKNOWN
from boxnorm.errors import InputError
from boxnorm.execution import open_executor
from boxnorm.execution.base import identity
from boxnorm.execution.threads import single_threaded_blas
from boxnorm.fitting.result import Fit
from boxnorm.linalg import factors

log = logging.getLogger("boxnorm")


def with_new_rows(fit: Fit, cells: Cells) -> FactoredModel:
    """A model of these rows alone. Each minimises its own part of the fit's objective."""
    model: FactoredModel = fit.model
    assert model.observed
    cells = usable(model, cells)
    priors = model.priors() if model.priors else None
    prior, table = (priors.new_row, priors.tables[0]) if priors else (rebuilt(fit), None)
    block = sort_into_rows(cells, transposed=False).merged()[0]
    counts, own = np.diff(block.indptr), model.observed.in_cells[1][block.cols]
    adjustment, cols = model.adjustment, model.solved(COLS)
    mean, spectrum = (adjustment or model).mean, (adjustment or model).spectrum
    pulled = np.zeros((len(counts), len(spectrum) + 1))
    if len(prior.pulls):
        sums = scipy.sparse.csr_array(
            (own != UNKNOWN, np.arange(len(own)), block.indptr), dtype=float
        )
        pulled = sums @ prior.pulls[own]
    solved = prior.of(cells.row_ids, counts, pulled, table)

    row_weights, diffuse = prior.weighting.of(counts), None
    values, weights = block.values, weights_of(block)
    if adjustment:
        values, centers, scales = adjustment.standardized(
            block.rows(), block.cols, values, weights, len(counts)
        )
        adjustment = replace(
            adjustment,
            centers=(centers, adjustment.centers[COLS]),
            scales=(scales, adjustment.scales[COLS]),
        )
    data = Dataset.from_cells(cells)
    if model.diffuse:
        known = model.observed.data.oriented(*model.diffuse.weights)[1]
        col_weights = np.append(known, known.min())[model.observed.in_cells[1][:-1]]
        diffuse = Diffuse(model.diffuse.spread, data.oriented(row_weights, col_weights))
        given = diffuse.spread / (np.repeat(row_weights, counts) * col_weights[block.cols])
        weights = 1 / (1 / weights + given)

    targets = values - mean - cols.offsets[block.cols]
    deviations = prior.ridge**-0.5
    with single_threaded_blas():
        for row, span in enumerate(map(slice, block.indptr, block.indptr[1:])):
            design = cols.factor[block.cols[span]] * spectrum
            design = np.column_stack([np.ones(len(design)), design])
            errors = targets[span] - design @ solved[row]
            design *= deviations
            weighed = design.T * weights[span] / row_weights[row]
            system = weighed @ design + np.eye(len(deviations))
            solved[row] += deviations * np.linalg.solve(system, weighed @ errors)
    side = solved[:, 0].copy(), solved[:, 1:].astype(cols.factor.dtype, order="C")
    rows = SideFactors(cells.row_ids, *(adjustment.apply(ROWS, *side) if adjustment else side))
    observed = Observed(partial(identity, data), (rows.ids, model.cols.ids))
    return replace(
        model, rows=rows, diffuse=diffuse, observed=observed, priors=None, adjustment=None
    )


def usable(model: FactoredModel, cells: Cells) -> Cells:
    """The cells that lie in the model's columns."""
    assert model.observed
    cells = cells.observed().under(cells.row_ids, model.cols.ids)
    inside = cells.cols != UNKNOWN
    if not inside.any():
        raise InputError("none of the new ratings is of a column that the model knows")
    if not inside.all():
        log.warning(
            f"{np.count_nonzero(~inside):,} of the {len(cells):,} new ratings are of a column that "
            "the model does not know, and tell it nothing"
        )
    positions = model.observed.data.row_ids.positions(cells.row_ids.text)
    if fitted := np.count_nonzero(positions != UNKNOWN):
        log.warning(
            f"the model knows {fitted:,} of the new rows' ids, and serves them from the new "
            "ratings alone; an update adds ratings to a known row"
        )
    return cells.take(inside)


def rebuilt(fit: Fit) -> Expectation:
    """What a model of format 1 lacks, from its cells. Its side features were not kept."""
    model, data, choice = fit.model, fit.cells(), fit.choice
    assert isinstance(choice, CompletionChoice)
    with open_executor(None, fit.settings["n_jobs"]) as executor:
        training = Training(executor, data, fit.settings["center"], precise=False)
        none = np.zeros((training.n_rows, 0)), np.zeros((training.n_cols, 0))
        bench = CompletionBench(training, none, fit.facts["seed"], clip=False)
        objective = bench.problem(choice).objective
        rows, width = model.observed.in_model[0], model.rank + 1
        solved = model.solved(ROWS)
        x = factors.join(solved.offsets[rows, None], solved.factor[rows], dtype=training.dtype)
        if data.transposed:
            side = objective.col_side(x, width)
        else:
            pieces = executor.scatter([x[a:b] for a, b in pairwise(data.edges)])
            moments = executor.total(RowPrior.moments, objective.sides.priors, pieces)
            side = objective.row_side(moments, width)
        return expectation(objective, choice, model.spectrum, side.coefficients)
