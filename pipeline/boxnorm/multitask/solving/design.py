"""From a block's examples to the lines that the loss sees."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import helmert
from scipy.sparse import csr_array, hstack, kron

from boxnorm.data.blocks import BlockSource, weights_of
from boxnorm.errors import InputError
from boxnorm.linalg.factors import Array
from boxnorm.linalg.feature_map import FeatureMap
from boxnorm.linalg.row_span import RowSpan
from boxnorm.linalg.sparse_rows import Rows, SparseRows
from boxnorm.losses.choice import ConditionalLogit
from boxnorm.losses.pointwise import LOSSES, Loss
from boxnorm.multitask.solving.examples import Examples

Classes = tuple[float, ...] | None  # the values of a classifier's target, in rising order
Fill = Callable[[Array], Array]  # gives the features with their missing numbers filled


@dataclass(frozen=True)
class Design:
    """An example is one line, with its features filled and mapped.

    With K > 2 classes it is a choice among K lines. That of class k has the features
    kron(contrasts[k], [x, 1]), so a task has K - 1 vectors of coefficients and intercepts, end to
    end. The contrasts are orthonormal, so no class is a baseline and their order does not matter.

    With a `span`, the mapped features are replaced by their coordinates in it.
    """

    fill: Fill
    map: FeatureMap
    loss_name: str  # "squared", "logistic" or "choice"
    classes: Classes
    fit_intercept: bool
    span: RowSpan | None = None

    @property
    def contrasts(self) -> Array | None:
        """(K, K - 1), with columns that sum to 0. None unless there are more than two classes."""
        return helmert(len(self.classes)).T if self.classes and self.classes[2:] else None

    @property
    def loss(self) -> Loss:
        return LOSSES[self.loss_name if self.contrasts is None else "choice"]

    @property
    def has_intercept(self) -> bool:
        """Whether each task has one, apart from its coefficients. In a choice it would cancel."""
        return self.fit_intercept and not isinstance(self.loss, ConditionalLogit)

    def size(self, n_features: int) -> int:
        """The number of a task's coefficients."""
        mapped = self.span.rank if self.span else self.map(np.zeros((1, n_features))).shape[1]
        if self.contrasts is None:
            return mapped
        return (mapped + self.fit_intercept) * self.contrasts.shape[1]

    def features(self, given: Array | csr_array) -> Rows:
        """Those that coefficients multiply. With many classes, any intercept's 1 is the last."""
        x = self.span(self.mapped(given)) if self.span else self.mapped(given)
        if not self.fit_intercept or self.contrasts is None:
            return x
        if isinstance(x, SparseRows):
            return x.with_constant(1.0)
        return np.column_stack([x, np.ones(len(x))])

    def mapped(self, given: Array | csr_array) -> Rows:
        if not isinstance(given, csr_array):
            return self.map(self.fill(given))
        if self.map.kernel or self.loss_name == "choice":
            raise InputError("a kernel needs dense X, and so do choices; pass X.toarray()")
        return self.map.of_sparse(given)

    def targets(self, values: Array) -> Array:
        """One for each line: for a classifier, 1 if the example is of the line's class."""
        if not self.classes:
            return values
        if not np.isin(values, self.classes).all():
            listed = ", ".join(f"{value:g}" for value in self.classes[:-1])
            raise InputError(f"the target has values other than {listed} and {self.classes[-1]:g}")
        classes = self.classes[1:] if self.contrasts is None else self.classes
        return (values[:, None] == classes).ravel().astype(np.float64)

    def examples(self, source: BlockSource, with_intercept: bool = True) -> Examples:
        block, contrasts = source.load(), self.contrasts
        assert block.features is not None
        x, y, c = self.features(block.features), self.targets(block.values), weights_of(block)
        indptr, loss = block.indptr, self.loss
        if contrasts is not None:
            count = len(contrasts)
            x = lines_of_classes(x, contrasts)
            loss = ConditionalLogit(np.arange(0, len(y) + 1, count))
            indptr, c = indptr * count, c.repeat(count)
        elif self.loss_name == "choice":
            loss = ConditionalLogit(np.append(np.flatnonzero(block.firsts()), len(y)))
            assert not isinstance(x, SparseRows)
            x = loss.centred(x, np.ones(len(y)))  # only differences within a set count
        return Examples.of(indptr, x, y, c, loss, self.has_intercept and with_intercept)


def lines_of_classes(x: Rows, contrasts: Array) -> Rows:
    """kron(contrasts[k], x[i]) for each example i, and within it each class k."""
    count, parts = len(x) * len(contrasts), contrasts.shape[1]
    if not isinstance(x, SparseRows):
        return np.einsum("kc,if->ikcf", contrasts, x).reshape(count, x.shape[1] * parts)
    stored = hstack([kron(x.stored, column[:, None], "csr") for column in contrasts.T], "csr")
    terms = tuple(
        (np.kron(factors, column), np.kron(place, vectors))
        for factors, vectors in x.terms
        for column, place in zip(contrasts.T, np.eye(parts), strict=True)
    )
    return SparseRows(csr_array(stored), terms, np.zeros(count, int))
