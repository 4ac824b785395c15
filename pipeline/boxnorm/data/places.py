"""Where things lie: at a path on this machine, or at a URL such as s3://bucket/ratings.zarr."""

import os
import platform
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast
from uuid import uuid4

from boxnorm.errors import BoxnormError, InputError, StorageError, without_secrets

Place = str | os.PathLike[str]


def is_url(place: Place) -> bool:
    return re.match(r"(?!file:)\w[\w+]+://", str(place)) is not None


def located(place: Place) -> Path:
    """The full path. For a URL it is universal-pathlib's stand-in, whose `str` is the URL again."""
    if not is_url(place):
        return Path(str(place).removeprefix("file://")).expanduser().resolve()
    if (plain := without_secrets(str(place), known=False)) != str(place):
        raise InputError(
            f"{plain} is given with a password or a query, and places are recorded; "
            "put credentials in the environment"
        )
    from upath import UPath

    with reaching(place):
        return cast(Path, UPath(str(place), use_listings_cache=False))


@contextmanager
def reaching(place: Any, action: str = "reach") -> Iterator[None]:
    """Gives a failure of the disk or the network the name of the place, and of this machine."""
    try:
        yield
    except BoxnormError:
        raise
    except Exception as error:  # each file system's library raises its own kinds
        if not (isinstance(error, OSError) or is_url(place)):
            raise
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0] or repr(error)
        raise StorageError(
            without_secrets(f"cannot {action} {place} from {platform.node()}: {cause[:200]}")
        ) from error


@contextmanager
def fetched(place: Place) -> Iterator[Path]:
    """A file on this machine: the file itself, or a passing copy of the one at a URL."""
    if not is_url(place):
        yield Path(str(place).removeprefix("file://"))
        return
    remote: Any = located(place)
    with TemporaryDirectory(prefix="boxnorm-") as scratch:
        copy = Path(scratch, remote.name)
        with reaching(place, "read"):
            if not remote.is_file():
                raise InputError(f"there is no file {place}")
            remote.fs.get_file(remote.path, str(copy))
        yield copy


def is_there(place: Place) -> bool:
    with reaching(place):
        return located(place).exists()


def read_whole(file: Path) -> bytes | None:
    """None if there is no such file. One request, so that it may be replaced meanwhile."""
    remote: Any = file
    with reaching(file, "read"):
        try:
            return remote.fs.cat_file(remote.path) if is_url(file) else file.read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None


def write_whole(file: Path, content: bytes) -> None:
    """A reader finds the old content or the new. An object store does that by itself."""
    with reaching(file, "write"):
        if is_url(file):
            file.write_bytes(content)
            return
        file.parent.mkdir(parents=True, exist_ok=True)
        draft = file.with_name(f".{uuid4().hex[:8]}.new")
        try:
            draft.write_bytes(content)
            sync(draft)
            draft.replace(file)
        finally:
            draft.unlink(missing_ok=True)


def sync(path: Path) -> None:
    """Put a file or a folder's names on the disk, where a power cut cannot take them."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def entries(folder: Path) -> list[Path]:
    """What a folder holds, in order, without hidden drafts. One that is not there holds nothing."""
    with reaching(folder):
        try:
            return sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
        except (FileNotFoundError, NotADirectoryError):
            return []


def remove(path: Path) -> None:
    """Delete a file, or a folder with all that is in it, if it is there."""
    with reaching(path, "delete"), suppress(FileNotFoundError):
        if is_url(path):
            remote: Any = path
            for file in remote.fs.find(remote.path):
                remote.fs.rm_file(file)
        else:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
