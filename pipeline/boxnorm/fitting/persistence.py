"""Models on disk: plain arrays in a checked Zarr archive, with no pickle. See docs/formats.md."""

import logging
import os
import posixpath
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from typing import TypeVar

from boxnorm.data.blocks import Dataset
from boxnorm.data.cells import Cells
from boxnorm.data.upsert import Amended, Updated, amended, count_absent
from boxnorm.errors import StorageError
from boxnorm.execution.base import identity
from boxnorm.fitting.registry import entry_for
from boxnorm.fitting.result import AnyFit, Fit, Model
from boxnorm.search.trials import Trial
from boxnorm.solver import Round
from boxnorm.storage.archive import (
    PARTS,
    Archive,
    ArchiveWriter,
    check_replaceable,
    earlier_versions,
    writing,
)
from boxnorm.storage.array_form import write_form
from boxnorm.storage.filesystem import Place, is_url, located
from boxnorm.storage.manifest import Manifest, read_manifest
from boxnorm.storage.migrations import lifted_facts
from boxnorm.storage.store import read_cells, read_ids, reopen, write_cells

log = logging.getLogger("boxnorm")

T = TypeVar("T")

MOST_READ_AHEAD = 20_000_000  # measurements
ADDED = "added/"  # the prefix of the cells that updates have added, if they are listed apart
OVERWRITE = "--overwrite (in Python or a recipe, `overwrite`)"


class Outdated(StorageError):
    """Another writer has replaced the model that an update began from."""


def save_fit(
    fit: Fit[Model],
    path: str | os.PathLike[str],
    overwrite: bool = False,
    replaces: str | None = None,
) -> None:
    """Unless told to `overwrite`, this loses nobody's updates, but for those of the model whose
    seal is `replaces`."""
    cells = fit.cells() if fit.model.keeps_cells else None
    if cells and cells.schema and fit.is_update:  # added examples are not told from the others
        cells = all_added(cells)
    place = str(located(path))

    def check() -> None:
        nonlocal replaces
        if overwrite:
            return
        if fit.is_update and place in fit.seals and seal_at(path) not in (None, fit.seals[place]):
            raise Outdated(
                f"another writer has replaced {path} since this model was loaded from it or "
                "saved to it; load it again, and repeat the update"
            )
        replaces = check_updates_held(path, cells, [replaces, *fit.seals.values()])

    check_replaceable(path, "model")
    check()
    with writing(path, "model", check, fit.model.draft) as writer:
        fit.model.write(writer)
        if cells:
            write_training_cells(writer, cells)
            if "store" not in writer.facts and fit.facts["n_observed"] > MOST_READ_AHEAD:
                writer.facts.setdefault(PARTS, {})  # its cells are read on demand
        writer.facts |= {
            "problem": fit.model.problem,
            "settings": fit.settings,
            "choice": asdict(fit.choice),
            "summary": fit.facts,
            "trials": [trial.stored() for trial in fit.trials],
            "rounds": [asdict(record) for record in fit.rounds],
        }
    fit.seals[place] = writer.seal
    if earlier_versions(writer.target):
        log.info(f"{path} keeps its earlier versions for running programs, until `boxnorm prune`")


def check_updates_held(
    path: Place, data: Cells | Dataset | None, allowed: Collection[str | None] = ()
) -> str | None:
    """Refuses if the model at the path holds updates that the data lack, unless its seal is
    `allowed`. Returns that seal, or None if there is no model."""

    def added_cells(archive: Archive) -> tuple[str, Dataset | None]:
        if archive.seal in allowed or "added" not in archive.facts:
            return archive.seal, None
        return archive.seal, in_memory(own_cells(archive, archive.facts["added"]))

    manifest = read_manifest(located(path))
    if manifest.get("seal") in allowed or not has_added(manifest):
        return manifest.get("seal")
    try:
        seal, added = read_one_version(path, added_cells)
    except StorageError as error:
        raise StorageError(f"{error}; {OVERWRITE} replaces it, with any updates") from None
    if added:
        cells = added.cells()
        if absent := len(cells) if data is None else count_absent(cells, data):
            raise StorageError(
                f"{path} has been updated, and this fit's data lack {absent:,} of the values that "
                f"it holds; add them, save elsewhere, or discard them with {OVERWRITE}"
            )
    return seal


def seal_at(path: Place) -> str | None:
    return read_manifest(located(path)).get("seal")


def holds_updates(path: Place) -> bool:
    return has_added(read_manifest(located(path)))


def has_added(manifest: Manifest) -> bool:
    return "added" in lifted_facts(manifest)


def read_one_version(path: Place, read: Callable[[Archive], T]) -> T:
    """What `read` gives for the model. If it is replaced meanwhile, the new one is read."""
    while True:
        archive = Archive.open(path, "model")
        try:
            return read(archive)
        except StorageError:
            if seal_at(path) == archive.seal:
                raise


def load_fit(path: str | os.PathLike[str], lasting: bool = False) -> AnyFit:
    """A `lasting` fit reads its folder now, so that an update of the folder cannot disturb it.

    Any other reads only what its predictions need.
    """
    return read_one_version(path, partial(read_fit, lasting=lasting))


def read_fit(archive: Archive, lasting: bool) -> AnyFit:
    facts, own = archive.facts, partial(own_cells, archive)
    if "summary" not in facts:
        raise StorageError(
            f"{archive.folder} is part of a published model; open that with mlflow.pyfunc"
        )
    added = partial(own_cells, archive, ADDED)
    is_small = "store" in facts or facts["summary"]["n_observed"] <= MOST_READ_AHEAD
    if is_small and (lasting or facts.get("spread")):
        own, added = (partial(identity, in_memory(read())) for read in (own, added))
    cells = partial(training_cells, archive, own, added)
    entry = entry_for(facts["problem"])
    model = entry.model.read(archive, cells)
    fit = Fit(
        model.loaded() if lasting else model,
        facts["settings"],
        entry.choice(**facts["choice"]),
        facts["summary"],
        cells,
        [Trial.restored(trial, entry.choice) for trial in facts["trials"]],
        [Round(**record) for record in facts["rounds"]],
        {str(archive.folder): archive.seal},
    )
    return entry.lift(fit)


def write_training_cells(writer: ArchiveWriter, cells: Dataset) -> None:
    """A store is named. Cells that are in none, or that amend one, are written.

    `facts.added` is the prefix of the cells that updates have added: "" for all of the model's own.
    """
    stored, own = (cells, None) if cells.origin else (None, cells)
    if isinstance(cells, Amended):
        stored, own = cells.base, cells.added
    if stored and stored.origin:
        writer.facts["store"] = {
            "origin": stored.origin,
            "fingerprint": stored.fingerprint(),
            "relative": relative_path(stored.origin["store"], writer.target),
        }
    if own:
        write_cells(writer, own)
    if own and own.form:
        write_form(writer, own.form)
    if own and isinstance(cells, Updated):
        writer.facts["added"] = "" if size_of(cells.added) == size_of(own) else ADDED
        if writer.facts["added"]:
            write_cells(writer, cells.added, ADDED)


def size_of(data: Dataset) -> int:
    return sum(len(source.load().cols) for source in data.blocks)


def all_added(data: Dataset) -> Dataset:
    return data if isinstance(data, Updated) else Updated(**vars(data), added=data)


def own_cells(archive: Archive, prefix: str = "") -> Dataset | None:
    if f"{prefix}cells" not in archive.facts:
        return None
    return read_cells(archive, *read_ids(archive, prefix), prefix=prefix)


def in_memory(data: Dataset | None) -> Dataset | None:
    return data and replace(data, blocks=[source.load() for source in data.blocks])


def training_cells(
    archive: Archive,
    open_own: Callable[[], Dataset | None],
    open_added: Callable[[], Dataset | None],
) -> Dataset:
    own = open_own()
    if "store" in archive.facts:
        stored = find_store(archive)
        return amended(stored, own.cells()) if own else stored
    assert own
    return Updated(**vars(own), added=open_added() or own) if "added" in archive.facts else own


def find_store(archive: Archive) -> Dataset:
    """The store is looked for where it lay as seen from the model, and then at its full path."""
    named = archive.facts["store"]
    origin, fingerprint = named["origin"], named["fingerprint"]
    if named["relative"]:
        with suppress(StorageError):
            return reopen(
                origin | {"store": joined(archive.folder, named["relative"])}, fingerprint
            )
    try:
        return reopen(origin, fingerprint)
    except StorageError as error:
        raise StorageError(
            f"the model {archive.folder} needs its training cells, but {error}"
        ) from None


def relative_path(place: Place, start: Place) -> str | None:
    """The way from one full path or URL to another, if they share a machine or a bucket."""
    (volume, path), (own_volume, own_path) = split_volume(place), split_volume(start)
    return posixpath.relpath(path, own_path) if volume == own_volume else None


def joined(start: Place, relative: str) -> str:
    volume, path = split_volume(start)
    return volume + posixpath.normpath(posixpath.join(path, relative))


def split_volume(place: Place) -> tuple[str, str]:
    """("s3://bucket", "/key") for a URL, and ("", path) for a path."""
    volume = "/".join(str(place).split("/")[:3]) if is_url(place) else ""
    return volume, str(place).removeprefix(volume) or "/"
