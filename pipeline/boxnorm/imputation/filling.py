"""A model applied to one table: its fills, their intervals, and which of them are extrapolated."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import ndtri

from boxnorm.data.cells import Floats
from boxnorm.errors import InputError
from boxnorm.imputation.bounds import UNBOUNDED, type_bounds
from boxnorm.imputation.columns import Mask, read_columns
from boxnorm.imputation.gross_values import name_gross
from boxnorm.imputation.model import TableModel
from boxnorm.imputation.tables import Fills, Table
from boxnorm.imputation.timeline import Timeline
from boxnorm.imputation.uncertainty import (
    Prediction,
    Uncertainty,
    chances_of,
    chosen_levels,
    level_at,
)
from boxnorm.metrics.intervals import check_level
from boxnorm.settings import AUTO

# The standard deviations of its column that an extrapolated fill may be off, for each width of the
# range that its row lies outside of, up to `FURTHEST` widths.
DOUBT, FURTHEST = 2.0, 3.0


class Filling:
    """`holes` has the table's shape, and `cells` the modelled columns alone."""

    def __init__(self, model: TableModel, table: Table) -> None:
        self.model, self.table, self.encoding = model, table, model.rows.encoding
        values, self.holes = read_columns(table, model.table.columns, is_fit=False)
        if (usual := model.table.usual) is not None:
            is_gross = (values < usual[0]) | (values > usual[1])
            if not np.array_equal(is_gross.sum(axis=0), np.asarray(model.scores.gross)):
                name_gross(values, is_gross, table)  # the fit has named its own
        self.cells, self.timeline = model.table.cells(values), None
        self.n_known = np.count_nonzero(~np.isnan(values), axis=0).tolist()
        if timing := model.table.timing:
            timeline = Timeline.of(table, timing.time, timing.series)
            self.timeline = replace(timeline, period=timing.period)

    @cached_property
    def situations(self) -> np.ndarray:
        if self.model.blend:
            return self.model.blend.situations(self.cells, self.timeline)
        return np.zeros(self.cells.shape, np.int8)

    @cached_property
    def features(self) -> Floats:
        """The main features, with their expectations in the holes."""
        rows, blend = self.model.rows, self.model.blend
        own = rows.fill(self.cells)
        if self.model.support and (self.encoding.splines or rows.corrections):
            self.model.support.straighten(own, self.cells, rows)
        if blend is None or not self.holes.any():
            return own
        main = self.encoding.linear().features(self.cells)
        candidates = blend.candidates(main, own, rows.normal, self.timeline)
        return np.where(
            np.isnan(main), blend(candidates, self.situations[:, self.encoding.owners]), own
        )

    @cached_property
    def reach(self) -> Floats:
        support = self.model.support
        return support.reach(self.cells, self.encoding) if support else np.zeros(self.cells.shape)

    @property
    def uncertainty(self) -> Uncertainty:
        if self.model.uncertainty is None:
            raise InputError(
                "this imputer does not know its errors: it had too few cells to hold any out, or "
                "an earlier version fitted it; fit it again"
            )
        return self.model.uncertainty

    @cached_property
    def bounds(self) -> Floats:
        """Of all the columns. With `clip` off, integers and flags keep to their known range."""
        model, extremes = self.model, self.model.table.scales.extremes
        if model.clip == AUTO and model.bounds is not None:
            return np.clip(model.bounds, *type_bounds(self.table, extremes))
        return np.where(self.table.whole | bool(model.clip), extremes, UNBOUNDED)

    def numbers(self, features: Floats) -> Floats:
        """The modelled columns in their own units, within their bounds."""
        own = self.model.table.scales.modelled
        return np.clip(self.encoding.numbers(features), *self.bounds[:, own])

    def chances(self, features: Floats, j: int) -> Floats:
        """Of each level of a category, or of a flag's lower and higher value."""
        if j in self.encoding.contrasts:
            power = self.model.uncertainty.powers[j] if self.model.uncertainty else 1.0
            chances = chances_of(*self.encoding.shares(features, j), power)
            chances = chances[:, : len(self.model.table.modelled[j].levels)]
            return chances / chances.sum(axis=1, keepdims=True)
        low, high = self.values_of(j)
        number = (
            self.encoding.mean[j] + self.encoding.spread[j] * features[:, self.encoding.edges[j]]
        )
        higher = np.clip((number - low) / (high - low), 0, 1)
        return np.column_stack([1 - higher, higher])

    def values_of(self, j: int) -> Floats:
        """The cells that those chances are of."""
        table = self.model.table
        if levels := table.modelled[j].levels:
            return np.arange(float(len(levels)))
        return table.scales.extremes[:, table.scales.modelled[j]]

    @cached_property
    def discrete(self) -> list[int]:
        """The modelled columns that have chances."""
        columns = enumerate(self.model.table.modelled)
        return [j for j, c in columns if j in self.encoding.contrasts or c.kind == "flag"]

    def fills(self) -> Fills:
        cells = self.encoding.numbers(self.features)
        for j in self.encoding.contrasts:
            cells[:, j] = chosen_levels(
                self.chances(self.features, j), self.model.table.modelled[j]
            )
        return self.written(cells)

    def intervals(self, level: float) -> tuple[Fills, Fills]:
        """The low ends and the high ends. Categories that have no order get none."""
        check_level(level)
        uncertainty, encoding, columns = self.uncertainty, self.encoding, self.model.table.modelled
        estimates = encoding.standard(self.numbers(self.features))
        prediction = Prediction(
            self.features, self.model.rows.deviations(self.cells), self.situations
        )
        deviations = uncertainty.deviations(prediction, estimates)
        ends = uncertainty.calibration.interval(estimates, deviations, uncertainty.groups, level)
        doubt, tails = (
            DOUBT * np.minimum(self.reach, FURTHEST),
            np.array([1 - level, 1 + level]) / 2,
        )
        sides = []
        for end, tail, outer in zip(ends, tails, (np.minimum, np.maximum), strict=True):
            cells = encoding.mean + encoding.spread * (outer(end, estimates) + ndtri(tail) * doubt)
            for j in self.discrete:
                chances, ignorance = self.chances(self.features, j), np.tanh(doubt[:, [j]])
                chances += ignorance * (1 / chances.shape[1] - chances)
                at = self.values_of(j)[level_at(chances, tail)]
                cells[:, j] = np.nan if columns[j].kind == "category" else at
            sides.append(self.written(cells))
        return sides[0], sides[1]

    def probabilities(self, n: int) -> pd.DataFrame:
        """For column n of the table. A known cell has all the chance on its own value."""
        places = self.model.table.scales.modelled.tolist()
        if n not in places or (j := places.index(n)) not in self.discrete:
            raise InputError(f"the column {self.table.title(n)} is no category, and no flag")
        values, cells = self.values_of(j), self.cells[:, [j]]
        chances = np.where(self.holes[:, [n]], self.chances(self.features, j), cells == values)
        return pd.DataFrame(chances, columns=self.model.table.columns[n].levels or values)

    def extrapolated(self) -> Mask:
        marks = np.zeros(self.holes.shape, bool)
        marks[:, self.model.table.scales.modelled] = self.reach > 0
        return marks & self.holes

    def written(self, cells: Floats) -> Fills:
        """From a value for each modelled cell. Only the holes get theirs, bounded and rounded."""
        described, table = self.model.table, self.table
        values = np.tile(described.scales.mean, (len(cells), 1))
        values[:, described.scales.modelled] = cells
        values[~self.holes], labels = np.nan, {}
        has_numbers = described.where(lambda column: column.has_numbers)
        np.clip(values, *self.bounds, out=values, where=has_numbers)
        is_count = described.where(lambda column: column.is_whole and self.model.round_counts)
        np.rint(values, out=values, where=table.whole | is_count)
        values += 0.0  # for -0.0
        for n, column in enumerate(described.columns):
            if column.levels and self.holes[:, n].any():
                codes = np.nan_to_num(values[:, n], nan=-1).astype(np.intp)
                labels[n] = pd.Categorical.from_codes(codes, pd.Index(column.levels, object))
                values[:, n] = np.nan
                if table.numeric[n] and (coded := as_numbers(column.levels)) is not None:
                    values[:, n] = np.append(coded, np.nan)[labels.pop(n).codes]
        return Fills(table.within_limits(values), labels)


def as_numbers(levels: object) -> Floats | None:
    """The levels of a category that is coded as numbers."""
    try:
        return np.array(levels, float)
    except ValueError:
        return None
