"""The rule that integrates one effect of each person on nodes that all share, and chooses how many."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from bayesirt.marginal import constants
from bayesirt.marginal.cells import integrated_cells
from bayesirt.marginal.fast import on_grid
from bayesirt.marginal.fast.boundary import Kernel
from bayesirt.marginal.fast.nodes import Grid
from bayesirt.marginal.fast.shortcuts import NO_SCORE
from bayesirt.marginal.rule import Rule, error_sd
from bayesirt.marginal.vector import Vector
from bayesirt.model.design import Design

MAX_ERROR = 0.02
# At the draws that choose the nodes. A few more nodes make the error far smaller, so this margin costs little.
_PLANNED_ERROR = 0.005
_ROUGH_DRAWS = 12
_MANY_RESPONSES = 300  # to an item. With fewer, its slope has a long tail that rough draws miss.
_LEAST_REACH, _MAX_WIDENINGS = 4.6, 10
_SIZES = (16, 24, 32, 40, 48, 64, 80, 96, 128, 160, 192, 256, 320, 384, 512, 768, 1024, 2048, 4096)
# Interpolation needs double precision, and pays in a pattern with so many units. It is kept if others have few.
_UNITS_TO_INTERPOLATE, _FEW_UNITS = 100, 500


@dataclass(frozen=True, eq=False)
class SharedGrid(Rule):
    """Each person's one effect, and their class, are integrated out."""

    constants: on_grid.OnGrid
    is_lean: bool = False

    @classmethod
    def of(cls, design: Design, shortcuts: bool = True) -> "SharedGrid":
        vector = Vector(design, is_integrated=True)
        return cls(vector, constants.on_grid(integrated_cells(design), vector, Grid(), shortcuts)[0])

    @property
    def kernel(self) -> Kernel:  # type: ignore[override]
        return on_grid.LOG_LIKELIHOODS[self.constants.scores.kind != NO_SCORE, self.is_single]

    @property
    def description(self) -> str:
        return f"each person is integrated out; the error of the whole log-likelihood has an SD of {self.error:.3f}"

    def on(self, grid: Grid) -> "SharedGrid":
        return replace(self, constants=self.constants._replace(grid=grid))

    def lean(self) -> "SharedGrid":
        """In the precision that is quicker, and free to have just the nodes that the posterior needs."""
        n_units, has_score = np.diff(self.constants.units.pattern_starts), self.constants.scores.kind != NO_SCORE
        n_apart = n_units[n_units < _UNITS_TO_INTERPOLATE].sum() if self.constants.may_interpolate else n_units.sum()
        return replace(self, is_lean=True, is_single=bool(not has_score or n_apart > _FEW_UNITS))

    def rough(self) -> "SharedGrid":
        return self.on(Grid(fineness=0.7, reach=4.0))

    def prepared(self, mode: np.ndarray, draw: Callable[[int], np.ndarray]) -> "SharedGrid":
        """If no grid will do, the check after sampling says so."""
        return self.chosen_at(self.plausible(draw, _ROUGH_DRAWS)) or self

    @property
    def is_clearly_accurate(self) -> bool:
        return not self.design.has_item_slopes or np.median(self.design.data.counts("item")) >= _MANY_RESPONSES

    def draws_to_check(self, scales: np.ndarray) -> np.ndarray:
        return np.concatenate([super().draws_to_check(scales), scales.argmin(axis=0), scales.argmax(axis=0)])

    def refined(self, vectors: np.ndarray) -> "SharedGrid | None":
        error = error_sd(self.values(vectors), self.on(self.constants.grid.better()).values(vectors))
        # A fixed number of nodes that has failed once may again, so the next grid follows each draw's items.
        return replace(self, error=error) if error <= MAX_ERROR else replace(self, is_lean=False).chosen_at(vectors)

    def chosen_at(self, vectors: np.ndarray) -> "SharedGrid | None":
        """With very many persons, rounding rules out single precision."""
        found = self._in_this_precision(vectors)
        return found or (replace(self, is_single=False)._in_this_precision(vectors) if self.is_single else None)

    def _in_this_precision(self, vectors: np.ndarray) -> "SharedGrid | None":
        """The reach is found first, on nodes that are surely close enough."""
        grid = Grid(reach=_LEAST_REACH) if self.is_lean else Grid()
        for _ in range(_MAX_WIDENINGS):
            reference = self.on(grid.better()).values(vectors)
            if (error := error_sd(self.on(grid).values(vectors), reference)) <= _PLANNED_ERROR / 2:
                break
            grid = grid.wider()
        else:
            return None
        for size in (size for size in _SIZES if self.is_lean and not (self.is_single and size % 16)):
            rule = self.on(grid._replace(size=size))
            if (its_error := error_sd(rule.values(vectors), reference)) <= _PLANNED_ERROR:
                return replace(rule, error=its_error)
        return replace(self.on(grid), error=error)
