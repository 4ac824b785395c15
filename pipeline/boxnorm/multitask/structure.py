"""What a multitask estimator has learnt about its tasks."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from scipy.sparse.linalg import LinearOperator
from sklearn.cluster import KMeans
from sklearn.metrics import silhouette_score
from sklearn.utils.validation import check_is_fitted

from boxnorm.data.frames import as_pandas
from boxnorm.errors import InputError
from boxnorm.linalg.factors import Array
from boxnorm.multitask import study
from boxnorm.multitask.inputs import TaskInputs
from boxnorm.multitask.solving.posterior import times
from boxnorm.settings.fields import whole

MAX_CLUSTERS = 10  # that are tried when no number is given
REFERENCES = 10  # normal samples, which clusters have to stand out from
LEAST_LEAD = 0.05  # in silhouette, over those


class TaskStructure(TaskInputs):
    _order: Any  # where each of `tasks_` is in the model
    tasks_: Any

    def coefficients(self) -> pd.DataFrame:
        """A row for each task; a column for each feature, in its own units, and any intercept.

        With more than two classes there is a row for each task and class.
        """
        check_is_fitted(self)
        model = self._fit.model
        if model.map.kernel:
            raise InputError("a model with a kernel has no coefficients by feature")
        coefficients, intercepts = (part[self._order] for part in model.coefficients())
        index = pd.Index(self.tasks_, name="task")
        if coefficients.ndim == 3:
            index = pd.MultiIndex.from_product(
                [index, model.class_labels()], names=["task", "class"]
            )
        table = pd.DataFrame(coefficients.reshape(len(index), -1), index, model.schema.names)
        if model.loss != "choice":
            table.insert(table.shape[1], study.INTERCEPT, intercepts.ravel(), allow_duplicates=True)
        return table

    def part_worths(self, by_task: bool = False) -> pd.DataFrame:
        """Each feature's mean `part_worth`, its `std_error`, and its `std` between tasks.

        With `by_task`, each task's own and their standard errors. A category's levels sum to 0.
        """
        check_is_fitted(self)
        return study.part_worths(self._fit.model, by_task)

    def importances(
        self, attributes: study.Attributes | None = None, by_task: bool = False
    ) -> pd.DataFrame:
        """Each attribute's range of utility as a share of all the ranges: the tasks' mean
        `importance` and its `std` or, with `by_task`, a row for each task.

        An attribute is a column, or the columns that `attributes` lists under one name.
        """
        check_is_fitted(self)
        return study.importance_table(self._fit.model, attributes or {}, by_task)

    def shares(self, profiles: Any, level: float = 0.9) -> pd.DataFrame:
        """Each profile's `share` of a market of just these, with an interval from `low` to `high`.

        From ratings it is the share of the tasks that rate the profile highest.
        """
        check_is_fitted(self)
        model, profiles = self._fit.model, as_pandas(profiles)
        names = [name for name, _ in model.schema.columns]
        if model.schema.named and set(names) <= set(getattr(profiles, "columns", ())):
            profiles = profiles[names]
        table = study.shares(
            model, self._features(profiles.toarray() if issparse(profiles) else profiles), level
        )
        return table.set_axis(profiles.index) if isinstance(profiles, pd.DataFrame) else table

    def segments(self, n_clusters: int | None = None) -> pd.DataFrame:
        """For each of `task_clusters`, its number of tasks and their mean part-worths."""
        clusters, model = self.task_clusters(n_clusters), self._fit.model
        names, matrix = study.part_worth_map(model)
        worths = study.own_coefficients(model)[self._order] @ matrix.T
        groups = pd.DataFrame(worths, clusters.index, names).groupby(clusters)
        return pd.concat([groups.size().rename("(tasks)"), groups.mean()], axis=1)

    def task_covariance(self, dense: bool = False) -> Any:
        """The Sigma at which the cluster norm's minimum over tr(W' Sigma^-1 W) is reached.

        Rows and columns follow `tasks_`. It is low rank plus a multiple of the identity, and comes
        as a SciPy `LinearOperator` unless `dense`. For the other norms it is the Sigma whose ridge
        penalty has the same solution.
        """
        check_is_fitted(self)
        model, lam = self._fit.model, self._fit.summary()["lam"]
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

        Without `n_clusters`, the number from 2 to 10 with the best silhouette is taken; or one
        cluster, if normal samples of the same covariance would be divided about as well.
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
        found = [clustered(places, n) for n in counts if n > 1]
        if found and not n_clusters:
            best = max(found, key=lambda labels: silhouette(places, labels))
            if model.roots is not None:
                # Posterior means need not be normal where the tasks are, but posterior draws are.
                noise = np.random.default_rng(0).standard_normal(places.shape)
                places = places + times(model.roots[self._order], noise) @ model.right
            found = [best] if stand_out(places, best.max() + 1) else []
        labels = pd.factorize(found[0])[0] if found else np.zeros(len(places), int)
        return pd.Series(labels, pd.Index(self.tasks_, name="task"), name="cluster")


def clustered(places: Array, count: int) -> Array:
    return KMeans(count, n_init=10, random_state=0).fit_predict(places)


def silhouette(places: Array, labels: Array) -> float:
    return float(silhouette_score(places, labels, sample_size=5000, random_state=0))


def stand_out(places: Array, count: int) -> bool:
    """Whether so many clusters are clearer than those that k-means finds in a normal sample."""
    rng, sizes = (
        np.random.default_rng(0),
        np.linalg.svd(places - places.mean(axis=0), compute_uv=False),
    )
    samples = (
        rng.standard_normal((min(len(places), 2000), len(sizes))) * sizes for _ in range(REFERENCES)
    )
    usual = [silhouette(sample, clustered(sample, count)) for sample in samples]
    own = silhouette(places, clustered(places, count))
    return bool(own > np.mean(usual) + max(2 * np.std(usual), LEAST_LEAD))
