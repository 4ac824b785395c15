"""Files that go with a fitted model: more cells, and lists of ids."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from boxnorm.data.blocks import Dataset
from boxnorm.data.cells import Cells
from boxnorm.data.grid import open_grid
from boxnorm.data.headers import after, role_of
from boxnorm.data.ids import UNKNOWN, IdMap
from boxnorm.data.sources import Source, open_source
from boxnorm.errors import InputError
from boxnorm.settings import Layout


def open_like(source: Source, layout: Layout, names: Sequence[str | None]) -> Cells | Dataset:
    """As `open_source`. If the ids are found under the `names` in the other order, they swap."""
    data = open_source(source, layout)
    wanted, found = (
        [name and name.lower() for name in pair]
        for pair in (names, (data.col_ids.name, data.row_ids.name))
    )
    if (
        layout.row_column
        or layout.col_column
        or None in wanted
        or found != wanted
        or len(set(wanted)) < 2
    ):
        return data
    cells = data if isinstance(data, Cells) else data.cells()
    return replace(
        cells, row_ids=cells.col_ids, col_ids=cells.row_ids, rows=cells.cols, cols=cells.rows
    )


def read_like(source: Source, layout: Layout, names: Sequence[str | None]) -> Cells:
    data = open_like(source, layout, names)
    return data if isinstance(data, Cells) else data.cells()


def read_id_list(path: Source, role: str, known: IdMap) -> pa.ChunkedArray:
    """The ids of one side: a file's only column, or the one that its header names for them."""

    def named(fields: Sequence[str]) -> list[int]:
        tests = (
            lambda name: name == (known.name or "").lower(),
            lambda name: role_of(name) == role,
            lambda name: name in ("id", "ids"),
        )
        matches = (
            [n for n, name in enumerate(fields) if name and test(name.lower())] for test in tests
        )
        return next(filter(None, matches), [])

    with open_grid(Path(path), least_width=1) as grid:
        for line in grid.head[:10]:
            columns = named(line.fields) if len(line.fields) == grid.width else []
            if known.positions(line.fields[:1])[0] != UNKNOWN:
                break
            if len(columns) == 1:
                return grid.read(after(grid, line), columns).ids(0, "id")
        if grid.width > 1:
            name = known.name or role
            raise InputError(f"{path} needs one id on each line, or a column headed {name!r}")
        return grid.read(grid.head[0], [0]).ids(0, "id")
