"""Normal posteriors of tasks' coefficients under a normal prior, and the prior that fits them best.

A task's loss is stood in for by a quadratic, w' H w / 2 - b' w, which is exact for the squared
loss. Under the prior N(mean, S), the posterior has the covariance C = (H + S^-1)^-1 and the mean
m = C (b + S^-1 mean). Every matrix here is dense, of features x features.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise

import numpy as np

from boxnorm.compiling import compiled
from boxnorm.execution import Summed
from boxnorm.linalg.factors import Array
from boxnorm.losses.choice import ConditionalLogit
from boxnorm.multitask.solving.examples import Examples

LEAST_VARIANCE = 0.01  # that a covariance is shrunk towards, in units of the loss's own noise
MEAN_RIDGE = 0.01  # a standard deviation of 10 for the mean task's coefficients
DAMPING = 0.7  # the share of the way that a quadratic moves in one step


@dataclass(frozen=True)
class Prior:
    mean: Array
    covariance: Array

    @cached_property
    def precision(self) -> Array:
        return np.linalg.inv(self.covariance)


@dataclass(frozen=True)
class Quadratics:
    hessians: Array  # H, (tasks, features, features)
    slopes: Array  # b, (tasks, features)

    @classmethod
    def at(cls, examples: Examples, coefficients: Array) -> "Quadratics":
        """The second-order expansion of each task's loss about its row of `coefficients`."""
        loss, c = examples.loss, examples.c
        residual, curvature = loss.derivatives(examples.scores(coefficients), examples.y)
        half = loss.centred(examples.dense, curvature) * np.sqrt(c * curvature)[:, None]
        hessians = grams(examples.indptr, half)
        return cls(hessians, examples.per_task(c * residual) + times(hessians, coefficients))

    def posteriors(self, prior: Prior) -> tuple[Array, Array]:
        """Each task's mean and covariance."""
        covariances = np.linalg.inv(self.hessians + prior.precision)
        return times(covariances, self.slopes + prior.precision @ prior.mean), covariances


@dataclass
class PosteriorSums(Summed):
    """Over the tasks that have examples, with u = m - mean."""

    count: float
    total: Array  # of u
    scatter: Array  # of u u'
    covariance: Array  # of C

    @classmethod
    def of(
        cls, prior: Prior, means: Array, covariances: Array, weights: Array | None = None
    ) -> "PosteriorSums":
        u, c = means - prior.mean, np.ones(len(means)) if weights is None else weights
        return cls(float(c.sum()), c @ u, (u.T * c) @ u, np.tensordot(c, covariances, 1))

    def information(self, prior: Prior) -> Array:
        """The sum of (H^-1 + S)^-1, which is the precision of the mean task."""
        return self.count * prior.precision - prior.precision @ self.covariance @ prior.precision

    def better_prior(self, prior: Prior, mean_ridge: float | None, unit: float = 1.0) -> Prior:
        """One step up the evidence. With no `mean_ridge`, the mean stays. `unit` scales the floor.

        The mean takes a Newton step. The covariance solves S A S = the scatter, for A the
        information. That has the fixed point of EM, and gets there in fewer steps (Zhou, Hu, Zhou
        and Lange, 2019). With A = lam^2 I it would be the trace norm's own covariance.

        Alone, S would fit the noise, with eigenvalues that sink to 0. So d + 3 more tasks,
        for d features, are taken to show one variance in every direction: an inverse Wishart prior.
        The likeliest such variance is the harmonic mean of the eigenvalues.
        """
        mean, identity, information = prior.mean, np.eye(len(prior.mean)), self.information(prior)
        if mean_ridge is not None:
            pull = prior.precision @ self.total - mean_ridge * mean
            mean = mean + np.linalg.solve(information + mean_ridge * identity, pull)
        more, usual = len(mean) + 3, max(len(mean) / prior.precision.trace(), LEAST_VARIANCE * unit)
        scatter = self.scatter + more * usual * identity
        root = np.linalg.cholesky(information + more * prior.precision)
        values, axes = np.linalg.eigh(root.T @ scatter @ root)
        half = np.linalg.solve(root.T, axes * values**0.25)
        return Prior(mean, half @ half.T)


def times(matrices: Array, vectors: Array) -> Array:
    return np.einsum("tij,tj->ti", matrices, vectors)


def grams(indptr: Array, x: Array) -> Array:
    """X' X for each task's rows, (tasks, columns, columns)."""
    return np.array([x[first:last].T @ x[first:last] for first, last in pairwise(indptr)])


@cache
def normal_draws(size: int, least: int) -> Array:
    """(size, draws): at least so many fixed points, with mean 0 and covariance I exactly.

    They are Sobol's, in opposite pairs.
    """
    from scipy.stats import norm, qmc

    count = max(least // 2, 2 * size)
    half = norm.ppf(qmc.Sobol(size, seed=0).random_base2((count - 1).bit_length())).T
    half = np.linalg.solve(np.linalg.cholesky(half @ half.T / half.shape[1]), half)
    return np.ascontiguousarray(np.hstack([half, -half]))


def variational_step(examples: Examples, old: Quadratics, prior: Prior) -> tuple[Quadratics, float]:
    """For choices: quadratics whose slope and Hessian are the loss's, averaged over the posterior.

    At a fixed point each posterior is the normal distribution nearest to the true one (Opper and
    Archambeau, 2009). Also returns a bound on minus the log evidence.
    """
    assert isinstance(examples.loss, ConditionalLogit)
    sets, x = examples.loss.sets, examples.dense[:, :-1]
    means, covariances = old.posteriors(prior)
    roots, draws = np.linalg.cholesky(covariances), normal_draws(x.shape[1], 32)
    lines = np.searchsorted(sets, examples.indptr), sets, x, examples.y, examples.c
    loss, residuals, hessians = expected_choice_losses(*lines, means, roots, draws)
    u = means - prior.mean
    squares = np.vdot(prior.precision, u.T @ u + covariances.sum(axis=0)) - u.size
    volumes = len(u) * np.linalg.slogdet(prior.covariance)[1]
    divergence = (squares + volumes) / 2 - np.log(roots.diagonal(axis1=1, axis2=2)).sum()
    new = Quadratics(
        old.hessians + DAMPING * (hessians - old.hessians),
        old.slopes + DAMPING * (residuals + times(hessians, means) - old.slopes),
    )
    return new, float(loss + divergence)


@compiled
def expected_choice_losses(
    first_set: Array,
    sets: Array,
    x: Array,
    y: Array,
    c: Array,
    means: Array,
    roots: Array,
    draws: Array,
) -> tuple[float, Array, Array]:
    """The conditional logit's loss, and each task's X' residual and Hessian, as averages over the
    coefficients means[t] + roots[t] @ draws. Task t has the sets from `first_set[t]` on."""
    (n_tasks, size), n_draws = means.shape, draws.shape[1]
    loss, residuals, hessians = 0.0, np.zeros((n_tasks, size)), np.zeros((n_tasks, size, size))
    longest = (sets[1:] - sets[:-1]).max() if len(y) else 0  # np.diff takes seconds to compile
    w, p = np.empty((size, n_draws)), np.empty((longest, n_draws))
    top, total, mixed = np.empty(n_draws), np.empty(n_draws), np.empty(size)
    for t in range(n_tasks):
        for k in range(size):
            w[k] = means[t, k]
            for m in range(k + 1):
                for s in range(n_draws):
                    w[k, s] += roots[t, k, m] * draws[m, s]
        for one in range(first_set[t], first_set[t + 1]):
            first, count = sets[one], sets[one + 1] - sets[one]
            weight = c[first] / n_draws
            top[:], total[:] = -np.inf, 0.0
            for i in range(count):
                p[i] = 0.0
                for k in range(size):
                    feature = x[first + i, k]
                    for s in range(n_draws):
                        p[i, s] += feature * w[k, s]
                for s in range(n_draws):
                    top[s] = max(top[s], p[i, s])
                loss -= weight * y[first + i] * p[i].sum()
            for i in range(count):
                for s in range(n_draws):
                    p[i, s] = np.exp(p[i, s] - top[s])
                    total[s] += p[i, s]
            for s in range(n_draws):
                loss += weight * (top[s] + np.log(total[s]))
            for i in range(count):
                for s in range(n_draws):
                    p[i, s] /= total[s]
            for i in range(count):
                # Row i of (diag(p) - p p') X, as the sum of p_i p_j (x_i - x_j)
                mixed[:] = 0.0
                for j in range(count):
                    both = 0.0
                    for s in range(n_draws):
                        both += p[i, s] * p[j, s]
                    for k in range(size):
                        mixed[k] += weight * both * (x[first + i, k] - x[first + j, k])
                residual = c[first] * y[first + i] - weight * p[i].sum()
                for k in range(size):
                    residuals[t, k] += residual * x[first + i, k]
                    for m in range(size):
                        hessians[t, k, m] += x[first + i, k] * mixed[m]
    return loss, residuals, hessians
