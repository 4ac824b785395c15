import csv
import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from boxnorm import load
from samples import FIXED_FLAGS, planted, rmse, write_ratings

PAIRS, VALUES = planted()
QUIET = [*FIXED_FLAGS, "--no-tracking"]
PROMISED = "norm lam k a rank objective gap converged n_rows n_cols n_observed seconds run_id"


@pytest.fixture(autouse=True)
def ratings(own_folder):
    write_ratings("train.csv", PAIRS[50:], VALUES[50:])
    write_ratings("test.csv", PAIRS[:50], VALUES[:50])


def test_ingest_fit_predict(run):
    assert run("ingest", "train.csv", "train.zarr")[0] == 0
    status, out, _ = run(
        "fit", "train.zarr", "--test", "test.csv", "--out", "model", "--json", *QUIET
    )
    result = json.loads(out)
    assert status == 0
    assert result.keys() >= set(PROMISED.split())
    assert (result["n_observed"], result["converged"], result["run_id"]) == (
        len(VALUES) - 50,
        True,
        None,
    )
    assert not Path("mlflow.db").exists()

    status, out, err = run("predict", "model", "test.csv")
    header, *lines = csv.reader(out.splitlines())
    predictions = np.array([float(line[2]) for line in lines])
    assert header == ["row", "col", "prediction"]
    assert [[int(i), int(j)] for i, j, _ in lines] == PAIRS[:50].tolist()
    assert np.array_equal(predictions, load("model").predict(PAIRS[:50]))
    assert f"{result['n_test_unknown']} of 50 lines" in err
    assert result["test_rmse"] == pytest.approx(rmse(predictions, VALUES[:50]))
    assert result["test_nmae"] == pytest.approx(
        np.abs(predictions - VALUES[:50]).mean() / np.ptp(VALUES[50:])
    )


def test_predict_takes_the_columns_that_the_fit_took(run):
    run("ingest", "train.csv", "swapped.zarr", "--row-column", "item", "--col-column", "user")
    run("fit", "swapped.zarr", "--out", "model", *QUIET)
    predicted = json.loads(run("predict", "model", "train.csv", "--json")[1])
    assert predicted["prediction"] == load("model").predict(PAIRS[50:, ::-1]).tolist()


@pytest.mark.slow
def test_ctrl_c_with_workers_says_one_line():
    command = [
        sys.executable,
        "-m",
        "boxnorm",
        "fit",
        "train.csv",
        "--workers",
        "2",
        "--verbose",
        "--no-tracking",
    ]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        next(line for line in process.stderr if line.startswith("trial"))
        os.killpg(process.pid, signal.SIGINT)
        said = [line for line in process.stderr if not line.startswith("trial")]
    (job,) = Path("boxnorm-jobs").iterdir()
    line = f"boxnorm: interrupted; `boxnorm resume {job.name}` goes on from here\n"
    assert (process.returncode, said) == (130, [line])


def test_predict_gives_ids_back_as_they_came(run):
    ids = [["=1+1", 'a "b", c'], ["007", "Zoë"], ["7", "NA"]]
    with Path("odd.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(
            [["user", "item", "rating"], *([*p, n] for n, p in enumerate(ids))]
        )
    run("fit", "odd.csv", "--out", "model", *QUIET)
    _, *lines = csv.reader(run("predict", "model", "odd.csv")[1].splitlines())
    assert [line[:2] for line in lines] == [["'=1+1", ids[0][1]], *ids[1:]]  # but for a formula


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("fit nowhere.csv", "no file nowhere.csv"),
        ("fit empty.csv", "is empty"),
        ("fit words.csv", "line 2: 'good' is not a number"),
        ("fit train.csv --test words.csv", "not a number"),
        ("ingest infinite.csv out.zarr", "is infinite"),
        ("ingest train.csv test.csv", "is not a boxnorm store"),
        ("fit train.csv --k 0.5", "k must be"),
        ("fit train.csv --a 1", "a < b"),
        ("fit train.csv --holdout 1.5", "between 0 and 1"),
        ("fit train.csv --workers 0", "from 1 up"),
        ("fit train.csv --out .", "is not a boxnorm model"),
        ("fit train.csv --scheduler tcp://127.0.0.1:x", "cannot reach"),
        ("fit damaged.zarr", "is damaged"),
        ("fit .", "holds damaged.zarr beside its CSV files"),
        ("fit train.csv --kernel rbf", "for multitask data alone"),
        ("fit train.csv --task user", "both --task and --target"),
        ("fit train.csv --task user --target stars", "no column 'stars'"),
        ("fit train.csv --task user --target rating --rank 3", "for completion and clicks alone"),
        ("fit train.csv --task user --target rating --loss logistic", "2 to 100 values"),
        ("predict nowhere train.csv", "no model at nowhere"),
        ("sweep nowhere.toml", "no recipe"),
        ("report", "no runs"),
        ("ui", "no runs"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(arguments, cause, run):
    for name, text in {"empty": "", "words": "1,1,2\n1,2,good\n", "infinite": "1,1,inf\n"}.items():
        Path(f"{name}.csv").write_text(text)
    run("ingest", "train.csv", "damaged.zarr")
    Path("damaged.zarr/blocks/0/cols/c/0").unlink()
    before = sorted(Path().rglob("*"))
    status, out, err = run(*arguments.split())
    assert status != 0
    assert (out, err.count("\n")) == ("", 1)
    assert cause in err
    assert sorted(Path().rglob("*")) == before


@pytest.mark.slow
def test_a_terminal_shows_progress_and_stdout_stays_clean():
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "boxnorm", "fit", "train.csv", "--json", "--no-tracking"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=theirs, env=os.environ | {"TERM": "xterm"}
    ) as process:
        os.close(theirs)
        shown = b""
        try:
            while chunk := os.read(ours, 4096):
                shown += chunk
        except OSError:  # how Linux reports the terminal's end
            pass
        assert "validation_rmse" in json.loads(process.stdout.read())
    os.close(ours)
    assert b"objective" in shown


@pytest.mark.slow
def test_demo(run, mlflow_client):
    status, out, _ = run("demo", "--json")
    fits = json.loads(out)["fits"]
    assert status == 0
    assert (
        fits["box + pattern"]["test_rmse"]
        < fits["box"]["test_rmse"]
        < fits["frobenius"]["test_rmse"]
    )
    ndcg = {label: fit["test_ndcg"] for label, fit in json.loads(out)["lists"].items()}
    assert ndcg["box, rank 16"] > 1.3 * ndcg["a = 0, rank 16"] < ndcg["a = 0, rank 256"]
    assert all(
        mlflow_client.get_run(fit["run_id"]).info.status == "FINISHED" for fit in fits.values()
    )


@pytest.mark.slow
def test_movielens_1m_on_two_workers(run, mlflow_client, real_data):
    run("ingest", real_data / "ml-1m/ratings.csv.gz", "ml.zarr")
    result = json.loads(run("fit", "ml.zarr", "--workers", 2, "--holdout", 0.1, "--json")[1])
    assert result["converged"]
    assert mlflow_client.get_run(result["run_id"]).data.metrics["test_rmse"] < 0.83


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("su", "submit "), ("fit x --no-tr", "--no-tracking "), ("fit x --norm k", "k-support ")],
)
def test_bash_completes_commands_flags_and_values(typed, offered):
    script = """
        eval "$(boxnorm --shell-completion bash)"
        COMP_LINE="boxnorm $1" COMP_TYPE=9
        COMP_POINT=${#COMP_LINE}
        _python_argcomplete boxnorm 2>/dev/null
        printf %s "${COMPREPLY[@]}"
    """
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    command = ["bash", "-c", script, "-", typed]
    assert subprocess.check_output(command, env=environment, text=True) == offered
