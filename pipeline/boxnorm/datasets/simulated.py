"""Simulated data: small matrices in memory, and a planted store of any size, drawn block by block.

A seed always gives the same data, so the order of the random draws must not change.
"""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxnorm.compiling import jit
from boxnorm.data.blocks import Block, Dataset, balanced_edges, content_hash
from boxnorm.data.cells import Cells
from boxnorm.data.csr import csr_order
from boxnorm.data.ids import IdMap
from boxnorm.data.schema import Schema
from boxnorm.errors import InputError
from boxnorm.settings.planted import PlantedSettings
from boxnorm.storage.archive import Archive, check_replaceable
from boxnorm.storage.filesystem import Place
from boxnorm.storage.store import Progress, store_blocks, write_store

Factor = NDArray[np.float32]

ROOT = 5  # the popularity's exponent is 1 - 1 / ROOT, so that drawing from it takes one power
TRUTH = "planted/col_factors"
SIDES, FACTORS, CELLS = range(3)  # each draws from a stream of its own


def low_rank(rows: int, cols: int, rank: int, noise: float, seed: int) -> Cells:
    """Every cell of A B' + noise * E, with A, B and E standard normal."""
    rng = np.random.default_rng(seed)
    matrix = rng.standard_normal((rows, rank)) @ rng.standard_normal((rank, cols))
    matrix += noise * rng.standard_normal(matrix.shape)
    i, j = np.indices(matrix.shape, np.int32).reshape(2, -1)
    return Cells(IdMap(np.arange(rows)), IdMap(np.arange(cols)), i, j, matrix.ravel())


def clusters(rows: int, cols: int, rank: int, noise: float, seed: int) -> Cells:
    """`rank` constant diagonal blocks with values from 1 to 10, plus noise.

    Each row is a task, and each cell an example whose one feature that is not 0 marks its column.
    """
    rng = np.random.default_rng(seed)
    i, j = np.indices((rows, cols)).reshape(2, -1)
    block = i * rank // rows
    values = np.where(block == j * rank // cols, rng.integers(1, 11, rank)[block], 0)
    schema = Schema([[f"column {n + 1}", None] for n in range(cols)])
    return Cells.from_examples(
        i, np.eye(cols)[j], values + noise * rng.standard_normal(len(i)), None, schema
    )


SIMULATIONS = {"low-rank": low_rank, "clusters": clusters}


def star_ratings(users: int, items: int, per_user: int, seed: int) -> Cells:
    """Ratings from 1 to 5. Some users rate far more, and they tend to pick what they will like."""
    rng = np.random.default_rng(seed)
    strengths = 0.5 / np.sqrt(np.arange(1, 9))
    liking = (rng.standard_normal((users, 8)) * strengths) @ rng.standard_normal((8, items))
    liking += rng.normal(0, 0.35, (users, 1)) + rng.normal(0, 0.45, items)
    odds = np.exp(0.5 * liking + rng.normal(0, 0.6, (users, 1)) + rng.normal(0, 0.9, items))
    rows, cols = np.nonzero(rng.random(odds.shape) < odds * (per_user / odds.mean() / items))
    stars = np.rint(3.2 + liking[rows, cols] + rng.normal(0, 0.6, len(rows))).clip(1, 5)
    return Cells.from_ids(rows + 1, cols + 1, stars)


def niche_clicks(users: int, items: int, per_user: int, seed: int) -> Cells:
    """Each user clicks within one of eight broad genres, and within three niches of eight items."""
    rng, rows = np.random.default_rng(seed), np.repeat(np.arange(users), per_user)
    genres, niches = rng.integers(8, size=users), rng.integers(items // 8, size=(users, 3))
    in_genre = 8 * (items // 8 * rng.random(len(rows)) ** 3).astype(int) + genres[rows]
    in_niche = 8 * niches[rows, rng.integers(3, size=len(rows))] + rng.integers(8, size=len(rows))
    cols = np.where(rng.random(len(rows)) < 0.5, in_genre, in_niche)
    return Cells.from_ids(rows + 1, cols + 1, np.ones(len(rows)))


def simulate(store: Place, **settings: Any) -> dict[str, Any]:
    """Write a synthetic store, and return its counts. `true_factors` gives what was planted.

    The settings are `rows`, `cols`, `cells`, `rank`, `noise` and `seed`. Ids count from 0, no cell
    comes twice, and `noise` is relative to the signal's standard deviation, which is 1.
    """
    return plant(store, PlantedSettings.parse(settings))


def true_factors(store: Place) -> Factor:
    """The column factors of a store that `simulate` wrote: row j is for the column with id j."""
    archive = Archive.open(store, "store")
    if TRUTH not in archive:
        raise InputError(f"{store} was not simulated, so it has no true factors")
    return archive.read(TRUTH)


def plant(
    store: Place, settings: PlantedSettings, say: Progress = lambda text: None
) -> dict[str, Any]:
    """Write a store whose cell (i, j) holds u_i . v_j + noise * e, and return its counts.

    The factors are standard normal on the longer side, and of length 1 on the shorter, so that
    every cell's signal has standard deviation 1. On both sides the n-th most popular id has about
    n^-0.8 times the cells of the first, as far as there is room.
    """
    check_replaceable(store, "store")
    short, long = sorted((settings.rows, settings.cols))
    rng = np.random.default_rng([settings.seed, SIDES])
    indptr = np.append(0, rng.permutation(row_counts(long, short, settings.cells)).cumsum())
    by_popularity = rng.permutation(short).astype(np.int32)
    right = rng.standard_normal((short, settings.rank))
    right = (right / np.linalg.norm(right, axis=1, keepdims=True)).astype(np.float32)
    edges = balanced_edges(indptr, store_blocks(settings.cells, max(settings.rank // 64, 1), None))
    blocks = [
        PlantedBlock(settings, int(first), np.diff(indptr[first : last + 1]), by_popularity, right)
        for first, last in pairwise(edges)
    ]
    ids = IdMap(np.arange(settings.rows)), IdMap(np.arange(settings.cols))
    transposed = settings.cols > settings.rows
    data = Dataset(*ids, transposed, edges, blocks, partial(content_hash, ids, blocks))
    truth = np.concatenate([block.left() for block in blocks]) if transposed else right
    return write_store(data, store, say, {TRUTH: truth})


def row_counts(n_rows: int, n_cols: int, cells: int) -> NDArray[np.int64]:
    """Falling counts that add up to `cells`. Rows are at most half full, unless most must be."""
    cap = min(n_cols, max(n_cols // 2, -(-2 * cells // n_rows)))
    shares = np.arange(1, n_rows + 1) ** (1 / ROOT - 1)
    rest = shares[::-1].cumsum()[::-1]
    # If the first n rows are capped, the others share what is left. Take the least n that will do.
    scales = (cells - np.arange(n_rows) * float(cap)) / rest
    fits = np.append(scales[:-1] * shares[:-1] <= cap, True)
    counts = np.minimum(scales[fits.argmax()] * shares, cap).astype(np.int64)
    while short := cells - int(counts.sum()):  # what rounding down has lost
        counts[np.flatnonzero(counts < cap)[::-1][:short]] += 1
    return counts


@dataclass(frozen=True)
class PlantedBlock:
    """Rows that are drawn when they are loaded. `counts` has the number of cells in each."""

    settings: PlantedSettings
    first_row: int
    counts: NDArray[np.int64]
    by_popularity: NDArray[np.int32]
    right: Factor

    def left(self) -> Factor:
        rng = np.random.default_rng([self.settings.seed, FACTORS, self.first_row])
        return rng.standard_normal((len(self.counts), self.settings.rank), np.float32)

    def load(self) -> Block:
        rng = np.random.default_rng([self.settings.seed, CELLS, self.first_row])
        rows = np.repeat(np.arange(len(self.counts), dtype=np.int32), self.counts)
        drawn = np.empty_like(rows)
        draw_columns(rng, rows, self.by_popularity, drawn)
        indptr, cols, _ = csr_order(rows, len(self.counts), drawn, len(self.right))
        values = rng.standard_normal(len(rows), np.float32) * np.float32(self.settings.noise)
        add_signal(rows, cols, self.left(), self.right, values)
        return Block(self.first_row, indptr, cols, values.astype(np.float64))


@jit()
def draw_columns(
    rng: np.random.Generator,
    rows: NDArray[np.int32],
    by_popularity: NDArray[np.int32],
    cols: NDArray[np.int32],
) -> None:
    """Fill `cols` with a column for each cell, by inverting the power law's distribution function.

    A column that the row already has is drawn again.
    """
    n_cols = len(by_popularity)
    span, last_row = (n_cols + 1) ** (1 / ROOT) - 1, np.full(n_cols, -1, np.int32)
    t = 0
    while t < len(rows):
        place = np.uint32(min(int((1 + span * rng.random()) ** ROOT), n_cols) - 1)
        cols[t], is_new = by_popularity[place], last_row[place] != rows[t]
        last_row[place] = rows[t]
        t += is_new


@jit()
def add_signal(
    rows: NDArray[np.int32], cols: NDArray[np.uint32], left: Factor, right: Factor, values: Factor
) -> None:
    """values[t] += left[rows[t]] . right[cols[t]]"""
    for t in range(len(values)):
        total, row = values[t], np.uint32(rows[t])
        for k in range(right.shape[1]):
            total += left[row, k] * right[cols[t], k]
        values[t] = total
