"""Which files of a folder are the parts of a Parquet table."""

import re
from pathlib import Path

from boxnorm.errors import InputError, StorageError
from boxnorm.storage.filesystem import Place, entries, located, reaching

SUFFIXES = (".parquet", ".parq", ".pq")


def is_parquet_file(file: Path) -> bool:
    """By its suffix or, since Hive and Trino write none, by its first bytes."""
    if file.suffix.lower() in SUFFIXES:
        return True
    if not file.is_file():
        return False
    with file.open("rb") as raw:
        return raw.read(4) == b"PAR1"


def holds_parquet(folder: Path) -> bool:
    """Whether parts lie in it, or in subfolders such as year=2024."""
    return any(
        holds_parquet(entry) if "=" in entry.name and entry.is_dir() else is_parquet_file(entry)
        for entry in listing(folder)
    )


def parquet_parts(folder: Path) -> list[Path]:
    """All the files below a folder. One of another kind is an error, since it may hold data."""
    refuse_table_format(folder, folder)
    parts = []
    for entry in listing(folder):
        if entry.is_dir():
            parts += parquet_parts(entry)
        elif is_parquet_file(entry):
            parts.append(entry)
        elif entry.stat().st_size:  # object stores mark folders with empty files
            raise InputError(f"{entry} lies among Parquet parts and is not one; move it away")
    return parts


def listing(folder: Path) -> list[Path]:
    """Without notes such as _SUCCESS, and with part.2 before part.10."""
    shown = (entry for entry in entries(folder) if entry.name[0] != "_" or "=" in entry.name)
    return sorted(shown, key=lambda entry: re.sub(r"\d+", lambda n: n[0].zfill(20), entry.name))


def refuse_within_table_format(place: Place) -> None:
    """For a folder or a Parquet file that may be such a table, or lie anywhere within one."""
    if str(place).startswith(("http://", "https://")):  # which have no folders to look into
        return
    path = located(place)
    for folder in (path, *path.parents):
        try:
            with reaching(folder):
                refuse_table_format(folder, place)
        except StorageError:  # the right to read may end above the place
            return


def refuse_table_format(folder: Path, place: Place) -> None:
    """These keep deleted and superseded rows in their files, and only their logs tell which."""
    if (folder / "_delta_log").is_dir():
        name, export = "a Delta Lake", "deltalake.DeltaTable(path).to_pyarrow_table()"
    elif (folder / ".hoodie").is_dir():
        name, export = "a Hudi", 'spark.read.format("hudi").load(path)'
    elif any(".metadata.json" in entry.name for entry in entries(folder / "metadata")):
        name, export = "an Iceberg", "PyIceberg's table.scan().to_arrow()"
    else:
        return
    where = "is" if folder == located(place) else f"lies in {folder},"
    raise InputError(
        f"{place} {where} {name} table, whose files also hold deleted and outdated rows; get its "
        f"current rows with {export}, and write those to a Parquet file elsewhere"
    )
