"""Telling other people's Zarr arrays and groups from boxnorm's own stores and models."""

import json
from pathlib import Path
from typing import Any

from boxnorm.storage.filesystem import read_whole
from boxnorm.storage.manifest import ROOT

FORMAT_2 = (".zarray", ".zgroup")


def is_plain_zarr(folder: Path) -> bool:
    attributes = zarr_attributes(folder)
    return attributes is not None and "boxnorm" not in attributes


def zarr_attributes(folder: Path) -> dict[str, Any] | None:
    """Those of the array or group, in format 2 or 3. None if there is none that can be read."""
    try:
        if (root := read_whole(folder / ROOT)) is not None:
            return dict(json.loads(root).get("attributes", {}))
        if any(read_whole(folder / name) is not None for name in FORMAT_2):
            return dict(json.loads(read_whole(folder / ".zattrs") or b"{}"))
    except (ValueError, TypeError, AttributeError):
        pass
    return None
