"""Ingest on a cluster: the workers read the pieces, and the driver only goes through their reports.

`io/table_pieces.py` says how a table is cut, and `shuffle.py` how the cells then reach a store.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice, pairwise, product, starmap
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from boxnorm.data.ids import IdMap
from boxnorm.execution.dask.shuffle import Shuffle, Started, Target, start_reading
from boxnorm.execution.dask.tasks import Tasks
from boxnorm.io import table_pieces
from boxnorm.io.arrays.cells import report as report_holes
from boxnorm.io.arrays.matrix import Matrix, TileReader, Tiles, read_tiles
from boxnorm.io.arrays.objects import DaskMatrix
from boxnorm.io.cell_tables import Reading, report_missing
from boxnorm.io.clicks import Look, Sign, sign_in_long_table, sign_of_no_values, with_implicit
from boxnorm.io.coded_cells import CodedCells
from boxnorm.io.column_roles import NoValues
from boxnorm.io.diagnostics import warn_of_similar_ids
from boxnorm.io.table_pieces import FRAME, Report, TableFile, look_at_piece, read_piece
from boxnorm.io.text_lines import HEAD
from boxnorm.settings import Layout
from boxnorm.storage.filesystem import Place

log = logging.getLogger("boxnorm")

PIECE_LINES = 3_000_000


class Table(NamedTuple):
    """A frame's pieces are lazy, and it has no `file`."""

    name: str
    pieces: Sequence[Any]
    file: TableFile | None = None


def tables_in_files(tasks: Tasks, sources: Sequence[Place], layout: Layout) -> list[Table]:
    files = [TableFile.of(source, layout) for source in sources]
    cuts = tasks.start(tasks.lazy(table_pieces.pieces_of, file, PIECE_LINES) for file in files)
    return [Table(f.name, own, f) for f, own in zip(files, tasks.results(cuts), strict=True)]


def table_in_frame(tasks: Tasks, frame: Any) -> Table:
    partitions, heads = frame.to_delayed(), []
    for head in tasks.as_needed([tasks.lazy(table_pieces.first_rows, p) for p in partitions]):
        heads.append(head)
        if sum(map(len, heads)) >= HEAD:
            break
    tasks.release()
    reader = table_pieces.frame_reader(heads)
    return Table(FRAME, [tasks.lazy(table_pieces.frame_piece, reader, p) for p in partitions])


def ingest_tables(
    tasks: Tasks, tables: Sequence[Table], layout: Layout, target: Target
) -> dict[str, Any]:
    """Write a store of long tables, and return its counts."""
    names = [table.name for table in tables]
    layout = with_implicit(names, layout, found=signs_of_clicks(tasks, tables, layout))
    tasks.release()
    readings = [tasks.lazy(read_piece, p, layout) for table in tables for p in table.pieces]
    started = iter(start_reading(tasks, readings))
    accepted, sizes, ends = [], [], []
    lines = missing = 0
    for table in tables:
        own = list(islice(started, len(table.pieces)))
        for piece, report in read_in_order(tasks, table, own, layout):
            accepted.append(piece)
            sizes.append(report.counts.cells)
            lines, missing = lines + report.counts.lines, missing + report.counts.missing
            target.say(f"reading: {lines:,} lines")
        assert report.reading
        ends.append((report.reading, len(accepted) - 1))

    target.say("sorting")
    shuffle, before = Shuffle(tasks, accepted, sizes), 0
    for reading, last in ends:
        reading.check_row_ids(shuffle.ids[0].ends[last] - before)
        before = shuffle.ids[0].ends[last]
    report_missing(names, missing, lines)
    sides = list(map(IdMap.of_distinct, [ids.texts for ids in shuffle.ids], ends[0][0].names))
    warn_of_similar_ids(sides[0][0], "row ids")
    warn_of_similar_ids(sides[1][0], "column ids")
    return shuffle.write(sides, target, layout.implicit) | {"implicit": bool(layout.implicit)}


def read_in_order(
    tasks: Tasks, table: Table, started: Sequence[Started], layout: Layout
) -> Iterator[tuple[Started, Report]]:
    """Each piece as one reader from top to bottom would find it, with that reader's remarks and
    faults. A report's `reading` is that of the table down to the piece's end."""
    above: Reading | None = None

    def read_again(number: int, **known: object) -> tuple[Started, Report]:
        known["lines_above"] = above.missing_ids.lines if above else 0
        [again] = start_reading(
            tasks, [tasks.lazy(read_piece, table.pieces[number], layout, above, **known)]
        )
        return again, tasks.result(again.report)

    for number, piece in enumerate(started):
        report: Report = tasks.result(piece.report)
        if report.is_piece and not report.is_irregular:
            report = replace(report, reading=table_pieces.continued(above, report))
            if not report.reading:
                below = (tasks.result(other.report).is_empty for other in started[number + 1 :])
                piece, report = read_again(number, may_be_end=not report.error or all(below))
        if reads_rest := report.is_irregular:  # the cuts below may then lie within quotes
            piece, report = read_again(number, end=None)
        if not above:
            for level, message in report.remarks:
                log.log(level, message)
        if report.error:
            raise report.error
        above = report.reading
        yield piece, report
        if reads_rest:
            break
    if above and report.is_piece:
        table_pieces.finish(above)


def signs_of_clicks(tasks: Tasks, tables: Sequence[Table], layout: Layout) -> Iterator[Sign | None]:
    """Of each table in turn. Ratings show at the first look, and no other is then taken."""

    def looks_at(pieces: Sequence[Any]) -> Iterator[Any]:
        return tasks.as_needed([tasks.lazy(look_at_piece, piece, layout) for piece in pieces])

    def whole(table: Table, first: Look | None) -> Iterator[Look]:
        for look in chain([first], looks_at(table.pieces[1:])):
            if not look:
                again = table.file and len(table.pieces) > 1 and next(looks_at([table.file]))
                yield again or Look(np.arange(2.0))  # a fault, which the reading will place
                return
            yield look

    for table, first in zip(tables, looks_at([table.pieces[0] for table in tables]), strict=True):
        if isinstance(first, NoValues):
            yield sign_of_no_values(first, bool(layout.time_column))
        else:
            yield sign_in_long_table(table.name, whole(table, first))


def sort_matrix(
    tasks: Tasks, target: Target, matrix: Matrix, implicit: bool | None
) -> dict[str, Any]:
    """Write a store of a Dask array, or of a Zarr array whose chunks many blocks share."""
    if isinstance(matrix, DaskMatrix):
        array, reader = matrix.reader.array, replace(matrix.reader, array=None)
        spans = (starmap(slice, pairwise(np.cumsum([0, *sizes]))) for sizes in array.chunks)
        chunks = zip(array.to_delayed().ravel(), product(*spans), strict=True)
        readings = [tasks.lazy(read_chunk, reader, chunk, *span) for chunk, span in chunks]
    else:
        runs = matrix.tasks(tasks.workers.slots)
        readings = [tasks.lazy(read_stored_chunks, matrix.reader, tiles) for tiles in runs]
    started, sizes, total = start_reading(tasks, readings), [], 0
    for size in tasks.results(one.report for one in started):
        sizes.append(size)
        target.say(f"reading: {(total := total + size):,} values")
    if not matrix.is_shared:  # a Zarr array has been counted before
        report_holes(matrix, total)
    shuffle = Shuffle(tasks, started, sizes)
    sides = []
    for axis, found in enumerate(shuffle.ids):
        ids, positions = matrix.form.ids(axis)
        sides.append((ids, positions[found.texts.cast(pa.int64()).to_numpy()]))
    return shuffle.write(sides, target, implicit, matrix.form)


def read_chunk(reader: TileReader, chunk: Any, rows: slice, cols: slice) -> tuple[int, CodedCells]:
    known = reader.placed(chunk, rows, cols)
    return len(known.values), CodedCells.of_known(known)


def read_stored_chunks(reader: TileReader, tiles: Tiles) -> tuple[int, CodedCells]:
    known = read_tiles(reader, tiles)
    return len(known.values), CodedCells.of_known(known)
