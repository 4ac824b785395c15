import shutil
from pathlib import Path

import numpy as np
import pytest
import zarr

from boxnorm import StorageError
from boxnorm.data import blocks
from boxnorm.data.blocks import Dataset
from boxnorm.data.cells import Cells
from boxnorm.storage import archive
from boxnorm.storage.store import ingest, open_store
from samples import planted

PAIRS, VALUES = planted(20, 50)
CELLS = Cells.from_ids([f"u{i}" for i in PAIRS[:, 0]], PAIRS[:, 1], VALUES, np.abs(VALUES))


@pytest.fixture
def store():
    ingest(CELLS, "cells.zarr", 100)
    return Path("cells.zarr")


def listed(cells):
    ids = cells.row_ids.labels[cells.rows], cells.col_ids.labels[cells.cols]
    return sorted(zip(*ids, cells.values, cells.weights, strict=True))


def test_cells_come_back_exactly(store):
    data = open_store(store)
    assert data.transposed
    assert len(data.blocks) > 3
    assert listed(data.cells()) == listed(CELLS)


def test_the_fingerprint_is_of_the_cells_alone(store):
    shuffled = CELLS.take(np.random.default_rng(0).permutation(len(CELLS)))
    assert ingest(shuffled, "other.zarr", 10**6)["fingerprint"] == open_store(store).fingerprint()
    assert (
        ingest(CELLS.take(slice(1, None)), "other.zarr", 100)["fingerprint"]
        != open_store(store).fingerprint()
    )


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 4
    path.write_bytes(content)


DAMAGE = {
    "deleted chunk": lambda s: (s / "blocks/1/values/c/0").unlink(),
    "flipped bit": lambda s: flip_a_bit(s / "blocks/1/values/c/0"),
    "truncated chunk": lambda s: (s / "blocks/1/cols/c/0").write_bytes(b"\x02\x01"),
    "swapped chunk": lambda s: shutil.copy(s / "blocks/1/weights/c/0", s / "blocks/2/weights/c/0"),
    "deleted block": lambda s: shutil.rmtree(s / "blocks/2"),
    "deleted ids": lambda s: (s / "row_ids/c/0").unlink(),
    "deleted manifest": lambda s: (s / "zarr.json").unlink(),
    "edited manifest": lambda s: (s / "zarr.json").write_text(
        (s / "zarr.json").read_text().replace('"transposed": true', '"transposed": false')
    ),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_noticed(store, damage):
    DAMAGE[damage](store)
    with pytest.raises(StorageError, match=r"cells\.zarr.* damaged"):
        open_store(store).cells()


@pytest.mark.parametrize("theirs", ["folder/notes.txt", "cells.zarr/blocks/notes.txt", "file"])
def test_only_our_own_folder_is_replaced(store, theirs):
    Path(theirs).parent.mkdir(exist_ok=True)
    Path(theirs).write_text("keep")
    with pytest.raises(StorageError):
        ingest(CELLS, Path(theirs).parts[0], None)
    assert Path(theirs).read_text() == "keep"


def test_a_failed_write_leaves_the_old_store_and_nothing_else(store, monkeypatch):
    def full_disk(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(archive, "flush", full_disk)
    for name in (store, "new.zarr"):
        with pytest.raises(OSError, match="No space"):
            ingest(CELLS.take(slice(10)), name, None)
    assert [path.name for path in Path().iterdir()] == [store.name]
    assert listed(open_store(store).cells()) == listed(CELLS)


@pytest.mark.parametrize(
    ("last", "stored"),
    [
        (5, "int8"),
        (300, "int16"),
        (3.5, "float32"),
        (-0.0, "float32"),
        (0.1, "float64"),
        (1e90, "float64"),
    ],
)
def test_values_are_kept_in_the_smallest_type_that_is_exact(last, stored):
    values = np.append(np.arange(99.0), last)
    cells = Cells.from_ids(np.arange(100), np.arange(100) % 7, values)
    facts = ingest(cells, "small.zarr", None)
    assert zarr.open_array("small.zarr/blocks/0/values").dtype == stored
    block = open_store("small.zarr").blocks[0].load()
    assert block.values.tobytes() == values.tobytes()
    assert (block.indptr.dtype, block.cols.dtype) == (np.int64, np.uint32)
    assert facts["fingerprint"] == Dataset.from_cells(cells).fingerprint()


def test_the_fingerprint_is_that_of_format_1(pytestconfig, monkeypatch):
    monkeypatch.setattr(blocks, "TEXTS_AT_ONCE", 7)
    shutil.unpack_archive(pytestconfig.rootpath / "tests/formats/store-1-model-1.zip")
    old = open_store("store")
    assert ingest(old.cells(), "again.zarr", 50)["fingerprint"] == old.fingerprint()
