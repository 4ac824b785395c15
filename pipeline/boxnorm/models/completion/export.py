"""From the solver's point, spread over the blocks, to a model in the user's terms."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from boxnorm.execution.base import identity
from boxnorm.linalg.factors import Array
from boxnorm.linalg.subspace import Matrix
from boxnorm.models.completion.diffuse import Diffuse
from boxnorm.models.completion.factored import FactoredModel, Margin
from boxnorm.models.completion.observed import Observed
from boxnorm.models.completion.priors import Expectation, Priors, Tables
from boxnorm.norms import Penalty
from boxnorm.problems.completion.kernels import RowPrior
from boxnorm.problems.completion.objective import Objective
from boxnorm.problems.completion.pattern import col_basis
from boxnorm.problems.completion.point import COL, OFFSETS, ROW, Point
from boxnorm.problems.completion.training import Training
from boxnorm.search.completion.bench import CompletionChoice

GATHERED = 1 << 22  # numbers of the long side that come to the driver together


def export(
    objective: Objective, point: Point, choice: CompletionChoice, tables: Tables, clip: bool
) -> FactoredModel:
    """`tables` holds the side features of the user's rows and columns."""
    training, sides, units = objective.training, objective.sides, point.units
    data, rank = training.data, point.rank
    to_unit = np.diag(np.concatenate([np.ones(OFFSETS), 1 / point.spectrum]))
    # Each side's own offset, in the data's units, and its singular vectors.
    picks = [np.delete(np.eye(point.width), 1 - own, 1) for own in (ROW, COL)]
    picks = [pick * np.append(units.value, np.ones(rank)) for pick in picks]
    coefficients = point.rows.coefficients @ to_unit @ picks[0], point.cols.coefficients @ picks[1]

    margins = []
    for own, kernel, ids, table in zip(
        (ROW, COL),
        (objective.row_kernel, objective.col_kernel),
        data.oriented(data.row_ids, data.col_ids),
        data.oriented(*tables),
        strict=True,
    ):
        known = ids.including(table.ids) if table else ids
        margin = Margin(known, np.empty(len(known)), np.empty((len(known), rank), objective.dtype))
        places = margin.ids.positions(ids.text) if table else None
        if table:  # an id with features and no cells is what its features predict
            features, described = sides.unobserved(own, table.matrix), table.ids.text
            predicted = features @ (kernel.scale[:, None] * coefficients[own])[-features.shape[1] :]
            positions = margin.ids.positions(described)
            margin.offsets[positions], margin.factor[positions] = predicted[:, 0], predicted[:, 1:]
        parts: Any = [(slice(None), point.right[:, : point.width])]
        if own == ROW:
            parts = gathered(training, point.width, left_rows, point.left, point.turn @ to_unit)
        for span, part in parts:
            at = span if places is None else places[span]
            margin.offsets[at] = units.value * part[:, own].astype(np.float64)
            margin.factor[at] = part[:, OFFSETS:]
        margins.append(margin)

    diffuse = None
    if choice.threshold is None and objective.spread:
        row_weights = np.empty(training.n_rows, objective.dtype)
        for span, part in gathered(training, 1, prior_weights, sides.priors):
            row_weights[span] = part
        diffuse = Diffuse(objective.spread / units.weight, (row_weights, sides.col_weights))
    rows, cols = data.oriented(*margins)
    spectrum = units.value * point.spectrum
    new_row = expectation(objective, choice, spectrum, data.oriented(*coefficients)[0])
    return FactoredModel(
        units.origin + units.value * point.mean,
        rows,
        cols,
        spectrum,
        diffuse,
        training.bounds(True) if clip else None,
        Observed(partial(identity, data), (rows.ids, cols.ids)),
        partial(identity, Priors(tables, sides.pattern, new_row)),
    )


def expectation(
    objective: Objective, choice: CompletionChoice, spectrum: Matrix, coefficients: Matrix
) -> Expectation:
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
    return Expectation(weighting, sides.log_means[side], ridge, pulls, scaled[size:])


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


def left_rows(left: Array, turn: Matrix) -> Array:
    return left[:, : len(turn)] @ turn.astype(left.dtype)


def prior_weights(prior: RowPrior) -> Array:
    return prior.weights
