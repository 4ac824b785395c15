"""How often a completion's 90% intervals hold the test values, and how narrow they are.

    python -m jobs.accuracy.intervals

Every tenth line tests. So do all the cells of a twentieth of the rows, and of the columns, which
are unseen. The baseline is split conformal with one width, from a tenth of the training cells and
the same settings. It keeps to the scale's ends, as ours does.
"""

import sys

import numpy as np
import pandas as pd

from boxnorm import MatrixCompletion
from boxnorm.metrics.intervals import interval_score
from jobs.harness import Split, data_path, judge, ml_1m, timed

LEVEL, UNSEEN = 0.9, 20


def jester() -> Split:
    table = pd.read_csv(data_path("jester1/jester-data-1.csv.gz"), header=None).to_numpy()[:, 1:]
    pairs = np.argwhere(table != 99)
    pairs = pairs[np.random.default_rng(0).permutation(len(pairs))]
    return Split.of(pairs, table[tuple(pairs.T)])


def one_width(train: np.ndarray, values: np.ndarray) -> float:
    split = Split.of(train, values)
    model = MatrixCompletion().fit(split.pairs, split.values)
    return float(np.quantile(np.abs(model.predict(split.test_pairs) - split.test_values), LEVEL))


def check(name: str, split: Split) -> list[bool]:
    seen, tested = ((pairs % UNSEEN != 1).all(axis=1) for pairs in (split.pairs, split.test_pairs))
    train, values = split.pairs[seen], split.values[seen]
    model = MatrixCompletion().fit(train, values)

    def covered(pairs: np.ndarray, truth: np.ndarray) -> np.ndarray:
        low, high = model.predict_interval(pairs, LEVEL)
        return (low <= truth) & (truth <= high)

    pairs, truth = split.test_pairs[tested], split.test_values[tested]
    seconds, hits = timed(covered, pairs, truth)
    counts = pd.Series(train[:, 0]).value_counts()
    quarters = pd.qcut(counts.rank(method="first"), 4, labels=False).reindex(pairs[:, 0])
    parts = {f"quarter {n + 1}": hits[quarters == n].mean() for n in range(4)}
    for side, ids in enumerate(("rows", "columns")):
        new = (split.pairs[:, side] % UNSEEN == 1) & (split.pairs[:, 1 - side] % UNSEEN != 1)
        parts[f"unseen {ids}"] = covered(split.pairs[new], split.values[new]).mean()

    ends = model.predict(pairs) + one_width(train, values) * np.array([[-1], [1]])
    ours = interval_score(truth, *model.predict_interval(pairs, LEVEL), LEVEL)
    plain = interval_score(truth, *ends.clip(values.min(), values.max()), LEVEL)
    print(f"{name}: the fit took {model.seconds_:.1f} s, and calibrating {seconds:.1f} s")
    shares = ", ".join(f"{part} {share:.1%}" for part, share in parts.items())
    return [
        judge(f"{name}: {hits.mean():.1%} covered (88 to 92%)", 0.88 <= hits.mean() <= 0.92),
        judge(f"{shares} (85 to 95%)", all(0.85 <= share <= 0.95 for share in parts.values())),
        judge(f"interval score {ours:.3f}, for one width's {plain:.3f}", ours < plain),
    ]


if __name__ == "__main__":
    sys.exit(not all(check("MovieLens 1M", ml_1m()) + check("Jester 1", jester())))
