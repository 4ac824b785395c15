"""The errors to expect in a table's holes, from those on its held-out cells.

A held-out cell has fewer known cells around it than a hole has, and may lie in a shorter outage. So
the error that was measured is scaled by what the model expects in the holes, over what it expected
in those cells.
"""

import numpy as np

from boxnorm.data.cells import Floats
from boxnorm.imputation.columns import Mask
from boxnorm.imputation.model import Scores
from boxnorm.imputation.sample import Sample
from boxnorm.imputation.uncertainty import Prediction, Uncertainty, chances_of, chosen_levels

ENOUGH_BORROWED = 50  # cells in the shapes of the holes, for a column to be judged by those alone


def scores_of(
    sample: Sample,
    held: Prediction,
    numbers: Floats,
    real: Prediction,
    uncertainty: Uncertainty | None,
    round_counts: bool,
) -> Scores:
    """`held` is for the held-out cells, whose clipped estimates are `numbers`, and `real` for the
    holes."""
    table, encoding, cells, folds = sample.table, sample.encoding, sample.cells, sample.folds
    own, tested, holes = table.scales.modelled, folds.of_cell >= 0, np.isnan(cells)
    held_out, figures = (
        np.zeros(len(table.columns), np.int64),
        np.full((4, len(table.columns)), np.nan),
    )
    if uncertainty:
        means = np.full(cells.shape, np.nan)
        for fold in range(folds.count):
            np.copyto(means, np.nanmean(sample.without(fold), axis=0), where=folds.of_cell == fold)
        guesses = np.array([numbers, means])
        rounds = np.array([column.is_whole and round_counts for column in table.modelled])
        losses = encoding.standard(np.where(rounds, np.rint(guesses), guesses))
        losses = (losses - encoding.standard(cells)) ** 2
        expected = [
            uncertainty.deviations(part, part.features[:, encoding.edges[:-1]]) ** 2
            for part in (held, real)
        ]
        of_mode = np.ones((2, *cells.shape))  # the chance that the commonest level is wrong
        for j in encoding.contrasts:
            column, codes = table.modelled[j], cells[:, j]
            mode = np.bincount(codes[~holes[:, j]].astype(np.intp)).argmax()
            for part, out, wrong in zip((held, real), expected, of_mode, strict=True):
                chances = chances_of(*encoding.shares(part.features, j), uncertainty.powers[j])
                out[:, j] = 1.01 - chances.max(axis=1)
                wrong[:, j] = 1.01 - chances[:, min(mode, chances.shape[1] - 1)]
                if part is held:
                    losses[0, :, j] = chosen_levels(chances, column) != codes
            losses[1, :, j] = codes != mode

        judged = np.where(folds.borrowed.sum(axis=0) >= ENOUGH_BORROWED, folds.borrowed, tested)
        ours, plain = (mean_of(loss, judged) for loss in losses)
        for error, (in_held, in_holes) in ((ours, expected), (plain, of_mode)):
            error *= np.nan_to_num(mean_of(in_holes, holes) / mean_of(in_held, judged), nan=1.0)
        has_levels = np.array([bool(column.levels) for column in table.modelled])
        figures[:2, own] = np.where(has_levels, np.nan, np.sqrt([ours, plain]) * encoding.spread)
        figures[2:, own] = np.where(has_levels, np.minimum([ours, plain], 1), np.nan)
        held_out[own] = tested.sum(axis=0)
    return Scores(sample.holes, held_out, *figures, sample.extrapolated, sample.gross)  # type: ignore[call-arg]


def mean_of(values: Floats, marked: Mask) -> Floats:
    """In each column. NaN where no cell is marked."""
    with np.errstate(invalid="ignore"):
        return np.sum(values, axis=0, where=marked) / marked.sum(axis=0)
