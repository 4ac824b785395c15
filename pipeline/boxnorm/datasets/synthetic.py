"""Made-up matrices, for the demo and for the papers' simulation."""

import numpy as np

from boxnorm.data.cells import Cells
from boxnorm.data.ids import IdMap
from boxnorm.data.schema import Schema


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
