"""The root of a rising function. SciPy's take a fifth of a second to import."""

from bisect import bisect_left
from collections.abc import Callable

STEPS, RATIO = 50_000, 0.999


def last_below_zero(function: Callable[[float], float], highest: float) -> float:
    """The greatest x up to `highest` with function(x) <= 0, to within a thousandth of x."""
    steps = bisect_left(range(STEPS), True, key=lambda n: function(highest * RATIO**n) <= 0)
    return highest * RATIO**steps
