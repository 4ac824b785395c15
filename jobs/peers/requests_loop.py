"""How the peers of jobs/racing.py are run: python NAME_fit.py SPLIT.npz THREADS

Each line of input has one fit's options as JSON. The line of output in reply has the fit's seconds,
its CPU seconds and its test RMSE.
"""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter, process_time

import numpy as np
import psutil

split, threads = dict(np.load(sys.argv[1])), int(sys.argv[2])
times: list[float] = []


def clocks() -> np.ndarray:
    children = sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children(True))
    return np.array([perf_counter(), process_time() + children])


@contextmanager
def timing() -> Iterator[None]:
    """Around the part of a fit that counts."""
    began = clocks()
    yield
    times[:] = clocks() - began


def offsets() -> tuple[np.ndarray, np.ndarray]:
    """A mean plus shrunk row and column offsets, at the training cells and at the test cells."""
    pairs, values = split["pairs"], split["values"]
    sizes = np.maximum(pairs.max(axis=0), split["test_pairs"].max(axis=0)) + 1
    found = [np.zeros(size) for size in sizes]
    for side in (1, 0) * 5:
        rest = values - values.mean() - found[1 - side][pairs[:, 1 - side]]
        sums, counts = (np.bincount(pairs[:, side], x, sizes[side]) for x in (rest, None))
        found[side] = sums / (counts + 5)
    training, test = (
        values.mean() + found[0][at[:, 0]] + found[1][at[:, 1]]
        for at in (pairs, split["test_pairs"])
    )
    return training, test


def answer(fit_and_predict: Callable[..., np.ndarray]) -> None:
    """Predictions are clipped to the training range, as ours are."""
    for line in sys.stdin:
        predicted = fit_and_predict(**json.loads(line))
        misses = predicted.clip(split["values"].min(), split["values"].max()) - split["test_values"]
        print(*times, np.sqrt(np.mean(misses**2)), flush=True)
