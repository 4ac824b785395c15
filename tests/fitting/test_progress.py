"""A fit that goes on from any point of another ends where that one did."""

import numpy as np
import pytest

from boxnorm.data.cells import Cells
from boxnorm.data.schema import Schema
from boxnorm.fitting.driver import fit_model
from boxnorm.fitting.listeners import Listener
from boxnorm.fitting.problem import Inputs
from boxnorm.settings import CompletionSettings, TaskSettings
from samples import planted, related_tasks

PAIRS, VALUES = planted(150, 100)
X, Y, TASK, _ = related_tasks(tasks=30, examples=20)
RATINGS = Inputs(Cells.from_ids(*PAIRS.T, VALUES), test=0.1)
SCHEMA = Schema([[f"x{n}", None] for n in range(4)])
EXAMPLES = Inputs(Cells.from_examples(TASK, X, Y, None, SCHEMA), test=0.1)
LISTED = {"norm": "trace", "lam": [30.0, 10.0, 3.0], "cv": 2, "tol": 1e-4}
KERNELS = {"pattern": 8, "row_pattern_strength": 0.2, "col_pattern_strength": 0.2, "rank": None}
CASES = {
    "kernels": (CompletionSettings.parse(LISTED | KERNELS), RATINGS),
    "no refit": (CompletionSettings.parse(LISTED | KERNELS | {"refit": False}), RATINGS),
    "uncentred": (CompletionSettings.parse(LISTED | KERNELS | {"center": "none"}), RATINGS),
    "tasks": (TaskSettings.parse(LISTED), EXAMPLES),
}


class Keeper(Listener):
    def __init__(self):
        self.kept = []

    def on_progress(self, progress):
        self.kept.append(progress)


@pytest.mark.parametrize("case", CASES)
def test_the_same_optimum_from_every_checkpoint(case):
    keeper = Keeper()
    whole = fit_model(*CASES[case], [keeper])
    for progress in [*keeper.kept[:5], keeper.kept[-1]]:
        fit = fit_model(*CASES[case], [], progress)
        assert fit.choice == whole.choice
        assert fit.trials[: len(progress.trials)] == list(progress.trials)
        assert [r.index for r in fit.rounds] == list(range(len(fit.rounds)))
        assert fit.facts["objective"] == pytest.approx(whole.facts["objective"], rel=1e-4)


def test_a_free_search_repeats_no_trial():
    case, keeper = (CompletionSettings.parse({"cv": 0.2}), RATINGS), Keeper()
    whole = fit_model(*case, [keeper])
    for count in np.linspace(1, len(whole.trials), 4, dtype=int):
        fit = fit_model(*case, [], keeper.kept[count - 1])
        assert fit.trials[:count] == whole.trials[:count]
        assert fit.facts["test_rmse"] == pytest.approx(whole.facts["test_rmse"], rel=5e-3)
