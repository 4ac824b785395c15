"""Examples for many tasks, from a table with a column of task labels and one of targets."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from boxnorm.data.cells import Cells, Floats
from boxnorm.data.schema import Schema
from boxnorm.errors import InputError
from boxnorm.io.diagnostics import likely_mark, warn_of_categories, warn_of_doubles
from boxnorm.io.headers import after, find_column, find_header, shortened
from boxnorm.io.missing_ids import MissingIds
from boxnorm.io.numbers import BOOLEANS, MISSING, parse_numbers, without
from boxnorm.io.side_features import typed_column
from boxnorm.io.table_reader import Body, Grid, Line, Stacked, open_grid
from boxnorm.settings import Layout
from boxnorm.storage.filesystem import Place

log = logging.getLogger("boxnorm")


def read_examples(paths: Sequence[Place], layout: Layout, schema: Schema | None) -> Cells:
    """Every other named column is a feature, unless an earlier table's `schema` says which are."""
    task, target = (schema.task, schema.target) if schema else (layout.task, layout.target)
    with ExitStack() as stack:
        grids = [
            stack.enter_context(open_grid(path, least_width=3, encoding=layout.encoding))
            for path in paths
        ]
        named = [str(task), str(target), *filter(None, [layout.weight_column])]
        grid, path, (header, body) = grids[0], paths[0], read_tables(grids, named)
        special = [find_column(grid, header, name) for name in named]
        body = MissingIds({special[0]: "task"}).without(body)
        values, classes = read_target(body, special[1], layout, schema)
        if schema is None:
            unused = {*special, *(find_column(grid, header, name) for name in layout.drop_column)}
            kept = [n for n, name in enumerate(header.fields) if name and n not in unused]
            columns = {header.fields[n]: typed(body, n, layout.decimal) for n in kept}
            if not kept or len(columns) < len(kept):
                raise InputError(f"{path} needs columns of features, each with a name of its own")
            names = {"task": header.fields[special[0]], "target": header.fields[special[1]]}
            schema = Schema.of(columns, **names, classes=classes)
            kinds = (
                name + f" ({len(levels or '')} levels)" * bool(levels)
                for name, levels in schema.columns
            )
            log.info(f"{path}: {len(schema.names)} features, from {shortened(', '.join(kinds))}")
            warn_of_categories(columns)
        weights = parse_numbers(body, special[2:], layout.decimal)[0] if special[2:] else None
        if missing := int(np.isnan(values).sum()):
            log.warning(f"{missing:,} of {len(values):,} lines have no target, and are left out")
        tasks, features = body.ids(special[0], "task"), read_features(body, header, schema, layout)
    cells = Cells.from_examples(tasks, features, values, weights, schema)
    warn_of_doubles(cells.row_ids, "tasks")
    if mark := likely_mark(values):
        log.warning(
            f"the target {mark:.0f} lies far from the rest; if it is no answer, set `missing`"
        )
    answers = np.bincount(cells.rows[~np.isnan(cells.values)], minlength=len(cells.row_ids))
    if silent := cells.row_ids.labels[answers == 0].tolist():
        log.warning(
            f"tasks with no target get the mean task: {shortened(', '.join(map(str, silent)))}"
        )
    return cells


def read_questions(
    path: Place, layout: Layout, schema: Schema, has_tasks: bool = True
) -> tuple[Any, Floats]:
    """The task, if the table `has_tasks`, and the features on each line, to predict from."""
    task = schema.task or "task"
    with open_grid(path, least_width=1 + has_tasks, encoding=layout.encoding) as grid:
        header, body = read_tables([grid], [task, *(name for name, _ in schema.columns[:2])])
        try:
            column = find_column(grid, header, task) if has_tasks else None
        except InputError as error:
            raise InputError(f"{error}; --every-task predicts each line for all tasks") from None
        tasks = None if column is None else body.labels(column)
        return tasks, read_features(body, header, schema, layout)


def read_tables(grids: Sequence[Grid], named: list[str]) -> tuple[Line, Body]:
    """The first table's header, and all the tables' lines under it."""
    headers, bodies = [], []
    for grid in grids:
        if (header := find_header(grid, set(named))) is None:
            raise InputError(f"{grid.name} needs a header that names its columns")
        headers.append(header)
        own, first = ([name.lower() for name in line.fields] for line in (header, headers[0]))
        if sorted(own) != sorted(first):
            raise InputError(f"{grid.name} does not have the columns of {grids[0].name}")
        order = range(grid.width) if own == first else [own.index(name) for name in first]
        bodies.append(grid.read(after(grid, header), order, header))
    return headers[0], Stacked.of(bodies)


def read_features(body: Body, header: Line, schema: Schema, layout: Layout) -> Floats:
    columns = {}
    for name, levels in schema.columns:
        n = find_column(body.grid, header, name)
        columns[name] = (
            body.columns[n].to_pylist() if levels else parse_numbers(body, [n], layout.decimal)[0]
        )
        if not levels and np.isnan(columns[name]).any():
            position = int(np.isnan(columns[name]).argmax())
            word = body.columns[n][position].as_py()
            hint = f"; if {word!r} is a level, write the others as text too" * bool(word)
            raise body.error(position, f"the feature {name!r} is missing{hint}")
    return schema.encode(columns)


def typed(body: Body, column: int, decimal: str | None) -> Floats | list[str]:
    """Numbers where the file types them so, and otherwise whatever the text suggests."""
    if body.columns.is_numeric(column):
        return parse_numbers(body, [column], decimal)[0]
    return typed_column(body, column, decimal)


def read_target(
    body: Body, column: int, layout: Layout, schema: Schema | None
) -> tuple[Floats, Any]:
    """Numbers, or 0 and 1 for a text target's two classes, with those classes."""
    classes = schema.classes if schema else None
    if isinstance(layout.missing, str):
        texts = list(body.columns)
        texts[column] = without(texts[column], [layout.missing.lower()])
        body = body.with_texts(texts)
    words = {text.lower() for text in body.columns[column].unique().to_pylist()} - set(MISSING)
    if words <= set(BOOLEANS):
        return parse_numbers(body, [column], None)[0], [False, True]
    targets = body.columns[column].to_pylist() if classes else typed(body, column, layout.decimal)
    if isinstance(targets, np.ndarray):
        return np.where(targets == layout.missing, np.nan, targets), None
    labels = sorted({text for text in targets if text.lower() not in MISSING})
    if len(classes := classes or labels) != 2 or not set(labels) <= set(classes):
        found = shortened(", ".join(labels))
        raise InputError(
            f"{body.grid.name}: the target must hold numbers or two classes, and has {found}"
        )
    codes = {classes[0]: 0.0, classes[1]: 1.0}
    return np.array([codes.get(text, np.nan) for text in targets]), classes
