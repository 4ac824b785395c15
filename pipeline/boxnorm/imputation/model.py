"""A fitted imputer: each column's scale, and a normal distribution over rows in standard units."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from boxnorm.data.cells import Floats
from boxnorm.fitting.result import Model
from boxnorm.imputation.bounds import UNBOUNDED, type_bounds
from boxnorm.imputation.tables import Table
from boxnorm.linalg.factors import reciprocal
from boxnorm.linalg.gaussian import DenseNormal, FactoredNormal
from boxnorm.settings import AUTO
from boxnorm.storage.archive import Archive, ArchiveWriter

Mask = NDArray[np.bool_]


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

    def standardised(self, values: Floats) -> Floats:
        """The modelled columns, in standard deviations from their means."""
        own = self.modelled
        return (values[:, own] - self.mean[own]) * reciprocal(self.spread[own])

    @property
    def extremes(self) -> Floats:
        return np.array([self.low, self.high])

    def restored(self, standard: Floats) -> Floats:
        """Every column in its own units."""
        values = np.tile(self.mean, (len(standard), 1))
        values[:, self.modelled] += standard * self.spread[self.modelled]
        return values


def fitting_cells(values: Floats, bounds: Floats, table: Table) -> Floats:
    """The values within their bounds, and rounded in the columns that hold no fractions."""
    values = np.clip(values, *bounds)
    return np.rint(values, out=values, where=table.whole)


def given_bounds(clip: bool, scales: Scales, table: Table) -> Floats:
    """For a `clip` that is on or off. Integers and flags keep to their known range either way."""
    return np.where(table.whole | clip, scales.extremes, UNBOUNDED)


@dataclass(frozen=True)
class Scores:
    """For each column: its holes, its held-out cells, and the RMSE there of us and of its mean."""

    holes: NDArray[np.int64]
    held_out: NDArray[np.int64]
    rmse: Floats
    mean_rmse: Floats


@dataclass(frozen=True)
class TableModel(Model):
    """`spectrum` is that of the completion, from which the share `shrinkage` of `normal` comes.

    `bounds` holds each column's lower and upper bound if `clip` is "auto", and is None otherwise.
    """

    problem: ClassVar[str] = "imputer"
    keeps_cells: ClassVar[bool] = False

    names: list[str] | None
    scales: Scales
    normal: DenseNormal | FactoredNormal
    shrinkage: float
    clip: bool | str
    scores: Scores
    spectrum: Floats
    bounds: Floats | None

    @property
    def estimator(self) -> str:
        return "Imputer"

    @property
    def fillable(self) -> Mask:
        return ~np.isnan(self.scales.mean)

    def estimates(self, table: Table) -> Floats:
        """A value for each hole that can be filled, and NaN in every other cell."""
        holes = np.isnan(table.values)
        rows, estimates = holes[:, self.fillable].any(axis=1), np.full(holes.shape, np.nan)
        standard = self.normal.fill(self.scales.standardised(table.values[rows]))
        if self.bounds is None:
            bounds = given_bounds(bool(self.clip), self.scales, table)
        else:
            bounds = np.clip(self.bounds, *type_bounds(table, self.scales.extremes))
        values = fitting_cells(self.scales.restored(standard), bounds, table)
        estimates[rows] = np.where(holes[rows], values, np.nan)
        return table.within_limits(estimates)

    def write(self, writer: ArchiveWriter) -> None:
        for group in ("scales", "scores", "normal"):
            part = getattr(self, group)
            for field in fields(part):
                writer.write(f"{group}/{field.name}", np.atleast_1d(getattr(part, field.name)))
        writer.write("spectrum", self.spectrum)
        if self.bounds is not None:
            writer.write("scales/bounds", self.bounds)
        writer.facts |= {"names": self.names, "shrinkage": self.shrinkage, "clip": self.clip}

    @classmethod
    def read(cls, archive: Archive, cells: object) -> "TableModel":
        def part(group: str, kind: Any) -> Any:
            return kind(*(archive.read(f"{group}/{field.name}") for field in fields(kind)))

        return cls(
            archive.facts["names"],
            part("scales", Scales),
            part("normal", DenseNormal if "normal/covariance" in archive else FactoredNormal),
            archive.facts["shrinkage"],
            archive.facts["clip"],
            part("scores", Scores),
            archive.read("spectrum"),
            archive.read("scales/bounds") if archive.facts["clip"] == AUTO else None,
        )
