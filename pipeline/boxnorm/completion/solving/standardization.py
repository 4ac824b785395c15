"""Centres and scales that are taken out of the values before solving.

    y[i, j] = mean + center_row[i] + center_col[j] + scale_row[i] * scale_col[j] * z[i, j]

The solver then completes z. One ridge and one penalty cannot serve offsets that dwarf the rest, or
ids whose values differ in size by orders of magnitude, and nor can single precision.
"""

from dataclasses import dataclass, replace

import numpy as np

from boxnorm.completion.solving.offsets import COUNT, MASS, SQUARES, TOTAL, TwoWayLayout
from boxnorm.data.blocks import Block, BlockSource, Dataset
from boxnorm.linalg.factors import Array, reciprocal

LONG, SHORT = 0, 1
SIDES = {"none": (False, False), "rows": (True, False), "cols": (False, True), "both": (True, True)}
DOMINANT = 2.0  # times the noise's variance, from which a side's offsets are taken out
UNEVEN = 0.8  # the standard deviation of a side's log scales, from which scaling is tried
MIN_CELLS = 6  # of an id, for its spread to say anything
RESOLUTION = 1e-12  # of the values' size; a spread below it is rounding


@dataclass(frozen=True, eq=False)
class Standardization:
    """Each pair is of the long and the short side, in the data's units. At most one is `scaled`.

    A side's centres are ridge estimates under `ridges`; an infinite ridge makes them 0. A scale is
    an id's standard deviation over `noise`, so that z has the noise of the unscaled values.
    """

    mean: float
    centers: tuple[Array, Array]
    scales: tuple[Array, Array]
    ridges: tuple[float, float]
    noise: float
    scaled: int | None

    @classmethod
    def of(cls, layout: TwoWayLayout, precenter: str, scale: str) -> "Standardization":
        units, variances = layout.training.units, layout.variances
        centered, is_scaled = (layout.training.data.oriented(*SIDES[n]) for n in (precenter, scale))
        scaled = is_scaled.index(True) if any(is_scaled) else None
        ridges = [
            0.0 if side == scaled else layout.ridge(side) if centered[side] else np.inf
            for side in (LONG, SHORT)
        ]
        q = layout.col_offsets(*ridges)[0]
        sums = layout.row_sums(q, ridges[LONG]), layout.col_sums(q, ridges[LONG])
        centers = sums[LONG][:, TOTAL], q
        noise = variances.noise**0.5 or 1.0
        scales = [np.ones(len(center)) for center in centers]
        if scaled is not None:
            spreads = spreads_of(sums[scaled])
            # An id whose values do not vary is predicted by its centre, or very nearly.
            least = spreads.min(initial=noise, where=spreads > 0)
            scales[scaled] = np.where(sums[scaled][:, MASS], np.maximum(spreads, least) / noise, 1)
        # An id with no cells has the centre 0, which must therefore be the average.
        levels = [np.average(centers[n], weights=sums[n][:, MASS]) for n in (LONG, SHORT)]
        long, short = (
            units.value * (centers[n] - levels[n]) * (sums[n][:, MASS] > 0) for n in (LONG, SHORT)
        )
        return cls(
            float(units.origin + units.value * sum(levels)),
            (long, short),
            (scales[LONG], scales[SHORT]),
            (ridges[LONG] * units.weight, ridges[SHORT] * units.weight),
            float(noise * units.value),
            scaled,
        )

    def pieces(self, data: Dataset) -> list["Standardization"]:
        """For each block, with its own rows alone."""
        own = zip(data.by_block(self.centers[LONG]), data.by_block(self.scales[LONG]), strict=True)
        centers, scales = self.centers[SHORT], self.scales[SHORT]
        return [replace(self, centers=(c, centers), scales=(s, scales)) for c, s in own]

    def of_cells(self, block: Block) -> tuple[Array, Array]:
        """The centre and the scale of each cell, for the block's own piece."""
        rows, cols = block.rows(), block.cols
        center = self.mean + self.centers[LONG][rows] + self.centers[SHORT][cols]
        return center, self.scales[LONG][rows] * self.scales[SHORT][cols]

    def applied_to(self, data: Dataset) -> Dataset:
        """The cells of z. No block is read until it is needed."""
        return replace(data, blocks=[*map(StandardizedBlock, data.blocks, self.pieces(data))])


@dataclass(frozen=True)
class StandardizedBlock:
    source: BlockSource
    standardization: Standardization

    def load(self) -> Block:
        block = self.source.load()
        center, scale = self.standardization.of_cells(block)
        return replace(block, values=(block.values - center) / scale)


def dominant_sides(layout: TwoWayLayout) -> tuple[bool, bool]:
    """Whether the long and the short side's offsets vary much more than what they leave."""
    variances = layout.variances
    long, short = (offsets > DOMINANT * variances.noise for offsets in variances.offsets)
    return long, short


def uneven_side(layout: TwoWayLayout) -> int | None:
    """The side whose ids differ most in the spread of their values, if that is by much."""
    long, short = dominant_sides(layout)
    row_ridge = layout.ridge(LONG) if long else np.inf
    q = layout.col_offsets(row_ridge, 0.0)[0]
    sums = layout.row_sums(q * short, 0.0), layout.col_sums(q, row_ridge)
    unevenness = [unevenness_of(own) for own in sums]
    return int(np.argmax(unevenness)) if max(unevenness) > UNEVEN**2 else None


def unevenness_of(sums: Array) -> float:
    """The variance of a side's log spreads s, beyond chance. 0 if most ids have too few cells.

    For log-normal s that equals (log mean s^2 - mean log s^2) / 2, which is taken if it is more,
    as it is where a few ids dwarf all the others.
    """
    spreads, counts = spreads_of(sums), sums[:, COUNT]
    known = (spreads > 0) & (counts >= MIN_CELLS)
    if counts[known].sum() < counts.sum() / 2:
        return 0.0
    logs = np.log(spreads[known])
    variance = max(logs.var(), np.log(np.mean(spreads[known] ** 2)) / 2 - logs.mean())
    # The log of a standard deviation of n values has about this variance by chance alone.
    return float(variance - np.mean(1 / (2 * (counts[known] - 2))))


def spreads_of(sums: Array) -> Array:
    """Each id's root mean squared error, in the solver's units."""
    spreads = np.sqrt(sums[:, SQUARES] * reciprocal(sums[:, MASS]))
    return np.where(spreads > RESOLUTION, spreads, 0.0)
