"""Zarr folders that appear whole or not at all: stores, models and checkpoints.

The root's attributes hold a manifest, with a hash of every array. A new version's arrays go into
a subfolder of their own, and replacing the manifest publishes them. So the folder itself stays,
with its permissions, and earlier versions can be kept where they are.
"""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import uuid4
from weakref import WeakKeyDictionary, finalize

from numpy.typing import NDArray

from boxnorm.errors import StorageError
from boxnorm.storage.arrays import ArrayRef, for_zarr, write_array
from boxnorm.storage.atomic import LOCK, compare_and_swap, copy_permissions, replace_file
from boxnorm.storage.filesystem import (
    Place,
    entries,
    is_there,
    is_url,
    located,
    reaching,
    read_whole,
    remove,
    sync,
)
from boxnorm.storage.manifest import (
    FORMATS,
    ROOT,
    Manifest,
    check_seal,
    parse_root,
    read_manifest,
    refuse_newer,
    root_of,
    seal,
)
from boxnorm.storage.migrations import lifted_facts
from boxnorm.version import __version__

EARLIER = "earlier"  # the subfolder for the manifests of earlier versions
PARTS = "parts"  # a model with this fact is read on demand; it lists the arrays that are in parts
VERSION = re.compile(r"arrays-[0-9a-f]{8}")
OWN_FILE = re.compile(
    rf"(.*/)?(zarr\.json|c(/\d+)*|\.DS_Store|\.[0-9a-f]{{8}}\.new|\.nfs\w+)|\{LOCK}|{EARLIER}/.*json"
)


@dataclass(frozen=True)
class Archive:
    """One version of a folder. Its arrays lie in the subfolder `under`, and `seal` names it."""

    folder: Path
    facts: dict[str, Any]
    digests: dict[str, str]
    under: str
    seal: str

    @classmethod
    def open(cls, path: Place, kind: str, root: str = ROOT) -> "Archive":
        """The present version, or the one whose manifest is in the file `root`."""
        folder = located(path)
        manifest = parse_root(read_whole(folder / root))
        if not manifest and not is_there(folder):
            raise StorageError(f"there is no {kind} at {path}")
        if not manifest:
            raise StorageError(f"{path} is not a boxnorm {kind}, or its {root} is damaged")
        if manifest.get("kind") != kind:
            raise StorageError(f"{path} is a boxnorm {manifest.get('kind')}, not a {kind}")
        refuse_newer(path, kind, manifest.get("format"))
        check_seal(folder / root, manifest)
        under = manifest.get("under", "")
        return cls(folder, lifted_facts(manifest), manifest["arrays"], under, manifest["seal"])

    def __contains__(self, name: str) -> bool:
        return name in self.digests

    def ref(self, name: str) -> ArrayRef:
        return ArrayRef(str(self.folder), self.under, name, self.digests[name])

    def read(self, name: str) -> NDArray[Any]:
        return self.ref(name).read()


class ArchiveWriter:
    """Takes arrays, and `facts` that JSON can hold. Errors name the `target`, not the draft."""

    def __init__(self, draft: Path, target: Path) -> None:
        import zarr

        with reaching(target, "write"):
            self.root = zarr.create_group(for_zarr(draft), zarr_format=3)
        self.draft, self.target = draft, target
        self.facts: dict[str, Any] = {}
        self.digests: dict[str, str] = {}
        self.seal = ""  # of the new version, once it is published
        self.lies_in = str(draft), ""  # the folder and the subfolder of the arrays

    def write(self, name: str, array: NDArray[Any]) -> None:
        with reaching(self.target / name, "write"):
            self.digests[name] = write_array(self.root, name, array)

    def ref(self, name: str) -> ArrayRef:
        return ArrayRef(*self.lies_in, name, self.digests[name])

    def apart(self) -> "ArchiveWriter":
        """A writer to the same draft, for another process. Its `digests` are to be added here."""
        other = copy(self)
        other.digests = {}
        return other


_discards: WeakKeyDictionary[ArchiveWriter, "finalize[Any, Any]"] = WeakKeyDictionary()


def begin(path: Place, kind: str) -> ArchiveWriter:
    """A writer to a fresh draft. The draft goes with the writer, unless `writing` publishes it."""
    target, mark = check_replaceable(path, kind), uuid4().hex[:8]
    draft = target / f"arrays-{mark}"
    if not (is_url(target) or target.exists()):
        draft = target.with_name(f".{target.name}.{mark}.new")
    elif not is_url(target):
        with reaching(target, "write"):
            draft.mkdir(0o700)
    try:
        writer = ArchiveWriter(draft, target)
    except BaseException:
        discard(draft)
        raise
    _discards[writer] = finalize(writer, discard, draft)
    return writer


def discard(draft: Path) -> None:
    with suppress(StorageError):
        remove(draft)


@contextmanager
def writing(
    path: Place,
    kind: str,
    check: Callable[[], object] = lambda: None,
    begun: ArchiveWriter | None = None,
) -> Iterator[ArchiveWriter]:
    """Write under a fresh name, and then publish that in one step.

    `check` raises if what is at the path must not be replaced. No other writer can come between
    it and the replacement. A draft that was `begun` for this path is continued.
    """
    writer = begun if begun and begun in _discards and begun.target == located(path) else None
    writer = writer or begin(path, kind)
    _discards.pop(writer).detach()
    target, draft = writer.target, writer.draft
    inside = target / f"arrays-{draft.name.removesuffix('.new')[-8:]}"
    in_doubt = False  # whether a manifest that names the draft may be on its way to a server

    def check_then_send() -> None:
        nonlocal in_doubt
        in_doubt = False
        check_replaceable(target, kind)
        check()
        in_doubt = is_url(target)

    try:
        yield writer
        manifest = {
            "kind": kind,
            "format": FORMATS[kind],
            "written_by": __version__,
            "facts": writer.facts,
            "arrays": writer.digests,
        }
        with reaching(target, "write"):
            if draft == inside or not create(target, draft, manifest):
                if draft != inside:  # another writer has made the folder meanwhile
                    check_replaceable(target, kind)
                    draft = draft.rename(inside)
                manifest["under"] = draft.name
                publish(target, manifest, check_then_send)
        writer.seal, writer.lies_in = seal(manifest), (str(target), str(manifest.get("under", "")))
    except BaseException:
        with suppress(StorageError):
            if not (in_doubt or is_named(target, draft.name)):
                remove(draft)
        raise


def create(target: Path, draft: Path, manifest: Manifest) -> bool:
    """Rename the draft into the folder's first version, unless the name is taken."""
    (draft / ROOT).write_bytes(root_of(manifest))
    flush(draft)
    try:
        draft.rename(target)
    except OSError:
        if not target.exists():
            raise
        return False
    sync(target.parent)
    return True


def publish(target: Path, manifest: Manifest, check: Callable[[], object]) -> None:
    """Make the manifest the folder's. The version before is kept if others may still read it."""
    kind, root = manifest["kind"], target / ROOT
    if not is_url(target):
        draft = target / manifest["under"]
        like = root if root.exists() else None
        for path in (*draft.rglob("*"), draft):
            if source := target if path.is_dir() else like:
                copy_permissions(source, path)
        flush(draft)
    while True:
        old = read_whole(root)
        check()
        is_kept = kind == "store" or PARTS in parse_root(old).get("facts", {})
        if old and is_kept:
            keep_version(target, old)
        if compare_and_swap(root, old, root_of(manifest)):
            break
    if old and not is_kept:
        with suppress(StorageError):
            for path in arrays_of(target, parse_root(old)):
                remove(path)


def keep_version(store: Path, root: bytes) -> None:
    under = parse_root(root).get("under", "")
    file = store / EARLIER / f"{under if VERSION.fullmatch(under) else 'first'}.json"
    if not is_url(store):
        with suppress(FileExistsError):
            file.parent.mkdir(0o700)
            copy_permissions(store, file.parent)
    replace_file(file, root, like=store / ROOT)


def earlier_versions(store: Path) -> list[Archive]:
    """Those whose manifests can be read. They are listed before the present one is looked up, so
    that none of them can be the present one, whatever is being ingested."""
    versions, kind = [], read_manifest(store).get("kind", "store")
    for file in entries(store / EARLIER):
        with suppress(StorageError):
            versions.append(Archive.open(store, kind, f"{EARLIER}/{file.name}"))
    present = read_manifest(store).get("under", "")
    return [version for version in versions if version.under != present]


def remove_version(version: Archive) -> int:
    """Delete an earlier version, and return the bytes that it took."""
    store: Any = version.folder
    arrays = arrays_of(store, {"under": version.under, "arrays": version.digests})
    with reaching(store):
        if is_url(store):
            size = sum(store.fs.du((store / path.name).path) for path in arrays)
        else:
            files = (file for path in arrays for file in path.rglob("*") if file.is_file())
            size = sum(file.stat().st_size for file in files)
    for path in (*arrays, store / EARLIER / f"{version.under or 'first'}.json"):
        remove(path)
    return size


def arrays_of(folder: Path, manifest: Manifest) -> list[Path]:
    """The entries of the folder that hold a version's arrays."""
    names = [manifest["under"]] if manifest.get("under") else manifest.get("arrays", ())
    tops = {name.partition("/")[0] for name in names}
    return [folder / entry.name for entry in entries(folder) if entry.name in tops]


def is_named(folder: Path, under: str) -> bool:
    """Whether a present or earlier version has its arrays in this subfolder."""
    is_present = read_manifest(folder).get("under") == under
    return is_present or is_there(folder / EARLIER / f"{under}.json")


def check_replaceable(path: Place, kind: str) -> Path:
    """The full path, if it is free, an empty folder, or holds such an archive and nothing else."""
    target = located(path)
    with reaching(target):
        is_file = target.is_file()
        names = {entry.name for entry in entries(target) if not VERSION.fullmatch(entry.name)}
    manifest = read_manifest(target)
    if (is_file or names - {EARLIER}) and manifest.get("kind") != kind:
        raise StorageError(f"{path} exists and is not a boxnorm {kind}; choose another name")
    refuse_newer(path, kind, manifest.get("format"))
    if is_url(target):  # where nothing is ever deleted but the arrays that a manifest names
        return target
    nearest = next(folder for folder in (target, *target.parents) if folder.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise StorageError(f"cannot write {path}: {nearest} is not a writable folder")
    present = manifest.get("under")
    for folder, subfolders, files in os.walk(target):
        # Other versions are not replaced, and one may be another writer's draft.
        subfolders[:] = [name for name in subfolders if name == present or not VERSION.match(name)]
        for file in (Path(folder, name) for name in files):
            if not OWN_FILE.fullmatch(file.relative_to(target).as_posix()):
                raise StorageError(f"{file} is not part of the {kind}, so {path} is left as it is")
    return target


def flush(folder: Path) -> None:
    """Put a whole folder on the disk, so that a power cut cannot publish a name without content."""
    for path in (*folder.rglob("*"), folder):
        sync(path)
