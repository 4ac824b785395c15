"""One matrix or vector from linear measurements: the model, and how it is fitted."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from boxnorm.data.blocks import Dataset
from boxnorm.data.cells import Cells, Floats
from boxnorm.data.schema import Schema
from boxnorm.fitting.driver import Fitting, Inputs
from boxnorm.regression.bench import MeasurementBench
from boxnorm.regression.optimizer import Dense, Measurements
from boxnorm.search.choice import Choice
from boxnorm.search.space import Space
from boxnorm.settings.supervised import MatrixSettings
from boxnorm.storage.archive import Archive, ArchiveWriter


@dataclass(frozen=True)
class LinearModel:
    """`spectrum` holds the singular values, or the sizes of a vector's standardised entries."""

    kind: ClassVar[str] = "linear"

    coefficients: Floats
    intercept: float
    spectrum: Floats

    @property
    def rank(self) -> int:
        return len(self.spectrum)

    def write(self, writer: ArchiveWriter) -> None:
        writer.write("coefficients", self.coefficients)
        writer.write("spectrum", self.spectrum)
        writer.facts["intercept"] = self.intercept

    @classmethod
    def read(cls, archive: Archive, cells: Any) -> "LinearModel":
        return cls(
            archive.read("coefficients"), archive.facts["intercept"], archive.read("spectrum")
        )


class LinearFitting(Fitting):
    """`source` has a row for each target. The targets are one task's examples, with no features."""

    def __init__(
        self, settings: MatrixSettings, source: Any, shape: tuple[int, ...], y: Any, weights: Any
    ) -> None:
        count = source.shape[0]
        cells = Cells.from_examples(
            np.zeros(count, int), np.zeros((count, 0)), y, weights, Schema([])
        )
        super().__init__(settings, Inputs(cells))
        self.source, self.shape = source, shape

    def bench(self, data: Dataset) -> MeasurementBench:
        standardize = getattr(self.settings, "standardize", False)
        return MeasurementBench(
            data, self.source, self.shape, self.settings.fit_intercept, standardize
        )

    def space(self, bench: MeasurementBench) -> Space:
        return Space(self.settings, bench.scales(), {})

    def export(
        self, bench: MeasurementBench, problem: Measurements, point: Dense, choice: Choice
    ) -> LinearModel:
        flat, intercept = bench.coefficients(point.w)
        return LinearModel(flat.reshape(self.shape), intercept, point.spectrum)

    def describe(self, bench: MeasurementBench) -> dict[str, Any]:
        return {"n_rows": self.shape[0], "n_cols": (*self.shape, 1)[1]}
