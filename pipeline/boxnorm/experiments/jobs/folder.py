"""A job's lasting record. docs/formats.md describes the folder.

Every attempt at a job writes a file of its own, and the last in order speaks for the job. So no two
processes write one file, and a driver that comes back from the dead sees that it has been replaced.
"""

import platform
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from time import sleep, time
from typing import Any
from uuid import uuid4

from psutil import pid_exists

from boxnorm.errors import InputError
from boxnorm.experiments.recipes import Recipe
from boxnorm.fitting.persistence import seal_at
from boxnorm.storage.atomic import replace_file
from boxnorm.storage.documents import read_document, write_document
from boxnorm.storage.filesystem import entries, is_there, remove
from boxnorm.tracking.outbox import OUTBOX
from boxnorm.tracking.tracker import Tracking

BEAT = 1.0  # seconds between a running attempt's writes
QUIET = 8.0  # seconds of watching, after which an attempt that has not written is taken for dead
LOST = 60.0  # seconds since the last write, by two machines' clocks
JOB_ID = re.compile(r"\d{6}-\d{6}-[0-9a-f]{4}")


@dataclass
class State:
    """One attempt. `status` is queued, running, finished, failed, cancelled or interrupted."""

    attempt: str
    status: str
    beat: float = 0.0
    process: tuple[str, int] | None = None  # the driver's machine and process id
    reason: str | None = None
    scheduler: str | None = None
    fingerprint: str | None = None  # of the data that the job began with
    run_key: str | None = None
    result: dict[str, Any] | None = None
    log: list[str] = field(default_factory=list)
    steps: dict[str, dict[str, Any]] = field(default_factory=dict)  # the results of those done

    @property
    def shown(self) -> str:
        """A driver that was killed outright could not say so."""
        node, pid = self.process or ("", 0)
        is_gone = time() - self.beat > LOST or (node == platform.node() and not pid_exists(pid))
        return "lost" if self.status == "running" and is_gone else self.status

    @property
    def may_go_on(self) -> bool:
        """Dask starts a lost driver again, if it can."""
        is_lost = self.shown == "lost" and not (self.scheduler and time() - self.beat < 2 * LOST)
        return self.status in ("queued", "running") and not is_lost

    def next(self, status: str, **changes: Any) -> "State":
        attempt = f"{int(self.attempt.partition('-')[0]) + 1:04d}-{uuid4().hex[:6]}"
        blank = replace(self, attempt=attempt, status=status, reason=None, result=None, log=[])
        return replace(blank, **changes)


@dataclass
class Job:
    """`fresh` keeps a sweep from going on with an earlier one that it finds in MLflow.

    `replaces` is the seal of the model that was in the fit's place when `overwrite` was given.
    Updates that come later are not overwritten.
    """

    folder: Path
    recipe: Recipe
    tracking: Tracking | None
    fresh: bool
    checkpoint_every: float
    replaces: str | None

    @classmethod
    def open(cls, folder: Path) -> "Job":
        stored = read_document(folder / "job.json") if JOB_ID.fullmatch(folder.name) else None
        if stored is None:
            raise InputError(f"there is no job {folder.name} in {folder.parent}")
        recipe, tracking = Recipe.restored(stored.pop("recipe")), stored.pop("tracking")
        return cls(folder, recipe, tracking and Tracking(**tracking), **stored)

    @property
    def id(self) -> str:
        return self.folder.name

    @property
    def outbox_folder(self) -> Path:
        return self.folder / OUTBOX

    def key(self, step: str) -> str:
        """What names a step's run and what it makes, in every attempt."""
        return f"{self.id}-{step}"

    def steps_left(self) -> list[str]:
        """A fit before an update is only for as long as there is no model."""
        recipe, passed = self.recipe, set(self.state().steps)
        if "update" in recipe.steps and recipe.fit and recipe.fit.out and seal_at(recipe.fit.out):
            passed.add("fit")
        return [name for name in recipe.step_names if name not in passed]

    def inputs(self) -> list[str]:
        """What it has yet to read, and does not write itself."""
        if not self.recipe.steps:
            return self.recipe.places()
        written = self.outputs()
        read = (place for name in self.steps_left() for place in self.recipe.inputs_of(name))
        return [place for place in dict.fromkeys(read) if place not in written]

    def outputs(self) -> list[str]:
        """What it has yet to write."""
        names = self.steps_left() if self.recipe.steps else ["fit"]
        return [place for name in names for place in self.recipe.outputs_of(name)]

    def write(self) -> None:
        stored = {
            "recipe": self.recipe.stored(),
            "tracking": self.tracking and asdict(self.tracking),
            "fresh": self.fresh,
            "checkpoint_every": self.checkpoint_every,
            "replaces": self.replaces,
        }
        write_document(self.folder / "job.json", stored)

    def attempts(self) -> list[str]:
        return [file.stem for file in entries(self.folder / "attempts")]

    def state(self, attempt: str | None = None) -> State:
        """Of one attempt, or of the last."""
        for name in [attempt] if attempt else self.attempts()[-1:]:
            if stored := read_document(self.folder / "attempts" / f"{name}.json"):
                return State(**stored)
        return State("0000", "interrupted")

    def record(self, state: State) -> None:
        state.beat = time()
        write_document(self.folder / "attempts" / f"{state.attempt}.json", asdict(state))

    def log_lines(self, follow: bool) -> Iterator[str]:
        """Every attempt's lines in turn and, to `follow`, those to come until the job ends."""
        seen: dict[str, int] = {}
        while True:
            attempts, state = self.attempts(), None
            for attempt in attempts[max(len(seen) - 1, 0) :]:
                state = self.state(attempt)
                yield from state.log[seen.get(attempt, 0) :]
                seen[attempt] = len(state.log)
            if not (follow and state and state.may_go_on):
                return
            sleep(BEAT / 2)

    def is_alive(self) -> bool:
        """Whether a driver is at work, told by watching and not by any clock."""
        first, deadline = self.state(), time() + QUIET
        while first.shown == "running" and time() < deadline:
            sleep(BEAT / 4)
            if (now := self.state()).beat != first.beat:
                return now.status == "running"
        return False

    @property
    def is_cancelled(self) -> bool:
        return is_there(self.folder / "cancel")

    def mark_cancelled(self, cancelled: bool) -> None:
        if cancelled:
            replace_file(self.folder / "cancel", b"")
        else:
            remove(self.folder / "cancel")


def job_folders(home: Path) -> list[Path]:
    """Oldest first. One with an outbox alone is what is left of a fit that has ended."""
    return [folder for folder in entries(home) if JOB_ID.fullmatch(folder.name)]
