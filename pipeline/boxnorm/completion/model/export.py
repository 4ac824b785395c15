"""From the solver's point, which lies on the blocks, to a model in the user's terms."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np

from boxnorm.completion.model.adjustment import COLS, ROWS, Adjustment, OffsetsAndFactor
from boxnorm.completion.model.diffuse import Diffuse
from boxnorm.completion.model.factored import FactoredModel, SideFactors
from boxnorm.completion.model.long_side import gathered, in_draft, in_memory
from boxnorm.completion.model.observed import Observed
from boxnorm.completion.model.priors import NewRowPrior, Priors
from boxnorm.completion.model.typical import typical_ids
from boxnorm.completion.solving.objective import Objective
from boxnorm.completion.solving.pattern import col_basis
from boxnorm.completion.solving.point import COL, OFFSETS, ROW, Point
from boxnorm.completion.solving.rows import Rows
from boxnorm.completion.solving.standardization import LONG, SHORT, Standardization
from boxnorm.completion.solving.training import Bounds
from boxnorm.completion.space import CompletionChoice
from boxnorm.data.blocks import Dataset
from boxnorm.data.cells import Floats
from boxnorm.data.ids import IdMap, positions_of
from boxnorm.execution.base import identity
from boxnorm.io.side_features import Tables
from boxnorm.linalg.factors import Array
from boxnorm.linalg.subspace import Matrix
from boxnorm.norms import Penalty
from boxnorm.storage.tall_arrays import Tall, is_tall


def export(
    objective: Objective,
    point: Point,
    choice: CompletionChoice,
    tables: Tables,
    bounds: Bounds,
    out: str | None,
) -> FactoredModel:
    """`tables` holds the side features of the user's rows and columns. `out` is as in `Inputs`."""
    training, sides, units = objective.training, objective.sides, point.units
    data, spectrum = training.data, units.value * point.spectrum
    mean = units.origin + units.value * point.mean
    to_unit = np.diag(np.concatenate([np.ones(OFFSETS), 1 / point.spectrum]))
    solved = partial(solved_rows, point.rotation @ to_unit, units.value)
    short = split_up(point.right[:, : point.width], COL, units.value)

    adjustment, none = None, np.zeros(0)
    has_features = objective.has_offsets and (sides.pattern or any(tables))
    if has_features or units.standardization:
        typical = np.zeros(1 + point.rank), np.zeros(1 + point.rank)
        if has_features:
            typical = typical_ids(training, point.left, solved, short, mean, spectrum)
        adjustment = Adjustment(mean, spectrum, typical, (none, none), (none, none))
        if units.standardization:
            adjustment = with_standardization(adjustment, units.standardization, data)

    long_side, short_side = data.oriented(ROWS, COLS)
    pieces = [
        adjustment and adjustment.for_ids(long_side, slice(*span)) for span in pairwise(data.edges)
    ]
    args = training.rows, point.left, solved, training.executor.scatter(pieces), long_side
    width = len(adjustment.model_spectrum) if adjustment else point.rank
    long: tuple[Floats, Tall]
    if out and long_side == ROWS and not tables[ROWS] and is_tall(training.n_rows, width):
        long = in_draft(out, training, width, block_of_model, *args)
    else:
        long = in_memory(training, width, block_of_model, *args)
    found = data.oriented(long, as_in_model(short, training.col_counts, adjustment, short_side))

    # Side features may bring ids that the cells lack.
    widenings = [
        Widening(own, own.including(table.ids) if table else own)
        for own, table in zip((data.row_ids, data.col_ids), tables, strict=True)
    ]
    rows, cols = (
        SideFactors(widen.to, widen(offsets), widen(factor))
        for widen, (offsets, factor) in zip(widenings, found, strict=True)
    )
    if adjustment:
        (for_rows, for_cols), centers, scales = widenings, adjustment.centers, adjustment.scales
        adjustment = replace(
            adjustment,
            centers=(for_rows(centers[ROWS]), for_cols(centers[COLS])),
            scales=(for_rows(scales[ROWS], 1), for_cols(scales[COLS], 1)),
        )

    diffuse = None
    if choice.threshold is None and objective.diffuse_variance:
        row_weights = sides.row_weights.of(training.counts[long_side]).astype(objective.dtype)
        variance = objective.diffuse_variance / units.weight
        diffuse = Diffuse(variance, (row_weights, sides.col_weights), choice.delta)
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


@dataclass(frozen=True)
class Widening:
    """From arrays over the `own` ids of the cells `to` those of the model. Empty ones stay so."""

    own: IdMap
    to: IdMap

    def __call__(self, array: Array, fill: float = 0) -> Array:
        if len(self.to) == len(self.own) or not len(array):
            return array
        wide = np.full((len(self.to), *array.shape[1:]), fill, array.dtype)
        wide[positions_of(self.own, self.to)] = array
        return wide


def split_up(factor: Array, own: int, unit: float) -> OffsetsAndFactor:
    """The solver's factor as the side's `own` offsets, in the data's units, and the components."""
    return unit * factor[:, own].astype(np.float64), factor[:, OFFSETS:].copy()


def solved_rows(rotation: Matrix, unit: float, left: Array) -> OffsetsAndFactor:
    return split_up(left[:, : len(rotation)] @ rotation.astype(left.dtype), ROW, unit)


def as_in_model(
    solved: OffsetsAndFactor, counts: Array, adjustment: Adjustment | None, side: int
) -> OffsetsAndFactor:
    """An id with no cells gets zeros, like an unknown one. This takes over the solved arrays."""
    offsets, factor = adjustment.apply(side, *solved) if adjustment else solved
    offsets[counts == 0], factor[counts == 0] = 0, 0
    return offsets, factor


def block_of_model(
    rows: Rows,
    left: Array,
    solved: Callable[[Array], OffsetsAndFactor],
    adjustment: Adjustment | None,
    side: int,
) -> OffsetsAndFactor:
    return as_in_model(solved(left), np.diff(rows.indptr), adjustment, side)


def with_standardization(
    adjustment: Adjustment, given: Standardization, data: Dataset
) -> Adjustment:
    ridges, centers, scales = (
        data.oriented(*pair) for pair in (given.ridges, given.centers, given.scales)
    )
    is_scaled, none = data.oriented(given.scaled == LONG, given.scaled == SHORT), np.zeros(0)
    row_centers, col_centers = (centers[n] if ridges[n] < np.inf else none for n in (ROWS, COLS))
    row_scales, col_scales = (scales[n] if is_scaled[n] else none for n in (ROWS, COLS))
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
