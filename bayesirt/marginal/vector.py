"""The vector that the kernels take: the parameters, each of about unit size, and then the integrated persons' scales.

The scales are the log of each SD that is estimated, and the slants: the entries below the diagonal of the correlations'
Cholesky factor, each over its row's diagonal. Any numbers make valid scales.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from bayesirt.families.arrays import NUMPY
from bayesirt.formula.terms import Linear
from bayesirt.model.design import Design
from bayesirt.model.values import Values
from bayesirt.model.variables import Coefficients, EffectBlock, Effects, Variable


def log_sd_name(effects: Effects) -> str:
    """The name under which the tables read the scales of some effects."""
    return f"log {effects.sd_name}"


def slant_name(block: EffectBlock) -> str:
    return f"slant {block.cor_name}"


def slants_of(factor: Any, width: int) -> Any:
    """From a Cholesky factor ``[..., term, term]``, in NumPy or PyTensor."""
    rows, columns = np.tril_indices(width, -1)
    return factor[..., rows, columns] / factor[..., rows, rows]


def scales_of(design: Design, values: Values) -> dict[str, np.ndarray]:
    """The persons' scales, ``[..., class, element]``, from their SDs and correlations."""
    found = {}
    for block in design.person_blocks:
        (effects,) = block.members
        if effects.estimated.any():
            found[log_sd_name(effects)] = np.log(np.maximum(values[effects.sd_name][..., effects.estimated], 1e-30))
        if block.correlation is not None:
            found[slant_name(block)] = slants_of(block.correlation_factor(values), block.width)
    return found


@dataclass(frozen=True, eq=False)
class Vector:
    """Each variable's place, class by class."""

    design: Design
    is_integrated: bool

    @cached_property
    def variables(self) -> list[Variable]:
        integrated = self.design.latent.variables if self.is_integrated else ()
        return [variable for variable in self.design.variables.values() if variable.name not in integrated]

    @property
    def integrated_blocks(self) -> list[EffectBlock]:
        return self.design.person_blocks if self.is_integrated else []

    @cached_property
    def places(self) -> dict[str, np.ndarray]:
        """Each variable's positions, ``[class, element]``."""
        places, start = {}, 0
        for variable in self.variables:
            copies = self.design.copies(variable)
            places[variable.name] = start + np.arange(copies * variable.size).reshape(copies, -1)
            start += copies * variable.size
        return places

    @cached_property
    def n_parameters(self) -> int:
        """The length without the scales."""
        return sum(place.size for place in self.places.values())

    @cached_property
    def scale_places(self) -> dict[str, np.ndarray]:
        """The same for the scales."""
        shapes, places, start = {}, {}, self.n_parameters
        for block in self.integrated_blocks:
            (effects,) = block.members
            shapes[log_sd_name(effects)] = self.design.sd_copies(effects), int(effects.estimated.sum())
            shapes[slant_name(block)] = 1, len(block.pairs) * (block.correlation is not None)
        for name, (copies, size) in shapes.items():
            if size:
                places[name] = start + np.arange(copies * size).reshape(copies, size)
                start += copies * size
        return places

    @cached_property
    def n_scales(self) -> int:
        return sum(place.size for place in self.scale_places.values())

    @property
    def size(self) -> int:
        return self.n_parameters + self.n_scales

    @cached_property
    def to_natural(self) -> sparse.csr_array:
        """From the vector to the variables' values, and the scales."""
        blocks = [sparse.csr_array((0, 0))]
        for variable in self.variables:
            one_class = variable.from_scaled if isinstance(variable, Coefficients) else sparse.eye_array(variable.size)
            copies = self.design.copies(variable)
            blocks.append(sparse.kron(np.eye(copies) - (variable.classes == "contrast") / copies, one_class, "csr"))
        return sparse.csr_array(sparse.block_diag([*blocks, sparse.eye_array(self.n_scales)]))

    def values(self, parameters: np.ndarray) -> dict[str, np.ndarray]:
        """Each variable's values, ``[..., class, element]``, from vectors without the scales."""
        found = {}
        for variable in self.variables:
            place = self.places[variable.name]
            if isinstance(variable, Coefficients) or variable.classes == "contrast":
                value = NUMPY.product(parameters, self.to_natural[place.ravel()][:, : self.n_parameters])
            else:
                value = parameters[..., place.flat[0] : place.flat[-1] + 1]  # no copy
            found[variable.name] = value.reshape(*parameters.shape[:-1], *place.shape)
        return found

    def scale_values(self, x: np.ndarray) -> dict[str, np.ndarray]:
        """The integrated persons' SDs and correlations, ``[class, element]``, at one vector."""
        found = {}
        for block in self.integrated_blocks:
            (effects,) = block.members
            if effects.estimated.any():
                log_sds = x[self.scale_places[log_sd_name(effects)]]
                sds = np.tile([sd if isinstance(sd, float) else np.nan for sd in effects.sds], (len(log_sds), 1))
                sds[:, effects.estimated] = np.exp(log_sds)
                found[effects.sd_name] = sds
            if block.correlation is not None:
                factor = np.eye(block.width)
                factor[np.tril_indices(block.width, -1)] = x[self.scale_places[slant_name(block)][0]]
                found[block.cor_name] = block.correlations_of_factor(factor / np.hypot.reduce(factor, 1)[:, None])[None]
        return found

    def with_scales(self, parameters: np.ndarray, values: Values) -> np.ndarray:
        """Whole vectors ``[sample, position]``, from those without scales and the SDs and correlations of each."""
        scales = scales_of(self.design, values) if self.is_integrated else {}
        return np.hstack([parameters, *(scales[name].reshape(len(parameters), -1) for name in self.scale_places)])

    def maps(self, linears: Iterable[tuple[int, Linear]]) -> tuple[sparse.csr_array, sparse.csr_array, np.ndarray]:
        """Two sparse maps and an offset that lead from the vector to some predictors, each in a class, end to end.

        The first gives the natural values and then each term's mean, so that centring costs one more column.
        """
        natural, width = [self.to_natural], self.to_natural.shape[0]
        entries, offsets, height = [], [], 0
        for k, linear in linears:
            for operator in linear.operators:
                place = self._place_in_class(operator.variable, k)
                cells, means = operator.matrix.tocoo(), operator.rows.tocoo()
                entries += [(cells.data, height + cells.row, place[cells.col])]
                entries += [(-means.data, height + means.row, width + means.col)]
                natural.append(operator.means @ self.to_natural[place])
                width += operator.means.shape[0]
            offsets.append(linear.offset)
            height += len(linear.offset)
        data, rows, columns = map(np.concatenate, zip(*entries, strict=True))
        to_predictors = sparse.csr_array((data, (rows, columns)), shape=(height, width))
        return sparse.csr_array(sparse.vstack(natural)), to_predictors, np.concatenate(offsets)

    def _place_in_class(self, name: str, k: int) -> np.ndarray:
        place = self.places[name] if name in self.places else self.scale_places[name]
        return place[k % len(place)]
