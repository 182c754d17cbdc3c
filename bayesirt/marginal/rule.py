"""`Rule`: a way for the sampler's likelihood to deal with persons.

An error that is the same all over the posterior leaves it alone. So a rule is judged by the SD, over draws, of the
error of the whole log-likelihood: no posterior mean can be off by more than about that many of its own SDs.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np

from bayesirt.marginal.fast.boundary import Kernel, pack
from bayesirt.marginal.fast.tables import Point
from bayesirt.marginal.vector import Vector
from bayesirt.model.design import Design

_CHECKED_DRAWS = 40
_WILD_SHARE = 1 / 8


def error_sd(values: np.ndarray, reference: np.ndarray) -> float:
    """Infinite if either rule rejects a draw."""
    return float(np.std(values - reference, ddof=1)) if np.isfinite([values, reference]).all() else np.inf


@dataclass(frozen=True, eq=False)
class Rule:
    """A kernel with its constants. Call it on a vector for the log-likelihood and its gradient."""

    kernel: ClassVar[Kernel]
    vector: Vector
    constants: NamedTuple
    is_single: bool = field(default=False, kw_only=True)  # the precision of each person's part
    error: float = field(default=np.nan, kw_only=True)  # the SD, as it was last measured

    @property
    def least_step(self) -> float:
        """In posterior SDs, over which the gradient's change stands out from its rounding."""
        return 0.1 * self.is_single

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

    def plausible(self, draw: Callable[[int], np.ndarray], n: int) -> np.ndarray:
        """So many rough draws. The least likely may lie where the posterior never goes, and outweigh all the rest."""
        vectors = draw(n + round(_WILD_SHARE * n))
        return vectors[np.argsort(self.values(vectors))[-n:]]

    def rough(self) -> Self:
        """A cheaper one, good enough to search with."""
        return self

    def near(self, x: np.ndarray) -> Self:
        """One that is at its best near this vector."""
        return self

    def prepared(self, mode: np.ndarray, draw: Callable[[int], np.ndarray]) -> Self | None:
        """One that should be accurate over the posterior, from which `draw` gives rough vectors, or None."""
        return self

    @property
    def is_clearly_accurate(self) -> bool:
        """Whether rough draws leave no doubt of it, so that no pilot run is needed."""
        return True

    def chosen_at(self, vectors: np.ndarray) -> Self | None:
        """The cheapest that is accurate at these draws, or None."""
        return self

    def draws_to_check(self, scales: np.ndarray) -> np.ndarray:
        """Which draws to give to `refined`, from the scales ``[sample, scale]`` of all."""
        return np.linspace(0, len(scales) - 1, _CHECKED_DRAWS).astype(int)

    def refined(self, vectors: np.ndarray) -> Self | None:
        """One that is accurate at these draws, with the very same constants if this one is. None if there is none."""
        return self
