"""One fit of a sweep: one model's search and solution on one split. It runs whole on one thread."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from boxnorm.data.cell_splits import split_cells
from boxnorm.data.cells import Cells
from boxnorm.experiments.baselines import simple_model_errors
from boxnorm.experiments.recipe_models import ModelSpec
from boxnorm.fitting.driver import fit_model
from boxnorm.fitting.problem import Inputs
from boxnorm.io.side_features import Features
from boxnorm.settings.recipe import Split
from boxnorm.tracking.runs import Recorder, Run


@dataclass(frozen=True)
class SweepFit:
    """`cells` takes the seed, which only a simulation heeds.

    One fit to each split `has_baseline`: its run also gets the test errors of a simple model.
    """

    cells: Callable[[int], Cells]
    side_features: tuple[Features | None, Features | None]
    split: Split
    model: ModelSpec
    repeat: int
    fold: int
    seed: int
    has_baseline: bool = False

    @property
    def key(self) -> tuple[str, str]:
        """The model, and the split that it is tested on."""
        return self.model.label, f"{self.repeat}.{self.fold}"


def run_fit(fit: SweepFit) -> Run:
    train, test = split_cells(fit.cells(fit.seed), fit.split, fit.seed, fit.fold)
    settings = replace(fit.model.settings, random_state=fit.seed, n_jobs=1)
    inputs = Inputs(train, *fit.side_features, test)
    label, split = fit.key
    name = f"{label} {split if fit.split.by == 'folds' else fit.repeat}"
    run = Run(name, {"kind": "path", "model": label, "split": split})
    facts = fit_model(settings, inputs, [Recorder(run, portrait=split == "0.0")]).facts
    if fit.has_baseline:
        run.measure(simple_model_errors(settings, "test_log_loss" in facts, train, test))
    return run
