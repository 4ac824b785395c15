"""How one column of a text table writes its values, so that its holes can be written alike."""

import re
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from boxnorm.io.numbers import BOOLEANS, MINUS, WRITTEN, words_as_digits

FLAGS = (BOOLEANS, ("no", "yes"))
SIGNED = re.compile(r"([$\u20ac\xa3] ?)?[-+\d., ]*\d( ?[%\u20ac])?")
CODE = r"^(0\d+|-?\d{16,})$"  # labels such as 007, and whole numbers that a float would change
DAY = r"^(19|20)\d\d(0[1-9]|1[012])[0-3]\d$"
MAX_MARKS = 5  # different words in one column that may still be marks of holes, such as n.d.


@dataclass(frozen=True)
class NumberFormat:
    """`words` stand for 0 and 1. A sign of money or percent comes `before` or `after` a number."""

    words: tuple[str, ...] = ()
    before: str = ""
    after: str = ""

    @classmethod
    def of(cls, texts: pa.ChunkedArray) -> "NumberFormat":
        distinct = distinct_texts(texts)
        few = distinct[:8].to_pylist()
        for pair in FLAGS if few else ():
            if all(word.lower() in pair for word in few):
                styles = (style for style in (str.upper, str.title) if style(few[0]) == few[0])
                return cls(tuple(map(next(styles, str.lower), pair)))
        if few and (found := SIGNED.fullmatch(few[0])):
            before, after = found.groups("")
            if pc.all(
                pc.and_(pc.starts_with(distinct, before), pc.ends_with(distinct, after))
            ).as_py():
                return cls((), before, after)
        return cls()

    def strip(self, texts: pa.ChunkedArray) -> pa.ChunkedArray:
        """The numbers alone, without signs of money or percent, and with digits for words."""
        texts = words_as_digits(texts, self.words)
        if not (self.before or self.after):
            return texts
        return pc.utf8_slice_codeunits(texts, len(self.before), -len(self.after) or None)

    def format(self, value: float, decimals: int | None, mark: str) -> str:
        if self.words:
            return self.words[int(value)]
        number = float(value) if decimals is None else round(float(value), decimals)
        text = repr(number + 0.0).removesuffix(".0")
        if re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", text):  # or it might pass for thousands
            text += "0"
        return self.before + text.replace(".", mark) + self.after


def non_numeric_kind(texts: pa.ChunkedArray) -> str | None:
    """What the column holds instead. Words among numbers are an error to be placed later, unless
    they are more various than the numbers, or than marks of holes would be."""
    distinct = distinct_texts(texts)
    if pc.any(matches(distinct, CODE)).as_py():
        return "codes"
    if pc.all(matches(distinct, DAY)).as_py():
        return "dates"
    numerals = matches(pc.replace_substring(distinct, MINUS, "-"), f"^({WRITTEN.pattern})$")
    is_flag = pc.is_in(pc.utf8_lower(distinct), pa.array(BOOLEANS))
    numbers = pc.sum(pc.or_(numerals, is_flag), min_count=0).as_py()
    limits = pc.sum(matches(distinct, "^[<>\u2264\u2265]"), min_count=0).as_py()
    words = len(distinct) - numbers
    return "text" if words > numbers or words - limits > MAX_MARKS else None


def distinct_texts(texts: pa.ChunkedArray) -> pa.Array:
    distinct = texts.unique()
    return distinct.filter(pc.not_equal(distinct, ""))


def matches(texts: pa.Array | pa.ChunkedArray, pattern: str) -> pa.Array:
    return pc.match_substring_regex(texts, pattern)
