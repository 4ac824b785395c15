"""From pieces of cells on the workers to a store, by Dask's peer-to-peer shuffle.

Only the ids come to the driver. What is shuffled is a frame with a line for each slice of an array,
and not for each cell, so that Dask moves bytes and sorts next to nothing.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
from dask.delayed import Delayed
from distributed import Future

from boxnorm.data.array_form import ArrayForm
from boxnorm.data.blocks import Dataset
from boxnorm.data.ids import IdMap
from boxnorm.execution.base import identity
from boxnorm.execution.dask.tasks import Tasks
from boxnorm.io.coded_cells import (
    SLICES,
    CodedCells,
    CountedIds,
    IdPositions,
    ReceivedBlock,
    changed,
    slices_of,
)
from boxnorm.storage.external_sort import Cut, Positions
from boxnorm.storage.filesystem import Place
from boxnorm.storage.store import Progress, WriteBlock, Written, store_blocks, write_store

FAN = 8  # pieces whose ids one task merges


@dataclass(frozen=True)
class Target:
    """The store to write."""

    path: Place
    block_cells: int | None
    say: Progress


class Started(NamedTuple):
    """The futures of a piece's reading. `whole` is a pair: a report, and `CodedCells` unless it has
    failed. The others are parts of that, which can be fetched without the cells."""

    whole: Future
    report: Future
    ids: Future


def start_reading(tasks: Tasks, readings: Sequence[Delayed]) -> list[Started]:
    wholes = tasks.start(readings)
    parts = (
        tasks.start((tasks.lazy(part, whole) for whole in wholes), priority=1)
        for part in (report_of, ids_of)
    )
    started = list(map(Started, wholes, *parts))
    import_module("dask.dataframe")  # which is slow, while there is only waiting to do
    return started


class Shuffle:
    """`sizes` has the pieces' counts of cells. `ids` are those of all their rows, and columns."""

    def __init__(self, tasks: Tasks, pieces: Sequence[Started], sizes: Sequence[int]) -> None:
        self.tasks, self.pieces, self.sizes = tasks, [piece.whole for piece in pieces], sizes
        parts: list[Any] = [piece.ids for piece in pieces]
        while isinstance(parts[0], Future) or len(parts) > 1:
            groups = (parts[n : n + FAN] for n in range(0, len(parts), FAN))
            parts = [tasks.lazy(merge_ids, *group) for group in groups]
        self.ids: Sequence[CountedIds] = next(tasks.results(tasks.start(parts)))
        for piece in pieces:
            piece.ids.release()
            piece.report.release()

    def write(
        self,
        sides: Sequence[tuple[IdMap, Positions]],
        target: Target,
        implicit: bool | None,
        form: ArrayForm | None = None,
    ) -> dict[str, Any]:
        """`sides` has each side's map, and the positions of its `ids` in that."""
        maps, positions = zip(*sides, strict=True)
        n_blocks = store_blocks(sum(self.sizes), 1, target.block_cells)
        cut = Cut.of(maps, positions, [own.counts for own in self.ids], n_blocks)
        data = Dataset(maps[0], maps[1], cut.transposed, cut.edges, [], str, form=form)
        lookups = list(map(IdPositions, [own.texts for own in self.ids], positions))
        return write_store(
            data,
            target.path,
            target.say,
            implicit=implicit,
            workers=self.tasks.workers,
            each_block=partial(self._each_block, cut, lookups),
        )

    def _each_block(
        self, cut: Cut, lookups: Sequence[IdPositions], write: WriteBlock
    ) -> Iterator[Written]:
        import dask.dataframe

        tasks = self.tasks
        shared = [tasks.lazy(identity, one) for one in (cut, *lookups)]
        sorted_pieces = [
            tasks.lazy(sort_by_block, piece, size, number, *shared)
            for number, (piece, size) in enumerate(zip(self.pieces, self.sizes, strict=True))
        ]
        meta, numbers = as_frame(SLICES.empty_table()), list(range(len(cut)))
        with tasks.ending():
            with dask.config.set({"dataframe.convert-string": False}):
                frame = dask.dataframe.from_delayed(sorted_pieces, meta, verify_meta=False)
                divisions = [*numbers, len(cut)]
                by_block = frame.set_index("block", divisions=divisions, shuffle_method="p2p")
                blocks = zip(numbers, by_block.to_delayed(), strict=True)
            written = tasks.start(tasks.lazy(write_block, write, cut, *own) for own in blocks)
            for piece in self.pieces:  # so that each is freed as soon as it has been sent
                piece.release()
            yield from tasks.results(written)


def report_of(piece: tuple[Any, CodedCells | None]) -> Any:
    return piece[0]


def ids_of(piece: tuple[Any, CodedCells | None]) -> Sequence[CountedIds]:
    return piece[1].ids if piece[1] else ()


def merge_ids(*parts: Sequence[CountedIds]) -> list[CountedIds]:
    if not all(parts):  # one was lost with its worker, and has failed when it was read again
        raise changed()
    return [CountedIds.merged(*side) for side in zip(*parts, strict=True)]


def sort_by_block(piece: tuple[Any, CodedCells | None], *args: Any) -> pd.DataFrame:
    return as_frame(slices_of(piece[1], *args))


def as_frame(slices: pa.Table) -> pd.DataFrame:
    """The bytes stay where they are."""
    return slices.to_pandas(types_mapper=lambda t: None if t == pa.int64() else pd.ArrowDtype(t))


def write_block(write: WriteBlock, cut: Cut, number: int, slices: pd.DataFrame) -> Written:
    table = pa.Table.from_pandas(slices, preserve_index=False, nthreads=1)
    return write((number, ReceivedBlock(table, cut, number)))
