"""One value for every setting that a search may choose."""

from dataclasses import asdict, dataclass
from typing import TypeVar

from boxnorm.norms import NORMS, Penalty


@dataclass(frozen=True, kw_only=True)
class Choice:
    """Named and measured as the settings are. What the norm or the problem lacks is None."""

    norm: str
    lam: float
    k: float | None
    a: float | None
    b: float | None
    gamma: float | None
    threshold: int | None
    bias_ridge: float | None = None
    delta: float | None = None  # None for any loss but Huber's

    def shape(self) -> dict[str, float]:
        """lam, and those of k, a and gamma that the norm has."""
        values = {"lam": self.lam, "k": self.k, "a": self.a, "gamma": self.gamma}
        return {name: value for name, value in values.items() if value is not None}

    def described(self, rank: int) -> dict[str, object]:
        """By name, beside the rank of the model that it gave."""
        return asdict(self) | {"rank": rank}

    def penalty(self) -> Penalty:
        norm = NORMS[self.norm]
        return norm.make(self.lam, *(getattr(self, name) for name in norm.shape))


@dataclass(frozen=True, kw_only=True)
class CappedChoice(Choice):
    """Of a problem that has the setting `rank`."""

    rank: int | None

    def described(self, rank: int) -> dict[str, object]:
        """In a report `rank` is the model's, so the setting becomes `rank_cap`."""
        return super().described(rank) | {"rank_cap": self.rank}


C = TypeVar("C", bound=Choice)
