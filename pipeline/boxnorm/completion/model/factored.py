"""A fitted completion: its factors, offsets and ids, and predictions from them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import numpy as np

from boxnorm.completion.model.adjustment import COLS, Adjustment
from boxnorm.completion.model.diffuse import Diffuse
from boxnorm.completion.model.habits import LazyHabits
from boxnorm.completion.model.intervals import Intervals
from boxnorm.completion.model.observed import Observed, Positions
from boxnorm.completion.model.pairs import score_pairs
from boxnorm.completion.model.priors import SIDES, Priors
from boxnorm.completion.solving.training import Bounds
from boxnorm.data.blocks import Dataset, weights_of
from boxnorm.data.cells import Cells, Floats
from boxnorm.data.ids import UNKNOWN, IdMap, as_labels
from boxnorm.errors import InputError
from boxnorm.execution.base import identity
from boxnorm.execution.threads import Threads, thread_count
from boxnorm.fitting.result import Model, Summary
from boxnorm.linalg.factors import Array
from boxnorm.metrics.pointwise import Errors, Targets
from boxnorm.recommendation.events import as_clicks
from boxnorm.recommendation.histories import Histories
from boxnorm.recommendation.rare_columns import without_histories
from boxnorm.storage.archive import Archive, ArchiveWriter
from boxnorm.storage.tall_arrays import (
    Selection,
    StoredRows,
    Tall,
    holding,
    read_tall,
    selected,
    write_tall,
)

PARALLEL_FROM = 1 << 17  # pairs for each thread
CHUNK = 1 << 17  # pairs whose ids stay in cache from their look-up to their use


ROW_FACTOR = "rows/factor"

F = TypeVar("F", bound=Tall, covariant=True)


class SomeIds(NamedTuple):
    """Their offsets and their rows of the factor, which `np.asarray` reads if they are stored."""

    offsets: Floats
    factor: Array | Selection


@dataclass(frozen=True)
class SideFactors(Generic[F]):
    """One side of the matrix: an offset and a row of the factor for each id."""

    ids: IdMap
    offsets: Floats
    factor: F

    def at(self, positions: Positions) -> SomeIds:
        return SomeIds(self.offsets[positions], selected(self.factor, positions))


@dataclass(frozen=True)
class FactoredModel(Model):
    """mean + rows.offsets[i] + cols.offsets[j] + rows.factor[i] @ diag(spectrum) @ cols.factor[j]

    A box norm adds its `diffuse` part on the `observed` cells. Predictions are clipped to `bounds`.
    The `priors` are read only when they are needed, and so are the `habits`, which top lists use.
    The `adjustment` leads back to the solved problem's terms, where those are not the model's.
    The rows' factor of a large model stays in its folder, and is read as it is used.
    """

    problem: ClassVar[str] = "completion"

    mean: float
    rows: SideFactors[Tall]
    cols: SideFactors[Array]
    spectrum: Floats
    diffuse: Diffuse | None = None
    bounds: Bounds = (-np.inf, np.inf)
    observed: Observed | None = None
    priors: Callable[[], Priors] | None = None
    adjustment: Adjustment | None = None
    delta: float | None = None  # of Huber's loss
    cold_start_errors: Summary = field(default_factory=lambda: Summary())
    habits: LazyHabits | None = None
    intervals: Intervals | None = None

    @property
    def facts(self) -> Summary:
        return self.cold_start_errors | (Summary(has_intervals=True) if self.intervals else {})

    @property
    def estimator(self) -> str:
        return "MatrixCompletion"

    @property
    def draft(self) -> ArchiveWriter | None:
        source = self.rows.factor.source if isinstance(self.rows.factor, StoredRows) else None
        return source if isinstance(source, ArchiveWriter) else None

    def loaded(self) -> Self:
        model = replace(self, priors=self.priors and partial(identity, self.priors()))
        if model.habits and model.habits.archive:
            model.habits.of(model)
        return model

    @property
    def id_names(self) -> tuple[str | None, str | None]:
        return self.rows.ids.name, self.cols.ids.name

    @cached_property
    def unit(self) -> float:
        """A size to divide by, so that single precision can hold the products."""
        return float(self.spectrum.max(initial=0) or np.abs(self.cols.offsets).max(initial=0) or 1)

    @cached_property
    def right(self) -> Array:
        """[the columns' factor times the spectrum, their offsets] / unit, and a column of ones."""
        right = np.ones((len(self.cols.ids), self.rank + 2), self.cols.factor.dtype)
        right[:, :-2] = self.cols.factor * (self.spectrum / self.unit).astype(right.dtype)
        right[:, -2] = self.cols.offsets / self.unit
        return right

    @cached_property
    def histories(self) -> Histories | None:
        """Which columns each row has rated."""
        if self.observed is None:
            return None
        return Histories(partial(rated_cells, self.observed), self.rows.ids, self.cols.ids)

    def predict(self, row_ids: Any, col_ids: Any, n_jobs: int | None = 1) -> tuple[Floats, int]:
        """The predictions, and how many of the pairs have an id that the model does not know."""
        ids = as_labels(row_ids), as_labels(col_ids)
        if (count := len(ids[0])) != len(ids[1]):
            raise InputError(f"there are {count:,} row ids and {len(ids[1]):,} column ids")
        scores, most = np.empty(count), count // PARALLEL_FROM
        slots = min(thread_count(n_jobs), most) if most > 1 else 1
        # A look-up of text costs as much as the map is long, and blocks not kept are read again.
        streamed = all(isinstance(side, np.ndarray) for side in ids) and not self._has_many_blocks()
        size = CHUNK if streamed else -(-count // slots) or 1

        def predict_chunks(starts: range) -> int:
            chunks = (slice(start, start + size) for start in starts)
            return sum(self._predict(ids[0][at], ids[1][at], scores[at]) for at in chunks)

        with Threads(slots) as threads:
            shares = [range(slot * size, count, slots * size) for slot in range(slots)]
            return scores, sum(threads.local(predict_chunks, shares))

    def predict_at(self, rows: Positions, cols: Positions, out: Floats | None = None) -> Floats:
        """Predictions, by position."""
        out = self.scores(rows, cols, out=out)
        return np.clip(out, *self.bounds, out=out) if np.isfinite(self.bounds).any() else out

    def predict_interval(self, row_ids: Any, col_ids: Any, level: float) -> tuple[Floats, Floats]:
        """The low and the high ends. Each interval holds its prediction, and keeps to `bounds`."""
        assert self.intervals
        rows, cols = self.rows.ids.positions(row_ids), self.cols.ids.positions(col_ids)
        predictions = self.predict_at(rows, cols)
        low, high = self.intervals.around(predictions, rows, cols, level)
        return np.clip(low, self.bounds[0], predictions), np.clip(high, predictions, self.bounds[1])

    def scores(
        self, rows: Positions, cols: Positions, diffuse: bool = True, out: Floats | None = None
    ) -> Floats:
        """Unclipped predictions, by position."""
        out, unit = np.empty(len(rows)) if out is None else out, self.unit
        scale = (self.spectrum / unit).astype(self.rows.factor.dtype)
        offsets = self.mean, self.rows.offsets, self.cols.offsets
        left = holding(self.rows.factor, rows)
        score_pairs(rows, cols, *offsets, unit, left, scale, self.cols.factor, out)
        if diffuse and self.diffuse and self.observed:
            self.diffuse.add(self.observed, rows, cols, out)
        return out

    def errors(self, cells: Cells) -> Errors:
        cells = cells.observed().under(self.rows.ids, self.cols.ids)
        return Targets(cells.values, weights_of(cells)).errors(
            self.predict_at(cells.rows, cells.cols)
        )

    def factors_alone(self) -> Self:
        """It predicts the same off the training cells, and can do nothing else."""
        return replace(self, diffuse=None, observed=None, priors=None, adjustment=None, habits=None)

    def without_features(self) -> Self:
        """It answers the same, for a new row as for one with no side features. It cannot be
        updated."""
        assert self.priors and self.habits
        habits = self.habits.of(self)
        habits = replace(habits, clicks=replace(habits.clicks, features=None))
        return replace(
            self,
            priors=partial(identity, self.priors().for_new_rows()),
            habits=LazyHabits(0, None, found=habits),
        )

    def without_cells(self) -> Self:
        """As `factors_alone`, with what new rows need. All of that is about columns, in the
        model's order: it has no cells, and no row's count, mean or spread."""
        assert self.priors and self.habits
        habits, priors = self.habits.of(self), self.priors().for_new_rows()
        habits = replace(habits, clicks=without_histories(habits.clicks))
        priors = replace(priors, new_row=replace(priors.new_row, pulls=self.pulls))
        diffuse = self.diffuse and replace(self.diffuse, weights=(np.zeros(0), self.col_weights))
        return replace(
            self,
            diffuse=diffuse,
            observed=None,
            priors=partial(identity, priors),
            adjustment=self.adjustment and self.adjustment.for_new_rows(),
            habits=LazyHabits(0, None, found=habits),
        )

    @cached_property
    def pulls(self) -> Array:
        """Those of `NewRowPrior`, for the model's columns. One that has no cells pulls nowhere."""
        assert self.priors
        pulls = self.priors().new_row.pulls
        if not (self.observed and len(pulls)):
            return pulls
        return np.pad(pulls, [(0, 1), (0, 0)])[self.observed.in_cells[COLS][:-1]]

    @cached_property
    def col_weights(self) -> Floats:
        """Those of the diffuse part, for the model's columns. One with no cells has the least."""
        assert self.diffuse
        if not self.observed:
            return self.diffuse.weights[COLS]
        known = self.observed.data.oriented(*self.diffuse.weights)[COLS]
        return np.append(known, known.min())[self.observed.in_cells[COLS][:-1]]

    @cached_property
    def solved_cols(self) -> SideFactors[Array]:
        return self.solved(COLS)

    def with_rows(
        self, rows: SideFactors[Array], diffuse: Diffuse | None, observed: Observed | None
    ) -> Self:
        """The same columns with other rows. What was worked out for the columns is shared."""
        model = replace(
            self.factors_alone(), rows=rows, diffuse=diffuse, observed=observed, intervals=None
        )
        vars(model).update(unit=self.unit, right=self.right)
        return model

    def solved(self, side: int) -> SideFactors[Array]:
        """All the rows or the columns, in the terms of the solved problem."""
        fitted = (self.rows, self.cols)[side]
        whole = fitted.offsets, np.asarray(fitted.factor)
        return SideFactors(
            fitted.ids, *(self.adjustment.undo(side, *whole) if self.adjustment else whole)
        )

    def write(self, writer: ArchiveWriter) -> None:
        for side, fitted in zip(SIDES, (self.rows, self.cols), strict=True):
            writer.write(f"{side}/ids", fitted.ids.labels)
            writer.write(f"{side}/offsets", fitted.offsets)
        write_tall(writer, ROW_FACTOR, self.rows.factor)
        writer.write("cols/factor", self.cols.factor)
        writer.write("spectrum", self.spectrum)
        if self.diffuse:
            writer.write("weights/long", self.diffuse.weights[0])
            writer.write("weights/short", self.diffuse.weights[1])
        if self.priors:
            self.priors().write(writer)
        if self.adjustment:
            self.adjustment.write(writer)
        if self.habits:
            self.habits.of(self).write(writer)
        if self.intervals:
            self.intervals.write(writer)
        diffuse_variance = self.diffuse and self.diffuse.variance
        writer.facts |= {
            "mean": self.mean,
            "bounds": [end if np.isfinite(end) else None for end in self.bounds],
            "delta": self.delta,
            "spread": diffuse_variance,
            "id_names": self.id_names,
        }

    @classmethod
    def read(cls, archive: Archive, cells: Callable[[], Dataset] | None) -> "FactoredModel":
        facts, read = archive.facts, archive.read
        of_rows, of_cols = (
            (IdMap(read(f"{side}/ids"), name), read(f"{side}/offsets"))
            for side, name in zip(SIDES, facts["id_names"], strict=True)
        )
        rows = SideFactors(*of_rows, read_tall(archive, ROW_FACTOR))
        cols = SideFactors(*of_cols, read("cols/factor"))
        diffuse = None
        if facts["spread"]:
            diffuse = Diffuse(
                facts["spread"], (read("weights/long"), read("weights/short")), facts.get("delta")
            )
        habits = None
        if "habits" in facts:
            habits = LazyHabits(0, None, archive)
        elif "summary" in facts:
            habits = LazyHabits(facts["summary"]["n_observed"], facts["settings"]["n_jobs"])
        return cls(
            facts["mean"],
            rows,
            cols,
            read("spectrum"),
            diffuse,
            bounds_from(*facts["bounds"] or (None, None)),
            Observed(cells, (rows.ids, cols.ids)) if cells else None,
            cache(partial(Priors.read, archive)) if "priors" in facts else None,
            Adjustment.read(archive) if "adjustment" in facts else None,
            facts.get("delta"),
            habits=habits,
            intervals=Intervals.read(archive),
        )

    def _has_many_blocks(self) -> bool:
        return bool(self.diffuse and self.observed and not self.observed.is_kept)

    def _predict(self, row_ids: Any, col_ids: Any, out: Floats) -> int:
        rows, cols = self.rows.ids.positions(row_ids), self.cols.ids.positions(col_ids)
        self.predict_at(rows, cols, out)
        return int(np.count_nonzero(np.minimum(rows, cols) == UNKNOWN))


def rated_cells(observed: Observed) -> Dataset:
    return as_clicks(observed.data)


def bounds_from(low: float | None, high: float | None) -> tuple[float, float]:
    """JSON has no infinity, so an open end is stored as null."""
    return -np.inf if low is None else low, np.inf if high is None else high
