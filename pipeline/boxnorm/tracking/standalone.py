"""The run of a fit that is not a job's, and so has no checkpoints."""

from pathlib import Path

from boxnorm.tracking.outbox import OUTBOX, Courier, jobs_home, new_id
from boxnorm.tracking.runs import Recorder, Run
from boxnorm.tracking.tracker import Tracking


class Standalone(Recorder):
    """`uri` is as for a `Courier`, and `parent` is a run's key."""

    def __init__(
        self,
        name: str,
        tracking: Tracking,
        uri: str | None = None,
        parent: str | None = None,
        home: Path | None = None,
    ) -> None:
        super().__init__(Run(name, {"kind": "fit"}, parent=parent), self._send)
        self.courier, self.home = Courier(tracking, uri), home

    @property
    def id(self) -> str | None:
        return self.courier.ids.get(self.run.key)

    def _send(self, run: Run) -> None:
        self.courier.post(run)
        if run.ended:
            self.courier.flush((self.home or jobs_home()) / new_id() / OUTBOX)
            self.courier.close()
