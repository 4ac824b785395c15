"""Predicting 10 million pairs, beside NumPy's `take` and `einsum` on as many threads.

    python -m jobs.speed.predict

Both have a thread for each core. Ours is `predict` on ids, with look-up, offsets and clip. NumPy
gets positions and scaled factors, computes the product alone, and gets the fastest size of chunk.
"""

import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from boxnorm import ConvergenceWarning, MatrixCompletion
from boxnorm.execution.threads import thread_count
from jobs.harness import describe_machine, judge, timed

PAIRS, CELLS = 10_000_000, 1_000_000
TRACE, BOX = {"norm": "trace", "lam": 2}, {"norm": "box", "lam": 1e-3, "k": 1, "a": 1e-4}
MODELS = [
    (shape, settings | {"rank": rank})
    for shape, rank in (((6_000, 3_700), 62), ((200_000, 50_000), 30))
    for settings in (TRACE, BOX)
]


def gather(left: np.ndarray, right: np.ndarray, pairs: np.ndarray, chunk: int) -> None:
    def predict(share: np.ndarray) -> None:
        out = np.empty(len(share), left.dtype)
        for start in range(0, len(share), chunk):
            rows, cols = share[start : start + chunk].T
            np.einsum("ij,ij->i", left.take(rows, 0), right.take(cols, 0), out=out[start:][:chunk])

    with ThreadPoolExecutor(thread_count(-1)) as pool:
        list(pool.map(predict, np.array_split(pairs, thread_count(-1))))


def main() -> bool:
    describe_machine()
    warnings.simplefilter("ignore", ConvergenceWarning)
    rng, verdicts = np.random.default_rng(0), []
    for shape, settings in MODELS:
        model = MatrixCompletion(**settings, pattern=0, max_iter=3)
        model.fit(1 + 3 * rng.integers(shape, size=(CELLS, 2)), rng.standard_normal(CELLS))
        left = model.row_factors_ * model.singular_values_.astype(model.row_factors_.dtype)
        right = model.col_factors_
        drawn = rng.integers((len(left), len(right)), size=(PAIRS, 2))
        seconds, ratios = [], []
        for pairs in (drawn, drawn[drawn[:, 0].argsort()]):
            ids = np.column_stack([model.row_ids_[pairs[:, 0]], model.col_ids_[pairs[:, 1]]])
            sample = left, right, pairs[: PAIRS // 10]
            chunk = min((512, 2048, 8192, 65536), key=lambda size: timed(gather, *sample, size)[0])
            theirs = min(timed(gather, left, right, pairs, chunk)[0] for _ in range(3))
            seconds.append(min(timed(model.predict, ids)[0] for _ in range(3)))
            ratios.append(theirs / seconds[-1])
        claim = (
            f"{shape[0]:,} x {shape[1]:,}, {settings['norm']} norm, rank {settings['rank']}: "
            f"{seconds[0]:.2f} s in random order, {ratios[0]:.1f} times as fast as NumPy; "
            f"{seconds[1]:.2f} s sorted by row, {ratios[1]:.1f} times as fast."
        )
        verdicts.append(judge(claim, min(ratios) >= 2, "at least twice as fast"))
    return all(verdicts)


if __name__ == "__main__":
    sys.exit(not main())
