"""Completion problems on one set of training cells."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from boxnorm.data.blocks import Dataset
from boxnorm.linalg.factors import Array
from boxnorm.norms import Penalty
from boxnorm.problems.completion.objective import Objective
from boxnorm.problems.completion.pattern import Pattern
from boxnorm.problems.completion.problem import Completion
from boxnorm.problems.completion.scoring import HeldOut
from boxnorm.problems.completion.sides import Sides, Strengths
from boxnorm.problems.completion.training import Training
from boxnorm.search.choice import Choice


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

    def described(self, rank: int) -> dict[str, Any]:
        """In a report `rank` is the model's, so the setting becomes `rank_cap`."""
        return super().described(rank) | {"rank_cap": self.rank}

    def strongest_features(self) -> float:
        return max(value for name, value in vars(self).items() if name.endswith("_strength"))


class CompletionBench:
    """Builds problems on one set of training cells, and keeps the costly parts between them.

    `features` holds the side features of the long and the short side.
    """

    def __init__(
        self, training: Training, features: tuple[Array, Array], seed: int, clip: bool
    ) -> None:
        self.training, self.features, self.seed, self.clip = training, features, seed, clip
        self.patterns: dict[int, Pattern] = {}
        self._sides: dict[tuple[float, int], Sides] = {}

    def _pattern(self, size: int) -> Pattern:
        if size not in self.patterns:
            self.patterns[size] = Pattern.of(self.training, size, np.random.default_rng(self.seed))
        return self.patterns[size]

    def sides(self, weighting: float, size: int) -> Sides:
        if (weighting, size) not in self._sides:
            pattern = self._pattern(size) if size else None
            self._sides[weighting, size] = Sides(self.training, weighting, pattern, self.features)
        return self._sides[weighting, size]

    def problem(self, choice: CompletionChoice, penalty: Penalty | None = None) -> Completion:
        strengths = self.training.data.oriented(
            Strengths(choice.row_pattern_strength, choice.row_feature_strength),
            Strengths(choice.col_pattern_strength, choice.col_feature_strength),
        )
        sides = self.sides(choice.weighting, choice.pattern)
        penalties = penalty or choice.penalty(), choice.bias_ridge
        objective = Objective(sides, strengths, *penalties, choice.rank)
        return Completion(objective, np.random.default_rng(self.seed))

    def held_out(self, data: Dataset) -> HeldOut:
        return HeldOut(self.training.executor, data, self.training.bounds(self.clip))
