"""A saved model loses no update, and outlasts changes to its store. On disk, and at a URL."""

import os
import pickle
import socket
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from shutil import which
from threading import Barrier
from uuid import uuid4

import fsspec
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from boxnorm import Imputer, MatrixCompletion, MultitaskRegressor, StorageError, load
from boxnorm.data.cells import Cells
from boxnorm.storage import archive, arrays
from boxnorm.storage.filesystem import located
from boxnorm.storage.store import ingest, open_store, prune
from samples import FIXED, every_pair, planted, related_tasks, wait_until

PAIRS, VALUES = planted(20, 15)
CELLS = Cells.from_ids(*PAIRS.T, VALUES)
FEWER = CELLS.take(slice(9, None))
ALL = every_pair(20, 15)
BOX = {"lam": 0.1, "k": 2, "a": 0.05, "rank": None, "pattern": 0}


@pytest.fixture(scope="module")
def s3_server(tmp_path_factory):
    if not which("weed"):
        pytest.skip("SeaweedFS is not installed")
    parts = [
        f"{part}.port{end}" for part in ("master", "volume", "filer", "s3") for end in ("", ".grpc")
    ]
    sockets = {part: socket.create_server(("127.0.0.1", 0)) for part in parts}
    ports = {part: one.getsockname()[1] for part, one in sockets.items()}
    for one in sockets.values():
        one.close()
    keys = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test"}
    command = [
        *("weed", "server", "-s3", f"-dir={tmp_path_factory.mktemp('s3')}"),
        *(f"-{name}=127.0.0.1" for name in ("ip", "ip.bind", "s3.ip.bind")),
        *(f"-{part}={port}" for part, port in ports.items()),
        *("-s3.port.iceberg=0", "-master.telemetry=false"),
        *("-master.volumeSizeLimitMB=64", "-volume.max=0"),
    ]
    with subprocess.Popen(command, env=os.environ | keys, stderr=subprocess.DEVNULL) as server:
        yield keys | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}"}
        server.kill()


@pytest.fixture(params=["disk", pytest.param("s3", marks=pytest.mark.slow)])
def home(request, own_folder, monkeypatch):
    """A folder, or a prefix in a bucket."""
    if request.param == "disk":
        yield "home"
        return
    from s3fs import S3FileSystem

    for name, value in request.getfixturevalue("s3_server").items():
        monkeypatch.setenv(name, value)
    S3FileSystem.clear_instance_cache()

    def has_bucket():
        try:
            S3FileSystem().makedirs("bucket", exist_ok=True)
            return S3FileSystem().pipe_file("bucket/probe", b"1")
        except Exception:  # the server is still starting
            return False

    wait_until(has_bucket)
    yield f"s3://bucket/{uuid4().hex}"
    S3FileSystem.clear_instance_cache()


def count_files(place, ending):
    disk, folder = fsspec.url_to_fs(place, use_listings_cache=False)
    return sum(file.endswith(ending) for file in disk.find(folder))


def fitted(home, stored, settings=FIXED):
    if stored:
        ingest(CELLS, f"{home}/cells.zarr", None)
    return MatrixCompletion(**settings).fit(
        *([f"{home}/cells.zarr"] if stored else (PAIRS, VALUES))
    )


@pytest.mark.parametrize("stored", [False, True])
def test_the_second_of_two_updates_is_refused_until_it_starts_from_the_first(home, stored):
    path = f"{home}/model"
    fitted(home, stored).save(path)
    one, other = load(path), load(path)
    one.partial_fit([[100, 1]], [4]).save(path)
    with pytest.raises(StorageError, match="another writer has replaced"):
        other.partial_fit([[101, 1]], [2]).save(path)
    one.partial_fit([[102, 1]], [3]).save(path)
    load(path).partial_fit([[101, 1]], [2]).save(path)
    assert load(path).row_ids_[-3:].tolist() == [100, 101, 102]
    other.save(path, overwrite=True)
    assert load(path).row_ids_[-2:].tolist() == [19, 101]


@pytest.mark.parametrize("method", ["partial_fit", "add_tasks"])
def test_added_examples_are_not_lost_either(method):
    X, y, task, _ = related_tasks()
    X = pd.DataFrame(X, columns=list("abcd")).assign(kind=np.where(np.arange(len(y)) % 2, "p", "q"))

    def fit(lines):
        return MultitaskRegressor(lam=1, k=1, a=0.1).fit(X.loc[lines], y[lines], task[lines])

    fit(task < 4).save("model")
    one, other = (
        getattr(load("model"), method)(X[task == t], y[task == t], task[task == t]) for t in (4, 5)
    )
    one.save("model")
    with pytest.raises(StorageError, match="another writer has replaced"):
        other.save("model")
    load("model").save("model")
    with pytest.raises(StorageError, match="lack 8 of"):
        fit(task != 4).save("model")
    fit(np.arange(len(y))[::-1]).save("model")


def test_an_update_does_not_undo_a_newer_fit():
    fitted(".", False).save("model")
    earlier, stale = load("model"), load("model").partial_fit([[100, 1]], [4])
    MatrixCompletion(**FIXED).fit(PAIRS, -VALUES).save("model")
    with pytest.raises(StorageError, match="another writer has replaced"):
        stale.save("model")
    earlier.save("model")  # going back loses no update


def test_of_writers_that_publish_at_one_moment_one_succeeds(home, monkeypatch):
    path = f"{home}/model"
    fitted(home, False).save(path)
    models = [load(path).partial_fit([[100 + i, 1]], [4]) for i in range(3)]
    together, swap = Barrier(len(models)), archive.compare_and_swap

    def swap_together(*arguments):
        together.wait(60)
        return swap(*arguments)

    monkeypatch.setattr(archive, "compare_and_swap", swap_together)
    with ThreadPoolExecutor(len(models)) as pool:
        errors = [f.exception() for f in [pool.submit(model.save, path) for model in models]]
    assert sum("another writer" in str(error) for error in errors) == 2
    assert load(path).row_ids_[-1] == 100 + errors.index(None)
    assert count_files(path, "rows/offsets/zarr.json") == 1


@pytest.mark.slow
@pytest.mark.parametrize("home", ["s3"], indirect=True)
@pytest.mark.parametrize("before", [None, b"old"])
def test_the_server_refuses_a_write_whose_condition_fails_at_the_last_moment(
    home, monkeypatch, before
):
    from boxnorm.storage import atomic

    file, read = located(f"{home}/file"), atomic.read_whole
    if before:
        file.write_bytes(before)

    def read_and_be_overtaken(file):
        found = read(file)
        file.write_bytes(b"theirs")
        return found

    monkeypatch.setattr(atomic, "read_whole", read_and_be_overtaken)
    assert not atomic.compare_and_swap(file, before, b"ours")
    assert read(file) == b"theirs"


def test_two_first_writers_of_a_store_both_leave_their_version(home):
    path = f"{home}/store"
    with archive.writing(path, "store") as writer:
        writer.write("late", np.arange(3))
        ingest(CELLS, path, None)
    assert archive.Archive.open(path, "store").read("late").tolist() == [0, 1, 2]
    (earlier,) = archive.earlier_versions(located(path))
    assert len(earlier.read("row_ids")) == 20


def test_a_reader_that_is_overtaken_gets_the_newer_model_whole(home, monkeypatch):
    path = f"{home}/model"
    model = fitted(home, False, BOX)
    model.save(path)
    model.partial_fit([[100, 1]], [4])
    read = arrays.ArrayRef.read

    def overtaken(ref):
        if ref.name == "spectrum":
            monkeypatch.setattr(arrays.ArrayRef, "read", read)
            model.save(path)
        return read(ref)

    monkeypatch.setattr(arrays.ArrayRef, "read", overtaken)
    assert np.array_equal(load(path).predict(ALL), model.predict(ALL))


@pytest.mark.parametrize("stored", [False, True])
def test_a_fit_replaces_updates_only_if_its_data_hold_them(stored):
    fitted(".", stored).save("model")
    load("model").partial_fit([[100, 1], [101, 1]], [1 / 3, 9]).save("model")
    load("model").partial_fit([[101, 1], PAIRS[-1]], [2, 7]).save("model")

    def refit(values):  # without the oldest cells, which no update brought
        pairs = np.vstack([PAIRS[9:], [[100, 1], [101, 1]]])
        return MatrixCompletion(**FIXED).fit(pairs, [*VALUES[9:-1], *values])

    for model, lacking in [
        (fitted(".", stored), 3),
        (refit([VALUES[-1], 1 / 3, 2]), 1),
        (Imputer(lam=1).fit(np.random.default_rng(0).random((9, 3))), 3),
    ]:
        with pytest.raises(StorageError, match=f"lack {lacking} of .*overwrite"):
            model.save("model")
    assert load("model").n_observed_ == len(VALUES) + 2
    refit([7, 0.33333333333, 2]).save("model")
    assert load("model").n_observed_ == len(VALUES) - 7


def test_a_store_keeps_the_version_of_a_model_until_it_is_pruned(home):
    path, store = f"{home}/model", f"{home}/cells.zarr"
    running = fitted(home, True, BOX)
    running.save(path)
    expected = load(path).predict(ALL), load(path).recommend()
    for cells in (FEWER, FEWER.take(slice(9, None))):
        ingest(cells, store, None)
    assert len(open_store(store).cells()) == len(CELLS) - 18
    for model in (running, load(path)):
        assert np.array_equal(model.predict(ALL), expected[0])
        assert model.recommend().equals(expected[1])
    load(path).partial_fit([[100, 1]], [4]).save(path)
    assert load(path).n_observed_ == len(CELLS) + 1

    freed = prune(store)
    assert (freed["n_removed"], freed["bytes"] > 2000) == (2, True)
    assert count_files(store, "row_ids/zarr.json") == 1
    assert len(open_store(store).cells()) == len(CELLS) - 18
    with pytest.raises(StorageError, match="has not kept that version"):
        load(path).predict(ALL)


def test_a_model_finds_its_store_when_they_are_moved_together(home):
    expected = fitted(f"{home}/a/data", True, BOX)
    expected.save(f"{home}/a/models/one")
    expected = expected.predict(ALL)
    old, new = located(f"{home}/a"), located(f"{home}/b")
    if home == "home":
        old.rename(new)
    else:
        for file in old.fs.find(old.path):
            old.fs.pipe_file(file.replace(old.path, new.path), old.fs.cat_file(file))
        old.fs.rm(old.fs.find(old.path))
    ingest(FEWER, f"{home}/a/data/cells.zarr", None)
    assert np.array_equal(load(f"{home}/b/models/one").predict(ALL), expected)


def test_a_model_that_is_moved_alone_passes_over_another_store_of_the_same_name():
    model = fitted("a", True, BOX)
    model.save("a/model")
    ingest(FEWER, "b/cells.zarr", None)
    Path("a/model").rename("b/model")
    assert np.array_equal(load("b/model").predict(ALL), model.predict(ALL))


@pytest.mark.parametrize(("folders", "files"), [(0o700, 0o600), (0o2770, 0o660)])
@pytest.mark.parametrize("name", ["model", "cells.zarr"])
def test_permissions_are_kept_and_no_draft_lies_outside(name, folders, files, monkeypatch):
    model = fitted(".", True)
    model.save("model")
    group = 4321 if os.geteuid() == 0 else os.getegid()
    for path in (Path(name), *Path(name).rglob("*")):
        os.chown(path, -1, group)
        path.chmod(folders if path.is_dir() else files)
    write, outside = archive.write_array, set()

    def watched(*arguments):
        outside.update(path.name for path in Path().iterdir())
        return write(*arguments)

    monkeypatch.setattr(archive, "write_array", watched)
    model.save(name) if name == "model" else ingest(FEWER, name, None)
    assert outside == {"model", "cells.zarr"}
    for path in (Path(name), *Path(name).rglob("*")):
        found = stat.S_IMODE(path.stat().st_mode), path.stat().st_gid
        assert found == (folders if path.is_dir() else files, group), path


def test_dask_tells_apart_two_models_with_the_same_parameters():
    from dask.tokenize import tokenize

    one, other = (MatrixCompletion(**FIXED).fit(PAIRS, sign * VALUES) for sign in (1, -1))
    assert tokenize(one) == tokenize(one) != tokenize(other)


@pytest.mark.slow
@pytest.mark.parametrize("stored", [False, True])
def test_a_model_fitted_on_a_cluster_can_be_sent_pickled_and_cloned(client, stored):
    import dask.dataframe as dd

    model = fitted(".", stored, BOX | {"client": client})
    model.save("model")
    frame = pd.DataFrame(ALL)
    for one in (model, load("model"), load("model").set_params(client=client)):
        partitions = dd.from_pandas(frame, npartitions=2)
        lazy = partitions.map_partitions(
            lambda part, m: pd.Series(m.predict(part)), one, meta=(None, float)
        )
        assert np.array_equal(lazy.compute(scheduler=client), model.predict(ALL))
        lazy = partitions.map_partitions(one.predict, meta=np.zeros(0))
        assert np.array_equal(lazy.compute(scheduler=client), model.predict(ALL))
        assert pickle.loads(pickle.dumps(one)).recommend().equals(model.recommend())
        assert clone(one).get_params() == one.get_params()
    assert model.client is clone(model).client is client
