"""The tuned graph: whitened coordinates, and a compiled likelihood."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from bayesirt.marginal import ops
from bayesirt.marginal.fast.boundary import Floats, Packed, pack
from bayesirt.marginal.rule import Rule
from bayesirt.marginal.rules import obstacle_to_integration, quickest_rule, rule_for
from bayesirt.marginal.vector import Vector, slants_of
from bayesirt.model import naming
from bayesirt.model.design import Design
from bayesirt.model.latent import RESIDUAL
from bayesirt.model.priors import Prior
from bayesirt.model.values import Values
from bayesirt.model.variables import PriorGroup
from bayesirt.sampling import guards
from bayesirt.sampling.graphs import (
    PYTENSOR,
    Scales,
    add_scales,
    partials_name,
    require_double_precision,
    sd_variable_name,
)
from bayesirt.sampling.whitening.asymptotes.map import Curves, Straight
from bayesirt.sampling.whitening.asymptotes.surface import straightened
from bayesirt.sampling.whitening.factorise import factorise, rough_draws, whitened
from bayesirt.sampling.whitening.map import Coordinates
from bayesirt.sampling.whitening.mode import blocks_of, find_modes
from bayesirt.sampling.whitening.ops import CurvedMap, WhiteningMap
from bayesirt.sampling.whitening.shears import ITEM_EASINESS, AlongTheOrigin, along_the_unit

PARAMETERS = "parameter_vector"


class GraphData(NamedTuple):
    """The tuned graph's `pm.Data`. All that the responses decide is here, so one compilation serves many data sets."""

    whitening: Packed
    curves: Packed
    likelihood: Packed
    prior_numbers: Floats


@dataclass(frozen=True, eq=False)
class Tuning:
    """All that the tuned graph takes from the data."""

    rule: Rule
    whitening: np.ndarray
    centres: dict[str, np.ndarray]  # the free variables behind SDs and correlations at the mode, transformed
    rivals: list[np.ndarray]  # a mixture's other plausible modes, in whitened coordinates
    curves: Curves | None  # for items with an asymptote
    with_sd: np.ndarray | None = None  # how the parameters move with the persons' log SD, if they must
    with_origin: AlongTheOrigin | None = None

    @classmethod
    def of(cls, design: Design, needs_persons: bool = False, is_exported: bool = False) -> "Tuning | None":
        """None where items on several traits need sampled persons, for which there is only the textbook graph.

        An exported graph may be taken far from this posterior, so its rule is not lean. And no coefficient is curved,
        since that Jacobian would move what `pm.find_MAP` finds.
        """
        require_double_precision()
        if design.latent.loadings is not None and (needs_persons or obstacle_to_integration(design)):
            return None
        surface, *rivals = find_modes((rule_for if is_exported else quickest_rule)(design, needs_persons))
        blocks = blocks_of(surface.rule)
        straight = straightened(surface, [block for block in blocks if block.effects or not is_exported])
        whitening = factorise(surface, blocks) if straight is None else factorise(straight, straight.blocks)
        mode = surface if straight is None else straight.plain
        rule = surface.rule.prepared(mode.x, partial(rough_draws, straight or surface, whitening))
        if rule is None and design.classes == 1:
            return cls.of(design, True, is_exported)
        return cls(
            rule or surface.rule,  # the check after sampling then says that it falls short
            whitening,
            _centres(design, mode.values),
            [whitened(surface, whitening, rival.x) for rival in rivals],
            None if straight is None else straight.curves,
            along_the_unit(surface),
            AlongTheOrigin.of(surface),
        )


def _centres(design: Design, values: Values) -> dict[str, np.ndarray]:
    found = {
        sd_variable_name(effects, column): np.log(effects.sd_values(values)[0, :, column])
        for effects in design.effects
        for column in range(effects.width)
    }
    correlated = (block for block in design.effect_blocks if block.correlation is not None)
    return found | {partials_name(block): 2 * np.arctanh(block.partials(values)) for block in correlated}


class _Numbers:
    """Keeps the priors' numbers in one `pm.Data`."""

    def __init__(self) -> None:
        self.values: list[float] = []
        self.data = pm.Data("prior_numbers", np.zeros(1))

    def vector(self, values: np.ndarray) -> Any:
        start = len(self.values)
        self.values += values.tolist()
        self.data.set_value(np.array(self.values, dtype=float))
        return self.data[start : len(self.values)]

    def scalar(self, value: float) -> Any:
        self.vector(np.array([value]))
        return self.data[len(self.values) - 1]


def _packed_data(name: str, packed: np.ndarray) -> Any:
    """Like `pm.Data`, which would narrow the integers to 32 bits."""
    data = pytensor.shared(packed, name, borrow=True)
    pm.modelcontext(None).register_data_var(data)
    return data


def tuned_graph(tuning: Tuning, named: bool = True, guarded: bool = False) -> pm.Model:
    """A fresh model. Without `named` it leaves out the quantities that a fit computes itself.

    `guarded` is for a graph that leaves our hands: PyMC's verbs then say so if they cannot work on it.
    """
    vector, design = tuning.rule.vector, tuning.rule.design
    coords = naming.coordinates(design) | {"coordinate": range(vector.n_parameters)}
    with guards.TunedGraph(coords=coords, check_bounds=False) as graph:
        numbers, constants = _Numbers(), _packed_data("likelihood", tuning.rule.packed)
        _packed_data("whitening", tuning.whitening)
        _packed_data("curves", np.zeros(1, np.int64) if tuning.curves is None else pack(tuning.curves))
        scales = {block.members[0].name: add_scales(design, block, numbers.scalar) for block in design.effect_blocks}
        parameters = pt.zeros(0)
        if vector.n_parameters:
            parameters = _add_parameters(tuning, scales, graph, numbers)
            _add_coefficient_priors(tuning.rule, parameters, numbers)
        whole = pt.concatenate([parameters, *_integrated_scales(vector, scales)])
        pm.Potential("log_likelihood", ops.log_likelihood(tuning.rule, whole, constants))
        if named:
            size = vector.n_parameters
            natural = PYTENSOR.product(parameters, vector.to_natural[:size, :size]) if size else parameters
            values = {name: natural[place] for name, place in vector.places.items()}
            found = naming.named(design, values, (), PYTENSOR, with_ability=not vector.is_integrated)
            quantities = [pm.Deterministic(name, value, dims=dims) for name, (dims, value) in found.items()]
            if guarded:
                graph.add_coord("observation", range(len(design.data)))
                guards.add_responses(design.data.score, quantities)
    return graph


def _integrated_scales(vector: Vector, scales: dict[str, Scales]) -> Iterator[Any]:
    """The end of the vector."""
    for block in vector.integrated_blocks:
        (effects,) = block.members
        if effects.estimated.any():
            yield pt.log(scales[effects.name].sds[..., np.flatnonzero(effects.estimated)]).ravel()
        if block.correlation is not None:
            yield slants_of(scales[effects.name].correlation_factor, block.width)


def _add_parameters(tuning: Tuning, scales: dict[str, Scales], graph: pm.Model, numbers: _Numbers) -> Any:
    """Add the whitened coordinates, and the parameters that they map to."""
    vector, factors, n_factors = tuning.rule.vector, [pt.zeros(0)], 0
    for block in tuning.rule.design.effect_blocks:
        if (name := block.members[0].name) in vector.places:
            below = np.tril_indices(block.width)
            factors.append(scales[name].factor[below] if block.correlation else scales[name].sds)
            n_factors += len(below[0]) if block.correlation else block.width
    coordinates = Coordinates(guards.add_whitened(vector.n_parameters), pt.concatenate(factors), graph["whitening"])
    mapped = WhiteningMap(vector.n_parameters, n_factors).on(coordinates)
    parameters, log_density = mapped.parameters, mapped.log_density[0]
    if tuning.with_sd is not None:
        # This leaves the effects alone, so their prior stands.
        log_sd = pt.log(scales[RESIDUAL].sds).sum() - numbers.scalar(tuning.centres["ability_person_sd"].item())
        parameters = parameters + numbers.vector(tuning.with_sd) * log_sd
    if tuning.curves is not None:
        op = CurvedMap(vector.n_parameters, n_factors, len(tuning.curves.handles))
        curved = op.on(Straight(parameters, coordinates.factors, graph["curves"]))
        parameters, log_density = curved.parameters, log_density + curved.log_density[0]
    if (ridge := tuning.with_origin) is not None:
        excess = pt.expm1(parameters[ridge.slopes] - numbers.vector(ridge.slopes_at_mode))
        distance = parameters[ridge.intercept] - numbers.scalar(ridge.intercept_at_mode)
        before = parameters[ridge.easiness]
        after = before + numbers.vector(ridge.rate) * distance * excess
        # The maps have counted the effects' prior where they left them.
        log_density = log_density - 0.5 * ((after**2 - before**2) / scales[ITEM_EASINESS].sds ** 2).sum()
        parameters = before.set(after)
    pm.Potential("effects_prior_and_jacobian", log_density)
    return pm.Deterministic(PARAMETERS, parameters, dims="coordinate")


def _add_coefficient_priors(rule: Rule, parameters: Any, numbers: _Numbers) -> None:
    """One potential for each form of prior, however many variables use it."""
    by_form: dict[Prior, list[PriorGroup]] = {}
    for variable in rule.design.coefficients:
        for place in rule.vector.places[variable.name]:
            for group in variable.prior_groups:
                by_form.setdefault(group.form, []).append(group._replace(at=place[group.at]))
    for number, (form, groups) in enumerate(by_form.items(), start=1):
        at, location, scale = (
            np.concatenate([getattr(g, field) for g in groups]) for field in ("at", "location", "scale")
        )
        standard = (parameters[at] - numbers.vector(location)) * numbers.vector(1 / scale)
        log_density = pm.logp(getattr(pm, form.distribution).dist(**form.parameters), standard).sum()
        pm.Potential(f"coefficient_prior_{number}", log_density - numbers.scalar(np.log(scale).sum()))
