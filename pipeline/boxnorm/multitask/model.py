"""A fitted multitask model."""

from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar

import numpy as np

from boxnorm.data.blocks import Dataset, weights_of
from boxnorm.data.cells import Cells, Floats, check_labels
from boxnorm.data.ids import UNKNOWN, IdMap
from boxnorm.data.schema import Schema
from boxnorm.errors import InputError
from boxnorm.fitting.result import Model
from boxnorm.linalg.feature_map import FeatureMap
from boxnorm.losses.pointwise import LOSSES
from boxnorm.metrics.pointwise import Errors, Targets
from boxnorm.multitask.solving import passes
from boxnorm.multitask.solving.training import load_examples, targets
from boxnorm.storage.archive import Archive, ArchiveWriter

ARRAYS = ("weights", "intercepts", "mean", "left", "spectrum", "right", "variances")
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
NEWTON_STEPS = 30  # for a new task under the logistic loss


@dataclass(frozen=True)
class TaskModel(Model):
    """Task t scores an example as map(x) @ weights[t] + intercepts[t].

    `weights` is mean + left @ diag(spectrum) @ right'. The penalty is that of a Gaussian prior on a
    task's difference from the mean, with `variances` along `right` and
    `diffuse_variance` across it.
    An intercept's difference from `common_intercept` has the precision `intercept_ridge`.
    `weights` and `intercepts` end with the mean task. `classes` holds the logistic loss's targets.
    """

    problem: ClassVar[str] = "multitask"

    ids: IdMap
    schema: Schema
    map: FeatureMap
    loss: str
    classes: tuple[float, float] | None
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

    @property
    def rank(self) -> int:
        """Of the low-rank part: the components that stand out from the diffuse one, if any do."""
        standing_out = np.count_nonzero(self.variances > self.diffuse_variance * (1 + 1e-9))
        return int(standing_out) or len(self.spectrum)

    def scores(self, tasks: Any, features: Floats) -> tuple[Floats, int]:
        """Each example's score, and how many have a task that the model does not know."""
        rows = self.ids.positions(tasks)
        check_labels(rows, features)
        scores = (
            np.einsum("ij,ij->i", self.map(features), self.weights[rows]) + self.intercepts[rows]
        )
        return scores, int(np.count_nonzero(rows == UNKNOWN))

    @property
    def estimator(self) -> str:
        return "MultitaskClassifier" if self.classes else "MultitaskRegressor"

    def errors(self, cells: Cells) -> Errors:
        cells, loss = cells.observed(), LOSSES[self.loss]
        assert cells.features is not None
        scores, _ = self.scores(cells.row_ids.text.take(cells.rows), cells.features)
        y = targets(cells.values, self.classes)
        held_out = Targets(y, weights_of(cells), cells.rows, are_classes=loss.classifies)
        return held_out.errors(loss.predict(scores))

    def coefficients(self) -> tuple[Floats, Floats]:
        """A row for each task in the features' own units, and the intercepts. Not for a kernel."""
        coefficients = self.weights[:-1] / self.map.scale
        return coefficients, self.intercepts[:-1] - coefficients @ self.map.shift

    def with_tasks(self, cells: Cells) -> "TaskModel":
        """The model with more tasks, each solved under the prior that the others have set."""
        known = self.ids.positions(cells.row_ids.text) != UNKNOWN
        if known.any():
            raise InputError(f"the task {cells.row_ids.text[int(known.argmax())]} is not new")
        loss = LOSSES[self.loss]
        (block,) = Dataset.from_cells(cells).blocks
        shrinks = self.intercept_ridge > 0
        ridge = self.intercept_ridge if shrinks else None
        exact = load_examples(block, self.map, loss, self.classes, self.has_intercept)
        # Huber's loss starts from clipped targets, so that no far-out one has to be walked back.
        start = replace(exact, y=np.clip(exact.y, *self.usual_values)) if self.delta else exact
        examples = start.prepared(shrinks, condenses=not self.delta)
        if shrinks:
            examples = examples.shrunk(self.intercept_ridge)
        axes, variances = self.right, self.variances
        if self.diffuse_variance:
            rest = (
                np.linalg.svd(self.right)[0][:, len(variances) :]
                if len(variances)
                else np.eye(len(axes))
            )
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

        ids = self.ids.including(cells.row_ids)
        order = np.argsort(
            np.concatenate([ids.positions(self.ids.text), ids.positions(cells.row_ids.text)])
        )

        def joined(old: Floats, new: Floats) -> Floats:
            return np.concatenate(
                [np.concatenate([old[: len(self.ids)], new])[order], old[len(self.ids) :]]
            )

        return replace(
            self,
            ids=ids,
            weights=joined(self.weights, weights[:, :-1]),
            intercepts=joined(self.intercepts, intercepts),
            left=joined(self.left, left),
        )

    def portrait(self, most: int = 200) -> dict[str, Any] | None:
        """Some tasks' standardised coefficients, with like tasks side by side, for a heat map."""
        if self.map.kernel:
            return None
        order = np.argsort(self.left[:, 0]) if len(self.spectrum) else np.arange(len(self.ids))
        shown = self.weights[
            order[np.linspace(0, len(order) - 1, min(most, len(order))).astype(int)]
        ]
        return {"features": self.schema.names, "coefficients": shown.astype(np.float32).tolist()}

    def write(self, writer: ArchiveWriter) -> None:
        writer.write("tasks", self.ids.labels)
        for owner, names in ((self, ARRAYS), (self.map, MAP_ARRAYS)):
            for name in names:
                if getattr(owner, name) is not None:
                    writer.write(name, getattr(owner, name))
        scalars = {name: getattr(self, name) for name in SCALARS} | {
            "spread": self.diffuse_variance
        }
        kernel = {"kernel": self.map.kernel, "gamma": self.map.gamma}
        writer.facts |= {"schema": asdict(self.schema), "scalars": scalars, "kernel": kernel}

    @classmethod
    def read(cls, archive: Archive, cells: object) -> "TaskModel":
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
        )
