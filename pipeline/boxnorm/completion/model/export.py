"""From the solver's point, which lies on the blocks, to a model in the user's terms."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from boxnorm.completion.model.adjustment import COLS, ROWS, Adjustment, OffsetsAndFactor
from boxnorm.completion.model.diffuse import Diffuse
from boxnorm.completion.model.factored import FactoredModel, SideFactors
from boxnorm.completion.model.observed import Observed
from boxnorm.completion.model.priors import NewRowPrior, Priors
from boxnorm.completion.model.typical import typical_ids
from boxnorm.completion.solving.objective import Objective
from boxnorm.completion.solving.pattern import col_basis
from boxnorm.completion.solving.point import COL, OFFSETS, ROW, Point
from boxnorm.completion.solving.standardization import LONG, SHORT, Standardization
from boxnorm.completion.solving.training import Bounds, Training
from boxnorm.completion.space import CompletionChoice
from boxnorm.data.blocks import Dataset
from boxnorm.execution.base import identity
from boxnorm.io.side_features import Tables
from boxnorm.linalg.factors import Array
from boxnorm.linalg.subspace import Matrix
from boxnorm.norms import Penalty

GATHERED = 1 << 22  # numbers of the long side that come to the driver together


def export(
    objective: Objective,
    point: Point,
    choice: CompletionChoice,
    tables: Tables,
    bounds: Bounds,
) -> FactoredModel:
    """`tables` holds the side features of the user's rows and columns."""
    training, sides, units = objective.training, objective.sides, point.units
    data, spectrum = training.data, units.value * point.spectrum
    to_unit = np.diag(np.concatenate([np.ones(OFFSETS), 1 / point.spectrum]))
    long = gathered(training, point.width, left_rows, point.left, point.rotation @ to_unit)
    short = [(slice(None), point.right[:, : point.width])]
    cell_ids = data.row_ids, data.col_ids
    ids = [
        own.including(table.ids) if table else own
        for own, table in zip(cell_ids, tables, strict=True)
    ]

    def widened(side: int, array: Array, fill: float = 0) -> Array:
        """From the ids of the cells to those of the model, which side features may add to."""
        if len(ids[side]) == len(cell_ids[side]):
            return array
        wide = np.full((len(ids[side]), *array.shape[1:]), fill, array.dtype)
        wide[ids[side].positions(cell_ids[side].text)] = array
        return wide

    solved = data.oriented(
        joined(long, training.n_rows, ROW, point), joined(short, training.n_cols, COL, point)
    )
    mean, none = units.origin + units.value * point.mean, np.zeros(0)
    adjustment, standardization = None, units.standardization
    has_features = objective.has_offsets and (sides.pattern or any(tables))
    if has_features or standardization:
        origin = np.zeros(1 + point.rank)
        typical = (
            typical_ids(training, solved, mean, spectrum) if has_features else (origin, origin)
        )
        adjustment = Adjustment(mean, spectrum, typical, (none, none), (none, none))
        if standardization:
            adjustment = with_standardization(adjustment, standardization, data, widened)
    sides_found = []
    for side, (offsets, factor) in enumerate(solved):
        offsets, factor = widened(side, offsets), widened(side, factor)
        if adjustment:
            offsets, factor = adjustment.apply(side, offsets, factor)
        has_no_cells = widened(side, training.counts[side]) == 0
        offsets[has_no_cells], factor[has_no_cells] = 0, 0
        sides_found.append(SideFactors(ids[side], offsets, factor))
    rows, cols = sides_found
    diffuse = None
    if choice.threshold is None and objective.diffuse_variance:
        row_weights = sides.row_weights.of(data.oriented(*training.counts)[0]).astype(
            objective.dtype
        )
        diffuse = Diffuse(
            objective.diffuse_variance / units.weight,
            (row_weights, sides.col_weights),
            choice.delta,
        )
    # A side's own offset, in the data's units, and its singular vectors.
    picks = np.delete(np.eye(point.width), ROW if data.transposed else COL, 1)
    picks[:, 0] *= units.value
    coefficients = point.cols.coefficients if data.transposed else point.rows.coefficients @ to_unit
    new_row = new_row_prior(objective, choice, spectrum, coefficients @ picks)
    return FactoredModel(
        adjustment.model_mean if adjustment else mean,
        rows,
        cols,
        adjustment.model_spectrum if adjustment else spectrum,
        diffuse,
        bounds,
        Observed(partial(identity, data), (rows.ids, cols.ids)),
        partial(identity, Priors(tables, sides.pattern, new_row)),
        adjustment,
        choice.delta,
    )


def joined(
    parts: Iterable[tuple[slice, Array]], size: int, own: int, point: Point
) -> OffsetsAndFactor:
    """One side's offsets, in the data's units, and singular vectors, from its blocks of rows."""
    offsets, factor = np.empty(size), np.empty((size, point.rank), point.right.dtype)
    for span, part in parts:
        offsets[span] = point.units.value * part[:, own].astype(np.float64)
        factor[span] = part[:, OFFSETS:]
    return offsets, factor


def with_standardization(
    adjustment: Adjustment, given: Standardization, data: Dataset, widened: Callable[..., Array]
) -> Adjustment:
    ridges, centers, scales = (
        data.oriented(*pair) for pair in (given.ridges, given.centers, given.scales)
    )
    is_scaled, none = data.oriented(given.scaled == LONG, given.scaled == SHORT), np.zeros(0)
    row_centers, col_centers = (
        widened(n, centers[n]) if ridges[n] < np.inf else none for n in (ROWS, COLS)
    )
    row_scales, col_scales = (
        widened(n, scales[n], 1) if is_scaled[n] else none for n in (ROWS, COLS)
    )
    return replace(
        adjustment,
        centers=(row_centers, col_centers),
        scales=(row_scales, col_scales),
        level=given.mean,
        row_ridge=float(ridges[ROWS]) if ridges[ROWS] < np.inf else None,
        noise=given.noise,
    )


def new_row_prior(
    objective: Objective, choice: CompletionChoice, spectrum: Matrix, coefficients: Matrix
) -> NewRowPrior:
    """`coefficients` regress [offsets, factor] of the user's rows on their kernel's features."""
    sides, training, pattern = objective.sides, objective.training, objective.sides.pattern
    side = COL if training.data.transposed else ROW
    kernel = (objective.row_kernel, objective.col_kernel)[side]
    scaled, size = kernel.scale[:, None] * coefficients, len(pattern.lift) if pattern else 0
    pulls = np.zeros((0, coefficients.shape[1]), objective.dtype)
    if pattern and side == ROW:
        pulls = pattern.row_basis @ scaled[:size].astype(objective.dtype)
    elif pattern:
        mix = pattern.row_basis @ (pattern.lift[:, None] * scaled[:size]).astype(objective.dtype)
        pulls = np.empty((training.n_rows, mix.shape[1]), objective.dtype)
        for span, part in gathered(training, mix.shape[1], col_basis, training.rows, mix):
            pulls[span] = part[:, : mix.shape[1]]

    # A threshold has taken the diffuse part into the components, so the whole norm applies to them.
    penalty: Penalty = choice.penalty()
    if choice.threshold is None:
        penalty = penalty.split(None)[0] or penalty
    offset = choice.bias_ridge if objective.has_offsets else np.inf
    ridge = np.append(offset, penalty.ridge(spectrum) * spectrum**2 if len(spectrum) else [])
    weighting = (sides.row_weights, sides.col_weighting)[side]
    return NewRowPrior(weighting, sides.log_means[side], ridge, pulls, scaled[size:])


def gathered(
    training: Training, width: int, function: Callable[..., Array], *args: Any
) -> Iterator[tuple[slice, Array]]:
    """(rows, function(*args)) for each block. Only a few blocks' results are here at a time."""
    executor, edges = training.executor, training.data.edges
    numbers = executor.scatter(range(len(edges) - 1))
    rounds = edges[:-1] * width // GATHERED
    for this in np.unique(rounds):
        wanted = np.flatnonzero(rounds == this)
        parts = executor.total(if_wanted, numbers, set(wanted.tolist()), function, *args)
        for span in pairwise(edges[wanted[0] : wanted[-1] + 2]):
            yield slice(*span), parts.pop(0)


def if_wanted(number: int, wanted: set[int], function: Callable[..., Array], *args: Any) -> Any:
    return [function(*args)] if number in wanted else []


def left_rows(left: Array, rotation: Matrix) -> Array:
    return left[:, : len(rotation)] @ rotation.astype(left.dtype)
