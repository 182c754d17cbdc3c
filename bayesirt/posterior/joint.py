"""Draws of everything at once, with each person's effects and class, for work on single responses."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesirt.design.design import OWN, Design
from bayesirt.errors import ModelError
from bayesirt.posterior.draws import count, flattened, taken
from bayesirt.posterior.integral import integrate_persons
from bayesirt.posterior.persons import ability_names, by_person
from bayesirt.posterior.posterior import MAX_PERSON_DRAWS, Posterior
from bayesirt.posterior.simulate import pick
from bayesirt.predictors import abilities


@dataclass(frozen=True)
class Joint:
    """Flattened values, with `member` ``[sample, person]`` and `membership` ``[sample, class, person]``."""

    design: Design
    values: dict[str, np.ndarray]
    member: np.ndarray
    membership: np.ndarray

    @classmethod
    def of(cls, posterior: Posterior, at_most: int | None = None, seed: int | None = None) -> "Joint":
        """Thinned evenly to `at_most` draws, or further where persons are very many."""
        design, n_persons = posterior.design, len(posterior.design.data.persons)
        limit = max(MAX_PERSON_DRAWS // n_persons, 100) if posterior.stride > 1 else None
        # Without classes, all draws of the persons are those of `idata`.
        is_whole = at_most is None and seed is None and design.classes == 1 and posterior.stride == 1
        values = flattened(
            posterior.complete if is_whole else posterior.values, min(filter(None, (at_most, limit)), default=None)
        )
        shape = count(values), n_persons
        if (
            design.classes == 1
            and (OWN in values or design.own is None)
            and not (seed is not None and design.has_one_person_effect)
        ):
            return cls(design, values, np.broadcast_to(0, shape), np.broadcast_to(1.0, (shape[0], 1, n_persons)))
        rng = posterior.rng("abilities", seed)
        found = [(chunk.effects[OWN], chunk.membership) for chunk in integrate_persons(design, values, rng)]
        own, membership = (np.concatenate(parts, axis=-1) for parts in zip(*found, strict=True))
        member = np.broadcast_to(0, shape)
        if design.classes > 1:
            with np.errstate(divide="ignore"):
                member = pick(np.log(np.swapaxes(membership, 1, 2)), rng)
        return cls(design, values | {OWN: own}, member, membership)

    def __len__(self) -> int:
        return count(self.values)

    def __getitem__(self, samples: slice | np.ndarray) -> "Joint":
        return Joint(self.design, taken(self.values, samples), self.member[samples], self.membership[samples])

    def abilities(self) -> np.ndarray:
        """``[sample, trait, person]``, each person in their drawn class."""
        draws = abilities(self.design, self.values)
        draws = np.broadcast_to(draws, (len(self), self.design.classes, draws.shape[-1]))
        return by_person(
            self.design,
            np.take_along_axis(draws, self.member[:, None], axis=1) if self.design.classes > 1 else draws,
        )


def plausible_values(posterior: Posterior, n: int, seed: int | None) -> pd.DataFrame:
    design, available = posterior.design, posterior.shape[0] * posterior.shape[1] // posterior.stride
    if not (isinstance(n, int | np.integer) and 1 <= n <= available):
        raise ModelError(f"n must be a whole number from 1 to {available:,}, the number of draws.")
    joint = Joint.of(posterior, max(4 * n, 100), seed)
    joint = joint[posterior.rng("plausible values", seed).choice(len(joint), n, replace=False)]
    names = ["pv"] if design.traits is None else [name.replace("ability", "pv", 1) for name in ability_names(design)]
    draws = joint.abilities()
    columns = {f"{name}_{k + 1}": draws[k, at] for at, name in enumerate(names) for k in range(n)}
    if design.classes > 1:
        columns |= {f"class_{k + 1}": joint.member[k] + 1 for k in range(n)}
    used = frozenset[str]().union(*(predictor.columns for predictor in design.predictors.values()))
    given = sorted((used & design.person_columns) - {"person"})
    table = pd.DataFrame(columns, design.data.persons).rename_axis(columns=f"given {', '.join(['responses', *given])}")
    table.attrs["conditioned_on"] = given
    return table
