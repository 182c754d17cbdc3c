"""The posterior as the linear map sees it, through the curved one."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from bayesirt.marginal.fast.boundary import pack
from bayesirt.model.priors import Prior
from bayesirt.sampling.whitening.asymptotes.handles import curves_of
from bayesirt.sampling.whitening.asymptotes.map import MAP, N_SAVED, PULLBACK, Curved, Curves, Sensitivities, Straight
from bayesirt.sampling.whitening.map import NONE
from bayesirt.sampling.whitening.mode import Block, Surface, blocks_of, log_sd_prior

# The map itself counts the prior at its handles. This one is there only to keep the factorisation sound.
_WIDE_SD = 3.0
_LOG_SD_CURVATURE = 25.0


@dataclass(frozen=True, kw_only=True)
class Straightened(Surface):
    """At the handles `x` is the map's standard normals, and `without_nudge` includes their prior and Jacobian.

    After the vector, `x` has the log SD of each of the `loose` blocks.
    """

    # What is left of a curve is better measured across a posterior SD than at a point.
    step: ClassVar[float] = 0.5
    plain: Surface
    curves: Curves
    loose: list[Block]

    @classmethod
    def of(cls, plain: Surface, curves: Curves, loose: list[Block]) -> "Straightened":
        is_handle = np.isin(np.arange(len(plain.x)), curves.handles["position"])
        priors = np.array([log_sd_prior(block.prior) for block in loose]).reshape(-1, 2)  # type: ignore[arg-type]
        rng, nudge = np.random.default_rng(0), np.zeros(len(plain.x)) if plain.nudge is None else plain.nudge
        # The SDs would else go wherever the map overrates its own centre, an error that adds up over the items.
        nudge = np.where(is_handle, rng.choice([-1.0, 1.0], len(nudge)) if loose else 0.0, nudge)
        found = cls(
            plain.rule,
            x=np.append(np.where(is_handle, 0.0, plain.x), [np.log(plain.prior_sd[b.index[0]]) for b in loose]),
            prior_mean=np.append(np.where(is_handle, 0.0, plain.prior_mean), priors[:, 0]),
            prior_sd=np.append(np.where(is_handle, _WIDE_SD, plain.prior_sd), priors[:, 1]),
            curvature=np.append(np.where(is_handle, 1.0, plain.curvature), [_LOG_SD_CURVATURE] * len(loose)),
            nudge=np.append(nudge, np.zeros(len(loose))) if nudge.any() else None,
            plain=plain,
            curves=curves,
            loose=loose,
        )
        return found.probed(found.blocks, rng)

    @cached_property
    def blocks(self) -> list[Block]:
        """The plain surface's blocks without the handles, which make up one of their own."""
        handles = np.setdiff1d(self.curves.handles["position"], [NONE])
        rest = (replace(block, index=block.index[~np.isin(block.index, handles)]) for block in blocks_of(self.rule))
        return [*(block for block in rest if len(block.index)), Block(handles)]

    @cached_property
    def _constants(self) -> np.ndarray:
        return pack(self.curves)

    @cached_property
    def _factors(self) -> np.ndarray:
        return self.plain.factors()

    @cached_property
    def _coefficient_precision(self) -> np.ndarray:
        """That of the priors of the coefficients that are handles, and 0 elsewhere."""
        handles = self.curves.handles
        is_coefficient = np.isin(np.arange(len(self.plain.x)), handles["position"][handles["sd_at"] == NONE])
        return is_coefficient / self.plain.prior_sd**2

    def _mapped(self, x: np.ndarray) -> tuple[Straight, Curved, np.ndarray]:
        """The map's inputs and outputs, and the plain surface's point."""
        size, factors = self.rule.vector.n_parameters, self._factors.copy()
        factors[[block.factor_row for block in self.loose]] = np.exp(x[len(self.plain.x) :])
        straight = Straight(x[:size], factors, self._constants)
        curved = MAP(straight, (1, size, N_SAVED * len(self.curves.handles)))
        return straight, curved, np.append(curved.parameters, x[size : len(self.plain.x)])

    def vector_at(self, x: np.ndarray) -> np.ndarray:
        return self._mapped(x)[2]

    def without_nudge(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        size, (straight, curved, point) = self.rule.vector.n_parameters, self._mapped(x)
        value, gradient = self.rule(point)
        pull = self._coefficient_precision * (self.plain.prior_mean - point)
        value, gradient = value + pull @ (point - self.plain.prior_mean) / 2, gradient + pull
        saved = Sensitivities(
            coordinates=straight.coordinates,
            factors=straight.factors,
            parameters=curved.parameters,
            quantiles=curved.quantiles,
            d_log_density=np.ones(1),
            d_parameters=gradient[:size],
            constants=straight.constants,
        )
        found = PULLBACK(saved, (size, len(straight.factors)))
        by_log_sds = (found.d_factors * straight.factors)[[block.factor_row for block in self.loose]]
        return value + curved.log_density[0], np.concatenate([found.d_coordinates, gradient[size:], by_log_sds])

    def unstraightened(self) -> Surface:
        """The plain surface at this point, with these SDs."""
        sds = self.plain.prior_sd.copy()
        for block, log_sd in zip(self.loose, self.x[len(sds) :], strict=True):
            sds[block.index] = np.exp(log_sd)
        return replace(self.plain, x=self._mapped(self.x)[2], prior_sd=sds)


def straightened(surface: Surface, movable: list[Block]) -> Straightened | None:
    """The surface through a curved map with handles in these blocks, or None where there can be none.

    The plain mode is a poor guide to a skewed posterior, and puts the asymptotes' SDs far too low. The mode through the
    map is close to that of the SDs' own posterior, so the map is made a second time from there.
    """
    if (first := curves_of(surface, movable)) is None:
        return None
    whole = (block for block in movable if np.isin(block.index, first.handles["position"]).all())
    loose = [block for block in whole if block.effects is not None and isinstance(block.prior, Prior)]
    better = Straightened.of(surface, first, loose).climbed(tolerance=0.1).unstraightened()
    return Straightened.of(better, curves_of(better, movable) or first, [])
