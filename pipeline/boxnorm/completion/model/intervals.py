"""A completion's prediction intervals. `completion/calibrating.py` finds what they need.

A cell's deviation is its row's scale times its column's. Its group is given by which of its ids
have cells, by its row's count, and by the size of its prediction.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from boxnorm.completion.model.observed import Positions
from boxnorm.data.cells import Floats
from boxnorm.metrics.intervals import Calibration, Groups
from boxnorm.storage.archive import Archive, ArchiveWriter

COUNT_GROUPS, PREDICTION_GROUPS = 4, 3
GROUPS = COUNT_GROUPS * PREDICTION_GROUPS  # of each kind of cell
NEW_ROW, NEW_COL, KINDS = 1, 2, 4  # a cell's kind is the sum of those that apply


@dataclass(frozen=True)
class IdScales:
    """By the model's positions, with one more entry at the end for an unknown id. An id with no
    cells has a scale of 0. The `cuts` lie between the groups of predictions."""

    rows: Floats
    cols: Floats
    count_groups: NDArray[np.int8]
    cuts: Floats

    def of(self, rows: Positions, cols: Positions, predictions: Floats) -> tuple[Floats, Groups]:
        """The cells' deviations and groups."""
        across, down = self.rows[rows], self.cols[cols]
        kinds = NEW_ROW * (across == 0) + NEW_COL * (down == 0)
        groups = self.count_groups[rows] * PREDICTION_GROUPS + np.searchsorted(
            self.cuts, predictions
        )
        return np.where(across, across, 1) * np.where(down, down, 1), kinds * GROUPS + groups


@dataclass(frozen=True)
class Intervals:
    scales: IdScales
    calibration: Calibration

    def around(
        self, predictions: Floats, rows: Positions, cols: Positions, level: float
    ) -> tuple[Floats, Floats]:
        return self.calibration.interval(
            predictions, *self.scales.of(rows, cols, predictions), level
        )

    def write(self, writer: ArchiveWriter) -> None:
        for name, array in (vars(self.scales) | vars(self.calibration)).items():
            writer.write(f"intervals/{name}", array)

    @classmethod
    def read(cls, archive: Archive) -> Self | None:
        if "intervals/quantiles" not in archive:
            return None
        names = "rows", "cols", "count_groups", "cuts", "quantiles"
        *scales, quantiles = (archive.read(f"intervals/{name}") for name in names)
        return cls(IdScales(*scales), Calibration(quantiles))
