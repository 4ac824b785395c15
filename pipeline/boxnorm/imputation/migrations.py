"""Imputers that were stored when they filled only numbers, and took a completion's settings."""

from dataclasses import fields
from typing import Any

import numpy as np

from boxnorm.imputation.encoding import Scales
from boxnorm.imputation.search import TableChoice


class StoredChoice(TableChoice):
    """From the stored fields of any version. Older ones kept the shrinkage apart."""

    def __init__(self, **stored: Any) -> None:
        own: dict[str, Any] = {"shrinkage": 1.0, "nonlinear": False, "delta": None} | stored
        super().__init__(**{field.name: own[field.name] for field in fields(TableChoice)})


def lifted_facts(facts: dict[str, Any], scales: Scales) -> dict[str, Any]:
    """With those that an older imputer lacks. It keeps its fills, so it rounds no counts."""
    kinds = np.where(np.isnan(scales.mean), "no numbers", "number").tolist()
    return {
        "columns": [{"kind": kind} for kind in kinds],
        "timing": None,
        "n_known": [],
        "n_sampled": 0,
        "contrasts": [],
        "splines": [],
        "round_counts": False,
    } | facts
