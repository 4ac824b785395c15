import gzip
import zipfile
from itertools import product
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import xlwt
from hypothesis import given, settings
from hypothesis import strategies as st

from boxnorm import InputError
from boxnorm.io import arrow_csv, table_reader, text_lines
from boxnorm.io.cell_tables import read_cells, read_pairs
from boxnorm.io.ingest import ingest_sources
from boxnorm.io.side_features import Features
from boxnorm.io.sources import read_sources
from boxnorm.settings import Layout

EXPECTED = [
    ("1", "10", 3.5),
    ("007", "NA", 4.0),
    ("7", "10", 0.0),
    ("18446744073709551617", "1e5", -1.25),
]
BODY = "1,10,3.5\n007,NA,4\n7,10,0\n18446744073709551617,1e5,-1.25\n"
CLEAN = f"user,item,rating\n{BODY}"


def triples(cells):
    ids = (
        side.text.to_numpy(False)[at]
        for side, at in ((cells.row_ids, cells.rows), (cells.col_ids, cells.cols))
    )
    return list(zip(*ids, cells.values, strict=True))


def read(text, name="ratings.csv", **layout):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_cells([name], Layout.parse(layout))


def reordered(text):
    return "".join(
        f"{r},x,{i},{u}\n" for u, i, r in (line.split(",") for line in text.splitlines())
    )


VARIANTS = {
    "clean": CLEAN,
    "no header": BODY,
    "no final newline": CLEAN.rstrip(),
    "unusual header": f"who,what,verdict\n{BODY}",
    "capitals": f"User ID,MOVIE_ID,Stars\n{BODY}",
    "other order": reordered(CLEAN),
    "index column": "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
    "R's row names": "who,what,verdict\n"
    + "".join(f"{n},{line}\n" for n, line in enumerate(BODY.split())),
    "pandas' numbered columns": ",0,1,2\n"
    + "".join(f"{n},{line}\n" for n, line in enumerate(BODY.split())),
    "tabs": CLEAN.replace(",", "\t"),
    "double colons": BODY.replace(",", "::"),
    "spaces": BODY.replace(",", "   "),
    "padded": CLEAN.replace(",", " , "),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "title": f"Ratings of May\n\n{CLEAN}",
    "title with other line ends": f"Ratings of May\r\n\n{CLEAN}",
    "title of two lines": f'\ufeff"Ratings\nof May"\n{CLEAN}',
    "a delimiter too many": CLEAN.replace(",4\n", ",4,\n \n"),
    "padded title": f"Ratings of May,,\n,,\n{CLEAN}",
    "empty rows": CLEAN.replace("\n7", "\n\n,,\n7") + "\n,,\n",
    "a line of blanks": CLEAN.replace("\n7", "\n  \n7"),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_file_as_people_save_it(name):
    assert triples(read(VARIANTS[name])) == EXPECTED


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding(encoding):
    assert triples(read("Zoë\t€\t3\r\n".encode(encoding), encoding=encoding)) == [("Zoë", "€", 3)]
    with pytest.raises(InputError, match="name of a text encoding"):
        read(CLEAN, encoding="zip")


def test_packed_files_and_awkward_names():
    assert triples(read(gzip.compress(CLEAN.encode()), "ratings.csv.gz")) == EXPECTED
    Path("r1.csv").write_text("1,1,1\n")
    assert triples(read(CLEAN, "r[1].csv")) == EXPECTED
    with zipfile.ZipFile("set.zip", "w") as archive:
        archive.writestr("set/ratings.dat", BODY.replace(",", "::"))
    assert triples(read_cells(["set.zip"], Layout())) == EXPECTED
    with zipfile.ZipFile("set.zip", "a") as archive:
        archive.writestr("set/README", "words")
    assert triples(read_cells(["set.zip/set/ratings.dat"], Layout())) == EXPECTED
    with pytest.raises(InputError, match="name one file"):
        read_cells(["set.zip"], Layout())


def test_a_late_fraction_and_a_late_padded_id_survive():
    cells = read("".join(f"{n},7,3\n" for n in range(100_000)) + "5,007,3.5\n")
    assert triples(cells)[-1] == ("5", "007", 3.5)


@pytest.mark.parametrize(
    ("texts", "layout", "expected"),
    [
        (["1,234.5", "2,000", "-1,000,000", "0.5"], {}, [1234.5, 2000, -1e6, 0.5]),
        (["1.234,5", "2.000", "0,5"], {}, [1234.5, 2000, 0.5]),
        (["1\u00a0234,5", "\u22122", "1'000"], {}, [1234.5, -2, 1000]),
        (["1,234", "5"], {"decimal": "."}, [1234, 5]),
        (["1,234", "5"], {"decimal": ","}, [1.234, 5]),
        (["1.234", "5"], {"decimal": ","}, [1234, 5]),
    ],
)
def test_thousands_marks_where_they_are_beyond_doubt(texts, layout, expected):
    assert read("".join(f"a\tb\t{text}\n" for text in texts), **layout).values.tolist() == expected


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        (["South", "SOUTH"], "'SOUTH' and 'South'"),
        (["7", "7.0"], "'7' and '7.0'"),
        (["Zo\u00eb", "Zoe\u0308"], "stay apart"),
        (["1.23457E+15", "5"], "lost digits"),
        (["7", "007"], None),
    ],
)
def test_ids_that_look_like_mistakes_are_pointed_out(ids, message, caplog):
    assert len(read("".join(f"{one},1,1\n" for one in ids)).row_ids) == 2
    assert message in caplog.text if message else "WARNING" not in caplog.text


def test_a_category_is_not_taken_for_row_ids_nor_prices_for_a_category():
    with pytest.raises(InputError, match=r"line 2: 'ok' is not a number.*drop_column"):
        read("x,y,state\n1,2,ok\n3,4,ok\n", wide=True)
    Path("side.csv").write_text("id,price\n" + "".join(f"{n},${n}.50\n" for n in range(30)))
    with pytest.raises(InputError, match=r"line 2: '\$0.50' is not a number"):
        Features.of("side.csv", "side")


def test_named_columns_weights_and_missing_values():
    text = "a,b,c,d,w\n1,x,2,y,0.5\n3,x,,z,2\n4,x,99,z,1\n"
    cells = read(
        text, row_column="D", col_column=1, value_column="c", weight_column="w", missing=99
    )
    assert triples(cells.observed()) == [("y", "1", 2.0)]
    assert cells.weights.tolist() == [0.5, 2, 1]


def test_several_files_share_their_ids():
    Path("a.csv").write_text(CLEAN)
    Path("b.tsv").write_text("7\tz\t2\n")
    assert triples(read_cells(["a.csv", "b.tsv"], Layout())) == [*EXPECTED, ("7", "z", 2.0)]


def test_wide_tables():
    expected = [("1", "1", 1.5), ("1", "3", 0.0), ("2", "2", -2.0)]
    jester = {"wide": True, "missing": 99, "drop_column": [1]}
    rows = [[2, 1.5, 99, 0], [1, 99, -2, 99]]
    assert triples(read("2,1.5,99,0\n1,99,-2,99\n", **jester)) == expected
    book = xlwt.Workbook()
    sheet = book.add_sheet("jokes")
    for (i, j), value in np.ndenumerate(rows):
        sheet.write(i, j, value)
    book.save("jester.xls")
    assert triples(read_cells(["jester.xls"], Layout.parse(jester))) == expected
    assert triples(read("userId,5,9\n1,3,\n2,,4\n", wide=True)) == [("1", "5", 3), ("2", "9", 4)]
    assert triples(read("name,x,y\nann,1,\nbo,NA,2\n", wide=True)) == [
        ("ann", "x", 1),
        ("bo", "y", 2),
    ]


@pytest.mark.parametrize(
    "text", ["1,10\n007,NA\n", "user,item\n1,10\n007,NA\n", "1 10 3\n007 NA 4\n"]
)
def test_pairs(text):
    Path("pairs.txt").write_text(text)
    assert [ids.to_pylist() for ids in read_pairs("pairs.txt", Layout())] == [
        ["1", "007"],
        ["10", "NA"],
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("\n\n", "is empty"),
        ("user,item,rating\n", "no data"),
        ("1,2\n3,4\n", "has 2 columns"),
        ("1,2,good\n3,4,5\n", "line 1: 'good' is not a number"),
        (f"{CLEAN}\n\n8,9,n.a.\n", "line 8: 'n.a.' is not a number"),
        (f"{CLEAN}8,9,-inf\n", "line 6: '-inf' is infinite"),
        (f"{CLEAN}8,9,1e999\n", "line 6: '1e999' is too large"),
        ("1,2,3\n8,,1\n9,,1\n", "column 2, line 2: the column id is missing, and 2 of 3 lines"),
        (f"{CLEAN}8,9\n", "line 6: 2 fields"),
        (f"1,2\n{BODY}", "line 1: 2 fields"),
        (CLEAN + "1,2,3\n" * 1000 + "8,9,1,1\n", "line 1006: 4 fields"),
        ('1,2,3,a\n1,3,3,"b\n1,4,3,c\n', "line 2: a quote is not closed"),
        ('1,2,3,a\n1,3,3,"b\n1,4,3,c\n1,5,3,"d\n', "line 2: a quote is not closed"),
        ("1;2;1,234\n1;3;5\n", "thousands mark"),
        ("1;2;1,234.5\n1;3;1.234,5\n", "line 2: '1.234,5' is not a number"),
        ("1;2;1,234\n1;3;2.5\n", "decimal mark"),
        ("1;2;1,5\n1;3;2.5\n", "decimal mark"),
        (f"{CLEAN}Total,4,6.25\n", "line 6: this looks like a line of totals"),
        ("1,2,\n", "holds no values"),
        ("1,2,3,4,5,6,7\n", "`wide`"),
        ("user,item,rating,score\n1,2,3,4\n", "could be the value"),
        ("Zoë,2,3\n".encode("latin-1"), "not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_file_is_refused_with_its_cause(text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(table_reader, "BATCH_FIELDS", 3 * 2048)
    monkeypatch.setattr(arrow_csv, "BLOCK", 1 << 14)
    monkeypatch.setattr(text_lines, "SKIP_BYTES", 1000)


FIELDS = st.sampled_from(
    ["7", "", " é ", "a:b", "\t", '"a,b"', '"a\nb"', 'a"b', '"', '""', ' "a"', '"a" ', '"a""b"']
)
ENDS = st.sampled_from(["\n", "\r\n", "\r", ",\n", "\n \n", "\n,,\n", ""])
MANY = "".join(f"{n % 501},{n % 97},{n % 5}\n" for n in range(20_000))


@pytest.mark.parametrize("above", ["", "Title\r\n\nuser,item,rating\n", '"a\nb",1,1\n', "1,1,1\r"])
@pytest.mark.parametrize(
    ("bad", "message"), [("1,2,x", "'x' is not"), ("1,2", "2 fields"), (",2,3", "the row id")]
)
def test_a_late_fault_has_its_line(small_batches, above, bad, message):
    text = f"{above}{MANY}\n,,\n{MANY}"
    with pytest.raises(InputError, match=f"line {len(text.splitlines()) + 1}: {message}"):
        read(text + f"{bad}\n" * 70_000 + MANY)


def test_lines_with_no_id_are_left_out_and_counted(small_batches, caplog):
    guests = ",5,9\n" * 9000
    text = f"user,item,rating\n{guests}{MANY}7,,9\n{guests}"
    assert read(text).values.tolist() == [*range(5)] * 4000
    assert "line 2: the row id is missing; 18,001 of 38,001 lines lack an id" in caplog.text
    assert ingest_sources("ratings.csv", Layout(), "store")["n_observed"] == 20_000
    with pytest.raises(InputError, match="column 'rating', line 7: 'x' is not"):
        read(f"{CLEAN},1,1\n8,9,x\n")
    assert triples(read("id,x\n1,2\n,3\n4,5\n", wide=True)) == [("1", "x", 2), ("4", "x", 5)]


@pytest.mark.parametrize(
    "text",
    [
        "1,10\n2,11\n",
        "user,item\na,b\n",
        ",user,item\n0,1,10\n",
        "1\t10\t881250949\n2\t11\t891717742\n",
        "a,b,1700000000123\nc,d,1700000500000\n",
        "1,10,1700000000.25\n",
        "1,10,2024-05-31 10:00:00\n2,11,2024-06-01 11:00:00\n",
        "1,10,20240531\n",
        "user,item,timestamp\n1,10,5\n",
        "user,item,seen\n1,10,1700000000\n",
    ],
)
def test_clicks_are_not_read_as_ratings(text):
    with pytest.raises(InputError, match="These look like clicks"):
        read(text)
    clicks = read(text, implicit=True)
    assert {row for row, _, _ in triples(clicks)} <= set("12ac")
    assert set(clicks.values) == {1}


def test_values_that_look_like_times_can_be_named():
    assert read("1,10,1700000000\n", value_column=3).values.tolist() == [1.7e9]
    assert read("user,item,value\n1,10,1700000000\n").values.tolist() == [1.7e9]
    assert read("1,10,1700000000\n1,11,25\n").values.tolist() == [1.7e9, 25]
    with pytest.raises(InputError, match="column 3 seems to hold times; set `value_column`"):
        read("1,10,1700000000,4\n")


def test_no_line_is_lost_or_doubled_where_the_slow_reader_takes_over(small_batches):
    cells = read(f"{MANY}  \n1,1,9\r\n{MANY}")
    assert cells.values.tolist() == [*range(5)] * 4000 + [9] + [*range(5)] * 4000


@pytest.mark.parametrize("plain_lines", range(1630, 1640))
def test_a_quoted_line_break_at_the_edge_of_a_block(small_batches, plain_lines):
    review = '2,2,2,"so\n3,3,3,so\n4,4,4,""bad"""\n'
    cells = read("1,1,1,abc\n" * plain_lines + review + "5,5,5,\n" * 9)
    assert cells.values.tolist() == [1] * plain_lines + [2] + [5] * 9


@given(
    st.sampled_from(text_lines.DELIMITERS),
    st.lists(st.tuples(st.lists(FIELDS, min_size=3, max_size=3), ENDS), max_size=4),
)
@settings(max_examples=300)
def test_the_scan_agrees_with_reading_line_by_line(delimiter, rows):
    text = "1,2,3\n" * 9 + "".join(",".join(fields) + end for fields, end in rows)
    Path("a.txt").write_bytes(text.replace(",", delimiter).encode())

    def outcome(most_columns):
        with (
            patch.object(table_reader, "SCAN_COLUMNS", most_columns),
            table_reader.open_reader("a.txt", 3) as table,
        ):
            try:
                return [c.to_pylist() for c in table.read().texts()]
            except InputError as error:
                return str(error)

    assert outcome(1000) == outcome(0)


def test_batches_share_one_decimal_mark(small_batches):
    many = MANY.replace(",", ";")
    assert read(f"1;1;1,234\n{many}1;1;0,5\n").values[[0, -1]].tolist() == [1.234, 0.5]
    with pytest.raises(InputError, match=r"line 1: .*thousands mark"):
        read(f"1;1;1,234\n{many}")
    with pytest.raises(InputError, match=r"line 20002: .*decimal mark"):
        read(f"1\t1\t1.000\n{many}1;1;0,5\n".replace(";", "\t"))
    assert len(read("Total,1,1\n" * 5000 + "a,1,1\n")) == 5001


def test_many_ids_of_every_length_stay_apart(small_batches):
    ids = [
        f"{'é' * (n % 9)}{n // 2}" for n in np.random.default_rng(0).integers(10**5, size=60_000)
    ]
    ids += ["".join(text) for n in (1, 2, 3, 7, 8) for text in product("09:", repeat=n)] * 2
    cells = read("".join(f"{one},1,1\n" for one in ids))
    assert cells.row_ids.labels[cells.rows].tolist() == ids
    assert len(cells.row_ids) == len(set(ids))


def test_a_cut_off_gzip_is_refused():
    packed = gzip.compress("".join(f"{n},{n % 97},3\n" for n in range(50_000)).encode())
    with pytest.raises(InputError, match="cut short"):
        read(packed[: len(packed) // 2], "ratings.csv.gz")


@pytest.mark.parametrize(
    ("name", "layout", "counts", "mean"),
    [
        ("ml-100k/u.data", {}, (100_000, 943, 1682), 3.5299),
        ("ml-100k/u1.base", {}, (80_000, 943, 1650), 3.5284),
        ("ml-100k/u1.test", {}, (20_000, 459, 1410), 3.5359),
        ("ml-1m/ratings.csv.gz", {}, (1_000_209, 6040, 3706), 3.5816),
        ("ml-latest-small/ratings.csv", {}, (100_836, 610, 9724), 3.5016),
        ("filmtrust/ratings.txt", {}, (35_497, 1508, 2071), 3.0028),
        (
            "jester1/jester-data-1.csv.gz",
            {"wide": True, "missing": 99, "drop_column": "1"},
            (1_810_455, 24_983, 100),
            0.8798,
        ),
        (
            "jester3/jester-data-3.csv.gz",
            {"wide": True, "missing": 99, "drop_column": "1"},
            (616_912, 24_938, 100),
            0.2964,
        ),
        ("lenk/lenk.csv", {"task": "task", "target": "target"}, (3600, 180, 20), 4.8367),
        ("lenk/lenk190.csv", {"task": "task", "target": "target"}, (3800, 190, 20), 4.7516),
        ("school/school.csv", {"task": "task", "target": "target"}, (15_362, 139, 251), 20.5973),
    ],
)
def test_real_files(name, layout, counts, mean, real_data):
    cells = read_sources([real_data / name], Layout.parse(layout))
    assert (len(cells), len(cells.row_ids), len(cells.col_ids)) == counts
    assert cells.values.mean() == pytest.approx(mean, abs=1e-4)


@pytest.mark.slow
def test_real_guest_checkouts(real_data, caplog):
    layout = Layout(row_column="CustomerID", col_column="StockCode", value_column="Quantity")
    cells = read_sources(real_data / "online-retail/online_retail.csv.gz", layout)
    assert (len(cells), len(cells.row_ids)) == (406_829, 4372)
    assert "135,080 of 541,909 lines" in caplog.text


def test_real_feature_files(real_data):
    assert len(Features.of(real_data / "ml-latest-small/movies.csv", "movies").ids) == 9742
    assert len(Features.of(real_data / "ml-100k/u.item", "movies", "latin-1").ids) == 1682


def test_real_stars_zeros_and_repeats(real_data):
    for name, stars in [
        ("ml-100k/u.data", [6110, 11_370, 27_145, 34_174, 21_201]),
        ("ml-1m/ratings.csv.gz", [56_174, 107_557, 261_197, 348_971, 226_310]),
    ]:
        values = read_sources(real_data / name, Layout()).values
        assert np.unique(values, return_counts=True)[1].tolist() == stars
    jester = Layout(wide=True, missing=99, drop_column=["1"])
    for n, zeros in ((1, 5383), (3, 1821)):
        values = read_sources(real_data / f"jester{n}/jester-data-{n}.csv.gz", jester).values
        assert np.count_nonzero(values == 0) == zeros
    assert ingest_sources(real_data / "filmtrust/ratings.txt", Layout(), "s")["n_repeats"] == 3
