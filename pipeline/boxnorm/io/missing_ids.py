"""Lines that have no id, such as a shop's guest checkouts."""

import logging
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from boxnorm.errors import InputError
from boxnorm.io.arrow_csv import is_empty
from boxnorm.io.table_reader import Body

log = logging.getLogger("boxnorm")

MAX_SHARE = 0.5  # of a table's lines; more suggest that the ids are in another column


class MissingIds:
    """Leaves such lines out of a table's batches in turn, and counts them after the last.

    `roles` says what each column of ids holds, such as {0: "row id"}.
    """

    def __init__(self, roles: Mapping[int, str], hint: str = "") -> None:
        self.roles, self.hint = roles, hint
        self.lines = self.count = 0
        self.first_error: Callable[[str], InputError] | None = None
        self.first_role = ""

    def without(self, body: Body) -> Body:
        empty = np.array([is_empty(body.labels(column)) for column in self.roles])
        lacking = np.logical_or.reduce(empty)
        self.lines += len(body)
        self.count += int(lacking.sum())
        if self.count and not self.first_error:
            position = int(lacking.argmax())
            side = int(empty[:, position].argmax())
            column, self.first_role = list(self.roles.items())[side]
            self.first_error = partial(body.error, position, column=column)
        if body.is_last and self.first_error:
            self._report(self.first_error)
        return body.filter(~lacking) if lacking.any() else body

    def _report(self, error: Callable[[str], InputError]) -> None:
        lines = f"{self.count:,} of {self.lines:,} lines"
        problem = f"the {self.first_role} is missing"
        if self.count > MAX_SHARE * self.lines:
            raise error(f"{problem}, and {lines} lack an id; is that the right column?{self.hint}")
        log.warning(error(f"{problem}; {lines} lack an id, and are left out{self.hint}"))
