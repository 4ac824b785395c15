"""How well top lists find held-out cells, as sums that add up over rows and folds.

A row's list has n places, and a hit at place t, from 1, gains 1 / log2(t + 1).

    ndcg        the list's gains, over those of a list with all of the row's relevant cells first
    recall      the share of the row's relevant cells that are in the list
    hit_rate    1 if any is, and else 0
    coverage    the share of the columns on offer that are in any list
"""

from dataclasses import dataclass
from typing import ClassVar, TypedDict

import numpy as np

from boxnorm.execution import Summed
from boxnorm.linalg import sparse
from boxnorm.linalg.factors import Array
from boxnorm.linalg.sparse import Sparse
from boxnorm.linalg.top_k import EMPTY

PER_ROW = ("ndcg", "recall", "hit_rate")


class TestRanking(TypedDict, total=False):
    """Beside these, each name in `Hits.reported` stands after "test_" and "test_popularity_"."""

    top: int
    n_test_rows: int
    test_ndcg: float


@dataclass
class Hits(Summed):
    metric: ClassVar[str] = "ndcg"

    n_rows: int
    sums: Array  # of each figure in PER_ROW
    squares: Array
    is_listed: Array  # for each column

    @classmethod
    def of(cls, lists: Array, relevant: Sparse, counts: Array, n: int) -> "Hits":
        """`lists` has each row's columns, best first, and `relevant` marks those to find.

        `counts` says how many each row has to find, with those in columns that the model lacks.
        """
        height, width = relevant.shape
        wanted = sparse.rows_of(relevant) * width + relevant.indices
        hits = np.isin(np.arange(height)[:, None] * width + lists, wanted) & (lists != EMPTY)
        counts_in_reach = np.minimum(counts, n)
        gains = 1 / np.log2(2 + np.arange(max(lists.shape[1], counts_in_reach.max())))
        ndcg = hits @ gains[: lists.shape[1]] / gains.cumsum()[counts_in_reach - 1]
        figures = np.array([ndcg, hits.sum(axis=1) / counts, hits.any(axis=1)])
        is_listed = np.bincount(lists[lists != EMPTY], minlength=width) > 0
        return cls(height, figures.sum(axis=1), (figures**2).sum(axis=1), is_listed)

    @property
    def criterion(self) -> float:
        return float(self.sums[0] / self.n_rows)

    def reported(self, n_offered: int) -> dict[str, float]:
        """The means over the rows, their standard errors, and the coverage."""
        means = self.sums / self.n_rows
        variances = np.maximum(self.squares / self.n_rows - means**2, 0) / max(self.n_rows - 1, 1)
        report: dict[str, float] = {}
        for name, mean, variance in zip(PER_ROW, means, variances, strict=True):
            report |= {name: float(mean), f"{name}_se": float(variance**0.5)}
        return report | {"coverage": int(self.is_listed.sum()) / max(n_offered, 1)}
