"""The whitening and the likelihood in JAX, for NumPyro and for accelerators.

Array shapes cannot follow the parameters here, so a person's nodes are ``mean + SD * z`` for a fixed
grid of z. The usual checks refine that grid.
"""

from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np
import pymc.sampling.jax  # noqa: F401  # it must give JAX a device for each chain before JAX starts
import pytensor
from jax import config, jit, nn, ops, value_and_grad
from jax import numpy as jnp
from scipy import sparse

from bayesirt.data.labels import combine
from bayesirt.families import FAMILIES
from bayesirt.kernels import slots, whitening
from bayesirt.kernels.cells import explicit_cells, integrated_cells
from bayesirt.kernels.likelihood import Likelihood
from bayesirt.kernels.packing import Packed, part

config.update("jax_enable_x64", True)

JAX = SimpleNamespace(
    exp=jnp.exp,
    where=jnp.where,
    softplus=nn.softplus,
    log1mexp=lambda x: jnp.log(-jnp.expm1(x)),
    log_softmax=nn.log_softmax,
    stack=lambda parts: jnp.stack(jnp.broadcast_arrays(*parts), axis=-1),
)
_NODES_PER_SD = 2  # at a fineness of 1


def _times(matrix: sparse.csr_array, vector: Any) -> Any:
    cells = matrix.tocoo()
    return ops.segment_sum(cells.data * vector[cells.col], cells.row, matrix.shape[0], indices_are_sorted=True)


@dataclass(frozen=True, eq=False)
class PortableLikelihood(Likelihood):
    """The general likelihood, without any shortcut."""

    @cached_property
    def _function(self) -> Any:
        design, data, integrated = self.layout.design, self.layout.design.data, self.layout.integrated
        cells = integrated_cells(design) if integrated else explicit_cells(design)
        to_natural, to_tables, offset = self.layout.maps(cells.items, cells.persons)
        person_cell = cells.person_cell[data.person] if integrated else cells.person_cell
        # A row is one score on one item cell for one person cell.
        row, example = combine([person_cell, cells.item_cell, data.score], len(data))
        categories, score = design.item_categories[data.item[example], None], data.score[example, None].astype(int)
        half = int(np.ceil(self.grid.reach * self.grid.fineness * _NODES_PER_SD))
        z = np.linspace(-self.grid.reach, self.grid.reach, 2 * half + 1)
        log_weights = np.log((z[1] - z[0]) / np.sqrt(2 * np.pi)) - z**2 / 2

        def log_likelihood(x: Any) -> Any:
            flat = _times(to_tables, _times(to_natural, x)) + offset
            size = design.classes * len(cells.items) * cells.n_item_cells
            items = flat[:size].reshape(design.classes, len(cells.items), -1)[..., cells.item_cell[example], None]
            persons = flat[size:].reshape(design.classes, 3, -1)
            own = persons[..., person_cell[example], None]
            ability = own[:, slots.MEAN] + jnp.exp(own[:, slots.LOG_SD]) * (
                z if integrated else own[:, slots.OWN_EFFECT]
            )
            logit = jnp.exp(items[:, slots.LOG_SLOPE]) * (ability + items[:, slots.SHIFT]) + items[:, slots.EASINESS]
            extras = [items[:, column] for column in range(slots.EXTRAS, len(cells.items))]
            log_p = FAMILIES[design.spec.family].log_probabilities(JAX, logit, extras, categories)
            table = jnp.take_along_axis(log_p, score[None, ..., None], axis=-1)[..., 0].swapaxes(0, 1)
            if not integrated:
                return table[row].sum()
            joint = ops.segment_sum(table[row], data.person, len(data.persons), indices_are_sorted=True)
            log_shares = nn.log_softmax(persons[:, slots.MEMBERSHIP], axis=0).T[cells.person_cell]
            return nn.logsumexp(joint + log_shares[..., None] + log_weights, axis=(1, 2)).sum()

        return log_likelihood

    @cached_property
    def _compiled(self) -> Any:
        return jit(value_and_grad(self._function))

    def __call__(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = self._compiled(x)
        return float(value), np.asarray(gradient)

    def in_graph(self, x: Any) -> Any:
        """The log-likelihood of a PyTensor vector of known length."""
        return pytensor.wrap_jax(self._function)(x)

    @staticmethod
    def whiten(inputs: Any, packed: Packed) -> Any:
        """The log density and the parameters, as `kernels.whitening.forward` begins its output."""
        return pytensor.wrap_jax(lambda own: whiten(own, packed))(inputs)


def whiten(inputs: Any, packed: Packed) -> Any:
    order, blocks = (part(packed.ints, packed.ints, slot) for slot in (whitening.ORDER, whitening.BLOCKS))
    curvatures, linear, matrices = (
        part(packed.floats, packed.ints, slot) for slot in (whitening.CURVATURE, whitening.LINEAR, whitening.MATRICES)
    )
    factor, x, residuals, density = inputs[len(order) :], jnp.zeros(0), list[Any](), jnp.zeros(())
    for start, n, before, coupling, vectors, row, column in blocks.reshape(-1, whitening.BLOCK_FIELDS).tolist():
        turn = matrices[vectors : vectors + n * n].reshape(n, n) if vectors >= 0 else None
        mean = sum((factor[row + j] * residuals[j - column] for j in range(column)), jnp.zeros(n))
        sd = factor[row + column] if row >= 0 else np.inf
        pull = linear[start : start + n] - matrices[coupling : coupling + n * before].reshape(n, before) @ x[:before]
        pull += (mean if turn is None or not column else turn @ mean) / sd**2
        variance = 1 / (curvatures[start : start + n] + sd**-2)
        own = variance * pull + jnp.sqrt(variance) * inputs[start : start + n]
        own = own if turn is None else own @ turn
        x, density = jnp.concatenate([x, own]), density + jnp.log(variance).sum() / 2
        residuals.append((own - mean) / sd)
        if row >= 0:
            density -= (residuals[-1] ** 2).sum() / 2 + n * jnp.log(sd * np.sqrt(2 * np.pi))
    return jnp.concatenate([density[None], x[np.argsort(order)]])
