"""What a user may name as data: files, stores, arrays or public data sets, here or at a URL."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from boxnorm.data.blocks import Dataset
from boxnorm.data.cells import Cells
from boxnorm.data.parallel import Workers
from boxnorm.data.schema import Schema
from boxnorm.datasets.named import CATALOG
from boxnorm.errors import InputError
from boxnorm.io.arrays.cells import array_dataset
from boxnorm.io.arrays.zarr_input import open_zarr
from boxnorm.io.cell_tables import read_cells
from boxnorm.io.parquet_folders import holds_parquet, listing, refuse_within_table_format
from boxnorm.io.table_reader import SPREADSHEETS
from boxnorm.io.task_tables import read_examples
from boxnorm.io.text_folders import without_empty_parts
from boxnorm.settings import Layout
from boxnorm.storage.archive import Archive
from boxnorm.storage.filesystem import Place, located, reaching
from boxnorm.storage.manifest import ROOT
from boxnorm.storage.store import open_store
from boxnorm.storage.zarr_folders import FORMAT_2, is_plain_zarr

TEXT_FILE = re.compile(r"\.[ct]sv(\.(gz|bz2|xz))?$", re.IGNORECASE)

Source = Place
Sources = Source | Sequence[Source]


def open_source(
    sources: Sources, layout: Layout, timed: bool = False, schema: Schema | None = None
) -> Cells | Dataset:
    """A store or a large Zarr array, named alone, stays where it is. Anything else is read into
    memory, as examples if the layout or a `schema` names a task."""
    named = with_folders_opened(sources)
    if stores := [source for source in named if is_zarr(source)]:
        if (layout.task or schema) and (array := next(filter(is_array, stores), None)):
            raise InputError(f"{array} is a matrix, and examples of tasks come in a table")
        if lone_array(named):
            return array_dataset(open_zarr(named[0], layout), Workers.here())
        if len(named) == 1:
            return open_store(named[0])
        if schema or any(holds_tasks(store, layout) for store in stores):
            raise InputError(f"{stores[0]} is a store, and with tasks a store is read alone")
        return Cells.concatenated([in_memory(open_source(one, layout, timed)) for one in named])
    if layout.task or schema:
        return read_examples(named, layout, schema)
    return read_cells(*files_of(named, layout), timed)


def read_sources(sources: Sources, layout: Layout, schema: Schema | None = None) -> Cells:
    """All of the sources' cells, in memory."""
    return in_memory(open_source(sources, layout, schema=schema))


def in_memory(data: Cells | Dataset) -> Cells:
    return data if isinstance(data, Cells) else data.cells()


def listed(sources: Sources) -> list[Source]:
    named = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
    if not named:
        raise InputError("no data are named")
    return named


def with_folders_opened(sources: Sources) -> list[Source]:
    """Each folder of text files is replaced by those of its files that hold data."""
    opened = (without_empty_parts(text_files_in(one)) or [one] for one in listed(sources))
    return [file for files in opened for file in files]


def text_files_in(source: Source) -> list[Source]:
    """None, unless it is a folder that holds nothing else, apart from notes such as _SUCCESS."""
    if is_published(source):
        return []
    with reaching(source):
        files = listing(folder) if is_folder(folder := located(source)) else []
    return list(map(str, files)) if all(TEXT_FILE.search(file.name) for file in files) else []


def is_folder(path: Path) -> bool:
    return not path.is_file() and path.is_dir()


def files_of(sources: Sequence[Source], layout: Layout) -> tuple[list[Source], Layout]:
    """Each published set as its downloaded file, and the layout with what those call for."""
    files: list[Source] = []
    for source in sources:
        if is_published(source):
            published = CATALOG[str(source)]
            source, layout = published.fetch(), layout.parse(layout.values() | published.layout)
        files.append(source)
    return files, layout


def holds_tasks(sources: Sources, layout: Layout) -> bool:
    """Whether the sources are tables or a store of examples, and not of cells."""
    return bool(layout.task or stored_schema(sources))


def holds_choices(sources: Sources, layout: Layout) -> bool:
    if layout.task:
        return bool(layout.choice_set)
    return bool((schema := stored_schema(sources)) and schema.choice_set)


def stored_schema(sources: Sources) -> Schema | None:
    """That of the first source, if it is a store of examples."""
    first = listed(sources)[0]
    stored = is_store(first) and Archive.open(first, "store").facts["cells"]["schema"]
    return Schema(**stored) if stored else None


def is_store(source: Source) -> bool:
    return is_zarr(source) and not is_plain_zarr(located(source))


def is_array(source: Source) -> bool:
    """Whether it is a Zarr array or group that boxnorm did not write as a store or a model."""
    return is_zarr(source) and is_plain_zarr(located(source))


def lone_array(sources: Sources) -> Source | None:
    """The source, if there is just one and it is an array."""
    first, *others = listed(sources)
    return first if not others and is_array(first) else None


def is_zarr(source: Source) -> bool:
    """Any folder is meant for a store or an array, unless it holds the parts of a table."""
    if is_published(source):
        return False
    folder = located(source)
    with reaching(source):
        if not is_folder(folder):
            return False
        if any((folder / name).is_file() for name in (ROOT, *FORMAT_2)):
            return True
        if holds_parquet(folder) or text_files_in(source):
            return False
        refuse_within_table_format(source)
        if not (names := [entry.name for entry in listing(folder)]):
            raise InputError(f"the folder {source} is empty")
        if any(map(TEXT_FILE.search, names)):
            other = next(name for name in names if not TEXT_FILE.search(name))
            raise InputError(f"{source} holds {other} beside its CSV files; name those alone")
        return True


def outermost(source: Source) -> Path:
    """The zip archive or workbook, for a place inside of one."""
    path = located(source)
    return next((p for p in path.parents if p.suffix.lower() in (".zip", *SPREADSHEETS)), path)


def is_published(source: Source) -> bool:
    """A file or a store of the same name comes first."""
    return str(source) in CATALOG and not (
        Path(source).is_file() or Path(source, "zarr.json").exists()
    )
