"""Draws of everything at once, with each person's effects and class, for work on single responses."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesirt.errors import ModelError
from bayesirt.marginal.persons import draw_persons
from bayesirt.model.design import Design
from bayesirt.model.predictors import abilities
from bayesirt.model.values import count, flattened, taken
from bayesirt.results.draws import MAX_PERSON_DRAWS, Draws, draw_classes
from bayesirt.results.mixture import class_scales
from bayesirt.results.persons import by_person, conditioned, trait_names


@dataclass(frozen=True)
class Joint:
    """Flattened values, with `member` ``[sample, person]`` and `membership` ``[sample, class, person]``."""

    design: Design
    values: dict[str, np.ndarray]
    member: np.ndarray
    membership: np.ndarray

    @classmethod
    def of(cls, draws: Draws, at_most: int | None = None, seed: int | None = None) -> "Joint":
        """Thinned evenly to `at_most` draws, or further where persons are very many."""
        design = draws.design
        if draws.sampled_persons is not None:
            return cls.in_one_class(design, draws.flat(at_most))
        if at_most is None and seed is None and design.classes == 1 and draws.stride == 1:
            return cls.in_one_class(design, flattened(draws.complete))  # the very draws of `idata`
        limit = (
            max(MAX_PERSON_DRAWS // sum(its.size for its in design.latent.effects), 100) if draws.stride > 1 else None
        )
        values, rng = draws.flat(min(filter(None, (at_most, limit)), default=None)), draws.rng("abilities", seed)
        effects, membership = draw_persons(design, values, rng)
        if design.classes == 1:
            return cls.in_one_class(design, values | effects)
        return cls(design, values | effects, draw_classes(membership, rng), membership)

    @classmethod
    def in_one_class(cls, design: Design, values: dict[str, np.ndarray]) -> "Joint":
        n_samples, n_persons = count(values), len(design.data.persons)
        return cls(
            design, values, np.broadcast_to(0, (n_samples, n_persons)), np.broadcast_to(1.0, (n_samples, 1, n_persons))
        )

    def __len__(self) -> int:
        return count(self.values)

    def __getitem__(self, samples: slice | np.ndarray) -> "Joint":
        return Joint(self.design, taken(self.values, samples), self.member[samples], self.membership[samples])

    def abilities(self) -> np.ndarray:
        """``[sample, trait, person]``, each person in their drawn class."""
        found = abilities(self.design, self.values)
        found = np.broadcast_to(found, (len(self), self.design.classes, found.shape[-1]))
        if self.design.classes > 1:
            found = np.take_along_axis(found, self.member.repeat(self.design.latent.n_traits, axis=1)[:, None], axis=1)
        return by_person(self.design, found)

    def abilities_on_one_scale(self) -> np.ndarray:
        """The same, with each class's own scale taken to one that all share."""
        if self.design.classes == 1:
            return self.abilities()
        scales = class_scales(self.design, self.values)
        unit, origin = (np.take_along_axis(its, self.member[..., None], axis=1).mT for its in scales)
        return unit * self.abilities() + origin


def plausible_values(draws: Draws, n: int, seed: int | None) -> pd.DataFrame:
    design, available = draws.design, draws.shape[0] * draws.shape[1] // draws.stride
    if not (isinstance(n, int | np.integer) and 1 <= n <= available):
        raise ModelError(f"n must be a whole number from 1 to {available:,}, the number of draws.")
    joint = Joint.of(draws, max(4 * n, 100), seed)
    joint = joint[draws.rng("plausible values", seed).choice(len(joint), n, replace=False)]
    names = trait_names(design, "pv")
    found = joint.abilities_on_one_scale()
    columns = {f"{name}_{k + 1}": found[k, at] for at, name in enumerate(names) for k in range(n)}
    if design.classes > 1:
        columns |= {f"class_{k + 1}": joint.member[k] + 1 for k in range(n)}
    return conditioned(pd.DataFrame(columns, design.data.persons), draws)
