"""Streaming gives the store that reading into memory gives."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from boxnorm import InputError
from boxnorm.data.blocks import Dataset
from boxnorm.io import arrow_csv, parquet, table_reader
from boxnorm.io.ingest import ingest_sources
from boxnorm.io.sources import read_sources
from boxnorm.settings import Layout
from boxnorm.storage import external_sort
from boxnorm.storage.store import ingest, open_store


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(table_reader, "BATCH_FIELDS", 4 * 2048)
    monkeypatch.setattr(parquet, "BATCH_FIELDS", 4 * 2048)
    monkeypatch.setattr(arrow_csv, "BLOCK", 8000)
    monkeypatch.setattr(external_sort, "BATCH_CELLS", 2000)


@pytest.mark.parametrize("layout", [Layout(), Layout(weight_column="w", missing=3)], ids=["", "w"])
@pytest.mark.parametrize(("users", "items"), [(900, 40), (40, 900)])
def test_streamed_and_in_memory_agree(users, items, layout):
    rng = np.random.default_rng(0)
    ids = {"user": rng.integers(users, size=20_000), "item": rng.integers(items, size=20_000)}
    table = pd.DataFrame(ids).assign(rating=ids["user"] % 5.0, w=rng.integers(3, size=20_000))
    table.loc[5000:10_000, "rating"] = np.nan  # whole batches
    table.loc[14_000:, "rating"] = rng.normal(size=6000)
    table[:15_000].to_csv("a.csv", index=False)
    table[15_000:].assign(item=table["item"].map("i{}".format)).to_parquet("b.parquet")
    files = ["a.csv", "b.parquet"]
    cells = read_sources(files, layout)
    counts = ingest_sources(files, layout, "streamed", 2000)
    assert counts == ingest(cells, "whole", 2000) | {"implicit": False}
    assert counts["n_repeats"] and counts["n_blocks"] > 3
    assert counts["fingerprint"] == Dataset.from_cells(cells).fingerprint()
    assert counts["fingerprint"] == Dataset.from_cells(open_store("streamed").cells()).fingerprint()
    assert open_store("streamed").row_ids.name == "user"
    assert {path.name for path in Path().iterdir()} == {*files, "streamed", "whole"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2,3,1\n" * 9000 + "1,2,x,1\n", "line 9001: 'x' is not a number"),
        ("1,2,,1\n", "holds no values"),
        ("1,2,3,0\n", "no observed cells"),
    ],
    ids=["late", "missing", "weightless"],
)
def test_a_bad_file_leaves_nothing_behind(text, message):
    Path("a.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        ingest_sources("a.csv", Layout(weight_column="4"), "store")
    assert [path.name for path in Path().iterdir()] == ["a.csv"]
