"""Delimited text line by line. This is slow, and serves to find the layout and to place errors."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, pairwise
from typing import IO

import numpy as np

from boxnorm.errors import InputError
from boxnorm.io.escaping import unescape
from boxnorm.io.unpacking import Unpacked

DELIMITERS = ("::", "\t", ";", ",", "|", " ")  # on a tie, the earlier one wins
HEAD = 200  # lines that decide the layout
MAX_LINE = 1 << 21  # characters
SKIP_BYTES = 1 << 20  # bytes of plain lines to pass at a time
CONTENT = np.array([chr(byte).isalnum() and byte < 128 for byte in range(256)])

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))


@dataclass(frozen=True)
class ParsedLine:
    number: int  # from 1, as an editor shows it
    index: int  # from 0, counting a quoted field's line breaks as none
    fields: list[str]
    height: int = 1  # more, if a quoted field has line breaks

    @property
    def filled(self) -> int:
        return len(self.fields) - self.fields.count("")


def split_lines(
    file: Unpacked, delimiter: str, offset: int = 0, passed: int = 0, strict: bool = False
) -> Iterator[ParsedLine]:
    """Every line from the byte `offset` on, above which lie `passed` lines.

    If `strict`, a quote that runs over a line's end must be closed as CSV demands.
    Otherwise a stray one would swallow the lines below.
    """
    pending: list[str] = []

    def prepared(stream: IO[str]) -> Iterator[str]:
        for number, text in enumerate(iter(lambda: stream.readline(MAX_LINE), ""), passed + 1):
            if "\0" in text:
                raise UnicodeError
            if len(text) == MAX_LINE:
                raise InputError(f"{file.name}, line {number}: over {MAX_LINE:,} characters")
            if delimiter == " ":
                text = text.replace("\t", " ").strip() + "\n"
            pending.append(text.replace("::", single) if delimiter == "::" else text)
            yield pending[-1]

    single, number = "\x1f" if delimiter == "::" else delimiter, passed + 1
    split = partial(csv.reader, delimiter=single, skipinitialspace=True)
    with file.path.open("rb") as raw:
        raw.seek(offset)
        stream = io.TextIOWrapper(raw, "utf-8-sig", newline="")
        try:
            for index, fields in enumerate(split(prepared(stream)), passed):
                if len(pending) > 1 and strict:
                    next(split(pending, strict=True))
                if delimiter == "::":
                    fields = [field.replace(single, delimiter) for field in fields]
                fields = list(map(str.strip, fields))
                if any("'" in text for text in pending):
                    fields = list(map(unescape, fields))
                yield ParsedLine(number, index, fields, len(pending))
                number += len(pending)
                pending.clear()
        except csv.Error:
            raise InputError(f"{file.name}, line {number}: a quote is not closed") from None


def first_lines(file: Unpacked, delimiter: str) -> list[ParsedLine]:
    return list(islice((line for line in split_lines(file, delimiter) if line.filled), HEAD))


def lines_from(
    file: Unpacked, delimiter: str, first: ParsedLine, skip: int
) -> Iterator[ParsedLine]:
    """The lines from `first` on, after the next `skip` of those that have content."""
    offset, skipped = skip_plain_lines(file, offset_of(file, first), skip)
    skip -= skipped
    for line in split_lines(file, delimiter, offset, first.number - 1 + skipped, strict=True):
        if skip:
            skip -= bool(line.filled)
        else:
            yield line


def offset_of(file: Unpacked, line: ParsedLine) -> int:
    with file.path.open(encoding="utf-8", newline="") as stream:
        return sum(len(text.encode()) for text in islice(stream, line.number - 1))


def skip_plain_lines(file: Unpacked, offset: int, most: int) -> tuple[int, int]:
    """The offset after up to `most` lines, and their count, found without splitting them.

    That works while lines end in LF, begin with a letter or digit, and have no quote.
    """
    count = 0
    with file.path.open("rb") as raw:
        raw.seek(offset)
        while (text := raw.read(SKIP_BYTES) + raw.readline(MAX_LINE)).endswith(b"\n"):
            data = np.frombuffer(text, np.uint8)
            ends = np.flatnonzero(data == ord("\n"))
            plain = CONTENT[data[0]] and CONTENT[data[ends[:-1] + 1]].all() and b'"' not in text
            lone_return = b"\r" in text and text.count(b"\r") != text.count(b"\r\n")
            if count + len(ends) > most or not plain or lone_return:
                break
            offset, count = raw.tell(), count + len(ends)
    return offset, count


def find_delimiter(file: Unpacked, least_width: int) -> tuple[str, int]:
    """The delimiter that cuts most of the first lines into the same number of fields."""

    def agreement(delimiter: str) -> tuple[bool, float, int]:
        widths = Counter(len(line.fields) for line in first_lines(file, delimiter))
        width, lines = max(widths.items(), key=lambda item: (item[1], item[0]), default=(0, 0))
        return width >= least_width, lines / max(widths.total(), 1) * (width > 1), width

    scores = {delimiter: agreement(delimiter) for delimiter in DELIMITERS}
    marks = [d for d in DELIMITERS if d != " " and scores[d][1] > 0.5] or DELIMITERS
    best = max(marks, key=lambda delimiter: scores[delimiter][:2])
    return best, scores[best][2]


def with_row_names(head: list[ParsedLine], width: int) -> list[ParsedLine]:
    """R leaves the column of row names out of its header, which is then one field short."""

    def has_numbers(line: ParsedLine) -> bool:
        return any(re.fullmatch(r"[-+.,\d]+", field) for field in line.fields)

    for n, (line, below) in enumerate(pairwise(head)):
        if has_numbers(line) or line.filled == width:
            break
        if 2 <= len(line.fields) == line.filled == width - 1 and has_numbers(below):
            return [*head[:n], replace(line, fields=["", *line.fields]), *head[n + 1 :]]
    return head
