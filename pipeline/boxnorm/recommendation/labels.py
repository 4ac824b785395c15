"""Titles for a model's columns, to show beside their ids in an answer."""

import logging
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from boxnorm.data.frames import as_pandas, has_index
from boxnorm.data.ids import UNKNOWN, IdMap, sorted_unique
from boxnorm.errors import InputError
from boxnorm.io.headers import find_header, full_lines, role_of
from boxnorm.io.numbers import is_value
from boxnorm.io.table_reader import TableReader, open_reader
from boxnorm.io.text_lines import ParsedLine
from boxnorm.linalg.factors import Array
from boxnorm.storage.archive import Archive, ArchiveWriter
from boxnorm.storage.filesystem import Place

log = logging.getLogger("boxnorm")

# An answer's columns that hold column ids, each with the column of their titles.
LABEL_OF = {"col": "label", "similar": "similar_label", "because": "because_label"}
TITLE_WORDS = ("title", "label", "name", "description")  # in a header, best first
SAMPLE = 100  # entries that show whether a column holds words


@dataclass(frozen=True)
class LabelFile:
    path: Place
    encoding: str | None = None


class Labels:
    """`titles` has one for each of the `col_ids`, which is empty where there is none."""

    def __init__(self, col_ids: IdMap, titles: Array) -> None:
        self.titles = titles
        pairs = zip(col_ids.plain.to_pylist(), titles.tolist(), strict=True)
        self._by_id = {col: title for col, title in pairs if title}

    @classmethod
    def of(cls, source: Any, col_ids: IdMap) -> Self:
        """From a file, a dict, a Series or a frame. An id that repeats gets its commonest title."""
        if isinstance(source, str | os.PathLike):
            source = LabelFile(source)
        if isinstance(source, LabelFile):
            name, table = str(source.path), read_table(source, col_ids)
        else:
            name, table = "labels", as_table(source)
        key, positions = id_column(table, col_ids, name)
        texts = table.iloc[:, title_column(table, key, name)].astype("string").fillna("")
        pairs = pd.DataFrame({"col": positions, "title": texts.str.strip().to_numpy(object)})
        pairs = pairs[(pairs.col != UNKNOWN) & (pairs.title != "")]
        counts = pairs.groupby(["col", "title"]).size().sort_values(ascending=False, kind="stable")
        commonest = counts.index.to_frame().drop_duplicates("col")
        titles = np.full(len(col_ids), "", object)
        titles[commonest.col.to_numpy()] = commonest.title.to_numpy()
        if len(commonest) < len(col_ids):
            log.info(f"{name} has titles for {len(commonest):,} of the {len(col_ids):,} columns")
        return cls(col_ids, titles)

    def added_to(self, table: pa.Table) -> pa.Table:
        for name in LABEL_OF.keys() & table.column_names:
            ids = table[name].combine_chunks().dictionary_encode()
            titles = pa.array(map(self._by_id.get, ids.dictionary.to_pylist()), pa.string())
            beside = table.column_names.index(name) + 1
            table = table.add_column(beside, LABEL_OF[name], titles.take(ids.indices))
        return table

    def write(self, writer: ArchiveWriter) -> None:
        writer.write("cols/titles", self.titles)

    @classmethod
    def read(cls, archive: Archive, col_ids: IdMap) -> Self | None:
        return cls(col_ids, archive.read("cols/titles")) if "cols/titles" in archive else None


def labelled(tables: Iterable[pa.Table], source: Any, col_ids: IdMap) -> Iterable[pa.Table]:
    """The tables of an answer, with the titles from `source` unless that is None."""
    return tables if source is None else map(Labels.of(source, col_ids).added_to, tables)


def read_table(file: LabelFile, col_ids: IdMap) -> pd.DataFrame:
    """As text. Without a header, the columns' names are empty."""
    with open_reader(file.path, least_width=2, encoding=file.encoding) as reader:
        find_header(reader, partial(header_of, col_ids))
        table = pd.DataFrame({n: text.to_pandas() for n, text in enumerate(reader.read().texts())})
        return table.set_axis(reader.names or [""] * reader.width, axis=1)


def header_of(col_ids: IdMap, reader: TableReader) -> list[ParsedLine]:
    """A line with a usual name, above the first that has a known id. A header with other names
    does no harm as a line of data."""
    for line in full_lines(reader):
        if (col_ids.positions(line.fields) != UNKNOWN).any():
            break
        if line.filled > 1 and (id_names(line.fields, col_ids) or title_names(line.fields)):
            return [line]
    return []


def as_table(source: Any) -> pd.DataFrame:
    """With any index as the first column."""
    if isinstance(source, Mapping):
        return pd.DataFrame(list(source.items()), columns=["id", "title"], dtype=object)
    had_index, table = has_index(source), as_pandas(source)
    if isinstance(table, pd.Series):
        return table.rename("title").rename_axis("id").reset_index()
    if not isinstance(table, pd.DataFrame):
        raise InputError("labels must be a file's path, a dict from id to title, or a frame")
    is_plain = table.index.name is None and table.index.dtype.kind == "i"  # as from `read_csv`
    if had_index and (table.shape[1] == 1 or not is_plain):
        table = table.reset_index(allow_duplicates=True)
    return table.rename(columns=str)


def id_column(table: pd.DataFrame, col_ids: IdMap, name: str) -> tuple[int, Array]:
    """The column with the most of the model's ids, among any whose names say that they hold them;
    and the position of each of its entries."""

    def positions_in(n: int) -> Array:
        column = table.iloc[:, n]
        filled, positions = column.notna().to_numpy(), np.full(len(column), UNKNOWN)
        if filled.any():
            positions[filled] = col_ids.positions(column[filled])
        return positions

    candidates = id_names(list(table.columns), col_ids) or range(table.shape[1])
    found = {n: positions_in(n) for n in candidates}
    counts = {n: len(sorted_unique(at[at != UNKNOWN])) for n, at in found.items()}
    if not any(counts.values()):
        raise InputError(
            f"{name} has none of the model's column ids, such as {col_ids.text[0].as_py()!r}"
        )
    best = max(counts, key=counts.__getitem__)
    return best, found[best]


def title_column(table: pd.DataFrame, key: int, name: str) -> int:
    """The one with a usual name, or the only other one, or else the first that holds words."""
    others = [n for n in range(table.shape[1]) if n != key]
    named = [n for n in title_names(list(table.columns)) if n != key]
    if named or len(others) == 1:
        return (named or others)[0]
    for n in others:
        sample = [str(entry) for entry in table.iloc[:SAMPLE, n].dropna() if entry != ""]
        if sum(map(is_value, sample)) < len(sample) / 2:
            log.info(
                f"{name}: the titles are like {sample[-1]!r}; to choose, head a column 'title'"
            )
            return n
    raise InputError(f"{name} needs a column of ids, and one of titles")


def id_names(names: Sequence[str], col_ids: IdMap) -> list[int]:
    """The places of the name that the model's columns had, or else of usual ones."""
    lower = [name.lower() for name in names]
    own = [n for n, name in enumerate(lower) if name and name == (col_ids.name or "").lower()]
    return own or [n for n, name in enumerate(lower) if name == "id" or role_of(name) == "col"]


def title_names(names: Sequence[str]) -> list[int]:
    """The places of names such as "title", and then of those such as "product_name"."""
    patterns = (pattern.format(word) for pattern in ("{}", ".+{}") for word in TITLE_WORDS)
    return [
        n
        for pattern in patterns
        for n, name in enumerate(names)
        if re.fullmatch(pattern, name, re.IGNORECASE)
    ]
