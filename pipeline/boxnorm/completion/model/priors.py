"""What a fit knew of the ids apart from their values. Updates and new rows need it again."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from boxnorm.completion.solving.pattern import INNER, OUTER, Pattern, count_features, damping
from boxnorm.completion.solving.sides import CountWeights, with_constant
from boxnorm.data.cells import Floats
from boxnorm.data.ids import IdMap
from boxnorm.io.side_features import Features, Tables
from boxnorm.linalg.factors import Array
from boxnorm.storage.archive import Archive, ArchiveWriter

SIDES = ("rows", "cols")
PATTERN_ARRAYS = ("row_basis", "col_features", "lift", "counts")


@dataclass(frozen=True)
class NewRowPrior:
    """What one more row is expected to be like, as the vector [offset, row of the factor].

    The row pays w * sum_k ridge[k] * (its difference from that)[k]^2 / 2, in the data's units, with
    w from `weighting`. Each column that it has rated adds a row of `pulls`, if the fit had pattern
    features. `slopes` multiplies the row's other features: its count, and its side features.
    """

    weighting: CountWeights
    log_mean: float
    ridge: Floats
    pulls: Array
    slopes: Array

    def of(self, ids: IdMap, counts: Array, pattern_sums: Array, table: Features | None) -> Floats:
        """For rows with these counts of cells, whose `pulls` add up to `pattern_sums`."""
        features = [count_features(counts, self.log_mean)] if len(self.pulls) else []
        if table:
            features.append(with_constant(table.rows_for(ids)))
        expected = damping(counts, INNER + OUTER, np.float64)[:, None] * pattern_sums
        return expected + np.hstack(features) @ self.slopes if features else expected


@dataclass(frozen=True)
class Priors:
    """`tables` holds the side features of the user's rows and columns."""

    tables: Tables
    pattern: Pattern | None
    new_row: NewRowPrior

    def for_new_rows(self) -> "Priors":
        """What a row with no side features needs: of their table, that is the width alone."""
        if table := self.tables[0]:
            table = Features(IdMap(np.array([""], object)), np.zeros_like(table.matrix[:1]))
        return Priors((table, None), None, self.new_row)

    def write(self, writer: ArchiveWriter) -> None:
        for name in PATTERN_ARRAYS if self.pattern else ():
            writer.write(f"pattern/{name}", getattr(self.pattern, name))
        for name in ("ridge", "pulls", "slopes"):
            writer.write(f"new_row/{name}", getattr(self.new_row, name))
        writer.facts["priors"] = {
            "pattern_cells": self.pattern and self.pattern.n_cells,
            "weighting": asdict(self.new_row.weighting),
            "log_mean": self.new_row.log_mean,
            "encodings": {
                side: table.write(writer, f"features/{side}")
                for side, table in zip(SIDES, self.tables, strict=True)
                if table
            },
        }

    @classmethod
    def read(cls, archive: Archive) -> "Priors":
        facts, read = archive.facts["priors"], archive.read
        rows, cols = (
            Features.read(archive, f"features/{side}", facts.get("encodings", {}).get(side, ()))
            if f"features/{side}/ids" in archive
            else None
            for side in SIDES
        )
        pattern = None
        if facts["pattern_cells"]:
            parts: Any = {name: read(f"pattern/{name}") for name in PATTERN_ARRAYS}
            pattern = Pattern(**parts, n_cells=facts["pattern_cells"])
        arrays = (read(f"new_row/{name}") for name in ("ridge", "pulls", "slopes"))
        new_row = NewRowPrior(CountWeights(**facts["weighting"]), facts["log_mean"], *arrays)
        return cls((rows, cols), pattern, new_row)
