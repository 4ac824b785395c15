"""The settings that a completion's search may choose, and their coordinates."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from boxnorm.completion.solving.offsets import TwoWayLayout
from boxnorm.completion.solving.point import Point
from boxnorm.completion.solving.sides import Strengths
from boxnorm.completion.solving.standardization import SIDES, dominant_sides, uneven_side
from boxnorm.losses.tails import Tails
from boxnorm.norms import Penalty
from boxnorm.norms.theta import Vector
from boxnorm.search.choice import CappedChoice
from boxnorm.search.fixed_level import FixedLevel
from boxnorm.search.space import Position, ProblemScales, Space, following_lam, precision_for
from boxnorm.settings import AUTO, CompletionSettings
from boxnorm.solver.optimizer import Start

PATTERN_STRENGTHS = ("row_pattern_strength", "col_pattern_strength")
FEATURE_STRENGTHS = ("row_feature_strength", "col_feature_strength")
RANKS = (14, 30, 62, 126, 254)  # with the offsets' two columns, these fill whole vectors
FEW_CELLS_PER_ID = 40  # with fewer, a search starts at the lowest of those ranks
PATTERN_SIZES = (128, 384)
# With this many ids a trial takes seconds, and a search ignores gains below this share.
MANY_IDS, COSTLY_PRECISION = 2_000_000, 2e-3
SURELY_OFFSETS = 1e3  # times the variance that they leave


@dataclass(frozen=True, kw_only=True)
class CompletionChoice(CappedChoice):
    bias_ridge: float
    weighting: float
    pattern: int
    row_pattern_strength: float
    col_pattern_strength: float
    row_feature_strength: float
    col_feature_strength: float
    precenter: str = "none"
    scale: str = "none"

    def strengths(self) -> tuple[Strengths, Strengths]:
        return (
            Strengths(self.row_pattern_strength, self.row_feature_strength),
            Strengths(self.col_pattern_strength, self.col_feature_strength),
        )


class CompletionSpace(Space[CompletionChoice]):
    starts: ClassVar[Position] = Space.starts | {
        "lam": 0.6,
        "rank": RANKS[1],
        "bias_ridge": 5.0,
        "weighting": 0.5,
        "pattern": 0,
        "precenter": "none",
        "scale": "none",
        **dict.fromkeys(PATTERN_STRENGTHS, 0.1),
        **dict.fromkeys(FEATURE_STRENGTHS, 0.05),
    }

    def __init__(
        self,
        settings: CompletionSettings,
        layout: TwoWayLayout,
        has_features: Sequence[bool],
        standardizing: tuple[str, str],
        tails: Tails | None,
    ) -> None:
        training, (precenter, scale) = layout.training, standardizing
        n_rows, n_cols, cells = training.n_rows, training.n_cols, training.n_cells
        n_ids, noise, weight = n_rows + n_cols, training.spread, training.units.weight
        if settings.lam == AUTO:
            variance = layout.variances.noise if settings.center == "biases" else layout.variance
            noise, weight = variance**0.5 * layout.training.units.value, weight * layout.mean_weight
        noise = noise or training.units.value
        edge = noise * weight * ((cells / n_rows) ** 0.5 + (cells / n_cols) ** 0.5)
        settled = following_lam(
            settings, settings.center == "biases", self.starts["bias_ridge"] * weight
        )
        settled |= {"precenter": precenter, "scale": scale}
        settled |= {"delta": settings.delta} if tails else {}
        self.rivals: list[Position] = []  # other ways to standardise, which validation may prefer
        if scale != "none" and settings.scale in (None, AUTO):
            settled["scale"], self.rivals = "none", [{"scale": scale}]
        if precenter != "none" and settings.precenter in (None, AUTO):
            # What looks like offsets may be a component, as in y = u v' with u and v positive.
            variances = layout.variances
            if max(variances.offsets) < SURELY_OFFSETS * variances.noise:
                self.rivals.append({"precenter": "none"})
        for name, is_given in zip(FEATURE_STRENGTHS, has_features, strict=True):
            settled |= {} if is_given else {name: 0.0}
        if settings.pattern == 0:
            settled |= dict.fromkeys(PATTERN_STRENGTHS, 0.0)
        precision = max(precision_for(cells), COSTLY_PRECISION * min(n_ids / MANY_IDS, 1.0))
        scales = n_cols, weight, edge, noise * (n_rows * n_cols) ** 0.5, weight, precision
        super().__init__(settings, CompletionChoice, ProblemScales(*scales), settled, tails)
        self.cells_per_id = cells / n_ids
        if "rank" in self.auto and self.cells_per_id < FEW_CELLS_PER_ID:
            self.start["rank"] = RANKS[0]

        # The diffuse part softens each weight c to 1 / (1 / c + a / lam). So the least a caps
        # outlying weights, which would stall the solver, and still fits their cells closely.
        self.least_a = weight / training.weight_cap
        if "a" in self.auto:
            self.start["a"] = max(self.start["a"] or 0.0, self.least_a)
        # The dense products with the features should cost no more than the passes do, unless
        # they cost next to nothing.
        affordable = 4 * cells // n_cols
        first = min(PATTERN_SIZES[0], n_cols, max(affordable, 1_000_000 // n_ids, 16))
        second = min(PATTERN_SIZES[1], n_cols, affordable)
        self.pattern_sizes = [first, second] if second >= 1.5 * first else [first]

    @property
    def is_fixed(self) -> bool:
        return super().is_fixed and not self.rivals

    def choice(self, position: Position) -> tuple[CompletionChoice, Penalty]:
        idle = {} if position["pattern"] else dict.fromkeys(PATTERN_STRENGTHS, 0.0)
        choice, penalty = super().choice(position | idle)
        # From k = d on the box norm is all diffuse, and has no level.
        is_frobenius = choice.k is not None and choice.k >= self.scales.size
        return choice, choice.penalty() if is_frobenius else penalty

    def bare(self) -> Position:
        return super().bare() | ({"a": self.least_a} if "a" in self.auto else {})

    def edge(self, position: Position) -> float:
        """Features let more noise through, so the same shrinkage needs a higher level."""
        edge = self.scales.edge
        for pattern, features in zip(PATTERN_STRENGTHS, FEATURE_STRENGTHS, strict=True):
            edge *= (1 + 4 * (position[features] + position[pattern])) ** 0.5
        return edge

    def low_rank_spectrum(self, point: Start, penalty: FixedLevel) -> Vector:
        assert isinstance(point, Point)
        return point.spectrum * point.units.value


def standardizing(settings: CompletionSettings, layout: TwoWayLayout) -> tuple[str, str]:
    """The `precenter` to use, and the `scale` to use or to try."""
    otherwise = AUTO if settings.lam == AUTO and settings.center == "biases" else "none"
    precenter, scale = settings.precenter or otherwise, settings.scale or otherwise
    oriented = layout.training.data.oriented
    if precenter == AUTO:
        dominant = oriented(*dominant_sides(layout))
        precenter = next(name for name, sides in SIDES.items() if sides == dominant)
    if scale == AUTO:
        side = uneven_side(layout)
        scale = "none" if side is None else oriented("rows", "cols")[side]
    return precenter, scale
