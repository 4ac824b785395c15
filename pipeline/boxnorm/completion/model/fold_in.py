"""Rows that a model was not fitted to, solved against its columns, which stay as they are."""

from dataclasses import replace
from functools import partial

import numpy as np
import scipy.sparse

from boxnorm.completion.model.adjustment import COLS, ROWS
from boxnorm.completion.model.diffuse import Diffuse
from boxnorm.completion.model.factored import FactoredModel, SideFactors
from boxnorm.completion.model.observed import Observed
from boxnorm.data.blocks import Dataset, sort_into_rows, weights_of
from boxnorm.data.cells import Cells
from boxnorm.data.ids import UNKNOWN
from boxnorm.errors import InputError
from boxnorm.execution.base import identity
from boxnorm.linalg.kernels.groups import newton_steps, row_products
from boxnorm.recommendation.list_model import usable

REWEIGHTINGS = 50


def with_new_rows(model: FactoredModel, cells: Cells) -> FactoredModel:
    """A model of these rows alone. Each minimises its own part of the fit's objective."""
    assert model.observed and model.priors
    cells = usable(cells, model.observed.data.row_ids, model.cols.ids, "ratings")
    if not len(cells):
        raise InputError("none of the new ratings is of a column that the model knows")
    priors = model.priors()
    prior, table = priors.new_row, priors.tables[ROWS]
    block = sort_into_rows(cells, transposed=False).merged()[0]
    counts, own = np.diff(block.indptr), model.observed.in_cells[1][block.cols]
    adjustment, cols = model.adjustment, model.solved(COLS)
    mean, spectrum = (adjustment or model).mean, (adjustment or model).spectrum
    pattern_sums = np.zeros((len(counts), len(spectrum) + 1))
    if len(prior.pulls):
        sums = scipy.sparse.csr_array(
            (own != UNKNOWN, np.arange(len(own)), block.indptr), dtype=float
        )
        pattern_sums = sums @ prior.pulls[own]
    solved = prior.of(cells.row_ids, counts, pattern_sums, table)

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
        diffuse = Diffuse(
            model.diffuse.variance, data.oriented(row_weights, col_weights), model.delta
        )
        given = diffuse.variance / (np.repeat(row_weights, counts) * col_weights[block.cols])
        weights = 1 / (1 / weights + given)

    targets = values - mean - cols.offsets[block.cols]
    is_free = np.isfinite(prior.ridge)  # without offsets, the first coordinate is not
    design = np.column_stack([np.ones(len(targets)), cols.factor[block.cols] * spectrum])
    design, deviations = design * is_free, np.zeros_like(solved)
    targets = targets - row_products(block.indptr, design, solved)
    ridge, priors_weight = np.where(is_free, prior.ridge, 1.0), np.repeat(row_weights, counts)
    for _ in range(REWEIGHTINGS if model.delta else 1):
        errors, curvature = targets - row_products(block.indptr, design, deviations), weights
        if model.delta:  # the weights under which the squared loss has Huber's slope
            curvature = np.minimum(
                weights, weights_of(block) * model.delta / (np.abs(errors) + 1e-300)
            )
        curvature = curvature / priors_weight
        deviations += newton_steps(
            block.indptr, design, curvature * errors, curvature, ridge, deviations
        )
    solved += deviations
    side = solved[:, 0].copy(), solved[:, 1:].astype(cols.factor.dtype, order="C")
    rows = SideFactors(cells.row_ids, *(adjustment.apply(ROWS, *side) if adjustment else side))
    observed = Observed(partial(identity, data), (rows.ids, model.cols.ids))
    return replace(
        model, rows=rows, diffuse=diffuse, observed=observed, priors=None, adjustment=None
    )
