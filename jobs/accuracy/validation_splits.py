"""Whether a search does better when it validates in the shape of the test split, or by cell.

    python -m jobs.accuracy.validation_splits

A fifth of the ratings test: the latest of all, each user's latest, or all those of some films. The
films that are new have their year and genres as features, and that split is drawn three times.
"""

import numpy as np
import pandas as pd

from boxnorm import MatrixCompletion
from jobs.accuracy.cold_start import movielens, rmse
from jobs.harness import data_path


def errors(table: np.ndarray, is_test: np.ndarray, shape: str, **inputs: object) -> list[float]:
    """The test RMSE when validated in that shape, and by cell."""
    train, test = table[~is_test], table[is_test]
    fits = (
        MatrixCompletion(split_by=split_by).fit(train[:, :2], train[:, 2], **inputs)
        for split_by in (shape, "cell")
    )
    return [rmse(model.predict(test[:, :2]), test) for model in fits]


def by_time(table: np.ndarray, times: pd.Series, shape: str) -> list[float]:
    ordered = times.groupby(table[:, 0]) if shape == "latest" else times
    is_test = ordered.rank(method="first", pct=True).to_numpy() > 0.8
    return errors(table, is_test, shape, times=times[~is_test])


def main() -> None:
    table, features = movielens("ML-100k")
    times = pd.read_csv(data_path("ml-100k/u.data"), sep="\t", header=None)[3]
    found = {f"ML-100k, {shape}": by_time(table, times, shape) for shape in ("time", "latest")}
    films, repeats = np.unique(table[:, 1]), []
    for seed in range(3):
        is_new = np.isin(table[:, 1], films[np.random.default_rng(seed).random(len(films)) < 0.2])
        repeats.append(errors(table, is_new, "new-cols", col_features=features))
    found["ML-100k, new-cols"] = np.mean(repeats, axis=0)
    times = pd.read_csv(data_path("ml-latest-small/ratings.csv")).timestamp
    found["ml-latest-small, time"] = by_time(movielens("ml-latest-small")[0], times, "time")
    print(pd.DataFrame(found, ["in its shape", "by cell"]).T.round(3))


if __name__ == "__main__":
    main()
