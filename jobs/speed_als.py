"""Seconds to the best RMSE of Spark's ALS and of cmfrec, on MovieLens 1M and 20M made-up cells.

    PEER_PYTHON=PATH python jobs/speed_als.py [--only ml-1m|synthetic] [--validation]

PEER_PYTHON has pyspark, pyarrow and cmfrec. Each solver has two threads. A peer's time is that of
its quickest run within 0.1% of its best RMSE, while we must reach that best RMSE itself.
`--validation` tests on a tenth of the training cells, which is where all settings were chosen.
"""

import argparse
import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from harness import (
    PEERS,
    Split,
    describe_machine,
    judge,
    keep_curve,
    medians,
    ml_1m,
    our_runs,
    peer,
    peer_runs,
    power_law_cells,
    time_to,
)

THREADS = 2
NEAR = 1.001
TARGETS = {"Spark ALS": ("spark_fit.py", 20), "cmfrec": ("cmfrec_fit.py", 5)}


def synthetic(count: int = 23_500_000) -> Split:
    """Shaped like MovieLens 20M: offsets, 16 fading components and noise, in random order."""
    rng, height, width = np.random.default_rng(0), 140_000, 27_000
    pairs = rng.permutation(np.column_stack(power_law_cells(height, width, count).tocoo().coords))
    left, right = (rng.standard_normal((size, 17), np.float32) for size in (height, width))
    left[:, 1:] *= 0.35 / np.sqrt(np.arange(1, 17))
    values = [
        0.4 * (left[i, 0] + right[j, 0]) + np.einsum("ij,ij->i", left[i, 1:], right[j, 1:])
        for i, j in (part.T for part in np.array_split(pairs, 100))
    ]
    return Split.of(pairs, np.concatenate(values) + rng.normal(3.5, 0.7, len(pairs)))
