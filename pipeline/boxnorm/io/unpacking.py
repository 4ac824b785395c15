"""From the name that a user gives to a plain file on this machine, within stated limits."""

import bz2
import gzip
import lzma
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from boxnorm.errors import InputError
from boxnorm.io.parquet_folders import holds_parquet, parquet_parts, refuse_within_table_format
from boxnorm.storage.filesystem import Place, fetched, is_url, located, reaching

COMPRESSIONS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
MAX_EXPANSION = 1000  # in times the packed size
FREE_SIZE = 1 << 16  # anything smaller counts as this many packed bytes
DAMAGE = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


@dataclass(frozen=True)
class Unpacked:
    """`name` is for messages, and `scratch` a folder that lasts as long as `path`.

    `member` is the name that was asked for within a zip archive or a workbook.
    """

    name: str
    path: Path
    scratch: Path
    member: str = ""


@dataclass
class Copies:
    files: dict[str, Unpacked] = field(default_factory=dict)
    stack: ExitStack = field(default_factory=ExitStack)


kept_copies: ContextVar[Copies | None] = ContextVar("kept_copies", default=None)


@contextmanager
def unpacking_once() -> Iterator[None]:
    """Within this, a file that is opened to look ahead is downloaded, unpacked or piped in once.

    The copies are deleted at the end of this block, or of one within it, whichever comes first.
    """
    copies = kept_copies.get() or Copies()
    kept_copies.set(copies)
    try:
        yield
    finally:
        kept_copies.set(None)
        copies.stack.close()


@contextmanager
def unpacked(place: Place, look_ahead: bool = False) -> Iterator[Unpacked]:
    """The file, out of any archive and compression. `data.zip/inner.csv` names a member,
    and `book.xlsx/Sheet2` a sheet.

    The one kind of folder that passes is a Parquet table in parts. `look_ahead` says that the
    file will be opened again.
    """
    with ExitStack() as stack:
        copies = kept_copies.get()
        try:
            if copies and look_ahead and str(place) not in copies.files:
                copies.files[str(place)] = unpack(place, copies.stack)
            yield (copies and copies.files.get(str(place))) or unpack(place, stack)
        except DAMAGE as error:
            raise InputError(f"{place} is damaged or cut short: {error}") from None


def unpack(place: Place, stack: ExitStack) -> Unpacked:
    """Any copy lasts until the stack is closed."""
    name, (outer, member) = str(place), split_member(place)
    scratch = Path(stack.enter_context(TemporaryDirectory(prefix="boxnorm-")))
    path = parquet_folder(outer, scratch) or stack.enter_context(fetched(outer)).expanduser()
    if not path.exists():
        raise InputError(f"there is no file {name}")
    if path.is_fifo():  # which can be read only once
        with path.open("rb") as pipe, (path := scratch / path.name).open("wb") as copy:
            shutil.copyfileobj(pipe, copy)
    if suffix(path) == ".zip":
        path, member = extract(outer, path, member, scratch), ""
    if suffix(path) in COMPRESSIONS:
        path = decompress(name, path, scratch)
    return Unpacked(name, path, scratch, member)


def split_member(place: Place) -> tuple[str, str]:
    """A zip archive or workbook and the name within it, or the place and nothing."""
    for match in re.finditer(r"(?i)\.(zip|xls[xm]?|ods)[/\\]", text := str(place)):
        with reaching(place):
            if located(outer := text[: match.end() - 1]).is_file():
                return outer, Path(text[match.end() :]).as_posix()
    return text, ""


def parquet_folder(place: str, scratch: Path) -> Path | None:
    """A folder of Parquet files, on this machine. None if the place is no folder."""
    folder = located(place)
    with reaching(place, "read"):
        if folder.is_file() or not folder.is_dir():
            return None
        refuse_within_table_format(place)
        if not holds_parquet(folder):
            raise InputError(f"{place} is a folder, not a file")
        if not is_url(place):
            return folder
        for part in parquet_parts(folder):
            copy = scratch / "parts" / str(part).removeprefix(str(folder)).lstrip("/")
            if ".." in copy.parts:
                raise InputError(f"{part} lies outside of {place}")
            copy.parent.mkdir(parents=True, exist_ok=True)
            with fetched(part) as file:
                shutil.move(file, copy)
        return scratch / "parts"


def suffix(place: Place) -> str:
    return Path(str(place)).suffix.lower()


def inner_suffix(place: Place) -> str:
    """That of the file once it is decompressed."""
    return suffix(Path(str(place)).stem if suffix(place) in COMPRESSIONS else place)


def extract(archive: str, path: Path, member: str, scratch: Path) -> Path:
    with zipfile.ZipFile(path) as opened:
        files = [
            f for f in opened.infolist() if not (f.is_dir() or f.filename.startswith("__MACOSX"))
        ]
        chosen = [f for f in files if member in ("", ".", f.filename)]
        if len(chosen) != 1:
            listing = ", ".join(f.filename for f in files[:8]) or "nothing"
            raise InputError(f"{archive} holds {listing}; name one file, as in {archive}/NAME")
        check_expansion(archive, chosen[0].file_size, chosen[0].compress_size)
        try:
            return Path(opened.extract(chosen[0], scratch / "member"))
        except RuntimeError as error:  # a password, or a method that Python lacks
            raise InputError(f"cannot unpack {archive}; unzip it first ({error})") from None


def decompress(name: str, path: Path, scratch: Path) -> Path:
    """Nothing tells the size beforehand, so the limit holds for every part from the start on."""
    plain = scratch / f"plain{inner_suffix(path)}"
    with path.open("rb") as packed, plain.open("wb") as copy:
        stream = COMPRESSIONS[suffix(path)](packed)
        while True:
            try:
                piece = stream.read(1 << 20)
            except OSError as error:  # which is all that bz2 raises
                raise EOFError(error) from None
            if not piece:
                return plain
            check_expansion(name, copy.tell() + len(piece), packed.tell())
            copy.write(piece)


def check_members(file: Unpacked) -> None:
    """For the formats that are zip archives inside, and that a library unpacks."""
    with zipfile.ZipFile(file.path) as opened:
        for member in opened.infolist():
            check_expansion(file.name, member.file_size, member.compress_size)


def check_expansion(name: str, size: int, packed: int) -> None:
    if size > MAX_EXPANSION * max(packed, FREE_SIZE):
        raise InputError(
            f"{name} unpacks to over {MAX_EXPANSION:,} times its size; if that is right, unpack it"
        )
