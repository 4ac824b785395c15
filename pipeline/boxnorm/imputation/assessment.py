"""What is learned from the folds, once the settings are chosen.

Each fold's cells are estimated by a fit that did not see them. Those estimates teach, in turn, the
interactions, the blend with other rows, the bounds and the uncertainty, and then give the report.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from boxnorm.data.cells import Floats
from boxnorm.imputation.blend import Blend
from boxnorm.imputation.bounds import UNBOUNDED, evident_bounds, supported
from boxnorm.imputation.interactions import learn_interactions
from boxnorm.imputation.model import TableModel
from boxnorm.imputation.optimizer import CovarianceOptimizer, Estimate
from boxnorm.imputation.row_model import RowModel
from boxnorm.imputation.sample import Sample
from boxnorm.imputation.scoring import scores_of
from boxnorm.imputation.search import TableChoice
from boxnorm.imputation.uncertainty import Prediction, Uncertainty, best_power
from boxnorm.linalg.factors import reciprocal
from boxnorm.settings import AUTO
from boxnorm.settings.imputation import ImputeSettings

# With this many stretches of rows for each feature, a fold may start from the fit to all the cells:
# after a few steps it has forgotten what little it knew of its own.
TALL, WARM_STEPS, COLD_STEPS = 5, 2, 30


def assessed_model(
    sample: Sample,
    settings: ImputeSettings,
    rows: RowModel,
    solved: Estimate,
    choice: TableChoice,
    optimizer_on: Callable[[Floats], CovarianceOptimizer],
    rng: np.random.Generator,
) -> TableModel:
    """`solved` is the fit to all of the sample, and `rows` has its distribution."""
    encoding, folds = rows.encoding, sample.folds
    main, owners = solved.rows[:, : encoding.n_main], encoding.owners
    is_tall = (folds.stretches.max() + 1) * np.mean(
        ~np.isnan(sample.cells)
    ) ** 2 >= TALL * encoding.width
    start, steps = (rows.normal, WARM_STEPS) if is_tall else (None, COLD_STEPS)

    situations = np.zeros(sample.cells.shape, np.int8)
    held = Prediction(np.full(main.shape, np.nan), np.full(sample.cells.shape, np.nan), situations)
    normals, fills = [], []
    for fold in range(folds.count):
        hidden = folds.of_cell == fold
        features = np.where(hidden[:, encoding.all_owners], np.nan, solved.rows)
        estimate = optimizer_on(features).settled(start, max_steps=steps)
        normals.append(estimate.normal)
        fills.append(estimate.filled[:, : encoding.n_main].copy())
        np.copyto(held.features, fills[-1], where=hidden[:, owners])
        variances = encoding.by_column(estimate.normal.variances(features))
        np.copyto(held.deviations, np.sqrt(variances), where=hidden)

    if settings.nonlinear:
        corrections, changes = learn_interactions(solved.rows, normals, fills, folds, encoding, rng)
        rows = replace(rows, corrections=corrections)
        held = replace(held, features=held.features + changes)

    if blend := Blend.unweighted(main, encoding, is_timed=sample.timeline is not None):
        candidates = np.full((1, *main.shape), np.nan)
        for fold, (normal, own) in enumerate(zip(normals, fills, strict=True)):
            hidden = folds.of_cell == fold
            unseen = hidden[:, owners]
            own = np.where(unseen, held.features, own)
            found = blend.candidates(np.where(unseen, np.nan, main), own, normal, sample.timeline)
            candidates = np.where(unseen, list(found), candidates)
            np.copyto(
                situations, blend.situations(sample.without(fold), sample.timeline), where=hidden
            )
        blend = blend.weighted(main, candidates, situations[:, owners])
        held = replace(held, features=blend(candidates, situations[:, owners]))

    bounds, numbers = learn_bounds(sample, encoding.numbers(held.features), settings.clip)
    uncertainty = learn_uncertainty(sample, held, numbers)
    real = Prediction(
        solved.filled[:, : encoding.n_main],
        rows.deviations(sample.cells),
        blend.situations(sample.cells, sample.timeline) if blend else np.zeros_like(situations),
    )
    return TableModel(
        sample.table,
        rows,
        solved.spectrum,
        choice.shrinkage,
        settings.clip,
        settings.round_counts,
        scores_of(sample, held, numbers, real, uncertainty, settings.round_counts),
        bounds,
        blend,
        uncertainty,
        sample.support,
    )


def learn_bounds(sample: Sample, numbers: Floats, clip: bool | str) -> tuple[Floats | None, Floats]:
    """The bounds of all the columns if `clip` is auto, and the held-out estimates as clipped.

    A held-out cell is clipped to the extremes that its own fold saw.
    """
    table, folds = sample.table, sample.folds
    own, clipped = table.scales.modelled, np.array([numbers, numbers])
    for fold in range(folds.count):
        seen, hidden = sample.without(fold), folds.of_cell == fold
        np.maximum(numbers, np.fmin.reduce(seen), out=clipped[0], where=hidden)
        np.minimum(numbers, np.fmax.reduce(seen), out=clipped[1], where=hidden)
    bounds, evident, clips = None, UNBOUNDED, np.full((2, len(own)), bool(clip))
    if clip == AUTO:
        extremes = table.scales.extremes
        bounds = evident_bounds(extremes, table.where(lambda column: column.kind == "flag"))
        evident = bounds[:, own]
        has_numbers = table.where(lambda column: column.has_numbers)[own]
        unit = reciprocal(sample.encoding.spread) * has_numbers
        clips = supported(
            np.clip(numbers, *evident), np.clip(clipped, *evident), sample.cells, unit
        )
        bounds[:, own] = np.where(clips, extremes[:, own], evident)
    numbers = np.where(clips[0] & (clipped[0] > numbers), clipped[0], numbers)
    numbers = np.where(clips[1] & (clipped[1] < numbers), clipped[1], numbers)
    return bounds, np.clip(numbers, *evident)


def learn_uncertainty(sample: Sample, held: Prediction, numbers: Floats) -> Uncertainty | None:
    encoding, columns = sample.encoding, sample.table.modelled
    powers, estimates = np.ones(len(columns)), encoding.standard(numbers)
    residuals = encoding.standard(sample.cells) - estimates
    for j in encoding.contrasts:
        tested = sample.folds.of_cell[:, j] >= 0
        shares = encoding.shares(held.features[tested], j)
        powers[j] = best_power(*shares, sample.cells[tested, j].astype(np.intp))
        residuals[:, j] = np.nan
    is_amount = np.array([column.kind in ("number", "count") for column in columns])
    if not (sample.folds.of_cell >= 0).any():
        return None
    return Uncertainty.of(residuals, estimates, held, is_amount, powers)
