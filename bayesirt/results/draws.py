"""`Draws`: a design with its posterior, whether it was just sampled, loaded, or taken from a user's own run."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from bayesirt.errors import ModelError, listing
from bayesirt.marginal.persons import draw_persons
from bayesirt.model import naming
from bayesirt.model.design import Design
from bayesirt.model.latent import RESIDUAL
from bayesirt.model.naming import Named
from bayesirt.model.simulation import pick
from bayesirt.model.values import Values, flattened
from bayesirt.sampling.diagnostics import Diagnosis
from bayesirt.sampling.record import Record, Request
from bayesirt.sampling.run import Sampled, run
from bayesirt.sampling.textbook import free_draws

# Past both limits only a thinned set of the integrated persons' draws is made; their summaries use all draws.
MANY_PERSONS = 10_000
MAX_PERSON_DRAWS = 20_000_000


@dataclass(frozen=True, eq=False)
class Persons:
    """The persons' effects at every `stride`-th draw and, in a mixture, a draw of their class."""

    effects: dict[str, np.ndarray]
    stride: int = 1
    member: np.ndarray | None = None  # [chain, draw, person]


@dataclass(frozen=True, eq=False)
class Draws:
    """All arrays are ``[chain, draw, class, element]``."""

    design: Design
    values: dict[str, np.ndarray]  # of all but the persons' effects
    sampled_persons: dict[str, np.ndarray] | None  # None where they were integrated out
    statistics: xr.Dataset
    record: Record
    diagnosis: Diagnosis
    extra: xr.Dataset  # the variables that a user added
    saved_residuals: np.ndarray | None = None  # of integrated persons, where a file holds them exactly
    cache: dict[Any, Any] = field(default_factory=dict, init=False)  # for results that are slow to make

    @classmethod
    def of(cls, design: Design, sampled: Sampled) -> "Draws":
        values = dict(sampled.values)
        persons = {name: values.pop(name) for name in design.latent.variables if name in values}
        # A mixture's persons are drawn afterwards on every path, as their class is.
        is_integrated = sampled.record.path == "integrated" or design.classes > 1
        return cls(
            design,
            values,
            None if is_integrated else persons,
            sampled.statistics,
            sampled.record,
            sampled.diagnosis,
            sampled.extra,
            persons.get(RESIDUAL) if is_integrated else None,
        )

    @classmethod
    def of_whole_run(cls, design: Design, request: Request) -> "Draws":
        """A fit that another call needs. Ctrl-C stops that call, rather than leave it a part of the draws."""
        sampled = run(design, request)
        if not sampled.record.finished:
            raise KeyboardInterrupt
        return cls.of(design, sampled)

    @property
    def shape(self) -> tuple[int, ...]:
        """The numbers of chains and draws."""
        return self.statistics["energy"].shape

    def rng(self, purpose: str, seed: int | None = None) -> np.random.Generator:
        """Random numbers that follow from the fit's seed, unless another is given."""
        return np.random.default_rng([self.record.seed if seed is None else seed, *purpose.encode()])

    @property
    def counted_values(self) -> dict[str, np.ndarray]:
        """A model may have nothing but persons, and the count of samples must still be known."""
        return self.values or {"": np.zeros((*self.shape, 1, 0))}

    def flat(self, at_most: int | None = None) -> dict[str, np.ndarray]:
        """All that was sampled, ``[sample, class, element]``."""
        return flattened(self.values | (self.sampled_persons or {}), at_most)

    def refuse_if_extended(self, action: str, instead: str = "") -> None:
        """Refuse what would treat persons as if the added variables said nothing about them."""
        if self.record.extension == "persons":
            raise ModelError(
                f"This fit has added variables ({listing(self.extra)}) that depend on the persons, and {action} "
                f"cannot account for them. {instead}".strip()
            )

    @cached_property
    def stride(self) -> int:
        """How the draws of `persons` are thinned."""
        design = self.design
        if self.sampled_persons is not None or len(design.data.persons) * design.classes <= MANY_PERSONS:
            return 1
        size = sum(effects.size for effects in design.latent.effects) * design.classes
        return min(-(-size * self.shape[0] * self.shape[1] // MAX_PERSON_DRAWS), self.shape[1])

    @cached_property
    def persons(self) -> Persons:
        """As they were sampled, or else drawn from their conditional posterior."""
        if self.sampled_persons is not None:
            return Persons(self.sampled_persons)
        values = flattened({name: value[:, :: self.stride] for name, value in self.counted_values.items()})
        effects, membership = draw_persons(self.design, values, self.rng("abilities"))
        effects = {name: its.reshape(self.shape[0], -1, *its.shape[1:]) for name, its in effects.items()}
        if self.saved_residuals is not None:
            effects[RESIDUAL] = self.saved_residuals
        if self.design.classes == 1:
            return Persons(effects, self.stride)
        member = draw_classes(membership, self.rng("classes")).astype(np.int8)
        return Persons(effects, self.stride, member.reshape(self.shape[0], -1, member.shape[-1]))

    @property
    def complete(self) -> dict[str, np.ndarray]:
        """The values with the persons' effects, and so thinned by `stride`."""
        return {name: value[:, :: self.stride] for name, value in self.values.items()} | self.persons.effects

    def named(self, values: Values, with_ability: bool = False) -> dict[str, Named]:
        return naming.named_draws(self.design, values, next(iter(values.values())).shape[:2], with_ability)

    def dataset(self, variables: dict[str, Named], stride: int = 1) -> xr.Dataset:
        """Variables under their labels."""
        draws = {"chain": np.arange(self.shape[0]), "draw": np.arange(self.shape[1])[::stride]}
        used = {dim for dims, _ in variables.values() for dim in dims}
        coords = {dim: labels.to_numpy() for dim, labels in naming.coordinates(self.design).items() if dim in used}
        return xr.Dataset(
            {name: (("chain", "draw", *dims), value) for name, (dims, value) in variables.items()}, draws | coords
        )

    def observations(self) -> dict[str, Any]:
        """The coordinates of the responses."""
        data = self.design.data
        labels = {"person": data.persons.to_numpy()[data.person], "item": data.items.to_numpy()[data.item]}
        return {"observation": np.arange(len(data)), **{name: ("observation", its) for name, its in labels.items()}}

    def tree(self) -> xr.DataTree:
        """The fit as ArviZ holds it."""
        design, with_persons = self.design, self.named(self.complete, with_ability=True)
        groups = {"sample_stats": self.statistics}
        groups["observed_data"] = xr.Dataset({"response": ("observation", design.data.score)}, self.observations())
        if self.stride > 1:
            groups["posterior_persons"] = self.dataset(
                {n: with_persons[n] for n in ("ability", *self.persons.effects)}, self.stride
            )
            reported, free = self.named(self.values), free_draws(design, self.values, None, self.rng("free"))
        else:
            reported, free = with_persons, free_draws(design, self.complete, self.persons.member, self.rng("free"))
        # In the reader's order: coefficients, what the user added, the other results, and what only PyMC needs.
        first = [variable.name for variable in design.leading_coefficients]
        posterior = self.dataset(reported | free).assign(self.extra)
        return xr.DataTree.from_dict(
            {"posterior": posterior[list(dict.fromkeys([*first, *self.extra, *posterior]))], **groups}
        )


def draw_classes(membership: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A class ``[sample, person]`` from its probabilities ``[sample, class, person]``."""
    return pick(np.swapaxes(membership, 1, 2), rng)
