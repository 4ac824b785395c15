import numpy as np
import pandas as pd
import pytest

from boxnorm.data.blocks import Dataset
from boxnorm.data.cells import Cells
from boxnorm.data.csr import csr_order
from boxnorm.data.splits import Part


def table(order, weighted):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"row": rng.integers(30, size=400), "col": rng.integers(12, size=400)})
    frame = frame.assign(y=rng.normal(size=400), c=rng.uniform(0.1, 3, 400) if weighted else 1.0)
    return frame.sort_values(order, kind="stable")


def block_of(frame, weighted):
    cells = Cells.from_ids(frame.row, frame.col, frame.y, frame.c if weighted else None)
    return Dataset.from_cells(cells).blocks[0].load()


@pytest.mark.parametrize("order", [[], ["row"], ["col"], ["row", "col"]], ids=str)
def test_cells_are_sorted_and_repeats_keep_their_order(order):
    frame = table(order, True)
    block, expected = block_of(frame, True), frame.sort_values(["row", "col"], kind="stable")
    assert np.array_equal(np.c_[block.rows(), block.cols, block.values, block.weights], expected)


@pytest.mark.parametrize("weighted", [False, True])
def test_repeats_merge_into_their_weighted_mean(weighted):
    frame = table([], weighted)
    sums = frame.assign(y=frame.y * frame.c).groupby(["row", "col"], as_index=False).sum()
    means = sums.y / sums.c
    block, hidden = block_of(frame, weighted).merged()
    assert np.array_equal(np.c_[block.rows(), block.cols], sums[["row", "col"]])
    assert np.allclose(np.c_[block.values, block.weights], np.c_[means, sums.c])
    assert hidden == pytest.approx((frame.c @ frame.y**2 - sums.c @ means**2) / 2)


@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_taking_marked_cells(share):
    block = block_of(table([], True), True)
    mask = np.random.default_rng(1).random(400) < share
    whole, part = (np.c_[b.rows(), b.cols, b.values, b.weights] for b in (block, block.take(mask)))
    assert np.array_equal(part, whole[mask])


def test_the_lots_are_those_that_saved_models_name():
    def mixed(x):
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            x = (x % 2**64 ^ x % 2**64 >> shift) * factor % 2**64
        return x

    block = block_of(table([], False), False)
    key = int(np.random.SeedSequence([5, 2]).generate_state(1, np.uint64)[0])
    places = zip(block.rows().tolist(), block.cols.tolist(), strict=True)
    lots = [(mixed(mixed(row + key) + col) >> 11) / 2**53 for row, col in places]
    for inside in (False, True):
        expected = [(0.2 <= lot < 0.5) == inside for lot in lots]
        assert Part(5, 2, 0.2, 0.5, inside).mask(block).tolist() == expected


def test_sorting_when_a_cell_does_not_fit_one_word():
    rows, cols = np.random.default_rng(0).integers(50, size=(2, 5000), dtype=np.int32)
    cols *= 2**25
    indptr, rising, order = csr_order(rows, 2**21, cols, 2**31 - 1)
    assert np.array_equal(order, np.lexsort((cols, rows)))
    assert np.array_equal(rising, cols[order])
    assert np.array_equal(indptr, np.searchsorted(rows[order], np.arange(2**21 + 1)))
