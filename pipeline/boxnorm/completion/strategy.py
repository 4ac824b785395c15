"""The order in which a completion's settings are searched: cheap and weighty ones first."""

from dataclasses import replace

import numpy as np

from boxnorm.completion.space import (
    FEATURE_STRENGTHS,
    PATTERN_STRENGTHS,
    RANKS,
    CompletionSpace,
)
from boxnorm.search.cliffs import ranks_at_cliffs
from boxnorm.search.line_search import Axis
from boxnorm.search.space import HIGHEST_LEVEL, Position
from boxnorm.search.strategy import CLEAR_GAIN, DELTA, SHAPES, Strategy
from boxnorm.search.trials import Trial

MAX_CLIFFS = 3
CAP_GAIN = 0.01  # a low cap has to gain this share, since it bars what features would later reveal
BIAS_RIDGE = Axis("bias_ridge", step=2.5, low=1e-3, high=1e6)


class CompletionStrategy(Strategy):
    space: CompletionSpace

    level = Axis("lam", step=1.3, low=1e-5, high=HIGHEST_LEVEL, slow_below=0.15)
    axes = (
        *(Axis(name, step=2.0, low=1e-4, high=10.0) for name in PATTERN_STRENGTHS),
        *(Axis(name, step=3.0, low=1e-4, high=1e2) for name in FEATURE_STRENGTHS),
        DELTA,
        *SHAPES,
        Axis("weighting", step=1.15, low=0.0, high=1.0, origin=1.0),
        BIAS_RIDGE,
    )

    def tune(self) -> None:
        self.find_level_and_rank()
        for changes in self.space.rivals:
            self.try_rival(changes)
        if "pattern" in self.auto:
            self.add_pattern()
        self.over_axes(level_is_stale=bool(self.best.position["pattern"] or self.space.grid[0]))
        if self.auto:
            self.over_grid()
        if "rank" in self.auto:
            self.raise_rank(only_if_flat=False)
        if "pattern" in self.auto:
            self.widen_pattern()
        blind = self.space.settings.norm == "frobenius" and not self.best.spectrum
        if {"lam", "rank"} & self.auto and not blind:  # that norm alone can see no structure
            self.fall_back_if_no_better()

    def find_level_and_rank(self) -> None:
        self.lower_level_until_a_component_shows()
        self.find_level()
        # Clean data need their offsets shrunk as little, or a component would stand in for them.
        is_clean = "lam" in self.auto and self.best.position["lam"] < self.level.slow_below
        if is_clean and self.along(BIAS_RIDGE, shrink=2.0) > CLEAR_GAIN:
            self.along(self.level)
        self.over_grid()
        if "rank" in self.auto:
            self.raise_rank(only_if_flat=True)
            self.cap_at_cliff()

    def try_rival(self, changes: Position) -> None:
        """Values that are standardised otherwise are another matrix, whose search starts afresh."""
        first = self.trials.run(self.space.start | changes, None)
        rival = type(self)(self.trials, first, self.deadline)
        try:
            rival.find_level_and_rank()
        finally:
            self.best = min(self.best, rival.best, key=lambda trial: trial.error)

    def along(self, axis: Axis, shrink: float = 1.0) -> float:
        idle = axis.name in PATTERN_STRENGTHS and not self.best.position["pattern"]
        if axis.name == "k" and self.best.position["k"] == 1 and "lam" in self.auto:
            # Up to k = sum(s) / max(s), the solution is that of k = 1.
            spectrum = self.best.spectrum
            idle = len(spectrum) < 2
            if not idle and (same := sum(spectrum) / spectrum[0]) > axis.step:
                axis = replace(axis, step=1.5 * same, starts_flat=False)
        if axis.name == "a":
            axis = replace(axis, low=self.space.least_a)
        return 0.0 if idle else super().along(axis, shrink)

    def raise_rank(self, only_if_flat: bool) -> None:
        """Larger ranks cost more, so they wait for the other settings, unless the spectrum is still
        high where the cap cuts it off."""
        while True:
            before, cap = self.best, self.best.position["rank"]
            spectrum = before.spectrum
            if not (len(spectrum) == cap and cap in RANKS[:-1]):
                return
            if only_if_flat and spectrum[-1] < 0.4 * spectrum[1]:
                return
            higher = RANKS[RANKS.index(cap) + 1]
            # New components start small, and a trial ends before they have shown what they gain.
            # So at the end, if the cells can support them, a tie goes to the higher cap.
            lead = self.worthwhile if higher <= 5 * self.space.cells_per_id else 0.0
            self.attempt({"rank": higher}, margin=self.worthwhile if only_if_flat else -lead)
            if self.gain(before) > 5 * CLEAR_GAIN:
                self.along(self.level)
            if self.gain(before) < CLEAR_GAIN:
                return

    def cap_at_cliff(self) -> None:
        """A cap at a cliff in the spectrum keeps the noise out, and the rest can be shrunk less."""
        spectrum = np.array(self.best.spectrum)
        if not len(spectrum):
            return
        beyond = spectrum[-1] if len(spectrum) == self.best.position["rank"] else 0.0
        start, lower = self.best, {}
        if "lam" in self.auto:
            lower = {"lam": start.position["lam"] / 2}
        # A first component often towers over real ones, so the steepest cliff may not be the one.
        caps = ranks_at_cliffs(spectrum, MAX_CLIFFS, beyond)

        def capped_at(cap: int) -> Trial:
            margin = CAP_GAIN if self.best is start else 0.0
            return self.attempt({"rank": cap, **lower}, start, margin)

        for cap in caps:
            error = capped_at(cap).error
            is_perhaps_one_short = start.error * (1 - CAP_GAIN) < error < 1.02 * start.error
            if is_perhaps_one_short and cap + 1 not in caps:
                capped_at(cap + 1)
        if self.best is not start:
            self.along(self.level, shrink=2.5)

    def add_pattern(self) -> None:
        """It slows every later fit, so it has to help clearly."""
        for weakening in (1, 5):
            changes = self._pattern(self.space.pattern_sizes[0], 1 / weakening)
            trial = self.attempt(changes, margin=CLEAR_GAIN / 2)
            is_harmful = trial.error > self.best.error * (1 + 2 * self.clear_gain)
            if trial is self.best or is_harmful or len(changes) == 1:
                return

    def widen_pattern(self) -> None:
        size, largest = self.best.position["pattern"], self.space.pattern_sizes[-1]
        if 0 < size < largest:
            # More features share one strength, so it grows with them. They let no more noise
            # through, so the level takes back the rise of the edge.
            changes, space = self._pattern(largest, (largest / size) ** 0.25), self.space
            if "lam" in self.auto:
                here = self.best.position
                changes["lam"] = here["lam"] * space.edge(here) / space.edge(here | changes)
            self.attempt(changes)

    def fall_back_if_no_better(self) -> None:
        """Take the offsets alone, if the best beats them by no more than luck would."""
        stripped = replace(self.best, points=[point.truncated(0) for point in self.best.points])
        bare = self.trials.run(self.best.position | self.space.bare(), stripped)
        offsets = CompletionStrategy(self.trials, bare, self.deadline)
        if self.best.error > 0.98 * bare.error:
            offsets.along(BIAS_RIDGE)
        luck = max(1e-3, 3 / sum(fold.scorer.count for fold in self.trials.folds))
        if self.best.error >= offsets.best.error * (1 - luck):
            self.warning = "validation shows no low-rank structure, so the model holds only offsets"
            self.best = offsets.best

    def _pattern(self, size: int, factor: float) -> dict[str, float]:
        free = self.auto.intersection(PATTERN_STRENGTHS)
        return {"pattern": size} | {name: self.best.position[name] * factor for name in free}
