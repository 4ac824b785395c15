"""Prediction intervals of a multitask regression.

A prediction f of task t at the features x has a standard deviation proportional to

    g(f) * sqrt(v_t * (1 + x' C_t x))

where C_t is the task's posterior covariance under the prior that the penalty stands for, v_t is the
task's noise beside the others', and the line g says how the residuals grow with the prediction.
Validation residuals give the quantiles, for each quarter of the tasks by count and for new tasks.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING

import numpy as np

from boxnorm.data.blocks import Dataset, owners, stacked, weights_of
from boxnorm.data.cells import Floats
from boxnorm.data.splits import VALIDATION, hold_out
from boxnorm.errors import InputError, NothingToTrainOn
from boxnorm.fitting.driver import fit_model
from boxnorm.fitting.problem import Inputs
from boxnorm.io.remarks import diverted
from boxnorm.linalg.factors import Array, reciprocal
from boxnorm.linalg.sparse_rows import Rows, row_squares
from boxnorm.metrics.intervals import Calibration
from boxnorm.multitask.solving.posterior import grams
from boxnorm.settings import TaskSettings
from boxnorm.storage.archive import Archive, ArchiveWriter

if TYPE_CHECKING:
    from boxnorm.multitask.model import TaskModel

MOST_AXES = 15  # of the prior, on which a posterior is kept in full; the rest get one variance
NEW_TASKS, N_GROUPS = 4, 5  # the groups before it are the quarters by count
ENOUGH = 20_000  # validation residuals
FOLDS, NEW_TASK_FOLDS = 10, 5
FEWEST = 10  # validation residuals, below which there are no intervals


@dataclass(frozen=True)
class Deviations:
    """The arrays by task end with an entry for a new one."""

    covariances: Array  # (tasks + 1, axes + 1, axes + 1), on the leading axes and the intercept
    rest: Array  # the variance in each of the other directions
    noise: Array  # v
    trend: Array  # g's slope, its value at 0, and its least value

    @classmethod
    def of(cls, model: "TaskModel", data: Dataset) -> "Deviations":
        block = stacked([source.load() for source in data.blocks])
        assert block.features is not None
        x, c = model.design.features(block.features), weights_of(block)
        indptr, n_rows = np.append(block.indptr, len(c)), len(block.indptr)
        task = owners(indptr)
        predictions = model.scores_of(task, x)
        y = np.clip(block.values, *model.usual_values) if model.delta else block.values
        residuals = (y - predictions) * np.sqrt(c)

        z, beyond = projected(model, x)
        own = np.var(model.intercepts) / (np.mean(residuals**2) or 1.0) + 1 / c.mean()
        intercept = 1 / model.intercept_ridge if model.intercept_ridge else own
        prior = np.diag(1 / np.append(model.variances[:MOST_AXES], intercept))
        covariances = np.linalg.inv(grams(indptr, z * np.sqrt(c)[:, None]) + prior)
        variance = model.variances[MOST_AXES:].max(initial=model.diffuse_variance)
        seen = np.bincount(task, c * beyond, n_rows) / max(x.shape[1] - z.shape[1] + 1, 1)
        rest = variance / (1 + variance * seen)

        leverage = c * (quadratic_forms(covariances, task, z) + rest[task] * beyond)
        sizes = np.abs(residuals) / np.sqrt(1 - np.minimum(leverage, 0.9))
        trend = trend_of(predictions, sizes)
        squares = np.minimum(sizes / along(trend, predictions), 5.0) ** 2
        return cls(covariances, rest, task_noises(squares, task, n_rows), trend)

    def __call__(self, model: "TaskModel", rows: Array, x: Rows) -> tuple[Floats, Floats]:
        """The predictions and their deviations, for tasks by position and mapped features."""
        predictions, (z, beyond) = model.scores_of(rows, x), projected(model, x)
        variances = 1 + quadratic_forms(self.covariances, rows, z) + self.rest[rows] * beyond
        return predictions, along(self.trend, predictions) * np.sqrt(self.noise[rows] * variances)


@dataclass(frozen=True)
class Intervals:
    deviations: Deviations
    groups: Array  # each task's, and a new one's
    calibration: Calibration

    @classmethod
    def of(cls, model: "TaskModel", data: Dataset, settings: TaskSettings) -> "Intervals":
        """`settings` give the model with no search. Each fold is fitted with them."""
        groups = groups_by_count(counts_of(data))
        parts: list[tuple[Array, Array, Array]] = []
        for train, held in validation_splits(data, settings.random_state or 0):
            cells = held.cells()
            with suppress(NothingToTrainOn), diverted():
                if len(cells) and cells.features is not None:
                    fold = fit_model(settings, Inputs(train)).model
                    x = replace(fold.design, fill=model.design.fill).features(cells.features)
                    predictions, deviations = Deviations.of(fold, train)(fold, cells.rows, x)
                    own = np.where(counts_of(train), groups, NEW_TASKS)[cells.rows]
                    parts.append((cells.values - predictions, deviations, own))
        if sum(len(own) for *_, own in parts) < FEWEST:
            raise InputError("there are too few examples to calibrate intervals on")
        residuals, deviations, own = map(np.concatenate, zip(*parts, strict=True))
        calibration = Calibration.of(residuals, deviations, own, N_GROUPS)
        return cls(Deviations.of(model, data), groups, calibration)

    def __call__(
        self, model: "TaskModel", rows: Array, x: Rows, level: float
    ) -> tuple[Array, Array]:
        predictions, deviations = self.deviations(model, rows, x)
        return self.calibration.interval(predictions, deviations, self.groups[rows], level)

    def write(self, writer: ArchiveWriter) -> None:
        arrays = {"groups": self.groups, "quantiles": self.calibration.quantiles}
        for name, array in (arrays | vars(self.deviations)).items():
            writer.write(f"intervals/{name}", array)

    @classmethod
    def read(cls, archive: Archive) -> "Intervals | None":
        if "intervals/groups" not in archive:
            return None
        names = ["groups", "quantiles", *(field.name for field in fields(Deviations))]
        groups, quantiles, *rest = (archive.read(f"intervals/{name}") for name in names)
        return cls(Deviations(*rest), groups, Calibration(quantiles))


def validation_splits(data: Dataset, seed: int) -> Iterator[tuple[Dataset, Dataset]]:
    """Folds of examples, and then folds of whole tasks, as many as give `ENOUGH` residuals."""
    counts = counts_of(data)
    n_tasks, n_examples = int(np.count_nonzero(counts)), int(counts.sum())
    for by, folds in (("cell", FOLDS), ("new-rows", min(NEW_TASK_FOLDS, n_tasks))):
        for fold in range(min(folds, -(-ENOUGH * folds // n_examples)) if folds > 1 else 0):
            yield hold_out(data, 1 / folds, seed, VALIDATION, fold / folds, by)


def counts_of(data: Dataset) -> Array:
    """Each task's number of examples, and a last 0 for a new task."""
    return np.concatenate([*(np.diff(source.load().indptr) for source in data.blocks), [0]])


def groups_by_count(counts: Array) -> Array:
    edges = np.quantile(counts[counts > 0], [0.25, 0.5, 0.75])
    return np.where(counts > 0, np.searchsorted(edges, counts), NEW_TASKS)


def projected(model: "TaskModel", x: Rows) -> tuple[Floats, Floats]:
    """The features on the leading axes, with the intercept's 1; and the squared length left."""
    z = x @ model.right[:, :MOST_AXES]
    beyond = np.maximum(row_squares(x) - np.einsum("ij,ij->i", z, z), 0.0)
    return np.column_stack([z, np.full(len(z), float(model.has_intercept))]), beyond


def quadratic_forms(matrices: Array, rows: Array, z: Floats) -> Floats:
    """z[i]' matrices[rows[i]] z[i], a column at a time to spare memory."""
    terms = (z[:, j] * np.einsum("ij,ij->i", matrices[rows, j], z) for j in range(z.shape[1]))
    return sum(terms, np.zeros(len(z)))


def trend_of(predictions: Floats, sizes: Floats) -> Floats:
    """The least-squares line of the residuals' sizes, with its slope shrunk by its own error."""
    centred, usual = predictions - predictions.mean(), sizes.mean() or 1.0
    product, energy = centred @ sizes, centred @ centred
    error = np.sum((centred * (sizes - usual)) ** 2)
    slope = product**3 / (energy * (product**2 + 4 * error)) if energy * product else 0.0
    return np.array([slope, usual - slope * predictions.mean(), usual / 4])


def along(trend: Floats, predictions: Floats) -> Floats:
    return np.maximum(trend[0] * predictions + trend[1], trend[2])


def task_noises(squares: Floats, task: Array, n_tasks: int) -> Floats:
    """Each task's mean square over that of all, shrunk towards 1 by the method of moments."""
    squares = squares / (squares.mean() or 1.0)
    counts = np.bincount(task, minlength=n_tasks)
    excess, within = (
        np.bincount(task, squares - 1, n_tasks) * reciprocal(1.0 * counts),
        squares.var(),
    )
    between = max(counts @ excess**2 - within * np.count_nonzero(counts), 0.0) / len(task)
    return np.maximum(1 + excess * counts * between * reciprocal(counts * between + within), 0.01)
