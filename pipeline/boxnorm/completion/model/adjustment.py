"""From the solved problem's factors to the model's, and back.

The solver gives z = mean + p_i + q_j + u_i' diag(spectrum) v_j, for standardised values z. The
model has the same form, but predicts the values themselves, and its offset and factor are 0 for
the typical id. An unknown id gets those zeros. In the solver's terms they would be an id with no
cells at all, far outside of what the pattern features have seen.
"""

from dataclasses import dataclass, replace

import numpy as np

from boxnorm.data.cells import Floats
from boxnorm.linalg.factors import Array, reciprocal
from boxnorm.storage.archive import Archive, ArchiveWriter

ROWS, COLS = 0, 1
OffsetsAndFactor = tuple[Floats, Array]  # an offset, and a row of the factor, for each id


@dataclass(frozen=True)
class Adjustment:
    """Each pair is of the user's rows and columns.

    `mean` and `spectrum` are the solved ones. `typical` holds each side's [offset, factor] that
    becomes 0. The rest is as in `Standardization`, whose mean is `level`; `centers` and `scales`
    are empty where they do nothing.

    If a side is scaled, the other side's solved offsets are scaled with it, and so become one more
    component of the model, whose entry in the spectrum is `noise`.
    """

    mean: float
    spectrum: Floats
    typical: tuple[Floats, Floats]
    centers: tuple[Floats, Floats]
    scales: tuple[Floats, Floats]
    level: float = 0.0
    row_ridge: float | None = None  # of the rows' centres, if they have any
    noise: float = 1.0

    @property
    def is_scaled(self) -> bool:
        return any(len(scales) for scales in self.scales)

    @property
    def model_mean(self) -> float:
        return self.level + (0.0 if self.is_scaled else self._typical_value)

    @property
    def model_spectrum(self) -> Floats:
        return np.append(self.spectrum, self.noise) if self.is_scaled else self.spectrum

    def apply(self, side: int, offsets: Floats, factor: Array) -> OffsetsAndFactor:
        """A solved side as the model's. It takes over both arrays."""
        own, scales = self.typical[side], self.scales[side]
        factor -= own[1:].astype(factor.dtype)
        offsets += self._against_typical(side, factor) - own[0]
        if len(scales):
            offsets = scales * (offsets + self._typical_value)
            factor = np.column_stack([factor * scales[:, None], scales]).astype(factor.dtype)
        elif self.is_scaled:
            factor = np.column_stack([factor, offsets / self.noise]).astype(factor.dtype)
            offsets = np.zeros(len(offsets))
        return offsets + self.centers[side] if len(self.centers[side]) else offsets, factor

    def undo(self, side: int, offsets: Floats, factor: Array) -> OffsetsAndFactor:
        """A side of the model as it was solved."""
        own, scales, rank = self.typical[side], self.scales[side], len(self.spectrum)
        offsets = offsets - self.centers[side] if len(self.centers[side]) else offsets
        if len(scales):
            offsets = offsets / scales - self._typical_value
            factor = (factor[:, :rank] / scales[:, None]).astype(factor.dtype)
        elif self.is_scaled:
            offsets, factor = self.noise * factor[:, rank].astype(np.float64), factor[:, :rank]
        offsets = offsets - self._against_typical(side, factor) + own[0]
        return offsets, factor + own[1:].astype(factor.dtype)

    def for_ids(self, side: int, at: Array | slice) -> "Adjustment":
        """As much as `apply` and `undo` need for some of a side's ids."""

        def cut(pair: tuple[Floats, Floats]) -> tuple[Floats, Floats]:
            own, other = pair[side][at] if len(pair[side]) else pair[side], pair[1 - side][:1]
            return (own, other) if side == ROWS else (other, own)

        return replace(self, centers=cut(self.centers), scales=cut(self.scales))

    def standardized(
        self, rows: Array, cols: Array, values: Floats, weights: Floats, n_rows: int
    ) -> tuple[Floats, Floats, Floats]:
        """The cells of new rows as z, and those rows' centres and scales, as the fit found them."""

        def row_means(x: Floats, ridge: float) -> Floats:
            total, mass = (np.bincount(rows, terms, n_rows) for terms in (weights * x, weights))
            return reciprocal(mass + ridge) * total

        z, centers, scales = values - self.level, np.zeros(0), np.zeros(0)
        if len(self.centers[COLS]):
            z -= self.centers[COLS][cols]
        if self.row_ridge is not None:
            centers = row_means(z, self.row_ridge)
            z -= centers[rows]
        if len(self.scales[COLS]):
            z /= self.scales[COLS][cols]
        if len(self.scales[ROWS]):
            scales = np.maximum(
                np.sqrt(row_means(z * z, 0.0)) / self.noise, self.scales[ROWS].min()
            )
            z /= scales[rows]
        return z, centers, scales

    def for_new_rows(self) -> "Adjustment":
        """Without the fitted rows' centres, and with the least of their scales alone."""
        centers, scales = self.centers[COLS], np.sort(self.scales[ROWS])[:1]
        return replace(self, centers=(np.zeros(0), centers), scales=(scales, self.scales[COLS]))

    def write(self, writer: ArchiveWriter) -> None:
        writer.write("adjustment/spectrum", self.spectrum)
        for name in ("typical", "centers", "scales"):
            for side, array in enumerate(getattr(self, name)):
                writer.write(f"adjustment/{name}/{side}", array)
        scalars = "mean", "level", "row_ridge", "noise"
        writer.facts["adjustment"] = {name: getattr(self, name) for name in scalars}

    @classmethod
    def read(cls, archive: Archive) -> "Adjustment":
        def pair(name: str) -> tuple[Floats, Floats]:
            return archive.read(f"adjustment/{name}/0"), archive.read(f"adjustment/{name}/1")

        return cls(
            spectrum=archive.read("adjustment/spectrum"),
            typical=pair("typical"),
            centers=pair("centers"),
            scales=pair("scales"),
            **archive.facts["adjustment"],
        )

    @property
    def _typical_value(self) -> float:
        """z of the typical row in the typical column."""
        rows, cols = self.typical
        return float(self.mean + rows[0] + cols[0] + rows[1:] @ (self.spectrum * cols[1:]))

    def _against_typical(self, side: int, factor: Array) -> Floats:
        """The low-rank part between these ids and the other side's typical id."""
        other = self.spectrum * self.typical[1 - side][1:]
        unit = np.abs(other).max(initial=0.0) or 1.0  # so that single precision can hold it
        return unit * (factor @ (other / unit).astype(factor.dtype)).astype(np.float64)
