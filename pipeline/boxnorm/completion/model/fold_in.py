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
from boxnorm.errors import InputError
from boxnorm.execution.base import identity
from boxnorm.linalg.kernels.groups import newton_steps, row_products
from boxnorm.recommendation.list_model import usable

REWEIGHTINGS = 50


def with_new_rows(model: FactoredModel, cells: Cells) -> FactoredModel:
    """A model of these rows alone. Each minimises its own part of the fit's objective.

    If no cells are given at all, each is the typical row, as an unknown id is.
    """
    assert model.priors
    if not len(cells):
        size, dtype = len(cells.row_ids), model.cols.factor.dtype
        rows = SideFactors(cells.row_ids, np.zeros(size), np.zeros((size, model.rank), dtype))
        return model.with_rows(rows, None, None)
    fitted_rows = model.observed.data.row_ids if model.observed else None
    cells = usable(cells, fitted_rows, model.cols.ids, "ratings")
    if not len(cells):
        raise InputError("none of the new ratings is of a column that the model knows")
    priors = model.priors()
    prior, table = priors.new_row, priors.tables[ROWS]
    block = sort_into_rows(cells, transposed=False).merged()[0]
    counts, adjustment, cols = np.diff(block.indptr), model.adjustment, model.solved_cols
    mean, spectrum = (adjustment or model).mean, (adjustment or model).spectrum
    pattern_sums = np.zeros((len(counts), len(spectrum) + 1))
    if len(prior.pulls):
        marks = np.ones(len(block.cols)), np.arange(len(block.cols)), block.indptr
        pattern_sums = scipy.sparse.csr_array(marks) @ model.pulls[block.cols]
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
        col_weights = model.col_weights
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
    return model.with_rows(rows, diffuse, observed)
