"""Arrays as people write them give the cells that they hold, or a message that names the cause."""

from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
import zarr

import boxnorm
from array_samples import labelled, with_holes, write_array, write_group
from boxnorm import InputError, StorageError
from boxnorm.data.blocks import Dataset
from boxnorm.data.cells import Cells
from boxnorm.data.parallel import Workers
from boxnorm.io.arrays import matrix as tiling
from boxnorm.io.arrays.cells import Survey
from boxnorm.io.arrays.zarr_input import open_zarr
from boxnorm.io.ingest import ingest_sources
from boxnorm.io.sources import read_sources
from boxnorm.settings import Layout
from boxnorm.storage.store import open_store

MATRIX = with_holes()
MATRIX[16:32, 12:24] = MATRIX[48:] = np.nan  # whole chunks
SEEN, RAIN = ~np.isnan(MATRIX), labelled(MATRIX)
PACKED = {"dtype": "int16", "scale_factor": 0.25, "add_offset": 3.0, "_FillValue": -9999}
SHARDS = {"chunks": (8, 6), "shards": (16, 24)}


def dense(cells):
    matrix = np.full((len(cells.row_ids), len(cells.col_ids)), np.nan)
    matrix[cells.rows, cells.cols] = cells.values
    return matrix


def read(place, **options):
    return dense(read_sources(place, Layout.parse(options)))


def as_table(variable):
    """The same cells, by way of their ids."""
    table = variable.to_dataframe().reset_index()
    return Cells.from_ids(table.station, table.day.dt.strftime("%Y-%m-%d"), table.rain)


PLAIN = {
    "format 3": lambda: write_array("m", MATRIX),
    "format 2": lambda: write_array("m", MATRIX, zarr_format=2, order="F"),
    "nested keys": lambda: write_array(
        "m", MATRIX, zarr_format=2, chunk_key_encoding={"name": "v2", "separator": "/"}
    ),
    "shards": lambda: write_array("m", MATRIX, **SHARDS),
    "one chunk": lambda: write_array("m", MATRIX.astype("f2"), (100, 100)),
    "big-endian": lambda: write_array("m", MATRIX.astype(">f4"), zarr_format=2),
    "dask": lambda: da.from_array(MATRIX, (16, 12)).to_zarr("m", fill_value=np.nan),
    "marked": lambda: write_array(
        "m", np.nan_to_num(MATRIX, nan=-9), fill_value=-9, attributes={"_FillValue": -9}
    ),
    "in a group": lambda: zarr.create_group("m").create_array("x", data=MATRIX),
}


@pytest.mark.parametrize("write", PLAIN.values(), ids=PLAIN)
def test_a_plain_array_is_read(write):
    write()
    np.testing.assert_array_equal(read("m"), MATRIX)


@pytest.mark.parametrize(
    ("encoding", "options"),
    [
        ({}, {}),
        ({}, {"zarr_format": 2}),
        (PACKED, {"consolidated": False}),
        (PACKED, {"zarr_format": 2}),
        ({"_FillValue": -999.9, "dtype": "float32"}, {}),
        (SHARDS, {}),
    ],
)
def test_a_variable_has_its_coordinates_for_ids(encoding, options):
    write_group("g.zarr", RAIN, encoding, **options)
    cells, expected = read_sources("g.zarr/rain", Layout()), as_table(RAIN)
    assert (cells.row_ids.name, cells.col_ids.name) == ("station", "day")
    assert Dataset.from_cells(cells).fingerprint() == Dataset.from_cells(expected).fingerprint()


@pytest.mark.parametrize("layout", [{}, SHARDS, {"zarr_format": 2}], ids=str)
def test_absent_chunks_that_may_be_zeros_are_asked_about(layout):
    matrix = np.ones((32, 24))
    matrix[:16, :12] = matrix[20, 20] = 0
    write_array("m", matrix, **{"fill_value": 0} | layout)
    with pytest.raises(InputError, match=r"lacks \d of its \d+ chunks.*`absent`"):
        read("m")
    np.testing.assert_array_equal(read("m", absent="fill"), matrix)
    np.testing.assert_array_equal(read("m", missing=0), np.where(matrix, 1, np.nan))
    np.testing.assert_array_equal(read("m", implicit=True), np.where(matrix, 1, np.nan))
    matrix[:16, :12] = np.nan
    np.testing.assert_array_equal(read("m", absent="missing"), matrix)


def test_absent_chunks_are_never_asked_for(monkeypatch):
    array = zarr.create_array("m", shape=(10**5, 10**5), chunks=(10, 10), dtype="f4", fill_value=0)
    array[50_000:50_010, :20] = 2
    asked, get = set(), zarr.storage.LocalStore.get
    monkeypatch.setattr(
        zarr.storage.LocalStore,
        "get",
        lambda store, key, *rest, **more: asked.add(key) or get(store, key, *rest, **more),
    )
    assert len(read_sources("m", Layout(absent="missing"))) == 200
    assert {key for key in asked if key.startswith("c/")} == {"c/5000/0", "c/5000/1"}


@pytest.mark.parametrize("variable", [RAIN, RAIN.T, RAIN.sortby("station")])
def test_blocks_read_their_own_chunks_and_notice_a_change(variable, monkeypatch):
    monkeypatch.setattr(tiling, "TILE_CELLS", 400)
    write_group("g.zarr", variable)
    data, _ = Survey(open_zarr("g.zarr", Layout()), Workers.here()).dataset(5)
    assert len(data.blocks) == 5
    expected = dense(as_table(variable))
    np.testing.assert_array_equal(dense(data.cells()), expected.T if data.transposed else expected)
    zarr.open_array("g.zarr/rain")[3, 3] = 77
    with pytest.raises(StorageError, match="has changed since"):
        data.cells()


def test_the_fingerprint_follows_the_cells_and_not_the_chunks():
    def fingerprint(matrix, chunks):
        write_array("m", matrix, chunks, overwrite=True)
        return Survey(open_zarr("m", Layout()), Workers.here()).fingerprint()

    assert fingerprint(MATRIX, (16, 12)) == fingerprint(MATRIX, (60, 7))
    assert fingerprint(MATRIX, (16, 12)) != fingerprint(MATRIX[:, ::-1], (16, 12))


SOURCES = {
    "path": lambda: write_array("m", MATRIX) and "m",
    "zarr": lambda: write_array("m", MATRIX),
    "zarr in memory": lambda: write_array({}, MATRIX),
    "numpy": lambda: MATRIX,
    "masked": lambda: np.ma.array(np.nan_to_num(MATRIX), mask=~SEEN),
    "dask": lambda: da.from_array(MATRIX, ((7, 53), (30, 10))),
    "xarray": lambda: xr.DataArray(MATRIX),
    "sparse": lambda: scipy.sparse.coo_array((MATRIX[SEEN], np.nonzero(SEEN)), MATRIX.shape),
    "frame": lambda: pd.DataFrame([*np.indices(MATRIX.shape).reshape(2, -1), MATRIX.ravel()]).T,
}


@pytest.mark.slow
@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_any_source_becomes_the_same_store(source):
    counts = boxnorm.ingest(source(), "store", block_cells=400)
    np.testing.assert_array_equal(dense(open_store("store").cells()), MATRIX)
    assert counts["n_observed"] == SEEN.sum()


@pytest.mark.slow
def test_ids_in_no_order_are_sorted_on_the_way_to_a_store():
    write_group("g.zarr", RAIN, {"chunks": (30, 40)})
    counts = boxnorm.ingest("g.zarr", "store", block_cells=100)
    assert counts["fingerprint"] == Dataset.from_cells(as_table(RAIN)).fingerprint()


def test_a_block_may_be_written_twice_as_after_a_lost_worker():
    def twice(function, items):
        return [function(item) for item in items * 2][len(items) :]

    write_array("m", MATRIX)
    ingest_sources("m", Layout(), "store", workers=Workers(twice, 1))
    np.testing.assert_array_equal(read("store"), MATRIX)


def cut_short():
    write_array("m", MATRIX)
    Path("m/c/0/1").write_bytes(b"half")


FAULTS = {
    "holds rain, snow; name one, as in m/rain": lambda: write_group(
        "m", xr.Dataset({"rain": RAIN, "snow": RAIN})
    ),
    r"shape \(1, 60, 40\) \(run, station, day\)": lambda: write_group(
        "m", RAIN.expand_dims("run"), {"chunks": (1, 9, 9)}
    ),
    "holds no matrix": lambda: zarr.create_group("m"),
    "'station' holds 'a' twice": lambda: write_group(
        "m", RAIN[:2].assign_coords(station=["a"] * 2)
    ),
    "real numbers": lambda: write_array("m", MATRIX + 1j),
    r"holds inf at \[0, 1\]": lambda: write_array("m", np.array([[1, np.inf, 2]])),
    "holds no values": lambda: write_array("m", MATRIX * np.nan),
    r"cannot read m\[0:16, 0:40\], where a chunk may be damaged": cut_short,
}


@pytest.mark.parametrize(("message", "write"), FAULTS.items(), ids=range(len(FAULTS)))
def test_a_fault_is_named(message, write):
    write()
    with pytest.raises((InputError, StorageError), match=message):
        read("m")


def test_an_option_that_does_not_apply_is_refused():
    write_array("m", MATRIX)
    for source, options in (("m", {"wide": True}), (MATRIX, {"absent": "fill"})):
        with pytest.raises(InputError, match="would be ignored"):
            boxnorm.ingest(source, "store", **options)
