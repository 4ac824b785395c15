"""Zarr folders that appear whole or not at all: stores, models and checkpoints.

The root's attributes hold a manifest, with a hash of every array. It is written last.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import uuid4

from numpy.typing import NDArray

from boxnorm.data.arrays import ArrayRef, for_zarr, write_array
from boxnorm.data.places import (
    Place,
    entries,
    is_there,
    is_url,
    located,
    reaching,
    read_whole,
    remove,
    sync,
    write_whole,
)
from boxnorm.errors import StorageError
from boxnorm.version import __version__

FORMATS = {"store": 2, "model": 2, "checkpoint": 1, "job": 1}  # the versions that are written


@dataclass(frozen=True)
class Archive:
    """At a URL the arrays lie in the subfolder `under`."""

    folder: Path
    facts: dict[str, Any]
    digests: dict[str, str]
    under: str = ""

    @classmethod
    def open(cls, path: Place, kind: str) -> "Archive":
        folder = located(path)
        manifest = read_manifest(folder)
        if manifest is None and not is_there(folder):
            raise StorageError(f"there is no {kind} at {path}")
        if manifest is None:
            raise StorageError(f"{path} is not a boxnorm {kind}, or its zarr.json is damaged")
        if manifest.get("kind") != kind:
            raise StorageError(f"{path} is a boxnorm {manifest.get('kind')}, not a {kind}")
        refuse_newer(path, kind, manifest.get("format"))
        if manifest.pop("seal", None) != seal(manifest):
            raise StorageError(f"{folder / 'zarr.json'} is damaged: it does not match its own hash")
        return cls(folder, manifest["facts"], manifest["arrays"], manifest.get("under", ""))

    def __contains__(self, name: str) -> bool:
        return name in self.digests

    def ref(self, name: str) -> ArrayRef:
        return ArrayRef(str(self.folder), f"{self.under}/{name}".lstrip("/"), self.digests[name])

    def read(self, name: str) -> NDArray[Any]:
        return self.ref(name).read()


class ArchiveWriter:
    """Takes arrays, and `facts` that JSON can hold. Errors name the `target`, not the draft."""

    def __init__(self, draft: Path, target: Path) -> None:
        import zarr

        with reaching(target, "write"):
            self.root = zarr.create_group(for_zarr(draft), zarr_format=3)
        self.target = target
        self.facts: dict[str, Any] = {}
        self.digests: dict[str, str] = {}

    def write(self, name: str, array: NDArray[Any]) -> None:
        with reaching(self.target / name, "write"):
            self.digests[name] = write_array(self.root, name, array)


@contextmanager
def writing(path: Place, kind: str) -> Iterator[ArchiveWriter]:
    """Write under a fresh name, and then publish that in one step."""
    target, mark = check_replaceable(path, kind), uuid4().hex[:8]
    remote = is_url(target)
    draft = target / f"arrays-{mark}" if remote else target.with_name(f".{target.name}.{mark}.new")
    unwanted: Path | None = draft
    try:
        writer = ArchiveWriter(draft, target)
        yield writer
        manifest: dict[str, Any] = {
            "kind": kind,
            "format": FORMATS[kind],
            "written_by": __version__,
            "facts": writer.facts,
            "arrays": writer.digests,
        } | ({"under": draft.name} if remote else {})
        attributes = {"boxnorm": {**manifest, "seal": seal(manifest)}}
        root = json.dumps({"zarr_format": 3, "node_type": "group", "attributes": attributes})
        check_replaceable(target, kind)
        with reaching(target, "write"):
            # If the answer is lost the manifest may have arrived, and then it needs its arrays.
            unwanted = None if remote else draft
            unwanted = (point_to if remote else rename_to)(target, draft, root.encode())
    finally:
        if unwanted:
            with suppress(StorageError):
                remove(unwanted)


def point_to(target: Path, draft: Path, root: bytes) -> Path | None:
    """An object store cannot rename, but it replaces one object whole. Returns the old arrays."""
    old = (read_manifest(target) or {}).get("under", "")
    write_whole(target / "zarr.json", root)
    return target / old if is_arrays(old) else None


def rename_to(target: Path, draft: Path, root: bytes) -> Path:
    """Returns where the old archive has gone, if there was one."""
    (draft / "zarr.json").write_bytes(root)
    flush(draft)
    old = draft.with_suffix(".old")
    try:
        if target.exists():
            target.rename(old)
        draft.rename(target)
    finally:
        if old.exists() and not target.exists():
            old.rename(target)
    sync(target.parent)
    return old


def check_replaceable(path: Place, kind: str) -> Path:
    """The full path, if it is free, an empty folder, or holds such an archive and nothing else."""
    target = located(path)
    taken = StorageError(f"{path} exists and is not a boxnorm {kind}; choose another name")
    manifest = read_manifest(target) or {}
    if is_url(target):  # where nothing is ever deleted but the arrays that a manifest names
        with reaching(target):
            others = target.is_file() or not all(is_arrays(one.name) for one in entries(target))
        if others and manifest.get("kind") != kind:
            raise taken
    elif not target.exists():
        nearest = next(parent for parent in target.parents if parent.exists())
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            raise StorageError(f"cannot write {path}: {nearest} is not a writable folder")
    elif not target.is_dir() or any(target.iterdir()):
        if manifest.get("kind") != kind:
            raise taken
        arrays = target / manifest.get("under", "")
        chunks = {arrays / name / "c" for name in manifest.get("arrays", ())}
        for file in target.rglob("*"):
            ours = file.name in ("zarr.json", ".DS_Store") or not chunks.isdisjoint(file.parents)
            if file.is_file() and not ours:
                raise StorageError(f"{file} is not part of the {kind}, so {path} is left as it is")
    return target


def refuse_newer(path: Place, kind: str, version: Any) -> None:
    if isinstance(version, int) and version > FORMATS[kind]:
        raise StorageError(
            f"{path} has {kind} format {version}, and boxnorm {__version__} reads up to "
            f"{FORMATS[kind]}; upgrade boxnorm"
        )


def is_arrays(name: str) -> bool:
    return re.fullmatch("arrays-[0-9a-f]{8}", name) is not None


def read_manifest(folder: Path) -> dict[str, Any] | None:
    text = read_whole(folder / "zarr.json")
    try:
        return dict(json.loads(text or b"")["attributes"]["boxnorm"])
    except (ValueError, KeyError, TypeError):
        return None


def flush(folder: Path) -> None:
    """So that a power cut cannot publish a name without its content."""
    for path in (*folder.rglob("*"), folder):
        sync(path)


def seal(manifest: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()
