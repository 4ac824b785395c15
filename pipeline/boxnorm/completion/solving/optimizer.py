"""Completion as the solver's loop sees it."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Self

import numpy as np

from boxnorm.completion.solving import passes
from boxnorm.completion.solving.gradient import Gradient, GradientView
from boxnorm.completion.solving.objective import Objective
from boxnorm.completion.solving.orthogonalize import Gauge, orthogonalize
from boxnorm.completion.solving.point import COL, OFFSETS, ROW, FactorGram, Point
from boxnorm.completion.solving.prox import prox_step, spectral_step
from boxnorm.completion.solving.refinement import CLOSE_RELAXATIONS, RELAXATION, Refinement
from boxnorm.execution import Sharded
from boxnorm.linalg import factors
from boxnorm.linalg.factors import Array
from boxnorm.linalg.subspace import Matrix, leading_directions, orthonormal
from boxnorm.solver.optimizer import Inspection, Outline

MIN_EXTRA = 16  # directions beside V in which to look for new components
POWER_STEPS = 5
POWER_STEPS_TO_CAP = 3  # if one step can fill the cap, it need not find the weakest component
ROUGH_POWER_STEPS, CAREFUL_POWER_STEPS = 2, 12
RECOVERY_STEPS = 4
CLOSE = 0.2  # a gap


class CompletionOptimizer:
    """Minimises an `Objective`. Nothing of size rows x columns is ever formed.

    `precise` makes the same objective in double precision. One that `is_rough` serves a search,
    and looks less hard for weak components.
    """

    def __init__(
        self,
        objective: Objective,
        rng: np.random.Generator,
        precise: Callable[[], Objective],
        is_rough: bool = False,
    ) -> None:
        self.objective, self.rng, self.precise = objective, rng, precise
        self.is_rough = is_rough
        self.is_double = objective.dtype == np.float64
        self.relaxations: Iterator[float] = iter(())  # of the refinements after the last prox step

    def start(self, warm: Point | None) -> Point:
        objective = self.objective
        if warm is not None:
            return self._combine([(warm.truncated(objective.cap), 1.0)])
        right = factors.zeros(objective.training.n_cols, OFFSETS, objective.dtype)
        right[:, ROW] = objective.has_offsets
        point = self._from_factors([self._blank(OFFSETS)], np.eye(OFFSETS), right, mean=0.0)
        point = self._fit_offsets(point)
        has_features = objective.row_kernel.size or objective.col_kernel.size
        return self._fit_offsets(point) if has_features else point  # which now explain them

    def inspect(self, point: Point, careful: bool = False) -> Inspection[Point]:
        objective = self.objective
        gradient = Gradient(objective, point)
        width = self._extra_width(point)
        steps = CAREFUL_POWER_STEPS if careful else self._power_steps(point, width)
        view = GradientView(gradient, self._extra_directions(gradient, width, steps))
        capped = not (self.can_grow(point) or objective.diffuse_only) and view.wants_to_grow()
        return Inspection(
            gradient.point,
            gradient.objective_value,
            float(view.seen_gap(capped)),
            point.rank,
            capped,
            view,
            None if self.is_double else gradient.recomputed_value,
        )

    def in_double_precision(self) -> Self | None:
        return None if self.is_double else type(self)(self.precise(), self.rng, self.precise)

    def certify(self, inspection: Inspection[Point], tol: float) -> float:
        assert isinstance(inspection.gradient, GradientView)
        return inspection.gradient.certified_gap(tol, self.rng)

    def can_grow(self, point: Point) -> bool:
        return point.rank < self.objective.cap

    def needs_prox_step(self, point: Point, grew: bool) -> bool:
        return grew and self.can_grow(point)

    def prox_step(self, inspection: Inspection[Point], alone: bool) -> Point:
        view = inspection.gradient
        assert isinstance(view, GradientView)
        if not alone:
            self.relaxations = iter(CLOSE_RELAXATIONS if inspection.gap < CLOSE else ())
            return prox_step(view)
        # No refinement will turn V, so the SVD's basis has to take in M'U as well.
        known = np.hstack([view.gradient.basis, view.extra])
        extra = np.hstack([view.extra, orthonormal(view.negative_gradient, known)])
        point = prox_step(GradientView(view.gradient, extra))
        return self._fit_offsets(point)

    def refine(self, point: Point) -> Point:
        return Refinement(self.objective.at(point), next(self.relaxations, RELAXATION))(point)

    def extrapolate(self, point: Point, previous: Point, momentum: float) -> Point:
        return self._combine([(point, 1 + momentum), (previous, -momentum)])

    def recover(self, outline: Outline) -> Point:
        """Solve the rows afresh against the right factor and the spectrum."""
        objective, units = self.objective, self.objective.units
        outline, offsets = outline.truncated(objective.cap), float(objective.has_offsets)
        width, ones = OFFSETS + len(outline.spectrum), np.ones((len(outline.directions), 1))
        right = factors.join(ones, outline.directions, dtype=objective.dtype)
        right[:, :OFFSETS] = right[:, :OFFSETS] * [offsets, offsets / units.value]
        point = Point(
            units,
            offsets * (outline.mean - units.origin) / units.value,
            outline.spectrum / units.value,
            self._blank(width),
            np.eye(width),
            right,
            FactorGram(np.eye(width), np.zeros((objective.row_kernel.size, width))),
            objective.col_side(right, width),
            *self._first_look(),
        )
        refinement = Refinement(objective, relaxation=1.0)
        for _ in range(RECOVERY_STEPS):
            left, (_, moments, _) = refinement.move_rows(point)
            point = replace(point, left=left, rows=objective.row_side(moments, width))
        return refinement(point)

    def threshold(self, point: Point, rank: int) -> Point:
        """The `rank` leading components of the low-rank and the diffuse part together.

        In lifted coordinates the diffuse part is its variance times M: a step of that length.
        """
        if not self.objective.diffuse_variance:
            return point.truncated(rank)
        gradient = Gradient(self.objective, point)
        wanted = max(rank - point.rank, 0)
        extra = self._extra_directions(gradient, wanted and 2 * wanted + MIN_EXTRA, steps=20)
        view = GradientView(gradient, extra)
        return spectral_step(view, self.objective.diffuse_variance, lambda s: s[:rank])[0]

    def _fit_offsets(self, point: Point) -> Point:
        # The first offsets are fitted to the clipped values, which is quicker from afar.
        objective = self.objective.at(point) if point.rank else self.objective
        refinement = Refinement(objective, relaxation=1.0, offsets_only=True)
        return refinement(point) if self.objective.has_offsets else point

    def _extra_width(self, point: Point) -> int:
        """Widen the search while the prox keeps nearly all that it is offered."""
        if self.objective.diffuse_only:
            return 0
        if not point.rank:
            wanted = 3 * MIN_EXTRA - OFFSETS
        elif point.spare.shape[1] < MIN_EXTRA // 2:
            wanted = max(4 * MIN_EXTRA, point.rank // 2)
        else:
            wanted = MIN_EXTRA
        room = self.objective.cap - point.rank
        return min(wanted, factors.padded(room + 1, np.float32))

    def _power_steps(self, point: Point, width: int) -> int:
        if not self.can_grow(point):  # one step from noise would miss that the cap binds
            return 1 if point.spare.size else POWER_STEPS_TO_CAP
        if point.rank + width >= len(point.spare) == self.objective.training.n_cols:
            return 0  # any start spans all the directions
        if self.is_rough:
            return ROUGH_POWER_STEPS
        return POWER_STEPS_TO_CAP if not point.rank and self.objective.cap <= width else POWER_STEPS

    def _extra_directions(self, gradient: Gradient, width: int, steps: int) -> Array:
        objective, spare = self.objective, gradient.point.spare
        n_cols = objective.training.n_cols
        width = min(width, n_cols - gradient.point.rank)
        spare = spare[:, :width]
        noise = self.rng.standard_normal((n_cols, width - spare.shape[1]), np.float32)
        fresh = objective.col_kernel.adjoint((noise * n_cols**-0.5).astype(objective.dtype))
        return leading_directions(gradient.gram, np.hstack([spare, fresh]), gradient.basis, steps)

    def _combine(self, terms: list[tuple[Point, float]]) -> Point:
        """The sum of share * point, under this objective's kernels and units.

        The points' offsets add up, and their components stand side by side.
        """
        objective, units = self.objective, self.objective.units
        first = terms[0][0]
        rights, rotations, mean = [], [], 0.0
        offsets = np.zeros((len(first.right), OFFSETS))
        for point, share in terms:
            ratio = share * point.units.value / units.value
            mean += ratio * point.mean + share * (point.units.origin - units.origin) / units.value
            offsets += point.right[:, :OFFSETS] * [share, ratio]
            rights.append(point.right[:, OFFSETS : point.width])
            rotation = point.rotation * np.where(np.arange(point.width) == COL, share, ratio)
            missing = factors.padded(len(rotation), point.right.dtype) - len(rotation)
            rotations.append(np.pad(rotation, [(0, missing), (0, 0)]))
        components = rotations[0][:, OFFSETS:]
        for rotation in rotations[1:]:
            components = factors.block_diagonal(components, rotation[:, OFFSETS:])
        mix = np.hstack([np.vstack([rotation[:, :OFFSETS] for rotation in rotations]), components])
        right = factors.join(offsets, *rights, dtype=objective.dtype)
        mean = mean if objective.has_offsets else 0.0
        point = self._from_factors([point.left for point, _ in terms], mix, right, mean)
        same_space = len(first.spare) == len(point.spare) and first.spare.dtype == objective.dtype
        return replace(point, spare=first.spare if same_space else point.spare, step=first.step)

    def _from_factors(
        self, lefts: list[Sharded[Array]], mix: Matrix, right: Array, mean: float
    ) -> Point:
        """The point mean + ([lefts] @ mix) @ right', brought to its SVD."""
        objective = self.objective
        cols = objective.col_side(right, mix.shape[1])
        svd = orthogonalize(cols, Gauge.fixed(mix.shape[1]), objective.dtype)
        left, moments = objective.executor.update(
            passes.combine, objective.block_terms, mix @ svd.rotation_of_other(1), *lefts
        )
        rotation = svd.rotation_of_moved(0)
        right, side = factors.product(right, rotation), cols.rotated(rotation)
        return objective.assemble(left, moments, right, side, mean, *self._first_look())

    def _first_look(self) -> tuple[Array, float]:
        """A new point's spare directions, which are none, and its length of prox step."""
        objective = self.objective
        n_rows, n_cols = objective.training.data.shape
        spare = np.zeros((n_cols + objective.col_kernel.size, 0), objective.dtype)
        return spare, 0.25 * n_rows * n_cols / objective.mass

    def _blank(self, width: int) -> Sharded[Array]:
        objective = self.objective
        one = float(objective.has_offsets)
        return objective.executor.update(passes.blank, objective.block_terms, width, one)[0]
