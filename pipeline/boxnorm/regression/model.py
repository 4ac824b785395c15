"""One matrix or vector from linear measurements, as fitted."""

from dataclasses import dataclass
from typing import ClassVar

from boxnorm.data.cells import Floats
from boxnorm.fitting.result import Model
from boxnorm.storage.archive import Archive, ArchiveWriter


@dataclass(frozen=True)
class LinearModel(Model):
    """`spectrum` holds the singular values, or the sizes of a vector's standardised entries."""

    problem: ClassVar[str] = "linear"

    coefficients: Floats
    intercept: float
    spectrum: Floats

    @property
    def estimator(self) -> str:
        return "KSupportRegressor" if self.coefficients.ndim == 1 else "MatrixRegressor"

    def write(self, writer: ArchiveWriter) -> None:
        writer.write("coefficients", self.coefficients)
        writer.write("spectrum", self.spectrum)
        writer.facts["intercept"] = self.intercept

    @classmethod
    def read(cls, archive: Archive, cells: object) -> "LinearModel":
        return cls(
            archive.read("coefficients"), archive.facts["intercept"], archive.read("spectrum")
        )
