"""The conditional logit: the loss of choosing one line from a set, given each line's score."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array
from scipy.special import entr

from boxnorm.data.blocks import owners
from boxnorm.linalg.factors import Array


@dataclass(frozen=True)
class ConditionalLogit:
    """-log p of each set's chosen line, which has y = 1, where p = softmax(f) within the set.

    Set s is the lines `sets[s]` to `sets[s + 1]`. A set's Hessian is diag(p) - p p', which is
    C' diag(p) C for the C that subtracts the p-weighted mean. So p is the curvature of lines that
    have been `centred`.
    """

    sets: Array = field(default_factory=lambda: np.zeros(1, np.int64))

    is_quadratic = False
    classifies = True
    most_curvature = 0.5
    least_ridge = 1e-6  # on the mean task; without it, a feature that always wins has no optimum

    @cached_property
    def owner(self) -> Array:
        """Each line's set."""
        return owners(self.sets)

    @cached_property
    def _adder(self) -> csr_array:
        n = len(self.owner)
        return csr_array((np.ones(n), np.arange(n), self.sets), (len(self.sets) - 1, n))

    def sums(self, values: Array) -> Array:
        """On each line, the sum over its set. `values` is (lines,) or (lines, columns)."""
        return (self._adder @ values)[self.owner]

    def value(self, f: Array, y: Array) -> Array:
        f = self._lowered(f)
        return y * (np.log(self.sums(np.exp(f))) - f)

    def derivatives(self, f: Array, y: Array) -> tuple[Array, Array]:
        p = self.predict(f)
        others = p * (1 - y)  # their sum keeps the digits that 1 - p loses
        return y * self.sums(others) - others, p

    def predict(self, f: Array) -> Array:
        """For (lines,) scores, or for each column of (lines, draws)."""
        odds = np.exp(self._lowered(f))
        return odds / self.sums(odds)

    def centred(self, x: Array, curvature: Array) -> Array:
        """Each line less its set's weighted mean. `x` is (lines,) or (lines, columns)."""
        shares = (curvature / self.sums(curvature)).reshape(-1, *[1] * (x.ndim - 1))
        return x - self.sums(shares * x)

    def entropy(self, residual: Array, y: Array) -> Array:
        """The loss's share of the dual value: the entropy of the chances y - residual."""
        return entr(np.clip(y - residual, 0.0, 1.0))

    def _lowered(self, f: Array) -> Array:
        """With 0 as each set's highest score, so that no exponential overflows."""
        return f - np.maximum.reduceat(f, self.sets[:-1])[self.owner] if len(f) else f
