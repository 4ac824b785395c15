"""Five public logs of clicks, and an NDCG that shares no code with the package."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse

from jobs.harness import data_path

NAMES = ("ml-1m", "online-retail", "citeulike-a", "gowalla", "yelp2018")

Matrix = scipy.sparse.csr_matrix  # which `implicit` insists on
Lists = Callable[[np.ndarray, int], np.ndarray]  # for some rows and an n, their columns in order


class Clicks(NamedTuple):
    """Counts to train on, and the cells to find. Both are rows by columns."""

    train: Matrix
    test: Matrix

    def validation(self) -> "Clicks":
        """The training cells, split as a default fit splits them."""
        from boxnorm.data.blocks import Dataset
        from boxnorm.data.cells import Cells
        from boxnorm.data.splits import VALIDATION, hold_out

        parts = hold_out(Dataset.from_cells(Cells.from_sparse(self.train)), 0.1, 0, VALIDATION)
        cells = [part.cells() for part in parts]
        return Clicks(*(matrix(c.rows, c.cols, c.values, self.train.shape) for c in cells))

    def rows(self, most: int | None = None) -> np.ndarray:
        """Those with a cell to find, or a sample of them."""
        rows = np.flatnonzero(np.diff(self.test.indptr))
        return np.sort(np.random.default_rng(0).permutation(rows)[:most])

    def scores(self, lists: Lists, most: int | None = None, n: int = 20) -> pd.DataFrame:
        """Each row's NDCG and recall."""
        rows = self.rows(most)
        cols, sizes = lists(rows, n), np.diff(self.test.indptr)[rows]
        hits = np.asarray(self.test[np.repeat(rows, n), cols.ravel()] > 0).reshape(-1, n)
        gains = 1 / np.log2(2 + np.arange(n))
        ndcg = hits @ gains / gains.cumsum()[np.minimum(sizes, n) - 1]
        return pd.DataFrame({"ndcg": ndcg, "recall": hits.sum(axis=1) / sizes})


def matrix(rows: np.ndarray, cols: np.ndarray, values: np.ndarray, shape: tuple) -> Matrix:
    return Matrix((np.asarray(values, np.float32), (rows, cols)), shape)


def click_set(name: str) -> Clicks:
    """Gowalla and Yelp2018 have their published splits. The others test a random fifth of the
    distinct pairs. The shop's log has quantities, and is without returns and guests."""
    if name in ("gowalla", "yelp2018"):
        parts = [pd.read_csv(data_path(f"{name}/{part}.csv.gz")) for part in ("train", "test")]
        table = pd.concat(parts).assign(count=1)
        is_test = np.arange(len(table)) >= len(parts[0])
    else:
        if name == "online-retail":
            log = pd.read_csv(data_path("online-retail/online_retail.csv.gz")).query("Quantity > 0")
            table = log.groupby(["CustomerID", "StockCode"]).Quantity.sum().reset_index()
        else:
            file = "ml-1m/ratings.csv.gz" if name == "ml-1m" else "citeulike-a/pairs.csv.gz"
            table = pd.read_csv(data_path(file)).iloc[:, :2].assign(count=1)
        is_test = np.random.default_rng(0).random(len(table)) < 0.2
    rows, cols = (pd.factorize(table.iloc[:, side], sort=True)[0] for side in (0, 1))
    counts, shape = table.iloc[:, 2].to_numpy(), (rows.max() + 1, cols.max() + 1)
    return Clicks(*(matrix(rows[at], cols[at], counts[at], shape) for at in (~is_test, is_test)))


def best_columns(scores_of: Callable[[np.ndarray], np.ndarray], seen: Matrix) -> Lists:
    """From a function that gives some rows' scores for every column."""

    def of_batch(rows: np.ndarray, n: int) -> np.ndarray:
        costs = -scores_of(rows)
        costs[seen[rows].nonzero()] = np.inf
        best = np.argpartition(costs, n, axis=1)[:, :n]
        return np.take_along_axis(best, np.argsort(np.take_along_axis(costs, best, 1)), 1)

    return lambda rows, n: np.vstack(
        [of_batch(rows[start : start + 256], n) for start in range(0, len(rows), 256)]
    )


def most_popular(train: Matrix) -> Lists:
    counts = train.getnnz(axis=0).astype(np.float32)
    return best_columns(lambda rows: np.tile(counts, (len(rows), 1)), train)


def lists_of(model, **options) -> Lists:
    """From one of our estimators, fitted to a sparse matrix."""
    return lambda rows, n: model.recommend(rows, n, **options).col.to_numpy().reshape(-1, n)


def climb(
    measure: Callable[[dict], float], start: dict, groups: list[tuple], factor: float
) -> dict:
    """Multiply or divide each group of settings by the factor, while the measure rises by a
    thousandth. It should remember its results."""
    best = start
    while True:
        before = best
        for names in groups:
            for step in (factor, 1 / factor):
                first = best
                while measure(
                    near := best | {name: best[name] * step for name in names}
                ) > 1.001 * measure(best):
                    best = near
                if best is not first:
                    break
        if measure(best) < 1.005 * measure(before):
            return best
