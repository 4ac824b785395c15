"""The coordinates that a search moves in, and the settings that they stand for.

A setting that is given keeps its own name and units. One that is "auto" gets a coordinate that has
no units and hardly interacts with the others, so that they can be searched one at a time:

    lam        the level (see `search.levelled`), in units of the noise's largest singular value
    a          a / lam: the diffuse part of a typical value, over the error that is left
    gamma      gamma times a typical singular value
    delta      Huber's delta, over the `unit` of `Tails`
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, ClassVar, Generic

import numpy as np

from boxnorm.losses.tails import Tails
from boxnorm.norms import NORMS, Penalty
from boxnorm.norms.theta import Vector
from boxnorm.search.choice import C
from boxnorm.search.fixed_level import FixedLevel
from boxnorm.settings import AUTO, CompletionSettings, FitSettings
from boxnorm.settings.supervised import ChoiceSettings
from boxnorm.solver.optimizer import Start

# By a setting's name, a number, a word or None. Which it is depends on the name.
Position = dict[str, Any]

HIGHEST_LEVEL = 1e3
PRECISION = 2e-4


def precision_for(n_values: float) -> float:
    """The share of a validation error that is too small to matter.

    Neighbouring settings' predictions differ by about a tenth of the error, so chance alone moves
    their errors apart by the share 0.1 / sqrt(n).
    """
    return max(PRECISION, 0.1 / n_values**0.5)


@dataclass(frozen=True)
class ProblemScales:
    """The rough sizes that take the units out of a problem."""

    size: int  # the most that the rank can be
    curvature: float  # of the loss, along one coefficient that the data bear on
    edge: float  # the largest singular value of the gradient, if the data were all noise
    singular_value: float  # of a solution that explained the data
    bias_ridge: float = 1.0
    precision: float = PRECISION  # the share of the validation error that is too small to matter


class Space(Generic[C]):
    """`auto` names the free coordinates, and `grid` holds every mix of the listed values.

    `settled` overrides settings whose value follows from the others, or from the data. Under
    Huber's loss it holds the setting `delta`, and there are `tails`.
    """

    starts: ClassVar[Position] = {"lam": 0.15, "k": 1.0, "a": 0.0, "gamma": 0.0, "bias_ridge": 1.0}

    def __init__(
        self,
        settings: FitSettings,
        choice_type: type[C],
        scales: ProblemScales,
        settled: Position,
        tails: Tails | None = None,
    ) -> None:
        self.settings, self.choice_type, self.scales = settings, choice_type, scales
        given = {name: getattr(settings, name, None) for name in self.starts} | settled
        given |= {
            name: None for name in ("k", "a", "gamma") if name not in NORMS[settings.norm].shape
        }
        self.tails = tails
        self.auto = {name for name, value in given.items() if value == AUTO}
        lists = {name: value for name, value in given.items() if isinstance(value, list)}
        if "lam" in lists:  # from strong to weak, so that each fit starts near its solution
            lists["lam"] = sorted(lists.pop("lam"), reverse=True)
        self.grid = [dict(zip(lists, mix, strict=True)) for mix in product(*lists.values())]
        self.start = given | {name: self.starts.get(name, 1.0) for name in self.auto} | self.grid[0]
        if tails and tails.only_leaves_out:  # the loss starts out squared for all the other values
            self.start["delta"] = tails.reach / tails.unit
        if "a" in self.auto and settings.threshold is not None:
            self.start["a"] = 1.0  # it undoes some shrinkage there, which changes the best level
        self.has_level = NORMS[settings.norm].has_level

    @property
    def is_fixed(self) -> bool:
        thresholds = self.settings.threshold
        return not (self.auto or self.grid[0] or thresholds == AUTO or isinstance(thresholds, list))

    def choice(self, position: Position) -> tuple[C, Penalty]:
        """The settings at a position, and the penalty to solve with.

        Under a `FixedLevel` penalty, the choice's lam and a are known only once it is `solved`.
        """
        settings, scales, values = self.settings, self.scales, dict(position)
        if "bias_ridge" in self.auto:
            values["bias_ridge"] *= scales.bias_ridge
        if self.tails and "delta" in self.auto:
            values["delta"] *= self.tails.unit
        if "gamma" in self.auto:
            values["gamma"] /= scales.singular_value
        diffuse_variance = values["a"] / scales.curvature if "a" in self.auto else 0.0
        if "lam" in self.auto:
            # The diffuse part softens the loss, and the level has to fall with it.
            edge = self.edge(position) / (1 + diffuse_variance * scales.curvature)
            values["lam"] *= edge if self.has_level else scales.curvature
        if "a" in self.auto:
            values["a"] = min(diffuse_variance * values["lam"], 0.9 * settings.b)

        b = settings.b if "b" in NORMS[settings.norm].shape else None
        threshold = settings.threshold if isinstance(settings.threshold, int) else None
        choice = self.choice_type(norm=settings.norm, b=b, threshold=threshold, **values)
        if "lam" in self.auto and choice.k is not None:
            return choice, FixedLevel(choice.lam, choice.k, diffuse_variance)
        return choice, choice.penalty()

    def without_search(self) -> C:
        """The most cautious choice that the settings allow, for when nothing can validate."""
        choice, penalty = self.choice(self.start | self.bare())
        return self.solved(choice, penalty, []) if isinstance(penalty, FixedLevel) else choice

    def bare(self) -> Position:
        """The coordinates that switch off all that is free but the unpenalised terms."""
        off = {name: 0 for name in ("rank", "pattern", "a") if name in self.auto}
        return off | ({"lam": HIGHEST_LEVEL} if self.auto & {"lam", "rank"} == {"lam"} else {})

    def solved(self, choice: C, penalty: FixedLevel, points: Sequence[Start]) -> C:
        """The box norm that a levelled fit has solved, averaged over the folds."""
        nothing = np.array([1e-4 * self.scales.singular_value])  # a squared norm never gives 0
        spectra = [self.low_rank_spectrum(point, penalty) for point in points] or [nothing]
        lam = float(
            np.exp(
                np.mean([np.log(penalty.squared_lam(s if len(s) else nothing)) for s in spectra])
            )
        )
        b = choice.b or 1.0
        if "a" not in self.auto:
            return replace(choice, lam=lam * (b - (choice.a or 0.0)))
        lam *= b / (1 + lam * penalty.diffuse_variance)
        return replace(choice, lam=lam, a=penalty.diffuse_variance * lam)

    def edge(self, position: Position) -> float:
        return self.scales.edge

    def low_rank_spectrum(self, point: Start, penalty: FixedLevel) -> Vector:
        excess = point.spectrum - penalty.lam * penalty.diffuse_variance
        return excess[excess > 1e-6 * self.scales.singular_value]


# Of any problem. A space is handed back only the choices that it has made.
AnySpace = Space[Any]


def following_lam(
    settings: CompletionSettings | ChoiceSettings, applies: bool, otherwise: float
) -> Position:
    """A `bias_ridge` of None is searched if lam is."""
    if settings.bias_ridge is not None and applies:
        return {}
    return {"bias_ridge": AUTO if settings.lam == AUTO and applies else otherwise}
