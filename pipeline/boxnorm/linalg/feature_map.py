"""From an example's own features to those whose coefficients are penalised."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from boxnorm.linalg.factors import Array
from boxnorm.linalg.sparse_rows import SparseRows
from boxnorm.linalg.subspace import principal_axes


@dataclass(frozen=True)
class FeatureMap:
    """(x - shift) / scale, and then a kernel's features, which are not standardised again.

    They are k(x, landmarks) @ projection, whose inner products are the kernel's on the landmarks.
    """

    shift: Array
    scale: Array
    kernel: str | None = None
    gamma: float | None = None
    landmarks: Array | None = None
    projection: Array | None = None

    @classmethod
    def standardising(cls, mean: Array, variance: Array, center: bool, scale: bool) -> "FeatureMap":
        """A constant feature has no spread to divide by, and is divided by its size."""
        spread = np.sqrt(variance)
        spread = np.where(spread > 1e-12 * np.abs(mean), spread, np.where(mean, np.abs(mean), 1.0))
        return cls(mean * center, spread if scale else np.ones_like(mean))

    def with_kernel(self, kernel: str, gamma: float | None, examples: Array) -> "FeatureMap":
        raw = replace(self, kernel=kernel, gamma=gamma, landmarks=self(examples))
        sizes, axes = principal_axes(raw(examples), floor=1e-5)
        return replace(raw, projection=axes / sizes)

    def of_sparse(self, features: csr_array) -> SparseRows:
        """The same without a kernel, for features that the shift must not make dense."""
        stored, count = features.copy(), features.shape[0]
        stored.data /= self.scale[stored.indices]
        shift = np.ones(count), -(self.shift / self.scale)[None]
        return SparseRows(stored, (shift,), np.zeros(count, int))

    def __call__(self, features: Array) -> Array:
        x = np.subtract(features, self.shift, order="C")
        x /= self.scale
        if self.kernel is None:
            return x
        from sklearn.metrics import pairwise_kernels  # slow to import

        similar = np.zeros((0, len(self.landmarks)))  # type: ignore[arg-type]
        if len(x):
            similar = pairwise_kernels(
                x, self.landmarks, self.kernel, filter_params=True, gamma=self.gamma
            )
        return similar if self.projection is None else similar @ self.projection
