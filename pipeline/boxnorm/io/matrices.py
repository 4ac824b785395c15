"""Files that hold a matrix and not a table: Matrix Market, and SciPy's .npz."""

import logging
import re
import zipfile
from contextlib import suppress
from itertools import islice

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from boxnorm.data.cells import Cells, numbers
from boxnorm.data.ids import IdMap
from boxnorm.errors import InputError
from boxnorm.io.column_roles import NoValues
from boxnorm.io.unpacking import Unpacked, check_members, suffix, unpacked
from boxnorm.storage.filesystem import Place

log = logging.getLogger("boxnorm")

DIGITS = b"0123456789+- \t\r\n"
FIRST = 1000  # entries, for a look ahead
LONG_SIDE = 1_000_000  # beyond this and the count of values, a side keeps only the ids in use


def read_matrix(place: Place, implicit: bool = False) -> Cells:
    """The stored entries, zeros too. Ids are the file's indices: from 1, or in an .npz from 0.

    If `implicit`, a pattern without values is read as ones.
    """
    with unpacked(place) as file:
        first = int(suffix(file.path) == ".mtx")
        matrix = read_market(file, implicit) if first else read_npz(file)
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise InputError(f"{place} must hold a matrix of real numbers")
    log.info(f"{place}: a {matrix.shape[0]:,} x {matrix.shape[1]:,} matrix, with ids from {first}")
    if isinstance(matrix, np.ndarray):
        indices, values = np.indices(matrix.shape, np.int32).reshape(2, -1), matrix.ravel()
    else:
        indices, values = (matrix := matrix.tocoo()).coords, matrix.data

    def side(index: NDArray[np.integer], size: int) -> tuple[IdMap, NDArray[np.int32]]:
        if size > max(LONG_SIDE, len(values)):
            return IdMap.encode(index.astype(np.int64) + first)
        return IdMap(np.arange(size) + first), index.astype(np.int32, copy=False)

    (row_ids, rows), (col_ids, cols) = map(side, indices, matrix.shape)
    return Cells(row_ids, col_ids, rows, cols, numbers(values, str(place), len(rows)))


def first_entries(place: Place) -> list[float]:
    """The first stored values, without reading the rest. Empty if they are not plain to see."""
    with unpacked(place) as file, suppress(ValueError, KeyError, TypeError):
        if suffix(file.path) == ".mtx":
            with file.path.open("rb") as raw:
                if b"pattern" in raw.readline().lower():
                    return []
                lines = (line.split() for line in raw if line.strip()[:1] not in b"%")
                return [float(fields[-1]) for fields in islice(lines, 1, FIRST)]
        with zipfile.ZipFile(file.path) as archive, archive.open("data.npy") as member:
            np.lib.format.read_magic(member)
            kind = np.lib.format.read_array_header_1_0(member)[2]
            if kind.kind in "biuf":
                return list(map(float, np.frombuffer(member.read(FIRST * kind.itemsize), kind)))
    return []


def read_market(file: Unpacked, implicit: bool) -> np.ndarray | scipy.sparse.sparray:
    from scipy.io import mminfo, mmread  # slow to import

    try:
        _, _, entries, _, field, _ = mminfo(file.path)
        if field == "pattern" and not implicit:
            raise NoValues(file.name, "says which cells are filled, but holds no values")
        if entries > 2 * file.path.stat().st_size:
            raise InputError(f"{file.name} is cut short: it announces {entries:,} values")
        check_characters(file, DIGITS if "integer" in field else DIGITS + b".eEnNaAiIfF")
        return mmread(file.path, spmatrix=False)
    except InputError:
        raise
    except (ValueError, OverflowError, RuntimeError) as error:
        raise InputError(file.name + re.sub(r"^: Line", ", line", f": {error}")) from None


def check_characters(file: Unpacked, allowed: bytes) -> None:
    """SciPy reads a value as far as it makes sense, so that 3,5 would pass for 3."""
    with file.path.open("rb") as raw:
        passed = next(n for n, line in enumerate(raw, 1) if line.strip()[:1] not in b"%")
        while text := raw.read(1 << 22):
            if stray := text.translate(None, allowed)[:1]:
                line = passed + text.count(b"\n", 0, text.index(stray)) + 1
                raise InputError(f"{file.name}, line {line}: {chr(stray[0])!r} has no place there")
            passed += text.count(b"\n")


def read_npz(file: Unpacked) -> scipy.sparse.sparray:
    """SciPy loads no pickle, but neither does it check the indices unless asked."""
    check_members(file)
    try:
        matrix = scipy.sparse.load_npz(file.path)
        if hasattr(matrix, "check_format"):
            matrix.check_format(full_check=True)
    except (ValueError, KeyError, TypeError, NotImplementedError) as error:
        raise InputError(
            f"{file.name} is not a matrix from scipy.sparse.save_npz: {error}"
        ) from None
    return matrix
