"""Adding 1% new ratings to MovieLens 1M, beside a default fit to all of them.

    python -m jobs.speed.update

Every tenth line tests. The 1% is drawn at random, or is all that some users and films have. The
update is timed on the model as it was fitted, and as `load` gives it.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from boxnorm import MatrixCompletion, load
from jobs.harness import describe_machine, every_tenth, judge, ratings, timed


def main() -> bool:
    describe_machine()
    train, test = every_tenth(ratings("ml-1m/ratings.csv.gz"))
    pairs, values = train[:, :2].astype(int), train[:, 2]

    def rmse(model: MatrixCompletion) -> float:
        return float(np.sqrt(np.mean((model.predict(test[:, :2]) - test[:, 2]) ** 2)))

    # So that no time below includes compiling the loops.
    MatrixCompletion().fit(pairs[:50_000], values[:50_000]).partial_fit(pairs[-9:], values[-9:])
    whole, refit = timed(MatrixCompletion().fit, pairs, values)
    print(f"default fit: {whole:.2f} s, RMSE {rmse(refit):.4f}")
    verdicts = []
    for name, new in {
        "random cells": np.random.default_rng(0).random(len(values)) < 0.01,
        "new users and films": (pairs % 200 == 7).any(axis=1),
    }.items():
        with TemporaryDirectory() as folder:
            model = MatrixCompletion().fit(pairs[~new], values[~new])
            model.save(path := Path(folder, "model"))
            before, update = rmse(model), (pairs[new], values[new])
            loaded = min(timed(load(path).partial_fit, *update)[0] for _ in range(3))
        seconds = timed(model.partial_fit, *update)[0]
        excess = rmse(model) - rmse(refit)
        print(f"{name}, {new.mean():.1%}: RMSE from {before:.4f} to {rmse(model):.4f}")
        claim = (
            f"1% more of MovieLens 1M, as {name}: {seconds / whole:.3f} of the fit's time, and "
            f"{loaded / whole:.3f} after `load` (at most 0.1); RMSE {excess:+.4f} (within 0.002)"
        )
        verdicts.append(judge(claim, max(seconds, loaded) <= whole / 10 and excess <= 0.002))
    return all(verdicts)


if __name__ == "__main__":
    sys.exit(not main())
