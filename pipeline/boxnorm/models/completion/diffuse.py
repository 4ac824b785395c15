"""The box norm's diffuse part, found again from the training cells when it is asked for."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from boxnorm.data.cells import Floats
from boxnorm.models.completion.observed import Observed, Positions


@dataclass(frozen=True)
class Diffuse:
    """On a training cell of weight c, V = error * spread * c / (spread * c + w_row * w_col).

    Everywhere else it is 0. `weights` holds w for the long and the short side of the cells.
    """

    spread: float
    weights: tuple[Floats, Floats]

    def add(self, observed: Observed, rows: Positions, cols: Positions, scores: Floats) -> None:
        """Add V to what the rest of the model predicts for these pairs."""
        rows, cols = observed.data.oriented(observed.in_cells[0][rows], observed.in_cells[1][cols])
        for block, pairs in observed.by_block(rows):
            if block is None:
                continue
            cells = find_cells(block.indptr, block.cols, rows[pairs] - block.first_row, cols[pairs])
            pairs, cells = pairs[cells >= 0], cells[cells >= 0]
            pull = self.spread * (1.0 if block.weights is None else block.weights[cells])
            share = pull / (pull + self.weights[0][rows[pairs]] * self.weights[1][cols[pairs]])
            scores[pairs] += share * (block.values[cells] - scores[pairs])


@njit(cache=True, nogil=True)
def find_cells(
    indptr: NDArray[np.int64], cols: NDArray[np.uint32], rows: NDArray[Any], wanted: NDArray[Any]
) -> NDArray[np.int64]:
    """Where each pair lies in a block, or -1."""
    found = np.full(len(rows), -1)
    for t in range(len(rows)):
        low, high = indptr[rows[t]], indptr[rows[t] + 1]
        cell = low + np.searchsorted(cols[low:high], wanted[t])
        if cell < high and cols[cell] == wanted[t]:
            found[t] = cell
    return found
