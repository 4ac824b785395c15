"""What a row's known cells say of its holes."""

from dataclasses import dataclass, field

import numpy as np

from boxnorm.data.cells import Floats
from boxnorm.imputation.encoding import Encoding
from boxnorm.imputation.interactions import Correction
from boxnorm.linalg.gaussian import Normal

BATCH = 1 << 20  # features at a time, so that the splines of a long table are never held whole


@dataclass(frozen=True)
class RowModel:
    """A normal distribution over the encoding's features, and corrections to what it expects.

    The methods take the modelled columns' cells, (rows, columns).
    """

    encoding: Encoding
    normal: Normal
    corrections: dict[int, Correction] = field(default_factory=dict)

    def fill(self, cells: Floats) -> Floats:
        """The main features, with their expectations in the holes."""
        encoding = self.encoding
        filled = np.empty((len(cells), encoding.n_main))
        for rows in self._batches(len(cells)):
            features = encoding.features(cells[rows])
            gapped = np.isnan(cells[rows]).any(axis=1)
            features[gapped] = self.normal.fill(features[gapped])
            filled[rows] = features[:, : encoding.n_main]
            for j, correction in self.corrections.items():
                if (holes := np.isnan(cells[rows, j])).any():
                    span, inputs = encoding.span(j), features[holes, : encoding.n_main]
                    filled[rows][holes, span] = correction.corrected(inputs, span)
        return filled

    def deviations(self, cells: Floats) -> Floats:
        """Each hole's standard deviation in standard units, and 0 for known cells."""
        variances = np.empty(cells.shape)
        for rows in self._batches(len(cells)):
            features = self.encoding.features(cells[rows])
            variances[rows] = self.encoding.by_column(self.normal.variances(features))
        return np.sqrt(variances, out=variances)

    def _batches(self, height: int) -> list[slice]:
        size = max(BATCH // self.encoding.width, 1)
        return [slice(start, start + size) for start in range(0, height, size)]
