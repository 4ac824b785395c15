"""Holding out cells where they lie, block by block."""

import hashlib
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from boxnorm.compiling import jit
from boxnorm.data.blocks import Block, BlockSource, Dataset

# Each purpose draws its own lots, so that validation cells are a fair sample of the training cells.
TEST, VALIDATION, COLD_START = 1, 2, 3


@dataclass(frozen=True)
class Part:
    """The cells whose lot, a number in [0, 1), lies inside or outside of [low, high).

    A lot is a hash of the seed and the cell's place. It does not depend on the order of the data
    or on its blocks, and the repeats of a cell share one, so they never straddle a split.
    A task has few examples, so its lots are spread evenly, and each task gives up its fair share.
    """

    seed: int
    purpose: int
    low: float
    high: float
    inside: bool

    def mask(self, block: Block) -> NDArray[np.bool_]:
        key = np.random.SeedSequence([self.seed, self.purpose]).generate_state(1, np.uint64)
        rows = np.arange(block.first_row, block.first_row + len(block.indptr) - 1, dtype=np.uint64)
        cells = scramble(rows + key), block.indptr, block.cols
        if block.features is None:
            return lots_between(*cells, float(self.low), float(self.high), self.inside)
        task, places = block.rows(), np.empty(len(block.cols))
        lots = uniform(scramble(cells[0][task] + block.cols))
        places[np.lexsort((lots, task))] = np.arange(len(lots)) - block.indptr[task]
        lots = (places + uniform(scramble(rows - key))[task]) / np.diff(block.indptr)[task]
        return ((lots >= self.low) & (lots < self.high)) == self.inside

    def of(self, data: Dataset) -> Dataset:
        """This part of a data set. No block is read until it is needed."""
        return replace(
            data,
            blocks=[PartOfBlock(source, self) for source in data.blocks],
            fingerprint=partial(self._fingerprint, data.fingerprint),
            origin=data.origin and {**data.origin, "parts": [*data.origin["parts"], asdict(self)]},
        )

    def _fingerprint(self, whole: Callable[[], str]) -> str:
        return hashlib.sha256(f"{whole()} {asdict(self)}".encode()).hexdigest()[:32]


@dataclass(frozen=True)
class PartOfBlock:
    source: BlockSource
    part: Part

    def load(self) -> Block:
        block = self.source.load()
        return block.take(self.part.mask(block))


def hold_out(
    data: Dataset, fraction: float, seed: int, purpose: int, start: float = 0.0
) -> tuple[Dataset, Dataset]:
    """(the rest, about `fraction` of the cells). Moving `start` along gives disjoint folds."""
    held = Part(seed, purpose, start, start + fraction, inside=True)
    return replace(held, inside=False).of(data), held.of(data)


@dataclass(frozen=True)
class ByIds:
    """A block's cells whose row and column are both marked or, unless `inside`, all the others."""

    source: BlockSource
    rows: NDArray[np.bool_]
    cols: NDArray[np.bool_]
    inside: bool

    def load(self) -> Block:
        block = self.source.load()
        return block.take((self.rows[block.rows()] & self.cols[block.cols]) == self.inside)


def split_by_ids(
    data: Dataset, rows: NDArray[np.bool_], cols: NDArray[np.bool_]
) -> tuple[Dataset, Dataset]:
    """(the cells whose row and column are both marked, the rest)."""
    long, short = data.oriented(rows, cols)

    def part(inside: bool) -> Dataset:
        spans = zip(data.blocks, pairwise(data.edges), strict=True)
        blocks = [ByIds(source, long[a:b], short, inside) for source, (a, b) in spans]
        return replace(data, blocks=blocks, origin=None)

    return part(True), part(False)


@register_jitable
def uniform(bits: Any) -> Any:
    return (bits >> np.uint64(11)) * 2.0**-53


@register_jitable
def scramble(x: Any) -> Any:
    """SplitMix64's finaliser: every bit of the result depends on every bit of x, a uint64."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


@jit()
def lots_between(
    row_keys: NDArray[np.uint64],
    indptr: NDArray[np.int64],
    cols: NDArray[np.uint32],
    low: float,
    high: float,
    inside: bool,
) -> NDArray[np.bool_]:
    mask = np.empty(len(cols), np.bool_)
    for row, key in enumerate(row_keys):
        own, out = cols[indptr[row] : indptr[row + 1]], mask[indptr[row] : indptr[row + 1]]
        for t in range(len(own)):
            lot = uniform(scramble(key + np.uint64(own[t])))
            out[t] = ((lot >= low) & (lot < high)) == inside
    return mask
