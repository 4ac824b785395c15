"""Observations in Zarr: a group for each row block, and the two id maps. See docs/formats.md."""

import logging
import platform
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxnorm.data.blocks import STORED, Block, BlockSource, Dataset, blocks_for, fingerprint_of
from boxnorm.data.cells import Cells
from boxnorm.data.ids import IdMap
from boxnorm.data.parallel import Workers, mapped
from boxnorm.data.schema import Schema
from boxnorm.data.splits import Part
from boxnorm.errors import StorageError
from boxnorm.storage.archive import (
    Archive,
    ArchiveWriter,
    ArrayRef,
    earlier_versions,
    flush,
    remove_version,
    writing,
)
from boxnorm.storage.array_form import read_form, write_form
from boxnorm.storage.downcast import downcast, upcast
from boxnorm.storage.filesystem import Place, is_there, is_url, located, reaching, remove
from boxnorm.storage.manifest import ROOT, read_manifest

log = logging.getLogger("boxnorm")

STORE_SLOTS = 8  # a store is cut so that this many workers can share it evenly

Progress = Callable[[str], None]
Written = tuple[dict[str, str], int, int]  # a block's hashes, and its measurements and cells
WriteBlock = Callable[[tuple[int, BlockSource]], Written]


@dataclass(frozen=True)
class StoredBlock:
    first_row: int
    arrays: dict[str, ArrayRef]

    def load(self) -> Block:
        arrays = {name: upcast(name, array.read()) for name, array in self.arrays.items()}
        return Block.of_arrays(self.first_row, arrays)


def ingest(
    cells: Cells,
    path: Place,
    block_cells: int | None,
    say: Progress = lambda text: None,
    implicit: bool | None = None,
) -> dict[str, Any]:
    """Write a store, and return its counts."""
    n_blocks = store_blocks(len(cells := cells.observed()), cells.width, block_cells)
    return write_store(Dataset.from_cells(cells, n_blocks), path, say, implicit=implicit)


def store_blocks(n_cells: int, width: int, block_cells: int | None) -> int:
    return -(-n_cells // block_cells) if block_cells else blocks_for(n_cells, width, STORE_SLOTS)


def write_store(
    data: Dataset,
    path: Place,
    say: Progress,
    more: Mapping[str, NDArray[Any]] | None = None,
    implicit: bool | None = None,
    workers: Workers | None = None,
    each_block: Callable[[WriteBlock], Iterator[Written]] | None = None,
) -> dict[str, Any]:
    """Write a store, and return its counts. `more` are further arrays to keep, and `implicit` says
    whether the cells are clicks, if that is known.

    Each block is loaded just once, by the one of the `workers` that writes it. Where the blocks
    are not in `data`, `each_block` calls a function with each one and its number, wherever it is.
    The fingerprint is of what was written.
    """
    each, n_blocks = (workers or Workers.here()).each, len(data.edges) - 1
    with writing(path, "store") as writer:
        measurements = distinct = 0
        write = partial(load_and_write, writer.apart())
        results = each_block(write) if each_block else each(write, list(enumerate(data.blocks)))
        with ending(results):  # so that nobody writes to a draft that has been removed
            for done, (digests, size, cells) in enumerate(results, 1):
                say(f"writing block {done:,} of {n_blocks:,}")
                writer.digests |= digests
                measurements, distinct = measurements + size, distinct + cells
        say("checking")
        hashing = partial(written_fingerprint, str(writer.draft), dict(writer.digests), n_blocks)
        # Numbers spell the same text, and are quicker to send.
        sides = data.row_ids, data.col_ids
        ids = tuple(side if side.numbers is None else IdMap(side.numbers) for side in sides)
        with ThreadPoolExecutor(1) as meanwhile:  # since one thread has to hash it all
            rest = meanwhile.submit(write_all_but_blocks, writer, data, more or {})
            [fingerprint] = each(hashing, [ids])
        rest.result()
        writer.facts["cells"] = facts_of(data, fingerprint)
        if implicit is not None:
            writer.facts["implicit"] = implicit
        writer.facts["counts"] = counts = {
            "n_rows": len(data.row_ids),
            "n_cols": len(data.col_ids),
            "n_observed": measurements,
            "n_repeats": measurements - distinct,
            "n_blocks": n_blocks,
            "n_features": data.schema and len(data.schema.names),
        }
    if earlier_versions(writer.target):
        log.info(f"{path} keeps its earlier versions for their models, until `boxnorm prune`")
    return counts | {"fingerprint": fingerprint}


@contextmanager
def ending(results: Iterator[Any]) -> Iterator[None]:
    """A generator ends its work with this block, and not when it is collected."""
    try:
        yield
    finally:
        if isinstance(results, Generator):
            results.close()


def write_all_but_blocks(
    writer: ArchiveWriter, data: Dataset, more: Mapping[str, NDArray[Any]]
) -> None:
    """And put the blocks on the disk, which publishing would otherwise wait for."""
    write_ids(writer, data.row_ids, data.col_ids)
    if data.form:
        write_form(writer, data.form)
    for name, array in more.items():
        writer.write(name, array)
    if not is_url(writer.draft):
        with reaching(writer.target, "write"):
            flush(writer.draft)


def written_fingerprint(
    draft: str, digests: Mapping[str, str], n_blocks: int, ids: tuple[IdMap, IdMap]
) -> str:
    """Reads the blocks back, and checks them: a worker that was given up may have written late."""

    def read_back(name: str) -> Iterator[NDArray[Any]]:
        paths = (f"blocks/{number}/{name}" for number in range(n_blocks))
        written = [ArrayRef(draft, "", path, digests[path]) for path in paths if path in digests]
        return mapped(lambda array: upcast(name, array.read()), written, 2)

    return fingerprint_of(ids, read_back)


def load_and_write(writer: ArchiveWriter, numbered: tuple[int, BlockSource]) -> Written:
    if not is_there(writer.draft / ROOT):
        raise StorageError(
            f"{platform.node()} cannot see the folder of {writer.target}; "
            "use a shared path or a URL"
        )
    (number, source), own = numbered, writer.apart()
    block = source.load()
    remove(writer.draft / f"blocks/{number}")  # a worker that was lost may have begun it
    write_block(own, number, block)
    return own.digests, len(block.cols), int(np.count_nonzero(block.firsts()))


def open_store(path: Place) -> Dataset:
    """Reads the id maps. Each block is read, and checked, by whoever works on it."""
    return open_version(Archive.open(path, "store"))


def stored_values(path: Place) -> Iterator[NDArray[Any]]:
    """Each block's values in turn. Nothing else is read."""
    archive = Archive.open(path, "store")
    for number in range(len(archive.facts["cells"]["edges"]) - 1):
        yield archive.read(f"blocks/{number}/values")


def open_version(archive: Archive) -> Dataset:
    origin = {"store": str(archive.folder), "parts": []}
    return read_cells(archive, *read_ids(archive), origin)


def reopen(origin: dict[str, Any], fingerprint: str) -> Dataset:
    """The cells that a `Dataset.origin` names, from whichever version of the store has them."""
    version, parts = Archive.open(origin["store"], "store"), origin["parts"]
    if not holds(version, parts, fingerprint):
        for earlier in earlier_versions(version.folder):
            if holds(earlier, parts, fingerprint):
                return part_of(open_version(earlier), parts)
        raise StorageError(
            f"the store {origin['store']} now holds other cells, and has not kept that version"
        )
    return part_of(open_version(version), parts)


def holds(version: Archive, parts: Sequence[dict[str, Any]], fingerprint: str) -> bool:
    """Whether these parts of a store's version have the fingerprint. No array is read."""
    own: Callable[[], str] = partial(str, version.facts["cells"]["fingerprint"])
    for part in parts:
        own = partial(Part(**part).fingerprint, own)
    return own() == fingerprint


def part_of(data: Dataset, parts: Sequence[dict[str, Any]]) -> Dataset:
    for part in parts:
        data = Part(**part).of(data)
    return data


def prune(path: Place, needed: Sequence[dict[str, Any]] = ()) -> dict[str, int]:
    """Delete a store's earlier versions, but for those `needed`: each a model's `facts.store`.

    Of a model, delete all of them.
    """
    is_model = read_manifest(located(path)).get("kind") == "model"
    present = Archive.open(path, "model" if is_model else "store")
    versions = earlier_versions(present.folder)
    unwanted = list(versions)
    for need in needed:
        wanted = need["origin"]["parts"], need["fingerprint"]
        found = next((one for one in (present, *versions) if holds(one, *wanted)), None)
        unwanted = [version for version in unwanted if version is not found]
    freed = sum(map(remove_version, unwanted))
    return {"n_removed": len(unwanted), "n_kept": len(versions) - len(unwanted), "bytes": freed}


def write_ids(writer: ArchiveWriter, row_ids: IdMap, col_ids: IdMap, prefix: str = "") -> None:
    writer.write(f"{prefix}row_ids", row_ids.labels)
    writer.write(f"{prefix}col_ids", col_ids.labels)
    writer.facts[f"{prefix}id_names"] = row_ids.name, col_ids.name


def read_ids(archive: Archive, prefix: str = "") -> tuple[IdMap, IdMap]:
    row_name, col_name = archive.facts[f"{prefix}id_names"]
    rows, cols = archive.read(f"{prefix}row_ids"), archive.read(f"{prefix}col_ids")
    return IdMap(rows, row_name), IdMap(cols, col_name)


def write_cells(writer: ArchiveWriter, data: Dataset, prefix: str = "") -> None:
    """With their ids. The names of the arrays and facts begin with `prefix`."""
    write_ids(writer, data.row_ids, data.col_ids, prefix)
    for number, source in enumerate(data.blocks):
        write_block(writer, number, source.load(), prefix)
    writer.facts[f"{prefix}cells"] = facts_of(data, data.fingerprint())


def write_block(writer: ArchiveWriter, number: int, block: Block, prefix: str = "") -> None:
    for name, array in block.arrays().items():
        writer.write(f"{prefix}blocks/{number}/{name}", downcast(array))


def facts_of(data: Dataset, fingerprint: str) -> dict[str, Any]:
    return {
        "transposed": data.transposed,
        "edges": data.edges.tolist(),
        "fingerprint": fingerprint,
        "schema": data.schema and asdict(data.schema),
    }


def read_cells(
    archive: Archive,
    row_ids: IdMap,
    col_ids: IdMap,
    origin: dict[str, Any] | None = None,
    prefix: str = "",
) -> Dataset:
    facts = archive.facts[f"{prefix}cells"]
    blocks = []
    for number, first_row in enumerate(facts["edges"][:-1]):
        paths = {name: f"{prefix}blocks/{number}/{name}" for name in STORED}
        blocks.append(
            StoredBlock(first_row, {n: archive.ref(p) for n, p in paths.items() if p in archive})
        )
    layout = facts["transposed"], np.array(facts["edges"]), blocks
    schema = Schema(**facts["schema"]) if facts["schema"] else None
    fingerprint, has_times = partial(str, facts["fingerprint"]), "times" in blocks[0].arrays
    form = None if prefix else read_form(archive)
    return Dataset(row_ids, col_ids, *layout, fingerprint, origin, schema, has_times, form)
