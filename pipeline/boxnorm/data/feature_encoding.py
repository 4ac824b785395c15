"""How one column of side features becomes centred numbers. A model keeps it, for later ids."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxnorm.data.cells import numbers
from boxnorm.data.ids import spelling
from boxnorm.data.schema import level, one_hot

TAG_SEPARATOR = "|"
MAX_LEVELS = 256  # of one column; the most common are kept

Column = NDArray[np.float64] | Sequence[Any]  # numbers, or categories and lists of tags


@dataclass(frozen=True)
class Encoding:
    """(x - center) / scale, for a number x or, with `levels`, an indicator of each level.

    A missing entry gets 0. A column that tells nothing has an empty `center`, and gives no feature.
    """

    name: str
    levels: list[str] | None
    center: list[float]
    scale: float

    @classmethod
    def fitted(cls, name: str, column: Column) -> "Encoding":
        """The encoding under which this column's rows have a mean squared length of 1."""
        plain = cls(name, None if isinstance(column, np.ndarray) else levels_of(column), [], 1.0)
        values = plain._values(column)
        known = values[~np.isnan(values).any(axis=1)]
        if not known.size or (known == known[0]).all():
            return plain
        center = known.mean(axis=0, dtype=np.float64)
        scale = np.sqrt(np.sum((known - center) ** 2) / len(values))
        return replace(plain, center=center.tolist(), scale=float(scale))

    def __call__(self, column: Column) -> NDArray[np.float32]:
        """The features, (entries, len(center))."""
        if not self.center:
            return np.zeros((len(column), 0), np.float32)
        return np.nan_to_num((self._values(column) - self.center) / self.scale).astype(np.float32)

    def __str__(self) -> str:
        if not self.center:
            return f"{self.name} (left out: no value is shared, or all are)"
        return f"{self.name} ({f'{len(self.levels)} levels' if self.levels else 'a number'})"

    def _values(self, column: Column) -> NDArray[Any]:
        if self.levels is None:
            return numbers(column, f"the feature {self.name!r}", len(column))[:, None]
        tags = list(map(tags_of, column))
        matrix = one_hot(tags, self.levels).astype(np.float32)
        matrix[[not entry for entry in tags]] = np.nan
        return matrix


def levels_of(column: Sequence[Any]) -> list[str]:
    """The categories or tags that two ids or more have."""
    counts = Counter(tag for entry in column for tag in tags_of(entry))
    common = sorted((tag for tag in counts if counts[tag] > 1), key=lambda t: (-counts[t], t))
    levels = common[:MAX_LEVELS]
    # Names, such as titles, are nearly all different, and the few that repeat do so by chance.
    return levels if sum(counts[tag] for tag in levels) >= counts.total() / 10 else []


def tags_of(entry: object) -> set[str]:
    if not isinstance(entry, list | tuple | set | frozenset | np.ndarray):
        entry = (spelling(entry) or "").split(TAG_SEPARATOR)
    return {tag for tag in map(level, entry) if tag not in ("", "nan", "null")}
