"""The order in which settings are searched."""

from contextlib import suppress
from typing import ClassVar, Self

from boxnorm.search.line_search import WORTHWHILE, Axis, LineSearch, OutOfTime
from boxnorm.search.space import HIGHEST_LEVEL
from boxnorm.search.trials import Trial, Trials

SHAPES = (
    Axis("k", step=2.0, low=1.0, high=256.0, starts_flat=True),
    Axis("a", step=3.0, low=0.0, high=30.0, origin=0.25, starts_flat=True),
    Axis("gamma", step=3.0, low=0.0, high=1e4, origin=0.1, starts_flat=True),
)
PLAIN_LAM = Axis("lam", step=3.0, low=1e-8, high=HIGHEST_LEVEL)
MEAN_RIDGE = Axis("bias_ridge", step=10.0, low=1e-6, high=1e9, starts_flat=True)
DELTA = Axis("delta", step=2.5, low=1e-4, high=1e3)
MAX_PASSES = 4
CLEAR_GAIN = 2e-3  # the share of the error that earns another pass, or a costlier model


class Strategy(LineSearch):
    """The mean task's ridge and lam first, then any lists, then the other axes."""

    level = Axis("lam", step=1.7, low=1e-5, high=HIGHEST_LEVEL, slow_below=0.02)
    axes: ClassVar[tuple[Axis, ...]] = (DELTA, *SHAPES, MEAN_RIDGE)
    warning = ""  # for the user, if this search's choice is the one taken

    def __init__(self, trials: Trials, first: Trial, deadline: float) -> None:
        super().__init__(trials, first, deadline)
        self.space, self.auto = trials.space, trials.space.auto
        self.worthwhile = max(self.worthwhile, self.space.scales.precision)
        self.clear_gain = max(CLEAR_GAIN, 3 * self.space.scales.precision)
        self.level = self.level if self.space.has_level else PLAIN_LAM

    @classmethod
    def search(cls, trials: Trials, deadline: float) -> Self:
        """Search until the deadline. The result is in `best`, and perhaps in `warning`."""
        strategy = cls(trials, trials.run(trials.space.start, None), deadline)
        with suppress(OutOfTime):
            strategy.tune()
        return strategy

    def tune(self) -> None:
        self.lower_level_until_a_component_shows()
        self.along(MEAN_RIDGE)  # first, or lam would sink to make up for an overfitted mean task
        self.find_level()
        self.over_grid()
        self.over_axes(level_is_stale=bool(self.space.grid[0]))
        if self.auto:
            self.over_grid()

    def lower_level_until_a_component_shows(self) -> None:
        """Where lam leaves nothing the error is flat, and a line search cannot tell which way."""
        while "lam" in self.auto and not self.best.spectrum and self.best.position["lam"] > 0.01:
            lower = {"lam": self.best.position["lam"] / 3}
            if self.attempt(lower, margin=-WORTHWHILE) is not self.best:
                break

    def find_level(self) -> None:
        """A lower delta leaves smaller residuals, which call for a lower level."""
        self.along(self.level)
        for _ in range(MAX_PASSES):
            if self.along(DELTA) < self.clear_gain or self.along(self.level) < self.clear_gain:
                return

    def along(self, axis: Axis, shrink: float = 1.0) -> float:
        return super().along(axis, shrink) if axis.name in self.auto else 0.0

    def over_grid(self) -> None:
        """Every mix of the listed values, each started from the one before."""
        previous = start = self.best
        for values in self.space.grid:
            if start.position | values != start.position:
                previous = self.attempt(values, near=previous)

    def over_axes(self, level_is_stale: bool) -> None:
        """Passes over the axes that still pay, in ever smaller steps."""
        axes = [self.level, *self.axes] if level_is_stale else [*self.axes, self.level]
        for number in range(MAX_PASSES):
            before = self.best
            gains = {axis: self.along(axis, 0.7**number) for axis in axes}
            if self.gain(before) < self.clear_gain:
                return
            axes = [axis for axis in axes if axis is self.level or gains[axis] > self.worthwhile]
