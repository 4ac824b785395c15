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

from boxnorm.errors import BoxnormError, InputError, StorageError, without_login, without_secrets

Place = str | os.PathLike[str]


def is_url(place: Place) -> bool:
    return re.match(r"(?!file:)\w[\w+]+:/", str(place)) is not None


def located(place: Place) -> Path:
    """The full path. For a URL it is universal-pathlib's stand-in, whose `str` is the URL again."""
    if not is_url(place):
        return local_path(place).expanduser().resolve()
    from upath import UPath

    url = checked_url(str(place))
    with reaching(url):
        return cast(Path, UPath(url, use_listings_cache=False))


def local_path(place: Place) -> Path:
    return Path(re.sub(r"^file:(//|(?=/))", "", str(place)))


def checked_url(url: str) -> str:
    """The URL, if it holds no secret and will mean the same to every process that is given it."""
    from fsspec.config import conf

    scheme, _, rest = url.partition(":")
    if scheme in ("dbfs", "hdfs") and not rest.startswith("//"):  # as Spark writes them
        url = f"{scheme}://{rest}"
    elif not rest.startswith("//"):
        raise InputError(f"a URL starts with {scheme}://, and this one has a single slash")
    if (plain := without_login(url)) != url:
        raise InputError(
            f"{plain} is given with a password or a query, and places are recorded; "
            "put credentials in the environment"
        )
    if scheme == "dbfs" and "dbfs" not in conf:
        path = "/" + rest.lstrip("/")
        mounted = path if path.startswith("/Volumes/") else f"/dbfs{path}"
        raise InputError(
            f"dbfs:{rest} is on Databricks; there, give its path as {mounted}, "
            "and elsewhere set FSSPEC_DBFS_INSTANCE and FSSPEC_DBFS_TOKEN"
        )
    # universal-pathlib drops the account from the URL that is recorded and sent to workers.
    azure = re.match(r"abfss?://[^/@]+@([^./]+)", url)
    if azure and azure[1] != os.environ.get("AZURE_STORAGE_ACCOUNT_NAME"):
        raise InputError(
            f"{url} needs AZURE_STORAGE_ACCOUNT_NAME={azure[1]} on every machine, "
            "since places are recorded without their account"
        )
    return url


@contextmanager
def reaching(place: Place, action: str = "reach") -> Iterator[None]:
    """Gives a failure of the disk or the network the name of the place, and of this machine."""
    try:
        yield
    except BoxnormError:
        raise
    except Exception as error:  # each file system's library raises its own kinds
        if not (isinstance(error, OSError) or is_url(place)):
            raise
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0] or repr(error)
        name = without_login(str(place)) if is_url(place) else place
        raise StorageError(
            f"cannot {action} {name} from {platform.node()}: {without_secrets(cause)[:200]}"
        ) from error


@contextmanager
def fetched(place: Place) -> Iterator[Path]:
    """A file on this machine: the file itself, or a temporary copy of the one at a URL."""
    if not is_url(place):
        yield local_path(place)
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
        elif path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
