"""Folders of Parquet parts that differ from each other, and table formats built on them."""

from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from upath import UPath

from boxnorm import InputError
from boxnorm.data.ids import IdMap
from boxnorm.io import columns
from boxnorm.io.side_features import Features
from boxnorm.io.sources import read_sources
from boxnorm.settings import Layout


def listed(source, **layout):
    cells = read_sources(source, Layout.parse(layout)).observed()
    ids = cells.row_ids.text.take(cells.rows), cells.col_ids.text.take(cells.cols)
    return sorted(zip(*(side.to_pylist() for side in ids), cells.values, strict=True))


def write(path, table):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(table), path)


def wide(ids, name="user"):
    """Each row holds its own id as its value."""
    return pd.DataFrame({"a": np.array(ids, float)}, pd.Index(ids, name=name))


ONE = {"user": [1], "item": [2], "rating": [3]}
MARKS = {
    "Delta Lake": "_delta_log/00000000000000000000.json",
    "Iceberg": "metadata/00001-a.metadata.json",
    "Hudi": ".hoodie/hoodie.properties",
}


@pytest.mark.parametrize("name", MARKS)
@pytest.mark.parametrize("root", [".", "memory://formats"])
def test_a_table_format_is_refused_by_name(name, root, tmp_path):
    write("part.parquet", ONE)
    table = UPath(root) / tmp_path.name
    part = "data/day=1/a.parquet" if name == "Iceberg" else "day=1/a.parquet"
    for file in (table / part, table / MARKS[name]):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(Path("part.parquet").read_bytes())
    for place in (table, (table / part).parent, table / part):
        with pytest.raises(InputError, match=f"{name} table.*current rows"):
            listed(str(place))


def test_a_table_format_below_plain_parts_is_refused():
    write("all/a.parquet", ONE)
    write("all/more/b.parquet", ONE)
    Path("all/more/_delta_log").mkdir()
    with pytest.raises(InputError, match="Delta Lake"):
        listed("all")


@pytest.mark.parametrize("name", ["user", None])
def test_each_part_has_its_own_index(name):
    parts = [range(101, 104), range(501, 504), [7, 3, 90], range(40, 20, -10)]
    for n, ids in enumerate(parts):
        write(f"t/part.{n}.parquet", wide(ids, name))
    assert listed("t", wide=True) == sorted((str(i), "a", i) for ids in parts for i in ids)


@pytest.mark.parametrize("first", [0, 1])
def test_twelve_parts_keep_their_order(first):
    frame = pd.DataFrame({"a": np.arange(1.0, 25)}, pd.RangeIndex(first, first + 24))
    for n in range(12):
        write(f"t/part.{n}.parquet", frame[2 * n : 2 * n + 2])
    assert listed("t", wide=True) == sorted((str(i), "a", i) for i in range(1, 25))


def test_an_index_that_no_longer_matches_its_rows_is_not_used():
    write("t.parquet", pa.table(wide(range(101, 106)).assign(b=range(5))).take([1, 4]))
    with pytest.raises(InputError, match="lost its row ids"):
        listed("t.parquet", wide=True)
    with pytest.raises(InputError, match="lost its row ids"):
        Features.of("t.parquet", "side")
    write("t.parquet", pa.table(pd.DataFrame(ONE, range(5, 8))).take([1]))
    assert listed("t.parquet") == [("1", "2", 3)]


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
@pytest.mark.parametrize("name", ["user", "user_id"])
def test_a_leftover_index_yields_to_a_column_of_ids(suffix, name):
    frame = pd.DataFrame({name: [11, 12, 13], "a": [1, 2, 3]}, [0, 4, 5])
    getattr(frame, f"to_{suffix}")(f"t.{suffix}")
    assert listed(f"t.{suffix}", wide=True) == [("11", "a", 1), ("12", "a", 2), ("13", "a", 3)]


def test_ids_in_the_names_of_folders_stay_as_written():
    for n, user in enumerate(["007", "7", "0306406152"]):
        write(f"t/user={user}/a.parquet", {"item": [1], "rating": [n]})
    assert listed("t") == [("007", "1", 0), ("0306406152", "1", 2), ("7", "1", 1)]
    write("t/user=a%2Fb/a.parquet", {"item": [1], "rating": [3]})
    write("t/user=__HIVE_DEFAULT_PARTITION__/a.parquet", {"item": [1], "rating": [4]})
    assert listed("t")[3:] == [("a/b", "1", 3)]


def test_later_parts_may_have_other_types_and_columns():
    write("t/0.parquet", {"user": [7], "a": [1]})
    write("t/1.parquet", {"user": ["007"], "b": [4], "a": [2.5]})
    assert listed("t", wide=True) == [("007", "a", 2.5), ("007", "b", 4), ("7", "a", 1)]


@pytest.mark.parametrize("first", [10**17, 10**24, 10**14])
def test_long_ids_stored_as_decimals(first):
    ids = pa.array([Decimal(first + n) for n in (1, 2)], pa.decimal128(38, 10))
    values = pa.array([Decimal("3.5"), Decimal(0)], pa.decimal128(38, 10))
    write("t.parquet", {"user": ids, "item": [1, 1], "rating": values})
    expected = [str(first + 1), str(first + 2)]
    assert listed("t.parquet") == [(expected[0], "1", 3.5), (expected[1], "1", 0)]
    assert IdMap.encode(ids)[0].text.to_pylist() == expected


def test_parts_with_no_suffix_and_strays():
    write("t/000000_0", ONE)
    write("t/000001_0", ONE | {"rating": [3.5]})
    Path("t/_SUCCESS").write_text("{}")
    assert listed("t") == [("1", "2", 3), ("1", "2", 3.5)]
    Path("t/more.csv").write_text("5,6,7\n")
    with pytest.raises(InputError, match=r"more\.csv lies among Parquet parts"):
        listed("t")


def test_numbers_are_not_turned_into_text(monkeypatch):
    values = np.random.default_rng(0).normal(size=1000)
    write("t.parquet", {"user": range(1000), "item": [1] * 1000, "rating": values})
    converted, convert = [], columns.floats_as_text
    monkeypatch.setattr(columns, "floats_as_text", lambda x: converted.append(x) or convert(x))
    assert np.array_equal(read_sources("t.parquet", Layout()).values, values)
    assert sum(map(len, converted)) < 1000  # the first lines are, to find the layout


def test_impute_keeps_every_parts_index_columns_and_keys(run):
    write("t/site=007/0.parquet", wide(range(101, 104)).assign(a=[1, 2, 3]))
    write("t/site=7/0.parquet", wide(range(501, 504)).assign(a=[0.5, 2, 4], b=[6, 6, 6]))
    assert run("impute", "t", "--out", "out.parquet", "--lam", 1, "--norm", "trace")[0] == 0
    filled = pd.read_parquet("out.parquet")
    assert (filled.index.name, filled.index.tolist()) == ("user", [101, 102, 103, 501, 502, 503])
    assert filled.to_dict("list") == {
        "a": [1, 2, 3, 0.5, 2, 4],
        "b": [6] * 6,
        "site": ["007"] * 3 + ["7"] * 3,
    }
