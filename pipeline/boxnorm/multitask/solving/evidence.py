"""Learning the tasks' covariance from choices, by the evidence, as the solver's loop sees it."""

from dataclasses import dataclass

import numpy as np

from boxnorm.execution import Sharded
from boxnorm.linalg.factors import Array
from boxnorm.multitask.solving.examples import Examples
from boxnorm.multitask.solving.posterior import (
    PosteriorSums,
    Prior,
    Quadratics,
    variational_step,
)
from boxnorm.multitask.solving.training import TaskTraining
from boxnorm.solver.optimizer import Inspection, Outline

WARM_UP = 3  # steps for the tasks alone, before a new prior may move


@dataclass(frozen=True)
class EvidencePoint:
    """`bound` is the lowest yet found on minus the log evidence of the best prior. `change` is the
    length of the prior's last step, in its own standard deviations."""

    quadratics: Sharded[Quadratics]
    prior: Prior
    bound: float = np.inf
    change: float = 1.0

    @property
    def rank(self) -> int:
        return len(self.prior.mean)

    @property
    def spectrum(self) -> Array:
        return self.outline().spectrum

    def outline(self) -> Outline:
        """The prior's standard deviations, and its mean and axes."""
        variances, axes = np.linalg.eigh(self.prior.covariance)
        directions = np.column_stack([self.prior.mean, axes[:, ::-1]])
        return Outline(np.sqrt(variances[::-1]), directions)

    def truncated(self, rank: int) -> "EvidencePoint":
        return self


class EvidenceOptimizer:
    """Variational EM. A step updates every task's posterior, and then the prior.

    The problem is not convex, so nothing is certified. With no `mean_ridge`, the mean task is 0.
    """

    def __init__(self, training: TaskTraining, mean_ridge: float | None) -> None:
        self.executor, self.examples = training.executor, training.examples
        self.size, self.mean_ridge = training.size, mean_ridge

    def start(self, warm: EvidencePoint | None) -> EvidencePoint:
        return self._under(warm.prior if warm else Prior(np.zeros(self.size), np.eye(self.size)))

    def recover(self, outline: Outline) -> EvidencePoint:
        half = outline.directions[:, 1:] * outline.spectrum
        return self._under(Prior(outline.directions[:, 0], half @ half.T))

    def inspect(self, point: EvidencePoint, careful: bool = False) -> Inspection[EvidencePoint]:
        return Inspection(point, point.bound, point.change, point.rank, False, None)

    def refine(self, point: EvidencePoint) -> EvidencePoint:
        old = point.prior
        quadratics, totals = self.executor.update(step, self.examples, point.quadratics, old)
        bound, sums = totals
        new = sums.better_prior(old, self.mean_ridge)
        shift = new.mean - old.mean
        stretch = old.precision @ (new.covariance - old.covariance) / 2
        change = np.sqrt((shift @ old.precision @ shift + np.vdot(stretch, stretch.T)) / self.size)
        return EvidencePoint(quadratics, new, min(bound, point.bound), float(change))

    def prox_step(self, inspection: Inspection[EvidencePoint], alone: bool) -> EvidencePoint:
        return self.refine(inspection.point)

    def certify(self, inspection: Inspection[EvidencePoint], tol: float) -> None:
        """There is no certificate."""

    def needs_prox_step(self, point: EvidencePoint, grew: bool) -> bool:
        return False

    def extrapolate(
        self, point: EvidencePoint, previous: EvidencePoint, momentum: float
    ) -> EvidencePoint:
        return point

    def threshold(self, point: EvidencePoint, rank: int) -> EvidencePoint:
        return point

    def in_double_precision(self) -> None:
        """It is in double precision already."""

    def _under(self, prior: Prior) -> EvidencePoint:
        quadratics, bound = self.executor.update(settle, self.examples, prior, WARM_UP)
        return EvidencePoint(quadratics, prior, bound)


def settle(examples: Examples, prior: Prior, steps: int) -> tuple[Quadratics, float]:
    """The tasks' quadratics after some steps under a fixed prior, and the bound."""
    start = Quadratics.at(examples, np.zeros((len(examples), examples.x.shape[1])))
    quadratics, bound = Quadratics(start.hessians[:, :-1, :-1], start.slopes[:, :-1]), np.inf
    for _ in range(steps):
        quadratics, bound = variational_step(examples, quadratics, prior)
    return quadratics, bound


def step(
    examples: Examples, quadratics: Quadratics, prior: Prior
) -> tuple[Quadratics, tuple[float, PosteriorSums]]:
    quadratics, bound = variational_step(examples, quadratics, prior)
    (means, covariances), seen = quadratics.posteriors(prior), examples.masses > 0
    return quadratics, (bound, PosteriorSums.of(prior, means[seen], covariances[seen]))


def block_posteriors(quadratics: Quadratics, prior: Prior) -> list[tuple[Array, Array]]:
    """The means, and the covariances' Cholesky factors."""
    means, covariances = quadratics.posteriors(prior)
    return [(means, np.linalg.cholesky(covariances))]
