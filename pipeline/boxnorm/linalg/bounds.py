"""Upper bounds on the singular values of a matrix M that is known only through M'M @ X.

A duality gap needs them: the values that a subspace shows are always too low, and would give a gap
that is too small, or negative.
"""

from collections.abc import Iterator
from math import factorial

import numpy as np

from boxnorm.linalg.factors import Array, inner
from boxnorm.linalg.subspace import Gram, Matrix, deflated, principal_axes, singular_values

EXACT_UP_TO = 400  # dimensions; up to here all of M'M costs no more than the Lanczos runs
RUNS = 16
CHECKPOINTS = (10, 15, 20, 30, 40, 60, 80, 120, 160, 240)
RISK = 1e-12  # the chance, over the random starts, that a bound is wrong


def spectrum_bounds(
    gram: Gram, basis: Array, rng: np.random.Generator
) -> Iterator[tuple[Matrix, Matrix]]:
    """Ever tighter pairs (best, bound) of spectra. No singular value of M exceeds its `bound`.

    In an orthonormal `basis` Q and its complement, G = M'M is at most [[Q'GQ, C'], [C, tau*I]],
    where C'C is the Gram matrix of (I - QQ')GQ and tau bounds G on the complement. `best` is what
    the bound would be if tau were already tight: if that is not good enough, no more steps help.
    """
    size, width = basis.shape
    if size <= EXACT_UP_TO:
        exact = singular_values(gram(np.eye(size, dtype=basis.dtype)).astype(np.float64))
        yield exact, exact
        return
    image = gram(basis)
    outside = deflated(image, basis)
    sizes, axes = principal_axes(inner(outside, outside))
    coupling, core = (axes * sizes).T, inner(basis, image)

    def spectrum(tau: float) -> Matrix:
        bordered = np.block([[core, coupling.T], [coupling, tau * np.eye(len(sizes))]])
        rest = np.full(max(size - width - len(sizes), 0), tau**0.5)
        return np.sort(np.concatenate([singular_values(bordered), rest]))[::-1]

    for seen, tau in top_eigenvalue_bounds(gram, basis, rng):
        yield spectrum(seen), spectrum(tau)


def top_eigenvalue_bounds(
    gram: Gram, basis: Array, rng: np.random.Generator
) -> Iterator[tuple[float, float]]:
    """(lower, upper) bounds on G's largest eigenvalue off `basis`, from several Lanczos runs."""
    vectors = deflated(rng.standard_normal((len(basis), RUNS), dtype=basis.dtype), basis)
    previous = np.zeros_like(vectors)
    diagonal, lengths = [], [column_norms(vectors)]
    for step in range(1, CHECKPOINTS[-1] + 1):
        vectors /= lengths[-1]
        image = gram(vectors) - lengths[-1] * previous
        diagonal.append(np.einsum("ij,ij->j", vectors, image))
        previous, vectors = vectors, deflated(image - diagonal[-1] * vectors, basis)
        lengths.append(column_norms(vectors))
        if step in CHECKPOINTS:
            yield bracket(np.array(diagonal, np.float64), np.array(lengths, np.float64))


def column_norms(x: Array) -> Array:
    return np.maximum(np.sqrt(np.einsum("ij,ij->j", x, x)), np.finfo(x.dtype).tiny ** 0.5)


def bracket(diagonal: Matrix, lengths: Matrix) -> tuple[float, float]:
    """The largest Ritz value, and the least t above it that the runs rule out as an eigenvalue.

    Let p_0, p_1, ... be a run's orthonormal polynomials and g its Gaussian start. An eigenvector at
    t can hold at most |g|^2 / sum_j p_j(t)^2 of g's squared length (the Christoffel function), and
    this only falls as t grows. Summed over the runs, what it does hold is chi-squared with `RUNS`
    degrees of freedom, and lies below `unlikely` with a chance under `RISK`.
    """
    steps = len(diagonal)
    tridiagonal = np.zeros((RUNS, steps, steps))
    index = np.arange(steps)
    tridiagonal[:, index, index] = diagonal.T
    tridiagonal[:, index[1:], index[:-1]] = lengths[1:-1].T
    ritz = max(float(np.linalg.eigvalsh(tridiagonal).max()), float(lengths[1:].max()))

    t = ritz * (1 + np.geomspace(1e-9, 100, 200))[:, None]
    shape = len(t), RUNS
    before, now, total = np.zeros(shape), np.ones(shape), np.ones(shape)  # p_-1, p_0, sum of p^2
    for j in range(steps):
        after = ((t - diagonal[j]) * now - lengths[j] * before) / lengths[j + 1]
        growing = total < 1e100  # past this, t is ruled out many times over
        before, now = np.where(growing, now, 0), np.where(growing, after, 0)
        total += now**2
    unlikely = 2 * (RISK * factorial(RUNS // 2)) ** (2 / RUNS)
    ruled_out = np.sum(lengths[0] ** 2 / total, axis=1) < unlikely
    return ritz, float(t[ruled_out].min(initial=t.max()))
