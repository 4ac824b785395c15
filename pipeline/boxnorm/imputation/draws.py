"""Random completions of a table, for multiple imputation.

Each completion has a distribution of its own, fitted to a bootstrap sample of the rows, so that the
completions differ by what is unknown of the model too. Its categories and flags are drawn in turn,
each given those before. Its numbers are then drawn together: a normal draw supplies their
dependence, and the held-out errors the shape of each.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import ndtr

from boxnorm.fitting.result import Fit
from boxnorm.imputation.filling import Filling
from boxnorm.imputation.model import TableModel
from boxnorm.imputation.optimizer import CovarianceOptimizer, Regularizer, usual_shrinkage
from boxnorm.imputation.row_model import RowModel
from boxnorm.imputation.search import TableChoice
from boxnorm.imputation.tables import Fills
from boxnorm.imputation.uncertainty import Prediction, level_at
from boxnorm.linalg.factors import reciprocal
from boxnorm.linalg.gaussian import conditional_noise

SURE = 2.0  # standard errors of gain that a forest needs here, since it is not refitted
PRECISION = 0.03  # of a bootstrap fit, over the sampling error of its fills


def draws(filling: Filling, fit: Fit[TableModel], count: int, seed: int | None) -> Iterator[Fills]:
    assert isinstance(fit.choice, TableChoice)
    regularizer = fit.choice.regularizer()
    # Not the seed's first stream, from which a simulation may have drawn the table itself.
    (rng,) = np.random.default_rng(seed).spawn(1)
    uncertainty, encoding, model = filling.uncertainty, filling.encoding, filling.model
    from_other_rows = filling.features - model.rows.fill(filling.cells)
    for _ in range(count):
        rows, cells = bootstrapped(filling, regularizer, rng), filling.cells.copy()
        for j in filling.discrete:
            if (holes := np.isnan(cells[:, j])).any():
                chances = filling.chances(rows.fill(cells[holes]) + from_other_rows[holes], j)
                cells[holes, j] = filling.values_of(j)[
                    level_at(chances, rng.random((holes.sum(), 1)))
                ]

        gapped = np.isnan(cells).any(axis=1)
        if len(part := cells[gapped]):
            features = rows.fill(part) + from_other_rows[gapped]
            prediction = Prediction(features, rows.deviations(part), filling.situations[gapped])
            noise = conditional_noise(rows.normal, encoding.features(part), rng)
            scores = noise[:, encoding.edges[:-1]] * reciprocal(prediction.deviations)
            estimates = encoding.standard(filling.numbers(features))
            errors = uncertainty.deviations(prediction, estimates) * uncertainty.errors_at(
                ndtr(scores)
            )
            drawn = encoding.mean + encoding.spread * (estimates + errors)
            cells[gapped] = np.where(np.isnan(part), drawn, part)
        yield filling.written(cells)


def bootstrapped(filling: Filling, regularizer: Regularizer, rng: np.random.Generator) -> RowModel:
    """Refitted to as many rows as the fit saw. They come from the table if it is the fit's own,
    and else from the fitted distribution, with holes at the fit's rates."""
    rows, table = filling.model.rows, filling.model.table
    encoding, size = rows.encoding, table.n_sampled
    if filling.n_known == table.n_known:
        features = encoding.features(filling.cells[rng.integers(len(filling.cells), size=size)])
    else:
        own = table.scales.modelled
        holes = filling.model.scores.holes[own]
        lost = rng.random((size, len(own))) < holes / (holes + np.array(table.n_known)[own])
        features = np.where(lost[:, encoding.all_owners], np.nan, rows.normal.sample(size, rng))
    # What is best for one guess would weaken the relations that an analysis is after.
    shrinkage = min(regularizer.shrinkage, usual_shrinkage(features.shape))
    optimizer = CovarianceOptimizer(features, replace(regularizer, shrinkage=shrinkage))
    estimate = optimizer.settled(rows.normal, PRECISION * min(encoding.width / size, 1) ** 0.5)
    sure = {j: forest for j, forest in rows.corrections.items() if forest.evidence > SURE}
    return RowModel(encoding, estimate.normal, sure)
