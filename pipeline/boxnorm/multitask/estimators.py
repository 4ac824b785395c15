"""The scikit-learn estimators for many tasks."""

import logging
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin, RegressorMixin, is_classifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_is_fitted

from boxnorm.data.blocks import Dataset
from boxnorm.data.cells import Cells, Floats, numbers
from boxnorm.data.frames import as_pandas
from boxnorm.data.schema import MAX_CLASSES
from boxnorm.errors import InputError
from boxnorm.execution import open_executor
from boxnorm.execution.base import identity
from boxnorm.fitting.driver import fit_model
from boxnorm.fitting.estimator import Estimator
from boxnorm.fitting.outliers import without_gross
from boxnorm.fitting.problem import Inputs
from boxnorm.losses.tails import Tails
from boxnorm.multitask.inputs import TargetInputs, one_each
from boxnorm.multitask.model import TaskModel, chosen_values
from boxnorm.multitask.structure import TaskStructure
from boxnorm.settings import AUTO, TaskSettings
from boxnorm.settings.robust import RobustSettings
from boxnorm.settings.supervised import MultitaskSettings

log = logging.getLogger("boxnorm")

DOC = """

    The coefficients form a matrix W with a row for each task, and the fit minimises

        sum_i c_i * loss(y_i, x_i @ W[task_i] + intercept[task_i]) + lam * Omega(W - its mean row)

    where Omega is a norm of the singular values. The centred box norm is the cluster norm. The
    intercepts are shrunk towards a common one by `intercept_ridge`.

    Parameters
    ----------
    {parameters}

    Attributes
    ----------
    tasks_, coef_, intercept_
        The labels, and for each a row of coefficients in the features' own units and an intercept.
        `coefficients()` gives them by name. With a kernel there is no `coef_`. With more than
        two classes, each task has a row and an intercept for each class.
    bias_ridge_, intercept_ridge_
        The ridges on the mean task, and on the intercepts' differences from a common one.
    objective_, gap_, converged_, stop_reason_, rank_, lam_, k_, a_, search_results_, history_
        As for `MatrixCompletion`. With `standardize`, the penalty is on standardised coefficients.
    """


class TaskEstimator(TaskStructure, Estimator[TaskModel]):
    """What the estimators for targets and for choices share."""

    def _with_tasks(self, cells: Cells) -> Self:
        fit = self._fit
        kept = Dataset.from_cells(fit.cells().cells().followed_by(cells))
        model = fit.model.with_tasks(without_gross(cells, fit.settings, fit.facts), kept)
        grown = replace(fit, model=model, cells=partial(identity, kept))
        return self._adopt(grown.as_update_of(fit))

    def _attributes(self) -> dict[str, Any]:
        model = self._fit.model
        columns = model.schema.outputs
        order = np.arange(len(model.ids))
        if columns is not None:  # the columns of y first, in their own order
            first = model.ids.positions(columns)
            order = np.append(first, np.setdiff1d(order, first))
        self._order = order
        attributes = {"tasks": model.ids.labels[order], "n_features_in": len(model.schema.columns)}
        if model.schema.named:
            attributes["feature_names_in"] = np.array(
                [name for name, _ in model.schema.columns], object
            )
        if not model.map.kernel:
            coefficients, intercepts = model.coefficients()
            attributes["coef"] = coefficients[order]
            if model.loss != "choice":
                attributes["intercept"] = intercepts[order]
        return attributes

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = True  # a frame's columns of text, as for OneHotEncoder
        tags.input_tags.allow_nan = True
        return tags


@dataclass(eq=False, repr=False, kw_only=True)
class MultitaskEstimator(MultitaskSettings, TargetInputs, TaskEstimator):
    # With scikit-learn's metadata routing on, `task` comes through without being asked for.
    __metadata_request__fit: ClassVar = {"task": True}
    __metadata_request__predict: ClassVar = {"task": True}
    __metadata_request__score: ClassVar = {"task": True}

    def fit(self, X: Any, y: Any, task: Any = None, sample_weight: Any = None) -> Self:
        """Fit to examples with a `task` label each, or to a `y` with a column per task and holes.

        X may be sparse. Text columns of a DataFrame become categories. `task` may name one of its
        columns, which later calls then find for themselves.
        """
        settings = TaskSettings.parse(self.values() | self._loss())
        cells, samples = self._examples(X, y, task, sample_weight, reset=True)
        settings.cv = self._splits(settings.cv, X, y, samples)
        return self._run(partial(fit_model, settings, Inputs(cells)))

    def partial_fit(self, X: Any, y: Any, task: Any = None, sample_weight: Any = None) -> Self:
        """Add examples, of known or new tasks, and keep the settings that the first fit chose.

        The result is what `fit` gives on all the examples with those settings.
        """
        if not hasattr(self, "_fit"):
            return self.fit(X, y, task, sample_weight)
        earlier, choice = self._fit.cells().cells(), self._fit.choice
        cells = earlier.followed_by(self._examples(X, y, task, sample_weight)[0])
        chosen, values = chosen_values(choice), self.values() | self._loss()
        is_open = values["loss"] == self.lam == AUTO
        if choice.delta or (is_open and has_gross(cells) and not has_gross(earlier)):
            chosen |= {"loss": "huber", "delta": values["delta"]}
        settings = TaskSettings.parse(values | chosen)
        return self._run(partial(fit_model, settings, Inputs(cells)), is_update=True)

    def add_tasks(self, X: Any, y: Any, task: Any = None, sample_weight: Any = None) -> Self:
        """Fit new tasks from their few examples and what was learnt. The others do not change."""
        check_is_fitted(self)
        return self._with_tasks(self._examples(X, y, task, sample_weight)[0])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = not self.kernel
        return tags

    def _loss(self) -> dict[str, str]:
        """The setting `loss`, if it is not the estimator's own parameter."""
        return {"loss": "logistic"} if is_classifier(self) else {}

    def _scores(self, X: Any, task: Any) -> Floats:
        """One for each example; or, without `task` after a fit to columns, for each task too."""
        check_is_fitted(self)
        X, task = self._separated(X, task)
        model, features = self._fit.model, self._features(X)
        if task is None and model.schema.outputs is not None:
            return model.scores_for_all(model.schema.outputs, features)
        labels = one_each(self._only_task() if task is None else task, features.shape[0])
        scores, unknown = model.scores(labels, features)
        warn_of_unknown(unknown, len(scores))
        return scores

    def _compared(self, X: Any, y: Any, task: Any, weights: Any) -> dict[str, Any]:
        """The known targets beside their predictions, as a scikit-learn metric takes them."""
        predictions, y, weights = self.predict(X, task), as_pandas(y), as_pandas(weights)
        outputs = self._fit.model.schema.outputs
        if outputs and set(getattr(y, "columns", [])) == set(outputs):
            y = y[list(outputs)]
        y = np.asarray(y).reshape(predictions.shape)
        known = ~pd.isna(y)
        weights = None if weights is None else np.asarray(weights)[np.nonzero(known)[0]]
        return {
            "y_true": np.array(y[known].tolist()),
            "y_pred": predictions[known],
            "sample_weight": weights,
        }


@dataclass(eq=False, repr=False, kw_only=True)
class MultitaskRegressor(RegressorMixin, MultitaskEstimator, RobustSettings):
    __doc__ = f"Related linear regressions, fitted together under the squared loss or Huber's.{DOC}"

    def predict(self, X: Any, task: Any = None) -> Floats:
        """An unknown task gets the mean task."""
        return self._scores(X, task)

    def predict_interval(
        self, X: Any, task: Any = None, level: float = 0.9
    ) -> tuple[Floats, Floats]:
        """The low and high ends, between which about this share of new targets will lie.

        The first call calibrates them on validation folds of the training examples.
        """
        check_is_fitted(self)
        X, task = self._separated(X, task)
        model, features = self._fit.model, self._features(X)
        if task is None and model.schema.outputs is not None:
            tasks = (one_each(one, features.shape[0]) for one in model.schema.outputs)
            low, high = np.stack([model.interval(own, features, level) for own in tasks], axis=-1)
            return low, high
        labels = one_each(self._only_task() if task is None else task, features.shape[0])
        return model.interval(labels, features, level)

    def score(self, X: Any, y: Any, task: Any = None, sample_weight: Any = None) -> float:
        """R^2 over all the known targets."""
        return float(r2_score(**self._compared(X, y, task, sample_weight)))

    def outliers(self) -> pd.DataFrame:
        """The far-out training examples of a fit under Huber's loss: task, example and value.

        `example` counts a task's examples from 1.
        """
        found = self._outliers(("task", "example"))
        return found.assign(example=found.example + 1)

    def _targets(self, y: Any, reset: bool) -> tuple[Floats, Any]:
        return numbers(y.ravel(), "y", y.size).reshape(y.shape), None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


@dataclass(eq=False, repr=False, kw_only=True)
class MultitaskClassifier(ClassifierMixin, MultitaskEstimator):
    __doc__ = f"Related logistic regressions for two classes or more, fitted together.{DOC}"

    __metadata_request__predict_proba: ClassVar = {"task": True}
    __metadata_request__decision_function: ClassVar = {"task": True}

    def partial_fit(
        self, X: Any, y: Any, task: Any = None, sample_weight: Any = None, classes: Any = None
    ) -> Self:
        """As `fit` on all the examples so far. Pass `classes` if the first batch may lack one."""
        if not hasattr(self, "_fit") and classes is not None:
            self._announced = np.unique(classes)
        return super().partial_fit(X, y, task, sample_weight)

    def decision_function(self, X: Any, task: Any = None) -> Floats:
        """The log odds of the second of two `classes_`; of more, a score for each on the last axis.

        An unknown task gets the mean task.
        """
        return self._scores(X, task)

    def predict_proba(self, X: Any, task: Any = None) -> Floats:
        """The last axis follows `classes_`."""
        scores = self._scores(X, task)
        return self._fit.model.class_chances(scores)

    def predict(self, X: Any, task: Any = None) -> Any:
        """The likeliest class."""
        scores = self._scores(X, task)
        return self.classes_[scores.argmax(axis=-1) if self.classes_[2:].size else 1 * (scores > 0)]

    def score(self, X: Any, y: Any, task: Any = None, sample_weight: Any = None) -> float:
        """The accuracy over all the known targets."""
        return float(accuracy_score(**self._compared(X, y, task, sample_weight)))

    def _targets(self, y: Any, reset: bool) -> tuple[Floats, Any]:
        known = ~pd.isna(y)
        labels = np.array(y[known].tolist())
        if reset and type_of_target(labels, "y", raise_unknown=True) == "continuous":
            raise InputError("Unknown label type. The type of the target is continuous.")
        classes = self.__dict__.pop("_announced", np.unique(labels)) if reset else self.classes_
        if not 2 <= len(classes) <= MAX_CLASSES:
            raise InputError(f"y has {len(classes)} class(es), and needs 2 to {MAX_CLASSES}")
        if not np.isin(labels, classes).all():
            raise InputError(f"y has classes other than {classes.tolist()}")
        values = np.full(y.shape, np.nan)
        codes = np.arange(len(classes)) if reset else self._fit.model.classes
        assert codes is not None
        values[known] = np.take(codes, np.searchsorted(classes, labels))
        return values, classes.tolist()

    def _attributes(self) -> dict[str, Any]:
        model = self._fit.model
        return super()._attributes() | {"classes": np.array(model.schema.classes or model.classes)}


MultitaskRegressor.document()
MultitaskClassifier.document()


def warn_of_unknown(unknown: int, count: int) -> None:
    if unknown:
        log.warning(f"{unknown:,} of {count:,} examples have an unknown task; they get the mean")


def has_gross(cells: Cells) -> bool:
    with open_executor() as executor:
        return Tails.of(executor, Dataset.from_cells(cells), leaves_out_gross=True).has_gross
