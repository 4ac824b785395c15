import gzip
import os
from pathlib import Path
from threading import Thread
from unittest.mock import patch

import numpy as np
import pytest
import scipy.sparse

from boxnorm import InputError
from boxnorm.io import unpacking
from boxnorm.io.clicks import with_implicit
from boxnorm.io.ingest import ingest_sources
from boxnorm.io.model_inputs import read_like
from boxnorm.io.sources import in_memory, open_source, read_sources
from boxnorm.io.table_reader import TextReader
from boxnorm.settings import Layout
from boxnorm.storage.store import ingest

IDS = {"row_column": "Customer No", "col_column": "Code"}
SHOP = (
    "Invoice,Code,Quantity,Date,Price,Customer No\n9,x,6,1970-01-02,2.5,a\n9,y,-2,1970-01-03,1,b\n"
)
ONES = "".join(f"{n},{n % 7},1\n" for n in range(300))
PATTERN = "%%MatrixMarket matrix coordinate pattern general\n2 2 2\n1 1\n2 2\n"


def decided(text, name="log.csv", timed=False, **options):
    Path(name).write_text(text)
    layout = with_implicit(name, Layout.parse(options), timed)
    return layout.implicit, in_memory(open_source(name, layout, timed))


@pytest.mark.parametrize(
    ("text", "options", "counts", "times"),
    [
        ("a,x\nb,y\n", {}, [1, 1], None),
        ("item\tuser\nx\ta\ny\tb\n", {}, [1, 1], None),
        ("a,x,1970-01-02\nb,y,1970-01-03\n", {}, [1, 1], None),
        ("a,x,1970-01-02\nb,y,1970-01-03\n", {"timed": True}, [1, 1], [86400, 172800]),
        (
            "user,page,seen\na,x,1700000000\nb,y,1700000009\n",
            {"timed": True},
            [1, 1],
            [1.7e9, 1.7e9 + 9],
        ),
        ("user,item,day\na,x,3\nb,y,4\n", {"time_column": "day"}, [1, 1], [3, 4]),
        ("user,item,OrderDate\na,x,45371\nb,y,45372.5\n", {}, [1, 1], None),
        ("a,x,\nb,y,\n", {"implicit": True}, [1, 1], None),
        ("a,x,5\nb,y,5.0\n", {}, [5, 5], None),
        ("a,x,3\nb,y,4\n", {"implicit": True}, [3, 4], None),
        ("when,who,what\n2024-01-02,a,x\n2024-01-03,b,y\n", {"implicit": True}, [1, 1], None),
        ("a,x,view\nb,y,buy\n", {"implicit": True}, [1, 1], None),
        ("a,x,view\nb,y,buy\n", {"row_column": 1, "col_column": 2}, [1, 1], None),
        ("user,item,rating,playCount\na,x,5,7\nb,y,1,8\n", {"implicit": True}, [7, 8], None),
        (SHOP, IDS, [6, -2], None),
        (SHOP, IDS | {"time_column": "Date"}, [6, -2], [86400, 172800]),
        (SHOP, IDS | {"value_column": "Price", "implicit": True}, [2.5, 1], None),
        (SHOP.replace("Quantity", "Discount"), IDS, [1, 1], None),
        ("user,x,y\na,1,\nb,,1\n", {"wide": True}, [1, 1], None),
    ],
)
def test_a_log_is_read_as_counts(text, options, counts, times):
    implicit, cells = decided(text, **options)
    assert implicit
    assert cells.row_ids.labels[cells.rows].tolist() == ["a", "b"]
    assert cells.col_ids.labels[cells.cols].tolist() == ["x", "y"]
    assert cells.values.tolist() == counts
    assert (cells.times if times is None else cells.times.tolist()) == times


def test_unknown_names_over_codes_are_a_header():
    cells = decided("visitor,page\nv1,home\nv2,cart\n")[1]
    assert (len(cells), cells.row_ids.name) == (2, "visitor")


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("user,item,count\na,x,3\nb,y,4\n", {}),
        ("p,q,v\na,x,3\nb,y,4\n", {"row_column": "p", "col_column": "q"}),
        ("p,q,v,t\na,x,3,1\nb,y,4,2\n", {"row_column": "p", "col_column": "q", "timed": True}),
        (SHOP, IDS | {"value_column": "Quantity"}),
        (f"{ONES}7,7,2\n", {}),
        (ONES, {"implicit": False}),
        ("a,x,1\n", {}),
        ("user,x,y\na,1,0\nb,0,1\n", {"wide": True}),
    ],
)
def test_values_stay_values(text, options):
    assert decided(text, **options)[0] is False


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("user,rating\na,3\nb,4\n", {}, "which of its 2 columns is the col"),
        ("a,x,0\nb,y,0\n", {}, "every value is 0"),
        ("a,x\nb,y\n", {"implicit": False}, "a completion needs values"),
        ("a,x\nb,y\n", {"timed": True}, "no times beside its ids"),
        ("user,item,grade\na,x,B\nb,y,C\n", {}, "'B' is not a number; for clicks, set"),
        ("user,item,views,purchases\na,x,3,1\n", {"implicit": True}, "set `value_column`"),
        ("user,item,grade,price\na,x,3,1\n", {}, "`implicit` if it has none"),
    ],
)
def test_what_is_neither_is_refused(text, options, message):
    with pytest.raises(InputError, match=message):
        decided(text, **options)


def test_matrix_files():
    implicit, cells = decided(PATTERN, "m.mtx")
    assert implicit and cells.values.tolist() == [1, 1]
    for last, expected in ((1, True), (2, False)):
        scipy.sparse.save_npz("m.npz", scipy.sparse.csr_array([[*[1] * 2000, last]]))
        assert with_implicit("m.npz", Layout()).implicit is expected


def test_several_files_are_clicks_only_together():
    for name, value in (("likes", 1), ("more", 1), ("dislikes", -1)):
        Path(name).write_text(f"a,{name},{value}\nb,{name},{value}\n")
    assert with_implicit(["likes", "more"], Layout()).implicit
    assert not with_implicit(["likes", "dislikes"], Layout()).implicit


def test_a_store_remembers_and_an_unmarked_one_is_judged_by_its_values():
    Path("counts.csv").write_text("a,x,3\nb,y,4\n")
    Path("ones.csv").write_text(ONES)
    for name in ("counts", "ones"):
        is_constant = name == "ones"
        for implicit in (None, True, False):
            ingest_sources(f"{name}.csv", Layout(implicit=implicit), "store")
            expected = is_constant if implicit is None else implicit
            assert with_implicit("store", Layout()).implicit is expected
        ingest(read_sources(f"{name}.csv", Layout()), "unmarked", 100)
        assert with_implicit("unmarked", Layout()).implicit is is_constant
    ingest_sources("ones.csv", Layout(), "store")
    with pytest.raises(InputError, match="goes with a store of clicks"):
        with_implicit(["store", "counts.csv"], Layout())


def test_ratings_are_unpacked_and_read_once():
    Path("r.csv.gz").write_bytes(gzip.compress(f"1,1,5\n2,2,4\n{ONES}".encode()))
    with (
        patch.object(unpacking, "decompress", wraps=unpacking.decompress) as unpack,
        patch.object(
            TextReader, "_batches", autospec=True, side_effect=TextReader._batches
        ) as read,
    ):
        ingest_sources("r.csv.gz", Layout(), "store")
    assert (unpack.call_count, read.call_count) == (1, 1)
    assert not unpack.call_args.args[2].exists()


@pytest.mark.parametrize(
    "count",
    [
        lambda: ingest_sources("pipe", Layout(), "store")["n_observed"],
        lambda: np.sum(read_like("pipe", Layout(implicit=True), ["user", "item"]).values),
    ],
)
def test_clicks_come_through_a_pipe(count):
    os.mkfifo("pipe")
    Thread(target=Path("pipe").write_text, args=[ONES], daemon=True).start()
    assert count() == 300
