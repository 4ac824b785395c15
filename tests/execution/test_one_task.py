"""A small fit on a cluster is one task, and is heard and saved like any other."""

import os
import signal

import numpy as np
import pytest
from dask.utils import key_split
from distributed import get_task_stream

from boxnorm import InputError, MatrixCompletion, Recommender, load
from boxnorm.data.cells import Cells
from boxnorm.execution import open_executor
from boxnorm.execution.dask.connect import local_cluster
from boxnorm.fitting.driver import fit_model
from boxnorm.fitting.listeners import Listener
from boxnorm.fitting.problem import Inputs
from boxnorm.settings import CompletionSettings
from boxnorm.storage.store import StoredBlock, ingest
from samples import FIXED, planted, wait_until

PAIRS, VALUES = planted(120, 80)
SEARCHED = FIXED | {"lam": [6.0, 3.0, 1.0], "cv": 0.2}


@pytest.fixture(autouse=True)
def usual_limit(monkeypatch):
    monkeypatch.delenv("BOXNORM_ONE_TASK_CELLS")


class Heard(Listener):
    def __init__(self):
        self.starts, self.trials, self.rounds, self.progress = 0, [], [], None

    def on_start(self):
        self.starts += 1

    def on_trial(self, trial):
        self.trials.append(trial)

    def on_round(self, record):
        self.rounds.append(record)

    def on_progress(self, progress):
        self.progress = progress


def test_listeners_hear_every_record_and_warning(client, caplog):
    cells, heard = Cells.from_ids(*np.vstack([PAIRS, PAIRS[:1]]).T, [*VALUES, 1.0]), Heard()
    fit = fit_model(CompletionSettings.parse(SEARCHED | {"client": client}), Inputs(cells), [heard])
    assert (heard.starts, heard.trials, heard.rounds) == (1, fit.trials, fit.rounds)
    assert len(heard.trials) > 1 and list(heard.progress.rounds) == fit.rounds
    assert caplog.text.count("1 of the training measurements repeat a cell") == 1


@pytest.mark.slow
def test_a_store_is_read_and_fitted_by_one_task(client, monkeypatch):
    ingest(Cells.from_ids(*PAIRS.T, VALUES), "cells.zarr", 1000)
    local = MatrixCompletion(**SEARCHED, n_jobs=2).fit("cells.zarr")
    with monkeypatch.context() as patch, get_task_stream(client) as stream:
        patch.setattr(StoredBlock, "load", lambda _: pytest.fail("the driver read a block"))
        remote = MatrixCompletion(**SEARCHED, client=client).fit("cells.zarr")
    names = {key_split(task["key"]) for task in stream.data}
    assert names == {"boxnorm-hold-at-most", "boxnorm-whole-fit"}
    remote.save("model")
    assert load("model").predict(PAIRS) == pytest.approx(local.predict(PAIRS), abs=0.01)
    assert len(Recommender(client=client).fit(PAIRS).recommend([PAIRS[0, 0]], n=3)) == 3


def test_an_error_in_the_task_is_raised_here(client):
    cells = Cells.from_ids(*PAIRS.T, VALUES)
    with pytest.raises(InputError, match="test on cells that the model was not fitted to"):
        fit_model(CompletionSettings.parse(FIXED | {"client": client}), Inputs(cells, test=cells))


def test_what_is_small_depends_on_the_machines_and_their_memory(client):
    with open_executor(client) as cluster:
        pool = cluster.workers
        pool.memory_limits = dict.fromkeys(pool.threads, 100e9)
        assert cluster.cells_for_one_task == 8_000_000
        pool.hosts = {address: address for address in pool.threads}
        assert cluster.cells_for_one_task == 2_400_000
        pool.memory_limits = dict.fromkeys(pool.threads, 500e6)
        assert cluster.cells_for_one_task <= 0


@pytest.mark.slow
def test_the_others_go_on_if_its_worker_is_killed(tmp_path):
    cells, asked = Cells.from_ids(*PAIRS.T, VALUES), SEARCHED

    def stall_after_two_trials():
        import time

        from boxnorm.fitting.one_task import Sender

        def on_trial(self, trial, usual=Sender.on_trial):
            usual(self, trial)
            if trial.index == 1:
                (folder / str(os.getpid())).touch()
                time.sleep(600)

        Sender.on_trial = on_trial

    class Killer(Heard):
        def on_trial(self, trial):
            super().on_trial(trial)
            if trial.index == 1:
                os.kill(int(wait_until(lambda: list(folder.iterdir()))[0].name), signal.SIGKILL)

    (folder := tmp_path / "stalled").mkdir()
    with local_cluster(2) as client:
        client.run(stall_after_two_trials)
        settings, heard = CompletionSettings.parse(asked | {"client": client}), Killer()
        hurt = fit_model(settings, Inputs(cells), [heard])
    whole = fit_model(CompletionSettings.parse(asked), Inputs(cells))
    assert (heard.starts, heard.trials, heard.rounds) == (1, hurt.trials, hurt.rounds)
    assert hurt.facts["objective"] == pytest.approx(whole.facts["objective"], rel=2e-3)
