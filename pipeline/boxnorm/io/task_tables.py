"""Examples for many tasks, from a table with a column of task labels and one of targets."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np
import pyarrow as pa

from boxnorm.data.cells import Cells, Floats, numbered
from boxnorm.data.schema import MAX_CLASSES, Schema, none_lines
from boxnorm.errors import InputError
from boxnorm.io.diagnostics import (
    likely_mark,
    warn_of_categories,
    warn_of_choices,
    warn_of_similar_ids,
)
from boxnorm.io.headers import by_known_names, find_column, find_header, shortened
from boxnorm.io.missing_ids import MissingIds
from boxnorm.io.numbers import BOOLEANS, MISSING, blank_number, blank_words, parse_numbers
from boxnorm.io.side_features import typed_column
from boxnorm.io.table_reader import RawTable, TableReader, open_reader
from boxnorm.settings import Layout
from boxnorm.storage.filesystem import Place

log = logging.getLogger("boxnorm")

MARKS = dict.fromkeys(("yes", "y", "x", "true"), 1.0) | dict.fromkeys(("no", "n", "false"), 0.0)


def read_examples(paths: Sequence[Place], layout: Layout, schema: Schema | None) -> Cells:
    """Every other named column is a feature, unless an earlier table's `schema` says which are."""
    known = schema or layout
    roles = {role: getattr(known, role) for role in ("task", "target", "choice_set")}
    roles = {role: str(name) for role, name in roles.items() if name or role != "choice_set"}
    with ExitStack() as stack:
        readers = [
            stack.enter_context(open_reader(path, least_width=3, encoding=layout.encoding))
            for path in paths
        ]
        named = [*roles.values(), *filter(None, [layout.weight_column])]
        reader, path, table = readers[0], paths[0], read_tables(readers, named)
        special = [find_column(reader, name) for name in named]
        table, sets, classes = MissingIds({special[0]: "task"}).drop_from(table), None, None
        if len(set(special[: len(roles)])) < len(roles):
            raise InputError(f"each of {', '.join(f'`{r}`' for r in roles)} needs its own column")
        if "choice_set" in roles:
            sets = table.ids(special[2], "choice set")
            values = read_choices(table, special[1], layout)
        else:
            values, classes = read_target(table, special[1], layout, schema)
        if schema is None:
            unused = {*special, *(find_column(reader, name) for name in layout.drop_column)}
            kept = [n for n, name in enumerate(reader.names) if name and n not in unused]
            columns = {reader.names[n]: typed_column(table, n, layout.decimal) for n in kept}
            if not kept or len(columns) < len(kept):
                raise InputError(f"{path} needs columns of features, each with a name of its own")
            if sets is None:
                warn_of_choices(table[special[0]], values, columns)
            names = {role: reader.names[n] for role, n in zip(roles, special, strict=False)}
            schema = Schema.of(columns, **names, classes=classes)
            kinds = (
                f"{name} ({len(levels)} levels)" if levels else name
                for name, levels in schema.columns
            )
            log.info(f"{path}: {len(schema.names)} features, from {shortened(', '.join(kinds))}")
            warn_of_categories(columns)
        weighing = special[len(roles) :]
        weights = parse_numbers(table, weighing, layout.decimal)[0] if weighing else None
        tasks, features = table.ids(special[0], "task"), read_features(table, schema, layout)
    cells = Cells.from_examples(tasks, features, values, weights, schema, sets)
    if missing := int(np.isnan(cells.values).sum()):
        log.warning(f"{missing:,} of {len(values):,} lines have no target, and are left out")
    warn_of_similar_ids(cells.row_ids, "tasks")
    if schema.choice_set:
        warn_of_positions(cells, schema)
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


def warn_of_positions(cells: Cells, schema: Schema) -> None:
    """Point out a feature that only numbers the lines of each choice set."""
    assert cells.features is not None
    sets = np.unique(cells.places(), return_inverse=True)[1]
    offsets = cells.features - numbered(sets)[:, None]
    if len(cells) and (found := (offsets == offsets[0]).all(axis=0)).any():
        name = schema.names[found.argmax()]
        others = [own for own, levels in schema.columns if not levels and own != name]
        numbers = cells.features[:, list(map(schema.names.index, others))]
        if len(others) > 1 and np.isnan(numbers).all(axis=1).any():
            raise InputError(
                f"{name!r} only numbers the alternatives, and keeps the lines that are otherwise "
                'blank from counting as "none"; leave it out with `drop_column`'
            )
        log.warning(
            f"{name!r} only numbers the alternatives; unless their "
            "position is meant as an attribute, leave it out with `drop_column`"
        )


def read_unlabelled(
    path: Place, layout: Layout, schema: Schema, has_tasks: bool = True
) -> tuple[pa.ChunkedArray | None, pa.ChunkedArray | None, Floats]:
    """Each line's task, choice set and features, to predict from.

    Unless the table `has_tasks`, its lines are one set, and there are features alone.
    """
    if not has_tasks:
        return None, None, read_profiles(path, layout, schema)[1]
    task = schema.task or "task"
    with open_reader(path, least_width=2, encoding=layout.encoding) as reader:
        table = read_tables([reader], [task, *(name for name, _ in schema.columns[:2])])
        try:
            column = find_column(reader, task)
        except InputError as error:
            raise InputError(f"{error}; --every-task predicts each line for all tasks") from None
        tasks, sets = table.labels(column), None
        if schema.choice_set:
            sets = table.ids(find_column(reader, schema.choice_set), "choice set")
        return tasks, sets, read_features(table, schema, layout)


def read_profiles(
    path: Place, layout: Layout, schema: Schema
) -> tuple[dict[str, list[str]], Floats]:
    """The named columns that are no attributes, such as the profiles' names; and the features."""
    with open_reader(path, least_width=1, encoding=layout.encoding) as reader:
        table = read_tables([reader], [schema.task or "task", *(c[0] for c in schema.columns[:2])])
        if schema.choice_set and table.gap is not None:
            raise InputError(
                f'{reader.name} has a line of empty fields; delete it or, if it is "none", write '
                "none in one of them"
            )
        attributes = {find_column(reader, name) for name, _ in schema.columns}
        others = {n: name for n, name in enumerate(reader.names) if name and n not in attributes}
        labels = {name: table[n].to_pylist() for n, name in others.items()}
        return labels, read_features(table, schema, layout)


def read_tables(readers: Sequence[TableReader], named: list[str]) -> RawTable:
    """All the tables' lines, with their columns in the order of the first table's."""
    tables = []
    for reader in readers:
        find_header(reader, by_known_names(named))
        if not reader.header:
            raise InputError(f"{reader.name} needs a header that names its columns")
        own, first = ([name.lower() for name in one.names] for one in (reader, readers[0]))
        if sorted(own) != sorted(first):
            raise InputError(f"{reader.name} does not have the columns of {readers[0].name}")
        tables.append(reader.read(None if own == first else [own.index(name) for name in first]))
    return RawTable.concatenated(tables)


def read_features(table: RawTable, schema: Schema, layout: Layout) -> Floats:
    columns = {}
    for name, levels in schema.columns:
        n = find_column(table.reader, name)
        columns[name] = (
            table[n].to_pylist() if levels else parse_numbers(table, [n], layout.decimal)[0]
        )
    is_none = none_lines(columns) if schema.choice_set else False
    for name in (name for name, levels in schema.columns if not levels):
        # The word may be a level, as in a warranty of 1, 2 or none.
        texts = table[find_column(table.reader, name)]
        missing = np.flatnonzero(np.isnan(columns[name]) & np.logical_not(is_none))
        for position, word in zip(missing, texts.take(missing).to_pylist(), strict=True):
            if str(word).lower() == "none":
                raise table.error(
                    int(position),
                    f"the feature {name!r} is {word!r}; leave it blank if it is missing or, if it "
                    "is a level, write the others as text too",
                )
    return schema.encode(columns)


def read_choices(table: RawTable, column: int, layout: Layout) -> Floats:
    """Numbers, or words such as yes and no, with NaN for a blank."""
    marks = MARKS | dict.fromkeys([*MISSING, str(layout.missing).lower()], np.nan)
    if not table.is_numeric(column):
        words = [text.lower() for text in table[column].to_pylist()]
        if set(words) <= set(marks):
            return np.array([marks[word] for word in words])
    values, classes = read_target(table, column, layout, None)
    if classes and classes != [False, True]:
        raise InputError(
            f"{table.reader.name}: mark the chosen line with 1 or yes, and the others with 0 or "
            f"no; the target has {shortened(', '.join(map(str, classes)))}"
        )
    return values


def read_target(
    table: RawTable, column: int, layout: Layout, schema: Schema | None
) -> tuple[Floats, Sequence[str | bool] | None]:
    """Numbers, or 0, 1, ... for a text target's classes, with those classes."""
    classes = schema.classes if schema else None
    if isinstance(layout.missing, str):
        texts = table.texts()
        texts[column] = blank_words(texts[column], [layout.missing])
        table = table.with_texts(texts)
    words = {text.lower() for text in table[column].unique().to_pylist()} - set(MISSING)
    if words <= set(BOOLEANS):
        return parse_numbers(table, [column], None)[0], [False, True]
    targets = table[column].to_pylist() if classes else typed_column(table, column, layout.decimal)
    if isinstance(targets, np.ndarray):
        return blank_number(targets, layout.missing), None
    labels = sorted({text for text in targets if text.lower() not in MISSING})
    classes, most = classes or labels, min(MAX_CLASSES, max(len(targets) // 2, 2))
    if not set(labels) <= set(classes) or not (schema or 2 <= len(classes) <= most):
        found = shortened(", ".join(labels))
        expected = "the known classes" if schema else f"2 to {most} classes"
        is_mark = len(labels) == 1 and labels[0].lower() in MARKS and not schema
        hint = "; if it marks choices, name their sets' column with `choice_set`" if is_mark else ""
        raise InputError(
            f"{table.reader.name}: the target must hold numbers or {expected}, and has {found}"
            + hint
        )
    codes = {label: float(code) for code, label in enumerate(classes)}
    return np.array([codes.get(text, np.nan) for text in targets]), classes
