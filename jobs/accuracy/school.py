"""The School data's ten splits: defaults beside ridge regressions and a mixed-effects model.

    python -m jobs.accuracy.school        the mixed-effects model needs statsmodels

Every ridge is tuned by five-fold validation on the training students, with standardised features.
"""

import sys
import warnings
from importlib.util import find_spec

import numpy as np
from scipy.io import loadmat
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold

from boxnorm import MultitaskRegressor
from jobs.harness import data_path, describe_machine, judge, school, timed

ALPHAS = np.geomspace(0.01, 1000, 11)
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


def main() -> bool:
    describe_machine()
    x, y, task = school()
    models = {"boxnorm": ours, "ridge per school": ridge_per_school, "pooled ridge": pooled_ridge}
    models |= {"mixed effects": mixed_effects} if find_spec("statsmodels") else {}
    results = np.empty((10, len(models), 2))
    for number in range(10):
        split = loadmat(data_path(f"school/splits/school_{number + 1}_indexes.mat"))
        rows = [split[name].ravel().astype(int) - 1 for name in ("tr", "tst")]
        standard = (x - x[rows[0]].mean(axis=0)) / x[rows[0]].std(axis=0)
        train, test = ((standard[chosen], y[chosen], task[chosen]) for chosen in rows)
        for n, model in enumerate(models.values()):
            seconds, predictions = timed(model, train, test)
            results[number, n] = np.sqrt(np.mean((predictions - test[1]) ** 2)), seconds
    behind = results[:, :, 0] - results[:, :1, 0]
    for n, name in enumerate(models):
        rmse, seconds = results[:, n].mean(axis=0)
        margin = f"{behind[:, n].mean():+.3f} ± {behind[:, n].std(ddof=1) / 10**0.5:.3f}"
        print(f"{name:18}RMSE {rmse:6.3f}  minus boxnorm {margin}  {seconds:.1f} s")
    return judge("defaults beat both ridges", bool(behind[:, 1:3].mean(axis=0).min() > 0))


if __name__ == "__main__":
    sys.exit(not main())
