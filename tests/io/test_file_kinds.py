"""Parquet, spreadsheets, matrix files, URLs, several files, and the limits on them all."""

import bz2
import gzip
import lzma
import zipfile
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
import scipy.io
import scipy.sparse
import xlsxwriter
from upath import UPath

from boxnorm import InputError, MatrixCompletion
from boxnorm.data.blocks import Dataset
from boxnorm.io import table_reader, text_lines
from boxnorm.io.cell_tables import read_cells, read_pairs
from boxnorm.io.side_features import Features
from boxnorm.io.sources import holds_tasks, open_source, read_sources
from boxnorm.settings import Layout
from boxnorm.storage.store import ingest
from samples import planted

FIXED = {"norm": "trace", "lam": 1.0, "rank": 4, "pattern": 0, "bias_ridge": 1.0}
RATINGS = pd.DataFrame(
    {"user": ["007", "7", "NA"], "item": [2**53 + 1, 2**53, 5], "rating": [0.1 + 0.2, 0.0, -4.0]}
)
EXPECTED = sorted(zip(RATINGS.user, map(str, RATINGS["item"]), RATINGS.rating, strict=True))


def listed(source, **layout):
    cells = read_sources(source, Layout.parse(layout)).observed()
    ids = cells.row_ids.text.take(cells.rows), cells.col_ids.text.take(cells.cols)
    return sorted(zip(*(side.to_pylist() for side in ids), cells.values, strict=True))


PARQUET = {
    "pandas": RATINGS.to_parquet,
    "other order": RATINGS[["rating", "item", "user"]].to_parquet,
    "unusual names": RATINGS.set_axis(["0", "1", "2"], axis=1).to_parquet,
    "leftover index": RATINGS.set_axis([9, 2, 4]).set_axis(list("abc"), axis=1).to_parquet,
    "ids as index": RATINGS.set_index(["user", "item"]).to_parquet,
    "categories": RATINGS.astype({"user": "category"}).to_parquet,
    "bytes": RATINGS.assign(user=RATINGS.user.str.encode("utf-8")).to_parquet,
    "nested extras": RATINGS.assign(more=[{"a": 1}] * 3, tags=[[1, 2]] * 3).to_parquet,
    "polars": pl.from_pandas(RATINGS).write_parquet,
    "dask's folder": dd.from_pandas(RATINGS, npartitions=2).to_parquet,
    "subfolders": lambda path: RATINGS.to_parquet(path, partition_cols=["item"]),
    "subfolders by id": lambda path: RATINGS.to_parquet(path, partition_cols=["user"]),
}


@pytest.mark.parametrize("writer", PARQUET)
def test_parquet(writer):
    PARQUET[writer]("ratings.parquet")
    assert listed("ratings.parquet") == EXPECTED
    assert sorted(read_pairs("ratings.parquet", Layout())[0].to_pylist()) == ["007", "7", "NA"]


def test_parquet_floats_times_and_faults():
    frame = pd.DataFrame({"user": [12345678901.0, 2.0], "item": 1, "rating": np.float32([0.1, 2])})
    frame.assign(time=pd.to_datetime(["1970-01-02", "1970-01-01"])).to_parquet("a.pq")
    assert listed("a.pq") == [("12345678901", "1", float(np.float32(0.1))), ("2", "1", 2)]
    assert read_cells(["a.pq"], Layout(), timed=True).times.tolist() == [86400, 0]
    for bad, message in [
        (frame.assign(user=None), "row 1: the row id is missing"),
        (frame.assign(rating=[1, np.inf]), "row 2: 'inf' is infinite"),
        (frame[:0], "no data"),
    ]:
        bad.to_parquet("a.pq")
        with pytest.raises(InputError, match=message):
            listed("a.pq")
    Path("a.pq").write_bytes(Path("a.pq").read_bytes()[:-20])
    with pytest.raises(InputError, match=r"a\.pq is not readable Parquet"):
        listed("a.pq")


def test_parquet_as_a_wide_table_features_and_tasks():
    table = pd.DataFrame({"5": [1, None, None], "9": [2, None, 3]}, pd.RangeIndex(4, 7, name="n"))
    table.to_parquet("wide.parquet")
    assert listed("wide.parquet", wide=True) == [("4", "5", 1), ("4", "9", 2), ("6", "9", 3)]
    table = table.assign(tags=[["a", "b"], ["a"], ["b"]])
    table.to_parquet("side.parquet")
    from_file, from_frame = (Features.of(source, "side") for source in ("side.parquet", table))
    assert from_file.ids.text == from_frame.ids.text
    assert np.array_equal(from_file.matrix, from_frame.matrix)
    pd.DataFrame({"t": [1, 2], "x": [True, False], "y": [0.5, 2]}).to_parquet("tasks.parquet")
    cells = read_sources("tasks.parquet", Layout(task="t", target="y"))
    assert (cells.features.tolist(), cells.values.tolist()) == ([[1], [0]], [0.5, 2])


@pytest.mark.parametrize(("rows", "cols"), [(30, 12), (8, 40)])
def test_one_matrix_in_every_form_gives_one_fit(rows, cols):
    pairs, values = planted(rows, cols)
    values[0] = 0
    frame = pd.DataFrame({"row": pairs[:, 0], "col": pairs[:, 1], "value": values})
    matrix = scipy.sparse.coo_array((values, pairs.T))
    shuffled = frame.sample(frac=1, random_state=0)
    shuffled.to_csv("m.csv", index=False)
    shuffled.to_parquet("m.parquet")
    scipy.sparse.save_npz("m.npz", matrix.tocsc())
    scipy.io.mmwrite("m.mtx", matrix)
    ingest(read_sources("m.csv", Layout()), "m.zarr", None)
    expected = MatrixCompletion(**FIXED).fit(frame[["row", "col"]], frame.value)
    for source in (matrix, matrix.tocsr(), "m.csv", "m.parquet", "m.npz", "m.mtx", "m.zarr"):
        model = MatrixCompletion(**FIXED).fit(source)
        assert model.objective_ == pytest.approx(expected.objective_, rel=1e-5)
        first = isinstance(source, str) and source == "m.mtx"
        assert model.predict(pairs + first) == pytest.approx(expected.predict(pairs), abs=1e-3)


def test_all_values_equal():
    Path("same.csv").write_text("".join(f"{n % 9},{n % 7},4\n" for n in range(50)))
    assert (
        MatrixCompletion().fit("same.csv").predict([[0, 1], [8, 6], [99, 99]]).tolist() == [4] * 3
    )


def test_an_empty_row_and_column_keep_their_places():
    table = np.random.default_rng(0).normal(3, 1, (9, 6))
    table[4], table[:, 2] = np.nan, np.nan
    pd.DataFrame(table).to_csv("holes.csv", index=False, header=False, na_rep="NA")
    known = np.argwhere(~np.isnan(table))
    scipy.sparse.save_npz("holes.npz", scipy.sparse.coo_array((table[*known.T], known.T)))
    model = MatrixCompletion(**FIXED).fit("holes.npz")
    assert model.predict([[4, 2]]) == pytest.approx(model.mean_, abs=1e-3)
    assert model.count_unknown([[4, 2]]) == 0
    cells = read_sources("holes.csv", Layout(wide=True))
    assert (len(cells.row_ids), len(cells.col_ids)) == (9, 6)
    assert np.array_equal(np.c_[cells.rows, cells.cols], known)
    pd.DataFrame(table).to_csv("holes.csv", index=False, header=False)
    with pytest.raises(InputError, match="line 6: an empty row lies above"):
        read_sources("holes.csv", Layout(wide=True))


MARKET = "%%MatrixMarket matrix coordinate real general\n% a note\n"


def test_matrix_market():
    Path("m.mtx.gz").write_bytes(gzip.compress(f"{MARKET}3 2000000000 2\n1 9 0\n3 2 .5\n".encode()))
    assert listed("m.mtx.gz") == [("1", "9", 0), ("3", "2", 0.5)]
    assert len(read_sources("m.mtx.gz", Layout()).col_ids) == 2
    scipy.io.mmwrite("m.mtx", np.array([[1, 2], [2, np.nan]]), symmetry="symmetric")
    assert listed("m.mtx") == [("1", "1", 1), ("1", "2", 2), ("2", "1", 2)]
    for text, message in [
        (f"{MARKET}3 3 2\n1 1 1\n4 1 1\n", "line 5: Row index out of bounds"),
        (f"{MARKET}3 3 2\n1 1 1\n2 1 x\n", "line 5"),
        (f"{MARKET}3 3 2\n1 1 1\n2 1 3,5\n", "line 5"),
        (f"{MARKET}3 3 2\n1 1 1\n", "Truncated"),
        (f"{MARKET}3 3 99999999999\n1 1 1\n", "cut short"),
        (f"{MARKET}3 3 1\n1 1\n".replace("real", "pattern"), "holds no values"),
        (f"{MARKET}3 3 1\n1 1 1 1\n".replace("real", "complex"), "real numbers"),
        ("1,2,3\n", "Not a Matrix Market file"),
    ]:
        Path("m.mtx").write_text(text)
        with pytest.raises(InputError, match=message):
            listed("m.mtx")


def test_an_npz_is_checked_and_no_pickle_is_loaded():
    good = {"format": b"csr", "shape": (1, 2), "indptr": [0, 1], "indices": [1], "data": [2.0]}
    np.savez("m.npz", **good)
    assert listed("m.npz") == [("0", "1", 2)]
    for bad in (good | {"indices": [70]}, good | {"data": np.array([2.0], object)}, {"x": [1]}):
        np.savez("m.npz", **bad)
        with pytest.raises(InputError, match="not a matrix from scipy"):
            listed("m.npz")


def test_spreadsheet_errors_have_the_sheets_row_numbers():
    with xlsxwriter.Workbook("r.xlsx") as book:
        sheet = book.add_worksheet()
        for n, row in enumerate([list(RATINGS), ["007", 7, 1.5], [7, "NA", "good"]], 3):
            sheet.write_row(n, 0, row)
    with pytest.raises(InputError, match=r"r\.xlsx, column 'rating', line 6: 'good'"):
        listed("r.xlsx")


def test_errors_and_formulas_with_no_result_are_counted(caplog):
    book = openpyxl.Workbook()
    book.create_sheet("empty", 0)
    for row in (["id", "a", "b"], [1, "#DIV/0!", 2], [2, "=1+1", "#N/A"], [3, 4, "=B4"]):
        book["Sheet"].append(row)
    book.save("r.xlsx")
    assert listed("r.xlsx", wide=True) == [("1", "b", 2), ("3", "a", 4)]
    assert "2 cell(s) hold an error, such as #DIV/0! on line 2" in caplog.text
    assert "2 formula(s), such as in B3, have no stored result" in caplog.text


@pytest.mark.parametrize("result", [0, 2])
def test_a_zero_in_place_of_every_formulas_result_is_no_value(result):
    with xlsxwriter.Workbook("r.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row("C2", ["id", "a", "b"])
        sheet.write_row("C3", [1, 0])
        sheet.write_formula("E3", "=1+1", None, result)
    calculated = [("1", "b", 2)] if result else []
    assert listed("r.xlsx", wide=True) == [("1", "a", 0), *calculated]


def test_one_sheet_of_several():
    with pd.ExcelWriter("r.xlsx") as book:
        pd.DataFrame({"about": ["notes"]}).to_excel(book, sheet_name="Read me")
        RATINGS[:1].assign(item=5, rating=2).to_excel(book, sheet_name="May 2024")
    assert listed("r.xlsx/may 2024") == [("007", "5", 2)]
    for name, message in (("r.xlsx", "name one: r.xlsx/NAME"), ("r.xlsx/June", "are Read me, May")):
        with pytest.raises(InputError, match=message):
            listed(name)


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_files(suffix, module):
    path = Path(f"r.csv.{suffix}")
    path.write_bytes(packed := module.compress(RATINGS.to_csv().encode()))
    assert listed(path) == EXPECTED
    for damaged in (packed[:-12], b"plain,text,here\n"):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match="damaged or cut short"):
            listed(path)


def test_limits_on_expansion():
    Path("r.csv.gz").write_bytes(gzip.compress(bytes(10**7)) * 40)
    for name, member in (("r.zip", "r.csv"), ("r.xlsx", "xl/a.xml"), ("r.npz", "data.npy")):
        with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(member, bytes(70 * 10**6))
    for name in ("r.csv.gz", "r.zip", "r.xlsx", "r.npz"):
        with pytest.raises(InputError, match="over 1,000 times its size"):
            listed(name)


def test_a_stray_cell_is_refused_and_stray_formatting_is_not():
    for stray in ("", "oops"):
        with xlsxwriter.Workbook("r.xlsx") as book:
            sheet = book.add_worksheet()
            sheet.write_row(0, 0, [1, 2, 3])
            sheet.write("XFD1048576", stray, book.add_format({"bold": True}))
        if not stray:
            assert listed("r.xlsx") == [("1", "2", 3)]
    with pytest.raises(InputError, match="row 1,048,576 and column 16,384"):
        listed("r.xlsx")


def test_limits_on_lines_and_columns():
    Path("r.csv").write_text("1,2,3\n" * 300 + "1,2," + "3" * text_lines.MAX_LINE + "\n")
    with pytest.raises(InputError, match="line 301: over 2,097,152 characters"):
        listed("r.csv")
    Path("r.csv").write_text("1," * table_reader.MAX_COLUMNS + "1\n")
    with pytest.raises(InputError, match="250,001 columns, over the limit"):
        listed("r.csv", wide=True)
    table = np.arange(3 * 5000.0).reshape(3, -1)
    np.savetxt("r.csv", table, delimiter=",")
    assert np.array_equal(read_sources("r.csv", Layout(wide=True)).values, table.ravel())


def test_sources_at_a_url(tmp_path):
    folder = UPath(f"memory://{tmp_path.name}")
    RATINGS.to_csv("r.csv.gz")
    RATINGS.to_csv("r.zip", compression={"method": "zip", "archive_name": "in/r.csv"})
    RATINGS.to_parquet("parts", partition_cols=["item"])
    for file in Path().rglob("*.*"):
        (folder / file.as_posix()).write_bytes(file.read_bytes())
    ingest(read_sources("r.csv.gz", Layout()), f"{folder}/r.zarr", None)
    for name in ("r.csv.gz", "r.zip", "r.zip/in/r.csv", "parts", "r.zarr"):
        assert listed(f"{folder}/{name}") == EXPECTED
        assert not holds_tasks(f"{folder}/{name}", Layout())
    assert open_source(f"{folder}/r.zarr", Layout()).origin["store"] == f"{folder}/r.zarr"
    with pytest.raises(InputError, match="there is no file memory:"):
        listed(f"{folder}/other.csv")


def test_several_sources_of_any_kinds():
    RATINGS[:1].to_csv("a.csv")
    RATINGS[1:2].to_parquet("b.parquet")
    RATINGS[2:].assign(c=3).to_csv("c.csv")
    ingest(read_sources("c.csv", Layout(weight_column="c")), "c.zarr", None)
    assert listed(["a.csv", "b.parquet", "c.zarr"]) == EXPECTED
    assert open_source(["a.csv", "c.zarr"], Layout()).weights.tolist() == [1, 3]
    assert isinstance(open_source(["c.zarr"], Layout()), Dataset)


def test_several_wide_tables_and_tables_of_tasks(caplog):
    Path("a.csv").write_text("id,x,y\n1,red,2\n1,red,3\n")
    Path("b.csv").write_text("Y;ID;X\n4;2;blue\n")
    cells = open_source(["a.csv", "b.csv"], Layout(task="id", target="y"))
    assert cells.features.tolist() == [[0, 1], [0, 1], [1, 0]]
    assert cells.values.tolist() == [2, 3, 4]
    Path("b.csv").write_text("y;id;x\n4;2;blue\n\n5;;red\n")
    cells = open_source(["a.csv", "b.csv"], Layout(task="id", target="y"))
    assert cells.values.tolist() == [2, 3, 4]
    assert "b.csv, column 'id', line 4: the task is missing; 1 of 4 lines" in caplog.text
    Path("a.csv").write_text("id,x\n1,2\n")
    Path("b.csv").write_text("id,y\n2,3\n")
    assert listed(["a.csv", "b.csv"], wide=True) == [("1", "x", 2), ("2", "y", 3)]
    Path("b.csv").write_text("x,y\n2,3\n")
    with pytest.raises(InputError, match="need a column of row ids"):
        listed(["a.csv", "b.csv"], wide=True)
