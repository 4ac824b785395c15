"""The coordinates of a search on clicks, and the order in which they are tried.

With x an eigenvalue of G, the box norm keeps the share f of that component, where

    1 - f = min(level / x, ridge / (x + ridge)),  and ridge = lam / a,

but for about k leading components, whose ridge is lam / b. The coordinates of "auto" settings are

    lam         the level, over a typical eigenvalue; for the Frobenius norm, lam over that
    a           level / ridge: 0 gives the k-support norm, and 1 a plain ridge regression
    half_life   how many of them the log spans
"""

from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar

import numpy as np

from boxnorm.errors import InputError
from boxnorm.linalg.factors import Array
from boxnorm.linalg.roots import last_below_zero
from boxnorm.norms import NORMS, Penalty
from boxnorm.recommendation.choice import ClickChoice
from boxnorm.recommendation.neighbors import ALL_UP_TO, USUAL
from boxnorm.recommendation.solving.training import Training
from boxnorm.search.line_search import Axis
from boxnorm.search.space import Position, ProblemScales, Space
from boxnorm.search.strategy import Strategy
from boxnorm.search.trials import Trial
from boxnorm.settings import AUTO, ClickSettings
from boxnorm.settings.fields import options

FIRST_RANK, HIGHEST_RANK = 128, 1024
MOST_ENTRIES = 1 << 28  # of the vectors
WHOLE_UP_TO = 4096  # the rank that may be asked for with `rank=None`
MOST_HALF_LIVES = 10_000  # that a log may span
HIGHEST_A = 0.9  # times b


class ClickSpace(Space[ClickChoice]):
    """`eigenvalues` gives those of G under a choice, whatever its lam and a."""

    starts: ClassVar[Position] = {
        "lam": 1.5,
        "k": 1.0,
        "a": 0.9,
        "gamma": 0.0,
        "rank": FIRST_RANK,
        "row_weighting": 0.28,
        "col_weighting": 0.25,
        "popularity": -0.07,
        "count_power": 0.0,
        "half_life": 0.0,
        "col_feature_strength": 0.03,
    }

    def __init__(
        self,
        settings: ClickSettings,
        training: Training,
        neighbors: int | None,
        eigenvalues: Callable[[ClickChoice], Array],
    ) -> None:
        tally, settled = training.tally, Position()
        self.neighbors, self.eigenvalues = neighbors, eigenvalues
        self.span = float(np.ptp(training.period))
        self.highest_rank = min(training.size, HIGHEST_RANK, MOST_ENTRIES // len(training.col_ids))
        if settings.count_power == AUTO and not np.ptp(tally.counts):
            settled["count_power"] = 0.0
        if not self.span and settings.half_life not in (AUTO, None):
            raise InputError("a half_life needs events at different times")
        if any(0 < (one or 0) < self.span / MOST_HALF_LIVES for one in options(settings.half_life)):
            raise InputError(
                f"the half_life is too short for a log that spans {self.span:g}; for dates it is "
                "in seconds, unless it has a unit, as in 30d"
            )
        if not self.span:
            settled["half_life"] = None
        if training.features is None:
            settled["col_feature_strength"] = 0.0
        if settings.rank == AUTO and training.size <= FIRST_RANK:
            settled["rank"] = None
        if settings.rank is None and training.size > WHOLE_UP_TO:
            raise InputError(
                f"a rank of none takes a matrix with a side of at most {WHOLE_UP_TO:,}; "
                f"this one's shorter side has {training.size:,}"
            )
        super().__init__(settings, ClickChoice, ProblemScales(training.size, 1, 1, 1), settled)
        if "lam" in self.auto and not self.has_diffuse_part(self.start):
            self.start["lam"] = 0.7  # so that the last component shows

    def has_diffuse_part(self, position: Position) -> bool:
        return bool(position["a"] or not self.has_level) and self.neighbors != 0

    def choice(self, position: Position) -> tuple[ClickChoice, Penalty]:
        settings, values = self.settings, dict(position)
        if "half_life" in self.auto:
            values["half_life"] = self.span / values["half_life"] if values["half_life"] else None
        b = settings.b if "b" in NORMS[settings.norm].shape else None
        if "a" in self.auto:
            values["a"] = min(values["a"], HIGHEST_A) * settings.b
        choice = ClickChoice(
            norm=settings.norm, b=b, threshold=None, neighbors=self.neighbors, **values
        )
        if "lam" in self.auto:
            x = self.eigenvalues(choice)
            level = position["lam"] * float(x[min(len(x) - 1, self.scales.size // 4)])
            choice = replace(choice, lam=level)
            if choice.k is not None:
                choice = box_with(choice, x, position["a"] / level if "a" in self.auto else None)
        return choice, choice.penalty()

    def bare(self) -> Position:
        """Without validation, the starting point is the safest."""
        return {}


def box_with(choice: ClickChoice, x: Array, variance: float | None) -> ClickChoice:
    """The lam, and if a `variance` = a / lam is given the a, whose level is `choice.lam`.

    The weights theta = clip(lam * (1 / level - 1 / x), a, b) must spend the budget k * (b - a).
    """
    level, k, b = choice.lam, choice.k or 1.0, choice.b or 1.0

    def a_at(lam: float) -> float:
        return (choice.a or 0.0) if variance is None else lam * variance

    def overspent(lam: float) -> float:
        a = a_at(lam)
        return float(np.sum(np.clip(lam * (1 / level - 1 / x), a, b) - a)) - k * (b - a)

    highest = b * min(HIGHEST_A / (variance or 1e-300), 10 * max(level, float(x[0])))
    lam = last_below_zero(overspent, highest)
    return replace(choice, lam=lam, a=None if choice.a is None else a_at(lam))


def neighbors_for(settings: ClickSettings, n_cells: int) -> int | None:
    if not isinstance(settings.neighbors, str):
        return settings.neighbors
    return None if n_cells <= ALL_UP_TO else USUAL


LEVEL = Axis("lam", step=1.7, low=1e-3, high=1e4)
POPULARITY = Axis("popularity", step=0.07, low=-1.0, high=1.0, is_additive=True)
AXES = (
    Axis("half_life", step=3.0, low=0.0, high=300.0, origin=1.0),
    Axis("count_power", step=0.25, low=0.0, high=1.0, is_additive=True),
    Axis("col_feature_strength", step=4.0, low=1e-3, high=30.0),
    Axis("row_weighting", step=0.12, low=0.0, high=1.0, is_additive=True),
    Axis("col_weighting", step=0.1, low=0.0, high=1.0, is_additive=True),
    POPULARITY,
    Axis("a", step=0.35, low=0.0, high=0.9, is_additive=True),
    Axis("k", step=8.0, low=1.0, high=256.0),
    Axis("gamma", step=3.0, low=0.0, high=1e4, origin=0.1),
)
MAX_PASSES = 3
CLEAR_GAIN = 0.01  # the share of the NDCG that earns another pass, or twice the rank


class ClickStrategy(Strategy):
    """lam first, then any lists, then the other axes, and the rank."""

    level = LEVEL
    worthwhile = 2e-3  # a finer difference in NDCG is mostly luck

    def attempt(self, changes: Position, near: Trial | None = None, margin: float = 0.0) -> Trial:
        return super().attempt(changes, near, margin or (0.0 if near else self.worthwhile))

    def tune(self) -> None:
        self.along(LEVEL)
        self.over_grid()
        axes = [*AXES, LEVEL]
        for number in range(MAX_PASSES):
            before = self.best
            gains = {axis: self.along(axis, 0.7**number) for axis in axes}
            if not number:
                self.raise_rank()
            if self.gain(before) < 2 * CLEAR_GAIN:
                break
            axes = [axis for axis in axes if axis is LEVEL or gains[axis] > CLEAR_GAIN / 2]
        if self.auto:
            self.over_grid()

    def raise_rank(self) -> None:
        """Double it for as long as that clearly pays. With all the neighbours it never does."""
        assert isinstance(self.space, ClickSpace)
        if self.space.neighbors is None and self.space.has_diffuse_part(self.best.position):
            return
        while "rank" in self.auto and self.best.rank == (rank := self.best.position["rank"]):
            if rank >= self.space.highest_rank:
                return
            higher = {"rank": min(2 * rank, self.space.highest_rank)}
            if self.attempt(higher, margin=CLEAR_GAIN) is not self.best:
                return
