"""A model's unknowns: their names, shapes and priors."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from scipy import sparse

from bayesirt.design.priors import Prior

# One value for all classes; one for each; or one for each, less their mean.
type ClassRole = Literal["shared", "own", "contrast"]


@dataclass(frozen=True, eq=False)
class Coefficients:
    """Parameters whose priors are fixed. They equal ``basis @ centred``, and the priors are on `centred`."""

    name: str
    parameter: str
    dim: str
    labels: pd.Index
    priors: tuple[Prior, ...]
    basis: sparse.csr_array
    units: np.ndarray
    constant: np.ndarray  # marks the intercept, or the levels that stand in for it
    classes: ClassRole = "shared"

    @property
    def size(self) -> int:
        return len(self.labels)

    def standard_priors(self) -> tuple[list[Prior], np.ndarray, np.ndarray]:
        """Each prior's standard form, with the location and scale for ``centred / units``."""
        known = {prior: prior.standardised() for prior in dict.fromkeys(self.priors)}
        forms, locations, scales = zip(*(known[prior] for prior in self.priors), strict=True)
        return list(forms), np.array(locations) / self.units, np.array(scales) / self.units


@dataclass(frozen=True, eq=False)
class Effects:
    """Normal effects of a grouping factor, stored level by level, with their SDs and correlations."""

    prefix: str
    parameter: str
    group: str
    dim: str
    levels: pd.Index
    labels: tuple[str, ...]
    sds: tuple[Prior | float, ...]  # a number fixes it
    correlation: Prior | None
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
    def cor_name(self) -> str:
        return f"{self.prefix}_cor"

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

    @property
    def pairs(self) -> list[str]:
        """The labels of the correlations, in the order of `numpy.tril_indices`."""
        rows, columns = np.tril_indices(self.width, -1)
        return [f"{self.labels[j]}, {self.labels[i]}" for i, j in zip(rows, columns, strict=True)]


type Variable = Coefficients | Effects
