"""Replacing a file in one step, with its permissions, and only if nobody else has meanwhile."""

import errno
import logging
import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

from filelock import FileLock

from boxnorm.storage.filesystem import is_url, reaching, read_whole, sync

log = logging.getLogger("boxnorm")

LOCK = ".lock"
LOCK_TIMEOUT = 60  # seconds; it is held for one small write


def replace_file(file: Path, content: bytes, like: Path | None = None) -> None:
    """A reader finds the old content or the new. An object store does that by itself.

    The file keeps its permissions, or takes those of `like`.
    """
    with reaching(file, "write"):
        if is_url(file):
            file.write_bytes(content)
            return
        file.parent.mkdir(parents=True, exist_ok=True)
        draft, like = file.with_name(f".{uuid4().hex[:8]}.new"), like or file
        try:
            if like.exists():
                draft.touch(0o600)
            draft.write_bytes(content)
            if like.exists():
                copy_permissions(like, draft)
            sync(draft)
            draft.replace(file)
        finally:
            draft.unlink(missing_ok=True)


def compare_and_swap(file: Path, expected: bytes | None, content: bytes) -> bool:
    """Replace the file if it still holds `expected`, which is None for no file. Says if it did."""
    with reaching(file, "write"):
        if is_url(file):
            return swap_object(file, expected, content)
        lock = file.with_name(LOCK)
        with suppress(FileExistsError):  # whoever may write to the folder may take the lock
            lock.touch(0o600, exist_ok=False)
            copy_permissions(file.parent, lock, mask=0o666)
        with FileLock(lock, timeout=LOCK_TIMEOUT, mode=lock.stat().st_mode & 0o666):
            if read_whole(file) != expected:
                return False
            replace_file(file, content)
            sync(file.parent)
            return True


def swap_object(file: Any, expected: bytes | None, content: bytes) -> bool:
    """By a conditional write: If-None-Match for a new object, and on S3 If-Match for an old one."""
    condition: dict[str, str] = {}
    if expected is None:
        condition = {"mode": "create"}
    elif "s3" in file.fs.protocol:  # the tag is taken first, so it is never newer than the content
        condition = {"IfMatch": file.fs.info(file.path, refresh=True)["ETag"]}
    if read_whole(file) != expected:
        return False
    try:
        file.fs.pipe_file(file.path, content, **condition)
    except OSError as error:
        # Servers word a failed condition in many ways, and a retry can meet its own first try.
        if (found := read_whole(file)) != expected:
            return found == content
        if error.errno != errno.ENOSYS:
            raise
        log.warning(f"the server of {file.parent} has no conditional writes; use one writer")
        replace_file(file, content)
    return True


def copy_permissions(source: Path, path: Path, mask: int = 0o7777) -> None:
    """The mode, and the owner and group as far as this user may set them."""
    wanted = source.stat()
    mode = wanted.st_mode & mask
    for owner in ((-1, wanted.st_gid), (wanted.st_uid, -1)):
        with suppress(OSError):
            os.chown(path, *owner)
    if path.stat().st_gid != wanted.st_gid:  # another group gets no more than everyone has
        mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    with suppress(PermissionError):  # some file systems have no modes
        path.chmod(mode)
