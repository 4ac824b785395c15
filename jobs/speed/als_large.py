"""20 million made-up ratings at fixed settings, beside the ALS of cmfrec and of Spark.

    PEER_PYTHON=PATH python -m jobs.speed.als_large [--only NAME] [--search]

It is the race of als.py, with one run of each peer. All settings are chosen on other made-up
ratings, with a twentieth of the rows, the columns and the cells, and so as many cells in each.
"""

import sys

import numpy as np

from jobs.harness import Split, power_law_cells
from jobs.racing import Choice
from jobs.speed.als import races

CHOSEN = {  # by --search
    "cmfrec": Choice(
        {"lambda_": 0.06, "k": 48, "niter": 6, "scale_lam": True, "w_implicit": 0}, 0.7777
    ),
    "spark": Choice({"regParam": 0.04, "rank": 16, "maxIter": 8, "centered": True}, 0.77758),
}


def synthetic(share: float, seed: int) -> Split:
    """Shaped like MovieLens 20M: offsets, 16 fading components and noise, in random order."""
    height, width, count = (int(share * size) for size in (140_000, 27_000, 23_500_000))
    rng, pattern = np.random.default_rng(seed), power_law_cells(height, width, count, seed)
    pairs = rng.permutation(np.column_stack(pattern.tocoo().coords))
    left, right = (rng.standard_normal((size, 17), np.float32) for size in (height, width))
    left[:, 1:] *= 0.35 / np.sqrt(np.arange(1, 17))
    values = [
        0.4 * (left[i, 0] + right[j, 0]) + np.einsum("ij,ij->i", left[i, 1:], right[j, 1:])
        for i, j in (part.T for part in np.array_split(pairs, 100))
    ]
    return Split.of(pairs, np.concatenate(values) + rng.normal(3.5, 0.7, len(pairs)))


def splits() -> tuple[Split, Split]:
    return synthetic(1, seed=0), synthetic(1 / 20, seed=1)


if __name__ == "__main__":
    sys.exit(not races("20 million made-up ratings", splits, CHOSEN, turns=1, plotted=False))
