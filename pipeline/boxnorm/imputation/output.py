"""A filled table as text or as typed columns. Several fills are stacked, under a first column."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa

from boxnorm.imputation.table_files import TextTable
from boxnorm.imputation.tables import Fills, Table
from boxnorm.io.writers import delimited


@dataclass(frozen=True)
class Copies:
    """The fills of each copy of a table, by its label. Without a `heading` there is one copy."""

    table: Table
    fills: Iterable[tuple[int | str, Fills]]
    heading: str | None = None

    def typed(self) -> pa.Table:
        copies = [(label, self.table.filled(fills)) for label, fills in self.fills]
        if self.heading is None:
            return copies[0][1]
        # pandas would take its index from the old description of the columns.
        return pa.concat_tables(
            copy.add_column(0, self._name(), pa.repeat(label, len(copy))).replace_schema_metadata()
            for label, copy in copies
        )

    def text(self, delimiter: str) -> Iterator[str]:
        """A file of text keeps its own delimiter, and all that is above its rows once."""
        table = self.table
        if not isinstance(table, TextTable):
            yield from delimited(self.typed(), delimiter)
            return
        for n, (label, fills) in enumerate(self.fills):
            firsts = {"header": self._name(), "heading": "", "row": label} if self.heading else {}
            for kind, text in table.filled_text(fills):
                if kind in firsts:
                    end = "" if text.endswith(("\n", "\r")) else "\n"
                    text = f"{firsts[kind]}{table.reader.delimiter}{text}{end}"
                if n == 0 or kind == "row":
                    yield text

    def _name(self) -> str:
        name = self.heading or ""
        while name in self.table.keys:
            name += "_"
        return name
