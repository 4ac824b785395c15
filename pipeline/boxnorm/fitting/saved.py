"""A model that workers open for themselves, so that no task carries it."""

import platform
from dataclasses import dataclass
from typing import Self

from boxnorm.errors import StorageError
from boxnorm.execution.dask.kept import kept
from boxnorm.fitting.persistence import load_fit, read_fit, seal_at
from boxnorm.fitting.result import AnyFit, Fit, Model
from boxnorm.storage.archive import earlier_versions
from boxnorm.storage.filesystem import located


@dataclass(frozen=True)
class SavedModel:
    """One version of the model at a full path or URL."""

    place: str
    seal: str

    @classmethod
    def of(cls, fit: Fit[Model]) -> Self | None:
        """Where this very fit was last saved or loaded from, if anywhere."""
        own = [cls(*saved) for saved in fit.seals.items() if saved[1] not in fit.earlier_seals]
        return own[-1] if own else None

    @property
    def is_there(self) -> bool:
        return seal_at(self.place) == self.seal

    def open(self) -> AnyFit:
        """Each process reads it once."""
        return kept(self, self._load)

    def _load(self) -> AnyFit:
        if seal_at(self.place) is None:
            raise StorageError(
                f"{platform.node()} cannot see the model {self.place}; use a shared path or a URL"
            )
        fit = load_fit(self.place, lasting=True)
        if self.seal in fit.seals.values():
            return fit
        for version in earlier_versions(located(self.place)):  # which a large model keeps
            if version.seal == self.seal:
                return read_fit(version, lasting=True)
        raise StorageError(f"{self.place} has been replaced since it was loaded; start again")
