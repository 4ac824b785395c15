"""The losses of a score f against a target y, which is 0 or 1 for the logistic loss."""

import numpy as np
from scipy.special import entr, expit

from boxnorm.linalg.factors import Array
from boxnorm.losses.choice import ConditionalLogit


class Pointwise:
    def centred(self, x: Array, curvature: Array) -> Array:
        """Each example stands alone, so the Hessian is diag(curvature) on x as it is."""
        return x


class Squared(Pointwise):
    is_quadratic = True
    classifies = False
    most_curvature = 1.0
    least_ridge = 0.0

    def value(self, f: Array, y: Array) -> Array:
        return (y - f) ** 2 / 2

    def derivatives(self, f: Array, y: Array) -> tuple[Array, Array]:
        """The residual, which is minus the slope, and the curvature."""
        return y - f, np.ones_like(f)

    def predict(self, f: Array) -> Array:
        return f


class Logistic(Pointwise):
    is_quadratic = False
    classifies = True
    most_curvature = 0.25
    least_ridge = 1e-6  # on the unpenalised terms; without it, a task with one class has no optimum

    def value(self, f: Array, y: Array) -> Array:
        return np.logaddexp(0, (1 - 2 * y) * f)

    def derivatives(self, f: Array, y: Array) -> tuple[Array, Array]:
        sign = 2 * y - 1
        wrong = expit(-sign * f)
        return sign * wrong, wrong * expit(sign * f)

    def predict(self, f: Array) -> Array:
        return expit(f)

    def entropy(self, residual: Array, y: Array) -> Array:
        """The loss's share of the dual value: the entropy of the chance y - residual."""
        p = np.minimum(np.abs(residual), 1.0)
        return entr(p) + entr(1 - p)


Loss = Squared | Logistic | ConditionalLogit
LOSSES: dict[str, Loss] = {
    "squared": Squared(),
    "logistic": Logistic(),
    "choice": ConditionalLogit(),
}
