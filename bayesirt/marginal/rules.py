"""The rules by which the sampler's likelihood deals with persons, and the choice between them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from bayesirt.errors import listing
from bayesirt.marginal import constants
from bayesirt.marginal.cells import count_item_cells, integrated_cells, sampled_cells
from bayesirt.marginal.fast import at_points, on_grid
from bayesirt.marginal.fast.boundary import Kernel, pack
from bayesirt.marginal.fast.nodes import Grid
from bayesirt.marginal.fast.tables import Point
from bayesirt.marginal.vector import Vector
from bayesirt.model.design import Design

# A test this long needs some 200 nodes, and by then each person is well enough known to sample.
MAX_TEST_LENGTH = 1000
# With fewer responses than this to a cell, a table costs more than it saves.
MIN_RESPONSES_PER_CELL = 8
# The most that the whole log-likelihood may differ from that on a finer or a wider grid.
TOLERANCE = 0.005
_MAX_REFINEMENTS = 12


@dataclass(frozen=True, eq=False)
class Rule:
    """A kernel with its constants. Call it on a vector for the log-likelihood and its gradient."""

    kernel: ClassVar[Kernel]
    vector: Vector
    constants: NamedTuple

    @property
    def design(self) -> Design:
        return self.vector.design

    @cached_property
    def packed(self) -> np.ndarray:
        return pack(self.constants)

    def __call__(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        if np.shape(x) != (self.vector.size,):
            raise ValueError(f"The likelihood takes {self.vector.size} numbers, not {np.shape(x)}.")
        found = self.kernel(Point(x, self.packed), (1, len(x)))
        return found.value[0], found.gradient

    def refined(self, points: np.ndarray, tolerance: float = TOLERANCE) -> "Rule | None":
        """The rule itself if it is accurate at these vectors, or else one that is. None if there is none."""
        return self

    def rough(self) -> "Rule":
        """A cheaper one, good enough to search with."""
        return self


class SampledPersons(Rule):
    """The persons' effects are parameters, and there is nothing to integrate."""

    kernel = at_points.LOG_LIKELIHOOD

    @classmethod
    def of(cls, design: Design, shortcuts: bool = True) -> "SampledPersons":
        vector, cells = Vector(design, is_integrated=False), sampled_cells(design)
        return cls(vector, constants.at_points(cells, vector, cells.person_cell, shortcuts))


class SharedGrid(Rule):
    """Each person's one effect, and their class, are integrated out on nodes that all persons share."""

    kernel = on_grid.LOG_LIKELIHOOD
    constants: on_grid.OnGrid

    @classmethod
    def of(cls, design: Design, shortcuts: bool = True) -> "SharedGrid":
        vector = Vector(design, is_integrated=True)
        return cls(vector, constants.on_grid(integrated_cells(design), vector, Grid(), shortcuts)[0])

    def on(self, grid: Grid) -> "SharedGrid":
        return replace(self, constants=self.constants._replace(grid=grid))

    def rough(self) -> "SharedGrid":
        return self.on(Grid(fineness=0.7, reach=4.0))

    def refined(self, points: np.ndarray, tolerance: float = TOLERANCE) -> "SharedGrid | None":
        rule = self
        for _ in range(_MAX_REFINEMENTS):
            values, grid = rule._values(points), rule.constants.grid
            for better in map(rule.on, (grid.wider(), grid.finer())):
                if not np.isfinite(others := better._values(points)).all():
                    return None  # it would have more nodes than fit
                if np.any(np.abs(others - values) > tolerance):
                    rule = better
                    break
            else:
                return rule
        return None

    def _values(self, points: np.ndarray) -> np.ndarray:
        return np.array([self(point)[0] for point in points])


def obstacle_to_integration(design: Design) -> str | None:
    """Why the persons must be sampled, or None where they are integrated out."""
    data = design.data
    if not design.latent.is_one_number:
        terms = [f"{name}|{effects.group}" for effects in design.latent.effects for name in effects.labels]
        return f"a person has the effects {listing(terms)}" if terms else "the model has no person effect"
    if data.counts("person").max() > MAX_TEST_LENGTH:
        return f"persons have more than {MAX_TEST_LENGTH:,} responses"
    if count_item_cells(design) > max(2 * len(data.items), len(data) / MIN_RESPONSES_PER_CELL):
        return "a covariate takes many values within an item"
    return None


def rule_for(design: Design, needs_persons: bool = False) -> Rule:
    """The cheapest rule. With `needs_persons`, something beside the responses depends on the persons' effects."""
    return (SampledPersons if needs_persons or obstacle_to_integration(design) else SharedGrid).of(design)
