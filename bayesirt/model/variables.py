"""A model's unknowns: their names, shapes and priors."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.linalg import splu

from bayesirt.families.arrays import NUMPY, Backend
from bayesirt.model.priors import Prior

# One value for all classes; one for each; or one for each, less their mean.
type ClassRole = Literal["shared", "separate", "contrast"]


class PriorGroup(NamedTuple):
    """Scaled coefficients whose priors have one form: ``(scaled[at] - location) / scale`` follows it."""

    form: Prior
    at: np.ndarray
    location: np.ndarray
    scale: np.ndarray


@dataclass(frozen=True, eq=False)
class Coefficients:
    """Parameters whose priors are fixed.

    Their scaled form is that for centred covariates, in units in which each moves its predictor by about 1.
    """

    name: str
    parameter: str
    dim: str
    labels: pd.Index
    priors: tuple[Prior, ...]  # for centred covariates in their own units
    basis: sparse.csr_array  # from those coefficients to the reported ones
    units: np.ndarray
    constant: np.ndarray  # marks the intercept, or the levels that stand in for it
    classes: ClassRole = "shared"

    @classmethod
    def plain(
        cls, name: str, labels: pd.Index, prior: Prior | list[Prior], classes: ClassRole = "shared"
    ) -> "Coefficients":
        """Parameters that belong to no formula, one for each label, with one prior for all or one for each."""
        size = len(labels)
        basis, units, constant = sparse.eye_array(size, format="csr"), np.ones(size), np.zeros(size, bool)
        priors = tuple(prior) if isinstance(prior, list) else (prior,) * size
        return cls(name, name, f"{name}_level", labels, priors, basis, units, constant, classes)

    @property
    def size(self) -> int:
        return len(self.labels)

    @cached_property
    def from_scaled(self) -> sparse.csr_array:
        return sparse.csr_array(self.basis @ sparse.diags_array(self.units))

    def scaled(self, values: np.ndarray) -> np.ndarray:
        """The scaled form of values ``[..., element]``."""
        return splu(self.from_scaled.tocsc()).solve(values.reshape(-1, self.size).T).T.reshape(values.shape)

    @cached_property
    def prior_groups(self) -> list[PriorGroup]:
        """The prior of the scaled form. Both graphs, the mode finder and simulation take it from here."""
        standard = {prior: prior.standardised() for prior in dict.fromkeys(self.priors)}
        forms, locations, scales = zip(*(standard[prior] for prior in self.priors), strict=True)
        location, scale = np.array(locations) / self.units, np.array(scales) / self.units
        places = ((form, np.flatnonzero([other == form for other in forms])) for form in dict.fromkeys(forms))
        return [PriorGroup(form, at, location[at], scale[at]) for form, at in places]


@dataclass(frozen=True, eq=False)
class Effects:
    """Normal effects of a grouping factor in one formula, stored level by level, with their SDs."""

    prefix: str
    parameter: str
    group: str
    dim: str
    levels: pd.Index
    labels: tuple[str, ...]  # of the terms
    sds: tuple[Prior | float, ...]  # a number fixes it
    units: np.ndarray
    personal: bool  # each level belongs to one person
    classes: ClassRole = "shared"

    @property
    def name(self) -> str:
        return f"{self.prefix}_effect"

    @property
    def sd_name(self) -> str:
        return f"{self.prefix}_sd"

    @property
    def width(self) -> int:
        return len(self.labels)

    @property
    def size(self) -> int:
        return len(self.levels) * self.width

    @property
    def sd_by_class(self) -> bool:
        """Persons' SD may differ by class; the items of all classes come from one population."""
        return self.personal and self.classes != "shared"

    @property
    def estimated(self) -> np.ndarray:
        """For each term, whether its SD is estimated."""
        return np.array([isinstance(sd, Prior) for sd in self.sds])

    def sd_values(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        """The SDs, ``[..., class, term]``, whether estimated or fixed."""
        if self.sd_name in values:
            return values[self.sd_name]
        lead = next(iter(values.values())).shape[:-2] if values else ()
        return np.broadcast_to(np.array(self.sds, float), (*lead, 1, self.width))


@dataclass(frozen=True, eq=False)
class EffectBlock:
    """The terms of one grouping factor that are jointly normal, in one formula or across several."""

    prefix: str
    members: tuple[Effects, ...]
    correlation: Prior | None  # without one the terms are independent

    @property
    def cor_name(self) -> str:
        return f"{self.prefix}_cor"

    @property
    def pair_dim(self) -> str:
        return f"{self.prefix}_pair"

    @property
    def width(self) -> int:
        return sum(member.width for member in self.members)

    @property
    def terms(self) -> dict[str, slice]:
        """Where each member's terms stand among the block's."""
        stops = np.cumsum([member.width for member in self.members]).tolist()
        return {member.name: slice(stop - member.width, stop) for member, stop in zip(self.members, stops, strict=True)}

    @property
    def pairs(self) -> list[str]:
        """The labels of the correlations, in the order of `numpy.tril_indices`."""
        labels = [
            label if len(self.members) == 1 else f"{member.parameter} {label}"
            for member in self.members
            for label in member.labels
        ]
        return [f"{labels[j]}, {labels[i]}" for i, j in zip(*np.tril_indices(self.width, -1), strict=True)]

    @property
    def partial_shapes(self) -> np.ndarray:
        """Under an LKJ prior the partial correlations are independent, and Beta(shape, shape) from -1 to 1."""
        assert self.correlation is not None
        return self.correlation.parameters["eta"] + (self.width - 2 - np.tril_indices(self.width, -1)[1]) / 2

    def factor_of_partials(self, xp: Backend, partials: Any) -> Any:
        """The Cholesky factor of the correlations, from the vector of partial correlations."""
        size, (rows, columns) = self.width, np.tril_indices(self.width, -1)
        # Entry (i, j) is a partial correlation, or 1, shrunk by each partial correlation to its left.
        is_left = (rows == np.arange(size)[:, None, None]) & (columns < np.arange(size)[None, :, None])
        is_here = (rows == np.arange(size)[:, None, None]) & (columns == np.arange(size)[None, :, None])
        shrinkage = xp.exp((is_left * xp.log(1 - partials**2)).sum(axis=-1) / 2)
        return (np.eye(size) + (is_here * partials).sum(axis=-1)) * shrinkage

    def correlations_of_factor(self, factor: Any) -> Any:
        rows, columns = np.tril_indices(self.width, -1)
        return (factor[rows] * factor[columns]).sum(axis=1)

    def correlation_factor(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        """The Cholesky factor of the correlations, ``[..., 1, term, term]``."""
        if self.correlation is None:
            return np.eye(self.width)
        pairs, (rows, columns) = values[self.cor_name], np.tril_indices(self.width, -1)
        matrix = np.tile(np.eye(self.width), (*pairs.shape[:-1], 1, 1))
        matrix[..., rows, columns] = matrix[..., columns, rows] = pairs
        return np.linalg.cholesky(matrix)

    def partials(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        """The inverse of `factor_of_partials`."""
        factor = self.correlation_factor(values)
        remaining = 1 - np.cumsum(factor**2, axis=-1) + factor**2
        rows, columns = np.tril_indices(self.width, -1)
        return factor[..., rows, columns] / np.sqrt(remaining[..., rows, columns])

    def factor(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        """The Cholesky factor of the covariance, ``[..., class, term, term]``."""
        sds = NUMPY.concatenate([member.sd_values(values) for member in self.members], axis=-1)
        return sds[..., None] * self.correlation_factor(values)

    def from_standard(self, values: Mapping[str, np.ndarray], standard: np.ndarray) -> dict[str, np.ndarray]:
        """Each member's effects ``[..., class, element]`` from standard normals ``[..., class, level, term]``."""
        scaled = standard @ np.swapaxes(self.factor(values), -1, -2)
        return {name: scaled[..., terms].reshape(*scaled.shape[:-2], -1) for name, terms in self.terms.items()}


type Variable = Coefficients | Effects


def contrasted(variable: Variable, value: Any) -> Any:
    """Values ``[class, ...]``, less their mean over classes if that is the variable's role."""
    return value - value.mean(axis=0) if variable.classes == "contrast" else value
