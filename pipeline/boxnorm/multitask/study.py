"""The answers to a conjoint study: part-worths, importances, and shares of a market."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from boxnorm.data.blocks import stacked
from boxnorm.data.cells import Floats
from boxnorm.data.schema import NONE, Schema
from boxnorm.errors import InputError
from boxnorm.linalg.factors import Array, reciprocal
from boxnorm.losses.choice import ConditionalLogit
from boxnorm.metrics.intervals import check_level
from boxnorm.multitask.solving.examples import Examples
from boxnorm.multitask.solving.posterior import (
    MEAN_RIDGE,
    PosteriorSums,
    Prior,
    Quadratics,
    times,
)

if TYPE_CHECKING:
    from boxnorm.multitask.model import TaskModel

Attributes = Mapping[str, Sequence[str]]  # the columns that make up each named attribute

INTERCEPT = "(intercept)"
MOST_FEATURES, MOST_NUMBERS = 400, 50_000_000  # of the tasks' covariances
EM_STEPS = 40
NOISE_SHARE = 0.02  # for ratings, the unit of the prior's variance, as a share of the noise's
DRAWS = 1000
MOST_PLOTTED, PLOTTED = 60, (0.1, 0.25, 0.5, 0.75, 0.9)  # features, and quantiles


@dataclass(frozen=True)
class Posteriors:
    """Of the tasks that have examples, which `rows` lists, on the model's coefficients and any
    intercept. `covariances` are for a known prior, and `mean_covariance` is that of its mean."""

    rows: Array
    prior: Prior
    means: Array
    covariances: Array
    mean_covariance: Array

    @classmethod
    def of(cls, model: "TaskModel") -> "Posteriors":
        """A convex fit has no posterior of its own, so a prior is fitted to its examples here."""
        size = model.weights.shape[1] + model.design.has_intercept
        if model.design.contrasts is not None:
            raise InputError("a study has ratings, choices or two classes, and not many classes")
        if size > MOST_FEATURES or len(model.ids) * size**2 > MOST_NUMBERS:
            raise InputError(
                f"{len(model.ids):,} tasks with {size:,} features are too many for standard errors"
            )
        blocks = [source.load() for source in model.training_data().blocks]
        rows = np.flatnonzero(np.concatenate([np.diff(block.indptr) for block in blocks]))
        if model.roots is None:
            return fitted_posteriors(model, model.design.examples(stacked(blocks)), rows)
        covariances = model.roots @ model.roots.transpose(0, 2, 1)
        prior = Prior(model.mean, covariances[-1])
        return cls.under(prior, rows, model.weights[rows], covariances[rows])

    @classmethod
    def under(cls, prior: Prior, rows: Array, means: Array, covariances: Array) -> "Posteriors":
        information = PosteriorSums.of(prior, means, covariances).information(prior)
        mean_covariance = np.linalg.inv(information + MEAN_RIDGE * np.eye(len(prior.mean)))
        return cls(rows, prior, means, covariances, mean_covariance)

    def in_units(self, scale: Array, shift: Array) -> "Posteriors":
        """Those of scale * coefficients + shift."""
        both = np.outer(scale, scale)
        prior = Prior(self.prior.mean * scale + shift, self.prior.covariance * both)
        spreads = self.covariances * both, self.mean_covariance * both
        return Posteriors(self.rows, prior, self.means * scale + shift, *spreads)

    @property
    def gains(self) -> Array:
        """How each task's posterior mean moves with the prior's mean, C S^-1."""
        return self.covariances @ self.prior.precision


def fitted_posteriors(model: "TaskModel", examples: Examples, rows: Array) -> Posteriors:
    """EM on each task's quadratic expansion about the model, in units of the data's own spread."""
    size, is_rated = model.weights.shape[1] + examples.has_intercept, examples.loss.is_quadratic
    c, y = examples.c, np.clip(examples.y, *model.usual_values) if model.delta else examples.y
    shift, unit = np.zeros(examples.x.shape[1]), 1.0
    if is_rated:
        shift[-1] = np.average(y, weights=c) if examples.has_intercept else 0.0
        unit = np.sqrt(np.average((y - shift[-1]) ** 2, weights=c)) or 1.0
        c, y = c / c.mean(), (y - shift[-1]) / unit
    lengths = np.sqrt(np.average(examples.x**2, axis=0, weights=c))
    lengths[lengths == 0] = 1.0
    scale = unit / lengths
    start = (np.column_stack([model.weights, model.intercepts])[:-1] - shift) / scale
    whole = Quadratics.at(replace(examples, x=examples.x / lengths, y=y, c=c), start)
    hessians, slopes = whole.hessians[rows, :size, :size], whole.slopes[rows, :size]

    noise = 0.5 if is_rated else 1.0
    prior = Prior(start[rows, :size].mean(axis=0), np.eye(size) / size)
    for _ in range(EM_STEPS):
        means, covariances = Quadratics(hessians / noise, slopes / noise).posteriors(prior)
        used, sums = prior, PosteriorSums.of(prior, means, covariances)
        prior = sums.better_prior(prior, MEAN_RIDGE, NOISE_SHARE * noise if is_rated else 1.0)
        if is_rated:
            misfit = c @ y**2 + np.vdot(means, times(hessians, means) - 2 * slopes)
            noise = max((misfit + np.vdot(hessians, covariances)) / len(y), 1e-8)
    return Posteriors.under(used, rows, means, covariances).in_units(scale[:size], shift[:size])


def column_spans(schema: Schema) -> dict[str, Array]:
    """The features of each column."""
    ends = np.cumsum([len(levels or [None]) for _, levels in schema.columns])
    spans = np.split(np.arange(ends[-1]), ends[:-1])
    return {name: span for (name, _), span in zip(schema.columns, spans, strict=True)}


def part_worth_map(model: "TaskModel") -> tuple[list[str], Array]:
    """The names of the part-worths, and the matrix that gives them from a task's coefficients.

    They are in the features' own units. Only differences between a category's levels are known, so
    the levels are centred, and their mean moves to the intercept or away from "none".
    """
    if model.map.kernel or model.design.contrasts is not None:
        raise InputError("a model with a kernel or with many classes has no part-worths")
    names, matrix = model.schema.names, np.diag(1 / model.map.scale)
    if model.design.has_intercept:
        names, matrix = [*names, INTERCEPT], np.pad(matrix, (0, 1))
        matrix[-1] = np.append(-model.map.shift / model.map.scale, 1.0)
    spans = column_spans(model.schema)
    for span in (spans[name] for name, levels in model.schema.columns if levels):
        mean = matrix[span].mean(axis=0)
        matrix[span] -= mean
        if model.schema.have_none:
            matrix[names.index(NONE)] -= mean
        elif model.design.has_intercept:
            matrix[-1] += mean
    return names, matrix


def own_coefficients(model: "TaskModel") -> Array:
    """Each task's, with any intercept last."""
    both = np.column_stack([model.weights, model.intercepts])[:-1]
    return both if model.design.has_intercept else both[:, :-1]


def part_worths(model: "TaskModel", by_task: bool) -> pd.DataFrame:
    """A standard error is the root of the expected squared error, so it counts shrinkage too."""
    names, matrix = part_worth_map(model)
    known, index = model.posteriors, pd.Index(names, name="feature")
    estimates = own_coefficients(model)[known.rows] @ matrix.T

    def variances(covariance: Array) -> Array:
        return np.maximum(np.sum(matrix @ covariance * matrix, axis=-1), 0.0)

    if by_task:
        shared = known.gains @ known.mean_covariance @ known.gains.transpose(0, 2, 1)
        squares = variances(known.covariances + shared) + (estimates - known.means @ matrix.T) ** 2
        columns = {"part_worth": estimates.ravel(), "std_error": np.sqrt(squares).ravel()}
        tasks = pd.Index(model.ids.labels[known.rows], name="task")
        return pd.DataFrame(columns, pd.MultiIndex.from_product([tasks, index]))
    mean = estimates.mean(axis=0)
    squares = variances(known.mean_covariance) + (mean - matrix @ known.prior.mean) ** 2
    spread = np.sqrt(variances(known.prior.covariance))
    return pd.DataFrame({"part_worth": mean, "std_error": np.sqrt(squares), "std": spread}, index)


def attribute_levels(
    schema: Schema, lines: Floats, attributes: Attributes
) -> dict[str, tuple[Array, Array]]:
    """Each attribute's features, and the distinct values that they take on these `lines`."""
    spans, owner = column_spans(schema), {}
    for name, columns in attributes.items():
        if isinstance(columns, str) or not len(columns):
            raise InputError(f"the attribute {name!r} needs a list of columns")
        if name in spans and name not in columns:
            raise InputError(f"the attribute {name!r} has the name of another column")
        for column in columns:
            if column not in spans or column in owner:
                cause = "is in two attributes" if column in owner else "is not one of the model's"
                raise InputError(f"the column {column!r} {cause}")
            owner[column] = name
    if schema.choice_set:  # "none" is no level of any attribute
        lines = lines[lines[:, : len(schema.names) - schema.have_none].any(axis=1)]
    features: dict[str, list[int]] = {}
    for column, span in spans.items():
        features.setdefault(owner.get(column, column), []).extend(span)
    return {
        name: (np.array(own), np.unique(lines[:, own], axis=0)) for name, own in features.items()
    }


def importances(model: "TaskModel", lines: Floats, attributes: Attributes) -> pd.DataFrame:
    """For each task, each attribute's range of utility as a share of the sum of the ranges."""
    worths = own_coefficients(model) @ part_worth_map(model)[1].T
    ranges = {}
    for name, (features, levels) in attribute_levels(model.schema, lines, attributes).items():
        if len(features) == 1:
            levels = levels[[0, -1]]
        ranges[name] = np.ptp(worths[:, features] @ levels.T, axis=1)
    table = pd.DataFrame(ranges, pd.Index(model.ids.labels, name="task"))
    return table.mul(reciprocal(table.to_numpy().sum(axis=1)), axis=0)


def importance_table(model: "TaskModel", attributes: Attributes, by_task: bool) -> pd.DataFrame:
    cells = model.training_data().cells()
    assert cells.features is not None
    table = importances(model, model.design.fill(cells.features), attributes)
    table = table.iloc[np.unique(cells.rows)]
    if by_task:
        return table
    return pd.DataFrame({"importance": table.mean(), "std": table.std(ddof=0)}).rename_axis(
        "attribute"
    )


def portrait(model: "TaskModel") -> dict[str, object]:
    """For a report: the tasks' deciles and quartiles of each part-worth and importance."""
    if len(model.schema.names) > MOST_PLOTTED:
        return {}
    names, matrix = part_worth_map(model)
    worths = pd.DataFrame(own_coefficients(model) @ matrix.T, columns=names)
    tables = {"part_worths": worths.iloc[:, : len(model.schema.names)]}
    lines = model.training_data().blocks[0].load().features
    if lines is not None and len(lines := lines[~np.isnan(lines).any(axis=1)]) and lines.any():
        tables["importances"] = importances(model, lines, {})
    return {
        name: {column: np.quantile(table[column], PLOTTED).tolist() for column in table}
        for name, table in tables.items()
    }


def shares(model: "TaskModel", features: Floats, level: float) -> pd.DataFrame:
    """The mean over the tasks of each profile's chance of being chosen, or of being rated highest.

    The interval is for the population that the tasks are a sample of. Each draw moves the prior's
    mean, draws every task from its posterior, and weighs the tasks as a Bayesian bootstrap does.
    """
    check_level(level)
    if len(features) < 2:
        raise InputError("a market needs two or more profiles")
    known, rng, x = model.posteriors, np.random.default_rng(0), model.design.features(features)
    choose = (
        ConditionalLogit(np.array([0, len(x)])).predict if model.loss == "choice" else first_choices
    )
    (n_tasks, size), width = known.means.shape, x.shape[1]
    own = x @ np.linalg.cholesky(known.covariances)[:, :width]
    shared = x @ (known.gains @ np.linalg.cholesky(known.mean_covariance))[:, :width]
    expected, drawn = known.means[:, :width] @ x.T, np.empty((DRAWS, len(x)))
    for draw in drawn:
        scores = expected + times(own, rng.standard_normal((n_tasks, size)))
        scores += shared @ rng.standard_normal(size)
        draw[:] = rng.dirichlet(np.ones(n_tasks)) @ choose(scores.T).T
    share = drawn.mean(axis=0)
    if model.loss == "choice":
        sets, lines = np.arange(n_tasks + 1) * len(x), np.tile(x, (n_tasks, 1))
        chances = model.chances_of(known.rows.repeat(len(x)), sets, lines)
        share = chances.reshape(n_tasks, -1).mean(axis=0)
    ends = np.quantile(drawn - drawn.mean(axis=0), [(1 - level) / 2, (1 + level) / 2], axis=0)
    low, high = np.clip(share + ends, 0.0, 1.0)
    index = pd.RangeIndex(1, len(x) + 1, name="profile")
    return pd.DataFrame({"share": share, "low": low, "high": high}, index)


def first_choices(scores: Array) -> Array:
    """For (profiles, tasks): 1 for each task's best profile, which equal ones share."""
    best = scores >= scores.max(axis=0) - 1e-12 * np.abs(scores).max(axis=0)
    return best / best.sum(axis=0)
