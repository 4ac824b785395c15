"""Which lines of a table make up each choice set."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxnorm.data.ids import IdMap
from boxnorm.errors import InputError

Floats = NDArray[np.float64]
Integers = NDArray[np.integer]


@dataclass(frozen=True)
class ChoiceSets:
    """Sets are numbered in the order of their `firsts`, the first lines. `owner` is each line's.

    `tasks` and `labels` are each an id map and the lines' places in it.
    """

    owner: Integers
    firsts: Integers
    tasks: tuple[IdMap, Integers]
    labels: tuple[IdMap, Integers]

    @classmethod
    def of(cls, task_ids: IdMap, tasks: Integers, labels: Any) -> "ChoiceSets":
        """A set's label need be unique only within its task, and its lines may lie anywhere."""
        label_ids, codes = IdMap.encode(labels)
        if len(codes) != len(tasks):
            raise InputError(
                f"choice_set must hold {len(tasks)} labels, one per line; got {len(codes)}"
            )
        keys = tasks.astype(np.int64) * len(label_ids) + codes
        _, firsts, owner = np.unique(keys, return_index=True, return_inverse=True)
        order = np.argsort(firsts)
        return cls(np.argsort(order)[owner], firsts[order], (task_ids, tasks), (label_ids, codes))

    def likeliest(self, chances: Floats) -> Integers:
        """1 for each set's first line of the highest chance, and 0 for the others."""
        order, marks = np.lexsort((-chances, self.owner)), np.zeros(len(chances), int)
        marks[order[self.starts[:-1]]] = 1
        return marks

    @property
    def starts(self) -> Integers:
        """Where each set starts, and the last ends, once the lines are sorted by set."""
        return np.append(0, np.bincount(self.owner).cumsum())

    def checked_choices(self, values: Floats) -> Floats:
        """Beside a chosen line, a blank is 0. A set that is all blank was not answered."""
        known = ~np.isnan(values)
        if (odd := known & (values != 0) & (values != 1)).any():
            raise InputError(
                f"{self._name(self.owner[odd.argmax()])} has the value {values[odd.argmax()]:g}; "
                "mark the chosen line with 1, and the others with 0"
            )
        answered = np.bincount(self.owner, known) > 0
        choices, sizes = np.bincount(self.owner, values == 1), np.bincount(self.owner)
        if len(wrong := np.flatnonzero(answered & (choices != 1))):
            count, others = int(choices[wrong[0]]), len(wrong) - 1
            cause = (
                f"{count} chosen lines, and may have only one"
                if count
                else 'no chosen line; if "none" was an option, give it a line with blank attributes'
            )
            more = f" ({others:,} more sets do not have one choice)" if others else ""
            raise InputError(f"{self._name(wrong[0])} has {cause}{more}")
        if len(sizes) and sizes.max() == 1:
            raise InputError("every choice set has one line; a set needs one for each alternative")
        return np.where(answered[self.owner], values == 1, np.nan)

    def check_weights(self, weights: Floats) -> None:
        if (differs := weights != weights[self.firsts][self.owner]).any():
            name = self._name(self.owner[differs.argmax()])
            raise InputError(f"{name} has lines of different weights; a set has one weight")

    def _name(self, number: int | np.integer) -> str:
        line = self.firsts[number]
        label, task = (ids.text[int(at[line])].as_py() for ids, at in (self.labels, self.tasks))
        return f"the choice set {label!r} of task {task!r}"
