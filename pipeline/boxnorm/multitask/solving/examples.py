"""A block of tasks with their examples, and the products that every pass is made of."""

from dataclasses import dataclass, replace

import numpy as np

from boxnorm.data.blocks import owners
from boxnorm.linalg.factors import Array, reciprocal
from boxnorm.linalg.kernels.groups import row_products, triangular_factors, weighted_sums
from boxnorm.linalg.sparse_rows import Rows, SparseRows
from boxnorm.losses.pointwise import Loss


@dataclass(frozen=True)
class Examples:
    """Example i belongs to task `task[i]` and has features x[i], target y[i] and weight c[i].

    The last feature is a constant, which only the mean task has a coefficient for: the common
    intercept. A task's own intercept is added to that, and pays `intercept_ridge`.

    Once `centred`, each task's features are differences from their mean, `centres`. For the squared
    loss its targets are differences from `levels`, which leaves no intercept to fit.
    """

    indptr: Array
    task: Array
    x: Rows
    y: Array
    c: Array
    loss: Loss
    has_intercept: bool  # that is still to be fitted, for each task
    centres: Array
    levels: Array
    masses: Array  # each task's summed weights
    intercept_ridge: float

    @classmethod
    def of(
        cls, indptr: Array, x: Rows, y: Array, c: Array, loss: Loss, intercept: bool
    ) -> "Examples":
        """From features without the constant, which is 0 if there is no `intercept`."""
        n_tasks, task = len(indptr) - 1, owners(indptr)
        if isinstance(x, SparseRows):
            x = x.with_constant(float(intercept)).grouped(task, n_tasks)
        else:
            x = np.column_stack([x, np.full(len(x), float(intercept))])
        means = np.zeros((n_tasks, x.shape[1])), np.zeros(n_tasks)
        masses = np.bincount(task, c, n_tasks)
        return cls(indptr, task, x, y, c, loss, intercept, *means, masses, loss.least_ridge)

    def prepared(self, shrinks: bool, condenses: bool) -> "Examples":
        """In the form that the solver takes. If the intercepts are to be, they can be `shrunk`."""
        examples, is_quadratic = self, self.loss.is_quadratic
        if self.has_intercept and (is_quadratic or not shrinks):
            examples = examples.centred()
        if condenses:
            examples = examples.condensed()
        return examples.with_means() if shrinks and is_quadratic else examples

    def centred(self) -> "Examples":
        """The same model for free intercepts, which centring each task does not change."""
        centres = self.feature_means()
        if isinstance(self.x, SparseRows):
            x: Rows = self.x.minus(np.column_stack([centres[:, :-1], np.ones(len(self))]))
        else:
            x = own = centres[self.task]
            np.subtract(self.x, own, out=own)
            own[:, -1] = 0
        if not self.loss.is_quadratic:
            return replace(self, x=x, centres=centres)
        levels = self.sums(self.c * self.y) * reciprocal(self.masses)
        y = self.y - levels[self.task]
        return replace(self, x=x, y=y, centres=centres, levels=levels, has_intercept=False)

    def condensed(self) -> "Examples":
        """The same squared loss from no more examples in a task than its features have dimensions.

        A task is its X'X, X'y and y'y, and the R of its QR decomposition has the same.
        """
        if isinstance(self.x, SparseRows) or not self.loss.is_quadratic:
            return self
        if np.diff(self.indptr).mean() <= 1.5 * self.x.shape[1]:
            return self
        rows = np.column_stack([self.x, self.y])
        rows *= np.sqrt(self.c)[:, None]
        indptr, rows = triangular_factors(self.indptr, rows)
        x, y = np.ascontiguousarray(rows[:, :-1]), rows[:, -1].copy()
        return replace(self, indptr=indptr, task=owners(indptr), x=x, y=y, c=np.ones(len(y)))

    def with_means(self) -> "Examples":
        """Each centred task ends with one more example, its mean, which has no weight yet."""
        ends, indptr = self.indptr[1:], self.indptr + np.arange(len(self.indptr))
        return replace(
            self,
            indptr=indptr,
            task=owners(indptr),
            x=self.x.with_last_rows(ends, self.centres)
            if isinstance(self.x, SparseRows)
            else np.insert(self.x, ends, self.centres, axis=0),
            y=np.insert(self.y, ends, self.levels),
            c=np.insert(self.c, ends, 0.0),
        )

    def shrunk(self, ridge: float) -> "Examples":
        """With this ridge on the tasks' own intercepts.

        For the squared loss they are minimised out, of examples `with_means`. That leaves the
        residual of each task's mean, with the weight mass * ridge / (mass + ridge).
        """
        if not self.loss.is_quadratic:
            return replace(self, intercept_ridge=max(ridge, self.loss.least_ridge))
        c = self.c.copy()
        c[self.indptr[1:] - 1] = ridge * self.own_shares(ridge)
        return replace(self, c=c, intercept_ridge=ridge)

    def __len__(self) -> int:
        return len(self.indptr) - 1

    @property
    def dense(self) -> Array:
        """x, for work on few features or few examples."""
        return self.x.toarray() if isinstance(self.x, SparseRows) else self.x

    def scores(self, coefficients: Array) -> Array:
        """Each example's score, from a row of coefficients for each task."""
        if isinstance(self.x, SparseRows):
            return self.x.row_products(coefficients)
        return row_products(self.indptr, self.x, coefficients)

    def per_task(self, residual: Array) -> Array:
        """The adjoint: for each task, the sum of its examples' features times their residuals."""
        if isinstance(self.x, SparseRows):
            return self.x.weighted_sums(residual)
        return weighted_sums(self.indptr, self.x, residual)

    def sums(self, values: Array) -> Array:
        return np.bincount(self.task, values, len(self))

    def feature_means(self) -> Array:
        return self.per_task(self.c) * reciprocal(self.masses)[:, None]

    def own_shares(self, ridge: float) -> Array:
        """How much of each task's mean residual its own intercept takes up, under this ridge."""
        stiffness = self.loss.most_curvature * self.masses
        return stiffness * reciprocal(stiffness + ridge)

    def intercepts(self, fitted: Array, coefficients: Array) -> Array:
        """The tasks' whole intercepts, for the features as they were given."""
        unexplained = self.levels - np.sum(self.centres * coefficients, axis=1)
        if self.loss.is_quadratic:
            unexplained *= self.own_shares(self.intercept_ridge)
        return coefficients[:, -1] + fitted + unexplained
