"""The iterate: mean + p 1' + 1 q' + U diag(s) V', held as two thin factors.

The offsets ride along as two leading columns, so that one dot product predicts a cell:

    left = [p, 1, U diag(s)]        right = [1, q, V]

Without offsets those columns are zero. U and V are orthonormal under their side's inverse kernel.
"""

from dataclasses import dataclass, replace

import numpy as np

from boxnorm.completion.solving.training import Units
from boxnorm.execution import Sharded
from boxnorm.linalg.factors import Array, join
from boxnorm.linalg.subspace import Matrix
from boxnorm.solver.optimizer import Outline

OFFSETS = 2  # leading columns of either factor
ROW, COL = 0, 1  # the column of each side's own offset; the other one holds ones


@dataclass(frozen=True)
class FactorGram:
    """What the driver knows of one side's factor X, in terms of that side's kernel K."""

    gram: Matrix  # X' K^-1 X
    coefficients: Matrix  # the H for which F @ H best explains X

    def rotated(self, rotation: Matrix) -> "FactorGram":
        return FactorGram(rotation.T @ self.gram @ rotation, self.coefficients @ rotation)


@dataclass(frozen=True)
class Point:
    """The left factor stays with the blocks as `left @ rotation`, a product that can wait."""

    units: Units
    mean: float
    spectrum: Matrix
    left: Sharded[Array]
    rotation: Matrix
    right: Array
    rows: FactorGram
    cols: FactorGram
    spare: Array  # lifted directions outside of V along which the gradient was large last time
    step: float  # the length of prox step to try next

    @property
    def rank(self) -> int:
        return len(self.spectrum)

    @property
    def width(self) -> int:
        return OFFSETS + self.rank

    def outline(self) -> Outline:
        units, directions = self.units, self.right[:, COL : self.width].astype(np.float64)
        directions[:, 0] *= units.value
        return Outline(
            units.value * self.spectrum, directions, units.origin + units.value * self.mean
        )

    def truncated(self, rank: int) -> "Point":
        """The point with its leading components alone."""
        if rank >= self.rank:
            return self
        keep = np.eye(self.width, OFFSETS + rank)
        return replace(
            self,
            spectrum=self.spectrum[:rank],
            rotation=self.rotation @ keep,
            right=join(self.right[:, : OFFSETS + rank]),
            rows=self.rows.rotated(keep),
            cols=self.cols.rotated(keep),
        )
