"""The parts of a folder of CSV files that hold nothing, as Spark and Dask write some."""

import logging
from contextlib import suppress

from boxnorm.errors import InputError
from boxnorm.io.numbers import is_numeral
from boxnorm.io.table_reader import open_reader
from boxnorm.storage.filesystem import Place, located, reaching

log = logging.getLogger("boxnorm")

LONGEST_HEADER = 4096  # bytes; a larger file is not looked into


def without_empty_parts(files: list[Place]) -> list[Place]:
    """Without those that have no bytes, or only the header of another. The largest stays."""
    if len(files) < 2:
        return files
    with reaching(files[0]):
        sizes = {file: located(file).stat().st_size for file in files}
    largest = max(files, key=sizes.__getitem__)
    small = [file for file in files if sizes[file] <= LONGEST_HEADER and file != largest]
    heads = {file: first_two_lines(file) for file in [*small, largest]} if small else {}
    headers = [
        head[:1] for head in heads.values() if head[1:] and not any(map(is_numeral, head[0]))
    ]
    empty = {file for file in small if not sizes[file] or heads[file] in headers}
    for file in sorted(map(str, empty)):
        log.info(f"{file} holds no data, and is skipped")
    return [file for file in files if file not in empty]


def first_two_lines(file: Place) -> list[list[str]]:
    """The fields of up to two. A file that cannot be read has none here, and fails in its turn."""
    with suppress(InputError), open_reader(file, least_width=1) as reader:
        return [list(line.fields) for line in reader.head[:2]]
    return []
