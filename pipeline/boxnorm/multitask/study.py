"""The answers to a conjoint study: part-worths, importances, and shares of a market."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import expit, logit, stdtrit

from boxnorm.data.blocks import stacked
from boxnorm.data.cells import Features, Floats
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
    normal_draws,
    times,
)
from boxnorm.multitask.solving.training import MAX_SHORT_SIDE

if TYPE_CHECKING:
    from boxnorm.multitask.model import TaskModel

log = logging.getLogger("boxnorm")

Attributes = Mapping[str, Sequence[str]]  # the columns that make up each named attribute

INTERCEPT = "(intercept)"
MOST_FEATURES, MOST_NUMBERS = 400, 50_000_000  # of the tasks' covariances
EM_STEPS = 40
DRAWS = 256  # of each task's posterior, for first choices
BOOTSTRAP_STEPS, BOOTSTRAP_WORK = 5, 1e9  # EM steps in a replicate; tasks x features^3 in all
MOST_PLOTTED, PLOTTED = 60, (0.1, 0.25, 0.5, 0.75, 0.9)  # features, and quantiles


@dataclass(frozen=True)
class Posteriors:
    """Of the tasks that have examples, which `rows` lists. They are in units in which the model's
    coefficients, and then any intercept, are scale * w + shift. `unit` is as for `better_prior`."""

    rows: Array
    quadratics: Quadratics
    prior: Prior
    scale: Array
    shift: Array
    unit: float = 1.0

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
        block = stacked([source.load() for source in model.training_data().blocks])
        rows = np.flatnonzero(np.diff(block.indptr))
        if model.roots is None:
            return fitted_posteriors(model, model.design.examples(block), rows)
        covariances = model.roots @ model.roots.transpose(0, 2, 1)
        prior, precisions = Prior(model.mean, covariances[-1]), np.linalg.inv(covariances[rows])
        slopes = times(precisions, model.weights[rows]) - prior.precision @ prior.mean
        quadratics = Quadratics(precisions - prior.precision, slopes)
        return cls(rows, quadratics, prior, np.ones(size), np.zeros(size))

    def refitted(self, weights: Array) -> Prior:
        """About the prior that tasks of these weights would give."""
        prior = self.prior
        for _ in range(BOOTSTRAP_STEPS):
            sums = PosteriorSums.of(prior, *self.quadratics.posteriors(prior), weights)
            prior = sums.better_prior(prior, MEAN_RIDGE, self.unit)
        return prior


def fitted_posteriors(model: "TaskModel", examples: Examples, rows: Array) -> Posteriors:
    """EM on each task's quadratic expansion about the model, in units of the data's own spread."""
    size, is_rated = model.weights.shape[1] + examples.has_intercept, examples.loss.is_quadratic
    c, y = examples.c, np.clip(examples.y, *model.usual_values) if model.delta else examples.y
    shift, unit = np.zeros(examples.x.shape[1]), 1.0
    if is_rated:
        shift[-1] = np.average(y, weights=c) if examples.has_intercept else 0.0
        unit = np.sqrt(np.average((y - shift[-1]) ** 2, weights=c)) or 1.0
        c, y = c / c.mean(), (y - shift[-1]) / unit
    lengths = np.sqrt(np.average(examples.dense**2, axis=0, weights=c))
    lengths[lengths == 0] = 1.0
    scale = unit / lengths
    start = (np.column_stack([model.weights, model.intercepts])[:-1] - shift) / scale
    whole = Quadratics.at(replace(examples, x=examples.dense / lengths, y=y, c=c), start)
    hessians, slopes = whole.hessians[rows, :size, :size], whole.slopes[rows, :size]

    noise = 0.5 if is_rated else 1.0
    prior = Prior(start[rows, :size].mean(axis=0), np.eye(size) / size)
    for _ in range(EM_STEPS):
        means, covariances = Quadratics(hessians / noise, slopes / noise).posteriors(prior)
        sums, floor = PosteriorSums.of(prior, means, covariances), noise / size if is_rated else 1.0
        prior = sums.better_prior(prior, MEAN_RIDGE, floor)
        if is_rated:
            misfit = c @ y**2 + np.vdot(means, times(hessians, means) - 2 * slopes)
            noise = max((misfit + np.vdot(hessians, covariances)) / len(y), 1e-8)
    quadratics = Quadratics(hessians / noise, slopes / noise)
    return Posteriors(rows, quadratics, prior, scale[:size], shift[:size], floor)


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
    if (size := len(model.map.scale)) > MAX_SHORT_SIDE:
        raise InputError(f"{size:,} features are too many for part-worths; see coefficients()")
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
    shift, matrix, prior = matrix @ known.shift, matrix * known.scale, known.prior
    means, covariances = known.quadratics.posteriors(prior)
    information = PosteriorSums.of(prior, means, covariances).information(prior)
    of_mean = np.linalg.inv(information + MEAN_RIDGE * np.eye(len(information)))

    def variances(covariance: Array) -> Array:
        return np.maximum(np.sum(matrix @ covariance * matrix, axis=-1), 0.0)

    if by_task:
        gains = covariances @ prior.precision  # how a task's posterior moves with the prior's mean
        squares = variances(covariances + gains @ of_mean @ gains.transpose(0, 2, 1))
        squares += (estimates - means @ matrix.T - shift) ** 2
        columns = {"part_worth": estimates.ravel(), "std_error": np.sqrt(squares).ravel()}
        tasks = pd.Index(model.ids.labels[known.rows], name="task")
        return pd.DataFrame(columns, pd.MultiIndex.from_product([tasks, index]))
    mean, spread = estimates.mean(axis=0), np.sqrt(variances(prior.covariance))
    squares = variances(of_mean) + (mean - matrix @ prior.mean - shift) ** 2
    return pd.DataFrame({"part_worth": mean, "std_error": np.sqrt(squares), "std": spread}, index)


def products(schema: Schema, lines: Floats) -> Floats:
    """The lines other than "none", which is no level of any attribute."""
    if not schema.choice_set:
        return lines
    return lines[lines[:, : len(schema.names) - schema.have_none].any(axis=1)]


def dense_columns(lines: Features, columns: Array | list[int]) -> Floats:
    return lines[:, columns] if isinstance(lines, np.ndarray) else lines[:, columns].toarray()


def likely_attributes(schema: Schema, lines: Features) -> list[list[str]]:
    """Runs of columns of 0 and 1, of which no line has two: one attribute's levels, it seems."""
    runs: list[list[str]] = [[]]
    taken = np.zeros(lines.shape[0], bool)
    for name, span in column_spans(schema).items():
        column = dense_columns(lines, span[:1])[:, 0]
        is_flag = len(span) == 1 and column.any() and np.isin(column, (0, 1)).all()
        if not is_flag or column[taken].any():
            runs, taken = [*runs, []], np.zeros_like(taken)
        if is_flag:
            runs[-1].append(name)
            taken |= column == 1
    return [run for run in runs if len(run) > 1]


def attribute_levels(
    schema: Schema, lines: Features, attributes: Attributes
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
    lines = products(schema, lines)
    features: dict[str, list[int]] = {}
    for column, span in spans.items():
        features.setdefault(owner.get(column, column), []).extend(span)
    return {
        name: (np.array(own), np.unique(dense_columns(lines, own), axis=0))
        for name, own in features.items()
    }


def importances(model: "TaskModel", lines: Features, attributes: Attributes) -> pd.DataFrame:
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
    lines = cells.features
    assert lines is not None
    lines = lines.tocsc() if isinstance(lines, csr_array) else model.design.fill(lines)
    table = importances(model, lines, attributes).iloc[np.unique(cells.rows)]
    for run in likely_attributes(model.schema, lines):
        if set(run) <= set(table.columns) - set(attributes):
            log.warning(
                f"{', '.join(run)} each count as an attribute; if they are the levels of one, pass "
                f"--attribute NAME={','.join(run)} (in Python, `attributes`)"
            )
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
    assert lines is not None
    lines = lines.toarray() if isinstance(lines, csr_array) else lines
    if len(lines := products(model.schema, lines[~np.isnan(lines).any(axis=1)])):
        grouped = {" / ".join(run): run for run in likely_attributes(model.schema, lines)}
        tables["importances"] = importances(model, lines, grouped)
    return {
        name: {column: np.quantile(table[column], PLOTTED).tolist() for column in table}
        for name, table in tables.items()
    }


def shares(model: "TaskModel", features: Floats, level: float) -> pd.DataFrame:
    """The mean over the tasks of each profile's chance of being chosen, or of being rated highest.

    The interval is for the population that the tasks are a sample of. It comes from a Bayesian
    bootstrap of the tasks, in which the prior is fitted again, and is normal in the log odds.
    """
    check_level(level)
    if len(features) < 2:
        raise InputError("a market needs two or more profiles")
    warn_of_profiles(model, features)
    known, is_logit = model.posteriors, model.loss == "choice"
    x = np.asarray(model.design.features(features))
    n_tasks, size = known.quadratics.slopes.shape
    if n_tasks < 2:
        raise InputError("a market's shares need a model of two or more tasks")
    choose = ConditionalLogit(np.array([0, len(x)])).predict if is_logit else first_choices
    scaled = np.pad(x, ((0, 0), (0, size - x.shape[1]))) * known.scale  # an intercept cancels

    def chances(prior: Prior, draws: Array) -> Array:
        """(profiles, tasks)."""
        means, covariances = known.quadratics.posteriors(prior)
        scores = scaled @ (means[:, :, None] + np.linalg.cholesky(covariances) @ draws)
        chosen = choose(scores.transpose(1, 0, 2).reshape(len(x), -1))
        return chosen.reshape(len(x), n_tasks, -1).mean(axis=2)

    if is_logit:
        sets, lines = np.arange(n_tasks + 1) * len(x), np.tile(x, (n_tasks, 1))
        own = model.chances_of(known.rows.repeat(len(x)), sets, lines)
        share = own.reshape(n_tasks, -1).mean(axis=0)
    else:
        share = chances(known.prior, normal_draws(size, DRAWS)).mean(axis=1)
    count = int(np.clip(BOOTSTRAP_WORK / (n_tasks * size**3), 30, 100))
    replicates = [
        chances(known.refitted(n_tasks * weights), normal_draws(size, 32)) @ weights
        for weights in np.random.default_rng(0).dirichlet(np.ones(n_tasks), count)
    ]
    errors = np.std(replicates, axis=0, ddof=1) * reciprocal(share * (1 - share))
    reach = stdtrit(min(n_tasks, count) - 1, (1 + level) / 2) * errors
    unmet = 1 - ((1 - level) / 2) ** (1 / n_tasks)  # a share that a sample may well miss entirely
    low = np.minimum(expit(logit(share) - reach), 1 - unmet)
    high = np.maximum(expit(logit(share) + reach), unmet)
    index = pd.RangeIndex(1, len(x) + 1, name="profile")
    return pd.DataFrame({"share": share, "low": low, "high": high}, index)


def warn_of_profiles(model: "TaskModel", features: Floats) -> None:
    """Of missing numbers, and of those beyond the study's by more than its range."""
    names, missing = model.schema.names, np.argwhere(np.isnan(features))
    for line, feature in missing[:1]:
        more = f", like {len(missing) - 1:,} more blanks; write any 0 out" * (len(missing) > 1)
        log.warning(
            f"profile {line + 1} lacks {names[feature]!r}, which is filled from its other "
            f"features{more}"
        )
    seen = stacked([source.load() for source in model.training_data().blocks]).features
    if isinstance(seen, np.ndarray):
        low, high = np.fmin.reduce(seen), np.fmax.reduce(seen)
        is_far = np.abs(features - np.clip(features, low, high)) > high - low
        for line, feature in np.argwhere(is_far)[:1]:
            log.warning(
                f"profile {line + 1} has {names[feature]!r} at {features[line, feature]:g}, far "
                f"outside the study's {low[feature]:g} to {high[feature]:g}; check its unit"
            )


def first_choices(scores: Array) -> Array:
    """For (profiles, tasks): 1 for each task's best profile, which equal ones share."""
    best = scores >= scores.max(axis=0) - 1e-12 * np.abs(scores).max(axis=0)
    return best / best.sum(axis=0)
