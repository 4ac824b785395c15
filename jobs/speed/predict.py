"""Predicting 10 million pairs, beside NumPy's gather and einsum in chunks.

    python -m jobs.speed.predict

Ours is `predict` on ids, on all cores, with look-up, offsets and clip. NumPy gets positions and
scaled factors, computes the product alone, and gets the fastest of several sizes of chunk.
"""

import sys
import warnings

import numpy as np

from boxnorm import ConvergenceWarning, MatrixCompletion
from jobs.harness import describe_machine, judge, timed

PAIRS, CELLS = 10_000_000, 1_000_000
TRACE, BOX = {"norm": "trace", "lam": 2}, {"lam": 1e-3, "k": 1, "a": 1e-4}
MODELS = {
    "6,000 x 3,700, trace at rank 62": ((6_000, 3_700), TRACE | {"rank": 62}),
    "6,000 x 3,700, box at rank 62": ((6_000, 3_700), BOX | {"rank": 62}),
    "200,000 x 50,000, trace at rank 30": ((200_000, 50_000), TRACE | {"rank": 30}),
    "200,000 x 50,000, box at rank 30": ((200_000, 50_000), BOX | {"rank": 30}),
}


def gather(left: np.ndarray, right: np.ndarray, pairs: np.ndarray, chunk: int) -> None:
    out = np.empty(len(pairs), left.dtype)
    for start in range(0, len(pairs), chunk):
        rows, cols = pairs[start : start + chunk].T
        np.einsum("ij,ij->i", left.take(rows, 0), right.take(cols, 0), out=out[start:][:chunk])


def main() -> bool:
    describe_machine()
    warnings.simplefilter("ignore", ConvergenceWarning)
    rng, verdicts = np.random.default_rng(0), []
    for name, (shape, settings) in MODELS.items():
        model = MatrixCompletion(**settings, pattern=0, max_iter=3)
        model.fit(1 + 3 * rng.integers(shape, size=(CELLS, 2)), rng.standard_normal(CELLS))
        left = model.row_factors_ * model.singular_values_.astype(model.row_factors_.dtype)
        right = model.col_factors_
        drawn = rng.integers((len(left), len(right)), size=(PAIRS, 2))
        for order, pairs in {"random": drawn, "by row": drawn[drawn[:, 0].argsort()]}.items():
            ids = np.column_stack([model.row_ids_[pairs[:, 0]], model.col_ids_[pairs[:, 1]]])
            sample = left, right, pairs[: PAIRS // 10]
            chunk = min((512, 2048, 8192, 65536), key=lambda size: timed(gather, *sample, size)[0])
            theirs = min(timed(gather, left, right, pairs, chunk)[0] for _ in range(3))
            ours = min(timed(model.predict, ids)[0] for _ in range(3))
            claim = f"10M pairs of {name}, {order}: {ours:.3f} s against {theirs:.3f} s"
            verdicts.append(
                judge(
                    f"{claim} for NumPy, {theirs / ours:.1f} times faster (at least 2)",
                    theirs >= 2 * ours,
                )
            )
    return all(verdicts)


if __name__ == "__main__":
    sys.exit(not main())
