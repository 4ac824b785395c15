"""Walking downhill in validation error, one coordinate at a time."""

from dataclasses import dataclass
from math import exp, log
from time import perf_counter

import numpy as np

from boxnorm.search.space import Position
from boxnorm.search.trials import Trial, Trials

WORTHWHILE = 2e-4  # the least share of the error that is worth another trial
ROUNDING = 1e-5  # a share by which single precision alone may move an error
STEEP = 0.03  # share of the error per factor of e


@dataclass(frozen=True)
class Axis:
    """A coordinate, searched by factors of about `step` in value + `origin`, from `low` to `high`.

    With an `origin` the axis can start from a value of 0. Fits below `slow_below` take long, so the
    search goes there only down a steep slope. On an axis that `starts_flat`, a first step that
    changes nothing says nothing, and a second is taken. An exponent `is_additive`: it moves by
    `step`, and not by that factor.
    """

    name: str
    step: float
    low: float
    high: float
    origin: float = 0.0
    slow_below: float = 0.0
    starts_flat: bool = False
    is_additive: bool = False

    def place(self, value: float) -> float:
        """Where a value lies on the line that the search walks along."""
        return value if self.is_additive else log(value + self.origin)

    def value(self, place: float) -> float:
        """The reverse, rounded."""
        if place == self.place(self.low):
            return self.low
        return round(place, 3) if self.is_additive else float(f"{exp(place) - self.origin:.3g}")


class OutOfTime(Exception):
    """The search's share of `max_time` is spent."""


class LineSearch:
    """Holds the best trial so far. Every trial starts from its solution."""

    worthwhile = WORTHWHILE

    def __init__(self, trials: Trials, first: Trial, deadline: float) -> None:
        self.trials, self.best, self.deadline = trials, first, deadline

    def cost(self, trial: Trial) -> float:
        """What is minimised. A search may add to the validation error."""
        return trial.error

    def attempt(self, changes: Position, near: Trial | None = None, margin: float = 0.0) -> Trial:
        """A trial, which becomes the best if it is better by more than the share `margin`."""
        if perf_counter() > self.deadline and not self.trials.earlier:
            raise OutOfTime
        near = near or self.best
        trial = self.trials.run(near.position | changes, near)
        if self.cost(trial) < self.cost(self.best) * (1 - margin - ROUNDING):
            self.best = trial
        return trial

    def gain(self, since: Trial) -> float:
        """The share of that trial's error that has been saved."""
        return 1 - self.cost(self.best) / self.cost(since) if since.error else 0.0

    def along(self, axis: Axis, shrink: float = 1.0) -> float:
        """Step, further each time, until the error rises; then try the vertex of a parabola.

        There is no preset range to run into. Returns the gain.
        """
        start, worthwhile = self.best, self.worthwhile
        low, high, here = map(axis.place, (axis.low, axis.high, start.position[axis.name]))
        errors = {here: self.cost(start)}

        def visit(x: float) -> None:
            errors[x] = self.cost(self.attempt({axis.name: axis.value(x)}))

        def floor(x: float) -> float:
            above = min((other for other in errors if other > x), default=x)
            steep = errors[above] > errors[x] * (1 + STEEP * (above - x))
            return low if steep or not axis.slow_below else min(log(axis.slow_below), x)

        stride = shrink * (axis.step if axis.is_additive else log(axis.step))
        for step in (stride, -stride):
            x = here
            while (ahead := min(max(x + step, floor(x)), high)) not in errors:
                visit(ahead)
                lenient = axis.starts_flat and len(errors) == 2
                if errors[ahead] > errors[x] * (1 + worthwhile if lenient else 1 - worthwhile):
                    break
                x, step = ahead, 1.5 * step
            if min(errors.values()) < errors[here] * (1 - worthwhile / 2):
                break

        xs = sorted(errors)
        lowest = min(range(len(xs)), key=lambda n: errors[xs[n]])
        if 0 < lowest < len(xs) - 1:
            around = xs[lowest - 1 : lowest + 2]
            bend, slope, height = np.polyfit(
                np.array(around) - xs[lowest], [errors[x] for x in around], 2
            )
            wanted = self.cost(self.best) * (1 - worthwhile)
            if bend > 0 and height - slope**2 / (4 * bend) < wanted:
                visit(xs[lowest] - float(slope / (2 * bend)))
        return self.gain(start)
