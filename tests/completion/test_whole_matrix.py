"""Arrays in, and the completed matrix out."""

import json
import shutil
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
from boxnorm import Imputer, InputError, MatrixCompletion, Recommender
from boxnorm.completion import whole_matrix
from samples import FIXED, FIXED_CLICKS, FIXED_FLAGS, every_pair, planted_clicks

MATRIX = with_holes()
MATRIX[7] = MATRIX[:, 5] = np.nan
SEEN, RAIN = ~np.isnan(MATRIX), labelled(MATRIX)
FIT = ["--no-tracking", *FIXED_FLAGS, "--out", "model"]
TABLE = {"norm": "trace", "lam": 1, "rank": 3, "shrinkage": 1}


def filled(model, variable):
    """By way of `predict`."""
    ids = [variable[dim].to_index().astype(str) for dim in variable.dims]
    pairs = pd.MultiIndex.from_product(ids).to_frame()
    assert model.count_unknown(pairs) == 0
    return variable.fillna(model.predict(pairs).reshape(variable.shape))


@pytest.mark.parametrize("array", [MATRIX, da.from_array(MATRIX.astype("f4"), (16, 12))], ids=type)
def test_an_array_is_fitted_as_its_cells_are_and_completed(array):
    model = MatrixCompletion(**FIXED).fit(array)
    sparse = scipy.sparse.coo_array((MATRIX[SEEN], np.nonzero(SEEN)), MATRIX.shape)
    assert model.objective_ == MatrixCompletion(**FIXED).fit(sparse).objective_
    full = model.complete()
    assert isinstance(full, da.Array)
    assert (full.dtype, full.chunksize) == (array.dtype, getattr(array, "chunksize", (60, 40)))
    np.testing.assert_array_equal(full.compute()[SEEN], MATRIX[SEEN])
    np.testing.assert_allclose(full.compute()[~SEEN], model.predict(np.argwhere(~SEEN)), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("variable", [RAIN, RAIN.T.chunk(17)], ids=["tall", "wide"])
def test_labels_and_order_survive_a_save(variable):
    MatrixCompletion(**FIXED).fit(variable).save("model")
    model = boxnorm.load("model")
    full = model.complete().compute()
    xr.testing.assert_allclose(full, filled(model, variable), atol=1e-5)
    xr.testing.assert_identical(full.where(variable.notnull()), variable.compute())


def test_ids_from_an_update_come_last():
    model = MatrixCompletion(**FIXED).fit(RAIN)
    model.partial_fit([["a", "2023-12-31"], ["s1", "2024-01-02"]], [1.5, 2.5])
    full = model.complete().compute()
    assert full.station.values.tolist() == [*RAIN.station.values, "a"]
    assert full.day[-1] == np.datetime64("2023-12-31")
    assert (full[-1, -1], full.loc["s1", "2024-01-02"]) == (1.5, 2.5)
    model.partial_fit(RAIN[:5, :6].T * 0 + 9)
    assert (model.complete()[:5, :6].where(SEEN[:5, :6], 9) == 9).all()


def test_a_table_is_completed_with_its_ids_and_the_mean_of_repeats():
    table = pd.DataFrame({"user": list("bbaab"), "item": [10, 10, 10, 2, 7]})
    model = MatrixCompletion(**FIXED).fit(table, [1, 4, 3, 2, 5], sample_weight=[2, 1, 1, 1, 1])
    full = model.complete().compute()
    assert full.dims == ("user", "item")
    assert full["item"].values.tolist() == [2, 7, 10]
    assert (full.loc["b", 10], full.loc["a", 2]) == (2, 2)
    assert full.loc["a", 7] == pytest.approx(model.predict([["a", 7]])[0])


def test_columns_of_ids_are_not_taken_for_a_matrix():
    pairs = every_pair(20, 20)
    with pytest.raises(InputError, match="y is missing"):
        MatrixCompletion().fit(pairs)
    with pytest.raises(InputError, match="look like ids"):
        MatrixCompletion().fit(np.column_stack([pairs, pairs.sum(axis=1)]))
    assert MatrixCompletion(**FIXED).fit(MATRIX[:, :2]).complete().shape == (60, 2)


def test_zeros_and_holes_are_no_events():
    pairs = planted_clicks(60, 40, per_row=8)
    sparse = scipy.sparse.coo_array((np.ones(len(pairs)), tuple(pairs.T)), (60, 40))
    counts = sparse.toarray()
    counts[:30][counts[:30] == 0] = np.nan
    lists = [
        Recommender(**FIXED_CLICKS).fit(X).recommend(n=3)
        for X in (sparse, counts, write_array("m", counts, (4, 4), fill_value=0))
    ]
    assert lists[0].equals(lists[1]) and lists[0].equals(lists[2])


def test_an_imputer_gives_back_the_kind_of_array_that_it_got():
    expected = Imputer(**TABLE).fit_transform(MATRIX)
    lazy = Imputer(**TABLE).fit_transform(RAIN.chunk(17))
    assert lazy.chunks == RAIN.chunk(17).chunks
    xr.testing.assert_identical(lazy.compute(), RAIN.copy(data=expected))
    np.testing.assert_array_equal(
        Imputer(**TABLE).fit_transform(write_array("m", MATRIX)), expected
    )


@pytest.mark.slow
@pytest.mark.parametrize("version", [2, 3])
def test_complete_writes_what_xarray_opens(run, version, monkeypatch):
    monkeypatch.setattr(whole_matrix, "CHUNK_CELLS", 800)
    write_group("in.zarr", RAIN, {"shards": (32, 12)} if version == 3 else {}, zarr_format=version)
    assert run("fit", "in.zarr", *FIT)[0] == 0
    shutil.rmtree("in.zarr")  # the model has the cells
    assert run("complete", "model", "--out", "full.zarr")[0] == 0
    full = xr.open_zarr("full.zarr", consolidated=True).rain
    assert full.encoding["chunks"] == (16, 12)
    assert full.encoding["shards"] == ((32, 12) if version == 3 else None)
    xr.testing.assert_allclose(full.compute(), filled(boxnorm.load("model"), RAIN), atol=1e-5)
    xr.testing.assert_identical(full.compute().where(SEEN), RAIN)


@pytest.mark.slow
def test_complete_replaces_only_what_it_may(run, monkeypatch):
    write_array("in.zarr", MATRIX)
    run("ingest", "in.zarr", "store")
    run("fit", "store", *FIT)

    def complete(out, *flags):
        return run("complete", "model", "--out", out, *flags)[2]

    assert complete("full.zarr") == complete("full.zarr") == ""
    np.testing.assert_array_equal(zarr.open("full.zarr")[...][SEEN], MATRIX[SEEN])
    for out in ("in.zarr", "in.zarr/x", "store", "model", "."):
        assert "the input" in complete(out, "--overwrite")
    shutil.copytree("full.zarr", "theirs.zarr")
    assert "not an earlier output" in complete("theirs.zarr")
    assert "another Zarr folder" in complete("theirs.zarr/c", "--overwrite")
    assert complete("theirs.zarr", "--overwrite") == ""
    url = f"memory://{Path.cwd().name}"
    assert complete(f"{url}/a.zarr") == complete(f"{url}/a.zarr") == ""
    assert "not just a plain Zarr array" in complete(url, "--overwrite")
    Path("theirs.zarr/notes.txt").touch()
    assert "not just a plain Zarr array" in complete("theirs.zarr", "--overwrite")

    before = sorted(Path().rglob("*"))
    Path("store/blocks/0/values/c/0").write_bytes(b"")
    assert "damaged" in complete("full.zarr") and "damaged" in complete("other.zarr")
    assert sorted(Path().rglob("*")) == before
    monkeypatch.setattr(shutil, "disk_usage", lambda _: type("Usage", (), {"free": 1000}))
    assert "takes 19.2 kB" in complete("other.zarr")


@pytest.mark.slow
def test_impute_fills_an_array(run):
    write_group("in.zarr", RAIN.fillna(-999))
    flags = ["--norm", "trace", "--lam", 1, "--rank", 3, "--shrinkage", 1]
    assert "--missing" in run("impute", "in.zarr", *flags)[2]
    for out in ("out.zarr", "out.csv"):
        assert run("impute", "in.zarr", *flags, "--missing", -999, "--out", out)[0] == 0
    expected = Imputer(**TABLE).fit_transform(RAIN)
    xr.testing.assert_identical(xr.open_zarr("out.zarr").rain.compute(), expected)
    np.testing.assert_allclose(pd.read_csv("out.csv", index_col="station"), expected)


@pytest.mark.slow
def test_workers_read_and_write_the_chunks(run, client, monkeypatch):
    variable = labelled(with_holes(600, 300)).drop_vars("station")
    write_group("in.zarr", variable, {"chunks": (50, 100)})
    here = boxnorm.ingest("in.zarr", "here")["fingerprint"]
    assert boxnorm.ingest(variable.chunk(200), "lazy", client)["fingerprint"] == here
    on_threads = MatrixCompletion(**FIXED | {"lam": 30}).fit("in.zarr")
    Path("sweep.toml").write_text(
        'data.source = "in.zarr"\nsettings = {norm = "trace", lam = 30, rank = 3, pattern = 0}'
    )

    there = "--scheduler", client.scheduler.address
    with monkeypatch.context() as patch:  # this process reads no chunk
        patch.setattr("boxnorm.io.arrays.matrix.TileReader._read", None)
        model = MatrixCompletion(**FIXED | {"lam": 30}, client=client).fit("in.zarr")
        ingested = run("ingest", "in.zarr", "there", "--no-implicit", "--json", *there)[1]
    assert model.objective_ == pytest.approx(on_threads.objective_, rel=1e-3)
    assert json.loads(ingested)["fingerprint"] == here
    assert run("sweep", "sweep.toml", "--no-tracking", *there)[0] == 0

    model.save("model")
    with monkeypatch.context() as patch:  # and writes none
        patch.setattr("boxnorm.execution.dask.arrays.Callback", None)
        assert run("complete", "model", "--out", "full.zarr", *there)[0] == 0
    written, expected = xr.open_zarr("full.zarr").rain.compute(), model.complete().compute()
    # A product's last digit can depend on its shape and on the threads of BLAS.
    assert written.values == pytest.approx(expected.values, abs=1e-9)
    xr.testing.assert_identical(written.copy(data=expected.values), expected)
