"""Correcting each column's fills for what the columns say together, and not one by one.

The normal distribution adds up what each column tells. For each column, a forest then looks at the
rows as they are filled without that column, and offers two corrections: the mean error of similar
rows, and their mean value less the estimate. Each is weighted by how well it does on cells that its
trees did not see, and a column keeps them only if they clearly pay.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import nnls

from boxnorm.data.cells import Floats
from boxnorm.imputation.columns import Mask
from boxnorm.imputation.encoding import Encoding
from boxnorm.imputation.folds import Folds, Indices
from boxnorm.imputation.forest import Forest, Integers
from boxnorm.linalg.gaussian import Normal

TREES, BAG = 64, 0.7  # and the share of the cells that each sees
LEAST_CELLS, MAX_CELLS = 100, 1_500  # held out in a column, to learn from
MAX_COLUMNS = 40  # among more, few random splits are of use
TOGETHER = 0.3  # by which a hole in one column raises the chance of one in another
CLEAR = 0.5  # standard errors of the gain
WHOLE_FOREST = 1.2  # on the weights, which were learned from the noisier mean of a few trees


@dataclass(frozen=True)
class Correction(Forest):
    """An estimate x becomes `kept` x plus the forest's prediction. `evidence` is the gain from
    that, in standard errors."""

    kept: Floats
    evidence: Floats

    def corrected(self, filled: Floats, span: slice) -> Floats:
        return self.kept * filled[:, span] + self.predict(filled)


def learn_interactions(
    features: Floats,
    normals: Sequence[Normal],
    fills: Sequence[Floats],
    folds: Folds,
    encoding: Encoding,
    rng: np.random.Generator,
) -> tuple[dict[int, Correction], Floats]:
    """From each fold's distribution, and the main features as that fold has filled them.

    Also returns what they add to each held-out cell, by trees that did not see it.
    """
    found, changes = {}, np.zeros((len(features), encoding.n_main))
    holes = np.isnan(features[:, encoding.edges[:-1]])
    for j, fold_of in enumerate(folds.of_cell.T if len(encoding.mean) <= MAX_COLUMNS else ()):
        held, span = rng.permutation(np.flatnonzero(fold_of >= 0)), encoding.span(j)
        if len(held) < LEAST_CELLS:
            continue
        rows = held[:MAX_CELLS]
        hidden = missing_with(j, holes, len(rows), rng)
        inputs = np.where(hidden[:, encoding.all_owners], np.nan, features[rows])
        for fold, normal in enumerate(normals):
            inputs[fold_of[rows] == fold] = normal.fill(inputs[fold_of[rows] == fold])
        bags = draw_bags(folds.stretches[rows], rng)
        correction = learn_correction(
            inputs[:, : encoding.n_main], features[rows, span], span, bags, rng
        )
        if correction:
            found[j], filled = correction, np.empty((len(held), encoding.n_main))
            for fold, fill in enumerate(fills):
                filled[fold_of[held] == fold] = fill[held[fold_of[held] == fold]]
            changes[held, span] = (correction.kept - 1) * filled[:, span] + correction.predict(
                filled, bags
            )
    return found, changes


def missing_with(j: int, holes: Mask, count: int, rng: np.random.Generator) -> Mask:
    """The columns to hide in some examples: j and, in half, those that go missing with it."""
    hidden, own = np.zeros((count, holes.shape[1]), bool), holes[holes[:, j]]
    if len(own):
        together = own.mean(axis=0) - holes[~holes[:, j]].mean(axis=0) > TOGETHER
        hidden[::2] = own[rng.integers(len(own), size=len(hidden[::2]))] & together
    hidden[:, j] = True
    return hidden


def draw_bags(stretches: Indices, rng: np.random.Generator) -> Integers:
    """Each tree's examples. Those of a stretch stay together, or one would give the next away."""
    distinct, own = np.unique(stretches, return_inverse=True)
    lots, size = rng.random((TREES, len(distinct)))[:, own], int(BAG * len(own))
    return np.ascontiguousarray(lots.argpartition(size)[:, :size], np.int32)


def learn_correction(
    inputs: Floats, truth: Floats, span: slice, bags: Integers, rng: np.random.Generator
) -> Correction | None:
    estimates, residuals = inputs[:, span], truth - inputs[:, span]
    forest = Forest.grown(inputs, np.hstack([truth, residuals]), bags, int(rng.integers(2**62)))
    values, errors = np.hsplit(forest.predict(inputs, bags), 2)
    offers = np.stack([values - estimates, errors], axis=-1)
    weights = nnls(offers.reshape(-1, 2), residuals.ravel())[0]
    savings = np.sum(residuals**2 - (residuals - offers @ weights) ** 2, axis=1)
    evidence = savings.sum() / (savings.std() * len(savings) ** 0.5 or np.inf)
    if evidence <= CLEAR:
        return None
    weights *= WHOLE_FOREST
    leaves = np.stack(np.hsplit(forest.values, 2), axis=-1) @ weights
    forest = replace(forest, values=(leaves * (forest.features < 0)[:, None]).astype(np.float32))
    return Correction(**vars(forest), kept=1 - weights[:1], evidence=np.array([evidence]))
