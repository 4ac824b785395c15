"""Hard synthetic problems for the multitask, linear and imputing estimators' defaults.

    python -m jobs.accuracy.hard_supervised [WORD]    five seeds of each family that WORD names

Each of `FAMILIES` takes a seed, makes one problem and runs one default fit. It returns the test
errors of "boxnorm" and of simple baselines, and whether the fit's certificate, if it has one,
agrees with a dense computation that shares no code with the package.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.special import entr, expit
from sklearn.linear_model import LogisticRegression, RidgeCV

from boxnorm import Imputer, KSupportRegressor, MultitaskClassifier, MultitaskRegressor

Array = np.ndarray
Result = tuple[dict[str, float], bool]

ALPHAS = np.geomspace(1e-6, 1e4, 21)
TESTED = 2000  # examples
SLACK = 1e-6  # of an objective, for the rounding of the dense computations


@dataclass(frozen=True)
class Examples:
    x: Array
    y: Array
    task: Array
    weights: Array


def rmse(predictions: Array | float, truth: Array) -> float:
    return float(np.sqrt(np.mean((predictions - truth) ** 2)))


# Problems


def related_tasks(
    seed: int,
    tasks: int = 30,
    features: int = 8,
    examples: int = 20,
    snr: float = 5.0,
    offsets: float = 1.0,
    scales: float = 1.0,
    shifts: float = 0.0,
    weights: str = "equal",
    uneven_counts: bool = False,
    unseen: int = 0,
    nonzero: int | None = None,
    classify: bool = False,
) -> tuple[Examples, Examples]:
    """(training, test). Tasks differ from a shared one in two directions, and the signal's sd is 1.

    `offsets` is the sd of the intercepts, and `shifts` that of each task's mean features. The
    features' units run from 1 to `scales`. `unseen` more tasks are only tested on.
    """
    rng = np.random.default_rng(seed)
    counts = np.full(tasks, examples)
    if uneven_counts:
        counts = np.ceil(examples / 4 * rng.lognormal(0, 1.6, tasks)).astype(int).clip(max=400)
    total, size = tasks + unseen, counts.sum()
    task = np.append(np.repeat(np.arange(tasks), counts), rng.integers(total, size=TESTED))
    w = rng.normal(size=features) + rng.normal(size=(total, 2)) @ rng.normal(0, 0.5, (2, features))
    w[:, nonzero or features :] = 0
    x = rng.normal(size=(len(task), features)) + 0.5 * rng.normal(size=(len(task), 1))
    w /= np.sqrt(np.mean(np.sum(x * w[task], axis=1) ** 2))
    x += shifts * rng.normal(size=(total, features))[task]
    signal = np.sum(x * w[task], axis=1)
    intercepts = offsets * rng.normal(size=total)[task]

    c = np.ones(len(task))
    if weights == "precisions":
        c[:size] = rng.lognormal(0, 2, size)
    y = signal + intercepts + rng.normal(size=len(task)) / (snr * np.sqrt(c))
    if classify:
        y = (rng.random(len(task)) < expit(snr * signal + intercepts)).astype(float)
    if weights == "one heavy":
        c[rng.integers(size)] = 1e6
    if weights == "tiny":
        c *= 1e-6
    x *= np.geomspace(1, scales, features)
    training, test = (
        Examples(x[at], y[at], task[at], c[at]) for at in (np.s_[:size], np.s_[size:])
    )
    return training, test


def holed_table(
    seed: int,
    rows: int = 200,
    columns: int = 10,
    rank: int = 3,
    snr: float = 5.0,
    offsets: float = 0.0,
    scales: float = 1.0,
    row_factor: float = 0.0,
    uneven_counts: bool = False,
    skewed: bool = False,
) -> tuple[Array, Array]:
    """(the table, the same with holes). `row_factor` is the sd of a factor in every column."""
    rng = np.random.default_rng(seed)
    table = rng.normal(size=(rows, rank)) @ rng.normal(size=(rank, columns)) / rank**0.5
    table += row_factor * rng.normal(size=(rows, 1)) + rng.normal(size=table.shape) / snr
    if skewed:
        table = np.exp(table / 2)
    table = (table + offsets * rng.normal(size=columns)) * np.geomspace(1, scales, columns)
    shares = np.linspace(0.02, 0.85, columns) if uneven_counts else 0.2
    holes = rng.random(table.shape) < shares
    holes[:3] = False
    return table, np.where(holes, np.nan, table)


# Baselines


def ridge(x: Array, y: Array, weights: Array, asked: Array) -> Array:
    """On standardised features, with its strength chosen by leaving one out."""
    if len(y) < 3:
        return np.full(len(asked), y.mean())
    mean, scale = x.mean(axis=0), np.where(x.std(axis=0) > 0, x.std(axis=0), 1)
    fitted = RidgeCV(ALPHAS).fit((x - mean) / scale, y, weights / np.median(weights))
    return fitted.predict((asked - mean) / scale)


def regression_baselines(train: Examples, test: Examples) -> dict[str, Array]:
    means = np.full(len(test.y), train.y.mean())
    pooled = ridge(train.x, train.y, train.weights, test.x)
    by_task, x, y = pooled.copy(), train.x.copy(), train.y.copy()
    asked = test.x - train.x.mean(axis=0)
    for task in np.unique(train.task):
        own, tested = train.task == task, test.task == task
        centre, level = (np.average(v[own], 0, train.weights[own]) for v in (train.x, train.y))
        x[own], y[own] = x[own] - centre, y[own] - level
        asked[tested], means[tested] = test.x[tested] - centre, level
        if tested.any():
            by_task[tested] = ridge(train.x[own], train.y[own], train.weights[own], test.x[tested])
    return {
        "mean": np.full(len(test.y), train.y.mean()),
        "task means": means,
        "pooled ridge": pooled,
        "pooled ridge, centred by task": means + ridge(x, y, train.weights, asked),
        "ridge for each task": by_task,
    }


def classification_baselines(train: Examples, test: Examples) -> dict[str, Array]:
    """Probabilities of the class 1."""
    mean, scale = train.x.mean(axis=0), train.x.std(axis=0)
    tasks = np.arange(max(train.task.max(), test.task.max()) + 1)
    rates = (np.bincount(train.task, train.y, len(tasks)) + 0.5) / (
        np.bincount(train.task, minlength=len(tasks)) + 1
    )

    def logistic(dummy: float) -> Array:
        x, asked = (
            np.column_stack([(part.x - mean) / scale, dummy * (part.task[:, None] == tasks)])
            for part in (train, test)
        )
        return LogisticRegression(max_iter=1000).fit(x, train.y).predict_proba(asked)[:, 1]

    return {
        "task means": rates[test.task],
        "pooled logistic": logistic(0.0),
        "pooled logistic with intercepts": logistic(3.0),
    }


def ridge_imputed(holed: Array) -> Array:
    """From the columns' means, three rounds of regressing each column on the others."""
    holes = np.isnan(holed)
    filled = np.where(holes, np.nanmean(holed, axis=0), holed)
    for _ in range(3):
        for n in np.flatnonzero(holes.any(axis=0)):
            others, known = np.delete(filled, n, axis=1), ~holes[:, n]
            weights = np.ones(known.sum())
            filled[~known, n] = ridge(others[known], holed[known, n], weights, others[~known])
    return filled


# Dense checks of the certificates, for the box norm with b = 1


def box_weights(s: Array, k: float, a: float) -> Array:
    """The theta in [a, 1], with sum (theta - a) <= k (1 - a), that minimises sum s^2 / theta."""
    low, high = -300.0, 300.0
    for _ in range(64):
        middle = (low + high) / 2
        spent = np.sum(np.clip(s * np.exp(middle), a, 1) - a)
        low, high = (low, middle) if spent > k * (1 - a) else (middle, high)
    return np.clip(s * np.exp(low), a, 1)


def squared_box(s: Array, k: float, a: float) -> float:
    s = s[s > 0]
    return float(np.sum(s**2 / box_weights(s, k, a)))


def squared_dual_box(s: Array, k: float, a: float) -> float:
    theta = a + (1 - a) * np.clip(k - np.arange(len(s)), 0, 1)
    return float(theta @ np.sort(s)[::-1] ** 2)


def agrees(model: Any, objective: float, dual: float) -> bool:
    """Whether the stated objective is the true one, and the stated gap is no less than the true."""
    is_true = abs(model.objective_ / objective - 1) <= SLACK + model.gap_ / 10
    return bool(is_true and 1 - dual / objective <= 1.1 * model.gap_ + SLACK)


def standardised(train: Examples) -> tuple[Array, Array, Array]:
    """The features, and their weighted means and standard deviations."""
    mean = np.average(train.x, 0, train.weights)
    scale = np.sqrt(np.average((train.x - mean) ** 2, 0, train.weights))
    return (train.x - mean) / scale, mean, scale


def multitask_certificate_holds(model: Any, train: Examples) -> bool:
    (z, mean, scale), c, y = standardised(train), train.weights, train.y
    lam, shape = model.lam_, (model.k_, model.a_)
    classify = isinstance(model, MultitaskClassifier)
    least = 1e-6 if classify else 0.0
    mean_ridge, intercept_ridge = max(model.bias_ridge_, least), max(model.intercept_ridge_, least)
    w, intercepts = model.coef_ * scale, model.intercept_ + model.coef_ @ mean
    shared, common = model._fit.model.mean, model._fit.model.common_intercept
    scores = np.sum(z * w[train.task], axis=1) + intercepts[train.task]
    objective = (
        lam * squared_box(np.linalg.svd(w - shared, compute_uv=False), *shape)
        + mean_ridge * shared @ shared
        + intercept_ridge * np.sum((intercepts - common) ** 2)
        + least * common**2
    ) / 2

    residual = y - (expit(scores) if classify else scores)
    loss = c @ (np.logaddexp(0, (1 - 2 * y) * scores) if classify else residual**2 / 2)
    membership = (np.arange(len(w))[:, None] == train.task) * c
    totals = membership @ residual
    if not classify:
        # A tiny ridge magnifies the rounding in these sums, so move them to their ideal values.
        ideal = intercept_ridge * (intercepts - intercepts.mean())
        residual += ((ideal - totals) / membership.sum(axis=1))[train.task]
        totals = ideal
    m = membership @ (residual[:, None] * z)
    conjugates = (
        squared_dual_box(np.linalg.svd(m, compute_uv=False), *shape) / lam
        + np.sum(m.sum(axis=0) ** 2) / mean_ridge
        + totals @ totals / (intercept_ridge or np.inf)
    )
    if classify:
        entropy = c @ (entr(np.abs(residual)) + entr(1 - np.abs(residual)))
        return agrees(
            model, objective + loss, entropy - (conjugates + totals.sum() ** 2 / least) / 2
        )
    squares, slope = c @ residual**2, c @ (residual * (y - common))
    return agrees(model, objective + loss, slope**2 / (2 * (squares + conjugates)))


def vector_certificate_holds(model: Any, train: Examples) -> bool:
    (z, _, scale), c = standardised(train), train.weights
    residual = train.y - model.predict(train.x)
    squares, slope = c @ residual**2, c @ (residual * (train.y - np.average(train.y, 0, c)))
    penalty = model.lam_ * squared_box(np.abs(model.coef_ * scale), model.k_, 0)
    conjugate = squared_dual_box(np.abs(c * residual @ z), model.k_, 0) / model.lam_
    return agrees(model, (squares + penalty) / 2, slope**2 / (2 * (squares + conjugate)))


# Families


def is_certified(model: Any) -> bool:
    return model.stop_reason_ == "gap"


def multitask(seed: int, **problem: Any) -> Result:
    """A classifier's error is that of its probabilities."""
    train, test = related_tasks(seed, **problem)
    if problem.get("classify"):
        model = MultitaskClassifier().fit(train.x, train.y, train.task, train.weights)
        ours = model.predict_proba(test.x, test.task)[:, 1]
        others = classification_baselines(train, test)
    else:
        model = MultitaskRegressor().fit(train.x, train.y, train.task, train.weights)
        ours, others = model.predict(test.x, test.task), regression_baselines(train, test)
    errors = {name: rmse(guess, test.y) for name, guess in ({"boxnorm": ours} | others).items()}
    return errors, not is_certified(model) or multitask_certificate_holds(model, train)


def vector(seed: int, **problem: Any) -> Result:
    train, test = related_tasks(seed, tasks=1, **problem)
    model = KSupportRegressor().fit(train.x, train.y, train.weights)
    errors = {
        "boxnorm": rmse(model.predict(test.x), test.y),
        "mean": rmse(train.y.mean(), test.y),
        "ridge": rmse(ridge(train.x, train.y, train.weights, test.x), test.y),
    }
    return errors, not is_certified(model) or vector_certificate_holds(model, train)


def imputation(seed: int, **problem: Any) -> Result:
    """Errors are in the columns' standard deviations."""
    table, holed = holed_table(seed, **problem)
    model = Imputer().fit(holed)
    fills = {
        "boxnorm": model.transform(holed),
        "column means": np.nanmean(holed, axis=0),
        "ridge imputer": ridge_imputed(holed),
    }
    errors = {
        name: rmse(0.0, ((filled - table) / table.std(axis=0))[np.isnan(holed)])
        for name, filled in fills.items()
    }
    return errors, True  # its likelihood is not convex, so it claims no certificate


FAMILIES: dict[str, Callable[[int], Result]] = {
    "tasks, offsets of 1e4": partial(multitask, offsets=1e4),
    "tasks, scales to 1e4": partial(multitask, scales=1e4),
    "tasks, signal-to-noise 0.3": partial(multitask, snr=0.3),
    "tasks, signal-to-noise 1,000": partial(multitask, snr=1e3, offsets=1e3),
    "tasks, features far apart": partial(multitask, shifts=100),
    "tasks, uneven weights": partial(multitask, weights="precisions"),
    "tasks, one weight of 1e6": partial(multitask, weights="one heavy"),
    "tasks, weights of 1e-6": partial(multitask, weights="tiny"),
    "tasks, uneven counts and offsets": partial(multitask, uneven_counts=True, offsets=1e4),
    "tasks, tiny": partial(multitask, tasks=3, features=2, examples=5, snr=2),
    "tasks, many of two examples": partial(multitask, tasks=300, features=4, examples=2),
    "tasks, few and wide": partial(multitask, tasks=3, features=60, examples=25),
    "tasks, unseen": partial(multitask, unseen=30),
    "classes, offsets and scales": partial(multitask, classify=True, offsets=10, scales=1e4),
    "classes, weak signal": partial(multitask, classify=True, snr=0.3, uneven_counts=True),
    "classes, one weight of 1e6": partial(multitask, classify=True, weights="one heavy"),
    "vector, wide and sparse": partial(vector, features=150, examples=60, nonzero=5, scales=1e4),
    "vector, signal-to-noise 1,000": partial(vector, examples=100, snr=1e3, offsets=1e4),
    "vector, one weight of 1e6": partial(vector, features=20, examples=100, weights="one heavy"),
    "table, offsets and scales of 1e4": partial(imputation, offsets=1e4, scales=1e4),
    "table, signal-to-noise 0.3": partial(imputation, snr=0.3),
    "table, signal-to-noise 1,000": partial(imputation, snr=1e3),
    "table, a strong factor": partial(imputation, row_factor=1e3),
    "table, uneven counts": partial(imputation, uneven_counts=True),
    "table, skewed": partial(imputation, skewed=True),
    "table, tiny": partial(imputation, rows=12, columns=3, rank=1),
    "table, wide": partial(imputation, rows=15, columns=60),
    "table, tall": partial(imputation, rows=2000, columns=3, rank=1),
}


def main(word: str = "") -> bool:
    passed = True
    for name in (name for name in FAMILIES if word in name):
        errors, held = zip(*map(FAMILIES[name], range(5)), strict=True)
        means = {model: np.mean([each[model] for each in errors]) for model in errors[0]}
        ours = means.pop("boxnorm")
        best = min(means, key=means.__getitem__)
        print(f"{name:36}{ours:10.4g}{ours / means[best]:6.2f} of {best}; {sum(held)} of 5 hold")
        passed &= ours <= 1.1 * means[best] and all(held)
    return passed


if __name__ == "__main__":
    sys.exit(not main(*sys.argv[1:]))
