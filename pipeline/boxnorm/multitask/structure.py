"""What a multitask estimator has learnt about its tasks."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse.linalg import LinearOperator
from sklearn.cluster import KMeans
from sklearn.metrics import silhouette_score
from sklearn.utils.validation import check_is_fitted

from boxnorm.errors import InputError
from boxnorm.fitting.result import Fit
from boxnorm.multitask.model import TaskModel
from boxnorm.settings.fields import whole

MAX_CLUSTERS = 10  # that are tried when no number is given


class TaskStructure:
    _fit: Fit[TaskModel]
    _order: Any  # where each of `tasks_` is in the model
    tasks_: Any

    def coefficients(self) -> pd.DataFrame:
        """A row for each task; a column for each feature, in its own units, and the intercept."""
        check_is_fitted(self)
        model = self._fit.model
        if model.map.kernel:
            raise InputError("a model with a kernel has no coefficients by feature")
        table = np.column_stack(model.coefficients())[self._order]
        return pd.DataFrame(
            table, pd.Index(self.tasks_, name="task"), [*model.schema.names, "(intercept)"]
        )

    def task_covariance(self, dense: bool = False) -> Any:
        """The Sigma at which the cluster norm's minimum over tr(W' Sigma^-1 W) is reached.

        Rows and columns follow `tasks_`. It is low rank plus a multiple of the identity, and comes
        as a SciPy `LinearOperator` unless `dense`. For the other norms it is the Sigma whose ridge
        penalty has the same solution.
        """
        check_is_fitted(self)
        model, lam = self._fit.model, self._fit.choice.lam
        left, floor = model.left[self._order], lam * model.diffuse_variance
        raised = left * (lam * model.variances - floor)

        def times(x: Any) -> Any:
            return raised @ (left.T @ x) + floor * x

        size = len(left)
        if dense:
            return times(np.eye(size))
        return LinearOperator((size, size), times, times, times, np.float64, times)

    def task_clusters(self, n_clusters: int | None = None) -> pd.Series:
        """A cluster number for each task, by k-means on the standardised coefficients.

        Without `n_clusters`, the number from 2 to 10 with the best silhouette is taken.
        """
        check_is_fitted(self)
        model = self._fit.model
        if n_clusters is not None:
            n_clusters = whole(1).check("n_clusters", n_clusters)
        places = (model.left * model.spectrum)[self._order]
        distinct = len(np.unique(places, axis=0)) if places.size else 1
        counts = (
            [min(n_clusters, distinct)]
            if n_clusters
            else range(2, min(MAX_CLUSTERS, distinct - 1) + 1)
        )
        found = [KMeans(n, n_init=10, random_state=0).fit_predict(places) for n in counts if n > 1]
        if len(found) > 1:
            found.sort(
                key=lambda labels: (
                    -silhouette_score(places, labels, sample_size=5000, random_state=0)
                )
            )
        labels = pd.factorize(found[0])[0] if found else np.zeros(len(places), int)
        return pd.Series(labels, pd.Index(self.tasks_, name="task"), name="cluster")
