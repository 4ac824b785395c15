import os
import signal
import socket
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest
import requests
from dask.utils import key_split
from distributed import get_task_stream
from hypothesis import given
from hypothesis import strategies as st

from boxnorm import ClusterError, MatrixCompletion, StorageError
from boxnorm.data.cells import Cells
from boxnorm.execution.dask.connect import local_cluster
from boxnorm.execution.dask.node_checks import source_hash
from boxnorm.execution.dask.worker_pool import WorkerPool, assign_blocks
from boxnorm.fitting.driver import fit_model
from boxnorm.fitting.listeners import Listener
from boxnorm.fitting.problem import Inputs
from boxnorm.settings import CompletionSettings
from boxnorm.storage.store import ingest, open_store
from samples import FIXED, planted


def predictions(fit):
    rows, cols = fit.model.rows, fit.model.cols
    return rows.offsets[:, None] + rows.factor * fit.model.spectrum @ cols.factor.T


def test_a_local_cluster_listens_on_loopback_alone(client):
    processes = [psutil.Process(), *map(psutil.Process, client.run(os.getpid).values())]
    sockets = [
        s for process in processes for s in process.net_connections() if s.status == "LISTEN"
    ]
    assert {s.laddr.ip for s in sockets} == {"127.0.0.1"}


@pytest.mark.slow
def test_the_dashboard_serves_its_own_pages_alone_and_names_our_tasks(client):
    assert "bokeh" in requests.get(client.dashboard_link).text
    with get_task_stream(client) as stream:
        MatrixCompletion(**FIXED, client=client).fit(*planted())
    assert "boxnorm-statistics-of" in {key_split(task["key"]) for task in stream.data}

    def upgraded(origin):
        headers = {"Connection": "Upgrade", "Upgrade": "websocket", "Origin": origin}
        headers |= {"Sec-WebSocket-Key": "A" * 22 + "==", "Sec-WebSocket-Version": "13"}
        with requests.get(f"{client.dashboard_link}/ws", headers=headers, stream=True) as answer:
            return answer.status_code

    assert upgraded(client.dashboard_link.removesuffix("/status")) == 101
    assert upgraded("http://elsewhere.test") == 403


@pytest.mark.slow
def test_an_unreachable_scheduler_is_named():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(ClusterError, match=f"cannot reach a Dask scheduler at {address}"):
            MatrixCompletion(**FIXED, client=address).fit(*planted())


@pytest.mark.slow
@pytest.mark.parametrize("lam", [3.0, [6.0, 3.0, 1.0]], ids=["solving", "searching"])
def test_a_fit_outlives_a_killed_worker(lam):
    pairs, values = planted(300, 200)
    ingest(Cells.from_ids(*pairs.T, values), "cells.zarr", 4000)
    inputs, asked = Inputs(open_store("cells.zarr"), test=0.1), FIXED | {"lam": lam, "cv": 0.2}
    with local_cluster(2) as client:
        victims = list(client.run(os.getpid).values())[:1]

        class Killer(Listener):
            def on_trial(self, record):
                if record.index == 1 and victims:
                    os.kill(victims.pop(), signal.SIGKILL)

            on_round = on_trial

        hurt = fit_model(CompletionSettings.parse(asked | {"client": client}), inputs, [Killer()])
    whole = fit_model(CompletionSettings.parse(asked), inputs)
    assert not victims
    assert hurt.facts["stop_reason"] == "gap"
    assert hurt.facts["objective"] == pytest.approx(whole.facts["objective"], rel=1e-3)
    assert predictions(hurt) == pytest.approx(predictions(whole), abs=0.1)


def test_blocks_follow_threads_and_mostly_stay_where_they_are():
    two = assign_blocks(8, {"a": 1, "b": 1}, {})
    assert two == {"a": [0, 1, 2, 3], "b": [4, 5, 6, 7]}
    assert assign_blocks(8, {"a": 1, "b": 1, "c": 2}, two) == {
        "a": [0, 1],
        "c": [2, 3, 4, 5],
        "b": [6, 7],
    }
    assert assign_blocks(8, {"b": 1, "c": 1}, two) == {"c": two["a"], "b": two["b"]}
    assert assign_blocks(1, {"a": 1, "b": 1}, {"b": [0]}) == {"b": [0]}


pools = st.dictionaries(st.sampled_from("abcdef"), st.integers(1, 4), min_size=1)


@given(st.lists(st.tuples(st.integers(1, 30), pools)))
def test_the_workers_hold_the_blocks_in_order_whoever_comes_and_goes(changes):
    assignment = {}
    for n_blocks, threads in changes:
        assignment = assign_blocks(n_blocks, threads, assignment)
        assert [block for blocks in assignment.values() for block in blocks] == list(
            range(n_blocks)
        )
        assert assignment.keys() <= threads.keys() and all(assignment.values())


def test_another_version_on_a_worker_is_named(client):
    def pretend(version):
        from boxnorm import version as module

        module.__version__, version = version, module.__version__
        return version

    odd = sorted(client.nthreads())[1]
    real = client.run(pretend, "0.0.1", workers=[odd])[odd]
    try:
        with pytest.raises(ClusterError, match=f"worker {odd} on .* has boxnorm 0.0.1"):
            MatrixCompletion(**FIXED, client=client).fit(*planted())
    finally:
        client.run(pretend, real, workers=[odd])


@pytest.mark.slow
def test_blocks_move_to_a_worker_that_joins_and_nothing_is_lost():
    pairs, values = planted(300, 200)
    ingest(Cells.from_ids(*pairs.T, values), "cells.zarr", 3000)
    inputs, asked, held = Inputs(open_store("cells.zarr")), FIXED | {"tol": 1e-5}, []

    def blocks_held(dask_worker):
        from boxnorm.execution.dask.worker import block_cache_of

        handles = [
            h for s in block_cache_of(dask_worker).sessions.values() for h in s.handles.values()
        ]
        return {block for handle in handles for block in handle.shards}

    with local_cluster(2) as client:

        class Joiner(Listener):
            def on_round(self, record):
                if record.index == 1:
                    client.cluster.scale(3)
                    client.wait_for_workers(3)
                    time.sleep(1)
                held.append(sorted(map(len, client.run(blocks_held).values())))

        moved = fit_model(CompletionSettings.parse(asked | {"client": client}), inputs, [Joiner()])
    whole = fit_model(CompletionSettings.parse(asked), inputs)
    assert (held[0], held[-1]) == ([4, 5], [3, 3, 3])
    objectives = [[record.objective for record in fit.rounds] for fit in (moved, whole)]
    assert objectives[0] == pytest.approx(objectives[1], rel=1e-9)
    assert predictions(moved) == pytest.approx(predictions(whole), abs=1e-4)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::boxnorm.ConvergenceWarning")
def test_a_store_larger_than_the_workers_memory_is_fitted():
    rng = np.random.default_rng(0)
    rows, cols = np.divmod(np.flatnonzero(rng.random(30_000_000, np.float32) < 0.6), 2000)
    values = rng.standard_normal(15_000)[rows] * rng.standard_normal(2000)[cols]
    ingest(Cells.from_ids(rows, cols, values + rng.normal(0, 0.1, len(rows))), "big.zarr", 500_000)
    settings = {"lam": 1e-3, "k": 1, "a": 1e-4, "rank": 1, "pattern": 0, "tol": 9e-5, "max_iter": 2}
    expected = MatrixCompletion(**settings).fit("big.zarr")
    with local_cluster(1, memory="600MB") as client:  # the solver's arrays take 650 MB
        before = client.run(os.getpid)
        model = MatrixCompletion(**settings, client=client).fit("big.zarr")
        assert client.run(os.getpid) == before
    assert model.objective_ == pytest.approx(expected.objective_, rel=1e-9)


@pytest.mark.slow
def test_many_workers_add_up_in_a_tree(monkeypatch, tmp_path):
    monkeypatch.setattr("boxnorm.execution.dask.executor.FAN", 2)
    pairs, values = planted()
    ingest(Cells.from_ids(*pairs.T, values), "cells.zarr", 150)
    settings = FIXED | {"tol": 1e-5}
    with local_cluster(3) as client:
        model = MatrixCompletion(**settings, client=client).fit("cells.zarr")
        fetched = client.run(lambda dask_worker: dask_worker.state.transfer_incoming_count_total)
        (tmp_path / "cells.zarr/blocks/7/values/c/0").rename("aside")
        with pytest.raises(StorageError, match="blocks/7/values is damaged"):
            MatrixCompletion(**settings, client=client).fit("cells.zarr")
    (tmp_path / "aside").rename("cells.zarr/blocks/7/values/c/0")
    assert sum(fetched.values()) > 0
    expected = MatrixCompletion(**settings).fit("cells.zarr")
    assert model.objective_ == pytest.approx(expected.objective_, rel=1e-9)


@contextmanager
def another_python(run):
    """The node that `run` reaches reports Python 3.9, and counts the code that it is sent."""

    def disguise(dask_worker=None, dask_scheduler=None):
        node = dask_worker or dask_scheduler
        name = "run_function" if "run_function" in node.handlers else "run"
        node.real_handlers, node.code_received = dict(node.handlers), 0
        versions = node.versions()
        versions["packages"]["python"] = "3.9.18.final.0"

        async def counted(comm, **message):
            node.code_received += 1
            return await node.real_handlers[name](comm, **message)

        node.handlers |= {"versions": lambda packages=None: versions, name: counted}

    def restore(dask_worker=None, dask_scheduler=None):
        node = dask_worker or dask_scheduler
        node.handlers |= node.real_handlers
        assert node.code_received == 1  # this function alone

    run(disguise)
    try:
        yield
    finally:
        run(restore)


def test_a_scheduler_with_another_python_gets_no_code(client):
    refusal = pytest.raises(ClusterError, match=r"scheduler has Python 3\.9, and this machine")
    with another_python(client.run_on_scheduler), refusal:
        MatrixCompletion(**FIXED, client=client).fit(*planted())


def test_a_worker_with_another_python_gets_no_code_even_if_it_joins_late(client):
    even, odd = sorted(client.nthreads())
    pool = WorkerPool(client, ())
    del pool.threads[odd]  # as before it joined
    with another_python(lambda function: client.run(function, workers=[odd])):
        pool.poll()
        assert list(pool.threads) == [even]
        with pytest.raises(ClusterError, match=rf"worker {odd} has Python 3\.9"):
            MatrixCompletion(**FIXED, client=client).fit(*planted())


def test_builds_are_compared_by_every_file_of_the_package(monkeypatch):
    before, read = source_hash(), Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda f: b"" if f.name == "box.py" else read(f))
    assert source_hash.__wrapped__() != before
