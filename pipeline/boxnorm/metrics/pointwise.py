"""Errors on held-out measurements, as sums that add up over blocks and folds."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from boxnorm.execution import Summed
from boxnorm.linalg.factors import Array


@dataclass
class Errors(Summed):
    """The number of measurements, and weighted sums over them."""

    count: int
    weight: float
    squared: float
    absolute: float
    energy: float  # of the squared values

    @classmethod
    def of(cls, values: Array, predictions: Array, weights: Array | None) -> "Errors":
        errors = values - predictions
        weights = np.ones(len(values)) if weights is None else weights
        sums = weights.sum(), weights @ errors**2, weights @ np.abs(errors), weights @ values**2
        return cls(len(values), *map(float, sums))

    @property
    def rmse(self) -> float:
        return (self.squared / self.weight) ** 0.5

    @property
    def mae(self) -> float:
        return self.absolute / self.weight

    def facts(self, width: float) -> dict[str, Any]:
        """NMAE is over the `width` of the training values; the relative error is over these."""
        return {
            "test_rmse": self.rmse,
            "test_mae": self.mae,
            "test_nmae": self.mae / width if width else None,
            "test_relative_error": self.squared / self.energy if self.energy else None,
            "n_test": self.count,
        }
