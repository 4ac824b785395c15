"""The settings that an imputer's search may choose, and the order in which it tries them."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from boxnorm.data.cells import Floats
from boxnorm.errors import InputError
from boxnorm.imputation.optimizer import MAX_DENSE, Regularizer, noise_edge, usual_shrinkage
from boxnorm.norms import Penalty
from boxnorm.norms.theta import Vector
from boxnorm.search.choice import CappedChoice
from boxnorm.search.cliffs import ranks_at_cliffs
from boxnorm.search.fixed_level import FixedLevel
from boxnorm.search.line_search import Axis
from boxnorm.search.space import HIGHEST_LEVEL, Position, ProblemScales, Space
from boxnorm.search.strategy import CLEAR_GAIN, MAX_PASSES, SHAPES, Strategy
from boxnorm.settings.fields import AUTO, options
from boxnorm.settings.imputation import CovarianceSettings
from boxnorm.solver.optimizer import Start

SHRINKAGE = Axis("shrinkage", step=3.0, low=1e-8, high=1.0)
RANKS = (32, 64, 128, 256)  # the caps to try where the covariance stays factored
MAX_CLIFFS = 2
HEAVY = 0.2  # the shrinkage from which the completion's finer settings matter


@dataclass(frozen=True, kw_only=True)
class TableChoice(CappedChoice):
    shrinkage: float
    nonlinear: bool  # whether the features include splines

    def regularizer(self, penalty: Penalty | None = None) -> Regularizer:
        return Regularizer(penalty or self.penalty(), self.rank, self.shrinkage)


class TableSpace(Space[TableChoice]):
    """All cells weigh the same, so any `a` gives the fit of a = 0 with another lam. An `a` that is
    auto is therefore 0. `rows` are the main features."""

    starts: ClassVar[Position] = {"lam": 0.5, "k": 1.0, "a": 0.0, "gamma": 0.0}
    starts |= {"rank": None, "shrinkage": 1.0, "nonlinear": False}

    def __init__(self, settings: CovarianceSettings, rows: Floats, has_splines: bool) -> None:
        self.is_dense = rows.shape[1] <= MAX_DENSE
        settled: Position = {"a": 0.0} if settings.a == AUTO else {}
        settled |= {} if has_splines else {"nonlinear": False}
        if not self.is_dense:
            if min(options(settings.shrinkage), default=1) < 1:
                raise InputError(f"a table of over {MAX_DENSE} columns takes no shrinkage but 1")
            settled["shrinkage"] = 1.0
        scales = ProblemScales(min(rows.shape), 1.0, noise_edge(rows), rows.size**0.5)
        super().__init__(settings, TableChoice, scales, settled)
        if "shrinkage" in self.auto:
            self.start["shrinkage"] = usual_shrinkage(rows.shape)
        if "rank" in self.auto and not self.is_dense:
            self.start["rank"] = RANKS[0]

    def bare(self) -> Position:
        return super().bare() | ({"shrinkage": 1.0} if "shrinkage" in self.auto else {})

    def low_rank_spectrum(self, point: Start, penalty: FixedLevel) -> Vector:
        return point.spectrum


class TableStrategy(Strategy):
    """The splines and the shrinkage come first, since the rest acts only through the shrinkage."""

    space: TableSpace

    level = Axis("lam", step=2.0, low=1e-5, high=HIGHEST_LEVEL)
    worthwhile = 1e-3

    def tune(self) -> None:
        self.over_grid()
        if self.best.position["shrinkage"] >= HEAVY:
            self.lower_level_until_a_component_shows()
            self.along(self.level)
        if "nonlinear" in self.auto:
            self.attempt({"nonlinear": True}, margin=CLEAR_GAIN)
        for _ in range(MAX_PASSES):
            self.along(SHRINKAGE)
            gain = self.along(self.level)
            if self.best.position["shrinkage"] >= HEAVY:
                gain += self.choose_rank() + sum(map(self.along, SHAPES))
            if gain < 5 * CLEAR_GAIN:
                break
        if self.auto:
            self.over_grid()

    def choose_rank(self) -> float:
        """Raise a cap that binds, or cap at a cliff in the spectrum, which keeps the noise out and
        lets the rest be shrunk less. Returns the gain."""
        start, spectrum = self.best, np.array(self.best.spectrum)
        if "rank" not in self.auto or not len(spectrum):
            return 0.0
        if len(spectrum) == start.position["rank"] and len(spectrum) in RANKS[:-1]:
            self.attempt({"rank": 2 * len(spectrum)}, margin=CLEAR_GAIN)
        lower = {"lam": start.position["lam"] / 2} if "lam" in self.auto else {}
        for cap in ranks_at_cliffs(spectrum, MAX_CLIFFS):
            if cap != start.position["rank"]:
                self.attempt({"rank": cap, **lower}, near=start, margin=CLEAR_GAIN)
        return self.gain(start)
