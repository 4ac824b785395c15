"""Lines that have no id, such as a shop's guest checkouts."""

import logging
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from boxnorm.errors import InputError
from boxnorm.io.columns import is_empty
from boxnorm.io.table_reader import RawTable

log = logging.getLogger("boxnorm")

MAX_SHARE = 0.5  # of a table's lines; more suggest that the ids are in another column


class MissingIds:
    """Leaves such lines out of a table's batches in turn, and counts them after the last.

    `roles` says what each column of ids holds, such as {0: "row id"}.
    """

    def __init__(self, roles: Mapping[int, str], hint: str = "") -> None:
        self.roles, self.hint = roles, hint
        self.lines = self.count = 0
        self.first_error: Callable[[], InputError] | None = None

    def drop_from(self, table: RawTable) -> RawTable:
        empty = np.array([is_empty(table.labels(column)) for column in self.roles])
        lacking = np.logical_or.reduce(empty)
        self.lines += len(table)
        self.count += int(lacking.sum())
        if self.count and not self.first_error:
            position = int(lacking.argmax())
            side = int(empty[:, position].argmax())
            column, role = list(self.roles.items())[side]
            self.first_error = partial(table.error, position, f"the {role} is missing", column)
        if table.is_last:
            self.report()
        return table.filter(~lacking) if lacking.any() else table

    def report(self) -> None:
        """Once the whole table is read."""
        if self.first_error:
            first, lines = self.first_error(), f"{self.count:,} of {self.lines:,} lines lack an id"
            if self.count > MAX_SHARE * self.lines:
                raise InputError(f"{first}, and {lines}; is that the right column?{self.hint}")
            log.warning(f"{first}; {lines}, and are left out{self.hint}")
