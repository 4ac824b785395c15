import csv
import gc
import gzip
import io
import json
import os
import re
import resource
from pathlib import Path
from threading import Thread

import numpy as np
import openpyxl
import pandas as pd
import pyarrow.parquet as pq
import pytest

from boxnorm import Imputer
from boxnorm.imputation.report import verdict

QUICK = ["--norm", "trace", "--lam", "1", "--rank", "3", "--cv", "0.2"]
RNG = np.random.default_rng(0)
TRUE = (RNG.normal(size=(40, 1)) * [1, 20, -3] + RNG.normal(size=(40, 3)) * 0.1 + 50).round(2)
HOLES = np.where(RNG.random(TRUE.shape) < 0.15, np.nan, TRUE)
NOTES = ["=1+1", 'said "no"; left,\nangry', "007", "", "NA"]


def table(delimiter=",", decimal=".", hole="", end="\n", header=("id", "a", "note", "b", "c")):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator=end)
    writer.writerows([header] if header else [])
    for n, row in enumerate(HOLES):
        a, b, c = (hole if np.isnan(x) else f"{x:.2f}".replace(".", decimal) for x in row)
        writer.writerow([n + 1, a, NOTES[n % 5], b, c])
    return text.getvalue()


@pytest.fixture(scope="module")
def expected():
    return Imputer(norm="trace", lam=1, rank=3, cv=0.2).fit_transform(HOLES)


@pytest.fixture
def impute(run):
    def on_text(text, *flags):
        Path("in.csv").write_bytes(text.encode())
        return run("impute", "in.csv", *QUICK, *flags)

    return on_text


@pytest.mark.parametrize(
    ("style", "flags"),
    [
        ({}, []),
        ({"delimiter": ";", "decimal": ",", "end": "\r\n"}, []),
        ({"decimal": ","}, []),
        ({"delimiter": "\t", "hole": "NA"}, []),
        ({"hole": "?"}, ["--missing", "?"]),
        ({"hole": "-999.0"}, ["--missing", "-999"]),
        ({"header": None}, ["--drop-column", "1"]),
        ({"header": ("id", "1990", "note", "1995", "2000")}, []),
    ],
)
def test_only_the_holes_change(impute, expected, style, flags):
    status, out, _ = impute(table(**style), *flags)
    before, after = (
        np.array(list(csv.reader(io.StringIO(text), delimiter=style.get("delimiter", ","))))
        for text in (table(**style), out)
    )
    holes = np.zeros(before.shape, bool)
    holes[-40:, [1, 3, 4]] = np.isnan(HOLES)
    assert status == 0
    assert np.array_equal(before[~holes], after[~holes])
    assert all(style.get("decimal", ".") in text for text in after[holes])
    filled = [float(text.replace(",", ".")) for text in after[holes]]
    assert filled == pytest.approx(expected[np.isnan(HOLES)], abs=1e-3)


def test_titles_units_quotes_spaces_and_blank_lines_stay(impute):
    text = '\ufeffA title\r\n\r\n"x","y",z\r\ncm,kg,s\r\n 1.50 ,"7",+1e1\r\n,,\r\n2,{},3\r\n3,7,4'
    assert impute(text.format("n/a"), "--out", "out.csv")[0] == 0
    assert Path("out.csv").read_bytes() == text.format("7").encode()


def test_thousands_marks_are_read_and_stay(impute):
    text = "a;b\n1;1.604,5\n2;{}\n3;1.604,5\n"
    assert impute(text.format(""))[1] == text.format("1604,5")


def test_runs_of_spaces_stay(impute):
    text = 'name    x   y\n"a b"   1   7\n  c     2   {} \nd\t3   7\n'
    assert impute(text.format("NA"))[1] == text.format("7")


def test_another_encoding(run):
    Path("in.csv").write_text("näme;x\né;1,5\nü;\n", "cp1252")
    assert run("impute", "in.csv", "--encoding", "cp1252")[1] == "näme;x\né;1,5\nü;1,5\n"


def test_a_hole_in_the_first_cell_of_a_table_without_a_header(impute):
    assert impute(",2.5,9\n4,1.5,3\n4,7.5,1\n4,0.5,2\n")[1].startswith("4,2.5,9\n")


def test_years_are_a_header(impute):
    text = "country,1990,1991,1992\n" + "".join(f"c{n},{n},{n * n + 1},7\n" for n in range(9))
    result = json.loads(impute(text, "--json")[1])
    assert [column["name"] for column in result["columns"]] == ["country", "1990", "1991", "1992"]
    assert (result["table"], result["n_rows"], result["n_holes"]) == (text, 9, 0)


def test_booleans_codes_and_empty_columns(impute):
    rows = "".join(f"{n},{'TRUE' if n > 9 else 'FALSE'},0{n},\n" for n in range(20))
    _, out, err = impute(f"x,big,zip,none\n{rows}18,,,\n")
    assert out.endswith("\n18,TRUE,,\n")
    assert "not filled: no values" in err
    assert "filled 1 of 22 holes in 21 rows; 1 in other columns stay" in err


def test_a_delimiter_at_each_lines_end_adds_no_holes(impute):
    plain, trailing = (impute(table(end=end))[2].splitlines()[-1] for end in ("\n", ",\n"))
    assert trailing == plain


def test_signs_and_words_are_filled_in_their_own_spelling(impute):
    rows = "".join(
        f"{n},{n}%,${n},{'Yes' if n > 9 else 'No'},{n},202401{n + 1:02}\n" for n in range(20)
    )
    text = f"x,share,price,big,Sample No,day\n{rows}18,,,,,\n"
    assert re.search(r"\n18,1[\d.]+%,\$1[\d.]+,Yes,,\n$", impute(text)[1])
    impute(text, "--out", "out.parquet")
    assert pd.read_parquet("out.parquet").iloc[[0, -1]].big.tolist() == ["No", "Yes"]
    assert pd.read_parquet("out.parquet").share[3] == "3%"


def test_a_detection_limit_holds(impute):
    text = "x,y\n" + "".join(f"{n},{n + 9.5 if n > 3 else '<3.5'}\n" for n in range(20, 0, -1))
    assert impute(text, "--missing", "<3.5")[1].endswith("\n3,3.5\n2,3.5\n1,3.5\n")


def test_a_workbook_keeps_its_dates_and_is_not_replaced(run):
    days = pd.date_range("2020", periods=40)
    pd.DataFrame(HOLES, columns=list("abc")).assign(day=days).to_excel("in.xlsx", index=False)
    assert "is being read" in run("impute", "in.xlsx/Sheet1", "--out", "in.xlsx")[2]
    assert run("impute", "in.xlsx/Sheet1", "--out", "out.xlsx", *QUICK)[0] == 0
    assert pd.read_excel("out.xlsx", engine="openpyxl").day.tolist() == days.tolist()


def test_a_pipe_is_read(impute, run):
    os.mkfifo("pipe")
    Thread(target=Path("pipe").write_text, args=[table()]).start()
    assert run("impute", "pipe", *QUICK)[1] == impute(table())[1]


def test_the_report(impute):
    result = json.loads(impute(table(), "--json", "--out", "out.csv.gz")[1])
    columns = {column.pop("name"): column for column in result["columns"]}
    assert [name for name in columns if columns[name]["filled"]] == ["a", "b", "c"]
    assert columns["b"]["rmse"] < columns["b"]["mean_rmse"] / 2
    assert result["n_filled"] == result["n_holes"] == np.isnan(HOLES).sum()
    assert gzip.decompress(Path("out.csv.gz").read_bytes()).decode() == impute(table())[1]


def test_a_sheet_has_text_as_text_and_numbers_as_numbers(impute, run, expected):
    assert impute(table(), "--out", "out.xlsx")[0] == 0
    names, *rows = openpyxl.load_workbook("out.xlsx").active.iter_rows()
    assert [cell.value for cell in names] == ["id", "a", "note", "b", "c"]
    assert [row[2].value or "" for row in rows[:5]] == NOTES
    assert rows[0][2].data_type == "s"
    assert np.array([[row[n].value for n in (1, 3, 4)] for row in rows]) == pytest.approx(expected)
    assert json.loads(run("impute", "out.xlsx", "--json", *QUICK)[1])["n_holes"] == 0


def test_parquet_keeps_its_types_and_index(impute, run, expected):
    assert impute(table(), "--out", "out.parquet")[0] == 0
    written = pd.read_parquet("out.parquet")
    assert np.array_equal(written[["a", "b", "c"]], expected)
    assert (written.id.tolist(), written.note[:5].tolist()) == ([*range(1, 41)], NOTES)

    frame = pd.DataFrame(HOLES, RNG.permutation(40), ["a", "b", "c"]).astype({"c": "float32"})
    frame.assign(day=pd.date_range("2020", periods=40)).to_parquet("in.parquet")
    assert run("impute", "in.parquet", "--out", "out.parquet", *QUICK)[0] == 0
    assert pq.read_schema("out.parquet") == pq.read_schema("in.parquet")
    assert pd.read_parquet("out.parquet").index.equals(frame.index)
    untimed = *QUICK, "--time-column", "none"
    printed = pd.read_csv(io.StringIO(run("impute", "in.parquet", *untimed)[1]))
    assert printed[["a", "b", "c"]].to_numpy() == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (table(), ["--out", "in.csv"], "is the table that is being read"),
        (table(), ["--out", "link.csv"], "is the table that is being read"),
        (table(), ["--out", "out.doc"], "cannot tell the format"),
        (table(), ["--out", "nowhere/out.csv"], "no folder nowhere"),
        (table(hole="?"), [], "'?' is not a number; name a mark of holes with --missing"),
        (table() + "Total,1,,2,3\n", [], "line of totals"),
        (table(), ["--drop-column", "d"], "no column 'd'"),
        (table(hole="-999"), [], "-999 lies far from the rest of column 'a'"),
        ("id,x,y\nA,n.d.,n.d.\nB,1,2\nC,2,3\n", [], "line 2: 'n.d.' is not a number"),
        ("x,y\n<0.1,<0.1\n1,2\n2,3\n", [], "line 2: '<0.1' is not a number"),
        ("a,b\nx,y\nz,w\n", [], "no numbers, and no categories"),
    ],
    ids=range(11),
)
def test_refusals_take_one_line_and_lose_nothing(impute, text, flags, message):
    Path("link.csv").symlink_to("in.csv")
    status, out, err = impute(text, *flags)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err
    assert Path("in.csv").read_bytes() == text.encode()
    assert {path.name for path in Path().iterdir()} == {"in.csv", "link.csv"}


def test_a_column_of_numbers_and_many_words_is_text(impute):
    tickets = [f"A/5 {n}" if n % 4 == 0 else str(1000 + n) for n in range(40)]
    text = "ticket,x\n" + "".join(f"{ticket},{n}\n" for n, ticket in enumerate(tickets))
    status, out, _ = impute(text, "--json")
    assert (status, json.loads(out)["columns"][0]["left_out"]) == (0, "text")
    assert "column 'b', line 9" in impute(table(hole="?"))[2]


@pytest.mark.parametrize(
    ("rmse", "words"),
    [
        (0.9, ""),
        (0.97, "hardly beats the mean"),
        (1.0, "no better than the mean"),
        (1.1, "worse than the mean"),
    ],
)
def test_the_words_match_the_errors(rmse, words):
    assert verdict(rmse, 1.0, "the mean") == words


@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
@pytest.mark.parametrize("name", ["out.xlsx", "out.parquet", "out.csv", "out.csv.gz"])
def test_a_full_disk_takes_one_line_and_keeps_the_old_file(impute, run, name):
    assert impute(table(), "--out", name)[0] == 0
    before, limits = Path(name).read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200, limits[1]))
    try:
        status, _, err = run("impute", "in.csv", "--out", name, *QUICK)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    gc.collect()  # a file that was left open would complain now
    assert (status, err.count("\n")) == (1, 1)
    assert re.match(f"boxnorm: cannot write .*{name}.*too large", err)
    assert {path.name for path in Path().iterdir()} == {"in.csv", name}
    assert Path(name).read_bytes() == before


def test_a_column_of_flags_and_its_mean_are_both_rounded(impute):
    rng = np.random.default_rng(0)
    rows = "".join(f"{rng.normal():.2f},{rng.random() < 0.2}\n" for _ in range(300))
    flags = json.loads(impute(f"x,flag\n{rows}", "--json")[1])["columns"][1]
    assert flags["rmse"] == pytest.approx(flags["mean_rmse"])


LABELS = ['say "no", twice', "=1+1", "none"]
SORTED = "x,kind\n" + "".join(
    '{},"{}"\n'.format(n / 2, LABELS[n // 20].replace('"', '""')) for n in range(60)
)


def test_labels_are_filled_quoted_and_escaped(impute):
    status, out, err = impute(f"{SORTED}0.2,\n29.2,NA\n")
    assert out == f'{SORTED}0.2,"say ""no"", twice"\n29.2,none\n'
    assert (status, "category" in err) == (0, True)
    assert impute("a,b\n" + "=1+1,u\nz,v\n" * 9 + ",u\n")[1].endswith("\n'=1+1,u\n")
    impute(f"{SORTED}29.2,\n", "--out", "out.parquet")
    assert pd.read_parquet("out.parquet").kind.tolist()[-2:] == ["none", "none"]


def test_codes_can_be_categories(impute):
    text = "x,zip\n" + "".join(f"{n / 2},{'007' if n < 20 else '010'}\n" for n in range(40))
    assert impute(f"{text}1.2,\n", "--categories", "zip")[1].endswith("\n1.2,007\n")


def test_draws_and_intervals_are_stacked_in_the_files_own_form(impute):
    text = f"A title\n{table(';', ',')}".rstrip()
    drawn = pd.read_csv(io.StringIO(impute(text, "--draws", 3)[1]), sep=";", decimal=",", header=1)
    assert drawn.draw.tolist() == [1] * 40 + [2] * 40 + [3] * 40
    assert np.array_equal(drawn.groupby("id")[["a", "b", "c"]].nunique() == 3, np.isnan(HOLES))
    assert impute(text, "--interval", 0.9, "--out", "out.parquet")[0] == 0
    copies = pd.read_parquet("out.parquet").set_index("fill")[["a", "b", "c"]]
    assert np.array_equal(copies.loc["low"].values < copies.loc["high"].values, np.isnan(HOLES))


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d.%m.%Y"])
def test_a_column_of_times_is_noticed(impute, form):
    days = pd.date_range("2024-01-01", periods=70).strftime(form)
    text = "when,x\n" + "".join(f"{day},{'' if n == 30 else n**2}\n" for n, day in enumerate(days))
    _, out, err = impute(text)
    assert float(out.splitlines()[31].split(",")[1]) == pytest.approx(900, abs=30)
    assert "time order: by 'when'" in err
    assert "time order" not in impute(text, "--time-column", "none")[2]
    assert "--period would be ignored" in impute(table(), "--period", 7)[2]


def test_dates_in_no_order_are_not_taken_for_times(impute):
    days = pd.Timestamp("1950") + pd.to_timedelta(
        np.random.default_rng(0).permutation(9999)[:40], "D"
    )
    text = pd.DataFrame(HOLES, columns=list("abc")).assign(born=days).to_csv(index=False)
    assert json.loads(impute(text, "--json")[1])["time_column"] is None


@pytest.mark.slow
def test_the_page_keeps_text_as_text_and_replaces_only_a_page(impute):
    text = SORTED.replace("x,kind", "$\\x$,<b>kind</b>") + "0.2,\n,none\n"
    for _ in range(2):
        assert impute(text, "--page", "holes.html")[0] == 0
    page = Path("holes.html").read_text()
    assert (page.count("data:image/png"), "<b>" in page, "&lt;b&gt;kind" in page) == (
        3,
        False,
        True,
    )
    Path("mine.html").write_text("mine")
    assert "not a boxnorm page" in impute(text, "--page", "mine.html")[2]
    assert Path("mine.html").read_text() == "mine"
