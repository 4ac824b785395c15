"""Numbers as people write them in tables."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from itertools import compress
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from boxnorm.data.cells import LARGEST, Floats, iso_seconds
from boxnorm.errors import InputError
from boxnorm.io.columns import is_empty
from boxnorm.io.table_reader import RawTable, TableReader

MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none")
BOOLEANS = ("false", "true")  # read as 0 and 1
NUMBER = r"^[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?$"
LIMIT = re.compile(r"([<>\u2264\u2265])=? ?(-?\d*[.,]?\d+)")  # as in <0.01
GAPS = " \u00a0\u202f\u2019'"  # which only ever part thousands
MINUS = "\u2212"
TOO_LARGE = f"is too large; the limit is {LARGEST:g}"

Texts: TypeAlias = pa.Array | pa.ChunkedArray


def grouped(marks: str, decimal: str, least: int = 1) -> str:
    """The pattern of a number with `least` or more thousands marks."""
    return rf"[+-]?[1-9]\d{{0,2}}([{marks}]\d{{3}}){{{least},}}([{decimal}]\d+)?"


WRITTEN = re.compile("|".join([NUMBER, grouped(f",{GAPS}", "."), grouped(f".{GAPS}", ",")]))


def is_number(text: str) -> bool:
    return re.match(NUMBER, text) is not None


def is_numeral(text: str) -> bool:
    """A number, be it with thousands marks or a typographer's minus."""
    return WRITTEN.fullmatch(text.replace(MINUS, "-")) is not None


def is_value(text: str) -> bool:
    """Whether a value's place may hold this text."""
    return is_numeral(text) or text.lower() in MISSING + BOOLEANS


def plain_numbers(texts: Iterable[str]) -> list[float]:
    """Those of the texts that are numbers without thousands marks."""
    return [float(text.replace(",", ".")) for text in texts if is_number(text)]


def blank_words(texts: Texts, words: Collection[str]) -> Texts:
    """With empty text in place of these words for a missing value, in any letter case."""
    lower = pa.array([word.lower() for word in words])
    return pc.if_else(pc.is_in(pc.utf8_lower(texts), lower), "", texts)


def blank_number(values: Floats, missing: float | str | None) -> Floats:
    """With NaN in place of `missing`, if that is a number."""
    return np.where(values == missing, np.nan, values) if isinstance(missing, float) else values


def words_as_digits(texts: Texts, words: Sequence[str] = BOOLEANS) -> Texts:
    """With 0 in place of the first word and 1 of the second, in any letter case."""
    for number, word in enumerate(words):
        texts = pc.if_else(pc.equal(pc.utf8_lower(texts), word.lower()), str(number), texts)
    return texts


def parse_numbers(
    table: RawTable, columns: Sequence[int], decimal: str | None, hint: str = ""
) -> Floats:
    """The columns as the rows of a matrix, with NaN where a value is missing."""
    return NumberParser(table.reader, decimal, hint=hint).parse(table, columns)


def stored_numbers(table: RawTable, column: int) -> Floats:
    """A column that the file itself types as numbers."""
    chunks = [chunk.cast(pa.float64(), safe=False) for chunk in table.chunks[column]]
    values = pa.chunked_array(chunks, pa.float64()).to_numpy()
    if (bad := np.abs(values) > LARGEST).any():
        value = values[position := int(bad.argmax())]
        problem = "is infinite" if np.isinf(value) else TOO_LARGE
        raise table.error(position, f"'{value}' {problem}", column)
    return values


def parse_times(table: RawTable, column: int) -> Floats:
    """Dates such as 2024-05-31, with or without a time of day, as seconds since 1970."""
    texts = table[column]
    times = iso_seconds(texts.to_pandas(), errors="coerce")
    if times.isna().any():
        position = int(times.isna().argmax())
        problem = "is neither a number nor a date such as 2024-05-31"
        raise table.error(position, f"{texts[position].as_py()[:40]!r} {problem}", column)
    return times.to_numpy()


class NumberParser:
    """Parses the batches of a table in turn, and holds them all to one decimal mark.

    `missing` is a number or word that stands for a missing value. `hint` ends the
    message about a word that is not a number.
    """

    def __init__(
        self,
        reader: TableReader,
        decimal: str | None,
        missing: float | str | None = None,
        hint: str = "",
    ) -> None:
        decimal = None if reader.has_types else decimal  # which is then meant for another file
        self.remedy = "store it as a number" if reader.has_types else "set `decimal`"
        self.missing, self.hint, self.delimiter = missing, hint, reader.delimiter
        self.decimal, self.is_certain = decimal, decimal is not None
        self.has_thousands = decimal is not None  # whether the other mark may part them
        self.doubt: Callable[[], InputError] | None = None

    def parse(self, table: RawTable, columns: Sequence[int]) -> Floats:
        values = np.empty((len(columns), len(table)))
        is_stored = np.array([table.is_numeric(column) for column in columns])
        for n in np.flatnonzero(is_stored).tolist():
            values[n] = stored_numbers(table, columns[n])
        if len(table) and not is_stored.all():
            values[~is_stored] = self._parsed(table, list(compress(columns, ~is_stored)))
        if table.is_last:
            self.check_mark()
        return blank_number(values, self.missing)

    @property
    def marks(self) -> tuple[str | None, bool, bool]:
        """What the lines so far have shown, and the lines below are held to."""
        return self.decimal, self.is_certain, self.has_thousands

    def check_mark(self) -> None:
        """Once the whole table is read."""
        if self.doubt and not self.is_certain:
            raise self.doubt()

    def _parsed(self, table: RawTable, columns: Sequence[int]) -> Floats:
        chunks = [chunk for column in columns for chunk in table[column].chunks]
        texts = pa.chunked_array(chunks, pa.string())
        values = self._plain(texts)
        if values is None:
            values = self._checked(texts, table, columns)
        return values.reshape(len(columns), -1)

    def _plain(self, texts: pa.ChunkedArray) -> Floats | None:
        """The quick way, for numbers as programs write them and empty fields."""
        if self.decimal == "," or (self.delimiter == ";" and not self.is_certain):
            return None
        if (empty := is_empty(texts)).any():
            texts = pc.if_else(empty, "0", texts)
        try:
            texts[:256].cast(pa.float64())  # Arrow is slow to fail, so try a few first
            values = texts.cast(pa.float64()).to_numpy()
        except pa.ArrowInvalid:
            return None
        if not (values.min() >= -LARGEST and values.max() <= LARGEST):
            return None
        if self.decimal is None and pc.any(pc.match_substring(texts, ".")).as_py():
            self.decimal, self.is_certain = ".", True
        return np.where(empty, np.nan, values)

    def _checked(self, fields: pa.ChunkedArray, table: RawTable, columns: Sequence[int]) -> Floats:
        """Each distinct text is looked at once, and a rating scale has few."""
        encoded = fields.dictionary_encode().combine_chunks()
        written, codes = encoded.dictionary, encoded.indices.to_numpy().reshape(len(columns), -1)

        def fault(bad: pa.Array | np.ndarray, problem: str) -> Callable[[], InputError] | None:
            if not (marked := np.asarray(bad)).any():
                return None
            position, column = np.argwhere(marked[codes].T)[0]
            text = written[codes[column, position]].as_py()
            return partial(table.error, position, f"{text[:40]!r} {problem}", columns[column])

        def refuse(bad: pa.Array | np.ndarray, problem: str) -> None:
            if error := fault(bad, problem):
                raise error()

        words = (*MISSING, self.missing) if isinstance(self.missing, str) else MISSING
        texts = words_as_digits(blank_words(written, words))
        missing = pc.equal(texts, "")
        wrong = pc.invert(pc.or_(missing, pc.match_substring_regex(texts, NUMBER)))
        if pc.any(wrong).as_py():
            refuse(pc.match_substring_regex(texts, r"(?i)^[+-]?inf(inity)?$"), "is infinite")
            texts = self._without_thousands(texts)
            wrong = pc.and_not(wrong, pc.match_substring_regex(texts, NUMBER))
            refuse(wrong, f"is not a number{self.hint}")
        elif self.has_thousands:
            texts = self._without_thousands(texts)

        marked = {mark: pc.match_substring(texts, mark) for mark in ".,"}
        firsts = {m: at for m in ".," if (at := pc.index(marked[m], True).as_py()) >= 0}
        self.decimal = self.decimal or min(firsts, key=firsts.__getitem__, default=None)
        if mark := self.decimal:
            # 1,234 may be a thousand and more; so may 1.234 in files of decimal-comma countries.
            self.is_certain |= mark == "." and self.delimiter != ";"
            if not self.is_certain:
                unclear = pc.match_substring_regex(texts, rf"^[+-]?[1-9]\d{{0,2}}[{mark}]\d{{3}}$")
                self.is_certain = not unclear.equals(marked[mark])
                problem = f"may have a decimal mark or a thousands mark; {self.remedy}"
                self.doubt = self.doubt or fault(unclear, problem)
            other = "," if mark == "." else "."
            hint = (
                "" if self.has_thousands else f"; if one of the two parts thousands, {self.remedy}"
            )
            refuse(marked[other], f"has {other!r} where {mark!r} is the decimal mark{hint}")

        pointed = pc.if_else(missing, "nan", pc.replace_substring(texts, ",", "."))
        values = pointed.cast(pa.float64()).to_numpy()
        refuse(np.abs(values) > LARGEST, TOO_LARGE)
        return values[codes]

    def _without_thousands(self, texts: pa.Array) -> pa.Array:
        """With a plain minus, and without the thousands marks that can be nothing else."""
        texts = pc.replace_substring(texts, MINUS, "-")
        for decimal, other in (".,", ",."):
            with_fraction = grouped(other, decimal).removesuffix("?")
            telling = f"^({grouped(other, decimal, 2)}|{with_fraction})$"
            is_told = pc.any(pc.match_substring_regex(texts, telling)).as_py()
            if is_told and self.decimal in (None, decimal):
                self.decimal, self.is_certain, self.has_thousands = decimal, True, True
        marks = GAPS
        if self.has_thousands:
            marks += "," if self.decimal == "." else "."
        fits = pc.match_substring_regex(texts, f"^{grouped(marks, self.decimal or '.,')}$")
        return pc.if_else(fits, pc.replace_substring_regex(texts, f"[{marks}]", ""), texts)
