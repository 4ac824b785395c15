"""The iterate: task t's coefficients are mean + U[t] diag(spectrum) right'."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from boxnorm.execution import Sharded
from boxnorm.linalg.factors import Array
from boxnorm.solver.optimizer import Outline


@dataclass(frozen=True)
class TaskPoint:
    """The loadings times `rotation` are [1, U diag(spectrum)], and `directions` is [mean, right].

    `directions` has a row for each feature, and a last one that is [the common intercept, 0].
    """

    tasks: Sharded[Any]  # of `Tasks`
    rotation: Array
    directions: Array
    spectrum: Array
    step: float  # the length of prox step to try next
    owner: object  # the training examples, in whose standardised features all of this is
    examples: Sharded[Any]  # the same, under the ridge on the intercepts that was solved with
    trail: tuple[Array, ...] = ()  # `root` before and after each of the latest refinements
    value: float = np.inf  # the objective, after a refinement

    @property
    def root(self) -> Array:
        """R with R R' = (W'W)^(1/2), which with the mean task is all that a refinement needs."""
        return self.right * np.sqrt(self.spectrum)

    @property
    def rank(self) -> int:
        return len(self.spectrum)

    @property
    def mean(self) -> Array:
        return self.directions[:, 0]

    @property
    def right(self) -> Array:
        return self.directions[:, 1:]

    def outline(self) -> Outline:
        return Outline(self.spectrum, self.directions)

    def truncated(self, rank: int) -> "TaskPoint":
        kept = np.s_[:, : 1 + rank]
        return replace(
            self,
            rotation=self.rotation[kept],
            directions=self.directions[kept],
            spectrum=self.spectrum[:rank],
        )
