"""One path of a sweep: one model's search and fit on one split. It runs whole on one thread."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from boxnorm.data.cells import Cells
from boxnorm.data.protocols import divide
from boxnorm.experiments.recipes import Model
from boxnorm.fitting.driver import fit_model
from boxnorm.fitting.problem import Inputs
from boxnorm.io.side_features import Features
from boxnorm.settings.recipe import Split
from boxnorm.tracking.runs import Recorder, Run


@dataclass(frozen=True)
class Material:
    """What all paths share. `cells` takes a seed, which only a simulation heeds."""

    cells: Callable[[int], Cells]
    row_features: Features | None
    col_features: Features | None
    split: Split


@dataclass(frozen=True)
class Path:
    material: Material
    model: Model
    repeat: int
    fold: int
    seed: int

    @property
    def key(self) -> tuple[str, str]:
        """The model, and the split that it is tested on."""
        return self.model.label, f"{self.repeat}.{self.fold}"


def walk(path: Path) -> Run:
    material = path.material
    train, test = divide(material.cells(path.seed), material.split, path.seed, path.fold)
    settings = replace(path.model.settings, random_state=path.seed, n_jobs=1)
    inputs = Inputs(train, material.row_features, material.col_features, test)
    label, split = path.key
    name = f"{label} {split if material.split.by == 'folds' else path.repeat}"
    run = Run(name, {"kind": "path", "model": label, "split": split})
    fit_model(settings, inputs, [Recorder(run, portrait=split == "0.0")])
    return run
