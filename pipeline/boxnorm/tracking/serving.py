"""MLflow imports this module by name to load a published model, and calls `_load_pyfunc`."""

from typing import Any

from boxnorm.fitting.registry import entry_for, predictor_for
from boxnorm.fitting.serving import Predictor
from boxnorm.storage.archive import Archive


def _load_pyfunc(path: str) -> Predictor[Any]:
    archive = Archive.open(path, "model")
    problem = archive.facts["problem"]
    predictor = predictor_for(problem)
    assert predictor
    return predictor(entry_for(problem).model.read(archive, None))
