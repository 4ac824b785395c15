"""The box norm's diffuse part, found again from the training cells when it is asked for."""

from dataclasses import dataclass

import numpy as np
from numba import njit

from boxnorm.data.cells import Floats
from boxnorm.linalg.factors import Array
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
        rows, cols = observed.data.oriented(*observed.positions(rows, cols))
        suspects = observed.suspects(rows, cols)
        for block, members in observed.by_block(rows[suspects]):
            if not len(block.cols):
                continue
            pairs = suspects[members]
            cells = find_cells(block.indptr, block.cols, rows[pairs] - block.first_row, cols[pairs])
            found = np.flatnonzero(cells >= 0)
            pairs, cells = pairs[found], cells[found]
            pull = self.spread * (1.0 if block.weights is None else block.weights[cells])
            share = pull / (pull + self.weights[0][rows[pairs]] * self.weights[1][cols[pairs]])
            scores[pairs] += share * (block.values[cells] - scores[pairs])


@njit(cache=True, nogil=True)
def find_cells(indptr: Array, cols: Array, rows: Array, wanted: Array) -> Array:
    """Where each pair lies in a block, or -1.

    The binary searches take each step together, so that their waits for memory overlap.
    """
    cells, sizes = indptr[rows], indptr[rows + 1] - indptr[rows]
    for start in range(0, len(rows), 64):
        stop, longest = min(start + 64, len(rows)), sizes[start : start + 64].max()
        while longest > 1:
            longest -= longest >> 1
            for t in range(np.uint64(start), np.uint64(stop)):
                step = sizes[t] >> 1
                cells[t] += step * (
                    cols[np.uint64(min(cells[t] + step, len(cols) - 1))] <= wanted[t]
                )
                sizes[t] -= step
    for t in range(len(rows)):
        if not sizes[t] or cols[cells[t]] != wanted[t]:
            cells[t] = -1
    return cells
