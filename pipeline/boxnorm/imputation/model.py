"""A fitted imputer. It holds summaries of its table's columns, and none of its rows."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from boxnorm.data.cells import Floats
from boxnorm.fitting.result import Model
from boxnorm.imputation.blend import Blend
from boxnorm.imputation.columns import Column, Mask
from boxnorm.imputation.encoding import Basis, Encoding, Scales
from boxnorm.imputation.extrapolation import Support
from boxnorm.imputation.interactions import Correction
from boxnorm.imputation.migrations import lifted_facts
from boxnorm.imputation.row_model import RowModel
from boxnorm.imputation.uncertainty import Uncertainty
from boxnorm.linalg.gaussian import DenseNormal, FactoredNormal
from boxnorm.storage.archive import Archive, ArchiveWriter

Counts = NDArray[np.int64]


@dataclass(frozen=True)
class Timing:
    """How to find a table's timeline: its column of times, and those that name its series."""

    time: str | int
    series: list[int]
    period: int | None


@dataclass(frozen=True)
class Scores:
    """The report's figures for each column. `Imputer` explains them. Older models lack the last."""

    holes: Counts
    held_out: Counts
    rmse: Floats
    mean_rmse: Floats
    error_rate: Floats | None = None
    mode_error_rate: Floats | None = None
    extrapolated: Counts | None = None
    gross: Counts | None = None


@dataclass(frozen=True)
class Description:
    """What a fit finds out about a table before it learns anything.

    Values outside the (2, columns) bounds `usual` are gross. `n_known` counts each column's known
    cells, and `n_sampled` the rows that were learned from.
    """

    names: list[str] | None
    columns: list[Column]
    scales: Scales
    usual: Floats | None
    timing: Timing | None
    n_known: list[int]
    n_sampled: int

    def cells(self, values: Floats) -> Floats:
        """The modelled columns, without their gross values."""
        own = self.scales.modelled
        cells = values[:, own]
        if self.usual is not None:
            cells[(cells < self.usual[0, own]) | (cells > self.usual[1, own])] = np.nan
        return cells

    def where(self, test: Callable[[Column], object]) -> Mask:
        return np.array([bool(test(column)) for column in self.columns])

    @cached_property
    def modelled(self) -> list[Column]:
        return [self.columns[n] for n in self.scales.modelled]


@dataclass(frozen=True)
class TableModel(Model):
    """`spectrum` is that of the completion, from which the share `shrinkage` of the covariance
    comes. `bounds` is (2, columns) if `clip` is "auto". A part is None if it was not needed, or
    could not be learned."""

    problem: ClassVar[str] = "imputer"
    keeps_cells: ClassVar[bool] = False

    table: Description
    rows: RowModel
    spectrum: Floats
    shrinkage: float
    clip: bool | str
    round_counts: bool
    scores: Scores
    bounds: Floats | None = None
    blend: Blend | None = None
    uncertainty: Uncertainty | None = None
    support: Support | None = None

    @property
    def estimator(self) -> str:
        return "Imputer"

    def write(self, writer: ArchiveWriter) -> None:
        table, rows = self.table, self.rows
        arrays = {
            "spectrum": self.spectrum,
            "scales/bounds": self.bounds,
            "scales/usual": table.usual,
        }
        parts: dict[str, Any] = {"scales": table.scales, "normal": rows.normal}
        parts |= {f"corrections/{j}": correction for j, correction in rows.corrections.items()}
        parts |= {
            name: getattr(self, name) for name in ("scores", "blend", "uncertainty", "support")
        }
        for group, part in parts.items():
            for field in fields(part) if part else ():
                arrays[f"{group}/{field.name}"] = getattr(part, field.name)
        for name, array in arrays.items():
            if array is not None:
                writer.write(name, np.atleast_1d(array))
        writer.facts |= {
            "names": table.names,
            "columns": list(map(asdict, table.columns)),
            "timing": table.timing and asdict(table.timing),
            "n_known": table.n_known,
            "n_sampled": table.n_sampled,
            "contrasts": stored_bases(rows.encoding.contrasts),
            "splines": stored_bases(rows.encoding.splines),
            "shrinkage": self.shrinkage,
            "clip": self.clip,
            "round_counts": self.round_counts,
        }

    @classmethod
    def read(cls, archive: Archive, cells: object) -> "TableModel":
        def array(name: str) -> NDArray[Any] | None:
            return archive.read(name) if name in archive else None

        def part(group: str, kind: Any) -> Any:
            found = {field.name: array(f"{group}/{field.name}") for field in fields(kind)}
            found = {name: value for name, value in found.items() if value is not None}
            return kind(**found) if found else None

        scales = part("scales", Scales)
        facts, own = lifted_facts(archive.facts, scales), scales.modelled
        table = Description(
            facts["names"],
            [Column(**column) for column in facts["columns"]],
            scales,
            array("scales/usual"),
            facts["timing"] and Timing(**facts["timing"]),
            facts["n_known"],
            facts["n_sampled"],
        )
        bases = (restored_bases(facts[name]) for name in ("contrasts", "splines"))
        rows = RowModel(
            Encoding(scales.mean[own], scales.spread[own], *bases),
            part("normal", DenseNormal if "normal/covariance" in archive else FactoredNormal),
            {j: found for j in range(len(own)) if (found := part(f"corrections/{j}", Correction))},
        )
        return cls(
            table,
            rows,
            archive.read("spectrum"),
            facts["shrinkage"],
            facts["clip"],
            facts["round_counts"],
            part("scores", Scores),
            array("scales/bounds"),
            part("blend", Blend),
            part("uncertainty", Uncertainty),
            part("support", Support),
        )


def stored_bases(bases: dict[int, Basis]) -> list[list[Any]]:
    return [[j, basis.nodes.tolist(), basis.heights.tolist()] for j, basis in bases.items()]


def restored_bases(stored: list[list[Any]]) -> dict[int, Basis]:
    return {j: Basis(np.array(nodes), np.array(heights)) for j, nodes, heights in stored}
