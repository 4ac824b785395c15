"""Refusing a reading option that applies to none of a command's files."""

from collections.abc import Iterable, Sequence

from boxnorm.datasets.named import CATALOG
from boxnorm.errors import InputError
from boxnorm.io.cell_tables import is_matrix
from boxnorm.io.parquet_folders import SUFFIXES, is_parquet_file
from boxnorm.io.sources import Source, holds_tasks, is_array, is_published, is_store
from boxnorm.io.table_reader import SPREADSHEETS
from boxnorm.io.unpacking import inner_suffix, split_member, suffix
from boxnorm.settings import Layout
from boxnorm.settings.imputation import TableLayout
from boxnorm.settings.unused import ignored
from boxnorm.storage.filesystem import is_url, located, reaching

ID_COLUMNS = {"row_column", "col_column"}
NUMBERS = {"missing", "decimal"}

# What a file may be read as, and the options that then apply. `encoding` applies to any text.
LONG = "a long table"
WIDE = "a wide table"
TASKS = "a table of tasks"
MORE_TASKS = "a table with the columns of a store"
PAIRS = "a list of pairs"
EXAMPLES = "a table of examples to predict"
IDS = "a table of ids or side features"
HOLES = "a table with holes"
APPLICABLE = {
    LONG: {*ID_COLUMNS, "value_column", "weight_column", "time_column", *NUMBERS},
    WIDE: {"wide", "drop_column", *NUMBERS},
    TASKS: {"task", "target", "choice_set", "weight_column", "drop_column", *NUMBERS},
    MORE_TASKS: {"weight_column", *NUMBERS},
    PAIRS: ID_COLUMNS,
    EXAMPLES: {"decimal"},
    IDS: set(),
    HOLES: {"drop_column", "header", *NUMBERS},
}
OPTIONS = {"encoding", "absent"}.union(*APPLICABLE.values())


def check_options(
    layout: Layout,
    data: Iterable[Source | None] = (),
    *,
    pairs: Iterable[Source | None] = (),
    ids: Iterable[Source | None] = (),
    timed: bool = False,
) -> None:
    """Call this once, with all of a command's files. None stands for one that was not given.

    `data` hold cells or examples, the training data first. `ids` are lists of ids and side
    features. `timed` says whether the command has a use for times.
    """
    if layout.time_column and not timed:
        raise InputError(
            "`time_column` would be ignored: only a split by time uses times; "
            "set `split_by` to time or latest, or give a holdout and no `split_by`"
        )
    sources = list(filter(None, data))
    if layout.time_column and sources and is_store(sources[0]) and not sources[1:]:
        raise InputError(
            f"`time_column` would be ignored: {sources[0]} is a store, with the times that it was "
            "ingested with, if any; leave it out, and name the split, as in --split-by time"
        )
    if layout.task and not (sources and is_store(sources[0])):
        kind = TASKS
    elif sources and holds_tasks(sources, layout):
        kind = MORE_TASKS
    else:
        kind = WIDE if layout.wide else LONG
    groups = (sources, kind), (pairs, PAIRS), (ids, IDS)
    refuse_ignored(layout, [(file, use) for files, use in groups for file in files if file])


def refuse_ignored(layout: Layout | TableLayout, files: Sequence[tuple[Source, str]]) -> None:
    """`files` gives each file with what it is read as."""
    if not (given := given_options(layout)):
        return
    uses = [options_of(file, kind, layout) for file, kind in files]
    for name in given:
        if not any(name in options for _, options in uses):
            named = (f"{file} is {kind}" for (file, _), (kind, _) in zip(files, uses, strict=True))
            reason = ", and ".join(list(named)[:3]) or "no file is read"
            option = f"`{name}`" if hasattr(Layout, name) else f"--{name}"  # only a flag
            raise ignored(option, reason)


def check_object_options(layout: Layout, kind: str, applicable: set[str]) -> None:
    """For data that are in no file."""
    for name in given_options(layout):
        if name not in applicable:
            raise ignored(f"`{name}`", f"the source is {kind}")


def given_options(layout: Layout | TableLayout) -> list[str]:
    return [
        name
        for name, value in layout.values().items()
        if name in OPTIONS and value not in (getattr(type(layout), name), [])
    ]


def options_of(file: Source, kind: str, layout: Layout | TableLayout) -> tuple[str, set[str]]:
    """What the file is, in words, and the options that apply to it."""
    if is_published(file):
        return published_options(str(file), kind, layout)
    if is_store(file):
        return "a store, which was read when it was ingested", set()
    if is_array(file):
        return "a Zarr array", {"missing", "absent"}
    if is_matrix(file):
        return "a matrix file", {"missing"} if isinstance(layout.missing, int | float) else set()
    if is_sheet(file):
        return f"{kind} in a spreadsheet", APPLICABLE[kind] - {"decimal"}
    if is_parquet(file):
        return f"{kind} in Parquet", APPLICABLE[kind] - {"decimal", "header"}
    return kind, APPLICABLE[kind] | {"encoding"}


def published_options(name: str, kind: str, layout: Layout | TableLayout) -> tuple[str, set[str]]:
    """A set that brings its own layout takes only options that repeat it."""
    if own := CATALOG[name].layout:
        same = {key for key, value in own.items() if getattr(layout, key, None) == value}
        return "a data set with a layout of its own", same
    return kind, APPLICABLE[kind] | {"encoding"}


def is_sheet(file: Source) -> bool:
    return suffix(split_member(file)[0]) in SPREADSHEETS or inner_suffix(file) in SPREADSHEETS


def is_parquet(file: Source) -> bool:
    """A file at a URL is judged by its name, and not fetched for this."""
    if inner_suffix(file) in SUFFIXES:
        return True
    with reaching(file):
        path = located(file)
        return not is_url(file) and is_parquet_file(path) if path.is_file() else path.is_dir()
