"""Adding 1% new ratings to a model of MovieLens 1M, beside a cold fit at the same settings.

    python -m jobs.speed.update

Every tenth line tests. The 1% is drawn at random, or is all that some users and films have. The
model is a default fit to the rest, and is updated as `load` gives it. The cold fit has all the
ratings and the settings that this model's search chose. The two take turns, and medians count.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from boxnorm import MatrixCompletion, load
from jobs.harness import chosen_settings, describe_machine, every_tenth, judge, ratings, timed


def main() -> bool:
    describe_machine()
    train, test = every_tenth(ratings("ml-1m/ratings.csv.gz"))
    pairs, values = train[:, :2].astype(int), train[:, 2]

    def rmse(model: MatrixCompletion) -> float:
        return float(np.sqrt(np.mean((model.predict(test[:, :2]) - test[:, 2]) ** 2)))

    # So that no time below includes compiling the loops.
    MatrixCompletion().fit(pairs[:50_000], values[:50_000]).partial_fit(pairs[-9:], values[-9:])
    verdicts = []
    for name, new in {
        "At random": np.random.default_rng(0).random(len(values)) < 0.01,
        "As new users and films": (pairs % 200 == 7).any(axis=1),
    }.items():
        model, turns = MatrixCompletion().fit(pairs[~new], values[~new]), []
        cold = MatrixCompletion(**chosen_settings(model))
        with TemporaryDirectory() as folder:
            model.save(path := Path(folder, "model"))
            for _ in range(3):
                seconds, updated = timed(load(path).partial_fit, pairs[new], values[new])
                turns.append((seconds, timed(cold.fit, pairs, values)[0]))
        updating, fitting = np.median(turns, axis=0)
        claim = (
            f"{name}: `partial_fit` takes {updating:.2f} s and the cold fit {fitting:.2f} s, so "
            f"the update is {fitting / updating:.1f} times as fast. "
            f"Their test RMSEs are {rmse(updated):.4f} and {rmse(cold):.4f}."
        )
        met = updating <= fitting / 2 and rmse(updated) <= rmse(cold) + 0.002
        verdicts.append(judge(claim, met, "at least twice as fast, and an RMSE within 0.002"))
    return all(verdicts)


if __name__ == "__main__":
    sys.exit(not main())
