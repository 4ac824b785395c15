"""Options for reading a table: its columns, marks of missing values and encoding."""

from collections.abc import Sequence
from dataclasses import dataclass

from boxnorm.errors import InputError
from boxnorm.settings.fields import (
    NONE,
    SWITCH,
    TEXT,
    Kind,
    Settings,
    listing,
    number,
    one_of,
    setting,
    whole,
)

COLUMN = Kind(
    "column names or numbers", lambda x: x if isinstance(x, str) else str(whole(1).parse(x))
)


def text_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError from None
    return name


ENCODING = Kind("the name of a text encoding", text_encoding)


def column(holds: str) -> str | None:
    kind = Kind("a column's name, or its number from 1", lambda x: x and COLUMN.parse(x))
    return setting(None, kind, f"The column of {holds}, by name or by number from 1.", "COLUMN")


def implicit_setting(flag: str | None) -> bool | None:
    doc = (
        "The data are clicks or other events, and any values count them. Left out, a table with "
        "no values, or with one value throughout, is taken for clicks."
    )
    return setting(None, SWITCH | NONE, doc, flag)


@dataclass(eq=False, repr=False)
class Layout(Settings):
    row_column: str | None = column("row ids")
    col_column: str | None = column("column ids")
    value_column: str | None = column("values")
    weight_column: str | None = column("observation weights")
    time_column: str | None = column("times (numbers or ISO dates)")
    task: str | None = column("task labels, for multitask learning")
    target: str | None = column("the tasks' targets")
    choice_set: str | None = column("choice sets, such as questions, in which one target is 1")
    implicit: bool | None = implicit_setting(flag=None)  # beside a model, its kind decides
    wide: bool = setting(
        False, SWITCH, "The table has a line for each row and a field for each column."
    )
    drop_column: Sequence[str] = setting(
        (), listing(COLUMN, 0), "A column of a wide or multitask table to leave out.", "COLUMN"
    )
    missing: float | str | None = setting(
        None, number() | NONE | TEXT, "A number or word that stands for a missing value."
    )
    absent: str | None = setting(
        None,
        one_of("missing", "fill") | NONE,
        "What the chunks that a Zarr array lacks hold, if its fill value is a number such as 0: "
        "missing for holes, or fill for that number.",
    )
    decimal: str | None = setting(
        None, one_of(".", ",") | NONE, "The decimal mark, where the values leave it in doubt."
    )

    encoding: str | None = setting(
        None,
        ENCODING | NONE,
        "That of text files that are not UTF-8, such as cp1252 or utf-16.",
        "NAME",
    )

    def check_together(self) -> None:
        if self.wide and isinstance(self.missing, str):  # a first line of them would pass for names
            raise InputError("in a wide table, `missing` must be a number")
        if bool(self.task) != bool(self.target):
            raise InputError("a multitask table needs both `task` and `target`")
        if self.choice_set and not self.task:
            raise InputError("`choice_set` goes with `task` and `target`")
        columns = self.row_column or self.col_column or self.value_column
        if self.task and (self.wide or columns or self.implicit is not None):
            raise InputError("`task` and `target` do not go with the options for a table of cells")
