"""Keeping a spreadsheet from running text in a CSV file as a formula.

Such text is written behind an apostrophe, and the reader takes one off. Text that has apostrophes
before a formula already gets one more, so that every text comes back as it was.
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

FORMULA = r"'*(?:=|[-+@][\s\S]*[(|!])"  # a sign alone, as in -5 or @ann, can call nothing
TO_ESCAPE = re.compile(f"^({FORMULA})")
TO_UNESCAPE = re.compile(f"^'({FORMULA})")


def escape(text: str) -> str:
    return f"'{text}" if TO_ESCAPE.match(text) else text


def unescape(text: str) -> str:
    return text[1:] if TO_UNESCAPE.match(text) else text


def escape_column(texts: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(texts, TO_ESCAPE.pattern, r"'\1", max_replacements=1)


def unescape_column(texts: pa.Array) -> pa.Array:
    """Most columns have no apostrophe at all, which their bytes show quickly."""
    if not (np.frombuffer(texts.buffers()[2], np.uint8) == ord("'")).any():
        return texts
    return pc.replace_substring_regex(texts, TO_UNESCAPE.pattern, r"\1", max_replacements=1)
