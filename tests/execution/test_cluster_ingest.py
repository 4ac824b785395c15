"""A cluster writes the store that one machine writes, and says the same about its input."""

import json
import logging
import os
import shutil
import signal
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from distributed import WorkerPlugin, worker_client

import boxnorm
from array_samples import labelled, with_holes, write_array, write_group
from boxnorm import BoxnormError, InputError, MatrixCompletion
from boxnorm.execution.dask import ingest as on_cluster
from boxnorm.execution.dask.connect import local_cluster
from boxnorm.storage.store import open_store
from fitting.test_keeping import home, s3_server  # noqa: F401
from samples import FIXED

slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(on_cluster, "PIECE_LINES", 300)


def ratings(users=90, items=12, lines=1200):
    """Most cells repeat, with other values, so the order of the lines shows in the fingerprint."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"user": rng.integers(users, size=lines)})
    table["item"] = [f"i{n}" for n in rng.integers(items, size=lines)]
    table["rating"] = np.where(table.index < 700, rng.integers(5, size=lines), rng.random(lines))
    table.loc[300:620, "rating"] = np.nan  # a whole piece
    table["w"] = rng.integers(3, size=lines)
    return table.assign(day=pd.Timestamp("2024-01-01") + pd.to_timedelta(table.index % 99, "D"))


def outcome(caplog, source, store, client, **options):
    """The counts, the blocks' edges and the names of the ids, or the error; and the remarks."""
    caplog.clear()
    shutil.rmtree(store, ignore_errors=True)
    with caplog.at_level(logging.INFO, "boxnorm"):
        try:
            counts = boxnorm.ingest(source, store, client, 200, **options)
        except BoxnormError as error:
            assert not [path for path in Path().iterdir() if store in path.name]
            return str(error), None
    data, own = open_store(store), [r for r in caplog.records if r.name == "boxnorm"]
    counts |= {"edges": data.edges.tolist(), "names": (data.row_ids.name, data.col_ids.name)}
    return counts, {record.getMessage() for record in own}


@pytest.fixture
def both(client, caplog, monkeypatch):
    """Ingests here, and then on the cluster while this process can read no line and no block."""

    def compared(source, **options):
        here = outcome(caplog, source, "local", None, **options)
        with monkeypatch.context() as patch:
            patch.setattr(dd.DataFrame, "compute", None)
            patch.setattr("boxnorm.io.table_reader.TableReader.batches", None)
            patch.setattr("boxnorm.storage.store.upcast", None)
            patch.setattr("boxnorm.storage.external_sort.Spill.add", None)
            assert outcome(caplog, source, "cluster", client, **options) == here
        return here

    return compared


def test_files_of_several_kinds_with_weights_and_times(both):
    table = ratings()
    table[:700].to_csv("a.csv", index=False)
    table[700:800].to_csv("b.csv.gz", sep=";", decimal=",", index=False)
    table[800:].set_index("user").to_parquet("c.parquet", row_group_size=150)
    files = ["a.csv", "b.csv.gz", "c.parquet"]
    counts, remarks = both(files, weight_column="w", time_column="day")
    assert counts["n_repeats"] > 100 and counts["n_blocks"] > 2
    assert "321 of 1,200 lines have no value, and count as missing" in remarks


@slow
def test_partitioned_parquet_with_more_columns_than_rows(both):
    table = ratings(12, 90).drop(columns=["w", "day"])
    table.loc[[900, 1100], "item"] = None
    table.to_parquet("parts", partition_cols=["user"])
    counts, remarks = both("parts")
    assert counts["n_cols"] > counts["n_rows"] == 12
    assert any("2 of 1,200 lines lack an id" in remark for remark in remarks)


@slow
def test_ids_that_pandas_only_noted_as_a_range(both):
    table = ratings().drop(columns=["user", "day"]).rename_axis("user")
    table.to_parquet("a.parquet", row_group_size=250)
    counts, remarks = both("a.parquet")
    assert counts["n_rows"] == 1200
    assert any("every row id occurs just once" in remark for remark in remarks)


def lines(value, count=2000, mark=","):
    return "".join(f"{n % 70}{mark}{n % 9}{mark}{value or n % 5}\n" for n in range(count))


VARIED, SEMI = lines(None), lines(None, mark=";")
TEXTS = {  # and what comes of each
    "line 2001: 'x' is not a number": VARIED + "1,2,x\n" + VARIED + "1,2,y\n",
    "line 2003: 2 fields": VARIED + "\n\n1,2\n" + VARIED,
    "line 2001: this looks like a line of totals": VARIED + "Total,2,3\n" + ",,\n" * 4000,
    "line 2002: the row id is missing; 2 of": VARIED + "\n,2,3\n" + VARIED + "4,,3\n",
    "is that the right column": VARIED + ",2,3\n" * 2001,
    "'n_rows': 71": VARIED + '"a' + "\n1,2,3" * 2000 + '",2,3\n' + VARIED,
    "line 4002: '2.5' has '.' where ','": SEMI + "1;2;2,5\n" + SEMI + "1;2;2.5\n",
    "line 2001: '1,234' may have a decimal mark": SEMI + "1;2;1,234\n" + SEMI + "1;2;2,234\n",
    "'n_observed': 4002": SEMI + "1;2;1,234.5\n" + SEMI + "1;2;2,234\n",
    "is not UTF-8": VARIED * 3 + "\xe9,2,3\n",
    "every value of a.csv is 1": lines(1),
    "'implicit': False": lines(1) + "1,2,3\n",
    "line 2001: 'z' is not": lines(1) + "1,2,z\n",
    "has 2 columns, so it is taken for clicks": "".join(f"{n % 70},{n}\n" for n in range(2000)),
    "holds no values": lines("NA"),
    "is empty": "",
}


@slow
@pytest.mark.parametrize(("words", "text"), TEXTS.items(), ids=range(len(TEXTS)))
def test_a_file_in_pieces_is_read_as_from_top_to_bottom(both, words, text):
    Path("a.csv").write_text(text, "latin-1")
    assert words in str(both("a.csv"))


@slow
def test_an_id_that_spells_total_may_end_a_piece(both):
    table = pd.DataFrame({"user": "total", "item": range(900), "rating": range(900)})
    table.loc[899, "user"] = "ann"
    table.to_parquet("a.parquet", row_group_size=300)
    assert both("a.parquet")[0]["n_rows"] == 2


@slow
def test_a_dask_frame(both, client):
    table = ratings()
    frame = dd.from_pandas(table, npartitions=7)
    late = frame.map_partitions(lambda part: part[part.index >= 200])  # an empty first partition
    assert both(late, weight_column="w", time_column="day")[0]["n_repeats"]
    assert both(frame[["user", "item"]])[0]["implicit"]
    with pytest.raises(InputError, match="would be ignored"):
        boxnorm.ingest(frame, "other", client, encoding="cp1252")


@slow
def test_a_fault_in_a_dask_frame_has_its_row_in_the_whole(both):
    table = ratings()
    table.loc[1000, "rating"] = np.inf
    error = both(dd.from_pandas(table, npartitions=7))[0]
    assert error == "the frame, column 'rating', row 1001: 'inf' is infinite"


@slow
@pytest.mark.parametrize("is_lazy", [False, True], ids=["zarr", "dask"])
def test_an_array_whose_chunks_are_not_blocks(both, is_lazy):
    variable = labelled(with_holes(120, 40))
    variable[:30] = np.nan
    write_group("g.zarr", variable, {"chunks": (60, 20)})
    assert both(variable.T.chunk(30) if is_lazy else "g.zarr")[0]["n_observed"] == variable.count()
    assert open_store("cluster").form.name == "rain"


@slow
def test_the_command_and_a_task_of_the_cluster(client, run):
    ratings().to_csv("a.csv", index=False)
    here, there = boxnorm.ingest("a.csv", "local"), ("--scheduler", client.scheduler.address)
    out = run("ingest", "a.csv", "command", "--json", *there)[1]
    assert json.loads(out) == here | {"store": "command"}
    assert "there is no file" in run("ingest", "b.csv", "command", *there)[2]
    assert "only long tables" in run("ingest", "a.csv", "command", "--wide", *there)[2]

    def job(folder):
        with worker_client() as inner:
            return boxnorm.ingest(folder / "a.csv", folder / "job", inner)

    assert client.submit(job, Path.cwd()).result() == here


@slow
def test_a_failed_block_leaves_the_earlier_store_alone(client):
    ratings().to_csv("a.csv", index=False)
    before = boxnorm.ingest("a.csv", "store")
    files = sorted(Path().rglob("*"))

    def break_block_one(is_broken):
        import time

        from boxnorm.storage import store

        def failing(writer, number, block):
            if number == 0:
                raise boxnorm.StorageError("the disk is full")
            time.sleep(0.3)  # so that others are being written at the failure
            failing.real(writer, number, block)

        failing.real = getattr(store.write_block, "real", store.write_block)
        store.write_block = failing if is_broken else failing.real

    client.run(break_block_one, True)
    try:
        with pytest.raises(boxnorm.StorageError, match="the disk is full"):
            boxnorm.ingest("a.csv", "store", client, 100)
    finally:
        client.run(break_block_one, False)
    assert not any(client.run(lambda dask_worker: len(dask_worker.state.executing)).values())
    assert sorted(Path().rglob("*")) == files
    assert open_store("store").fingerprint() == before["fingerprint"]


def kill_at(client, *names):
    """The first worker to begin a task of each name, after it has done another one, is killed.

    Returns files that appear when that happens.
    """
    marks = {name: Path(f"killed-at-{name}").absolute() for name in names}

    class Killer(WorkerPlugin):
        def setup(self, worker):
            self.done = set()

        def transition(self, key, start, finish, **_):
            for name in (name for name in marks if name in str(key)):
                if finish == "executing" and name in self.done:
                    try:
                        marks[name].touch(exist_ok=False)
                    except FileExistsError:
                        return
                    os.kill(os.getpid(), signal.SIGKILL)
                if start == "executing":
                    self.done.add(name)

    client.register_plugin(Killer(), name="killer")
    return marks.values()


@slow
def test_a_killed_worker_changes_nothing(home, run):  # noqa: F811
    """Of tables in and arrays in and out on disk, and of tables at a URL."""
    table, stored = ratings(lines=3000), {"block_cells": 200}
    if home == "home":
        Path("home/parts").mkdir(parents=True)
    for n in range(3):
        table[1000 * n :][:1000].to_parquet(f"{home}/parts/{n}.parquet", row_group_size=300)
    table[:500].to_csv(f"{home}/more.csv", index=False)
    files = [f"{home}/parts", f"{home}/more.csv"]
    with local_cluster(2) as client:
        stages = ("read-piece", "shuffle-transfer") if home == "home" else ("write-block",)
        marks = kill_at(client, *stages)
        hurt = boxnorm.ingest(files, f"{home}/hurt", client, **stored)
        assert all(map(Path.exists, marks))
        assert hurt == boxnorm.ingest(files, "whole", **stored)
        assert len(open_store(f"{home}/hurt").cells()) == hurt["n_observed"]
        if home != "home":
            return

        matrix = with_holes(600, 40)
        write_array("m.zarr", matrix)
        whole = boxnorm.ingest("m.zarr", "whole-array", block_cells=1000)
        marks = kill_at(client, "load-and-write")
        assert boxnorm.ingest("m.zarr", "hurt-array", client, 1000) == whole
        assert all(map(Path.exists, marks))

        model = MatrixCompletion(**FIXED).fit(labelled(matrix).chunk(20))
        model.save("model")
        marks = kill_at(client, "boxnorm-write")
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("boxnorm.completion.whole_matrix.CHUNK_CELLS", 2000)
            there = "--scheduler", client.scheduler.address
            assert run("complete", "model", "--out", "full.zarr", *there)[0] == 0
        assert all(map(Path.exists, marks))
        np.testing.assert_allclose(xr.open_zarr("full.zarr").rain, model.complete(), atol=1e-5)
