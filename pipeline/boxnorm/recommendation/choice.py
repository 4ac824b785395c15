"""One value for every setting of a fit to clicks."""

from dataclasses import dataclass
from typing import NamedTuple

from boxnorm.search.choice import CappedChoice


class Normalization(NamedTuple):
    """The settings that the matrix N depends on."""

    count_power: float
    half_life: float | None
    row_weighting: float
    col_weighting: float
    col_feature_strength: float


@dataclass(frozen=True, kw_only=True)
class ClickChoice(CappedChoice):
    neighbors: int | None
    row_weighting: float
    col_weighting: float
    popularity: float
    count_power: float
    half_life: float | None
    col_feature_strength: float

    @property
    def normalization(self) -> Normalization:
        return Normalization(*(getattr(self, name) for name in Normalization._fields))
