"""The record in a Zarr folder's root that says what the folder holds. See docs/formats.md."""

import hashlib
import json
from pathlib import Path
from typing import Any

from boxnorm.errors import StorageError
from boxnorm.storage.filesystem import Place, read_whole
from boxnorm.version import __version__

FORMATS = {"store": 3, "model": 3, "checkpoint": 2, "job": 2}  # the versions that are written
ROOT = "zarr.json"

Manifest = dict[str, Any]


def read_manifest(folder: Path) -> Manifest:
    """Empty if there is none."""
    return parse_root(read_whole(folder / ROOT))


def parse_root(root: bytes | None) -> Manifest:
    try:
        return dict(json.loads(root or b"")["attributes"]["boxnorm"])
    except (ValueError, KeyError, TypeError):
        return {}


def root_of(manifest: Manifest) -> bytes:
    """The content of a Zarr group's zarr.json, with the manifest sealed in it."""
    attributes = {"boxnorm": manifest | {"seal": seal(manifest)}}
    return json.dumps({"zarr_format": 3, "node_type": "group", "attributes": attributes}).encode()


def seal(content: dict[str, Any]) -> str:
    """A hash of everything but the key `seal`."""
    rest = {key: value for key, value in content.items() if key != "seal"}
    return hashlib.sha256(json.dumps(rest, sort_keys=True).encode()).hexdigest()


def check_seal(file: Path, content: dict[str, Any]) -> None:
    if content.get("seal") != seal(content):
        raise StorageError(f"{file} is damaged: it does not match its own hash")


def refuse_newer(path: Place, kind: str, version: object) -> None:
    if isinstance(version, int) and version > FORMATS[kind]:
        raise StorageError(
            f"{path} has {kind} format {version}, and boxnorm {__version__} reads up to "
            f"{FORMATS[kind]}; upgrade boxnorm"
        )
