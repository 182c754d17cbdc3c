"""A rough posterior mode, around which the tuned graph whitens. Its errors cost speed, never accuracy."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize

from bayesirt.design.priors import Prior
from bayesirt.design.variables import Coefficients, Effects
from bayesirt.kernels.likelihood import Likelihood

_ROUNDS = 4
_STEP = 1e-3  # for finite differences, in conditional posterior SDs
_STARTS_PER_CLASS = 12
# Chains also start in modes this close to the best in log density, so that R-hat shows if they matter.
_RIVAL_DEFICIT = 3.0
_MAX_RIVALS = 2


@dataclass(frozen=True)
class Block:
    """Positions in the sampler's vector that share a prior SD, or one variable's coefficients."""

    index: np.ndarray
    effects: Effects | None = None
    column: int = 0

    @property
    def prior(self) -> Prior | float:
        assert self.effects is not None
        return self.effects.sds[self.column]


def blocks_of(likelihood: Likelihood) -> list[Block]:
    """One block for each variable of coefficients and for each term of an effect."""
    blocks = []
    for variable in likelihood.layout.variables:
        place = likelihood.layout.places[variable.name]
        if isinstance(variable, Coefficients):
            blocks.append(Block(place.ravel()))
        else:
            blocks += [Block(place[:, j :: variable.width].ravel(), variable, j) for j in range(variable.width)]
    return blocks


@dataclass(frozen=True)
class Surface:
    """The log posterior near a point, with every prior replaced by a normal one."""

    likelihood: Likelihood
    x: np.ndarray
    prior_mean: np.ndarray
    prior_sd: np.ndarray
    curvature: np.ndarray  # the diagonal of the likelihood's, roughly
    # Explicit persons are nudged a posterior SD each way, in place of averaging over them. At their bare
    # modes they would be too alike, and the discriminations would grow without bound.
    nudge: np.ndarray | None = None

    @property
    def scale(self) -> np.ndarray:
        return 1 / np.sqrt(self.curvature + self.prior_sd**-2)

    def log_likelihood(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        if self.nudge is None:
            return self.likelihood(x)
        (up, by_up), (down, by_down) = self.likelihood(x + self.nudge), self.likelihood(x - self.nudge)
        return (up + down) / 2, (by_up + by_down) / 2

    def log_posterior(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = self.log_likelihood(x)
        standard = (x - self.prior_mean) / self.prior_sd
        return value - 0.5 * np.sum(standard**2), gradient - standard / self.prior_sd

    def bend(self, direction: np.ndarray) -> np.ndarray:
        """Minus the log-likelihood's Hessian, times a direction."""
        step = _STEP / max(np.abs(direction / self.scale).max(), 1e-100)
        ahead, behind = (self.log_likelihood(self.x + sign * step * direction)[1] for sign in (1, -1))
        return (behind - ahead) / (2 * step)

    def probed(self, blocks: list[Block], rng: np.random.Generator) -> "Surface":
        """With the curvature measured afresh, a whole block at a time along random signs."""
        curvature = np.zeros(len(self.x))
        singles = np.arange(self.likelihood.layout.size, len(self.x))[:, None]
        small = [part for b in blocks for part in (b.index[:, None] if len(b.index) <= 8 else [b.index])]
        for index in (*small, *singles):
            repeats = 1 if len(index) == 1 else 4
            for _ in range(repeats):
                direction = np.zeros(len(self.x))
                direction[index] = rng.choice([-1.0, 1.0], len(index)) * self.scale[index]
                curvature[index] += self.bend(direction)[index] / direction[index] / repeats
        return replace(self, curvature=np.abs(curvature))

    def climbed(self) -> "Surface":
        """At the nearest mode."""
        scale, (height, _) = self.scale, self.log_posterior(self.x)

        def descent(step: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = self.log_posterior(self.x + scale * step)
            return (height - value if np.isfinite(value) else 1e12), -gradient * scale

        options = {"maxiter": 400, "gtol": 1e-3, "ftol": 1e-11}
        found = optimize.minimize(descent, np.zeros(len(scale)), jac=True, method="L-BFGS-B", options=options)
        return replace(self, x=self.x + scale * found.x)


def _typical_sd(block: Block) -> float:
    assert block.effects is not None
    if not isinstance(block.prior, Prior):
        return block.prior
    low, high = block.prior.quantile(np.array([0.01, 0.5]))
    return float(min(max(block.effects.units[block.column], low), high))


def _first_surface(likelihood: Likelihood, blocks: list[Block]) -> Surface:
    layout = likelihood.layout
    mean, sd = np.zeros(layout.size + layout.n_log_sds), np.ones(layout.size + layout.n_log_sds)
    for variable in layout.design.coefficients:
        _, mean[layout.places[variable.name]], sd[layout.places[variable.name]] = variable.standard_priors()
    for block in blocks:
        if block.effects is not None:
            sd[block.index] = _typical_sd(block)
    start = np.clip(0, mean - sd, mean + sd)
    if layout.n_log_sds:
        low, middle, high = np.log(layout.design.own.sds[0].quantile(np.array([0.16, 0.5, 0.84])))  # type: ignore[union-attr]
        mean[layout.size :], sd[layout.size :] = middle, (high - low) / 2
        start[layout.size :] = np.clip(0, low - 3, high)
    return Surface(likelihood, start, mean, sd, np.ones(len(mean)))


def _settled(surface: Surface, blocks: list[Block], rng: np.random.Generator) -> Surface:
    """Alternate between the mode and the effects' SDs."""
    personal = np.zeros(len(surface.x))
    for block in blocks:
        if block.effects is not None and block.effects.personal:
            personal[block.index] = rng.choice([-1.0, 1.0], len(block.index))
    for _ in range(_ROUNDS):
        surface = surface.probed(blocks, rng)
        surface = replace(surface, nudge=personal * surface.scale if personal.any() else None).climbed()
        sd = surface.prior_sd.copy()
        for block in blocks:
            if block.effects is not None and isinstance(block.prior, Prior):
                # MacKay's update, with one more level of typical size so that it cannot reach zero.
                informed = np.sum(1 - (surface.scale[block.index] / sd[block.index]) ** 2)
                squares = np.sum(surface.x[block.index] ** 2) + (_typical_sd(block) / 2) ** 2
                sd[block.index] = min(np.sqrt(squares / (informed + 1)), block.prior.quantile(0.9999))
        surface = replace(surface, prior_sd=sd)
    return surface.probed(blocks, rng).climbed()


def _aligned(other: Surface, best: Surface) -> Surface:
    """A mode with its classes in the order nearest to the best one's."""
    layout, x = best.likelihood.layout, other.x.copy()
    places = [*layout.places.values(), np.arange(layout.size, len(x))[:, None]]
    by_class = np.hstack([place for place in places if len(place) == layout.design.classes])
    x[by_class] = x[by_class][optimize.linear_sum_assignment(best.x[by_class] @ x[by_class].T, maximize=True)[1]]
    return replace(other, x=x)


def find_modes(likelihood: Likelihood) -> list[Surface]:
    """The posterior's mode, from the data alone. A mixture's is the best of many starts, and close rivals follow."""
    rng, blocks, layout = np.random.default_rng(0), blocks_of(likelihood), likelihood.layout
    surface = _settled(_first_surface(likelihood, blocks), blocks, rng)
    if layout.design.classes == 1:
        return [surface]
    # From a symmetric start that was the one-class fit. Every start now pulls its classes apart at random.
    apart = np.zeros(len(surface.x))
    for variable in layout.variables:
        if variable.classes != "shared":
            apart[layout.places[variable.name]] = 1
    apart *= np.minimum(surface.prior_sd, 1)
    starts = (
        replace(surface, x=surface.x + apart * rng.normal(size=len(apart))).climbed()
        for _ in range(_STARTS_PER_CLASS * layout.design.classes)
    )
    heights = {round(start.log_posterior(start.x)[0], 1): start for start in starts}
    top, *others = sorted(heights, reverse=True)
    rivals = [_aligned(heights[height], heights[top]) for height in others if 0.15 < top - height < _RIVAL_DEFICIT]
    return [_settled(heights[top], blocks, rng), *rivals[:_MAX_RIVALS]]
