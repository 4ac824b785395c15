"""A table's cells as the features that a normal distribution models, and the way back.

A number is one feature, in standard units. A category of L levels is L - 1 contrasts. These are the
*main* features. After them come the splines of the numbers, through which one column can tell of
another along a curve. A fill is always the expectation of the main features, so no transform has to
be undone.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import helmert

from boxnorm.data.cells import Floats
from boxnorm.imputation.columns import Column
from boxnorm.linalg.factors import reciprocal
from boxnorm.linalg.subspace import principal_axes

MAX_KNOTS = 5
CELLS_PER_KNOT = 40
MAX_FEATURES = 128  # with the splines; a row costs the cube of its missing ones
COMMON = 0.1  # the share of a column that makes one value, such as 0, a case of its own
SPLINE_SIZE = 0.6  # the standard deviation of a column's smoothest spline


@dataclass(frozen=True)
class Scales:
    """Each column's known values, summed up. A column that has none has a `mean` of NaN."""

    mean: Floats
    spread: Floats
    low: Floats
    high: Floats

    @classmethod
    def of(cls, values: Floats) -> "Scales":
        known = ~np.isnan(values)
        count = np.maximum(known.sum(axis=0), 1)
        low, high = np.fmin.reduce(values, axis=0), np.fmax.reduce(values, axis=0)
        # As shares of the range, no square under- or overflows, and equal values have no spread.
        shares = (values - low) * reciprocal(high - low)
        centre = shares.sum(axis=0, where=known) / count
        variance = np.square(shares - centre).sum(axis=0, where=known) / count
        return cls(low + centre * (high - low), np.sqrt(variance) * (high - low), low, high)

    @cached_property
    def modelled(self) -> NDArray[np.intp]:
        """The columns that vary or, if none does, the constant ones.

        They go by their spread as a share of their range, so that neither the table's order nor
        its units decide which cells are held out.
        """
        varies = self.spread > 0
        own = np.flatnonzero(varies if varies.any() else self.spread == 0)
        shares = self.spread[own] * reciprocal((self.high - self.low)[own])
        return own[np.argsort(shares.round(9), kind="stable")]

    @property
    def extremes(self) -> Floats:
        return np.array([self.low, self.high])


@dataclass(frozen=True)
class Basis:
    """Functions of one column that run straight between their `heights` at the `nodes`, and are
    flat beyond. `heights` is (nodes, functions)."""

    nodes: Floats
    heights: Floats

    def __call__(self, values: Floats) -> Floats:
        place = np.interp(values, self.nodes, np.arange(len(self.nodes)))
        left = np.minimum(np.nan_to_num(place), len(self.nodes) - 2).astype(np.intp)
        return self.heights[left] + (place - left)[:, None] * np.diff(self.heights, axis=0)[left]


@dataclass(frozen=True)
class Encoding:
    """Its methods take and give the modelled columns alone, in the order of `Scales.modelled`.

    `contrasts` and `splines` go by a column's place among those.
    """

    mean: Floats
    spread: Floats
    contrasts: dict[int, Basis]
    splines: dict[int, Basis]

    @classmethod
    def of(cls, cells: Floats, columns: Sequence[Column], scales: Scales) -> "Encoding":
        own, known = scales.modelled, [column[~np.isnan(column)] for column in cells.T]
        contrasts = {
            j: contrasts_of(known[j], columns[n].kind == "ordered")
            for j, n in enumerate(own.tolist())
            if columns[n].levels and scales.spread[n]
        }
        plain = cls(scales.mean[own], scales.spread[own], contrasts, {})
        curved = [j for j, n in enumerate(own.tolist()) if columns[n].kind in ("number", "count")]
        room, splines = min((MAX_FEATURES - plain.n_main) // max(len(curved), 1), MAX_KNOTS), {}
        for j in curved:
            knots = min(room, len(known[j]) // CELLS_PER_KNOT)
            if knots > 0 and plain.spread[j]:
                splines[j] = splines_of((known[j] - plain.mean[j]) / plain.spread[j], knots)
        return replace(plain, splines={j: b for j, b in splines.items() if b.heights.size})

    def linear(self) -> "Encoding":
        return replace(self, splines={})

    @cached_property
    def edges(self) -> NDArray[np.intp]:
        """Column j has the main features from `edges[j]` up to `edges[j + 1]`."""
        sizes = np.ones(len(self.mean), np.intp)
        sizes[list(self.contrasts)] = [len(basis.nodes) - 1 for basis in self.contrasts.values()]
        return np.append(0, sizes.cumsum())

    @cached_property
    def owners(self) -> NDArray[np.intp]:
        """The column of each main feature."""
        return np.repeat(np.arange(len(self.mean)), np.diff(self.edges))

    @cached_property
    def all_owners(self) -> NDArray[np.intp]:
        """The column of each feature, the splines too."""
        sizes = [basis.heights.shape[1] for basis in self.splines.values()]
        return np.append(self.owners, np.repeat(np.array([*self.splines], np.intp), sizes))

    @property
    def n_main(self) -> int:
        return int(self.edges[-1])

    @property
    def width(self) -> int:
        return len(self.all_owners)

    def span(self, j: int) -> slice:
        return slice(self.edges[j], self.edges[j + 1])

    def standard(self, cells: Floats) -> Floats:
        return (cells - self.mean) * reciprocal(self.spread)

    def features(self, cells: Floats) -> Floats:
        """(rows, width), with NaN in all the features of a hole."""
        standard, features = self.standard(cells), np.empty((len(cells), self.width))
        features[:, self.edges[:-1]], end = standard, self.n_main
        for j, basis in self.contrasts.items():
            features[:, self.span(j)] = basis(cells[:, j])
        for j, basis in self.splines.items():
            start, end = end, end + basis.heights.shape[1]
            features[:, start:end] = basis(standard[:, j])
        return features

    def by_column(self, of_features: Floats) -> Floats:
        """The sum over each column's main features."""
        return np.add.reduceat(of_features[..., : self.n_main], self.edges[:-1], axis=-1)

    def numbers(self, features: Floats) -> Floats:
        """In the columns' own units. Those of categories mean nothing."""
        return self.mean + self.spread * features[:, self.edges[:-1]]

    def shares(self, features: Floats, j: int) -> tuple[Floats, Floats]:
        """The mix of a category's levels that has these features, and the usual mix.

        A share may be negative.
        """
        heights = self.contrasts[j].heights
        inverse = np.linalg.inv(np.column_stack([np.ones(len(heights)), heights]))
        return inverse[0] + features[:, self.span(j)] @ inverse[1:], inverse[0].round(12)


def contrasts_of(codes: Floats, is_ordered: bool) -> Basis:
    """Rotated indicators of the levels, or for ordered ones the indicators of "this or higher".

    The levels share one scale, so that a rare one is a small feature, and is shrunk more.
    """
    counts = np.bincount(codes.astype(np.intp))
    size, shares = len(counts), counts / len(codes)
    heights = np.tri(size, size - 1, -1) if is_ordered else helmert(size).T
    heights = heights - shares @ heights
    largest = np.linalg.eigvalsh(heights.T * shares @ heights)[-1]
    return Basis(np.arange(float(size)), heights / np.sqrt(largest))


def splines_of(standard: Floats, knots: int) -> Basis:
    """Hinges at quantiles, made uncorrelated with the column and with each other.

    The rougher a spline, the smaller it is. A common value gets nodes on both sides too.
    """
    distinct, counts = np.unique(standard, return_counts=True)
    nodes = distinct
    if len(distinct) > knots + 2:
        nodes, top = np.quantile(standard, np.linspace(0, 1, knots + 2)), int(counts.argmax())
        if counts[top] > COMMON * len(standard):
            nodes = np.append(nodes, distinct[max(top - 1, 0) : top + 2])
        nodes = np.unique(nodes)
    if len(nodes) < 3:
        return Basis(nodes, np.zeros((len(nodes), 0)))
    hinges = np.abs(nodes[:, None] - nodes[1:-1])
    at_cells, line = Basis(nodes, hinges)(standard), np.vander(standard, 2)
    slopes = np.linalg.lstsq(line, at_cells)[0]
    curves = at_cells - line @ slopes
    unit = reciprocal(curves.std(axis=0))
    sizes, axes = principal_axes((curves * unit).T @ (curves * unit) / len(standard), floor=1e-3)
    wanted = SPLINE_SIZE * np.sqrt(sizes / sizes.max(initial=0))
    return Basis(nodes, (hinges - np.vander(nodes, 2) @ slopes) * unit @ (axes * wanted / sizes))
