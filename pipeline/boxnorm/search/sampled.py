"""Searching a large matrix on a sample of its rows, and carrying the result over to them all.

A search's coordinates have no units, so its best position holds for the whole. The settings that
the position stands for do not: they grow with the number of rows.
"""

from collections.abc import Callable
from dataclasses import replace

from boxnorm.norms import Penalty
from boxnorm.search.choice import C
from boxnorm.search.fixed_level import FixedLevel
from boxnorm.search.space import Space
from boxnorm.search.trials import MAX_ROUNDS, Trial
from boxnorm.settings import AUTO, FitSettings
from boxnorm.solver import approach
from boxnorm.solver.optimizer import Optimizer, Point, Start

SAMPLE_CELLS = 4_000_000
CELLS_PER_COLUMN = 100  # on average; with fewer, the sample asks for more shrinkage than the whole
LARGEST_SHARE = 0.3  # beyond this a sample saves too little
SETTLED = 0.02  # lam is known when a round moves it by less than this share


def sample_share(settings: FitSettings, n_cells: int, n_cols: int) -> float | None:
    """None for a search on all rows, as when a setting in the data's units is to be tried."""
    unitless = settings.lam == settings.gamma == settings.cv == AUTO and settings.refit
    share = max(SAMPLE_CELLS, CELLS_PER_COLUMN * n_cols) / n_cells
    return share if unitless and share <= LARGEST_SHARE else None


def carried_over(
    best: Trial, space: Space[C], optimizer: Callable[[C, Penalty], Optimizer[Point]], growth: float
) -> tuple[C, Start]:
    """The settings for data with `growth` times the rows, and a point to start from."""
    outline = best.points[0].outline()
    start = replace(outline, spectrum=outline.spectrum * growth**0.5)
    choice, penalty = space.choice(best.position)
    choice = replace(choice, threshold=best.choice.threshold)
    if not isinstance(penalty, FixedLevel):
        return choice, start
    lams: list[float] = []

    def enough(point: Point) -> bool:
        lams.append(space.solved(choice, penalty, [point]).lam)
        settled = len(lams) > 1 and abs(lams[-1] / lams[-2] - 1) < SETTLED
        return settled or len(lams) >= MAX_ROUNDS

    point = approach(optimizer(choice, penalty), start, enough)
    return space.solved(choice, penalty, [point]), point
