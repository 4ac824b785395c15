"""The box norm's diffuse part, found again from the training cells when it is asked for."""

from dataclasses import dataclass

import numpy as np

from boxnorm.completion.model.observed import Observed, Positions
from boxnorm.completion.model.pairs import add_diffuse
from boxnorm.data.cells import Floats


@dataclass(frozen=True)
class Diffuse:
    """On a training cell of weight c, V = error * v c / (v c + w_row w_col), for the variance v.

    Under Huber's loss it is at most delta v c / (w_row w_col) in size.
    Everywhere else it is 0. `weights` holds w for the long and the short side of the cells.
    """

    variance: float
    weights: tuple[Floats, Floats]
    delta: float | None = None

    def add(self, observed: Observed, rows: Positions, cols: Positions, scores: Floats) -> None:
        """Add V to what the rest of the model predicts for these pairs."""
        rows, cols = observed.data.oriented(*observed.positions(rows, cols))
        suspects = observed.suspects(rows, cols)
        for block, members in observed.by_block(rows[suspects]):
            own = np.empty(0) if block.weights is None else block.weights
            cells = block.first_row, block.indptr, block.cols, block.values, own
            add_diffuse(
                *cells,
                self.variance,
                self.delta or np.inf,
                *self.weights,
                suspects[members],
                rows,
                cols,
                scores,
            )
