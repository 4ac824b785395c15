"""The School data's ten splits: defaults beside ridge regressions and a mixed-effects model.

    python -m jobs.accuracy.school        the mixed-effects model needs statsmodels
    python -m jobs.accuracy.school --intervals

Every ridge is tuned by five-fold validation on the training students, with standardised features.
`--intervals` tests 90% intervals instead, beside conformal ones of one width.
"""

import argparse
import logging
import sys
import warnings
from importlib.util import find_spec

import numpy as np
import pandas as pd
from scipy.io import loadmat
from sklearn.linear_model import Ridge
from sklearn.model_selection import GroupKFold, KFold

from boxnorm import MultitaskRegressor
from boxnorm.metrics.intervals import interval_score
from jobs.harness import data_path, describe_machine, judge, school, skip, timed

ALPHAS = np.geomspace(0.01, 1000, 11)
LEVEL = 0.9
Part = tuple[np.ndarray, np.ndarray, np.ndarray]  # features, scores, schools


def ours(train: Part, test: Part) -> np.ndarray:
    return MultitaskRegressor().fit(*train).predict(test[0], test[2])


def ridges(train: Part, test: Part, alphas: np.ndarray) -> np.ndarray:
    """One ridge for each school. A column of predictions for each alpha."""
    predictions = np.full((len(test[1]), len(alphas)), train[1].mean())
    for task in np.intersect1d(train[2], test[2]):
        own, targets = train[2] == task, np.tile(train[1][:, None], len(alphas))
        fitted = Ridge(alphas).fit(train[0][own], targets[own])
        predictions[test[2] == task] = fitted.predict(test[0][test[2] == task]).reshape(
            -1, len(alphas)
        )
    return predictions


def ridge_per_school(train: Part, test: Part) -> np.ndarray:
    errors = np.zeros(len(ALPHAS))
    for rows in KFold(5, shuffle=True, random_state=0).split(train[0]):
        inner, held = (tuple(part[chosen] for part in train) for chosen in rows)
        errors += np.sum((ridges(inner, held, ALPHAS) - held[1][:, None]) ** 2, axis=0)
    return ridges(train, test, ALPHAS[[errors.argmin()]])[:, 0]


def pooled_ridge(train: Part, test: Part) -> np.ndarray:
    return ridge_per_school(*((x, y, 0 * task) for x, y, task in (train, test)))


def mixed_effects(train: Part, test: Part) -> np.ndarray:
    """Fixed effects for all features. Each school has its own intercept, and its own slope on the
    pooled prediction, with a full covariance between the two."""
    from statsmodels.regression.mixed_linear_model import MixedLM

    _, sizes, axes = np.linalg.svd(train[0], full_matrices=False)
    pooled = Ridge(1.0).fit(*train[:2]).coef_

    def design(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ones, slope = np.ones(len(x)), x @ pooled / np.std(train[0] @ pooled)
        return np.column_stack([ones, x @ axes[sizes > 1e-8 * sizes[0]].T]), np.column_stack(
            [ones, slope]
        )

    fixed, random = design(train[0])
    with warnings.catch_warnings(action="ignore"):
        fit = MixedLM(train[1], fixed, train[2], random).fit()
    fixed, random = design(test[0])
    effects = {task: np.asarray(effect) for task, effect in fit.random_effects.items()}
    return fixed @ fit.fe_params + np.sum(random * [effects[task] for task in test[2]], axis=1)


def splits() -> list[tuple[Part, Part]]:
    (x, y, task), parts = school(), []
    for number in range(10):
        split = loadmat(data_path(f"school/splits/school_{number + 1}_indexes.mat"))
        rows = [split[name].ravel().astype(int) - 1 for name in ("tr", "tst")]
        standard = (x - x[rows[0]].mean(axis=0)) / x[rows[0]].std(axis=0)
        train, test = ((standard[chosen], y[chosen], task[chosen]) for chosen in rows)
        parts.append((train, test))
    return parts


def half_width(model: MultitaskRegressor, train: Part, folds: KFold | GroupKFold) -> float:
    """Of a conformal interval of one width, from folds fitted with the model's settings."""
    names = "lam", "k", "a", "bias_ridge", "intercept_ridge"
    fixed, misses = MultitaskRegressor(**{n: getattr(model, f"{n}_") for n in names}), []
    for rows in folds.split(*train):
        inner, held = (tuple(part[chosen] for part in train) for chosen in rows)
        misses.append(np.abs(held[1] - fixed.fit(*inner).predict(held[0], held[2])))
    return float(np.quantile(np.concatenate(misses), LEVEL))


def tested_intervals(number: int, train: Part, test: Part) -> pd.DataFrame:
    """A line for each test student. A tenth of the schools have no training students left."""
    schools = np.unique(train[2])
    train = tuple(part[~np.isin(train[2], schools[number::10])] for part in train)
    model, counts = MultitaskRegressor().fit(*train), pd.Series(train[2]).value_counts()
    groups = pd.qcut(counts, 4, [f"quarter {n + 1}" for n in range(4)]).astype(str)
    table = pd.DataFrame(
        {"value": test[1], "group": groups.reindex(test[2]).fillna("unseen").array}
    )
    table["low"], table["high"] = model.predict_interval(test[0], test[2], LEVEL)
    table["prediction"] = model.predict(test[0], test[2])
    widths = (
        half_width(model, train, folds)
        for folds in (GroupKFold(5), KFold(10, shuffle=True, random_state=0))
    )
    return table.assign(half=np.where(table.group == "unseen", *widths))


def intervals() -> bool:
    logging.getLogger("boxnorm").setLevel(logging.ERROR)  # of the unknown schools
    table = pd.concat(tested_intervals(n, *split) for n, split in enumerate(splits()))
    met = True
    for name, own in [("seen", table[table.group != "unseen"]), *table.groupby("group")]:
        covered = own.value.between(own.low, own.high).mean()
        ends = (own.low, own.high), (own.prediction - own.half, own.prediction + own.half)
        score, flat = (interval_score(own.value, *pair, LEVEL) for pair in ends)
        claim = f"{name}: {covered:.1%} covered; score {score:.2f}, and {flat:.2f} with one width"
        is_whole = name == "seen"
        is_calibrated = abs(covered - LEVEL) <= (0.02 if is_whole else 0.05)
        met &= judge(claim, is_calibrated and (score < flat or not is_whole))
    return met


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--intervals", action="store_true")
    args = parser.parse_args()
    describe_machine()
    if args.intervals:
        return intervals()
    models = {"boxnorm": ours, "ridge per school": ridge_per_school, "pooled ridge": pooled_ridge}
    models |= {"mixed effects": mixed_effects} if find_spec("statsmodels") else {}
    results = np.empty((10, len(models), 2))
    for number, (train, test) in enumerate(splits()):
        for n, model in enumerate(models.values()):
            seconds, predictions = timed(model, train, test)
            results[number, n] = np.sqrt(np.mean((predictions - test[1]) ** 2)), seconds
    behind = results[:, :, 0] - results[:, :1, 0]
    for n, name in enumerate(models):
        rmse, seconds = results[:, n].mean(axis=0)
        margin = f"{behind[:, n].mean():+.3f} ± {behind[:, n].std(ddof=1) / 10**0.5:.3f}"
        print(f"{name:18}RMSE {rmse:6.3f}  minus boxnorm {margin}  {seconds:.1f} s")
    lead = behind[:, 1:3].mean(axis=0).min()
    met = judge(f"defaults beat both ridges by {lead:.3f}", lead >= 0.3, "at least 0.3")
    if "mixed effects" not in models:
        skip("mixed effects", "statsmodels is not installed")
        return met
    lead = behind[:, 3].mean()
    return judge(f"mixed effects are {lead:+.3f} off", lead >= -0.01, "at least -0.01") and met


if __name__ == "__main__":
    sys.exit(not main())
