"""A block of tasks with their examples, and the products that every pass is made of."""

from dataclasses import dataclass, replace

import numpy as np

from boxnorm.data.blocks import owners
from boxnorm.linalg.factors import Array, reciprocal
from boxnorm.linalg.groups import gram_factors, row_products, weighted_sums
from boxnorm.problems.multitask.losses import Loss


@dataclass(frozen=True)
class Examples:
    """Example i belongs to task `task[i]` and has features x[i], target y[i] and weight c[i].

    With intercepts, each task's features are centred on their own mean, `centres`, which changes
    no model. For the squared loss that settles the intercepts, as `levels`, and leaves none to fit.
    """

    indptr: Array
    task: Array
    x: Array
    y: Array
    c: Array
    loss: Loss
    has_intercept: bool
    centres: Array
    levels: Array
    masses: Array  # each task's summed weights

    @classmethod
    def of(
        cls, indptr: Array, x: Array, y: Array, c: Array, loss: Loss, intercept: bool
    ) -> "Examples":
        """Takes over `x`."""
        n_tasks, task = len(indptr) - 1, owners(indptr)
        masses = np.bincount(task, c, n_tasks)
        means = np.zeros((n_tasks, x.shape[1])), np.zeros(n_tasks)
        examples = cls(indptr, task, x, y, c, loss, intercept, *means, masses)
        if not intercept:
            return examples
        share = c * reciprocal(masses)[task]
        examples = replace(examples, centres=examples.per_task(share))
        x -= examples.centres[task]
        if not loss.is_quadratic:
            return examples
        levels = examples.sums(share * y)
        return replace(examples, y=y - levels[task], levels=levels, has_intercept=False)

    def condensed(self) -> "Examples":
        """The same squared loss from no more examples in a task than its features have dimensions.

        A task is its X'X, X'y and y'y, and the rows of a Cholesky factor have the same.
        """
        counts = np.diff(self.indptr)
        if not self.loss.is_quadratic or counts.mean() <= 1.5 * (self.x.shape[1] + 1):
            return self
        rows = np.column_stack([self.x, self.y])
        rows *= np.sqrt(self.c)[:, None]
        indptr, rows = gram_factors(self.indptr, rows)
        x, y = np.ascontiguousarray(rows[:, :-1]), rows[:, -1].copy()
        return replace(self, indptr=indptr, task=owners(indptr), x=x, y=y, c=np.ones(len(y)))

    def __len__(self) -> int:
        return len(self.indptr) - 1

    def scores(self, coefficients: Array) -> Array:
        """Each example's score, from a row of coefficients for each task."""
        return row_products(self.indptr, self.x, coefficients)

    def per_task(self, residual: Array) -> Array:
        """The adjoint: for each task, the sum of its examples' features times their residuals."""
        return weighted_sums(self.indptr, self.x, residual)

    def sums(self, values: Array) -> Array:
        return np.bincount(self.task, values, len(self))

    def uncentred(self, intercepts: Array, coefficients: Array) -> Array:
        """The tasks' intercepts for the features as they were given."""
        return intercepts + self.levels - np.sum(self.centres * coefficients, axis=1)
