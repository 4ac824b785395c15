"""Holes whose rows are unlike any in which their column was known, as a newborn's is to teenagers'.

No held-out cell can test such a fill, so it is pointed out, and its interval is widened.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from boxnorm.data.cells import Floats
from boxnorm.imputation.encoding import Encoding
from boxnorm.imputation.row_model import RowModel

FAR = 0.25  # of a range's width; a value that is further outside it makes an extrapolation
CHANCE = 1e-6  # that holes at random would leave the end of another column's range so bare
END = 200  # rows at each end of a column that are looked at
LEAST_WIDTH = 0.5  # of a range, in standard deviations


@dataclass(frozen=True)
class Support:
    """Ranges of the *traits*: numbers in standard units, and the indicators of levels.

    `overall` is (2, traits). Each line of `pairs` is a column and a trait, whose range where that
    column was known is narrower, and is in the same line of `ranges`.
    """

    overall: Floats
    pairs: NDArray[np.int64]
    ranges: Floats

    @classmethod
    def of(cls, cells: Floats, encoding: Encoding) -> "Support":
        known, traits, pairs, ranges = ~np.isnan(cells), traits_of(cells, encoding), [], []
        for t, trait in enumerate(traits.T if cells.shape[1] <= len(cells) else ()):
            order = np.argsort(trait)[: np.count_nonzero(~np.isnan(trait))]
            if len(order) < 2:
                continue
            shares = 1 - known[order[:: 1 + len(order) // 1000]].mean(axis=0)
            ends = known[order[:END]], known[order[::-1][:END]]
            bare = np.max([np.where(end.any(axis=0), end.argmax(axis=0), END) for end in ends], 0)
            for j in np.flatnonzero((shares**bare < CHANCE) & (shares > 0)):
                if len(seen := trait[order][known[order, j]]):
                    pairs.append((j, t))
                    ranges.append((seen[0], seen[-1]))
        overall = np.array([np.fmin.reduce(traits), np.fmax.reduce(traits)])
        return cls(overall, np.array(pairs, np.int64).reshape(-1, 2), np.reshape(ranges, (-1, 2)))

    def reach(self, cells: Floats, encoding: Encoding) -> Floats:
        """For each hole, how far its row lies outside those ranges, in widths of them. It is 0 for
        known cells, and where that is not `FAR`."""
        traits = traits_of(cells, encoding)
        widest = np.fmax.reduce(outside(traits, *self.overall), axis=1, initial=0.0)
        reach = np.repeat(widest[:, None], cells.shape[1], axis=1)
        for (j, t), ends in zip(self.pairs, self.ranges, strict=True):
            reach[:, j] = np.fmax(reach[:, j], outside(traits[:, t], *ends))
        return np.where(np.isnan(cells) & (reach > FAR), reach, 0.0)

    def straighten(self, filled: Floats, cells: Floats, model: RowModel) -> None:
        """Outside its ranges, let a column's fills go on in a straight line, in place. A curve says
        nothing there.

        With e the nearest row within the ranges, the fill of a row x is 2 f(e) - f(2 e - x).
        """
        encoding = model.encoding
        numbers = np.delete(np.arange(cells.shape[1]), list(encoding.contrasts))
        for j in np.unique(self.pairs[:, 0]).tolist():
            lines = (self.pairs[:, 0] == j) & (self.pairs[:, 1] < len(numbers))
            own, span = numbers[self.pairs[lines, 1]], encoding.span(j)
            low, high = encoding.mean[own] + encoding.spread[own] * self.ranges[lines].T
            rows = np.isnan(cells[:, j]) & ((cells[:, own] < low) | (cells[:, own] > high)).any(1)
            edge, mirror = cells[rows], cells[rows]
            edge[:, own] = np.clip(edge[:, own], low, high)
            mirror[:, own] = np.clip(2 * edge[:, own] - mirror[:, own], low, high)
            filled[rows, span] = (2 * model.fill(edge) - model.fill(mirror))[:, span]


def outside(values: Floats, low: Floats, high: Floats) -> Floats:
    return np.maximum(low - values, values - high) / np.maximum(high - low, LEAST_WIDTH)


def traits_of(cells: Floats, encoding: Encoding) -> Floats:
    parts = [np.delete(encoding.standard(cells), list(encoding.contrasts), axis=1)]
    for j, basis in encoding.contrasts.items():
        parts.append(LEAST_WIDTH * (cells[:, [j]] == basis.nodes) + 0 * cells[:, [j]])
    return np.hstack(parts)
