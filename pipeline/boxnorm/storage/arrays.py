"""One array in Zarr, checked against its hash when it is read.

Zarr alone reads a deleted chunk as zeros, and most flipped bits as other numbers.
"""

import hashlib
import platform
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxnorm.data.blocks import hash_texts
from boxnorm.errors import StorageError
from boxnorm.storage.filesystem import is_there, is_url, located, reaching
from boxnorm.storage.manifest import read_manifest
from boxnorm.storage.migrations import earlier_digest

CHUNK_ELEMENTS = 1 << 20


@dataclass(frozen=True)
class ArrayRef:
    """Where an array lies and what it must hash to. Small enough to send to a worker."""

    folder: str
    under: str  # the subfolder of its version
    name: str
    digest: str

    def read(self) -> NDArray[Any]:
        import zarr  # slow to import, and a fit from a text file does not need it

        folder, stored = located(self.folder), None
        path = folder / f"{self.under}/{self.name}".lstrip("/")
        try:
            stored = zarr.open_array(for_zarr(path), mode="r", zarr_format=3)
            array = np.asarray(stored[...])
            if digest(array, self.digest) == self.digest:
                return array.astype(object) if array.dtype.kind == "T" else array
        except MemoryError:
            raise
        except Exception:  # damage surfaces as anything that a codec or parser can raise
            pass
        if not is_there(self.folder):
            raise StorageError(
                f"{self.folder} is not there, or cannot be seen from {platform.node()}"
            )
        if read_manifest(folder).get("under", "") != self.under:
            raise StorageError(
                f"{folder} has been replaced, and the earlier version's {path} is gone or damaged"
            )
        raise StorageError(f"{path} is damaged: {find_damage(path, stored, self.digest)}")


def write_array(group: Any, name: str, array: NDArray[Any]) -> str:
    """Returns the array's hash."""
    from zarr.codecs import BloscCodec

    if array.dtype == object:
        array = array.astype(np.dtypes.StringDType())
    trailing = [max(size, 1) for size in array.shape[1:]]
    height = max(min(len(array), CHUNK_ELEMENTS // int(np.prod(trailing))), 1)
    chunks = [array[start : start + height] for start in range(0, len(array), height)]
    stored = group.create_array(
        name,
        shape=array.shape,
        dtype=str if array.dtype.kind == "T" else array.dtype,
        chunks=(height, *trailing),
        compressors=BloscCodec(
            cname="lz4" if array.dtype.kind != "T" else "zstd", clevel=1, shuffle="shuffle"
        ),
        attributes={"chunk_hashes": [digest(chunk)[:8] for chunk in chunks]} if chunks[1:] else {},
        config={"write_empty_chunks": True},
    )
    for start in range(0, len(array), 2 * height):  # all at once, Zarr holds ten chunks' copies
        stored[start : start + 2 * height] = array[start : start + 2 * height]
    return digest(array)


def find_damage(path: Path, stored: Any, expected: str) -> str:
    """Which of a damaged array's files is to blame."""
    if stored is None:
        return f"{path / 'zarr.json'} is missing or unreadable"
    hashes = stored.attrs.get("chunk_hashes", [])
    for number in range(stored.nchunks):
        file = path / stored.metadata.encode_chunk_key((number, *[0] * (stored.ndim - 1)))
        with reaching(file, "read"):
            if not file.exists():
                return f"{file} is missing"
        try:
            found = digest(np.asarray(stored.blocks[number]), expected)
        except Exception:
            return f"{file} is unreadable"
        if stored.nchunks == 1 or not found.startswith("".join(hashes[number : number + 1])):
            return f"{file} does not hold what was written"
    return "its content does not match the manifest"


def for_zarr(path: Path) -> Path | str:
    return str(path) if is_url(path) else path


def digest(array: NDArray[Any], like: str = "") -> str:
    """A hash of the type, shape and content, of the same kind as a recorded one that it is `like`.

    Numbers get a CRC-32, at a third of the cost of SHA-256: a worker that is short of memory
    checks a block in every pass.
    """
    if array.dtype.kind == "T":
        return hash_texts(hashlib.sha256(), array, np.ndarray.tolist).hexdigest()
    header = f"{array.dtype.str}{array.shape}".encode()
    content = np.ascontiguousarray(array).reshape(-1).data
    return earlier_digest(header, content, like) or f"{zlib.crc32(content, zlib.crc32(header)):08x}"
