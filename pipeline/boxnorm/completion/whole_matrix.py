"""Every cell of a completion's matrix, as a Dask array: its known values, and predictions.

A task for each block of the training cells sorts them by the chunk that they lie in. A task for
each chunk multiplies its own rows of the two factors, and puts in the known values.
"""

import logging
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from math import isqrt, prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxnorm.completion.model.factored import FactoredModel, SomeIds
from boxnorm.completion.solving.training import Bounds
from boxnorm.data.array_form import ArrayForm, Pair
from boxnorm.data.blocks import BlockSource
from boxnorm.data.cells import Floats
from boxnorm.data.ids import IdMap
from boxnorm.errors import InputError
from boxnorm.execution import open_executor
from boxnorm.execution.dask.arrays import Graph, store_array
from boxnorm.fitting.driver import stores_of
from boxnorm.fitting.result import Fit
from boxnorm.io.arrays.zarr_output import check_output, writing_array
from boxnorm.storage.filesystem import Place
from boxnorm.storage.store import Progress

log = logging.getLogger("boxnorm")

CHUNK_CELLS = 1 << 22  # where the input has no chunks, and about what one task writes
SLAB_CELLS = 1 << 18  # that are predicted together, in double precision
MOST_CHUNKS = 1_000_000  # of a Dask array; its graph takes a kilobyte or more for each

Indices = NDArray[np.int32]


@dataclass(frozen=True)
class KnownValues:
    """A block's cells in the order of their chunks, each by its place in the chunk."""

    chunk_numbers: NDArray[np.int64]
    rows: Indices
    cols: Indices
    values: Floats


class WholeMatrix:
    """In the form of the array that was fitted, with any ids from updates at the end. For a table,
    rows and columns are in the order of the model's ids."""

    def __init__(self, fit: Fit[FactoredModel]) -> None:
        if not isinstance(fit.model, FactoredModel):
            raise InputError(
                f"this is a {fit.model.problem} model, and only a completion has a matrix to fill"
            )
        self.model, self.data = fit.model, fit.cells()
        if self.data.form:
            form = self.data.form.including(0, self.data.row_ids).including(1, self.data.col_ids)
        else:
            form = ArrayForm.of_table(self.model.rows.ids, self.model.cols.ids)
        self.form = replace(form, chunks=form.chunks or default_chunks(form.shape))
        if fit.facts.get("holdout_kept") or (fit.trials and not fit.settings["refit"]):
            log.warning("the cells that were held out of this model are predicted, like holes")

    def lazy(self) -> Any:
        """A Dask array or, with labels, a DataArray of one."""
        assert self.form.chunks
        return self.form.wrapped(self._array(self.form.chunks))

    def check_output(self, out: Place, model: Place, overwrite: bool) -> None:
        inputs = model, self.form.source, *stores_of(self.data)
        check_output(out, self.form, inputs, overwrite)
        self._grid(self._written_together)

    def write(self, out: Place, model: Place, overwrite: bool, client: Any, say: Progress) -> None:
        """On threads, or on the workers of a cluster, which have to see the `model`'s folder."""
        with writing_array(out, self.form, overwrite) as (target, seen):
            places = [seen, str(model), *stores_of(self.data)]
            with open_executor(client, places=places):
                store_array(self._array(self._written_together), target, client, say)

    @cached_property
    def _written_together(self) -> Pair:
        """Whole shards or chunks, since two writers of one would lose each other's values."""
        unit = self.form.shards or self.form.chunks
        assert unit
        across = min(max(CHUNK_CELLS // prod(unit), 1), -(-self.form.shape[1] // unit[1]))
        return unit[0] * max(CHUNK_CELLS // (across * prod(unit)), 1), unit[1] * across

    def _grid(self, chunks: Pair) -> Pair:
        (height, width), (down, across) = self.form.shape, chunks
        grid = -(-height // down), -(-width // across)
        if prod(grid) > MOST_CHUNKS:
            raise InputError(
                f"the whole {height:,} x {width:,} matrix has {prod(grid):,} chunks, which is too "
                "many; `predict` gives just the cells you need"
            )
        return grid

    def _array(self, chunks: Pair) -> Any:
        model, data, form = self.model, self.data, self.form
        graph, grid = Graph(), self._grid(chunks)
        labels = form.labels(0), form.labels(1)
        sides = []
        for axis, (fitted, size) in enumerate(zip((model.rows, model.cols), chunks, strict=True)):
            positions = fitted.ids.positions(labels[axis])
            pieces = np.split(positions, range(size, len(positions), size))
            sides.append([graph.data("factor", fitted.at(p)) for p in pieces])

        # Where in the array each of the cells' ids lies, for the long side and the short.
        long, short = data.oriented(*map(indices_of, (data.row_ids, data.col_ids), labels))
        axis, across = int(data.transposed), graph.data("columns", short)
        known: list[list[Any]] = [[] for _ in range(grid[axis])]
        for source, (first, last) in zip(data.blocks, pairwise(data.edges), strict=True):
            block, own = graph.data("block", source), long[first:last]
            task = graph.task("known-cells", known_values, block, own, across, axis, chunks, grid)
            for band in np.unique(own // chunks[axis]):
                known[band].append(task)

        shared = graph.data("model", (model.mean, model.spectrum, model.bounds, form.dtype))

        def arguments(i: int, j: int) -> tuple[Any, ...]:
            return shared, sides[0][i], sides[1][j], i * grid[1] + j, *known[(i, j)[axis]]

        return graph.array("complete", filled_chunk, arguments, form.shape, chunks, form.dtype)


def default_chunks(shape: Pair) -> Pair:
    """As square as the shape allows."""
    short = min(*shape, isqrt(CHUNK_CELLS))
    long = min(max(shape), CHUNK_CELLS // short)
    return (long, short) if shape[0] >= shape[1] else (short, long)


def indices_of(ids: IdMap, labels: NDArray[Any]) -> Indices:
    """The index among the labels of each of the ids. There may be more labels than ids."""
    indices = np.empty(len(ids) + 1, np.int32)  # the last is for `UNKNOWN`
    indices[ids.positions(labels)] = np.arange(len(labels))
    return indices[:-1]


def known_values(
    source: BlockSource, long: Indices, short: Indices, axis: int, chunks: Pair, grid: Pair
) -> KnownValues:
    """A cell that was measured more than once has its weighted mean."""
    block, _ = source.load().merged()
    places = long[block.rows()], short[block.cols]
    (i, rows), (j, cols) = (
        np.divmod(places[axis], chunks[0]),
        np.divmod(places[1 - axis], chunks[1]),
    )
    numbers = i.astype(np.int64) * grid[1] + j
    order = np.argsort(numbers, kind="stable")
    return KnownValues(numbers[order], rows[order], cols[order], block.values[order])


def filled_chunk(
    shared: tuple[float, Floats, Bounds, str],
    rows: SomeIds,
    cols: SomeIds,
    number: int,
    *known: KnownValues,
) -> NDArray[Any]:
    mean, spectrum, bounds, dtype = shared
    left, right = np.asarray(rows.factor), np.asarray(cols.factor)
    chunk, scaled = np.empty((len(left), len(right)), dtype), (right * spectrum).T
    height = max(SLAB_CELLS // len(right), 1)
    for top in range(0, len(left), height):
        slab = slice(top, top + height)
        scores = left[slab] @ scaled
        scores += mean + cols.offsets
        scores += rows.offsets[slab, None]
        np.clip(scores, *bounds, out=chunk[slab])
    for cells in known:
        own = slice(*np.searchsorted(cells.chunk_numbers, [number, number + 1]))
        chunk[cells.rows[own], cells.cols[own]] = cells.values[own]
    return chunk
