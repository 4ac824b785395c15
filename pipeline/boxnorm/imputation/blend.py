"""Mixing a row's own estimate of a hole with those from other rows, as validation advises.

The weights are at least 0 and add up to 1. They are learned for each column and *situation*: how
far the known values around it are in time, and whether most of the row is missing too.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls

from boxnorm.data.cells import Floats
from boxnorm.imputation import views
from boxnorm.imputation.encoding import Encoding
from boxnorm.imputation.optimizer import MAX_DENSE
from boxnorm.imputation.timeline import Timeline
from boxnorm.linalg.factors import reciprocal
from boxnorm.linalg.gaussian import DenseNormal, Normal

Situations = NDArray[np.int8]

# Situation 0 is a hole of which other rows say nothing. The others go by distance, up to 1, 2, 4,
# ... steps, first in rows that are mostly known and then in the rest.
DISTANCES = 9
N_SITUATIONS = 1 + 2 * DISTANCES
BARE = 0.75  # the share of holes from which a row is mostly missing
WIDE = 2  # features for each row, from which a table is also taken the other way round
SKEWED = 0.5  # the skewness from which amounts are blended as square roots
NEIGHBOUR = 0.2  # the weight of a cell from the next distance
BORROWED = 30  # independent cells' worth of all the features' errors, that each one leans on
LUCK = 3.0  # the gain of a mix, in cells' worth of squared error, that chance would give it
# By situation. The cells of one outage err alike, so a long one tells little more than a short one.
CELLS_ALIKE = np.append(1, np.tile(2 ** np.arange(DISTANCES), 2))


@dataclass(frozen=True)
class Blend:
    """`weights` is (situations, features, views).

    A feature that has a finite value in `zeros` is a skewed amount, with 0 there. It is blended as
    the square root of that amount, on which scale small and large values have more equal errors.
    `least_rows` are needed to take a table the other way round.
    """

    zeros: Floats
    least_rows: int
    weights: Floats

    @classmethod
    def unweighted(cls, main: Floats, encoding: Encoding, is_timed: bool) -> "Blend | None":
        """None if other rows have nothing to add."""
        (height, width), zeros = main.shape, np.full(main.shape[1], np.nan)
        if is_timed:
            origins = -(encoding.mean * reciprocal(encoding.spread))[encoding.owners]
            is_amount = np.nanmin(main, axis=0) >= origins - 1e-9
            is_amount &= ~np.isin(encoding.owners, list(encoding.contrasts))
            zeros = np.where(is_amount & (np.nanmean(main**3, axis=0) > SKEWED), origins, np.nan)
        elif not 3 <= height <= min(width / WIDE, MAX_DENSE):
            return None
        return cls(zeros, max(height // 2, 3), np.zeros(0))

    def candidates(
        self, main: Floats, own: Floats, normal: Normal, timeline: Timeline | None
    ) -> Iterator[Floats]:
        """Each view's estimates. The first is `own`: `main` as `normal` fills it, row by row."""
        yield self.rooted(own)
        if timeline is None:
            yield views.transposed(main) if self._turns(len(main)) else np.nan * main
            return
        yield self.rooted(views.interpolated(timeline, main)[0])
        yield self.rooted(own + views.interpolated(timeline, row_residuals(main, own, normal))[0])
        yield views.across_series(timeline, rooted := self.rooted(main))
        if timeline.period:
            yield views.seasonal(timeline, rooted)
            yield views.folded(timeline, rooted)

    def situations(self, cells: Floats, timeline: Timeline | None) -> Situations:
        """(rows, columns), as the cells are."""
        if timeline is None:
            return np.full(cells.shape, self._turns(len(cells)), np.int8)
        distances = views.interpolated(timeline, cells)[1]
        distance = np.ceil(np.log2(np.clip(distances * 0.9, 1, 2 ** (DISTANCES - 1))))
        is_bare = np.isnan(cells).mean(axis=1, keepdims=True) > BARE
        return np.where(np.isinf(distances), 0, 1 + distance + DISTANCES * is_bare).astype(np.int8)

    def _turns(self, height: int) -> bool:
        return bool(self.least_rows <= height <= MAX_DENSE)

    def weighted(self, main: Floats, candidates: Floats, situations: Situations) -> "Blend":
        """With the weights that err least on the held-out cells. The others have no candidates.

        Here and below there is a situation for each feature.
        """
        is_used = ~np.isnan(candidates).all(axis=(1, 2))
        misses = candidates[is_used] - self.rooted(main)
        misses = np.where(np.isnan(misses), misses[:1], misses)
        n_views, _, width = misses.shape
        counts = np.zeros((N_SITUATIONS, width))
        grams = np.zeros((N_SITUATIONS, width, n_views, n_views))
        for situation in np.unique(situations) if n_views else ():
            inside = (situations == situation) & ~np.isnan(misses[0])
            own = np.where(inside, misses, 0.0).transpose(2, 0, 1)
            counts[situation], grams[situation] = inside.sum(axis=0), own @ own.swapaxes(1, 2)
        if n_views:
            grams *= (reciprocal(least_errors(grams, counts)) / CELLS_ALIKE[:, None])[
                ..., None, None
            ]
        counts /= CELLS_ALIKE[:, None]
        weights = np.zeros((N_SITUATIONS, width, len(candidates)))
        weights[..., 0] = 1
        for situation, closeness in enumerate(closenesses()):
            count, gram = closeness @ counts, np.tensordot(closeness, grams, 1)
            if gram.any():
                share = min(BORROWED / count.sum(), 1)
                common, more = share * gram.sum(axis=0), share * count.sum()
                for j in range(width):
                    weights[situation, j, is_used] = best_mix(gram[j] + common, count[j] + more)
        return Blend(self.zeros, self.least_rows, weights)

    def __call__(self, candidates: Iterable[Floats], situations: Situations) -> Floats:
        """A view that has nothing to say leaves its weight to the others."""
        (total, mass), features = np.zeros((2, *situations.shape)), np.arange(situations.shape[1])
        for view, estimates in enumerate(candidates):
            weights = self.weights[situations, features, view] + (1e-9 if view == 0 else 0.0)
            np.add(mass, weights, out=mass, where=~np.isnan(estimates))
            np.add(total, weights * estimates, out=total, where=~np.isnan(estimates))
            del weights, estimates  # before the next view is worked out
        with np.errstate(invalid="ignore"):
            mixed = total / mass
        return np.where(np.isnan(self.zeros), mixed, self.zeros + np.maximum(mixed, 0) ** 2)

    def rooted(self, main: Floats) -> Floats:
        return np.where(np.isnan(self.zeros), main, np.sqrt(np.maximum(main - self.zeros, 0)))


def row_residuals(main: Floats, filled: Floats, normal: Normal) -> Floats:
    """Each known feature less its expectation given the rest of its filled row."""
    if not isinstance(normal, DenseNormal):
        return 0 * main
    width = main.shape[1]
    precision = np.linalg.inv(normal.covariance[:width, :width])
    return (filled - normal.mean[:width]) @ precision / np.diag(precision) + 0 * main


def least_errors(grams: Floats, counts: Floats) -> Floats:
    """The best view's mean squared error for each situation and feature, in which unit those can be
    added up. A few cells may be hit by luck, so it leans on what is usual for both."""
    squares = np.einsum("sjvv->sjv", grams)
    least = np.maximum(squares.min(axis=2), 1e-9 * squares.max(axis=2))
    of_feature = least.sum(axis=0) * reciprocal(counts.sum(axis=0))
    of_situation = (least @ reciprocal(of_feature) + BORROWED) / (counts.sum(axis=1) + BORROWED)
    return (least + BORROWED * np.outer(of_situation, of_feature)) / (counts + BORROWED)


def closenesses() -> Floats:
    """For each situation, how much the cells of each other count towards its weights."""
    side, distance = np.divmod(np.arange(N_SITUATIONS - 1), DISTANCES)
    apart = np.abs(distance[:, None] - distance) + 3 * (side[:, None] != side)
    return np.pad(NEIGHBOUR**apart, (1, 0))


def best_mix(gram: Floats, count: float) -> Floats:
    """The w >= 0 with sum 1 that minimises w' gram w, drawn towards the best single view as far as
    `count` independent cells could show its gain by luck.

    That w is the v >= 0 that minimises v' gram v + (sum v - 1)^2, scaled to sum 1.
    """
    single = np.eye(len(gram))[np.diag(gram).argmin()]
    if not (least := single @ gram @ single):
        return single
    values, vectors = np.linalg.eigh(gram / least)
    system = np.vstack([np.sqrt(np.maximum(values, 0))[:, None] * vectors.T, np.ones(len(gram))])
    mix = nnls(system, np.append(np.zeros(len(gram)), 1.0), maxiter=100)[0]
    mix /= mix.sum()
    gain = count * (1 - mix @ gram @ mix / least)
    return single + (mix - single) * (1 - LUCK / max(gain, LUCK))
