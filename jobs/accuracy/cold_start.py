"""Items that the training cells lack: a fifth of all items, with and without their features.

    python -m jobs.accuracy.cold_start

The features are year and genres. A tenth of the other items' ratings are tested too, as warm cells.
"""

import sys

import numpy as np
import pandas as pd

from boxnorm import MatrixCompletion
from jobs.harness import data_path, judge, ratings


def movielens(name: str) -> tuple[np.ndarray, pd.DataFrame]:
    """The ratings, and the movies' features."""
    if name == "ML-100k":
        items = pd.read_csv(data_path("ml-100k/u.item"), sep="|", header=None, encoding="latin-1")
        genres = [np.flatnonzero(row).tolist() for row in items.iloc[:, 5:].to_numpy()]
        year = pd.to_numeric(items[2].str[-4:]).to_numpy()
        features = pd.DataFrame({"year": year, "genres": genres}, items[0].to_numpy())
        return ratings("ml-100k/u.data", sep="\t", header=None), features
    items = pd.read_csv(data_path(f"{name}/movies.csv"), index_col=0)
    year = pd.to_numeric(items.title.str.extract(r"\((\d{4})\)\s*$")[0])
    return ratings(f"{name}/ratings.csv"), items[["genres"]].assign(year=year)


def errors(name: str, seed: int) -> dict[str, float]:
    table, features = movielens(name)
    rng, items = np.random.default_rng(seed), np.unique(table[:, 1])
    is_new = np.isin(table[:, 1], items[rng.random(len(items)) < 0.2])
    is_warm = ~is_new & (rng.random(len(table)) < 0.1)
    train, parts = table[~is_new & ~is_warm], {"new": table[is_new], "warm": table[is_warm]}
    means = pd.Series(train[:, 2]).groupby(train[:, 0]).mean()
    found = {"new, user's mean": rmse(means.reindex(parts["new"][:, 0]), parts["new"])}
    for label, given in (("features", features), ("no features", None)):
        model = MatrixCompletion().fit(train[:, :2], train[:, 2], col_features=given)
        for part, test in parts.items():
            found[f"{part}, {label}"] = rmse(model.predict(test[:, :2]), test)
    return found


def rmse(predictions: np.ndarray, test: np.ndarray) -> float:
    return float(np.sqrt(np.nanmean((np.asarray(predictions) - test[:, 2]) ** 2)))


def main() -> bool:
    verdicts = []
    for name in ("ML-100k", "ml-latest-small"):
        found = pd.DataFrame([errors(name, seed) for seed in range(3)]).mean()
        print(f"{name}, RMSE over three splits:\n{found.sort_index().to_string()}")
        beats = found["new, features"] < found["new, user's mean"]
        no_worse = found["warm, features"] <= found["warm, no features"]
        verdicts.append(judge(f"{name}: new items beat each user's mean", beats))
        verdicts.append(judge(f"{name}: features do not harm the warm cells", no_worse))
    return all(verdicts)


if __name__ == "__main__":
    sys.exit(not main())
