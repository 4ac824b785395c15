"""Taking runs to MLflow on a thread of their own, so that a slow or dead server harms no fit.

What has not arrived by the end waits in a folder, a JSON file for each run, for a later command.
"""

import logging
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Lock, Thread
from time import gmtime, strftime
from typing import Any, TypeVar
from uuid import uuid4

from boxnorm.errors import StorageError, TrackingError
from boxnorm.storage.documents import read_document, write_document
from boxnorm.storage.filesystem import located, reaching, remove
from boxnorm.tracking.runs import Recorder, Run
from boxnorm.tracking.tracker import Tracker, Tracking, default_uri, import_mlflow, sqlite_file

log = logging.getLogger("boxnorm")

R = TypeVar("R")

OUTBOX = "outbox"  # in a job's folder
SEND_EVERY = 2.0  # seconds
GRACE, GRACE_PER_RUN = 5.0, 0.2  # seconds that a server is given at the end


class Outbox:
    """The runs that wait to be sent to one experiment.

    `uri` is this machine's way to the store, with any login. `ids` holds MLflow's ids, by key.
    """

    def __init__(
        self, tracking: Tracking, uri: str | None = None, warn: Callable[[str], None] = log.warning
    ) -> None:
        self.tracking, self.warn = tracking, warn
        self.uri = uri or (default_uri() if tracking.is_at(default_uri()) else tracking.uri)
        self.ids: dict[str, str] = {}
        self.waiting: dict[str, Run] = {}
        self._files: dict[str, Path] = {}
        self._mirrors: dict[str, Run] = {}  # what MLflow has of the runs that go on
        self._requests: SimpleQueue[tuple[Callable[[Tracker], Any], Future[Any] | None]] = (
            SimpleQueue()
        )
        self._lock, self._thread = Lock(), Thread(target=self._work, daemon=True)
        self._tracker: Tracker | None = None
        self._warned = self._closed = False

    def post(self, run: Run, file: Path | None = None) -> None:
        """Replaces any earlier state of the run that waits. `file` is its copy on disk."""
        with self._lock:
            self.waiting[run.key] = run.copy()
            self._files |= {run.key: file} if file else {}
        self._start()

    def ask(self, question: Callable[[Tracker], R], seconds: float | None = GRACE) -> R | None:
        """The answer, or None if MLflow fails or a server takes too long. A file is waited for."""
        answer: Future[R] = Future()
        self._requests.put((question, answer))
        self._start()
        try:
            return answer.result(None if sqlite_file(self.uri) else seconds)
        except (TrackingError, TimeoutError) as error:
            self._warn_once(error)
            return None

    def flush(self, folder: Path | None = None, patient: bool = False) -> None:
        """Deliver now. What is left goes into the `folder`, and the thread keeps trying."""
        if self.waiting:
            self.ask(
                self._send_waiting, None if patient else GRACE + GRACE_PER_RUN * len(self.waiting)
            )
        if not (folder and self.waiting):
            return
        try:
            for key, run in dict(self.waiting).items():
                file = folder / f"{key}.json"
                write_document(file, asdict(self.tracking) | {"run": asdict(run)})
                self._files[key] = file
            self.warn(f"MLflow's records wait in {folder}; a later command delivers them")
        except StorageError as error:
            self.warn(f"MLflow's records are lost: {error}")

    def close(self) -> None:
        self._closed = True
        self._requests.put((self._send_waiting, None))

    def _start(self) -> None:
        if self._thread.ident is None:
            import_mlflow()  # imports and a new database would fight the fit for the interpreter
            self._thread.start()
            if sqlite_file(self.uri):
                self.ask(self._send_waiting)

    def _work(self) -> None:
        while not self._closed:
            try:
                question, answer = self._requests.get(timeout=SEND_EVERY)
            except Empty:
                question, answer = self._send_waiting, None
            if self._closed or not (answer or self.waiting):
                continue
            try:
                result = question(self._open())
                if answer:
                    answer.set_result(result)
            except Exception as error:
                (answer.set_exception if answer else self._warn_once)(error)

    def _open(self) -> Tracker:
        self._tracker = self._tracker or Tracker(self.uri, self.tracking.experiment)
        return self._tracker

    def _send_waiting(self, _: Tracker) -> None:
        """Parents go first. A run that MLflow refuses does not hold up the others."""
        for run in sorted(dict(self.waiting).values(), key=lambda run: run.parent is not None):
            if self._closed:
                return
            tracker = self._open()
            try:
                there = self._mirrors.pop(run.key, None) or tracker.mirror(run)
                self.ids[run.key] = str(there.id)
                tracker.update(there, run)
            except TrackingError as error:
                self._tracker = None  # if it cannot be opened again, this pass ends
                self._warn_once(error)
                continue
            if run.status == "RUNNING":
                self._mirrors[run.key] = there
            with self._lock:
                if self.waiting[run.key] is run:
                    del self.waiting[run.key]
            if run.key not in self.waiting and (file := self._files.pop(run.key, None)):
                with suppress(StorageError):
                    remove(file)

    def _warn_once(self, error: Exception) -> None:
        if not self._warned:
            self._warned = True
            self.warn(str(error) or f"MLflow at {self.tracking.uri} is slow to answer")


class FitTracker(Recorder):
    """Records a fit that is not a job's, through an outbox of its own.

    `uri` is as for an `Outbox`, `parent` is a run's key, and `home` is the folder of jobs.
    """

    def __init__(
        self,
        name: str,
        tracking: Tracking,
        uri: str | None = None,
        parent: str | None = None,
        home: Path | None = None,
    ) -> None:
        super().__init__(Run(name, {"kind": "fit"}, parent=parent), self._send)
        self.outbox, self.home = Outbox(tracking, uri), home

    @property
    def id(self) -> str | None:
        return self.outbox.ids.get(self.run.key)

    def _send(self, run: Run) -> None:
        self.outbox.post(run)
        if run.ended:
            self.outbox.flush((self.home or jobs_home()) / new_id() / OUTBOX)
            self.outbox.close()


def jobs_home(given: str | None = None) -> Path:
    return located(given or os.environ.get("BOXNORM_JOBS") or "boxnorm-jobs")


def new_id() -> str:
    return f"{strftime('%y%m%d-%H%M%S', gmtime())}-{uuid4().hex[:4]}"


def backlog(folder: Path, pattern: str = f"*/{OUTBOX}/*.json") -> list[Path]:
    """The files that wait in the outboxes of a folder of jobs."""
    try:
        with reaching(folder):
            return sorted(folder.glob(pattern))
    except StorageError as error:
        log.warning(error)
        return []


def read_outbox(files: Iterable[Path]) -> Iterator[tuple[Tracking, Run, Path]]:
    for file in files:
        try:
            if content := read_document(file):  # another command may have taken it
                yield Tracking(content["uri"], content["experiment"]), Run(**content["run"]), file
        except StorageError as error:
            log.warning(error)


def deliver(files: Iterable[Path], patient: bool = False) -> None:
    """Outbox files, to their stores. This machine's login goes to no server but its own."""
    outboxes: dict[Tracking, Outbox] = {}
    for tracking, run, file in read_outbox(files):
        unset = not os.environ.get("MLFLOW_TRACKING_URI")
        local = sqlite_file(tracking.uri)
        if local.parent.is_dir() if local else unset or tracking.is_at(default_uri()):
            outboxes.setdefault(tracking, Outbox(tracking)).post(run, file)
    for outbox in outboxes.values():
        outbox.flush(patient=patient)
        outbox.close()
