"""EASE (Steck, 2019): a ridge regression of each column on the others, with a zero diagonal.

With P = (X'X + lam I)^-1, the weights are I - P / diag(P). They come from the inverse on the
shorter side, so Gowalla and Yelp2018 need 4 GB.
"""

from functools import cache

import numpy as np
from scipy.linalg.lapack import spotrf, spotri

from jobs.click_sets import Clicks, Lists, Matrix, best_columns, climb

VALIDATION_ROWS = 5000
CHUNK = 1024


def weighted(train: Matrix, weights: str) -> Matrix:
    own = train.copy()
    own.data = np.log2(1 + own.data) if weights == "log" else np.ones_like(own.data)
    return own


def ridge_inverse(x: Matrix, lam: float) -> np.ndarray:
    """(x x' + lam I)^-1"""
    size, transposed = x.shape[0], x.T.tocsr()
    gram = np.empty((size, size), np.float32)
    for start in range(0, size, CHUNK):
        gram[start : start + CHUNK] = (x[start : start + CHUNK] @ transposed).toarray()
    gram.flat[:: size + 1] += lam
    inverse = spotri(spotrf(gram.T, overwrite_a=True)[0], overwrite_c=True)[0].T  # its lower half
    for start in range(0, size, CHUNK):
        inverse[start : start + CHUNK, start:] += np.tril(
            inverse[start:, start : start + CHUNK], -1
        ).T
    return inverse


def fitted(train: Matrix, settings: dict, seen: Matrix | None = None) -> Lists:
    """Off the training cells, the scores are -X P / diag(P)."""
    x, lam = weighted(train, settings["weights"]), settings["lam"]
    columns, seen = x.T.tocsr(), train if seen is None else seen
    if x.shape[1] <= x.shape[0]:
        p = ridge_inverse(columns, lam)
        return best_columns(lambda rows: -(x[rows] @ p) / p.diagonal(), seen)
    k = ridge_inverse(x, lam)  # then X P = K X, and lam P = I - X' K X
    leverages = [c.data @ k[np.ix_(c.indices, c.indices)] @ c.data for c in columns]
    diagonal = (1 - np.array(leverages)) / lam
    return best_columns(lambda rows: -(columns @ k[rows].T).T / diagonal, seen)


def tuned(validation: Clicks, n: int = 20, seen: Matrix | None = None) -> dict:
    @cache
    def trial(lam: float, weights: str) -> float:
        lists = fitted(validation.train, {"lam": lam, "weights": weights}, seen)
        ndcg = validation.scores(lists, VALIDATION_ROWS, n).ndcg.mean()
        print(f"  EASE, {weights}, lam {lam:g}: {ndcg:.4f}", flush=True)
        return ndcg

    def measure(settings: dict) -> float:
        return trial(**settings)

    kinds = ["binary", *(["log"] if np.ptp(validation.train.data) else [])]
    starts = [{"lam": 100.0, "weights": weights} for weights in kinds]
    return max((climb(measure, start, [("lam",)], 2) for start in starts), key=measure)
