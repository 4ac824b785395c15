"""Keeping the histories of single rows out of a published model's neighbours."""

from dataclasses import replace

import numpy as np

from boxnorm.linalg import sparse
from boxnorm.linalg.links import Links
from boxnorm.recommendation.model import ClickModel
from boxnorm.recommendation.neighbors import Neighbors

LEAST_ROWS = 5  # of a column whose neighbours are published


def without_histories(model: ClickModel) -> ClickModel:
    """As `without_cells`, and with no link from or to a rare column.

    The neighbours of a column that one row alone has are that row's history, and those of a few
    rows can be told apart. Such a column keeps its part in the leading components.
    """
    published = model.without_cells()
    if not (neighbors := published.kept_neighbors):
        return published
    assert model.histories
    counts = model.histories.column_counts()
    is_kept = (counts >= LEAST_ROWS) | (counts == 0)  # the latter are known by their features
    mask = is_kept.astype(np.float32)
    links = sparse.scaled(neighbors.links.last, mask, mask).copy()
    links.eliminate_zeros()
    return replace(published, kept_neighbors=Neighbors(Links(links), neighbors.shares * mask))
