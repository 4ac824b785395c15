"""What the commands make of their files and reading options."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse

from boxnorm import InputError, MatrixCompletion, MultitaskRegressor
from boxnorm.io.sources import read_sources
from boxnorm.io.writers import TYPED
from boxnorm.settings import Layout

FIXED = {"norm": "trace", "lam": 1.0, "rank": 2, "pattern": 0, "bias_ridge": 1.0}
RATINGS = pd.DataFrame(
    [(user, item, 1 + user * item % 5) for user in range(6) for item in range(4)],
    columns=["user", "item", "rating"],
)


@pytest.fixture
def files(run):
    RATINGS.to_csv("r.csv", index=False)
    RATINGS.to_parquet("r.parquet")
    RATINGS.to_excel("r.xlsx", index=False)
    scipy.sparse.save_npz("r.npz", scipy.sparse.csr_array(np.eye(3)))
    run("ingest", "r.csv", "r.zarr")
    MatrixCompletion(**FIXED).fit("r.csv").save("model")


@pytest.mark.parametrize(
    "command",
    [
        "ingest r.zarr out --time-column when",
        "ingest r.csv out --drop-column rating",
        "ingest r.csv out --wide --row-column user",
        "ingest r.csv out --wide --weight-column rating",
        "ingest r.zarr out --missing 1",
        "ingest r.zarr out --wide",
        "ingest r.npz out --wide",
        "ingest r.npz out --value-column 3",
        "ingest r.npz out --missing none-given",
        "ingest r.npz out --encoding cp1252",
        "ingest r.parquet out --encoding cp1252",
        "ingest r.parquet r.xlsx out --decimal ,",
        "ingest r.xlsx/Sheet1 out --encoding cp1252",
        "ingest jester1 out --missing 0",
        "predict model r.csv --decimal ,",
        "predict model r.zarr --row-column user",
        "fit r.csv --holdout 0.2 --no-implicit --split-by row --time-column rating",
        "fit r.zarr --row-column user",
        "fit r.npz --value-column 3",
        "fit r.csv --drop-column rating",
        "update model r.parquet --encoding cp1252",
        "recommend model --wide",
        "impute r.parquet --header no",
        "impute r.xlsx --decimal ,",
    ],
)
def test_an_option_that_would_be_ignored_is_refused(files, run, command):
    status, _, err = run(*command.split())
    flag = [word for word in command.split() if word.startswith("--")][-1]
    assert (status, err.count("\n")) == (1, 1)
    assert f"{flag} would be ignored" in err
    assert not Path("out").exists()


def test_an_option_need_apply_to_one_file_only(files, run):
    Path("a.csv").write_text("a;b;c\né;1;1,234\n", "cp1252")
    pd.DataFrame({"a": ["x"], "b": [1], "c": [1.234]}).to_excel("b.xlsx", index=False)
    options = "--encoding", "cp1252", "--decimal", ",", "--value-column", "c"
    assert run("ingest", "a.csv", "b.xlsx", "r.zarr", "r.npz", "out", *options)[0] == 0
    values = read_sources("out", Layout()).values
    assert (len(values), np.count_nonzero(values == 1.234)) == (len(RATINGS) + 5, 2)


def test_the_options_of_a_fit_are_held_against_all_its_files(files):
    from boxnorm.io.options import check_options

    check_options(Layout(row_column="user"), ["r.zarr", "r.csv"])
    check_options(Layout(encoding="cp1252"), ["r.zarr", None], ids=["r.csv", None])
    check_options(Layout(time_column="when"), ["r.csv"], timed=True)
    with pytest.raises(InputError, match="only a split by time"):
        check_options(Layout(time_column="when"), ["r.csv"])
    with pytest.raises(InputError, match=r"r\.zarr is a store"):
        check_options(Layout(row_column="user"), ["r.zarr"], ids=["r.csv"])


def test_a_column_of_times_must_exist(files):
    with pytest.raises(InputError, match="no column 'nonsense'"):
        read_sources("r.csv", Layout(time_column="nonsense"))


def test_the_pairs_of_a_store_are_predicted(files, run):
    run("ingest", "r.csv", "swapped.zarr", "--row-column", "item", "--col-column", "user")
    expected = sorted(run("predict", "model", "r.csv")[1].splitlines())
    assert len(expected) == 1 + len(RATINGS)
    for store in ("r.zarr", "swapped.zarr"):
        assert sorted(run("predict", "model", store)[1].splitlines()) == expected


def test_the_examples_of_a_store_are_predicted(files, run):
    model = MultitaskRegressor(norm="trace", lam=1.0)
    model.fit(RATINGS[["item"]], RATINGS.rating, task=RATINGS.user).save("tasks")
    run("ingest", "r.csv", "t.zarr", "--task", "user", "--target", "rating")
    predictions = json.loads(run("predict", "tasks", "t.zarr", "--json")[1])["prediction"]
    assert predictions == pytest.approx(model.predict(RATINGS[["item"]], task=RATINGS.user))
    assert "examples of tasks" in run("predict", "model", "t.zarr")[2]
    assert "model's features" in run("predict", "tasks", "r.zarr")[2]


def test_a_pair_with_no_id_keeps_its_line(files, run):
    Path("pairs.csv").write_text("user,item\n1,2\n,2\nnobody,2\n")
    result = json.loads(run("predict", "model", "pairs.csv", "--json")[1])
    assert (result["row"], result["n_unknown"]) == (["1", "", "nobody"], 2)
    assert result["prediction"][1] == result["prediction"][2]


FORMULAS = ["=1+1", "+cmd|x", "-2+f(1)", "@SUM(A1)", "-a\nb!", "'=1+1", "''@a(", '=a,"b"']
HARMLESS = ["-5", "+44 20", "@ann", "a=b", "'tis", "f(x)", "'-5"]


@pytest.mark.parametrize(
    "ids", [FORMULAS + HARMLESS, FORMULAS[:4] + HARMLESS], ids=["slow", "scan"]
)
def test_no_formula_is_written_to_csv_and_every_id_comes_back(run, ids):
    frame = pd.DataFrame({"user": ids, "item": "=x", "rating": np.arange(len(ids))})
    frame.to_parquet("r.parquet")
    MatrixCompletion(**FIXED).fit("r.parquet").save("model")
    out = run("predict", "model", "r.parquet")[1]
    _, *rows = csv.reader(io.StringIO(out))
    assert [row[:2] for row in rows] == [[f"'{x}" if x in FORMULAS else x, "'=x"] for x in ids]
    Path("again.csv").write_text(out)
    result = json.loads(run("predict", "model", "again.csv", "--json")[1])
    assert (result["row"], result["n_unknown"]) == (ids, 0)


@pytest.mark.parametrize("source", ["t.parquet", "t.xlsx"])
def test_impute_escapes_the_csv_that_it_composes(run, source):
    notes = FORMULAS + HARMLESS
    table = pa.table({"=note": notes, "x": [*range(1, len(notes)), None]})
    TYPED[Path(source).suffix](table, Path(source))
    quick = "--norm", "trace", "--lam", 1
    written = [row[0] for row in csv.reader(io.StringIO(run("impute", source, *quick)[1]))]
    assert written == ["'=note", *(f"'{x}" for x in FORMULAS), *HARMLESS]
    run("impute", source, "--out", "out.parquet", *quick)
    assert pd.read_parquet("out.parquet")["=note"].tolist() == notes


def test_a_folder_of_csv_files_is_read_as_its_files(run):
    Path("day").mkdir()
    assert "the folder day is empty" in run("ingest", "day", "s")[2]
    for n in range(2):
        Path(f"day/{n}.csv").write_text(f"user,item,rating\n{n},1,3\n{n},2,4.5\n")
    whole, named = (
        json.loads(run("ingest", *files, store, "--json")[1])
        for *files, store in (("day", "a"), ("day/0.csv", "day/1.csv", "b"))
    )
    assert whole["fingerprint"] == named["fingerprint"]
    assert "4 values of a 2 x 2 matrix" in run("fit", "day", "--no-tracking")[1]
    Path("day/notes.doc").touch()
    assert "holds notes.doc beside its CSV files" in run("ingest", "day", "s")[2]
