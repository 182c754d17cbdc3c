"""A rough posterior mode, around which the tuned graph whitens. Its errors cost speed, never accuracy."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from scipy import optimize

from bayesirt.families.base import DISCRIMINATION
from bayesirt.marginal.rule import Rule
from bayesirt.marginal.vector import log_sd_name, slant_name
from bayesirt.model.design import Design
from bayesirt.model.loadings import DIRECTION
from bayesirt.model.predictors import mean_discrimination
from bayesirt.model.priors import Prior
from bayesirt.model.variables import Coefficients, EffectBlock, Effects
from bayesirt.sampling.reflect import turns
from bayesirt.sampling.whitening.map import NONE

_ROUNDS = 4
_STARTS_PER_CLASS = 12
_SLOPES_APART = 0.2
_SLANT_SD = 2.0  # of the normal that stands in for the prior of the persons' correlations
# Chains also start in modes this close to the best in log density, so that R-hat shows if they matter.
_RIVAL_DEFICIT = 3.0
_MAX_RIVALS = 2


@dataclass(frozen=True)
class Block:
    """Positions in the sampler's vector that share a prior SD, or one variable's coefficients."""

    index: np.ndarray
    group: EffectBlock | None = None
    effects: Effects | None = None
    column: int = 0  # among the terms of `effects`
    factor_row: int = NONE  # where its row of a Cholesky factor starts, among those of all effects

    @property
    def prior(self) -> Prior | float:
        assert self.effects is not None
        return self.effects.sds[self.column]

    @property
    def place_in_group(self) -> int:
        return (
            0 if self.group is None or self.effects is None else self.group.terms[self.effects.name].start + self.column
        )

    @property
    def n_correlated_before(self) -> int:
        return self.place_in_group if self.group is not None and self.group.correlation else 0


def blocks_of(rule: Rule) -> list[Block]:
    """One block for each variable of coefficients and for each term of an effect. A group's terms stay together."""
    places, blocks, n_factors = rule.vector.places, [], 0
    for variable in rule.vector.variables:
        group = rule.design.block_of(variable.name)
        if group is None:
            blocks.append(Block(places[variable.name].ravel()))
        elif variable is group.members[0]:
            for member in group.members:
                for column in range(member.width):
                    index = places[member.name][:, column :: member.width].ravel()
                    blocks.append(Block(index, group, member, column, factor_row=n_factors))
                    n_factors += blocks[-1].n_correlated_before + 1
    return blocks


@dataclass(frozen=True)
class Surface:
    """The log posterior near a point, with every prior replaced by a normal one."""

    step: ClassVar[float] = 1e-3  # for finite differences, in conditional posterior SDs
    rule: Rule
    x: np.ndarray
    prior_mean: np.ndarray
    prior_sd: np.ndarray
    curvature: np.ndarray  # the diagonal of the likelihood's, roughly
    # Some effects are nudged a posterior SD each way, in place of averaging over them. See `_is_nudged`.
    nudge: np.ndarray | None = None

    @property
    def scale(self) -> np.ndarray:
        return 1 / np.sqrt(self.curvature + self.prior_sd**-2)

    def factors(self) -> np.ndarray:
        """The rows of the effects' Cholesky factors: their SDs here, without correlation."""
        random = (block for block in blocks_of(self.rule) if block.effects is not None)
        return np.array([n for b in random for n in (*[0.0] * b.n_correlated_before, self.prior_sd[b.index[0]])])

    @property
    def values(self) -> dict[str, np.ndarray]:
        """The variables and their SDs here, as one sample."""
        vector, design = self.rule.vector, self.rule.design
        values = vector.values(self.x[None, : vector.n_parameters])
        for effects in design.effects:
            if (place := vector.places.get(effects.name)) is not None:
                values[effects.sd_name] = self.prior_sd[place[None, :1, : effects.width]]
        correlated = (block for block in design.effect_blocks if block.correlation)
        values |= {block.cor_name: np.zeros((1, 1, len(block.pairs))) for block in correlated}
        return values | {name: value[None] for name, value in vector.scale_values(self.x).items()}

    def vector_at(self, x: np.ndarray) -> np.ndarray:
        """The rule's vector for a point of this surface."""
        return x

    def adapted(self) -> Self:
        """With the rule at its best here."""
        return replace(self, rule=self.rule.near(self.x))

    def without_nudge(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        return self.rule(x)

    def log_likelihood(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        if self.nudge is None:
            return self.without_nudge(x)
        (up, d_up), (down, d_down) = self.without_nudge(x + self.nudge), self.without_nudge(x - self.nudge)
        return (up + down) / 2, (d_up + d_down) / 2

    def log_posterior(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = self.log_likelihood(x)
        standard = (x - self.prior_mean) / self.prior_sd
        return value - 0.5 * np.sum(standard**2), gradient - standard / self.prior_sd

    def bend(self, direction: np.ndarray) -> np.ndarray:
        """Minus the log-likelihood's Hessian, times a direction."""
        step = max(self.step, self.rule.least_step) / max(np.abs(direction / self.scale).max(), 1e-100)
        ahead, behind = (self.log_likelihood(self.x + sign * step * direction)[1] for sign in (1, -1))
        return (behind - ahead) / (2 * step)

    def probed(self, blocks: list[Block], rng: np.random.Generator) -> Self:
        """With the curvature measured afresh, a whole block at a time along random signs."""
        curvature = np.zeros(len(self.x))
        singles = np.arange(self.rule.vector.n_parameters, len(self.x))[:, None]
        small = [part for b in blocks for part in (b.index[:, None] if len(b.index) <= 8 else [b.index])]
        for index in (*small, *singles):
            repeats = 1 if len(index) == 1 else 4
            for _ in range(repeats):
                direction = np.zeros(len(self.x))
                direction[index] = rng.choice([-1.0, 1.0], len(index)) * self.scale[index]
                curvature[index] += self.bend(direction)[index] / direction[index] / repeats
        return replace(self, curvature=np.abs(curvature))

    def climbed(self, tolerance: float = 1e-3) -> Self:
        """At the nearest mode, to within about this many conditional SDs."""
        scale, (height, _) = self.scale, self.log_posterior(self.x)

        def descent(step: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = self.log_posterior(self.x + scale * step)
            return (height - value if np.isfinite(value) else 1e12), -gradient * scale

        options = {"maxiter": 400, "gtol": tolerance, "ftol": 1e-11}
        found = optimize.minimize(descent, np.zeros(len(scale)), jac=True, method="L-BFGS-B", options=options)
        return replace(self, x=self.x + scale * found.x)


def _typical_sd(block: Block) -> float:
    assert block.effects is not None
    if not isinstance(block.prior, Prior):
        return block.prior
    low, high = block.prior.quantile(np.array([0.01, 0.5]))
    return float(min(max(block.effects.units[block.column], low), high))


def log_sd_prior(prior: Prior) -> tuple[float, float]:
    """The mean and SD of a normal that is like the prior of an SD's log."""
    low, middle, high = np.log(prior.quantile(np.array([0.16, 0.5, 0.84])))
    return middle, (high - low) / 2


def _first_surface(rule: Rule, blocks: list[Block]) -> Surface:
    vector = rule.vector
    mean, sd = np.zeros(vector.size), np.ones(vector.size)
    for variable in rule.design.coefficients:
        for group in variable.prior_groups:
            places = vector.places[variable.name][:, group.at]
            mean[places], sd[places] = group.location, group.scale
    for block in blocks:
        if block.effects is not None:
            sd[block.index] = _typical_sd(block)
    start = np.clip(0, mean - sd, mean + sd)
    if rule.design.items.has_signed_slopes:
        _start_slopes(rule, mean, start)
    for integrated in vector.integrated_blocks:
        (effects,) = integrated.members
        for at, column in enumerate(np.flatnonzero(effects.estimated)):
            places = vector.scale_places[log_sd_name(effects)][:, at]
            middle, width = log_sd_prior(effects.sds[column])  # type: ignore[arg-type]
            first = np.clip(np.log(effects.units[column]), middle - width - 3, middle + width)
            mean[places], sd[places], start[places] = middle, width, first
        sd[vector.scale_places.get(slant_name(integrated), [])] = _SLANT_SD
    return Surface(rule, start, mean, sd, np.ones(len(mean)))


def _start_slopes(rule: Rule, prior_mean: np.ndarray, start: np.ndarray) -> None:
    """Move them off 0, where nothing tells up from down and the gradient vanishes."""
    places = rule.vector.places
    first = next((its for its in rule.vector.variables if its.parameter == DISCRIMINATION.name), None)
    if isinstance(first, Coefficients):
        stated = prior_mean[places[first.name]]
        start[places[first.name]] = np.where(stated != 0, stated, first.constant)
    elif first is not None:
        start[places[first.name][:, :: first.width]] = 1.0
    start[places.get(DIRECTION, [])] = 0.5


def _is_nudged(block: Block, design: Design) -> bool:
    """Whether some effects are so many that a mode which ignores their uncertainty would run away.

    Sampled persons would be too alike, and the discriminations would grow without bound. Items that outnumber the
    persons would push those all to one side, where tiny differences in slope can do the work of easiness.
    """
    if block.effects is None:
        return False
    return block.effects.personal or (design.has_item_slopes and len(block.index) > len(design.data.persons))


def _settled(surface: Surface, blocks: list[Block], rng: np.random.Generator) -> Surface:
    """Alternate between the mode and the effects' SDs."""
    signs = np.zeros(len(surface.x))
    for block in blocks:
        if _is_nudged(block, surface.rule.design):
            signs[block.index] = rng.choice([-1.0, 1.0], len(block.index))
    for _ in range(_ROUNDS):
        surface = surface.adapted().probed(blocks, rng)
        surface = replace(surface, nudge=signs * surface.scale if signs.any() else None).climbed()
        sd = surface.prior_sd.copy()
        for block in blocks:
            if block.effects is not None and isinstance(block.prior, Prior):
                # MacKay's update, with one more level of typical size so that it cannot reach zero.
                informed = np.sum(1 - (surface.scale[block.index] / sd[block.index]) ** 2)
                squares = np.sum(surface.x[block.index] ** 2) + (_typical_sd(block) / 2) ** 2
                sd[block.index] = min(np.sqrt(squares / (informed + 1)), block.prior.quantile(0.9999))
        surface = replace(surface, prior_sd=sd)
    return _turned_up(surface.adapted().probed(blocks, rng).climbed()).adapted()


def _turned_up(surface: Surface) -> Surface:
    """The mirror image in which each trait points the way of most of its items, so that chains start there."""
    vector, x = surface.rule.vector, surface.x.copy()
    slants = {block.cor_name: vector.scale_places.get(slant_name(block)) for block in vector.integrated_blocks}
    for mirror, (sign,) in turns(vector.design, surface.values):
        for name, marked in mirror.elements.items():
            if (places := (vector.places | slants).get(name)) is not None:
                x[places[marked]] *= sign
    return replace(surface, x=x)


def _aligned(other: Surface, best: Surface) -> Surface:
    """A mode with its classes in the order nearest to the best one's."""
    vector, x = best.rule.vector, other.x.copy()
    places = [*vector.places.values(), *vector.scale_places.values()]
    by_class = np.hstack([place for place in places if len(place) == vector.design.classes])
    x[by_class] = x[by_class][optimize.linear_sum_assignment(best.x[by_class] @ x[by_class].T, maximize=True)[1]]
    return replace(other, x=x)


def _upright(modes: list[Surface]) -> list[Surface]:
    """Those in which no class's ability runs backwards, unless there are none."""
    design = modes[0].rule.design
    if not design.items.has_signed_slopes or design.spec.signed:
        return modes
    return [mode for mode in modes if (mean_discrimination(design, mode.values) > 0).all()] or modes


def _from_start(rough: Surface, rule: Rule) -> Surface:
    """The nearest mode, by a rough rule. One that has adapted to another place climbs again once it is there."""
    found = replace(rough.climbed(), rule=rule).adapted()
    return found if found.rule is rule else found.climbed(tolerance=0.1)


def find_modes(rule: Rule) -> list[Surface]:
    """The posterior's mode, from the data alone. A mixture's is the best of many starts, and close rivals follow."""
    rng, blocks, vector = np.random.default_rng(0), blocks_of(rule), rule.vector
    surface = _settled(_first_surface(rule, blocks), blocks, rng)
    if vector.design.classes == 1:
        return [surface]
    # From a symmetric start that was the one-class fit. Every start now pulls its classes apart at random.
    apart = np.zeros(len(surface.x))
    for variable in vector.variables:
        if variable.classes != "shared":
            apart[vector.places[variable.name]] = 1
    apart *= np.minimum(surface.prior_sd, 1)
    if vector.design.items.has_signed_slopes:
        # Negating a class's slopes leaves its likelihood alone, so they start close together, well on this side of 0.
        for variable in vector.variables:
            if variable.parameter in (DISCRIMINATION.name, DIRECTION):
                apart[vector.places[variable.name]] *= _SLOPES_APART
    rough = replace(surface, rule=surface.rule.rough())
    starts = (
        _from_start(replace(rough, x=surface.x + apart * rng.normal(size=len(apart))), surface.rule)
        for _ in range(_STARTS_PER_CLASS * vector.design.classes)
    )
    heights = {round(start.log_posterior(start.x)[0], 1): start for start in _upright(list(starts))}
    top, *others = sorted(heights, reverse=True)
    rivals = [_aligned(heights[height], heights[top]) for height in others if 0.15 < top - height < _RIVAL_DEFICIT]
    return [_settled(heights[top], blocks, rng), *rivals[:_MAX_RIVALS]]
