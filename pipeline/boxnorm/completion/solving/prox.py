"""The prox step: a randomized truncated SVD of iterate + step * M, and a map of its values.

It grows and shrinks the rank, which refinement cannot, and so escapes saddle points. The SVD is
taken on the right basis [V, extra] of a `GradientView`, where it needs small matrices alone.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from boxnorm.completion.solving import passes
from boxnorm.completion.solving.gradient import GradientView
from boxnorm.completion.solving.point import OFFSETS, Point
from boxnorm.linalg import factors
from boxnorm.linalg.subspace import Matrix, principal_axes
from boxnorm.solver.optimizer import backtrack


def prox_step(view: GradientView) -> Point:
    """argmin_Z |Z - (iterate + step * M)|^2 / 2 + step * penalty(Z), for a step that descends."""
    objective, point = view.gradient.objective, view.gradient.point

    def attempt(step: float) -> tuple[Point, float]:
        return spectral_step(view, step, lambda s: objective.penalty.prox(s[: objective.cap], step))

    moved, step = backtrack(attempt, point.step)
    return replace(moved or point, step=step)


def spectral_step(
    view: GradientView, step: float, shrink: Callable[[Matrix], Matrix]
) -> tuple[Point, float]:
    """The new point, and the loss's curvature along the way there.

    Every left vector here is a mix of the columns of [U diag(s), K R V, K R extra].
    """
    objective, point = view.gradient.objective, view.gradient.point
    rank, size, s = point.rank, view.width - OFFSETS, point.spectrum
    cross = view.cross[OFFSETS:, OFFSETS:]
    joint = np.block([[np.diag(s * s), cross], [cross.T, view.gram[OFFSETS:, OFFSETS:]]])
    current = np.eye(rank + size, size) * (np.arange(size) < rank)
    target = current + step * np.eye(rank + size, size, -rank)
    values, axes = principal_axes(target.T @ joint @ target)
    shrunk = shrink(values)
    new_rank = int(np.count_nonzero(shrunk))
    kept = axes[:, :new_rank]
    mix = target @ (kept * (shrunk[:new_rank] / values[:new_rank]))

    carry, drop = np.eye(OFFSETS), np.zeros((OFFSETS, OFFSETS))
    mixes = factors.block_diagonal(carry, mix[:rank]), factors.block_diagonal(drop, mix[rank:])
    rotation = factors.block_diagonal(carry, kept)
    right = factors.product(view.directions, rotation)
    raw = objective.row_kernel.raw(view.features @ mixes[1])
    args = view.gradient.fitted, view.image, mixes, raw, right, point.mean
    left, sums = objective.executor.update(passes.try_step, objective.block_terms, *args)
    moments, change = sums

    cols = view.cols.rotated(rotation)
    unused = axes[rank:, new_rank:].astype(view.extra.dtype)
    new = objective.assemble(left, moments, right, cols, point.mean, view.extra @ unused, step)

    move = mix @ kept.T - current
    length = float(np.sum(move * (joint @ move)))
    noise = (8 * float(np.finfo(objective.dtype).eps)) ** 2 * objective.mass
    return new, (change - noise) / length if change > noise and length > 0 else 0.0
