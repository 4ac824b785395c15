"""Missing numbers among the features, which an `Imputer` fills from the example's other features.

Imputation lies above this folder, so it is reached by name, as `load` reaches any estimator.
"""

import logging
from dataclasses import asdict, dataclass, replace
from importlib import import_module
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from boxnorm.data.blocks import BlockSource, Dataset
from boxnorm.data.cells import Cells, Features, Floats
from boxnorm.data.lots import scramble
from boxnorm.errors import InputError
from boxnorm.execution import Executor
from boxnorm.fitting.problem import Inputs
from boxnorm.fitting.registry import entry_for
from boxnorm.fitting.result import Fit
from boxnorm.io.remarks import diverted
from boxnorm.solver import Round
from boxnorm.storage.archive import Archive, ArchiveWriter

log = logging.getLogger("boxnorm")

MOST_CELLS = 500_000  # of the features that the imputer is fitted to
PART = "imputer"  # its place in a model's folder


@dataclass(frozen=True)
class Filler:
    """Holds a fitted `Imputer`, or None if no training example had a missing number."""

    imputer: Any = None

    @classmethod
    def of(cls, executor: Executor, data: Dataset, inputs: Inputs, seed: int) -> "Filler":
        """Fitted to the training `data`, if any of the fit's `inputs` lack a number."""
        assert data.schema is not None
        names, missing = data.schema.names, np.zeros(len(data.schema.names), int)
        for given in (inputs.data, inputs.test):
            if isinstance(given, Dataset):
                count, own = executor.total_over(count_missing, given.blocks)
            elif isinstance(given, Cells) and given.features is not None:
                count, own = len(given), missing_of(given.features)
            else:
                continue
            if given is inputs.data and (own == count).any():
                raise InputError(f"the feature {names[own.argmax()]!r} has no values")
            missing += own
        if not missing.any():
            return cls()
        log.info(
            f"{missing.sum():,} missing numbers, the most in {names[missing.argmax()]!r}, are "
            "filled from the other features"
        )
        return cls.fitted(executor, data, seed)

    @classmethod
    def fitted(cls, executor: Executor, data: Dataset, seed: int) -> "Filler":
        assert data.schema is not None
        every = -(
            -executor.total_over(count_missing, data.blocks)[0]
            * len(data.schema.names)
            // MOST_CELLS
        )
        features = np.vstack(executor.total(sampled, executor.scatter(data.blocks), every))
        with diverted():  # the imputer's remarks number the columns, and name its own methods
            imputer = import_module("boxnorm").Imputer(random_state=seed).fit(features)
        if (far := imputer.report_.extrapolated.to_numpy()).any():
            name = data.schema.names[far.argmax()]
            log.warning(
                f"{name!r} is missing in examples unlike any that have it, so its fills there are "
                "rough"
            )
        return cls(imputer)

    def __call__(self, features: Floats) -> Floats:
        lacking = np.isnan(features).any(axis=1)
        if not lacking.any():
            return features
        filled = features.copy()
        if self.imputer is not None:
            filled[lacking] = self.imputer.transform(features[lacking])
        if np.isnan(filled).any():
            raise InputError(
                f"feature {np.isnan(filled).any(axis=0).argmax() + 1} is missing in an example, "
                "and this model has not learnt to fill it"
            )
        return filled

    def write(self, writer: ArchiveWriter) -> None:
        if self.imputer is None:
            return
        fit, part = self.imputer._fit, writer.apart()
        part.facts = {
            "settings": fit.settings,
            "choice": asdict(fit.choice),
            "summary": fit.facts,
            "rounds": [asdict(record) for record in fit.rounds],
        }
        vars(part)["write"] = lambda name, array: writer.write(f"{PART}/{name}", array)
        fit.model.write(part)
        writer.facts[PART] = part.facts

    @classmethod
    def read(cls, archive: Archive) -> "Filler":
        if not (facts := archive.facts.get(PART)):
            return cls()
        prefix, entry = f"{PART}/", entry_for(PART)
        digests = {
            name.removeprefix(prefix): d
            for name, d in archive.digests.items()
            if name.startswith(prefix)
        }
        under = f"{archive.under}/{PART}".lstrip("/")
        model = entry.model.read(replace(archive, facts=facts, digests=digests, under=under), None)
        choice, rounds = entry.choice(**facts["choice"]), [Round(**r) for r in facts["rounds"]]
        fit = Fit(model, facts["settings"], choice, facts["summary"], no_cells, [], rounds)
        return cls(import_module("boxnorm").Imputer()._adopt(fit))


def no_cells() -> Dataset:
    raise InputError("an imputer keeps no rows")


def count_missing(source: BlockSource) -> tuple[int, Floats]:
    """The examples, and for each feature those that lack it."""
    features = source.load().features
    assert features is not None
    return features.shape[0], missing_of(features)


def missing_of(features: Features) -> Floats:
    if isinstance(features, csr_array):  # which are checked on the way in
        return np.zeros_like(features.data, int, shape=features.shape[1])
    return np.isnan(features).sum(axis=0)


def sampled(source: BlockSource, every: int) -> list[Floats]:
    """The features of one example in `every`, by a hash that does not depend on the blocks."""
    block = source.load()
    assert block.features is not None
    if isinstance(block.features, csr_array):
        raise InputError("X has a missing number, which a model of sparse X cannot fill")
    lots = scramble(scramble((block.first_row + block.rows()).astype(np.uint64)) + block.cols)
    return [block.features[lots % np.uint64(max(every, 1)) == 0]]
