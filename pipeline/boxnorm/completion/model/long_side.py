"""The long side of a model, which lies on the blocks: brought to the driver, or written there."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from boxnorm.completion.model.adjustment import OffsetsAndFactor
from boxnorm.completion.model.factored import ROW_FACTOR
from boxnorm.completion.solving.training import Training
from boxnorm.data.cells import Floats
from boxnorm.execution.base import R
from boxnorm.storage.archive import ArchiveWriter, begin
from boxnorm.storage.tall_arrays import StoredRows, part_edges, write_parts

GATHERED = 1 << 22  # numbers that come to the driver together

OfBlock = Callable[..., OffsetsAndFactor]


def gathered(
    training: Training, width: int, function: Callable[..., R], *args: Any
) -> Iterator[tuple[slice, R]]:
    """(rows, function(*args)) for each block. Only a few blocks' results are here at a time."""
    executor, edges = training.executor, training.data.edges
    numbers = executor.scatter(range(len(edges) - 1))
    rounds = edges[:-1] * width // GATHERED
    for this in np.unique(rounds):
        wanted = np.flatnonzero(rounds == this)
        parts = executor.total(if_wanted, numbers, set(wanted.tolist()), function, *args)
        for span in pairwise(edges[wanted[0] : wanted[-1] + 2]):
            yield slice(*span), parts.pop(0)


def if_wanted(number: int, wanted: set[int], function: Callable[..., R], *args: Any) -> list[R]:
    return [function(*args)] if number in wanted else []


def in_memory(training: Training, width: int, function: OfBlock, *args: Any) -> OffsetsAndFactor:
    offsets, factor = np.empty(training.n_rows), np.empty((training.n_rows, width), training.dtype)
    for span, part in gathered(training, width, function, *args):
        offsets[span], factor[span] = part
    return offsets, factor


def in_draft(
    out: str, training: Training, width: int, function: OfBlock, *args: Any
) -> tuple[Floats, StoredRows]:
    """Each block writes its rows of the factor into a draft of the model at `out`."""
    executor, writer = training.executor, begin(out, "model")
    starts = [part_edges(*span, width)[:-1] for span in pairwise(training.data.edges)]
    numbers = executor.scatter(np.cumsum([0, *map(len, starts[:-1])]).tolist())
    offsets, digests = executor.total(write_rows, writer.apart(), numbers, function, *args)
    writer.digests |= dict(digests)
    edges = np.concatenate([*starts, [training.n_rows]])
    return np.concatenate(offsets), StoredRows(writer, ROW_FACTOR, edges, width, training.dtype)


def write_rows(
    writer: ArchiveWriter, number: int, function: OfBlock, *args: Any
) -> tuple[list[Floats], list[tuple[str, str]]]:
    """Returns the block's offsets, and the hashes of its parts."""
    (offsets, factor), own = function(*args), writer.apart()
    write_parts(own, ROW_FACTOR, number, factor)
    return [offsets], list(own.digests.items())
