"""A fitted multitask model."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, ClassVar, cast

import numpy as np

from boxnorm.data.blocks import Dataset, weights_of
from boxnorm.data.cells import Cells, Floats, check_labels
from boxnorm.data.choice_sets import ChoiceSets
from boxnorm.data.ids import UNKNOWN, IdMap
from boxnorm.data.schema import Schema
from boxnorm.errors import InputError
from boxnorm.execution import open_executor
from boxnorm.execution.base import identity
from boxnorm.fitting.result import Model, Summary
from boxnorm.linalg.factors import Array
from boxnorm.linalg.feature_map import FeatureMap
from boxnorm.linalg.sparse_rows import Rows, products_by_row
from boxnorm.losses.choice import ConditionalLogit
from boxnorm.metrics.intervals import check_level
from boxnorm.metrics.pointwise import Errors, Targets
from boxnorm.multitask import study
from boxnorm.multitask.filling import Filler
from boxnorm.multitask.intervals import Intervals
from boxnorm.multitask.search import TaskChoice
from boxnorm.multitask.solving import passes
from boxnorm.multitask.solving.design import Classes, Design
from boxnorm.multitask.solving.evidence import block_posteriors, settle
from boxnorm.multitask.solving.examples import Examples
from boxnorm.multitask.solving.posterior import Prior, normal_draws
from boxnorm.multitask.solving.training import MAX_SHORT_SIDE, MAX_WIDE_COEFFICIENTS
from boxnorm.search.choice import Choice
from boxnorm.settings import AUTO, TaskSettings
from boxnorm.storage.archive import Archive, ArchiveWriter

ARRAYS = ("weights", "intercepts", "mean", "left", "spectrum", "right", "variances", "roots")
MAP_ARRAYS = ("shift", "scale", "landmarks", "projection")
SCALARS = (
    "loss",
    "classes",
    "has_intercept",
    "common_intercept",
    "intercept_ridge",
    "delta",
    "usual_values",
)
HUBER_STEPS = 200
NEWTON_STEPS = 30  # for a new task under a logistic loss
DRAWS, SETS_AT_ONCE = 512, 500  # of a posterior, for the chances of choices
MOST_SHOWN = 500  # features in a heat map, those with the largest coefficients
NO_FILLER = Filler()


@dataclass(frozen=True)
class Origin:
    """What a model was fitted to, and how. Intervals and standard errors come from it."""

    data: Callable[[], Dataset]
    settings: dict[str, Any]
    choice: Choice

    def fold_settings(self) -> TaskSettings:
        loss = "huber" if self.choice.delta else "squared"
        loose = {"tol": max(self.settings["tol"], 1e-2), "max_time": None, "verbose": False}
        own = {"loss": loss, "cv": AUTO, "split_by": None}
        return TaskSettings.parse(self.settings | chosen_values(self.choice) | loose | own)


def other_axes(right: Floats, examples: Examples) -> Floats:
    """Orthonormal axes across `right`: all, or those that few examples span, as a solution does."""
    (size, rank), count = right.shape, len(examples.y)
    if size <= min(count, MAX_SHORT_SIDE):
        return np.linalg.svd(right)[0][:, rank:] if rank else np.eye(size)
    if count > (most := min(MAX_SHORT_SIDE, MAX_WIDE_COEFFICIENTS // size)):
        raise InputError(
            f"with {size:,} features, new tasks may bring {most:,} examples at a time, and not "
            f"{count:,}; add fewer at once, or use partial_fit"
        )
    spanning = examples.dense[:, :-1].T
    return np.linalg.qr(np.hstack([right, spanning]))[0][:, rank:]


def chosen_values(choice: Choice) -> dict[str, Any]:
    """The settings that repeat a fit with no search."""
    return {"threshold": None} | {name: x for name, x in vars(choice).items() if x is not None}


@dataclass(frozen=True)
class TaskModel(Model):
    """Task t scores an example as map(x) @ weights[t] + intercepts[t].

    `weights` is mean + left @ diag(spectrum) @ right'. The penalty is that of a Gaussian prior on a
    task's difference from the mean, with `variances` along `right` and
    `diffuse_variance` across it.
    An intercept's difference from `common_intercept` has the precision `intercept_ridge`.
    `weights` and `intercepts` end with the mean task. `classes` holds the logistic loss's targets,
    and `Design` says what the weights are if there are more than two.

    If the prior was learnt by the evidence, `weights` are posterior means, and `roots` holds the
    posterior covariances' Cholesky factors, and last the prior's.
    """

    problem: ClassVar[str] = "multitask"

    ids: IdMap
    schema: Schema
    map: FeatureMap
    loss: str
    classes: Classes
    has_intercept: bool
    weights: Floats
    intercepts: Floats
    mean: Floats
    left: Floats
    spectrum: Floats
    right: Floats
    variances: Floats
    diffuse_variance: float
    common_intercept: float = 0.0
    intercept_ridge: float = 0.0
    delta: float | None = None  # of Huber's loss, for which `loss` is "squared"
    usual_values: tuple[float, float] = (0.0, 0.0)  # the targets that are not far out
    roots: Floats | None = None
    filler: Filler = NO_FILLER
    origin: Origin | None = None
    published_intervals: Intervals | None = None

    @property
    def rank(self) -> int:
        """Of the low-rank part: the components that stand out from the diffuse one, if any do."""
        standing_out = np.count_nonzero(self.variances > self.diffuse_variance * (1 + 1e-9))
        return int(standing_out) or len(self.spectrum)

    @property
    def facts(self) -> Summary:
        """For a learnt covariance, the box whose weights over lam are its eigenvalues."""
        if self.roots is None or self.origin is None:
            return Summary()
        b, low, high = self.origin.settings["b"], self.variances.min(), self.variances.max()
        k = np.sum(self.variances - low) / (high - low) if high > low else 1.0
        box = {"lam": float(b / high), "k": float(k), "a": float(b * low / high)}
        return cast(Summary, box)

    @property
    def estimator(self) -> str:
        if self.loss == "choice":
            return "ChoiceModel"
        return "MultitaskClassifier" if self.classes else "MultitaskRegressor"

    @property
    def design(self) -> Design:
        return Design(self._filled, self.map, self.loss, self.classes, self.has_intercept)

    def training_data(self) -> Dataset:
        if self.origin is None:
            raise InputError("this needs the training examples, which a published model lacks")
        return self.origin.data()

    def _filled(self, features: Floats) -> Floats:
        is_unprepared = self.filler.imputer is None and self.origin and np.isnan(features).any()
        return (self._late_filler if is_unprepared else self.filler)(features)

    @cached_property
    def _late_filler(self) -> Filler:
        with open_executor() as executor:
            return Filler.fitted(executor, self.training_data(), seed=0)

    def scores(self, tasks: Any, features: Floats) -> tuple[Floats, int]:
        """Each example's score, and how many have a task that the model does not know."""
        rows = self._rows(tasks, features)
        unknown = int(np.count_nonzero(rows == UNKNOWN))
        return self.scores_of(rows, self.design.features(features)), unknown

    def scores_of(self, rows: Array, x: Rows) -> Floats:
        """For tasks by position and mapped features. With many classes, (examples, classes)."""
        if (contrasts := self.design.contrasts) is None:
            return products_by_row(x, self.weights, rows) + self.intercepts[rows]
        parts = np.split(self.weights, contrasts.shape[1], axis=1)
        return np.column_stack([products_by_row(x, w, rows) for w in parts]) @ contrasts.T

    def scores_for_all(self, tasks: Any, features: Floats) -> Floats:
        """(examples, tasks), and with many classes a last axis of those."""
        rows, x = self.ids.positions(tasks), self.design.features(features)
        if self.design.contrasts is None:
            return x @ self.weights[rows].T + self.intercepts[rows]
        return np.stack([self.scores_of(np.full(len(x), row), x) for row in rows], axis=1)

    def class_chances(self, scores: Floats) -> Floats:
        """A classifier's scores as probabilities, with the classes on the last axis."""
        if self.design.contrasts is None:
            return np.stack([self.design.loss.predict(f) for f in (-scores, scores)], axis=-1)
        loss = ConditionalLogit(np.arange(0, scores.size + 1, scores.shape[-1]))
        return loss.predict(scores.ravel()).reshape(scores.shape)

    def chances(self, tasks: Any, sets: Any, features: Floats) -> tuple[Floats, int]:
        """Each line's chance of being chosen from its set, and how many have an unknown task."""
        rows, chances = self._rows(tasks, features), np.empty(len(features))
        if len(rows):
            grouped = ChoiceSets.of(*IdMap.encode(tasks), sets)
            order = np.argsort(grouped.owner, kind="stable")
            x = cast(Floats, self.design.features(features))
            chances[order] = self.chances_of(rows[order], grouped.starts, x[order])
        return chances, int(np.count_nonzero(rows == UNKNOWN))

    def chances_of(self, rows: Array, sets: Array, x: Floats) -> Floats:
        """For lines in the order of their sets, averaged over the posteriors if there are any."""
        scores = self.scores_of(rows, x)
        if self.roots is None:
            return ConditionalLogit(sets).predict(scores)
        draws, parts = normal_draws(x.shape[1], DRAWS), []
        for first, last in pairwise([*range(0, len(sets) - 1, SETS_AT_ONCE), len(sets) - 1]):
            own, loss = (
                slice(sets[first], sets[last]),
                ConditionalLogit(sets[first : last + 1] - sets[first]),
            )
            deviations = np.einsum("ij,ijk->ik", x[own], self.roots[rows[own]]) @ draws
            parts.append(loss.predict(scores[own, None] + deviations).mean(axis=1))
        return np.concatenate(parts)

    def interval(self, tasks: Any, features: Floats, level: float) -> tuple[Floats, Floats]:
        """The low and high ends of a regression's prediction intervals."""
        check_level(level)
        rows = self._rows(tasks, features)
        return self.intervals(self, rows, self.design.features(features), level)

    @cached_property
    def intervals(self) -> Intervals:
        """They are calibrated when first needed, by up to 15 loose fits with no search."""
        if self.loss != "squared":
            raise InputError("intervals are for regression, and this model gives probabilities")
        if self.published_intervals:
            return self.published_intervals
        if self.origin is None:
            raise InputError("this model was published without intervals; publish it again")
        return Intervals.of(self, self.origin.data(), self.origin.fold_settings())

    @cached_property
    def posteriors(self) -> study.Posteriors:
        return study.Posteriors.of(self)

    def _rows(self, tasks: Any, features: Floats) -> Array:
        rows = self.ids.positions(tasks)
        check_labels(rows, features)
        return rows

    def errors(self, cells: Cells) -> Errors:
        cells, design = cells.observed(), self.design
        cells = cells.take(np.lexsort((cells.cols, cells.rows))) if self.loss == "choice" else cells
        assert cells.features is not None
        rows, x = (
            self.ids.positions(cells.row_ids.text)[cells.rows],
            design.features(cells.features),
        )
        y, c, tasks, sets = design.targets(cells.values), weights_of(cells), cells.rows, None
        if self.loss == "choice":
            changes = np.diff(cells.rows, prepend=-1) | np.diff(cells.cols, prepend=-1)
            sets = np.append(np.flatnonzero(changes), len(y))
            predictions = self.chances_of(rows, sets, cast(Floats, x))
        elif (contrasts := design.contrasts) is not None:
            predictions = self.class_chances(self.scores_of(rows, x)).ravel()
            c, tasks = c.repeat(len(contrasts)), tasks.repeat(len(contrasts))
            sets = np.arange(0, len(y) + 1, len(contrasts))
        else:
            predictions = design.loss.predict(self.scores_of(rows, x))
        held_out = Targets(y, c, tasks, are_classes=design.loss.classifies, sets=sets)
        return held_out.errors(predictions)

    def coefficients(self) -> tuple[Floats, Floats]:
        """A row for each task in the features' own units, and the intercepts. Not for a kernel.

        With many classes both have a second axis, of the classes, along which they sum to 0.
        """
        weights, intercepts = self.weights[:-1], self.intercepts[:-1]
        if (contrasts := self.design.contrasts) is not None:
            weights = contrasts @ weights.reshape(len(weights), contrasts.shape[1], -1)
            intercepts = weights[..., -1] * self.has_intercept
            weights = weights[..., : len(self.map.scale)]
        coefficients = weights / self.map.scale
        return coefficients, intercepts - coefficients @ self.map.shift

    def with_tasks(self, cells: Cells, data: Dataset) -> "TaskModel":
        """The model with more tasks, each solved under the prior that the others have set.

        `data` holds all the examples, with the new `cells`.
        """
        known = self.ids.positions(cells.row_ids.text) != UNKNOWN
        if known.any():
            raise InputError(f"the task {cells.row_ids.text[int(known.argmax())]} is not new")
        examples = self.design.examples(Dataset.from_cells(cells).blocks[0])
        new = self._solved(examples) if self.roots is None else self._inferred(examples, self.roots)
        ids = self.ids.including(cells.row_ids)
        order = np.argsort(
            np.concatenate([ids.positions(self.ids.text), ids.positions(cells.row_ids.text)])
        )

        def joined(old: Floats, new: Floats) -> Floats:
            return np.concatenate(
                [np.concatenate([old[: len(self.ids)], new])[order], old[len(self.ids) :]]
            )

        arrays: dict[str, Any] = {name: joined(getattr(self, name), x) for name, x in new.items()}
        origin = self.origin and replace(self.origin, data=partial(identity, data))
        return replace(self, ids=ids, origin=origin, **arrays)

    def _solved(self, exact: Examples) -> dict[str, Floats]:
        """New tasks' rows of the arrays by task."""
        loss, shrinks = exact.loss, self.intercept_ridge > 0
        ridge = self.intercept_ridge if shrinks else None
        # Huber's loss starts from clipped targets, so that no far-out one has to be walked back.
        start = replace(exact, y=np.clip(exact.y, *self.usual_values)) if self.delta else exact
        examples = start.prepared(shrinks, condenses=not self.delta)
        if shrinks:
            examples = examples.shrunk(self.intercept_ridge)
        axes, variances = self.right, self.variances
        if self.diffuse_variance:
            rest = other_axes(self.right, exact)
            axes, variances = (
                np.hstack([axes, rest]),
                np.append(variances, [self.diffuse_variance] * rest.shape[1]),
            )
        directions = np.pad(np.column_stack([self.mean, axes]), ((0, 1), (0, 0)))
        directions[-1, 0] = self.common_intercept
        tasks, rotation = (
            passes.blank(examples, directions.shape[1])[0],
            np.eye(directions.shape[1]),
        )
        for _ in range(1 if loss.is_quadratic else NEWTON_STEPS):
            tasks, _ = passes.solve_tasks(examples, tasks, rotation, directions, 1 / variances)
        for _ in range(HUBER_STEPS if self.delta else 0):
            scores = passes.predictions(exact, examples, tasks, rotation, directions)
            examples, _ = passes.with_working_values(exact, scores, self.delta or 0.0, ridge)
            tasks, _ = passes.solve_tasks(examples, tasks, rotation, directions, 1 / variances)
        weights = tasks.loadings @ directions.T
        intercepts = examples.intercepts(tasks.intercepts, weights)
        left = tasks.loadings[:, 1 : 1 + len(self.spectrum)] / self.spectrum
        return {"weights": weights[:, :-1], "intercepts": intercepts, "left": left}

    def _inferred(self, examples: Examples, old_roots: Floats) -> dict[str, Floats]:
        """The same, under a prior that was learnt by the evidence."""
        prior = Prior(self.mean, old_roots[-1] @ old_roots[-1].T)
        ((means, roots),) = block_posteriors(settle(examples, prior, NEWTON_STEPS)[0], prior)
        left = (means - self.mean) @ self.right / self.spectrum
        return {"weights": means, "intercepts": np.zeros(len(means)), "left": left, "roots": roots}

    def portrait(self, most: int = 200) -> dict[str, Any] | None:
        """Some tasks' standardised coefficients, with like tasks side by side, for a heat map; and
        for a study with few features, its part-worths and importances."""
        if self.map.kernel:
            return None
        order = np.argsort(self.left[:, 0]) if len(self.spectrum) else np.arange(len(self.ids))
        shown = order[np.linspace(0, len(order) - 1, min(most, len(order))).astype(int)]
        names, weights, more = self.schema.names, self.weights[shown], {}
        if self.design.contrasts is not None:
            names = [f"{label}: {name}" for label in self.class_labels() for name in names]
            weights = (self.coefficients()[0][shown] * self.map.scale).reshape(len(shown), -1)
        elif self.origin:
            more = study.portrait(self)
        if len(names) > MOST_SHOWN:
            kept = np.sort(np.argsort(-np.square(weights).sum(axis=0))[:MOST_SHOWN])
            names, weights = [names[n] for n in kept], weights[:, kept]
        return {"features": names, "coefficients": weights.astype(np.float32).tolist()} | more

    def class_labels(self) -> list[Any]:
        return list(self.schema.classes or [f"{value:g}" for value in self.classes or ()])

    def write(self, writer: ArchiveWriter) -> None:
        writer.write("tasks", self.ids.labels)
        for owner, names in ((self, ARRAYS), (self.map, MAP_ARRAYS)):
            for name in names:
                if getattr(owner, name) is not None:
                    writer.write(name, getattr(owner, name))
        self.filler.write(writer)
        if self.published_intervals:
            self.published_intervals.write(writer)
        scalars = {name: getattr(self, name) for name in SCALARS} | {
            "spread": self.diffuse_variance
        }
        kernel = {"kernel": self.map.kernel, "gamma": self.map.gamma}
        writer.facts |= {"schema": asdict(self.schema), "scalars": scalars, "kernel": kernel}

    @classmethod
    def read(cls, archive: Archive, cells: Callable[[], Dataset] | None) -> "TaskModel":
        def arrays(names: tuple[str, ...]) -> dict[str, Any]:
            return {name: archive.read(name) for name in names if name in archive}

        facts = archive.facts
        scalars = dict(facts["scalars"])
        scalars["diffuse_variance"] = scalars.pop("spread")
        mapping = FeatureMap(**arrays(MAP_ARRAYS), **facts["kernel"])
        return cls(
            IdMap(archive.read("tasks")),
            Schema(**facts["schema"]),
            mapping,
            **scalars,
            **arrays(ARRAYS),
            filler=Filler.read(archive),
            origin=Origin(cells, facts["settings"], TaskChoice(**facts["choice"]))
            if cells
            else None,
            published_intervals=Intervals.read(archive),
        )
