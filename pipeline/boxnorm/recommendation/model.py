"""A fitted recommender: the matrix W that takes a row's history to a score for every column."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from boxnorm.data.blocks import Dataset
from boxnorm.data.ids import IdMap
from boxnorm.execution import open_executor
from boxnorm.fitting.result import Model
from boxnorm.io.side_features import Features
from boxnorm.linalg import factors, sparse
from boxnorm.linalg.factors import Array
from boxnorm.linalg.kernels import vector
from boxnorm.linalg.links import Links
from boxnorm.linalg.sparse import Sparse
from boxnorm.linalg.top_k import Scores
from boxnorm.recommendation.events import Weighing
from boxnorm.recommendation.histories import Histories
from boxnorm.recommendation.neighbors import Neighbors
from boxnorm.storage.archive import Archive, ArchiveWriter

PRIOR_COUNT = 1.0
PRIOR_LENGTH = 0.25  # times W[j, j] for the column of a typical event
ROUNDING = 1e-9
PUBLISHED_NEIGHBORS = 300
LINK_ARRAYS = ("indptr", "indices", "data")


def damping(totals: Array, power: float) -> Array:
    """The diagonal of D^-power, where D holds the sums of one side's weights, plus 1."""
    return (totals + PRIOR_COUNT) ** -power


@dataclass(frozen=True)
class ClickModel(Model):
    """A row with the history b gets the scores  b D^-q W D^(q + popularity),  where

        W = V diag(spectrum) V' + slope * (G - V diag(eigenvalues) V'),    G = N'N + F F'.

    D comes from the `col_totals`, and q is `col_weighting`. `factor` is [V, F], padded, with a row
    for each column: G's leading eigenvectors, and any side features. N'N is in the `neighbors`.
    Where all of those are kept, they are not stored, but made from the `histories`.

    A row with no history gets each column's total over the number of rows.
    """

    problem: ClassVar[str] = "recommendation"

    row_ids: IdMap
    col_ids: IdMap
    weighing: Weighing
    row_weighting: float
    col_weighting: float
    popularity: float
    col_totals: Array
    factor: Array
    spectrum: Array
    eigenvalues: Array
    n_features: int
    slope: float
    kept_neighbors: Neighbors | None
    histories: Histories | None
    features: Features | None = None  # as they were given, for updates

    @property
    def estimator(self) -> str:
        return "Recommender"

    @property
    def id_names(self) -> tuple[str | None, str | None]:
        return self.row_ids.name, self.col_ids.name

    @cached_property
    def neighbors(self) -> Neighbors | None:
        if self.kept_neighbors or not self.slope:
            return self.kept_neighbors
        return Neighbors.all_of(self._normalized())

    def scores(self, history: Sparse) -> Scores:
        """For rows with these histories, which are (rows, columns)."""
        scores = self._product(history, self._scale_in, self._scale_out)
        is_cold = np.diff(history.indptr) == 0
        is_cold |= not (self.rank or self.slope)
        if not is_cold.any():
            return scores
        marks = np.ones(np.count_nonzero(is_cold), np.float32)
        weights = np.append(0, is_cold.cumsum()), np.zeros(len(marks), np.uint32), marks
        return replace(scores, terms=(*scores.terms, (weights, self._popular)))

    def cosines(self, marks: Sparse) -> Scores:
        """W[i, j] / (length[i] * length[j]), for the one column i that each row of `marks` has."""
        return self._product(marks, self.inverse_lengths, self.inverse_lengths)

    @cached_property
    def inverse_lengths(self) -> Array:
        """1 / sqrt(W[j, j] + prior), or 0 for a column with no data. Without the prior, a column
        with one event would be like all the others of its row."""
        every = np.arange(len(self.col_ids), dtype=np.int32)
        squares = self._entries(every, every)
        prior = PRIOR_LENGTH * np.average(squares, weights=self.col_totals)
        has_data = (self.col_totals > 0) | (squares > ROUNDING * prior)
        return np.sqrt(factors.reciprocal((squares + prior) * has_data), dtype=np.float32)

    def contributions(self, history: Sparse, cols: Array) -> Sparse:
        """The terms of row t's score for column cols[t], one in each cell of its history."""
        sources, targets = history.indices, np.repeat(cols, np.diff(history.indptr))
        weights = history.data * self._scale_in[sources] * self._scale_out[targets]
        return sparse.with_values(history, weights * self._entries(sources, targets))

    def without_cells(self) -> Self:
        """With nothing that says which cells a row has. Neighbours that were made from the cells
        are cut down to the largest, so scores change a little."""
        neighbors = self.kept_neighbors
        if self.slope and not neighbors:
            with open_executor() as executor:
                neighbors = Neighbors.largest_of(
                    self._normalized(), self.factor, self._gains[1], PUBLISHED_NEIGHBORS, executor
                )
        return replace(self, kept_neighbors=neighbors, histories=None, features=None)

    def write(self, writer: ArchiveWriter, prefix: str = "") -> None:
        """Within another model, which has the ids, its arrays have a `prefix`."""
        if not prefix:
            writer.write("rows/ids", self.row_ids.labels)
            writer.write("cols/ids", self.col_ids.labels)
            writer.facts["id_names"] = self.id_names
        writer.write(f"{prefix}cols/totals", self.col_totals)
        writer.write(f"{prefix}cols/factor", self.factor[:, : self.rank + self.n_features])
        writer.write(f"{prefix}spectrum", self.spectrum)
        writer.write(f"{prefix}eigenvalues", self.eigenvalues)
        if self.kept_neighbors:
            writer.write(f"{prefix}neighbors/shares", self.kept_neighbors.shares)
            for name in LINK_ARRAYS:
                array = getattr(self.kept_neighbors.links.last, name)
                writer.write(f"{prefix}neighbors/{name}", array)
        names = "row_weighting", "col_weighting", "popularity", "slope"
        own = {name: getattr(self, name) for name in names} | {"weighing": asdict(self.weighing)}
        if self.features:
            own["encodings"] = self.features.write(writer, "features/cols")
        writer.facts["clicks"] = own

    @classmethod
    def read(cls, archive: Archive, cells: Callable[[], Dataset] | None) -> Self:
        rows, cols = (
            IdMap(archive.read(f"{side}/ids"), name)
            for side, name in zip(("rows", "cols"), archive.facts["id_names"], strict=True)
        )
        weighing = Weighing(**archive.facts["clicks"]["weighing"])
        histories = Histories(cells, rows, cols, weighing) if cells else None
        return cls.read_within(archive, "", rows, cols, histories)

    @classmethod
    def read_within(
        cls, archive: Archive, prefix: str, rows: IdMap, cols: IdMap, histories: Histories | None
    ) -> Self:
        def read(name: str) -> Array:
            return archive.read(prefix + name)

        facts, factor, spectrum = (
            dict(archive.facts["clicks"]),
            *map(read, ("cols/factor", "spectrum")),
        )
        neighbors = features = None
        if f"{prefix}neighbors/shares" in archive:
            indptr, indices, data = (read(f"neighbors/{name}") for name in LINK_ARRAYS)
            links = Links(sparse.csr(indptr, indices, data, len(cols)))
            neighbors = Neighbors(links, read("neighbors/shares"))
        if "encodings" in facts:
            features = Features.read(archive, "features/cols", facts.pop("encodings"))
        return cls(
            rows,
            cols,
            Weighing(**facts.pop("weighing")),
            col_totals=read("cols/totals"),
            factor=factors.join(factor),
            spectrum=spectrum,
            eigenvalues=read("eigenvalues"),
            n_features=factor.shape[1] - len(spectrum),
            kept_neighbors=neighbors,
            histories=histories,
            features=features,
            **facts,
        )

    @cached_property
    def _scale_in(self) -> Array:
        return damping(self.col_totals, self.col_weighting).astype(np.float32)

    @cached_property
    def _scale_out(self) -> Array:
        return damping(self.col_totals, -self.col_weighting - self.popularity).astype(np.float32)

    @cached_property
    def _popular(self) -> Links:
        shares = self.col_totals / len(self.row_ids) / self._scale_out
        return Links(Sparse(shares[None].astype(np.float32)))

    @cached_property
    def _gains(self) -> tuple[Array, Array]:
        """For each column of the factor: its weight in W, and in the L of the neighbours."""
        own = np.zeros(self.factor.shape[1], np.float32)
        own[: self.rank] = self.spectrum
        return own, leading_gains(self.eigenvalues, self.n_features, len(own))

    def _normalized(self) -> Sparse:
        assert self.histories
        whole = self.histories.whole
        per_row = damping(whole.sum(axis=1), self.row_weighting).astype(np.float32)
        return sparse.scaled(whole, per_row, self._scale_in)

    def _product(self, history: Sparse, scale_in: Array, scale_out: Array) -> Scores:
        """history @ diag(scale_in) @ W @ diag(scale_out)."""
        indptr, cols, values = sparse.arrays(history)

        def times_factor(weights: Array) -> Array:
            out = factors.zeros(len(indptr) - 1, self.factor.shape[1], np.float32)
            vector.multiply(indptr, cols, weights, self.factor, out)
            return out

        weights, (own, leading) = values * scale_in[cols], self._gains
        left = times_factor(weights) * own
        if not self.neighbors:
            return Scores(left, self.factor, scale_out)
        weights *= np.float32(self.slope)
        left -= times_factor(weights * self.neighbors.shares[cols]) * leading
        term = (indptr, cols, weights), self.neighbors.links
        return Scores(left, self.factor, scale_out, (term,))

    def _entries(self, sources: Array, targets: Array) -> Array:
        """W[sources[t], targets[t]], for each t."""

        def low_rank(gains: Array) -> Array:
            distinct, codes = np.unique(targets, return_inverse=True)
            out, left = np.empty(len(sources), np.float32), self.factor[distinct] * gains
            pairs = codes.astype(np.int32), sources.astype(np.int32)
            vector.pair_products(factors.laid_out(left), self.factor, *pairs, out)
            return out

        own, leading = self._gains
        if not self.neighbors:
            return low_rank(own)
        explained = self.neighbors.shares[sources] * low_rank(leading)
        return low_rank(own) + self.slope * (self.neighbors.links.at(sources, targets) - explained)


def leading_gains(eigenvalues: Array, n_features: int, width: int) -> Array:
    """The g for which [V, F] diag(g) [V, F]' is what the leading components hold of N'N."""
    gains = np.zeros(width, np.float32)
    gains[: len(eigenvalues)] = eigenvalues
    gains[len(eigenvalues) : len(eigenvalues) + n_features] = -1
    return gains
