"""Walking downhill in validation error, one coordinate at a time."""

from dataclasses import dataclass
from math import exp, log
from time import perf_counter

import numpy as np

from boxnorm.search.space import Position
from boxnorm.search.trials import Trial, Trials

WORTHWHILE = 2e-4  # the least share of the error that is worth another trial
STEEP = 0.03  # share of the error per factor of e


@dataclass(frozen=True)
class Axis:
    """A coordinate, searched by factors of about `step` in value + `origin`, from `low` to `high`.

    With an `origin` the axis can start from a value of 0. Fits below `slow_below` take long, so the
    search goes there only down a steep slope. On an axis that `starts_flat`, a first step that
    changes nothing says nothing, and a second is taken.
    """

    name: str
    step: float
    low: float
    high: float
    origin: float = 0.0
    slow_below: float = 0.0
    starts_flat: bool = False


class OutOfTime(Exception):
    """The search's share of `max_time` is spent."""


class LineSearch:
    """Holds the best trial so far. Every trial starts from its solution."""

    def __init__(self, trials: Trials, first: Trial, deadline: float) -> None:
        self.trials, self.best, self.deadline = trials, first, deadline

    def attempt(self, changes: Position, near: Trial | None = None, margin: float = 0.0) -> Trial:
        """A trial, which becomes the best if it is better by more than the share `margin`."""
        if perf_counter() > self.deadline and not self.trials.earlier:
            raise OutOfTime
        near = near or self.best
        trial = self.trials.run(near.position | changes, near)
        if trial.validation_rmse < self.best.validation_rmse * (1 - margin):
            self.best = trial
        return trial

    def gain(self, since: Trial) -> float:
        """The share of that trial's error that has been saved."""
        return (
            1 - self.best.validation_rmse / since.validation_rmse if since.validation_rmse else 0.0
        )

    def along(self, axis: Axis, shrink: float = 1.0) -> float:
        """Step, further each time, until the error rises; then try the vertex of a parabola.

        There is no preset range to run into. Returns the gain.
        """
        start = self.best
        low, high = log(axis.low + axis.origin), log(axis.high + axis.origin)
        here = log(start.position[axis.name] + axis.origin)
        errors = {here: start.validation_rmse}

        def visit(x: float) -> None:
            value = axis.low if x == low else float(f"{exp(x) - axis.origin:.3g}")
            errors[x] = self.attempt({axis.name: value}).validation_rmse

        def floor(x: float) -> float:
            above = min((other for other in errors if other > x), default=x)
            steep = errors[above] > errors[x] * (1 + STEEP * (above - x))
            return low if steep or not axis.slow_below else min(log(axis.slow_below), x)

        for step in np.array([1, -1]) * log(axis.step) * shrink:
            x = here
            while (ahead := min(max(x + step, floor(x)), high)) not in errors:
                visit(ahead)
                lenient = axis.starts_flat and len(errors) == 2
                if errors[ahead] > errors[x] * (1 + WORTHWHILE if lenient else 1 - WORTHWHILE):
                    break
                x, step = ahead, 1.5 * step
            if min(errors.values()) < start.validation_rmse * (1 - WORTHWHILE / 2):
                break

        xs = sorted(errors)
        lowest = min(range(len(xs)), key=lambda n: errors[xs[n]])
        if 0 < lowest < len(xs) - 1:
            around = xs[lowest - 1 : lowest + 2]
            bend, slope, height = np.polyfit(
                np.array(around) - xs[lowest], [errors[x] for x in around], 2
            )
            if bend > 0 and height - slope**2 / (4 * bend) < self.best.validation_rmse * (
                1 - WORTHWHILE
            ):
                visit(xs[lowest] - float(slope / (2 * bend)))
        return self.gain(start)
