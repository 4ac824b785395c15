"""Bringing an MLflow run up to date. Doing it twice, or from two machines, makes no second run."""

from boxnorm.errors import TrackingError
from boxnorm.tracking.runs import Run, now
from boxnorm.tracking.tracker import OURS, PARENT, Tracker


class Delivery:
    """Remembers what MLflow has of one run, and sends the rest. After a failure, make a new one."""

    def __init__(self, tracker: Tracker, run: Run) -> None:
        self.tracker, self.client = tracker, tracker.client
        found = tracker.find(run.key)
        self.inherited = found is not None
        self.there = found or self._create(run)
        self.id = str(self.there.id)
        self.steps = {name: set(tracker.history(self.id, name)) for name in self.there.metrics}

    def send(self, run: Run) -> None:
        there, entities = self.there, self.tracker.mlflow.entities
        if there.status == "FINISHED" and run.status in ("FAILED", "KILLED"):
            return  # late news of an attempt that another has made good
        points = [
            entities.Metric(name, value, time, step)
            for name, own in run.metrics.items()
            for step, value, time in own
            if step not in self.steps.get(name, ())
        ]
        params = [entities.Param(n, v) for n, v in run.params.items() if n not in there.params]
        tags = [entities.RunTag(OURS + n, v) for n, v in run.tags.items() if there.tags.get(n) != v]
        with self.tracker.errors():
            if points or params or tags:
                self.client.log_batch(self.id, points, params, tags)
            for point in points:
                self.steps.setdefault(point.key, set()).add(point.step)
            for name in run.files.keys() - there.files.keys():
                self.client.log_text(self.id, run.files[name], name)
            if "failure" in there.tags.keys() - run.tags.keys():
                self.client.delete_tag(self.id, f"{OURS}failure")
            if run.status == "FINISHED" and self.inherited:
                self._have_the_last_word(run)
            if run.status != there.status:
                self.client.set_terminated(self.id, run.status, run.ended)
        there.tags, there.files, there.status = run.tags, run.files, run.status
        there.params |= run.params

    def _create(self, run: Run) -> Run:
        tags = {OURS + name: text for name, text in (run.tags | {"key": run.key}).items()}
        tags["mlflow.source.name"] = "boxnorm"
        if run.parent:
            if not (parent := self.tracker.find(run.parent)):
                raise TrackingError(f"the run {run.name!r} has no parent in MLflow")
            tags[PARENT] = str(parent.id)
        with self.tracker.errors():
            self.client.create_run(self.tracker.experiment_id, run.began, tags, run.name)
        if not (made := self.tracker.find(run.key)):
            raise TrackingError(f"MLflow has lost the run {run.name!r}")
        return made

    def _have_the_last_word(self, run: Run) -> None:
        """MLflow shows a metric's highest step, which a lost attempt may have written."""
        shown = self.client.get_run(self.id).data.metrics
        for name, value in run.latest.items():
            if shown.get(name) != value:
                self.client.log_metric(self.id, name, value, now(), max(self.steps[name]))
