"""Tracking for estimators."""

from boxnorm.fitting.estimator import observers
from boxnorm.fitting.result import Fit, Model
from boxnorm.tracking.outbox import FitTracker
from boxnorm.tracking.tracker import BY_ID, Tracking, chosen_uri, import_mlflow


def autolog(disable: bool = False, experiment: str | None = None) -> None:
    """Log every later fit of an estimator as an MLflow run.

    Runs go to the store of `mlflow.set_tracking_uri` or `MLFLOW_TRACKING_URI`, and else to
    `mlflow.db` in the current folder. Inside `mlflow.start_run` they become its children.
    """

    def start(estimator: str, earlier: Fit[Model] | None) -> FitTracker:
        mlflow = import_mlflow()
        uri, parent = chosen_uri(), mlflow.active_run()
        # `mlflow.set_experiment` leaves its choice in the environment.
        chosen = mlflow.environment_variables.MLFLOW_EXPERIMENT_ID.get()
        number = parent.info.experiment_id if parent else None if experiment else chosen
        name = mlflow.get_experiment(number).name if number else experiment
        tracker = FitTracker(
            estimator, Tracking.of(name, uri), uri, parent and BY_ID + parent.info.run_id
        )
        if earlier:
            tracker.run.link_to(earlier)
        return tracker

    if disable:
        observers.pop("mlflow", None)
    else:
        observers["mlflow"] = start
