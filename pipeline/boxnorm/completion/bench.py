"""Completion problems on one set of training cells."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from boxnorm.completion.solving.objective import Objective
from boxnorm.completion.solving.offsets import TwoWayLayout
from boxnorm.completion.solving.optimizer import Completion
from boxnorm.completion.solving.pattern import Pattern
from boxnorm.completion.solving.scoring import HeldOut, ValidationBlock
from boxnorm.completion.solving.sides import Sides, Strengths
from boxnorm.completion.solving.standardization import Standardization, dominant_sides, uneven_side
from boxnorm.completion.solving.training import Training
from boxnorm.data.blocks import Dataset
from boxnorm.linalg.factors import Array
from boxnorm.norms import Penalty
from boxnorm.search.choice import Choice

SIDES = {"none": (False, False), "rows": (True, False), "cols": (False, True), "both": (True, True)}
SINGLE_PRECISION_NOISE = 1e-4  # the least share of the values' variance that it measures well


@dataclass(frozen=True, kw_only=True)
class CompletionChoice(Choice):
    bias_ridge: float
    rank: int | None
    weighting: float
    pattern: int
    row_pattern_strength: float
    col_pattern_strength: float
    row_feature_strength: float
    col_feature_strength: float
    precenter: str = "none"
    scale: str = "none"

    def described(self, rank: int) -> dict[str, Any]:
        """In a report `rank` is the model's, so the setting becomes `rank_cap`."""
        return super().described(rank) | {"rank_cap": self.rank}


class CompletionBench:
    """Builds problems on one set of training cells, and keeps the costly parts between them.

    `features` holds the side features of the long and the short side.
    """

    def __init__(
        self, training: Training, features: tuple[Array, Array], seed: int, clip: bool | str
    ) -> None:
        self.training, self.features, self.seed, self.clip = training, features, seed, clip
        self.patterns: dict[int, Pattern] = {}
        self._standardizations: dict[tuple[str, str], Standardization | None] = {}
        self._trainings = {("none", "none", False): training}
        self._sides: dict[tuple[Training, float, int], Sides] = {}

    @cached_property
    def layout(self) -> TwoWayLayout:
        layout = TwoWayLayout(self.training)
        if self.training.center == "biases" and layout.variances.noise < SINGLE_PRECISION_NOISE:
            return TwoWayLayout(self._training("none", "none", precise=True))
        return layout

    @cached_property
    def dominant_offsets(self) -> str:
        """The `precenter` that these cells call for."""
        sides = self.training.data.oriented(*dominant_sides(self.layout))
        return next(name for name, centered in SIDES.items() if centered == sides)

    @cached_property
    def uneven_scales(self) -> str:
        """The `scale` that is worth a try."""
        side = uneven_side(self.layout)
        return "none" if side is None else self.training.data.oriented("rows", "cols")[side]

    def standardization(self, precenter: str, scale: str) -> Standardization | None:
        if (precenter, scale) not in self._standardizations:
            oriented, made = self.training.data.oriented, None
            if (precenter, scale) != ("none", "none"):
                scaled = None if scale == "none" else oriented(*SIDES[scale]).index(True)
                made = Standardization.of(self.layout, oriented(*SIDES[precenter]), scaled)
            self._standardizations[precenter, scale] = made
        return self._standardizations[precenter, scale]

    def training_for(self, choice: CompletionChoice, precise: bool = False) -> Training:
        return self._training(choice.precenter, choice.scale, precise)

    def objective(self, choice: CompletionChoice, penalty: Penalty, precise: bool) -> Objective:
        strengths = self.training.data.oriented(
            Strengths(choice.row_pattern_strength, choice.row_feature_strength),
            Strengths(choice.col_pattern_strength, choice.col_feature_strength),
        )
        training = self.training_for(choice, precise)
        key = training, choice.weighting, choice.pattern
        if key not in self._sides:
            pattern = self._pattern(choice.pattern) if choice.pattern else None
            self._sides[key] = Sides(training, choice.weighting, pattern, self.features)
        return Objective(self._sides[key], strengths, penalty, choice.bias_ridge, choice.rank)

    def problem(self, choice: CompletionChoice, penalty: Penalty | None = None) -> Completion:
        make = partial(self.objective, choice, penalty or choice.penalty())
        rng = np.random.default_rng(self.seed)
        return Completion(make(precise=False), rng, partial(make, precise=True))

    def held_out(self, data: Dataset) -> HeldOut:
        return HeldOut(self.training.executor, data, self.training.bounds(self.clip))

    def validation(self, data: Dataset, precenter: str, scale: str) -> HeldOut:
        """As `held_out`, for a search that may standardise in this way."""
        training, standardization = self.training, self.standardization(precenter, scale)
        pieces = standardization.pieces(data) if standardization else [None] * len(data.blocks)
        solved = self._training(precenter, scale, precise=False)
        blocks = [
            ValidationBlock(source, training.weight_cap, piece, reach=solved.high - solved.low)
            for source, piece in zip(data.blocks, pieces, strict=True)
        ]
        balance = None if scale == "none" else standardization
        bounds = training.bounds(self.clip)
        return HeldOut(training.executor, replace(data, blocks=blocks), bounds, balance)

    def _training(self, precenter: str, scale: str, precise: bool) -> Training:
        plain = self.training
        key = precenter, scale, precise and plain.dtype != np.float64
        if key not in self._trainings:
            precise |= plain.dtype == np.float64
            standardization = self.standardization(precenter, scale)
            self._trainings[key] = Training(
                plain.executor, plain.data, plain.center, precise, standardization
            )
        return self._trainings[key]

    def _pattern(self, size: int) -> Pattern:
        if size not in self.patterns:
            self.patterns[size] = Pattern.of(self.training, size, np.random.default_rng(self.seed))
        return self.patterns[size]
