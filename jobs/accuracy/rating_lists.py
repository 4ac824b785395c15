"""Default top lists from ratings, beside EASE on the liked cells, and what they add to a fit.

    python -m jobs.accuracy.rating_lists

A random fifth of the ratings test, and those of 4 or more are to be found. No list offers a column
that its row has rated. EASE is tuned on a tenth of the training cells.
"""

import sys

import numpy as np
import pandas as pd

from boxnorm import MatrixCompletion
from jobs.click_sets import Clicks, Matrix, lists_of, matrix, most_popular
from jobs.harness import describe_machine, judge, ratings, timed
from jobs.peers import ease

SETS = {
    "ml-100k": ("ml-100k/u.data", {"sep": "\t", "header": None}),
    "ml-latest-small": ("ml-latest-small/ratings.csv", {}),
    "ml-1m": ("ml-1m/ratings.csv.gz", {}),
}
LIKED, TOP = 4, 10


def liked(rated: Clicks) -> Clicks:
    return Clicks(*(Matrix(part >= LIKED, dtype=np.float32) for part in rated))


def race(name: str, table: np.ndarray) -> bool:
    rows, cols = (pd.factorize(table[:, side], sort=True)[0] for side in (0, 1))
    is_test, shape = (
        np.random.default_rng(0).random(len(table)) < 0.2,
        (rows.max() + 1, cols.max() + 1),
    )
    rated = Clicks(*(matrix(rows[at], cols[at], table[at, 2], shape) for at in (~is_test, is_test)))
    validation = rated.validation()
    settings = ease.tuned(liked(validation), TOP, validation.train)
    fitting, model = timed(MatrixCompletion().fit, rated.train)
    listing = timed(model.recommend, 0)[0]
    rankers = {
        "popular": most_popular(rated.train),
        "by prediction": lists_of(model, order="prediction"),
        "EASE": ease.fitted(liked(rated).train, settings, rated.train),
        "boxnorm": lists_of(model),
    }
    ndcg = {
        label: liked(rated).scores(lists, n=TOP).ndcg.mean() for label, lists in rankers.items()
    }
    figures = ", ".join(f"{label} {value:.4f}" for label, value in ndcg.items())
    least = max(ndcg["EASE"], 0.4 if name == "ml-1m" else 0)
    share = f"the first list adds {listing / fitting:.1%} to a fit of {fitting:.1f} s (at most 5%)"
    return all(
        [
            judge(f"{name}: {figures} (at least {least:.4f})", ndcg["boxnorm"] > least),
            judge(f"{name}: {share}", listing <= 0.05 * fitting),
        ]
    )


def main() -> bool:
    describe_machine()
    cells = np.random.default_rng(0).integers(200, size=(5000, 2))
    MatrixCompletion().fit(cells, cells.sum(axis=1) % 5).recommend(0)  # loads the compiled loops
    met = [race(name, ratings(file, **options)) for name, (file, options) in SETS.items()]
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
