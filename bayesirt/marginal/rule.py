"""`Rule`: a way for the sampler's likelihood to deal with persons."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np

from bayesirt.marginal.fast.boundary import Kernel, pack
from bayesirt.marginal.fast.tables import Point
from bayesirt.marginal.vector import Vector
from bayesirt.model.design import Design

_CHECKED_DRAWS = 40


@dataclass(frozen=True, eq=False)
class Rule:
    """A kernel with its constants. Call it on a vector for the log-likelihood and its gradient."""

    kernel: ClassVar[Kernel]
    least_step: ClassVar[float] = 0.0  # in posterior SDs, over which the gradient's change stands out from its rounding
    vector: Vector
    constants: NamedTuple

    @property
    def design(self) -> Design:
        return self.vector.design

    @property
    def description(self) -> str:
        return "each person is integrated out"

    @cached_property
    def packed(self) -> np.ndarray:
        return pack(self.constants)

    def __call__(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        if np.shape(x) != (self.vector.size,):
            raise ValueError(f"The likelihood takes {self.vector.size} numbers, not {np.shape(x)}.")
        found = self.kernel(Point(x, self.packed), (1, len(x)))
        return found.value[0], found.gradient

    def values(self, vectors: np.ndarray) -> np.ndarray:
        return np.array([self(x)[0] for x in vectors])

    def rough(self) -> Self:
        """A cheaper one, good enough to search with."""
        return self

    def near(self, x: np.ndarray) -> Self:
        """One that is at its best near this vector."""
        return self

    def prepared(self, mode: np.ndarray, draw: Callable[[int], np.ndarray]) -> Self | None:
        """One that should be accurate over the posterior, from which `draw` gives rough vectors, or None."""
        return self

    def draws_to_check(self, scales: np.ndarray) -> np.ndarray:
        """Which draws to give to `refined`, from the scales ``[sample, scale]`` of all."""
        return np.linspace(0, len(scales) - 1, _CHECKED_DRAWS).astype(int)

    def refined(self, vectors: np.ndarray) -> Self | None:
        """One that is accurate at these draws, with the very same constants if this one is. None if there is none."""
        return self
