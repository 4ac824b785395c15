"""iALS from the `implicit` package, on its own threads, and its tuning on validation cells."""

from functools import cache

import numpy as np
from implicit.als import AlternatingLeastSquares
from implicit.nearest_neighbours import bm25_weight
from threadpoolctl import threadpool_limits

from boxnorm.data.parallel import usable_cores
from jobs.click_sets import Clicks, Lists, Matrix, climb

VALIDATION_ROWS = 5000
FACTORS = (64, 128, 256, 512, 1024)
MOST_ITERATIONS = 20


def confidences(train: Matrix, weights: str) -> Matrix:
    """1 in each cell; the logarithm of its count; or BM25, as in the package's examples."""
    own = train.copy()
    own.data = np.log2(1 + own.data) if weights == "log" else np.ones_like(own.data)
    if weights == "bm25":
        own = bm25_weight(own.T, K1=100, B=0.8).T.tocsr().astype(np.float32)
        own.data = np.maximum(own.data / own.data.mean(), 0.1)
    return own


def fitted(train: Matrix, settings: dict, model=None) -> AlternatingLeastSquares:
    """To the `confidences`. A given model goes on for that many more iterations."""
    own = {name: value for name, value in settings.items() if name != "weights"}
    with threadpool_limits(1, "blas"):  # as its author asks
        model = model or AlternatingLeastSquares(**own, random_state=0, num_threads=usable_cores())
        model.fit(train, show_progress=False)
    return model


def lists_from(model: AlternatingLeastSquares, train: Matrix) -> Lists:
    return lambda rows, n: model.recommend(rows, train[rows], n)[0]


def tuned(validation: Clicks) -> dict:
    """The weights, alpha and ridge are tuned at the fewest factors. Those are then doubled, and
    alpha and ridge tuned again, for as long as that gains half a percent. Each trial stops when two
    more iterations gain less than 0.3%."""

    @cache
    def trial(items: tuple) -> tuple[float, int]:
        settings, model, ndcgs = dict(items), None, [0.0]
        train = confidences(validation.train, settings["weights"])
        while len(ndcgs) < 2 or ndcgs[-1] > 1.003 * ndcgs[-2]:
            model = fitted(train, settings | {"iterations": 2}, model)
            ndcgs.append(validation.scores(lists_from(model, train), VALIDATION_ROWS).ndcg.mean())
            if 2 * (len(ndcgs) - 1) == MOST_ITERATIONS:
                ndcgs.append(ndcgs[-1])
        result = ndcgs[-2], 2 * (len(ndcgs) - 2)
        print(f"  iALS {settings}: {result[0]:.4f} after {result[1]} iterations", flush=True)
        return result

    def measure(settings: dict) -> float:
        return trial(tuple(settings.items()))[0]

    names = [("regularization",), ("alpha", "regularization")]  # their best ratio hardly changes
    start = {"alpha": 16.0, "regularization": 64.0}
    kinds = ["binary", "bm25", *(["log"] if np.ptp(validation.train.data) else [])]
    starts = [start | {"factors": FACTORS[0], "weights": weights} for weights in kinds]
    best = max((climb(measure, one, names, 2) for one in starts), key=measure)
    for factors in FACTORS[1:]:
        wider = climb(measure, best | {"factors": factors}, names, 2)
        if measure(wider) < 1.005 * measure(best):
            break
        best = wider
    return best | {"iterations": trial(tuple(best.items()))[1]}
