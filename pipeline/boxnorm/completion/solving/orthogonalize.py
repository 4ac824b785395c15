"""Bringing the factors back to an SVD after one has moved, with small matrices alone."""

from dataclasses import dataclass

import numpy as np

from boxnorm.completion.solving.point import OFFSETS, FactorGram
from boxnorm.linalg.factors import block_diagonal
from boxnorm.linalg.subspace import Matrix, principal_axes


@dataclass(frozen=True)
class Gauge:
    """A rewriting of both factors and the mean that changes no prediction.

    A constant added to a component of one factor can be taken off the other factor's offset, and a
    constant in either offset can go to the mean. The loss is flat along these valleys, so
    alternating steps crawl through them; the penalty alone decides, and has a closed form.
    """

    moved: Matrix
    other: Matrix
    shift: float

    @classmethod
    def fixed(cls, width: int) -> "Gauge":
        return cls(np.eye(width), np.eye(width), 0.0)

    @classmethod
    def best(cls, own: int, moved: FactorGram, other: FactorGram, ridge: Matrix) -> "Gauge":
        """`own` is the moved side's offset column, and `ridge` is relative to the offsets'."""
        ones, width = 1 - own, len(moved.gram)
        # In the other factor the first two columns swap roles: its ones are in column `own`.
        # Lifting the moved factor's column k by t takes t * (column k) off the other's offset.
        weights = np.concatenate([np.zeros(OFFSETS), ridge])
        free = np.arange(width) != ones
        system = other.gram + np.diag(weights * moved.gram[ones, ones])
        lifts = np.zeros(width)
        pull = other.gram[ones] - weights * moved.gram[ones]
        lifts[free] = np.linalg.solve(system[np.ix_(free, free)], pull[free])

        rotation_of_moved, rotation_of_other = np.eye(width), np.eye(width)
        rotation_of_other[:, ones] -= lifts
        level = moved.gram[own, ones] / moved.gram[ones, ones]
        rotation_of_moved[ones, OFFSETS:], rotation_of_moved[ones, own] = lifts[OFFSETS:], -level
        return cls(rotation_of_moved, rotation_of_other, float(level + lifts[own]))


@dataclass(frozen=True)
class Orthogonalized:
    """The SVD of a product whose one factor has just moved, and whose other is orthonormal."""

    gauge: Gauge
    spectrum: Matrix
    axes: Matrix

    def rotation_of_moved(self, power: int) -> Matrix:
        """Takes the moved factor to its singular vectors times spectrum^power."""
        return self.gauge.moved @ self._rotation(power - 1)

    def rotation_of_other(self, power: int) -> Matrix:
        """Takes the orthonormal factor to its singular vectors times spectrum^power."""
        return self.gauge.other @ self._rotation(power)

    def _rotation(self, power: int) -> Matrix:
        return block_diagonal(np.eye(OFFSETS), self.axes * self.spectrum**power)


def orthogonalize(moved: FactorGram, gauge: Gauge, dtype: np.dtype) -> Orthogonalized:
    """The SVD from the moved factor's Gram matrix, without components too small for `dtype`."""
    resolution = 1e-6 if dtype == np.float32 else 1e-8
    gram = moved.rotated(gauge.moved).gram[OFFSETS:, OFFSETS:]
    spectrum, axes = principal_axes(gram, floor=resolution)
    kept = spectrum > resolution
    return Orthogonalized(gauge, spectrum[kept], axes[:, kept])
