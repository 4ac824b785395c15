from dataclasses import replace

import numpy as np
import pytest

from boxnorm import InputError
from boxnorm.data.blocks import Dataset
from boxnorm.data.cell_splits import split_cells
from boxnorm.data.cells import Cells
from boxnorm.data.splits import TEST, VALIDATION, hold_out
from boxnorm.settings.recipe import Split
from samples import planted

PAIRS, VALUES = planted(100, 150)
CELLS = Cells.from_ids(*PAIRS.T, VALUES)


def places(cells):
    cells = cells if isinstance(cells, Cells) else cells.cells()
    return set(zip(cells.rows, cells.cols, strict=True))


def test_a_holdout_is_a_fair_partition_whatever_the_blocks():
    (rest, held), (_, again) = (
        hold_out(Dataset.from_cells(CELLS, n), 0.2, 0, TEST) for n in (1, 7)
    )
    assert places(held) == places(again)
    assert places(held) == places(CELLS) - places(rest)
    assert len(places(held)) / len(CELLS) == pytest.approx(0.2, abs=0.02)
    _, validation = hold_out(rest, 0.2, 0, VALIDATION)
    assert len(places(validation)) / len(places(rest)) == pytest.approx(0.2, abs=0.02)
    assert places(hold_out(Dataset.from_cells(CELLS), 0.2, 1, TEST)[1]) != places(held)


def test_repeats_of_a_cell_stay_on_one_side():
    twice = Cells.concatenated([CELLS, CELLS])
    for train, test in (
        hold_out(Dataset.from_cells(twice), 0.5, 0, TEST),
        split_cells(twice, Split(), 0, 0),
    ):
        assert not places(train) & places(test)


def test_protocols():
    def split(**keys):
        return split_cells(
            replace(CELLS, times=np.arange(len(CELLS))[::-1]), Split.parse(keys), 0, 0
        )

    assert len(split(train=0.25)[0]) == round(len(CELLS) / 4)
    assert set(np.bincount(split(by="row", train=20)[0].rows)) == {20}
    halves = np.bincount(split(by="row", train=0.5)[0].rows)
    assert np.abs(halves - np.bincount(CELLS.rows) / 2).max() <= 0.5
    train, test = split(by="time", train=0.7)
    assert train.times.max() < test.times.min()
    assert len(train) / len(CELLS) == pytest.approx(0.7, abs=1e-3)
    folds = [split_cells(CELLS, Split(by="folds", folds=3), 0, fold)[1] for fold in range(3)]
    assert sum(map(len, folds)) == len(set().union(*map(places, folds))) == len(CELLS)
    with pytest.raises(InputError, match="no cells to test"):
        split(by="row", train=1000)
