"""`Posterior`: a design with its draws."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr

from bayesirt import naming
from bayesirt.design.design import OWN, Design
from bayesirt.inference.run import Record
from bayesirt.posterior.draws import flattened
from bayesirt.posterior.integral import integrate_persons

# Past both limits only a thinned set of the persons' draws is kept; their summaries use all draws.
MANY_PERSONS = 10_000
MAX_PERSON_DRAWS = 20_000_000


@dataclass(frozen=True, eq=False)
class Posterior:
    """`values` are ``[chain, draw, class, element]``. They lack the persons' effects where those were integrated."""

    design: Design
    values: dict[str, np.ndarray]
    statistics: xr.Dataset
    record: Record
    conditional: np.ndarray | None = None  # the integrated persons' effects, where they have been drawn before

    @property
    def shape(self) -> tuple[int, ...]:
        """The numbers of chains and draws."""
        return self.statistics["energy"].shape

    def rng(self, purpose: str, seed: int | None = None) -> np.random.Generator:
        """Random numbers that follow from the fit's seed, unless another is given."""
        return np.random.default_rng([self.record.seed if seed is None else seed, *purpose.encode()])

    @cached_property
    def stride(self) -> int:
        """How the draws of `complete` are thinned."""
        size = len(self.design.data.persons) * self.design.classes
        if OWN in self.values or size <= MANY_PERSONS:
            return 1
        return min(-(-size * self.shape[0] * self.shape[1] // MAX_PERSON_DRAWS), self.shape[1])

    @cached_property
    def complete(self) -> dict[str, np.ndarray]:
        """The values with the persons' effects, drawn from their conditional posterior where need be."""
        values = {name: value[:, :: self.stride] for name, value in self.values.items()}
        if self.design.own is None or OWN in values:
            return values
        if self.conditional is not None:
            return values | {OWN: self.conditional}
        chunks = integrate_persons(self.design, flattened(values), self.rng("abilities"))
        own = np.concatenate([chunk.effects[OWN] for chunk in chunks], axis=-1)
        return values | {OWN: own.reshape(self.shape[0], -1, *own.shape[1:])}

    def dataset(self, values: dict[str, np.ndarray], stride: int = 1) -> xr.Dataset:
        """Values under their names and labels."""
        draws = {"chain": np.arange(self.shape[0]), "draw": np.arange(self.shape[1])[::stride]}
        found = naming.named_draws(self.design, values, (self.shape[0], len(draws["draw"])))
        used = {dim for dims, _ in found.values() for dim in dims}
        coords = {dim: labels.to_numpy() for dim, labels in naming.coordinates(self.design).items() if dim in used}
        return xr.Dataset(
            {name: (("chain", "draw", *dims), array) for name, (dims, array) in found.items()}, draws | coords
        )

    def tree(self) -> xr.DataTree:
        """The fit as ArviZ holds it."""
        data, complete = self.design.data, self.dataset(self.complete, self.stride)
        observed = xr.Dataset({"response": ("observation", data.score)}, {"observation": np.arange(len(data))})
        groups = {"posterior": complete, "sample_stats": self.statistics, "observed_data": observed}
        if self.stride > 1:
            groups |= {
                "posterior": self.dataset(self.values),
                "posterior_persons": complete[["ability", OWN]],
            }
        return xr.DataTree.from_dict(groups)
