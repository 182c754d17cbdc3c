"""The vector that the kernels take: every sampled parameter but the SDs, each of about unit size."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from bayesirt.design.design import OWN, Design
from bayesirt.design.terms import Linear
from bayesirt.design.variables import Coefficients, Variable
from bayesirt.families.backend import NUMPY


@dataclass(frozen=True, eq=False)
class Layout:
    """Each variable's place, class by class. An integrated person's log SD follows, if it is estimated."""

    design: Design
    integrated: bool

    @cached_property
    def variables(self) -> list[Variable]:
        return [v for v in self.design.variables.values() if not (self.integrated and v.name == OWN)]

    @cached_property
    def places(self) -> dict[str, np.ndarray]:
        """Each variable's positions, ``[class, element]``."""
        places, start = {}, 0
        for variable in self.variables:
            copies = self.design.copies(variable)
            places[variable.name] = start + np.arange(copies * variable.size).reshape(copies, -1)
            start += copies * variable.size
        return places

    @property
    def size(self) -> int:
        return sum(place.size for place in self.places.values())

    @property
    def n_log_sds(self) -> int:
        own = self.design.own
        return self.design.sd_copies(own) if self.integrated and own and own.estimated[0] else 0

    @cached_property
    def to_natural(self) -> sparse.csr_array:
        """From the vector to the values that users see."""
        blocks = [sparse.csr_array((0, 0))]
        for variable in self.variables:
            own = sparse.eye_array(variable.size)
            if isinstance(variable, Coefficients):
                own = variable.basis @ sparse.diags_array(variable.units)
            copies = self.design.copies(variable)
            blocks.append(sparse.kron(np.eye(copies) - (variable.classes == "contrast") / copies, own, "csr"))
        return sparse.csr_array(sparse.block_diag([*blocks, sparse.eye_array(self.n_log_sds)]))

    def values(self, x: np.ndarray) -> dict[str, np.ndarray]:
        """Each variable's values, ``[..., class, element]``, from vectors without the log SDs."""
        found = {}
        for variable in self.variables:
            place = self.places[variable.name]
            is_plain = not isinstance(variable, Coefficients) and variable.classes != "contrast"
            rows = None if is_plain else self.to_natural[place.ravel()][:, : self.size]
            own = x[..., place.flat[0] : place.flat[-1] + 1] if rows is None else NUMPY.product(x, rows)
            found[variable.name] = own.reshape(*x.shape[:-1], *place.shape)
        return found

    def maps(self, *tables: Mapping[int, Linear]) -> tuple[sparse.csr_array, sparse.csr_array, np.ndarray]:
        """The two sparse maps from the vector to the tables, and the offset that follows them.

        The first gives the natural values and then each term's mean, so that centring costs one more column.
        """
        natural, width = [self.to_natural], self.to_natural.shape[0]
        entries, offsets, height = [], [], 0
        for table in tables:
            for k in range(self.design.classes):
                for linear in table.values():
                    for operator in linear.operators:
                        place = self.place_of(operator.variable, k)
                        cells, means = operator.matrix.tocoo(), operator.rows.tocoo()
                        entries += [(cells.data, height + cells.row, place[cells.col])]
                        entries += [(-means.data, height + means.row, width + means.col)]
                        natural.append(operator.means @ self.to_natural[place])
                        width += operator.means.shape[0]
                    offsets.append(linear.offset)
                    height += len(linear.offset)
        data, rows, columns = map(np.concatenate, zip(*entries, strict=True))
        to_tables = sparse.csr_array((data, (rows, columns)), shape=(height, width))
        return sparse.csr_array(sparse.vstack(natural)), to_tables, np.concatenate(offsets)

    def place_of(self, name: str, k: int) -> np.ndarray:
        """The positions that class `k` uses of a variable, or of `LOG_SD`."""
        place = self.size + np.arange(self.n_log_sds)[:, None] if name == LOG_SD else self.places[name]
        return place[k % len(place)]


LOG_SD = "log person SD"
