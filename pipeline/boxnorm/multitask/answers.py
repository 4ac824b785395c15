"""A multitask model's answer as columns, for the command line and for a server."""

from typing import Any

import numpy as np

from boxnorm.data.cells import Floats
from boxnorm.losses.pointwise import LOSSES
from boxnorm.multitask.model import TaskModel


def answers(model: TaskModel, tasks: Any, features: Floats) -> tuple[dict[str, Any], int]:
    """The prediction, and a classifier's probability of its second class; and the unknown tasks."""
    scores, unknown = model.scores(tasks, features)
    if not model.classes:
        return {"prediction": scores}, unknown
    labels = np.array(model.schema.classes or [f"{value:g}" for value in model.classes])
    probability = LOSSES[model.loss].predict(scores)
    return {"prediction": labels[(scores > 0) * 1], "probability": probability}, unknown
