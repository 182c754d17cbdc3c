"""The vector that the kernels take: every sampled parameter but the SDs, each of about unit size."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from bayesirt.families.arrays import NUMPY
from bayesirt.formula.terms import Linear
from bayesirt.model.design import Design
from bayesirt.model.latent import RESIDUAL
from bayesirt.model.variables import Coefficients, Variable

LOG_SD = "log person SD"  # the name under which the tables read it


@dataclass(frozen=True, eq=False)
class Vector:
    """Each variable's place, class by class. The integrated persons' log SD follows, if it is estimated."""

    design: Design
    is_integrated: bool

    @cached_property
    def variables(self) -> list[Variable]:
        return [v for v in self.design.variables.values() if not (self.is_integrated and v.name == RESIDUAL)]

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
        """The length without the log SDs."""
        return sum(place.size for place in self.places.values())

    @cached_property
    def n_log_sds(self) -> int:
        residual = self.design.latent.residual
        return self.design.sd_copies(residual) if self.is_integrated and residual and residual.estimated[0] else 0

    @property
    def size(self) -> int:
        return self.n_parameters + self.n_log_sds

    @cached_property
    def to_natural(self) -> sparse.csr_array:
        """From the vector to the variables' values, and the log SDs."""
        blocks = [sparse.csr_array((0, 0))]
        for variable in self.variables:
            one_class = variable.from_scaled if isinstance(variable, Coefficients) else sparse.eye_array(variable.size)
            copies = self.design.copies(variable)
            blocks.append(sparse.kron(np.eye(copies) - (variable.classes == "contrast") / copies, one_class, "csr"))
        return sparse.csr_array(sparse.block_diag([*blocks, sparse.eye_array(self.n_log_sds)]))

    def values(self, parameters: np.ndarray) -> dict[str, np.ndarray]:
        """Each variable's values, ``[..., class, element]``, from vectors without the log SDs."""
        found = {}
        for variable in self.variables:
            place = self.places[variable.name]
            if isinstance(variable, Coefficients) or variable.classes == "contrast":
                value = NUMPY.product(parameters, self.to_natural[place.ravel()][:, : self.n_parameters])
            else:
                value = parameters[..., place.flat[0] : place.flat[-1] + 1]  # no copy
            found[variable.name] = value.reshape(*parameters.shape[:-1], *place.shape)
        return found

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
        place = self.n_parameters + np.arange(self.n_log_sds)[:, None] if name == LOG_SD else self.places[name]
        return place[k % len(place)]
