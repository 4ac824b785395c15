"""From the arrays and frames that a multitask estimator is given to examples."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, issparse
from sklearn.base import is_classifier
from sklearn.utils.validation import column_or_1d, validate_data

from boxnorm.data.cells import Cells, Floats
from boxnorm.data.frames import as_pandas
from boxnorm.data.schema import MAX_FEATURES, Schema
from boxnorm.errors import InputError
from boxnorm.fitting.estimator import checked_weights
from boxnorm.fitting.result import Fit
from boxnorm.io.side_features import typed_series
from boxnorm.multitask.model import TaskModel


class TaskInputs:
    _fit: Fit[TaskModel]

    def _separated(
        self, X: Any, labels: Any, reset: bool = False, role: str = "task"
    ) -> tuple[Any, Any]:
        """The `labels` of the tasks, or of the choice sets, may name a column of X, which is then
        no feature. Later calls need not name it."""
        X, labels = as_pandas(X), as_pandas(labels)
        columns = list(getattr(X, "columns", []))
        known = None if reset else getattr(self._fit.model.schema, role)
        if labels is None and not reset:
            is_feature = any(name == known for name, _ in self._fit.model.schema.columns)
            labels = known if known in columns and not is_feature else None
        if isinstance(labels, str) and labels in columns and (reset or labels == known):
            return X.drop(columns=labels), X[labels]
        return X, labels

    def _labels(self, task: Any, values: Floats, reset: bool) -> Any:
        """Without labels, all the examples are of one task."""
        if task is None:
            if np.isnan(values).any():
                raise InputError("Input y contains NaN, which marks a hole only among tasks")
            task = 0 if reset else self._only_task()
        return one_each(task, len(values))

    def _only_task(self) -> Any:
        labels = self._fit.model.ids.labels
        if len(labels) > 1:
            raise InputError("task is missing: the model has several, so each example needs one")
        return labels[0]

    def _schema(self, X: Any, choice_set: str | None = None) -> Schema:
        if issparse(X) and not choice_set:
            validate_data(self, X, accept_sparse="csr", ensure_all_finite=False)
            if (width := X.shape[1]) > MAX_FEATURES:
                raise InputError(f"there are {width:,} features, and the limit is {MAX_FEATURES:,}")
            return Schema([[f"x{n}", None] for n in range(width)], named=False)
        if has_text(X):
            validate_data(self, X, skip_check_array=True)
            return Schema.of(columns_of(X), choice_set=choice_set)
        array = validate_data(self, X, dtype=np.float64, ensure_all_finite="allow-nan")
        names = getattr(self, "feature_names_in_", [f"x{n}" for n in range(array.shape[1])])
        columns = dict(zip(names, array.T, strict=True))
        return Schema.of(columns, named=hasattr(self, "feature_names_in_"), choice_set=choice_set)

    def _features(self, X: Any, schema: Schema | None = None) -> Floats:
        X, schema = as_pandas(X), schema or self._fit.model.schema
        if not any(levels for _, levels in schema.columns):
            if issparse(X) and not schema.choice_set:
                return self._sparse(X)
            X = validate_data(self, X, dtype=np.float64, ensure_all_finite="allow-nan", reset=False)
            names = (name for name, _ in schema.columns)
            return schema.encode(dict(zip(names, X.T, strict=True))) if schema.choice_set else X
        if not isinstance(X, pd.DataFrame):
            raise InputError("X must be a DataFrame, since the model has categories")
        return schema.encode(columns_of(X))

    def _sparse(self, X: Any) -> csr_array:
        options = {"dtype": np.float64, "ensure_all_finite": "allow-nan", "copy": True}
        features = csr_array(validate_data(self, X, accept_sparse="csr", reset=False, **options))
        if np.isnan(features.data).any():
            raise InputError("sparse X holds NaN; missing numbers are filled only in dense X")
        features.sum_duplicates()
        return features

    def _splits(self, cv: Any, X: Any, y: Any, samples: Any) -> Any:
        """A splitter divides the rows of X. The search needs that in terms of examples."""
        if isinstance(cv, int | float | str):
            return cv
        X, y = as_pandas(X), as_pandas(y)
        rows = np.arange(len(np.asarray(y)))
        splits = cv if isinstance(cv, list) else cv.split(X, y)
        return [
            tuple(np.flatnonzero(np.isin(samples, rows[part])) for part in split)
            for split in splits
        ]


class TargetInputs(TaskInputs, ABC):
    """For examples that each have a target."""

    @abstractmethod
    def _targets(self, y: Any, reset: bool) -> tuple[Floats, Any]:
        """The targets as numbers, NaN where unknown, and a classifier's classes."""

    def _examples(
        self, X: Any, y: Any, task: Any, weights: Any, reset: bool = False
    ) -> tuple[Cells, Any]:
        """The examples, and the row of X that each comes from."""
        if y is None:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        X, task = self._separated(X, task, reset)
        y, weights = as_pandas(y), as_pandas(weights)
        schema = self._schema(X) if reset else self._fit.model.schema
        features = self._features(X, schema)
        names, y = getattr(y, "columns", None), np.asarray(y)
        if y.ndim not in (1, 2) or len(y) != features.shape[0]:
            raise InputError(
                f"y must have a row for each of X's {features.shape[0]}; got shape {y.shape}"
            )
        if y.shape[1:] == (1,) and (task is not None or is_classifier(self)):
            y = column_or_1d(y, warn=True)
        values, classes = self._targets(y, reset)
        weights = checked_weights(weights, len(y))
        if y.ndim == 1:
            labels, samples, columns = self._labels(task, values, reset), np.arange(len(y)), None
        elif task is not None:
            raise InputError("pass either task labels, or a y with a column per task")
        else:
            columns = list(range(y.shape[1])) if names is None else names.tolist()
            labels, samples, values = unstacked(values, columns)
            features, weights = features[samples], None if weights is None else weights[samples]
        if reset:
            schema = replace(schema, task=name_of(task), classes=classes, outputs=columns)
        return Cells.from_examples(labels, features, values, weights, schema), samples


def name_of(labels: Any) -> str | None:
    return name if isinstance(name := getattr(labels, "name", None), str) else None


def unstacked(values: Floats, columns: list[Any]) -> tuple[Any, Any, Floats]:
    """The task, row and value of each known entry. Row 0 keeps an empty column as a task."""
    if len(set(columns)) < len(columns):
        raise InputError("two columns of y have the same name")
    column, rows = np.nonzero(~np.isnan(values.T) | (np.arange(len(values)) == 0))
    return np.array(columns, object)[column], rows, values[rows, column]


def has_text(X: Any) -> bool:
    return isinstance(X, pd.DataFrame) and any(dtype.kind not in "biufc" for dtype in X.dtypes)


def columns_of(frame: pd.DataFrame) -> dict[str, Any]:
    return {str(name): typed_series(column) for name, column in frame.items()}


def one_each(task: Any, count: int) -> Any:
    """A single label stands for every example's."""
    return [task] * count if np.isscalar(task) else task
