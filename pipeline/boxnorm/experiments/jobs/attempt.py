"""One attempt at a job: its heartbeat, log and checkpoints, and how it ends.

A job in the foreground gets its folder only when there is something to keep, and leaves none if
it finishes.
"""

import logging
import platform
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from os import getpid
from pathlib import Path
from threading import Event, Lock, Thread, get_ident
from time import gmtime, monotonic, strftime
from typing import Any

from boxnorm.errors import (
    BoxnormError,
    ClusterError,
    InputError,
    Stopped,
    StorageError,
    without_secrets,
)
from boxnorm.execution.stopping import check, stopping_when
from boxnorm.experiments.jobs import checkpoints
from boxnorm.experiments.jobs.folder import BEAT, Job, State
from boxnorm.storage.archive import Archive
from boxnorm.storage.filesystem import is_url, remove
from boxnorm.tracking.outbox import Outbox, backlog, read_outbox
from boxnorm.tracking.runs import Run, reason

log = logging.getLogger("boxnorm")

CANCELLED, REPLACED = "cancelled by `boxnorm cancel`", "another attempt has taken over"
SAVING_SHARE = 0.05  # of the time, at most


class Attempt(logging.Handler):
    """`last` is the state of the attempt before, if the job has a folder already.

    The work fills in and posts `run`, and `offer`s checkpoints. `uri` is as for an `Outbox`.
    """

    def __init__(self, job: Job, last: State | None, uri: str | None = None) -> None:
        super().__init__()
        self.job, self.has_folder, self.is_temporary = job, last is not None, last is None
        self.state = (last or State("0000", "")).next(
            "running", process=(platform.node(), getpid())
        )
        tags = {"kind": job.recipe.kind, "job": job.id}
        self.run = Run(str(job.recipe.sweep.name), tags, self.state.run_key or job.id)
        self.outbox = Outbox(job.tracking, uri, self._warn) if job.tracking else None
        self._thread, self._lock, self._over = get_ident(), Lock(), Event()
        self._stop: str | None = None
        self._fingerprint: Callable[[], str] | None = None
        self._offered: checkpoints.Write | None = None
        self._due, self._posted = monotonic() + job.checkpoint_every, False

    @contextmanager
    def running(self) -> Iterator[None]:
        log.addHandler(self)
        try:
            self.say(f"attempt on {platform.node()}")
            if self.has_folder:
                self._beat()
            Thread(target=self._keep_beating, daemon=True).start()
            for _, run, file in read_outbox(
                backlog(self.job.outbox_folder, "*.json") if self.has_folder else []
            ):
                self.post(run, file)
            with stopping_when(lambda: self._stop):
                yield
        except BaseException as error:
            self._end(error)
            raise
        else:
            self._end(None)
        finally:
            log.removeHandler(self)

    def resume(self, fingerprint: Callable[[], str]) -> Archive | None:
        """The checkpoint to go on from, if there is one and the data are what they were."""
        self._fingerprint = fingerprint
        if not self.has_folder:
            return None
        refuse_changed(self.job, self.state, found := fingerprint())
        self.state.fingerprint = found
        self._beat()
        if checkpoint := checkpoints.latest(self.job.folder / "checkpoints"):
            self.say(f"going on from {checkpoint.folder}")
        return checkpoint

    def offer(self, write: checkpoints.Write) -> None:
        """What a checkpoint would hold now. It is written when one is due, or the work stops."""
        self._offered = write
        if monotonic() >= self._due:
            began = monotonic()
            self._save()
            every = self.job.checkpoint_every
            self._due = monotonic() + (every and max(every, (monotonic() - began) / SAVING_SHARE))

    def keep_folder(self) -> None:
        """From now on the job can be resumed, also if it runs in the foreground."""
        if not self.has_folder:
            self.state.fingerprint = self._fingerprint and self._fingerprint()
            self.job.write()
            self.has_folder = True
            self._beat()

    def confirm(self) -> None:
        """Put the runs and the state where a later attempt finds them, before a step that cannot
        be undone. An attempt that has been replaced or cancelled stops here."""
        if self.outbox and self._stop != REPLACED:
            self.outbox.flush(self.job.outbox_folder)
        self._beat()
        check()

    def finish_step(self, name: str, result: dict[str, Any]) -> None:
        self.confirm()  # the step's runs, since no later attempt makes them again
        self.state.steps = self.state.steps | {name: result}
        self._beat()

    def post(self, run: Run, file: Path | None = None) -> None:
        if self.outbox and self._stop != REPLACED:
            self._posted = True
            self.outbox.post(run, file)

    def say(self, line: str) -> None:
        self.state.log.append(f"{strftime('%Y-%m-%d %H:%M:%SZ', gmtime())} {without_secrets(line)}")

    def emit(self, record: logging.LogRecord) -> None:
        """A worker may drive several jobs, each on its own thread."""
        if self._thread in (record.thread, getattr(record, "for_thread", None)):
            self.say(record.getMessage())

    def _warn(self, message: str) -> None:
        log.warning(message, extra={"for_thread": self._thread})

    def _save(self) -> None:
        """A checkpoint that cannot be written is no reason to give up the work."""
        write, self._offered = self._offered, None
        try:
            if write and self._stop != REPLACED:
                self.keep_folder()
                if self.state.run_key != self.run.key:
                    self._beat()
                checkpoints.save(self.job.folder / "checkpoints", write)
        except StorageError as error:
            log.warning(f"no checkpoint was written: {error}")

    def _keep_beating(self) -> None:
        while not self._over.wait(BEAT):
            with suppress(StorageError):  # the store may be back for the next
                if self.has_folder:
                    self._beat()

    def _beat(self) -> None:
        with self._lock:
            self.state.run_key = self.run.key
            self.job.record(self.state)
            if self.job.attempts()[-1:] != [self.state.attempt]:
                self._stop = REPLACED
            elif self.job.is_cancelled:
                self._stop = CANCELLED

    def _end(self, error: BaseException | None) -> None:
        state, outbox = self.state, self.outbox
        if self.has_folder:
            with suppress(StorageError):
                self._beat()
        if error and not isinstance(error, InputError):
            self._save()
        if error and (self._posted or not self.is_temporary):
            self.run.end(error)
            self.post(self.run)
        if outbox and self._stop == REPLACED:
            outbox.close()
        elif outbox:
            outbox.flush(self.job.outbox_folder)
            if state.result is not None:
                state.result["run_id"] = outbox.ids.get(self.run.key)
        if not isinstance(error, BoxnormError | KeyboardInterrupt | None):
            self.say("".join(traceback.format_exception(error)))
        state.reason = None if error is None else reason(error)
        self.say(f"{final_status(error)}: {state.reason}" if error else final_status(error))
        self._over.set()
        try:
            with self._lock:
                state.status = final_status(error)
                if self.has_folder:
                    self._leave(finished=error is None)
                self.has_folder &= error is not None or not self.is_temporary
        except StorageError as trouble:
            log.warning(trouble)

    def _leave(self, finished: bool) -> None:
        folder = self.job.folder
        self.job.record(self.state)
        if finished:
            for name in ("job.json", "attempts", "checkpoints")[0 if self.is_temporary else 2 :]:
                remove(folder / name)
            for empty in () if is_url(folder) else (folder, folder.parent):
                with suppress(OSError):
                    empty.rmdir()


def final_status(error: BaseException | None) -> str:
    if error is None:
        return "finished"
    if isinstance(error, Stopped) and str(error) == CANCELLED:
        return "cancelled"
    from_outside = isinstance(error, Stopped | KeyboardInterrupt | ClusterError)
    return "interrupted" if from_outside else "failed"


def refuse_changed(job: Job, state: State, fingerprint: str) -> None:
    if state.fingerprint not in (None, fingerprint):
        places = ", ".join(job.recipe.places())
        raise InputError(
            f"the data have changed since job {job.id} began ({places}); "
            "put them back, or start a new job"
        )
